import csv
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from io import BytesIO, StringIO
from uuid import uuid7

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sqlalchemy import func, select, text

from groundglass import SetupError
from groundglass.identifiers import least_id_at, time_of
from groundglass.images import decode_image
from groundglass.records import tables
from groundglass.records.connection import open_database
from tests.drawing import encode, shapes
from tests.serving import environment, free_port, metric, post, service_in_process, wait_until

IMAGE = encode(shapes(0))


def stored_bytes(settings):
    return b"".join(path.read_bytes() for path in settings.data_dir.rglob("*") if path.is_file())


def test_record_is_the_reply_and_outlives_the_service(configure, database_url):
    settings, question = configure(database_url=database_url), "a\0b 🐈 ما هذا؟ <b>"
    with service_in_process(settings) as client:
        client.headers["X-Request-ID"] = "mine-1"
        reply = post(client, IMAGE, question, options=["yes", "no"]).json()
    with service_in_process(settings) as client:
        record = client.get(f"/predictions/{reply['id']}").json()
        assert reply.items() <= record.items()
        assert (record["question"], record["options"]) == (question.replace("\0", ""), ["yes", "no"])
        assert (record["image_hashes"], record["request_id"]) == ([decode_image(IMAGE).digest], "mine-1")
        assert datetime.now(UTC) - datetime.fromisoformat(record["created"]) < timedelta(minutes=1)
        assert client.get(f"/predictions/{reply['id']}/images/0").status_code == 404
        assert [client.get(f"/predictions/{other}").status_code for other in (uuid7(), "typo")] == [404, 404]


