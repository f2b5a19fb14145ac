"""Every query on the audits. An audit has its record's id, and is deleted with it."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from uuid import UUID

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, delete, desc, func, insert, or_, select, update

from groundglass.records.database import Database
from groundglass.records.tables import audits, predictions

# A replica renews its claim while it works. If it dies, another takes over after this long.
CLAIM_SECONDS = 30
_CLAIMED_AT_ONCE = 32


class Audit(BaseModel):
    """The scores are those of one pass, by the probes that served when the audit ran."""

    id: UUID
    app: str
    image: str = Field(description="The first image's hash. Where records hold scores only, it stands for the record.")
    probe_version: str | None
    consistency_probability: float | None
    mirage_score: float | None
    accepted: bool
    consistent: bool
    mirage: bool | None = Field(description="Null where the evidence leaves it undecided.")


class Lesson(NamedTuple):
    """What a refresh learns from. It holds no text."""

    id: UUID
    image: str
    labels: dict[str, float]
    features: dict[str, NDArray[np.float32]]


class Audits:
    def __init__(self, database: Database) -> None:
        self._transaction = database.transaction

    def backlog(self, target: str) -> int:
        with self._transaction() as connection:
            return connection.scalar(select(func.count()).where(*_of(target, finished=False))) or 0

    def claim(self, target: str) -> list[UUID]:
        """The oldest that waits, and others about its image, which share its variants."""
        free = (
            *_of(target, finished=False),
            or_(audits.c.claimed_until.is_(None), audits.c.claimed_until < time.time()),
        )
        with self._transaction() as connection:
            if not (image := connection.scalar(select(audits.c.image).where(*free).order_by(audits.c.id).limit(1))):
                return []
            ids = select(audits.c.id).where(*free, audits.c.image == image).limit(_CLAIMED_AT_ONCE)
            # The conditions again, because another replica may have been quicker.
            claim = update(audits).where(audits.c.id.in_(list(connection.scalars(ids))), *free)
            return list(
                connection.scalars(claim.values(claimed_until=time.time() + CLAIM_SECONDS).returning(audits.c.id))
            )

    def hold(self, ids: Sequence[UUID], seconds: float) -> None:
        with self._transaction() as connection:
            connection.execute(update(audits).where(audits.c.id.in_(ids)).values(claimed_until=time.time() + seconds))

    def give_up(self, ids: Sequence[UUID]) -> None:
        with self._transaction() as connection:
            connection.execute(delete(audits).where(audits.c.id.in_(ids), ~audits.c.finished))

    def finish(self, target: str, audit: Audit, lesson: Lesson | None) -> bool:
        """False if the record is gone, or has not reached the database."""
        learned = {"labels": lesson.labels, "features": safetensors.numpy.save(lesson.features)} if lesson else {}
        with self._transaction() as connection:
            if not connection.scalar(select(predictions.c.id).where(predictions.c.id == audit.id)):
                return False
            connection.execute(delete(audits).where(audits.c.id == audit.id))
            connection.execute(insert(audits), audit.model_dump() | learned | {"target": target, "finished": True})
            return True

    def get(self, record_id: UUID) -> Audit | None:
        return next(iter(self._select(1, audits.c.id == record_id, audits.c.finished)), None)

    def newest(self, target: str, limit: int, app: str | None = None) -> list[Audit]:
        return self._select(limit, *_of(target, finished=True), *[audits.c.app == app] * bool(app))

    def count_with_features(self) -> tuple[int, int]:
        """The audits, and their images."""
        counts = select(func.count(), func.count(audits.c.image.distinct())).where(audits.c.features.is_not(None))
        with self._transaction() as connection:
            rows, images = connection.execute(counts).one()
            return rows, images

    def with_features(self, target: str, after: UUID | None, limit: int) -> Iterator[Lesson]:
        conditions = (*_of(target, finished=True), audits.c.features.is_not(None), audits.c.id > (after or UUID(int=0)))
        query = select(*audits.c[Lesson._fields]).where(*conditions).order_by(desc(audits.c.id)).limit(limit)
        with self._transaction() as connection:
            for *row, features in connection.execute(query.execution_options(yield_per=100)):
                yield Lesson(*row, safetensors.numpy.load(features))  # type: ignore[call-arg]

    def _select(self, limit: int, *conditions: ColumnElement[bool]) -> list[Audit]:
        query = select(*audits.c[tuple(Audit.model_fields)]).where(*conditions).order_by(desc(audits.c.id)).limit(limit)
        with self._transaction() as connection:
            return [Audit.model_validate(row._asdict()) for row in connection.execute(query)]


def _of(target: str, finished: bool) -> tuple[ColumnElement[bool], ...]:
    return audits.c.target == target, audits.c.finished == finished
