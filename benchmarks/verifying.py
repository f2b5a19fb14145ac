"""Time `verify=auto` against one pass over HTTP, on held-out images, and compare that with the passes it counts."""

import argparse
import random
from time import perf_counter

from benchmarks.servers import Job, groundglass_client, predict_body
from groundglass.data.groups import read_dataset
from groundglass.settings import Settings
from training.table import is_held_out
from training.verifying import COSTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--requests", type=int, default=30)
    arguments = parser.parse_args()
    groups = [group for group in read_dataset(arguments.data, 2000).groups if is_held_out(group.digest)]
    asked = random.Random(0).sample([(group, each) for group in groups for each in group.questions], arguments.requests)
    seconds, passes = {"none": 0.0, "auto": 0.0}, 0.0
    with groundglass_client(Settings(), IMAGE_CACHE_MB="0") as client:
        for number, (group, question) in enumerate(asked):
            body = predict_body(Job(group.paths[0].read_bytes(), question, 32))
            if not number:
                client.post("/predict", json=body)
            for mode in sorted(seconds, reverse=bool(number % 2)):
                started = perf_counter()
                reply = client.post("/predict", json=body | {"verify": mode}).raise_for_status().json()
                seconds[mode] += (perf_counter() - started) / len(asked)
                if verification := reply["verification"]:
                    passes += (1 + sum(COSTS.get(step, 1) for step in verification["ran"])) / len(asked)
    print(f"{len(asked)} requests: {seconds['none']:.2f} s for one pass, {seconds['auto']:.2f} s with verify=auto")
    print(f"That is {seconds['auto'] / seconds['none']:.2f} times as long, for {passes:.2f} counted passes")


if __name__ == "__main__":
    main()
