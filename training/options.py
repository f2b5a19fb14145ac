"""The options that say which data to label, for the build and the report alike."""

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from groundglass.batch.spread import add_spread_options, positive
from groundglass.commands import report_unusable

if TYPE_CHECKING:
    from groundglass.data.groups import Dataset
    from groundglass.settings import Settings

_LAST_BUILD = "last_build.json"


def add_data_options(parser: argparse.ArgumentParser, mirage_only: bool = False) -> None:
    parser.add_argument(
        "--data",
        nargs="+",
        action="extend",
        metavar="FILE_OR_NAME",
        help="tables with `image` and `question`, or benchmarks",
    )
    parser.add_argument("--images", metavar="FOLDER", help="where image paths start; default: each table's folder")
    parser.add_argument("--limit", type=positive, metavar="N", help="use at most N questions, taken image by image")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="reuse the compact labels in FILE, and add to them")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--labelled-only", action="store_true", help="make no new labels, and use those there are")
    if mirage_only:
        extent.add_argument(
            "--mirage-only", action="store_true", help="make no new consistency labels: 7 times as fast"
        )
    add_spread_options(parser)


def remember_data(settings: Settings, arguments: argparse.Namespace) -> None:
    """For a report without arguments."""
    from groundglass.files import write_atomically

    def anywhere(given: str) -> str:
        name, equals, path = given.rpartition("=") if not os.path.exists(given) else ("", "", given)
        return name + equals + os.path.abspath(path) if os.path.exists(path) else given

    options = {"data": list(map(anywhere, arguments.data)), "images": arguments.images and anywhere(arguments.images)}
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    # The report must not start on the variants that this build was told to skip.
    labelled_only = arguments.labelled_only or arguments.mirage_only
    options |= {"limit": arguments.limit, "labelled_only": labelled_only, "model": settings.model}
    write_atomically(settings.data_dir / _LAST_BUILD, json.dumps(options).encode(), private=True)


def recall_data(settings: Settings, arguments: argparse.Namespace) -> None:
    path = settings.data_dir / _LAST_BUILD
    if path.exists() and (options := json.loads(path.read_bytes())).pop("model") == settings.model:
        vars(arguments).update({name: getattr(arguments, name) or value for name, value in options.items()})


def report_skipped(dataset: Dataset) -> None:
    """Print the rows that were skipped since the last report."""
    report_unusable(dataset.skipped, len(dataset.skipped))
    dataset.skipped.clear()
