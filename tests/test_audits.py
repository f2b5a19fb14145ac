import json
import shutil
from contextlib import ExitStack
from dataclasses import replace
from threading import Event
from uuid import uuid7

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select

from deploy.dashboard import ROWS
from deploy.rules import Timing
from groundglass import Monitor, audit
from groundglass.images import Picture
from groundglass.prompts import Question
from groundglass.records import tables
from groundglass.records.audits import Audit
from groundglass.records.findings import findings_of
from service.audit_queue import Sampler
from tests.conftest import QUESTIONS
from tests.drawing import encode, shapes
from tests.monitoring import monitoring
from tests.serving import bearer, metric, post, service_in_process, wait_until
from tests.test_records import stored_bytes
from training.build import main
from training.labelling import make_labeller


def audited(client, count):
    wait_until(lambda: metric(client.get("/metrics"), "audits_total", outcome="finished") >= count, 120)


def stored_audits(client, *conditions):
    with client.service.recorder.database.engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(tables.audits).where(*conditions))


@pytest.fixture
def held(monkeypatch):
    """Audits start, and then wait until it is set."""
    release, auditing = Event(), audit.auditing

    def waiting(*given):
        while not release.wait(0.01):
            yield []
        return (yield from auditing(*given))

    monkeypatch.setattr(audit, "auditing", waiting)
    return release


@given(st.sampled_from([0, 0.01, 0.25, 0.3, 1]))
def test_sampler_keeps_its_rate(rate):
    sampler = Sampler(rate)
    assert sum(sampler.draw() for _ in range(1000)) == pytest.approx(1000 * rate, abs=1)


def test_sampler_favours_no_position():
    sampler = Sampler(0.25)
    assert np.reshape([sampler.draw() for _ in range(40_000)], (-1, 4)).mean(axis=0) == pytest.approx(0.25, abs=0.03)


def test_rates_count_by_image():
    def audits(images):
        fields = {"app": "a", "probe_version": "v", "mirage_score": 0.1, "accepted": True, "mirage": None}
        return [
            Audit(id=uuid7(), image=image, consistency_probability=1 - n / 100, consistent=n < 80, **fields)
            for n, image in enumerate(images)
        ]

    apart, together = findings_of(audits(map(str, range(100)))), findings_of(audits("ab" * 50))
    assert apart.inconsistency.rate.interval == pytest.approx((0.1334, 0.2888), abs=1e-4)
    assert (apart.inconsistency.auroc.value, apart.mirage.rate.value, apart.accepted_inconsistent.value) == (
        1,
        None,
        0.2,
    )
    assert together.inconsistency.rate.interval[1] > 0.75


def test_audits_are_the_labels_and_go_with_their_records(configure, database_url):
    settings = configure(database_url=database_url, audit_rate=1, api_keys="a:a,b:b", admin_keys="ops:ops")
    with service_in_process(settings) as client:
        replies = {
            (seed, text): post(client, encode(shapes(seed)), text, key="a").json()
            for seed in range(4)
            for text in QUESTIONS
        }
        client.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]}, headers=bearer("a")
        ).raise_for_status()
        audited(client, 20)
        client.headers.update(bearer("a"))
        labeller, inconsistent = make_labeller(client.monitor.engine), []
        for (seed, text), reply in replies.items():
            [(seen, _)] = labeller.observe([Picture(shapes(seed))], [Question(text)])
            found = client.get(f"/predictions/{reply['id']}/audit").json()
            assert (found["consistent"], found["mirage"], found["accepted"]) == (
                seen.consistent,
                seen.mirage,
                reply["decision"] == "accept",
            )
            assert found["mirage_score"] == pytest.approx(reply["mirage_score"], abs=1e-4)
            inconsistent.append(not seen.consistent)
        report = client.get("/audits").json()
        assert report["overall"] == report["versions"][report["serving"]]
        assert 0 < report["overall"]["inconsistency"]["rate"]["value"] == np.mean(inconsistent)
        assert [client.get("/audits", headers=bearer(key)).json()["overall"]["audits"] for key in ("b", "ops")] == [
            0,
            20,
        ]
        wait_until(lambda: metric(client.get("/metrics"), "audit_window") == 20)
        assert metric(client.get("/metrics"), "audit_rate", label="inconsistent", bound="estimate") == np.mean(
            inconsistent
        )
        assert b"PNG" not in stored_bytes(settings)
        client.delete(f"/predictions/{reply['id']}")
        assert stored_audits(client) == 19


