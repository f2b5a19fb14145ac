"""Follow the service's resident memory while many clients ask real questions."""

import argparse
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import psutil

from benchmarks.servers import Job, groundglass
from benchmarks.serving import DESCRIBE
from groundglass.data.groups import read_dataset
from groundglass.prompts import DEFAULT_MAX_TOKENS
from groundglass.settings import Settings

# Requests are shuffled within this many, so that a batch holds many images and the cache turns over.
WINDOW = 250


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", type=Path, required=True)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    arguments = parser.parse_args()
    jobs = []
    for group in read_dataset(arguments.data, arguments.requests).groups:
        image = group.paths[0].read_bytes()
        jobs += [Job(image, question, DEFAULT_MAX_TOKENS["short"]) for question in group.questions]
    jobs[::20] = [Job(job.image, DESCRIBE, 64) for job in jobs[::20]]
    rng = random.Random(0)
    order = sorted(range(len(jobs)), key=lambda index: (index // WINDOW, rng.random()))

    with groundglass(Settings()) as ask, ThreadPoolExecutor(arguments.clients) as clients:
        [server] = psutil.Process().children()
        started = perf_counter()
        print(f"At the start: {server.memory_info().rss / 1e9:.2f} GB")
        for done, _ in enumerate(clients.map(ask, [jobs[index] for index in order]), start=1):
            if done % WINDOW == 0:
                print(f"{done} requests, {perf_counter() - started:.0f} s: {server.memory_info().rss / 1e9:.2f} GB")
    # In KiB on Linux.
    print(f"Peak, loading included: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
