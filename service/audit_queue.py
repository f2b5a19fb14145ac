"""Which requests are audited, and where they wait: in memory, or in the database if it keeps their images anyway."""

import math
import random
from collections.abc import Sequence
from uuid import UUID

from groundglass.prompts import Question
from groundglass.records.audits import Audits
from groundglass.records.record import Entry, Waiting
from groundglass.records.recorder import Recorder

MAX_BACKLOG = 1000


class Sampler:
    """One request, drawn at random, from each run of 1/rate. Unlike a coin, it never gives a burst of audits."""

    def __init__(self, rate: float) -> None:
        self._rate, self._position, self._next = rate, 0.0, random.random()

    def draw(self) -> bool:
        self._position += self._rate
        if drawn := self._position > self._next:
            self._next = math.floor(self._next) + 1 + random.random()
        return drawn


class MemoryQueue:
    def __init__(self, recorder: Recorder, max_bytes: float) -> None:
        self._recorder, self._max_bytes = recorder, max_bytes
        self._waiting: dict[UUID, Waiting] = {}

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    async def add(self, request: Waiting, entry: Entry, _target: str) -> bool:
        """Stores the record first, and says whether its audit fitted."""
        await self._recorder.add(entry)
        held = sum(len(png) for each in (request, *self._waiting.values()) for png in each.pngs)
        if fits := held <= self._max_bytes and self.backlog < MAX_BACKLOG:
            self._waiting[request.id] = request
        return fits

    async def take(self, _target: str) -> list[Waiting]:
        """The oldest, and the others about its images."""
        oldest = next(iter(self._waiting.values()), None)
        return [each for each in self._waiting.values() if oldest and each.pngs == oldest.pngs]

    async def hold(self, _ids: Sequence[UUID], _seconds: float) -> None:
        """No other replica can take them."""

    async def remove(self, ids: Sequence[UUID]) -> None:
        for each in ids:
            self._waiting.pop(each, None)

    forget = remove


class StoredQueue:
    """An audit enters it with its record, in one transaction."""

    def __init__(self, recorder: Recorder, audits: Audits) -> None:
        self._recorder, self._audits = recorder, audits
        self.backlog = 0

    async def add(self, _: Waiting, entry: Entry, target: str) -> bool:
        if fits := self.backlog < MAX_BACKLOG:
            self.backlog += 1
            entry.audit_for = target
        await self._recorder.add(entry)
        return fits

    async def take(self, target: str) -> list[Waiting]:
        self.backlog = await self._recorder.read(lambda: self._audits.backlog(target))
        ids = await self._recorder.read(lambda: self._audits.claim(target)) if self.backlog else []
        waiting = [_waiting(entry) for each in ids if (entry := await self._recorder.get(each))]
        # The claim goes by the first image alone. The rest wait until it has run out.
        return [each for each in waiting if each.pngs == waiting[0].pngs]

    async def hold(self, ids: Sequence[UUID], seconds: float) -> None:
        await self._recorder.read(lambda: self._audits.hold(ids, seconds))

    async def remove(self, ids: Sequence[UUID]) -> None:
        await self._recorder.read(lambda: self._audits.give_up(ids))

    async def forget(self, _ids: Sequence[UUID]) -> None:
        """They went with their records."""


def _waiting(entry: Entry) -> Waiting:
    record = entry.record
    system = "".join(message.text for message in record.earlier_messages or ())
    question = Question(
        record.question or "", tuple(record.options or ()), "free" if record.style == "free" else "short", system
    )
    return Waiting(record.id, record.app, record.image_key, question, entry.images)
