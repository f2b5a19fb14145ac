"""Label data with the model, fit the probes, and publish them as a bundle. Without --data, learn from the audits."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from groundglass.batch.spread import Spread
from groundglass.commands import exit_on_error, format_table
from training.options import add_data_options, remember_data, report_skipped

if TYPE_CHECKING:
    from groundglass.settings import Settings
    from training.pipeline import Outcome


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.build", description=__doc__)
    add_data_options(parser, mirage_only=True)
    parser.add_argument("--promote", action="store_true", help="serve the new bundle even if it is not clearly better")
    parser.add_argument("--credits", type=Path, metavar="FILE", help="Markdown for the model card: whose data it is")
    parser.add_argument("--probe", action="append", metavar="SCORE=FAMILY", help="serve one of the papers' probes")
    arguments = parser.parse_args(argv)
    if not arguments.data and (
        given := [name for name, value in vars(arguments).items() if value and name != "promote"]
    ):
        parser.error(f"--{given[0].replace('_', '-')} needs --data")
    with exit_on_error(interrupted="Interrupted. Run the same command to resume."):
        from groundglass.settings import Settings

        settings = Settings()
        if outcome := _from_data(arguments, settings) if arguments.data else _from_audits(settings, arguments.promote):
            _announce(outcome, settings)


def _from_data(arguments: argparse.Namespace, settings: Settings) -> Outcome | None:
    from groundglass.data.groups import read_dataset
    from groundglass.engine.engine import Engine
    from training.exporting import Export
    from training.labelling import Extent
    from training.pipeline import build, label

    exports, spread = list(map(Export.parse, arguments.probe or ())), Spread(arguments.ray, arguments.shard)
    credits = arguments.credits.read_text("utf-8-sig", "replace").strip() if arguments.credits else ""
    extent = Extent.NONE if arguments.labelled_only else Extent.MIRAGE if arguments.mirage_only else Extent.BOTH
    dataset = read_dataset(arguments.data, arguments.limit, arguments.images)
    report_skipped(dataset)
    try:
        if spread.shard:
            label(dataset, Engine(settings), arguments.labels, extent, spread)
            print("This share is labelled. When all are, run the command without --shard to fit the probes.")
            return None
        outcome = build(dataset, settings, arguments.promote, arguments.labels, extent, credits, exports, spread)
    finally:
        report_skipped(dataset)
    remember_data(settings, arguments)
    return outcome


def _from_audits(settings: Settings, promote: bool) -> Outcome | None:
    from training.audit_count import AuditCount, opened_audits

    with opened_audits(settings) as audits:
        outcome: Outcome | AuditCount = (count := AuditCount(*audits.count_with_features()))
        if count.enough:
            from training.refresh import refresh

            outcome = refresh(settings, audits, promote)
    if isinstance(outcome, AuditCount):
        print(outcome.shortfall)
        return None
    return outcome


def _announce(outcome: Outcome, settings: Settings) -> None:
    from groundglass.probes.card import decided_table, results_table, shares_table

    manifest = outcome.bundle.manifest
    metrics = manifest.metrics
    print(f"Trained on {metrics.training_images} images, beside {metrics.held_out_images} held-out images.")
    print("Results over five folds by image:")
    print(*(format_table(table(metrics)) for table in (results_table, shares_table, decided_table)), sep="\n\n")
    print(f"Published {manifest.version} in {settings.store_dir}.")
    if outcome.verdict.promote:
        print(f"It serves: {outcome.verdict.reason}.")
    else:
        print(f"It does not serve: {outcome.verdict.reason}.")
        print(f"To serve it anyway: groundglass probes promote {manifest.version}")


if __name__ == "__main__":
    main()
