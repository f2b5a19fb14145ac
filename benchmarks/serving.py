"""Time Groundglass, with scores on, against `transformers serve` over HTTP in one run."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from time import perf_counter

from benchmarks.servers import Job, Reply, Server, groundglass, transformers_serve
from groundglass.answers import normalise
from groundglass.commands import format_table
from groundglass.data.groups import ImageGroup, read_dataset
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question
from groundglass.settings import Settings

DESCRIBE = Question("Describe this image in great detail.", style="free")

# By name: clients, new images in each round, and questions about each. None asks for a 64-token description.
WORKLOADS: dict[str, tuple[int, int, int | None]] = {
    "short": (1, 5, 1),
    "concurrent": (8, 8, 1),
    "six-questions": (8, 2, 6),
    "long": (8, 8, None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines, with 100 JPEGs of six questions or more")
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=4)
    arguments = parser.parse_args()
    groups = (group for group in read_dataset([arguments.data], 2000).groups if len(group.questions) >= 6)

    rows = [["work", "clients", "requests", "peer s/request", "ours s/request", "ratio", "same answer", "cut off"]]
    with transformers_serve(Settings()) as peer, groundglass(Settings()) as ours:
        warm_up = _jobs(groups, 1, 1)
        for server in (peer, ours):
            _time(server, warm_up, 1)
        rows += [[name, *_compare(peer, ours, groups, arguments.rounds, *WORKLOADS[name])] for name in arguments.work]
    print(format_table(rows))


def _compare(
    peer: Server,
    ours: Server,
    groups: Iterator[ImageGroup],
    rounds: int,
    clients: int,
    images: int,
    questions: int | None,
) -> list[str]:
    """The two take turns, so that a drifting machine slows both."""
    seconds, asked = {peer: 0.0, ours: 0.0}, []
    replies: dict[Server, list[Reply]] = {peer: [], ours: []}
    for _ in range(rounds):
        jobs = _jobs(groups, images, questions)
        asked += jobs
        for server in (peer, ours):
            spent, answered = _time(server, jobs, clients)
            seconds[server] += spent
            replies[server] += answered
    same = sum(
        normalise(theirs.text, job.question.options) == normalise(mine.text, job.question.options)
        for job, theirs, mine in zip(asked, replies[peer], replies[ours], strict=True)
    )
    return [
        str(clients),
        str(len(asked)),
        *(f"{spent / len(asked):.3f}" for spent in seconds.values()),
        f"{seconds[peer] / seconds[ours]:.2f}",
        str(same),
        " and ".join(str(sum(reply.cut_off for reply in own)) for own in replies.values()),
    ]


def _jobs(groups: Iterator[ImageGroup], images: int, questions: int | None) -> list[Job]:
    """About images that no earlier job has shown."""
    jobs = []
    for _ in range(images):
        group = next(groups)
        image = group.paths[0].read_bytes()
        if questions is None:
            jobs.append(Job(image, DESCRIBE, 64))
        else:
            jobs += [
                Job(image, question, DEFAULT_MAX_TOKENS["short"]) for question in islice(group.questions, questions)
            ]
    return jobs


def _time(server: Server, jobs: list[Job], clients: int) -> tuple[float, list[Reply]]:
    with ThreadPoolExecutor(clients) as pool:
        started = perf_counter()
        replies = list(pool.map(server, jobs))
        return perf_counter() - started, replies


if __name__ == "__main__":
    main()
