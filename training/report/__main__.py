"""Rerun both papers on this model, and write one HTML page. Without --data, it takes the last build's."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from groundglass.batch.spread import Spread, positive
from groundglass.commands import exit_on_error
from groundglass.errors import DataError
from training.options import add_data_options, recall_data, report_skipped

if TYPE_CHECKING:
    from groundglass.engine.engine import Engine
    from training.report.sections import Section

# The same as `mirage_labels.LABELS`, which `--help` should not wait for.
MIRAGE_LABELS = ("paper", "ambiguous-as-mirage", "b-clean", "evidence")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m training.report", description=__doc__)
    add_data_options(parser)
    parser.add_argument(
        "--output", "-o", type=Path, default=Path("report.html"), metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="save the plots there as well")
    parser.add_argument("--paper", choices=("consistency", "mirage"), help="only this one")
    parser.add_argument(
        "--mirage-label", choices=MIRAGE_LABELS, help="default: paper if the model abstains enough, else evidence"
    )
    parser.add_argument(
        "--study-images",
        type=int,
        default=100,
        metavar="N",
        help="label paraphrases and mutations for N images; default: %(default)s",
    )
    parser.add_argument(
        "--layers", type=positive, default=8, metavar="N", help="search N evenly spaced layers; default: %(default)s"
    )
    parser.add_argument(
        "--rewriter",
        default="dataset",
        metavar="SOURCE",
        help="dataset (default), templates, a local chat model, or an API's URL",
    )
    parser.add_argument(
        "--reply-tokens", type=positive, default=64, metavar="N", help="for mutations; default: %(default)s"
    )
    parser.add_argument(
        "--min-tokens", type=positive, default=10, metavar="N", help="drop shorter replies; default: %(default)s"
    )
    parser.add_argument("--rewriter-model", default="", metavar="NAME", help="the model to ask that API for")
    arguments = parser.parse_args(argv)
    if arguments.shard:
        parser.error("--shard is for training.build, whose labels the report then reuses")
    if arguments.study_images < 0:
        parser.error("--study-images must be at least 0")
    with exit_on_error(interrupted="Interrupted. Run the same command to resume."):
        _run(arguments)


def _run(arguments: argparse.Namespace) -> None:
    from groundglass.engine.engine import Engine
    from groundglass.files import write_atomically
    from groundglass.probes.store import Store
    from groundglass.probes.target import Target
    from groundglass.settings import Settings
    from training.report.page import render
    from training.report.plots import as_png
    from training.report.served import headline, served_sections

    # Before the long part.
    if arguments.output.suffix.lower() not in (".html", ".htm") or not arguments.output.parent.is_dir():
        raise DataError("--output must be an .html file in a folder that exists.")
    settings = Settings()
    if not arguments.data:
        recall_data(settings, arguments)
    engine, store = Engine(settings), Store(settings.store_dir)
    chapters, summary = {}, []
    if bundle := (store.serving if arguments.data else store.load_serving)(Target.of(engine)):
        chapters["What serves"], summary = served_sections(bundle.manifest), headline(bundle.manifest)
    if arguments.data:
        chapters |= _papers(arguments, engine)
    else:
        summary.append("No build has run here, so the papers' analyses are missing. Give `--data` to run them.")
    write_atomically(arguments.output, render(settings.model, summary, chapters).encode())
    for section in (section for sections in chapters.values() for section in sections):
        if arguments.plots and section.plot:
            arguments.plots.mkdir(parents=True, exist_ok=True)
            write_atomically(arguments.plots / f"{section.anchor}.png", as_png(section.plot))
    print(*summary, f"Wrote {arguments.output}.", sep="\n")


def _papers(arguments: argparse.Namespace, engine: Engine) -> dict[str, list[Section]]:
    from groundglass.data.groups import read_dataset
    from training.labelling import Extent, keep_labelled, make_labeller
    from training.pipeline import label
    from training.report.rewriting import Rewriter
    from training.report.study import Study
    from training.shards import label_shards

    dataset = read_dataset(arguments.data, arguments.limit, arguments.images)
    report_skipped(dataset)
    if arguments.paper == "mirage":
        # It has no use for the variants.
        shards = label_shards(labeller := make_labeller(engine))
    else:
        extent = Extent.NONE if arguments.labelled_only else Extent.BOTH
        labeller, shards = label(dataset, engine, arguments.labels, extent, Spread(arguments.ray), chat=False)
        keep_labelled(dataset, shards, variants=True)
        report_skipped(dataset)
    rewriter = Rewriter(arguments.rewriter, arguments.rewriter_model)
    study = Study(dataset, labeller, shards, rewriter, arguments.layers, arguments.study_images, arguments.reply_tokens)
    chapters = {}
    if arguments.paper != "mirage":
        chapters["Understanding Consistency Through Internal Representations"] = study.consistency()
    if arguments.paper != "consistency":
        chapters["Mirage Probes"] = study.mirage(arguments.mirage_label, arguments.min_tokens)
    return chapters


if __name__ == "__main__":
    main()
