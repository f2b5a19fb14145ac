"""Label a dataset with the model, fit the probes, and publish them as a bundle."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from groundglass.commands import exit_on_error, format_table

_SKIPPED_SHOWN = 20


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.build", description=__doc__)
    parser.add_argument(
        "--data",
        nargs="+",
        action="extend",
        type=Path,
        required=True,
        metavar="FILE",
        help="JSON Lines files with `image`, `question` and, for choices, `options`",
    )
    parser.add_argument("--limit", type=int, metavar="N", help="use at most N questions, taken image by image")
    parser.add_argument("--promote", action="store_true", help="serve the new bundle even if it is not clearly better")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="reuse the compact labels in FILE, and add to them")
    parser.add_argument("--labelled-only", action="store_true", help="leave out the questions that have no labels yet")
    parser.add_argument("--credits", type=Path, metavar="FILE", help="Markdown for the model card: whose data it is")
    arguments = parser.parse_args(argv)
    if arguments.limit is not None and arguments.limit < 1:
        parser.error("--limit must be at least 1")
    with exit_on_error(interrupted="Interrupted. Run the same command to resume."):
        _run(arguments)


def _run(arguments: argparse.Namespace) -> None:
    from groundglass.probes.card import results_table, shares_table
    from groundglass.settings import Settings
    from training.datasets import read_dataset
    from training.pipeline import build

    settings = Settings()
    credits = arguments.credits.read_text("utf-8-sig", "replace").strip() if arguments.credits else ""
    dataset = read_dataset(arguments.data, arguments.limit)
    _report_skipped(dataset.skipped)
    try:
        outcome = build(dataset, settings, arguments.promote, arguments.labels, arguments.labelled_only, credits)
    finally:
        _report_skipped(dataset.skipped)

    manifest = outcome.bundle.manifest
    metrics = manifest.metrics
    print(f"Trained on {metrics.training_images} images, beside {metrics.held_out_images} held-out images.")
    print("Results over five folds by image:", format_table(results_table(metrics)), sep="\n")
    print(format_table(shares_table(metrics)))
    print(f"Published {manifest.version} in {settings.store_dir}.")
    if outcome.verdict.promote:
        print(f"It serves: {outcome.verdict.reason}.")
    else:
        print(f"It does not serve: {outcome.verdict.reason}.")
        print(f"To serve it anyway: groundglass probes promote {manifest.version}")


def _report_skipped(skipped: list[str]) -> None:
    """Print the rows that were skipped since the last report."""
    if skipped:
        more = [f"and {len(skipped) - _SKIPPED_SHOWN} more"] if len(skipped) > _SKIPPED_SHOWN else []
        print(
            f"Rows that cannot be used: {len(skipped)}", *skipped[:_SKIPPED_SHOWN], *more, sep="\n  ", file=sys.stderr
        )
        skipped.clear()


if __name__ == "__main__":
    main()
