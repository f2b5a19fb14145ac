import asyncio
import base64
import json
import socket
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
import pytest

from groundglass import Monitor
from service.app import create_app
from service.cli import _parser, main
from tests.drawing import encode, shapes
from tests.image_cases import REFUSED
from tests.serving import GROUNDGLASS, environment, free_port, metric, outcome, post, running_service

IMAGE = encode(shapes(0))
BODY = {"image": base64.b64encode(IMAGE).decode(), "question": "Is there a flower?"}
JSON = {"content-type": "application/json"}


@pytest.fixture(scope="module")
def client(trained):
    with running_service(model=trained.model, data_dir=trained.data_dir, result_cache_seconds=0) as client:
        yield client


def counters(response):
    return [metric(response, f"{name}_total") for name in ("predictions", "low_consistency", "mirage")]


def test_form_json_python_and_command_line_agree(client, trained, tmp_path, monkeypatch, capsys):
    (tmp_path / "image.png").write_bytes(IMAGE)
    monkeypatch.setenv("GROUNDGLASS_MODEL", trained.model)
    monkeypatch.setenv("GROUNDGLASS_DATA_DIR", str(trained.data_dir))
    main(["ask", str(tmp_path / "image.png"), BODY["question"], "--option", "Yes!", "--option", "No!"])
    options = ["Yes!", "No!"]
    replies = [
        json.loads(capsys.readouterr().out),
        Monitor().predict(IMAGE, BODY["question"], options=options).model_dump(),
        post(client, IMAGE, options=options, max_tokens="", verify="none").json(),
        client.post("/predict", json=BODY | {"options": options, "style": None}).json(),
    ]
    assert len({reply.pop("id") for reply in replies}) == 4
    for reply in replies:
        assert reply.pop("timings_ms")["total"] > 0
        departures = [] if reply["in_distribution"] else ["unfamiliar_question"]
        assert reply.pop("reasons") == departures + ["no_threshold"] + ["mirage"] * (reply["mirage_score"] >= 0.5)
        assert reply.pop("image") == {"width": 32, "height": 32, "frames": 1}
        assert reply == pytest.approx(replies[0], abs=1e-5)
    assert replies[0]["answer"] in options


def test_concurrent_requests_get_their_own_scores(client):
    def ask(seed):
        return outcome(post(client, encode(shapes(seed)), "Is it? " * (seed + 1)))

    alone = [ask(seed) for seed in range(12)]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, range(12))) == [pytest.approx(expected, abs=1e-4) for expected in alone]


def test_counters_follow_the_replies(client):
    before = counters(client.get("/metrics"))
    replies = [
        outcome(post(client, encode(shapes(seed)), text)) for seed in range(12) for text in ("Any water", "Is it?")
    ]
    post(client, b"")
    expected = [24, sum(reply[1] < 0.5 for reply in replies), sum(reply[2] > 0.5 for reply in replies)]
    assert 0 < min(expected) <= max(expected[1:]) < 24
    assert [now - then for now, then in zip(counters(client.get("/metrics")), before, strict=True)] == expected


def test_cut_off_answer_says_so(client):
    assert [post(client, IMAGE, max_tokens=n).json()["finish_reason"] for n in (1, 2)] == ["length", "stop"]


@pytest.mark.parametrize("text", ["a\0b", "\ud83d alone", "🐈?", "ما هذا؟", "这是什么", "=1+1 <b>", "<image><start>"])
def test_any_text_is_answered(client, text):
    body = json.dumps(BODY | {"question": text, "options": [text, "other"]})
    assert outcome(client.post("/predict", content=body, headers=JSON))[0] in ("yes", "no")


@pytest.mark.parametrize("name", REFUSED)
def test_bad_image_gets_its_status_and_cause(client, name):
    file, status, cause = REFUSED[name]
    as_json = client.post("/predict", json=BODY | {"image": base64.b64encode(file).decode()})
    for response in (post(client, file), as_json):
        assert response.status_code == status
        assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image": None}, "image: Field required"),
        ({"image": "photo.jpg"}, "base64"),
        ({"image": [1]}, "image"),
        ({"question": ""}, "question is empty"),
        ({"question": "x " * 600}, "limited to 512"),
        ({"options": "a"}, "options"),
        ({"style": "long"}, "'short' or 'free'"),
        ({"max_tokens": 0}, "from 1 to 512"),
        ({"max_tokens": 513}, "from 1 to 512"),
        ({"verify": "twice"}, "verify"),
        ({"temperature": 1}, "temperature"),
        ({"\ud800": 1}, "string"),
    ],
)
def test_bad_field_is_named(client, change, cause):
    response = client.post("/predict", content=json.dumps(BODY | change), headers=JSON)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({"content": b"{", "headers": JSON}, 422, "not valid JSON"),
        ({"content": b"[]", "headers": JSON}, 422, "JSON object"),
        ({"content": IMAGE}, 415, "multipart"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ({"files": [("image", IMAGE)] * 2, "data": {"question": "Q"}}, 422, "give one"),
        ({"content": (bytes(2**20) for _ in range(40)), "headers": JSON}, 413, "25 MB"),
    ],
)
def test_bad_body_is_named(client, request_, status, cause):
    response = client.post("/predict", **request_)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_oversized_body_is_refused_before_it_is_sent(client):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as connection:
        headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 99000000"
        connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_openapi_describes_both_bodies(client):
    content = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]["content"]
    assert set(content) == {"multipart/form-data", "application/json"}
    assert client.get("/docs").is_success


def test_health_is_answered_while_the_model_loads_and_while_it_runs(trained):
    monitor, loading, running, release = Monitor(trained), Future(), threading.Event(), threading.Event()
    released = []

    def block(*_):
        running.set()
        released.append(release.wait(30))

    async def scenario():
        app = create_app(trained, loading)
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
        ):
            early = asyncio.create_task(http.post("/predict", json=BODY))
            assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            assert counters(await http.get("/metrics")) == [0, 0, 0]
            loading.set_result(monitor)
            await asyncio.to_thread(running.wait, 30)
            assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]
            release.set()
            assert (await early).is_success

    monitor.engine.family.model.get_decoder().norm.register_forward_hook(block)
    asyncio.run(scenario())
    assert all(released)


def test_listens_on_loopback_by_default():
    assert _parser().parse_args(["serve"]).host == "127.0.0.1"


def test_service_without_matching_probes_exits_with_the_remedy(random_model):
    command = [GROUNDGLASS, "serve", "--port", str(free_port())]
    result = subprocess.run(command, env=environment(model=random_model), capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert "python -m training.build" in result.stderr
    assert "Traceback" not in result.stderr
