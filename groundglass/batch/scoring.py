"""Answers and scores a whole table, in parts that outlast the process."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NoReturn

from pydantic import TypeAdapter, ValidationError
from tqdm import tqdm

from groundglass.batch.results import Result
from groundglass.batch.spread import Spread
from groundglass.conversation import Conversation, Decoding, Job
from groundglass.data.image_files import read_files
from groundglass.data.sources import Row, Unusable
from groundglass.errors import DataError, InputError
from groundglass.files import Location, write_atomically
from groundglass.images import decode_image
from groundglass.monitor import Monitor, Prepared
from groundglass.prediction import Verify
from groundglass.probes.bundle import Bundle
from groundglass.settings import Settings

# Rows about one image are brought together within this many, which bounds the memory.
_WINDOW = 10_000
_PART_ROWS, _PART_IMAGES = 64, 8
_RESULTS = TypeAdapter(list[Result])


@dataclass(frozen=True)
class Part:
    # Each with its number in the table.
    rows: list[tuple[int, Row | Unusable]]
    key: str = ""
    files: dict[tuple[Location, ...], list[bytes] | InputError] | None = None

    def loaded(self) -> Part:
        if self.files is not None:
            return self
        images = dict.fromkeys(row.images for _, row in self.rows if isinstance(row, Row))
        return replace(self, files={paths: read_files(paths) for paths in images})


class Scoring:
    def __init__(self, monitor: Monitor, folder: Location, max_tokens: int | None, verify: Verify) -> None:
        self._monitor, self._folder = monitor, folder
        self._asking = (Decoding(max_tokens), verify)
        self._windows: list[list[str]] = []
        # The parts hold the user's questions.
        folder.mkdir(mode=0o700, exist_ok=True)

    def run(self, rows: Iterable[Row | Unusable], spread: Spread) -> None:
        monitor, engine = self._monitor, self._monitor.engine
        elsewhere = partial(_worker, engine.resolved_settings, monitor.bundle, *self._asking)
        with tqdm(desc="Scoring", total=0, unit="row", smoothing=0.05) as progress:
            parts = self._missing(rows, spread, progress)
            for key, results in spread.run(parts, partial(score_part, monitor, *self._asking), elsewhere, engine):
                write_atomically(self._path(key), _RESULTS.dump_json(results), private=True)
                progress.update(len(results))

    def results(self) -> Iterator[list[Result]]:
        """After a whole run: in the table's order, a window at a time."""
        for keys in self._windows:
            yield sorted((result for key in keys for result in self._read(key)), key=lambda result: result.row)

    def _missing(self, rows: Iterable[Row | Unusable], spread: Spread, progress: tqdm[NoReturn]) -> Iterator[Part]:
        numbered = enumerate(rows, start=1)
        while window := list(islice(numbered, _WINDOW)):
            self._windows.append(keys := [])
            parts = [part for part in _split(window) if spread.takes(_hash(part.rows[0][0]))]
            progress.total = (progress.total or 0) + sum(len(part.rows) for part in parts)
            for part in parts:
                keys.append(key := self._key(loaded := part.loaded()))
                if self._path(key).exists():
                    progress.update(len(part.rows))
                else:
                    # Ray is given all the parts at once, which must not hold all the images.
                    yield replace(part if spread.ray_workers else loaded, key=key)

    def _key(self, part: Part) -> str:
        """Of all that its results depend on, so that no edit of the table, an image or the probes is missed."""
        monitor, files = self._monitor, (part.files or {}).values()
        images = [[hashlib.sha256(file).digest() for file in own] if isinstance(own, list) else own for own in files]
        rows = [(number, row[:2], [path.name for path in getattr(row, "images", ())]) for number, row in part.rows]
        return _hash(monitor.identity, monitor.probe_version, monitor.settings.max_tokens, self._asking, rows, images)

    def _read(self, key: str) -> list[Result]:
        try:
            return _RESULTS.validate_json(self._path(key).read_bytes())
        except ValidationError:
            raise DataError(f"{self._path(key)} is damaged. Delete it to score its rows again.") from None

    def _path(self, key: str) -> Location:
        return self._folder / f"{key[:32]}.json"


def score_part(monitor: Monitor, decoding: Decoding, verify: Verify, part: Part) -> tuple[str, list[Result]]:
    results, by_image = [], defaultdict(list)
    for number, row in part.rows:
        if isinstance(row, Row):
            by_image[row.images].append((number, row))
        else:
            results.append(Result.of(number, row, row.cause))
    jobs: list[tuple[int, Row, Prepared]] = []
    for paths, files in (part.files or {}).items():
        try:
            if isinstance(files, InputError):
                raise files
            pictures = list(map(decode_image, files))
        except InputError as error:
            results += [Result.of(number, row, str(error)) for number, row in by_image[paths]]
            continue
        for number, row in by_image[paths]:
            job = Job(Conversation.of(row.question, len(pictures)), pictures, decoding, verify=verify)
            try:
                jobs.append((number, row, monitor.prepare_now(job)))
            except InputError as error:
                results.append(Result.of(number, row, str(error)))
    predictions = monitor.answer_all([prepared for *_, prepared in jobs])
    # Only the last image's rows can go on in the next part.
    monitor.views.keep_only(jobs[-1][2].digests if jobs else ())
    return part.key, results + [Result.of(*job[:2], made) for job, made in zip(jobs, predictions, strict=True)]


def _worker(
    settings: Settings, bundle: Bundle | None, decoding: Decoding, verify: Verify
) -> partial[tuple[str, list[Result]]]:
    return partial(score_part, Monitor(settings, bundle), decoding, verify)


def _split(window: list[tuple[int, Row | Unusable]]) -> Iterator[Part]:
    by_image = defaultdict(list)
    for number, row in window:
        by_image[row.images if isinstance(row, Row) else ()].append((number, row))
    rows: list[tuple[int, Row | Unusable]] = []
    images = 0
    for own in by_image.values():
        images += 1
        for start in range(0, len(own), _PART_ROWS):
            more = own[start : start + _PART_ROWS]
            if images > _PART_IMAGES or len(rows) + len(more) > _PART_ROWS:
                yield Part(rows)
                rows, images = [], 1
            rows += more
    yield Part(rows)


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()
