import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import joblib
import pytest

from groundglass.probes.bundle import Bundle
from groundglass.probes.store import SHIPPED, Store
from tests.drawing import encode, shapes
from tests.serving import metric, post, service_in_process, wait_until

IMAGE = encode(shapes(0))


@pytest.fixture
def client(configure, trained, tmp_path):
    with service_in_process(configure(model_store=shutil.copytree(trained.store_dir, tmp_path / "store"))) as client:
        yield client


@pytest.fixture
def second(client):
    first = client.monitor.bundle
    probes = replace(
        first.probes, consistency=replace(first.probes.consistency, bias=first.probes.consistency.bias - 1)
    )
    inputs, manifest = joblib.load(BytesIO(first.arrays))["test_inputs"], first.manifest
    bundle = Bundle.create(probes, inputs, manifest.target, manifest.provenance, manifest.metrics)
    client.monitor.store.publish(bundle)
    return bundle.manifest.version


def scored(client, question="Is it?"):
    reply = post(client, IMAGE, question).raise_for_status().json()
    return reply["probe_version"], reply["consistency_probability"]


def test_promotion_and_rollback_take_effect_under_load(client, second):
    before, done = scored(client), []

    def load():
        versions = set()
        while not done:
            versions.add(scored(client, f"Is it {len(versions)}?")[0])
        return versions

    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(load) for _ in range(3)]
        try:
            # As `groundglass probes promote` or another replica would.
            Store(client.monitor.store.root).promote(second)
            wait_until(lambda: scored(client)[0] == second)
            assert scored(client)[1] < before[1]
            wait_until(lambda: f'version="{second}"' in client.get("/metrics").text)
            assert client.post("/probes/rollback").json()["serving"] == before[0]
            assert scored(client) == before
            assert client.post(f"/probes/{second}/promote").json()["serving"] == scored(client)[0] == second
        finally:
            done.append(True)
    assert set().union(*(each.result() for each in loads)) == {before[0], second}


def test_corrupt_bundle_leaves_the_old_one_serving(client, second, monkeypatch):
    before, store = scored(client), client.monitor.store
    bundle = store.load(second)
    (store.root / second / "probes.joblib").write_bytes(b"cut")
    refused = client.post(f"/probes/{second}/promote")
    assert (refused.status_code, "damaged" in refused.json()["detail"]) == (409, True)

    other = Store(store.root)
    monkeypatch.setattr(other, "load", lambda _: bundle)
    other.promote(second)
    wait_until(lambda: metric(client.get("/metrics"), "probes_reload_failed"))
    assert scored(client) == before
    client.post("/probes/rollback").raise_for_status()
    assert not metric(client.get("/metrics"), "probes_reload_failed")


def test_bundle_for_another_model_is_not_promoted(client):
    shipped = next(iter(Store(SHIPPED).folders()))
    assert [client.post(f"/probes/{name}/promote").status_code for name in (shipped, "typo")] == [409, 404]
    assert shipped not in (client.monitor.store.root / "promotions.json").read_text()