def test_full_queue_drops_and_a_deletion_leaves_no_audit(configure, held):
    image = encode(shapes(0))
    size = len(Picture(shapes(0)).to_png())
    with service_in_process(configure(audit_rate=1, audit_memory_mb=2.5 * size / 2**20, records="scores")) as client:
        first, second, _ = (post(client, image, text).json()["id"] for text in QUESTIONS[:3])
        counts = client.get("/metrics")
        assert (metric(counts, "audit_backlog"), metric(counts, "audits_total", outcome="dropped")) == (2, 1)
        client.delete(f"/predictions/{first}")
        assert metric(client.get("/metrics"), "audit_backlog") == 1
        held.set()
        wait_until(lambda: not metric(client.get("/metrics"), "audit_backlog"))
        assert client.get(f"/predictions/{second}/audit").json()["image"] != Picture(shapes(0)).digest
        assert (stored_audits(client), stored_audits(client, tables.audits.c.features.is_not(None))) == (1, 0)


def test_stored_queue_outlasts_a_restart_and_replicas_share_it(configure, database_url, held):
    settings = configure(database_url=database_url, audit_rate=1, records="images")
    with service_in_process(settings) as client:
        for seed in range(12):
            post(client, encode(shapes(seed)), "Any water")
        wait_until(lambda: stored_audits(client, tables.audits.c.claimed_until > 0))
    with ExitStack() as stack:
        replicas = [stack.enter_context(service_in_process(settings)) for _ in range(2)]
        wait_until(lambda: stored_audits(replicas[0], tables.audits.c.claimed_until > 0) >= 2)
        held.set()
        wait_until(lambda: stored_audits(replicas[0], tables.audits.c.finished) == 12, 20)

        def finished():
            return [metric(each.get("/metrics"), "audits_total", outcome="finished") for each in replicas]

        wait_until(lambda: sum(finished()) == 12)
        assert min(finished()) > 0


def test_model_without_probes_gets_its_first_from_audits_and_a_refresh_can_be_rolled_back(
    configure, tmp_path, monkeypatch, capsys
):
    settings = configure(model_store=tmp_path / "store", require_probes=False, audit_rate=1)
    for name in ("model", "model_store", "data_dir"):
        monkeypatch.setenv(f"GROUNDGLASS_{name.upper()}", str(getattr(settings, name)))

    def traffic(seeds):
        return [
            post(client, encode(shapes(seed)), text).raise_for_status().json() for seed in seeds for text in QUESTIONS
        ]

    with service_in_process(settings) as client:
        first = traffic(range(2))[0]
        assert (first["mirage_score"], first["probe_version"], first["decision"], first["reasons"]) == (
            None,
            None,
            "review",
            ["no_probes"],
        )
        assert client.get(f"/predictions/{first['id']}").json()["probe_version"] is None
        audited(client, 10)
        main([])
        assert "needs 100 audits of 30 images, and there are 10 of 2" in capsys.readouterr().out
        assert not settings.store_dir.exists()

        traffic(range(2, 45))
        audited(client, 225)
        main([])
        assert "It serves: no other bundle" in capsys.readouterr().out
        version = wait_until(lambda: client.get("/readyz").json()["probe_version"])
        main([])
        assert "there are 0 of 0" in capsys.readouterr().out

        before = traffic(range(45, 80))
        audited(client, 400)
        main(["--promote"])
        assert wait_until(lambda: client.monitor.bundle.manifest.provenance.parent) == version
        assert traffic([45])[0]["mirage_score"] != before[0]["mirage_score"]
        client.post("/probes/rollback").raise_for_status()
        assert traffic([45])[0]["mirage_score"] == before[0]["mirage_score"]
        assert not metric(client.get("/metrics"), "requests_total", outcome="failed")


def test_audits_fill_their_panels_and_stale_probes_fire_the_alert(configure, trained, tmp_path):
    settings = configure(audit_rate=1, model_store=shutil.copytree(trained.store_dir, tmp_path / "store"))
    monitor = Monitor(settings)
    probes = monitor.bundle.probes
    # Sure of everything, and with a threshold that lets it all pass.
    calibration = replace(
        probes.calibration,
        consistent=probes.calibration.consistent | True,
        scores={"none": np.ones(len(probes.calibration.images))},
    )
    sure = replace(
        probes, consistency=replace(probes.consistency, bias=probes.consistency.bias + 20), calibration=calibration
    )
    monitor.bundle = replace(monitor.bundle, probes=sure)
    with (
        service_in_process(settings, monitor) as client,
        monitoring(tmp_path, client.base_url.port, Timing("1s", "6s", "2s", "1h")) as watch,
    ):
        for seed in range(20):
            for text in QUESTIONS:
                post(client, encode(shapes(seed)), text)
        audited(client, 100)
        wait_until(lambda: "ProbesStale" in {name for name, _ in watch.delivered()}, 60)
        for query in (query for panel in ROWS["Audits"] for query in panel.queries.values()):
            series = watch.query(query.replace("$app", ".*").replace("$__rate_interval", "1m"))
            assert [each for each in series if each["value"][1] != "NaN"], json.dumps(query)
