"""`groundglass score`."""

import argparse
from itertools import chain, islice
from pathlib import PurePath

from groundglass.batch.results import WRITERS, Summary
from groundglass.batch.spread import Spread
from groundglass.commands import format_table, report_unusable
from groundglass.data.sources import Source
from groundglass.errors import DataError, InputError
from groundglass.files import locate, writing_atomically
from groundglass.settings import Settings


def score(arguments: argparse.Namespace) -> None:
    # All that can be refused is, before the model loads.
    settings, source = Settings(), Source.parse(arguments.file, arguments.images)
    output = locate(arguments.output or f"{PurePath(source.name).stem}.scored.csv")
    parts = output.with_name(f"{output.name}.parts")
    if not (write := WRITERS.get(output.suffix.lower())):
        raise DataError(f"--output must end in {', '.join(WRITERS)}.")
    if output.exists() and not parts.exists():
        raise DataError(f"{output} exists. Move it away, or give another --output.")
    if (arguments.max_tokens or 0) > settings.max_tokens:
        raise InputError(f"--max-tokens is over GROUNDGLASS_MAX_TOKENS, which is {settings.max_tokens}.")
    rows = islice(source.rows(), arguments.limit)
    if not (start := list(islice(rows, 1))):
        raise DataError(f"{source.name} has no rows.")

    from groundglass.batch.scoring import Scoring
    from groundglass.monitor import Monitor

    output.parent.mkdir(parents=True, exist_ok=True)
    scoring = Scoring(Monitor(settings), parts, arguments.max_tokens, arguments.verify)
    scoring.run(chain(start, rows), Spread(arguments.ray, arguments.shard))
    if arguments.shard:
        print("This share is done. When all are, run the command without --shard to write the output.")
        return
    summary = Summary()
    with writing_atomically(output) as file:
        write(file, summary.counting(scoring.results()))
    report_unusable(summary.first_unusable, summary.unusable)
    if not summary.answered:
        raise DataError(f"No row could be used. The `error` column of {output} has each cause.")
    print(format_table(summary.table()))
    print(f"Wrote {output}. {parts.name} makes a rerun quick, and is safe to delete.")
