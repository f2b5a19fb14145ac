"""Whether there are audits enough for a refresh. Finding that there are not takes no model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from groundglass.records.audits import Audits
from groundglass.records.connection import open_database
from groundglass.records.database import Database
from groundglass.settings import Settings

MIN_AUDITS, MIN_IMAGES = 100, 30


class AuditCount(NamedTuple):
    audits: int
    images: int

    @property
    def enough(self) -> bool:
        return self.audits >= MIN_AUDITS and self.images >= MIN_IMAGES

    @property
    def shortfall(self) -> str:
        return (
            f"Nothing changed: a refresh needs {MIN_AUDITS} audits of {MIN_IMAGES} images, and there are {self.audits} "
            f"of {self.images} to learn from. Let the service run, raise GROUNDGLASS_AUDIT_RATE, or give --data."
        )


@contextmanager
def opened_audits(settings: Settings) -> Iterator[Audits]:
    engine = open_database(settings)
    try:
        yield Audits(Database(engine))
    finally:
        engine.dispose()
