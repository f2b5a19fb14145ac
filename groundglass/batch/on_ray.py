"""Tasks on Ray Data. This process reads the images and stores the results, so a retried task is never stored twice."""

import os
import pickle
import secrets
import site
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from groundglass.batch.spread import Task
from groundglass.errors import SetupError

_Row = dict[str, Any]


def run_on_ray[T: Task, R](
    tasks: Iterable[T], make_work: Callable[[], Callable[[T], R]], workers: int, on_gpu: bool
) -> Iterator[R]:
    if not (rows := [{"task": pickle.dumps(task)} for task in tasks]):
        return
    with _cluster() as ray:
        resources = ray.cluster_resources()
        if on_gpu and resources.get("GPU", 0) < workers:
            raise SetupError(f"--ray {workers} needs as many GPUs, and the cluster has {resources.get('GPU', 0):g}.")
        smallest = min(node["Resources"]["CPU"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"])
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        results = (
            ray.data.from_items(rows, override_num_blocks=min(len(rows), 10_000))
            .map(_load, num_cpus=0, label_selector=here, compute=ray.data.TaskPoolStrategy(size=2))
            .map(
                _Worker,
                fn_constructor_args=[make_work],
                compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
                num_cpus=_cpus_each(smallest, resources["CPU"], workers),
                num_gpus=int(on_gpu),
            )
        )
        for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(pickle.loads, batch["result"])


@contextmanager
def _cluster() -> Iterator[Any]:
    """The one at RAY_ADDRESS, or else a private one on this machine."""
    private = not os.environ.get("RAY_ADDRESS")
    # Before the import, which reads them.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if private:
        # The first keeps it on loopback, on every system. Without the token, any local user could run code in it.
        os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    try:
        import ray
        import ray.data
    except ImportError:
        raise SetupError("--ray needs the `ray` extra: pip install '.[ray]' in the checkout.") from None
    if not private:
        with ray.init():
            yield ray
        return
    # Even with its reports off, a new cluster asks the clouds' metadata services where it is, unless it finds this.
    with TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
        os.environ |= own | {"HOME": home}
        try:
            context = ray.init("local", include_dashboard=False, runtime_env={"env_vars": own})
        finally:
            os.environ |= own
        with context:
            yield ray


def _cpus_each(smallest_node: float, total: float, workers: int) -> float:
    """As many as lets every worker fit, since none can span two nodes."""
    per_node = -(-workers // (total // smallest_node))
    return smallest_node // per_node or 0.99 * smallest_node / per_node


def _load(row: _Row) -> _Row:
    return {"task": pickle.dumps(pickle.loads(row["task"]).loaded())}


class _Worker:
    def __init__(self, make_work: Callable[[], Callable[[Any], Any]]) -> None:
        self._work = make_work()

    def __call__(self, row: _Row) -> _Row:
        return {"result": pickle.dumps(self._work(pickle.loads(row["task"])))}
