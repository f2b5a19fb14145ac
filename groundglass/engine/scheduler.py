"""Decides which requests run in the next step. It holds no tensors."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol


class Job(Protocol):
    capacity: int

    @property
    def prefill_tokens(self) -> int: ...

    @property
    def cancelled(self) -> bool: ...


@dataclass(frozen=True)
class Budget:
    sequences: int = 64
    # Past this a step is no cheaper per token, and only holds up the running answers.
    prefill_tokens: int = 768
    cache_tokens: int = 12_288


class Scheduler[J: Job]:
    """Background jobs run only while no other job needs a step, and resume where they were paused."""

    def __init__(self, budget: Budget) -> None:
        self._foreground = _Lane[J](budget)
        # Room for one new image, or a few questions about known ones: a request never waits for more.
        self._background = _Lane[J](
            replace(budget, prefill_tokens=budget.prefill_tokens // 6, cache_tokens=budget.cache_tokens // 4)
        )

    def add(self, jobs: Iterable[J], background: bool = False) -> None:
        (self._background if background else self._foreground).waiting.extend(jobs)

    def schedule(self) -> list[J]:
        return self._foreground.schedule() or self._background.schedule()

    def is_background(self, job: J) -> bool:
        return job in self._background.running

    def retire(self, job: J) -> None:
        (self._foreground if job in self._foreground.running else self._background).running.remove(job)


class _Lane[J: Job]:
    """First come, first served. Jobs join and leave the running batch between any two steps."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.waiting: deque[J] = deque()
        self.running: list[J] = []

    def schedule(self) -> list[J]:
        self.running = [job for job in self.running if not job.cancelled]
        self.waiting = deque(job for job in self.waiting if not job.cancelled)
        prefill = 0
        while self.waiting and self._fits(self.waiting[0], prefill):
            self.running.append(self.waiting.popleft())
            prefill += self.running[-1].prefill_tokens
        return list(self.running)

    def _fits(self, job: J, prefill: int) -> bool:
        """A job that is over a budget by itself still runs, when nothing else draws on that budget."""
        reserved = sum(other.capacity for other in self.running)
        return (
            len(self.running) < self.budget.sequences
            and (not prefill or prefill + job.prefill_tokens <= self.budget.prefill_tokens)
            and (not reserved or reserved + job.capacity <= self.budget.cache_tokens)
        )
