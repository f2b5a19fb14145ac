"""Every query on the records. Each call blocks, and is one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid7

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Engine, delete, desc, exc, func, insert, select, tuple_, update

from groundglass.errors import UnavailableError
from groundglass.identifiers import least_id_at
from groundglass.prediction import Decision, is_low_consistency, is_mirage
from groundglass.records.record import Deletion, Entry, Feedback, Record
from groundglass.records.tables import FILTERS, INDEXES, audits, deletions, images, predictions

# Small enough that expiring a backlog never holds up a request's write for long.
_EXPIRED_AT_ONCE = 1000
_LAST_ID = UUID(int=2**128 - 1)
_NAME = r"^[\w.-]{1,128}$"


class Filters(BaseModel, extra="forbid"):
    app: str | None = Field(None, pattern=_NAME, description="A key's name. Only an admin key may give another's.")
    since: datetime | None = Field(None, description="Inclusive. Without a zone, UTC.")
    until: datetime | None = Field(None, description="Exclusive.")
    low_consistency: bool | None = Field(None, description="Whether the consistency probability is under 0.5.")
    mirage: bool | None = Field(None, description="Whether the mirage score is over 0.5.")
    in_distribution: bool | None = None
    decision: Decision | None = None
    reviewed: bool | None = Field(None, description="Whether it has feedback.")
    probe_version: str | None = Field(None, pattern=_NAME)
    image_hash: str | None = Field(None, pattern=_NAME, description="Of the first image.")


class Period(BaseModel):
    """Counts of the answers from its start to the next period's."""

    start: datetime
    answers: int
    low_consistency: int
    mirage: int
    review: int


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def add(self, entry: Entry) -> None:
        """Adding it again changes nothing, even after it was deleted: a write that timed out may have gone through."""
        record = entry.record
        derived = {
            "low_consistency": is_low_consistency(record.consistency_probability),
            "mirage": is_mirage(record.mirage_score),
            "image_hash": record.image_hashes[0] if record.image_hashes else None,
            "cache_key": entry.cache_key,
            "probe_version": record.probe_version or "",
        }
        with self.transaction() as connection:
            stored = select(predictions.c.id).where(predictions.c.id == record.id)
            deleted = select(deletions.c.record_id).where(deletions.c.record_id == record.id)
            if connection.execute(stored.union_all(deleted)).first():
                return
            connection.execute(insert(predictions), record.model_dump(exclude={"created"}) | derived)
            for position, png in enumerate(entry.images):
                connection.execute(insert(images), {"prediction_id": record.id, "position": position, "png": png})
            if entry.audit_for:
                audit = {"id": record.id, "app": record.app, "image": record.image_key, "target": entry.audit_for}
                connection.execute(insert(audits), audit | {"finished": False})

    def set_feedback(self, record_id: UUID, feedback: Feedback) -> bool:
        change = update(predictions).where(predictions.c.id == record_id)
        with self.transaction() as connection:
            return bool(connection.execute(change.values(feedback=feedback.model_dump(), reviewed=True)).rowcount)

    def periods(self, starts: list[datetime], length: timedelta, app: str | None) -> list[Period]:
        column = predictions.c
        flags = {
            "low_consistency": column.low_consistency,
            "mirage": column.mirage,
            "review": column.decision == "review",
        }
        counts = [func.count().filter(holds).label(name) for name, holds in flags.items()]
        query = select(func.count().label("answers"), *counts).where(*[column.app == app] * bool(app))
        with self.transaction() as connection:
            within = (
                query.where(column.id >= least_id_at(start), column.id < least_id_at(start + length))
                for start in starts
            )
            return [
                Period(start=start, **connection.execute(own).one()._asdict())
                for start, own in zip(starts, within, strict=True)
            ]

    def get(self, record_id: UUID) -> Entry | None:
        with self.transaction() as connection:
            if not (row := connection.execute(select(predictions).where(predictions.c.id == record_id)).first()):
                return None
            pngs = select(images.c.png).where(images.c.prediction_id == record_id).order_by(images.c.position)
            kept = list(connection.scalars(pngs))
            return Entry(record=Record.model_validate(row._asdict()), images=kept, cache_key=row.cache_key)

    def page(self, filters: Filters, before: UUID | None, limit: int) -> list[Record]:
        """Newest first."""
        given = filters.model_dump(exclude_none=True)
        index = next((names for names in INDEXES if given.keys() >= set(names)), ())
        start = least_id_at(filters.since) if filters.since else UUID(int=0)
        end = min(filter(None, (before, filters.until and least_id_at(filters.until), _LAST_ID)))
        # A range of that index, and not equalities: with those, PostgreSQL walks the ids past all newer rows.
        order, values = [predictions.c[name] for name in (*index, "id")], [given[name] for name in index]
        conditions = [tuple_(*order) >= (*values, start), tuple_(*order) < (*values, end)]
        conditions += [predictions.c[name] == given[name] for name in FILTERS if name in given and name not in index]
        with self.transaction() as connection:
            rows = connection.execute(select(predictions).where(*conditions).order_by(*map(desc, order)).limit(limit))
            return [Record.model_validate(row._asdict()) for row in rows]

    def delete(self, deletion: Deletion) -> None:
        with self.transaction() as connection:
            connection.execute(delete(predictions).where(predictions.c.id == deletion.record_id))
            connection.execute(insert(deletions), deletion.model_dump() | {"id": uuid7()})
        self._scrub()

    def deletions_since(self, moment: datetime) -> dict[UUID, Deletion]:
        with self.transaction() as connection:
            rows = connection.execute(select(deletions).where(deletions.c.id >= least_id_at(moment)))
            return {row.id: Deletion.model_validate(row._asdict()) for row in rows}

    def expire(self, age: timedelta) -> None:
        """Delete some of the records that are older than `age`."""
        limit = least_id_at(datetime.now(UTC) - age)
        with self.transaction() as connection:
            oldest = select(predictions.c.id).where(predictions.c.id < limit).order_by(predictions.c.id)
            expired = list(connection.scalars(oldest.limit(_EXPIRED_AT_ONCE)))
            if expired:
                connection.execute(delete(predictions).where(predictions.c.id.in_(expired)))
        if expired:
            self._scrub()

    def tidy(self, age: timedelta) -> None:
        """Drop the notes of deletions that are older than `age`."""
        with self.transaction() as connection:
            connection.execute(delete(deletions).where(deletions.c.id < least_id_at(datetime.now(UTC) - age)))
            if self.engine.dialect.name == "sqlite":
                # Without statistics, SQLite may read a filter's least selective index. PostgreSQL keeps its own.
                connection.exec_driver_sql("PRAGMA analysis_limit = 10000")
                connection.exec_driver_sql("ANALYZE")

    def _scrub(self) -> None:
        """SQLite's journal holds old pages until it is emptied."""
        if self.engine.dialect.name == "sqlite":
            with self.transaction() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            # Not its message, which can quote the row.
            cause = type(getattr(error, "orig", error)).__name__
            raise UnavailableError(f"The database is unavailable ({cause}).") from None
