"""Replicas, and what happens when PostgreSQL, Redis or the service itself goes away."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import psycopg

from tests.drawing import encode, shapes
from tests.servers import new_database
from tests.serving import metric, post, running_service, service_in_process, wait_until

IMAGE = encode(shapes(0))


def stored_ids(client):
    reply = client.get("/predictions", params={"limit": 500})
    return {item["id"] for item in reply.json()["items"]} if reply.is_success else set()


def was_cached(client, question):
    return client.get(f"/predictions/{post(client, IMAGE, question).json()['id']}").json()["cached"]


def test_every_answered_request_survives_kill_9(configure, database_url):
    settings, answered, numbers = configure(database_url=database_url), [], count()
    places = {"model": settings.model, "model_store": settings.model_store, "data_dir": settings.data_dir}

    def load():
        with suppress(httpx.TransportError):
            while True:
                answered.append(post(client, IMAGE, f"Is it {next(numbers)}?").raise_for_status().json()["id"])

    with running_service(**places, database_url=database_url or "") as client, ThreadPoolExecutor(8) as pool:
        loads = [pool.submit(load) for _ in range(8)]
        wait_until(lambda: len(answered) > 60)
        client.process.kill()
    assert [each.exception() for each in loads] == [None] * 8
    with service_in_process(settings) as client:
        wait_until(lambda: set(answered) <= stored_ids(client))


def test_records_wait_for_postgresql_in_a_bounded_spool(configure, postgres):
    settings = configure(database_url=new_database(postgres), spool_mb=0.004, records="images")
    with service_in_process(settings) as client:
        first = post(client, IMAGE).json()["id"]
        with postgres.stopped():
            replies = [post(client, IMAGE, f"Is it {number}?") for number in range(5)]
            statuses = [reply.status_code for reply in replies]
            assert (statuses[0], statuses[-1], statuses) == (200, 503, sorted(statuses))
            assert "spool is full" in replies[-1].json()["detail"]
            spooled = {reply.json()["id"] for reply in replies if reply.is_success}
            assert client.get(f"/predictions/{min(spooled)}").is_success
            assert [client.get(path).status_code for path in ("/predictions", "/readyz", "/healthz")] == [503, 503, 200]
            assert {path.stat().st_mode & 0o777 for path in settings.records_dir.rglob("*.json")} == {0o600}
            assert metric(client.get("/metrics"), "database_up") == 0
        wait_until(lambda: stored_ids(client) == {first, *spooled})
        wait_until(lambda: metric(client.get("/metrics"), "spool_bytes") == 0)
        assert client.get(f"/predictions/{min(spooled)}/images/0").is_success
        assert post(client, IMAGE).is_success


def test_record_deleted_from_the_spool_never_reaches_the_database(configure, postgres):
    settings = configure(database_url=new_database(postgres))
    with service_in_process(settings) as client:
        with postgres.stopped():
            kept, deleted = (post(client, IMAGE, question).json()["id"] for question in ("Kept?", "Secret?"))
            assert [client.delete(f"/predictions/{deleted}").status_code for _ in range(2)] == [204, 404]
            assert not [path for path in settings.records_dir.rglob("*.json") if "Secret" in path.read_text()]
            assert not was_cached(client, "Secret?")
        wait_until(lambda: not list(settings.records_dir.rglob("*.json")))
        assert (kept in stored_ids(client), deleted in stored_ids(client)) == (True, False)


def test_write_that_hangs_is_spooled_and_a_deleted_record_does_not_come_back(configure, postgres):
    settings = configure(database_url=(url := new_database(postgres)))
    with service_in_process(settings) as client:
        with psycopg.connect(url) as blocker:
            blocker.execute("LOCK TABLE predictions")
            kept, deleted = (post(client, IMAGE).json()["id"] for _ in range(2))
            files = {path: path.read_bytes() for path in settings.records_dir.rglob("*.json")}
            assert len(files) == 2
        wait_until(lambda: stored_ids(client) == {kept, deleted})
        wait_until(lambda: not any(path.exists() for path in files))
        client.delete(f"/predictions/{deleted}").raise_for_status()
    # As if the service had been killed before it removed them.
    for path, contents in files.items():
        path.write_bytes(contents)
    with service_in_process(settings) as client:
        wait_until(lambda: not any(path.exists() for path in files))
        assert stored_ids(client) == {kept}


def test_replicas_share_one_rate_limit_one_cache_and_deletions(configure, postgres, redis, tmp_path):
    shared = {"database_url": new_database(postgres), "redis_url": redis.url, "rate_limit": 3}
    with (
        service_in_process(configure(**shared)) as one,
        service_in_process(configure(**shared, data_dir=tmp_path / "other")) as other,
    ):
        first = post(one, IMAGE, "Is it?").json()["id"]
        assert was_cached(other, "Is it?")
        assert other.monitor.views._views
        one.delete(f"/predictions/{first}").raise_for_status()
        wait_until(lambda: not other.monitor.views._views)
        assert not was_cached(other, "Is it?")
        assert [post(replica, IMAGE).status_code for replica in (one, other)] == [429, 429]


def test_requests_succeed_without_redis_and_it_learns_of_deletions_later(configure, redis):
    with service_in_process(configure(redis_url=redis.url)) as client:
        deleted = post(client, IMAGE, "Deleted?").json()["id"]
        post(client, IMAGE, "Kept?")
        with redis.stopped():
            assert [was_cached(client, "Meanwhile?") for _ in range(2)] == [False, True]
            client.delete(f"/predictions/{deleted}").raise_for_status()
            assert metric(client.get("/metrics"), "redis_up") == 0
        wait_until(lambda: metric(client.get("/metrics"), "redis_up"))
        assert [was_cached(client, question) for question in ("Kept?", "Deleted?")] == [True, False]


def test_requests_succeed_while_redis_hangs(configure, redis):
    with service_in_process(configure(redis_url=redis.url, rate_limit=2)) as client:
        redis.process.send_signal(signal.SIGSTOP)
        try:
            assert [post(client, IMAGE).status_code for _ in range(3)] == [200, 200, 429]
        finally:
            redis.process.send_signal(signal.SIGCONT)