def test_filters_paging_and_export_agree(configure, database_url, monkeypatch):
    monkeypatch.setattr("service.routes.records._EXPORT_PAGE", 5)
    with service_in_process(configure(database_url=database_url)) as client:
        ids = [post(client, encode(shapes(n // 2)), ("Any water", "Is it?")[n % 2]).json()["id"] for n in range(24)]
        records = [client.get(f"/predictions/{each}").json() for each in reversed(ids)]

        def paged(**filters):
            page = client.get("/predictions", params=filters | {"limit": 4}).json()
            return page["items"] + (paged(**filters | {"before": page["next"]}) if page["next"] else [])

        assert paged() == paged(probe_version=records[0]["probe_version"], app="local") == records
        for filters, holds in [
            ({"low_consistency": True}, lambda record: record["consistency_probability"] < 0.5),
            ({"mirage": False}, lambda record: record["mirage_score"] <= 0.5),
            ({"image_hash": records[5]["image_hashes"][0]}, lambda record: record in records[4:6]),
            ({"since": records[9]["created"], "until": records[2]["created"]}, lambda record: record in records[3:10]),
        ]:
            expected = list(filter(holds, records))
            exported = client.get("/predictions/export", params=filters).text.splitlines()
            assert paged(**filters) == list(map(json.loads, exported)) == expected
            assert 0 < len(expected) < 24
        for bad in ({"limit": 0}, {"since": "yesterday"}, {"mirages": True}, {"app": "a\0"}):
            refused = client.get("/predictions", params=bad)
            assert (refused.status_code, next(iter(bad)) in refused.json()["detail"]) == (422, True)


def test_csv_export_keeps_text_as_text(configure):
    with service_in_process(configure()) as client:
        for question in ("=1+1", '这是, "什么"\n?'):
            post(client, IMAGE, question)
        rows = csv.DictReader(StringIO(client.get("/predictions/export?format=csv").content.decode("utf-8-sig")))
        assert [row["question"] for row in rows] == ['这是, "什么"\n?', "'=1+1"]


def test_scores_only_stores_no_text_and_no_hash(configure):
    settings = configure(records="scores")
    with service_in_process(settings) as client:
        replies = [post(client, IMAGE, "Is Mrs Secret ill?", options=["Secret", "no"]).json() for _ in range(2)]
        record = client.get(f"/predictions/{replies[1]['id']}").json()
        assert (record["mirage_score"], record["answer"], record["cached"]) == (replies[1]["mirage_score"], None, False)
        assert not [word for word in ("Secret", decode_image(IMAGE).digest) if word.encode() in stored_bytes(settings)]


def test_kept_image_has_no_metadata_and_expires_with_its_record(configure, database_url):
    exif = Image.Exif()
    exif[0x013B], exif[0x0112] = "Secret Artist", 6
    file = encode(shapes(0), "JPEG", exif=exif, comment="Secret")
    with service_in_process(configure(database_url=database_url, records="images")) as client:
        path = f"/predictions/{post(client, file).json()['id']}"
        png = client.get(f"{path}/images/0").content
        assert decode_image(png).digest == decode_image(file).digest
        with Image.open(BytesIO(png)) as kept:
            assert kept.info == {}
    with service_in_process(configure(database_url=database_url, retention_days=1e-6)) as client:
        wait_until(lambda: client.get(path).status_code == 404)
        with client.service.recorder.database.engine.connect() as connection:
            assert connection.scalar(select(func.count()).select_from(tables.images)) == 0


def test_deleting_clears_the_files_and_the_caches(configure):
    settings = configure(records="images")
    with service_in_process(settings) as client:
        path = f"/predictions/{post(client, IMAGE, 'Is Mrs Secret ill?').json()['id']}"
        assert (b"Secret" in stored_bytes(settings), b"PNG" in stored_bytes(settings)) == (True, True)
        assert not [each for each in settings.records_dir.rglob("*") if each.stat().st_mode & 0o077]
        assert settings.records_dir.stat().st_mode & 0o077 == 0
        assert [client.delete(path).status_code for _ in range(2)] == [204, 404]
        assert (b"Secret" in stored_bytes(settings), b"PNG" in stored_bytes(settings)) == (False, False)
        assert not client.monitor.views._views
        post(client, IMAGE, "Is Mrs Secret ill?")
        assert metric(client.get("/metrics"), "cache_hits_total") == 0


def test_replicas_that_start_together_migrate_once_to_the_tables_in_the_code(configure, database_url):
    settings = configure(database_url=database_url)
    # Processes, because Alembic keeps its context in a global.
    script = "import groundglass.records.connection as c; input('!'); c.open_database(c.Settings())"
    variables = environment(data_dir=settings.data_dir, database_url=database_url or "")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    starts = [subprocess.Popen([sys.executable, "-uc", script], env=variables, **pipes) for _ in range(3)]
    assert [start.stdout.read(1) for start in starts] == [b"!"] * 3
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda start: start.communicate(b"\n"), starts))
    assert [start.returncode for start in starts] == [0, 0, 0]

    engine = open_database(settings)
    with engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        connection.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    engine.dispose()
    with pytest.raises(SetupError, match="Upgrade Groundglass"):
        open_database(settings)


@pytest.mark.parametrize(
    "url", ["mysql://me:hush@127.0.0.1/db", "hush", "sqlite://", "postgres://me:hush@127.0.0.1:{}/db"]
)
def test_unusable_database_is_named_without_its_password(configure, url):
    with pytest.raises(SetupError, match=r"(?i)database") as refusal:
        open_database(configure(database_url=url.format(free_port())))
    assert "hush" not in str(refusal.value)


@given(st.datetimes(datetime(1970, 1, 1), timezones=st.just(UTC)))
def test_ids_sort_by_time(moment):
    fresh = uuid7()
    assert timedelta(0) <= moment - time_of(least_id_at(moment)) < timedelta(milliseconds=1)
    assert (least_id_at(moment) <= fresh) == (time_of(least_id_at(moment)) <= time_of(fresh))
    assert (fresh.version, time_of(fresh).timestamp()) == (7, pytest.approx(time.time(), abs=5))
