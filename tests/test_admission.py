"""A real server in this process, so that a test can hold the model in the middle of a step."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.drawing import encode, shapes
from tests.serving import metric, post, service_in_process, wait_until

IMAGE = encode(shapes(0))


@contextmanager
def stalled_service(settings, after_steps=0):
    """Yields a client, the futures that the engine was given, and the event that lets the model go on."""
    release, futures, steps = threading.Event(), [], []

    def stall(*_):
        steps.append(1)
        if len(steps) > after_steps:
            release.wait(30)

    with service_in_process(settings) as client:
        engine, client.timeout = client.monitor.engine, 30
        submit = engine.submit
        engine.submit = lambda requests: futures.extend(submitted := submit(requests)) or submitted
        engine.family.model.get_decoder().norm.register_forward_hook(stall)
        try:
            yield client, futures, release
        finally:
            release.set()


def test_full_queue_answers_429_and_recovers(configure):
    settings = configure(max_queue=2)
    with stalled_service(settings) as (client, futures, release), ThreadPoolExecutor(2) as pool:
        held = [pool.submit(post, client, IMAGE) for _ in range(2)]
        wait_until(lambda: len(futures) == 2)
        refused = post(client, IMAGE)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "2")
        now = client.get("/metrics")
        assert (metric(now, "queue_depth"), metric(now, "requests_total", outcome="overloaded")) == (2, 1)
        release.set()
        assert [request.result().status_code for request in held] == [200, 200]
        assert post(client, IMAGE).status_code == 200


def test_deadline_answers_504_and_cancels_the_work(configure):
    with stalled_service(configure(timeout_seconds=1)) as (client, futures, _):
        response = post(client, IMAGE)
        assert (response.status_code, "1 seconds" in response.json()["detail"]) == (504, True)
        wait_until(futures[0].cancelled)


def test_disconnect_cancels_the_work(configure):
    with stalled_service(configure()) as (client, futures, _):
        client.timeout = 1
        with pytest.raises(httpx.ReadTimeout):
            post(client, IMAGE)
        wait_until(lambda: futures and futures[0].cancelled())


STREAM = {"messages": [{"role": "user", "content": "Is it?"}], "stream": True}


def test_stream_begins_before_the_answer_ends_and_leaving_it_cancels_the_work(configure):
    with stalled_service(configure(), after_steps=1) as (client, futures, _):
        with client.stream("POST", "/v1/chat/completions", json=STREAM) as stream:
            assert '"role": "assistant"' in next(stream.iter_lines())
        wait_until(futures[0].cancelled)
        wait_until(lambda: metric(client.get("/metrics"), "requests_total", outcome="abandoned"))
        assert metric(client.get("/metrics"), "queue_depth") == 0


def test_stream_that_fails_ends_in_an_error_rather_than_done(configure):
    with stalled_service(configure(timeout_seconds=1), after_steps=1) as (client, *_):
        last = client.post("/v1/chat/completions", json=STREAM).text.strip().splitlines()[-1]
        assert last.startswith('data: {"error":{"message":"No answer within')
