"""Time the listing of records over HTTP, in a table of a million made-up rows."""

import argparse
import random
from datetime import UTC, datetime, timedelta
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from uuid import UUID

from sqlalchemy import Engine, insert, select

from benchmarks.servers import groundglass_client
from groundglass.commands import format_table
from groundglass.identifiers import least_id_at
from groundglass.records.connection import open_database
from groundglass.records.tables import predictions
from groundglass.settings import Settings

SPAN, BATCH, REPEATS = timedelta(days=20), 10_000, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", help="an empty PostgreSQL database; by default a temporary SQLite file")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    middle = datetime.now(UTC) - SPAN / 2
    queries: dict[str, dict[str, str]] = {
        "newest": {},
        "500 rows": {"limit": "500"},
        "a page in the middle": {"before": str(least_id_at(middle))},
        "one hour": {"since": middle.isoformat(), "until": (middle + timedelta(hours=1)).isoformat()},
        "a rare app": {"app": "rare"},
        "an app's mirages": {"app": "app3", "mirage": "true"},
        "a rare app's mirages": {"app": "rare", "mirage": "true"},
        "three flags": {"low_consistency": "true", "mirage": "true", "in_distribution": "false"},
        "an old probe version": {"probe_version": "v0"},
        "an app's, of that version": {"probe_version": "v0", "app": "app3"},
        "a rare app's, of that version": {"probe_version": "v0", "app": "rare"},
        "one image": {"image_hash": f"{7:064x}", "app": "app3"},
        "no match": {"app": "absent", "in_distribution": "true"},
    }
    with TemporaryDirectory() as folder:
        url = arguments.database_url or f"sqlite:///{folder}/records.db"
        _fill(open_database(Settings(database_url=url)), arguments.rows)
        with groundglass_client(Settings(), url) as client:
            table = [["query", "rows", "median ms", "slowest ms"]]
            for name, query in queries.items():
                spent = []
                for _ in range(REPEATS):
                    started = perf_counter()
                    page = client.get("/predictions", params=query).raise_for_status()
                    spent.append(1000 * (perf_counter() - started))
                table.append([name, str(len(page.json()["items"])), f"{median(spent):.0f}", f"{max(spent):.0f}"])
    print(format_table(table))


def _fill(engine: Engine, rows: int) -> None:
    rng, start = random.Random(0), datetime.now(UTC) - SPAN
    same = {
        **dict.fromkeys(("request_id", "style", "finish_reason", "model", "answer"), "text"),
        **{"question": "Is there a fracture of the left wrist?", "reasons": [], "cached": False, "images_kept": 0},
        "timings_ms": {"prepare": 12.0, "generate": 1400.0, "score": 0.5, "total": 1412.5},
    }
    with engine.begin() as connection:
        if connection.execute(select(predictions.c.id).limit(1)).first():
            raise SystemExit("That database holds records. Give an empty one.")
        for first in range(0, rows, BATCH):
            batch = [
                {
                    "id": UUID(int=least_id_at(start + SPAN * number / rows).int | number),
                    "app": "rare" if rng.random() < 0.001 else f"app{rng.randrange(5)}",
                    "probe_version": f"v{4 * number // rows}",
                    "image_hash": f"{rng.randrange(rows // 5):064x}",
                    "low_consistency": rng.random() < 0.35,
                    "mirage": rng.random() < 0.1,
                    "in_distribution": rng.random() < 0.97,
                }
                for number in range(first, min(first + BATCH, rows))
            ]
            connection.execute(insert(predictions), [same | row for row in batch])
        # PostgreSQL would get to it by itself within a minute.
        if engine.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")
    engine.dispose()


if __name__ == "__main__":
    main()
