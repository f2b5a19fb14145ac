"""What shows only in the real process: its log, its traces, and how it stops."""

import base64
import json
import socket

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from service.logs import _Formatter
from tests.drawing import encode, shapes
from tests.servers import local_site
from tests.serving import metric, post, running_service, service_in_process, wait_until

IMAGE = encode(shapes(0))
KEY = "hush-key"


@pytest.fixture(scope="module")
def run(trained, tmp_path_factory):
    """One life of the service. It gets SIGTERM while a request's body is still on its way."""
    folder, exports = tmp_path_factory.mktemp("process"), []
    settings = {"model": trained.model, "model_store": trained.store_dir, "data_dir": folder, "api_keys": f"shop:{KEY}"}
    with (
        local_site(lambda _, body: exports.append(body) or (200, {}, b"")) as collector,
        (folder / "log").open("w") as log,
        (folder / "errors").open("w") as errors,
        running_service(
            log,
            {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector}", "OTEL_BSP_SCHEDULE_DELAY": "50"},
            errors,
            **settings,
        ) as client,
    ):
        answered = post(client, IMAGE, "Is Mrs Secret ill?", key=KEY)
        post(client, b"Secret", "Secret", key=KEY)
        client.get(f"/{KEY}", params={"key": KEY})
        wait_until(lambda: b"mirage_score" in b"".join(exports))

        body = json.dumps({"image": base64.b64encode(IMAGE).decode(), "question": "Late?"}).encode()
        head = f"Host: localhost\r\nAuthorization: Bearer {KEY}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}"
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
            connection.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\n\r\n".encode())
            wait_until(lambda: metric(client.get("/metrics"), "queue_depth"))
            client.process.terminate()
            wait_until(lambda: "Waiting for connections" in (folder / "log").read_text())
            connection.sendall(body)
            drained = connection.recv(12)
        client.process.wait(30)
    written = {name: (folder / name).read_text() for name in ("log", "errors")}
    return {"answered": answered, "drained": drained, "exports": exports, **written}


def test_sigterm_drains(run):
    assert run["drained"] == b"HTTP/1.1 200"
    assert "Warning" not in run["errors"]


def test_log_is_json_with_request_ids_and_no_content(run):
    lines = [json.loads(line) for line in run["log"].splitlines()]
    [line] = [line for line in lines if line.get("request_id") == run["answered"].headers["x-request-id"]]
    expected = {"route": "/predict", "status": 200, "app": "shop", "prediction_id": run["answered"].json()["id"]}
    assert expected.items() <= line.items()
    assert [line["status"] for line in lines if "status" in line] == [200, 422, 404, 200]
    assert not [word for word in ("Secret", KEY) if word in run["log"]]


def test_traces_carry_the_scores_and_no_question(run):
    traces = [ExportTraceServiceRequest.FromString(export) for export in run["exports"]]
    spans = [
        span for trace in traces for each in trace.resource_spans for scope in each.scope_spans for span in scope.spans
    ]
    events = [event for span in spans for event in span.events if event.name == "gen_ai.evaluation.result"]
    scores = {
        name.value.string_value: value.value.double_value for name, value, _ in (e.attributes for e in events[:2])
    }
    assert scores == {name: run["answered"].json()[name] for name in ("consistency_probability", "mirage_score")}
    assert b"Secret" not in b"".join(run["exports"])


def test_unexpected_failure_is_a_500_whose_log_does_not_quote_the_question(configure, caplog):
    def fail(job):
        raise KeyError(job.conversation.question.text)

    with service_in_process(configure()) as client:
        client.monitor.prepare_now = fail
        reply = post(client, IMAGE, "Is Mrs " + "secret".title())
        assert metric(client.get("/metrics"), "requests_total", outcome="failed") == 1
    [logged] = [_Formatter().format(record) for record in caplog.records if record.exc_info]
    assert (reply.status_code, "KeyError" in logged, "Secret" in logged + reply.text) == (500, True, False)
