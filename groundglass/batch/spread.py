"""How a job's tasks are spread: all here, one share of them here, or over Ray's workers."""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

if TYPE_CHECKING:
    from groundglass.engine.engine import Engine


class Task(Protocol):
    def loaded(self) -> Self:
        """With its images' bytes, so that a worker needs no access to the storage."""


@dataclass(frozen=True)
class Spread:
    ray_workers: int = 0
    # This job's number from 0, and how many jobs there are.
    shard: tuple[int, int] | None = None

    def takes(self, key: str) -> bool:
        """By a hash, so that jobs agree however far each has got."""
        return self.shard is None or int(key, 16) // 1000 % self.shard[1] == self.shard[0]

    def run[T: Task, R](
        self,
        tasks: Iterable[T],
        work: Callable[[T], R],
        make_work: Callable[[], Callable[[T], R]],
        engine: Engine,
    ) -> Iterator[R]:
        """In any order. Each Ray worker calls `make_work` once, to get its own `work`."""
        if not self.ray_workers:
            return (work(task.loaded()) for task in tasks)
        from groundglass.batch.on_ray import run_on_ray

        return run_on_ray(tasks, make_work, self.ray_workers, on_gpu=engine.device == "cuda")


def add_spread_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ray", type=positive, default=0, metavar="N", help="use N Ray workers, each with a model")
    parser.add_argument("--shard", type=_shard, metavar="I/N", help="do share I of N, from 0; finish without it")


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    if not (parts := re.fullmatch(r"(\d+)/(\d+)", text)) or int(parts[1]) >= int(parts[2]):
        raise argparse.ArgumentTypeError("write I/N, with I from 0 to N - 1")
    return int(parts[1]), int(parts[2])
