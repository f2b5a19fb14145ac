"""Keys and values of every token in flight, in one table per layer. A token owns a row, called its slot."""

import heapq
import weakref
from collections import deque

from torch import Tensor

# Never handed out: rows that only pad a batch write here.
SCRATCH_SLOT = 0
_MIN_ROWS = 1024


class KeyValues:
    """Only the engine's thread may use it, but any thread may drop the `Slots` that it handed out."""

    def __init__(self) -> None:
        # How many rows each table must have to hold the slots in use.
        self.rows = _MIN_ROWS
        self._tables: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._returned: deque[list[int]] = deque()
        self._unused = SCRATCH_SLOT + 1

    def table(self, layer: int, like: Tensor) -> Tensor:
        """Made or enlarged when its layer runs, and so on that layer's device."""
        table = self._tables.get(layer)
        if table is None or len(table) < self.rows:
            larger = like.new_empty(self.rows, *like.shape[1:])
            if table is not None:
                larger[: len(table)] = table
            table = self._tables[layer] = larger
        return table

    def take(self, count: int) -> list[int]:
        """The lowest free slots, so that the tables stay as short as the busiest moment needs."""
        while self._returned:
            for slot in self._returned.popleft():
                heapq.heappush(self._free, slot)
        slots = [heapq.heappop(self._free) for _ in range(min(count, len(self._free)))]
        fresh = range(self._unused, self._unused + count - len(slots))
        self._unused = fresh.stop
        return [*slots, *fresh]

    def give_back(self, slots: list[int]) -> None:
        self._returned.append(slots)

    def reach(self, slot: int) -> bool:
        """Size the tables for one step, and say whether they will move.

        A step that ran out of memory leaves no demand on the next.
        """
        self.rows = had = min(map(len, self._tables.values()), default=_MIN_ROWS)
        while self.rows <= slot:
            self.rows += self.rows // 4
        return self.rows > had


class Slots:
    """The slots of one run of tokens, which may continue a shared one. They are freed with this object."""

    def __init__(self, store: KeyValues, after: Slots | None = None) -> None:
        self._store = store
        # Holding it keeps its slots from being reused.
        self._after = after
        self._shared: list[int] = after.first(len(after._own)) if after else []
        self._own: list[int] = []
        weakref.finalize(self, store.give_back, self._own)

    def first(self, count: int) -> list[int]:
        own = count - len(self._shared)
        self._own += self._store.take(max(0, own - len(self._own)))
        return self._shared + self._own[:own]
