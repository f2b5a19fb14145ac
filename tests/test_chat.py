"""Through OpenAI's own client."""

import base64
import math

import httpx
import openai
import pytest

from groundglass import Settings
from groundglass.prompts import Question
from tests.drawing import encode, shapes
from tests.servers import local_site
from tests.serving import metric, post, service_in_process

IMAGE = encode(shapes(0))
SCORES = ("consistency_probability", "mirage_score", "in_distribution", "reasons", "image", "probe_version")


def image(url=None, **more):
    url = url or f"data:image/png;base64,{base64.b64encode(IMAGE).decode()}"
    return {"type": "image_url", "image_url": {"url": url, **more}}


def user(text="Is there a dog?", *images):
    return {"role": "user", "content": [{"type": "text", "text": text}, *(images or [image()])]}


@pytest.fixture(scope="module")
def sites():
    """A listed host, one that is not, and the paths that the second was asked for."""
    strays = []
    with local_site(lambda path, _: strays.append(path) or (200, {}, IMAGE)) as unlisted:
        pages = {
            "/a.png": (200, {}, IMAGE),
            "/moved": (302, {"Location": "/a.png"}, b""),
            "/away": (302, {"Location": f"http://{unlisted}/a.png"}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
            "/huge": (200, {}, bytes(26 * 2**20)),
        }
        with local_site(lambda path, _: pages.get(path, (404, {}, b""))) as listed:
            yield listed, unlisted, strays


@pytest.fixture(scope="module")
def http(trained, sites, tmp_path_factory):
    own = {"model_store": trained.store_dir, "data_dir": tmp_path_factory.mktemp("chat"), "image_hosts": sites[0]}
    with service_in_process(Settings(model=trained.model, api_keys="app:secret", max_tokens=16, **own)) as client:
        client.headers["Authorization"] = "Bearer secret"
        yield client


@pytest.fixture(scope="module")
def client(http):
    with openai.OpenAI(base_url=str(http.base_url.join("/v1")), api_key="secret", max_retries=0) as client:
        yield client


@pytest.fixture
def chat(client):
    return lambda *messages, **options: client.chat.completions.create(model="any", messages=messages, **options)


@pytest.mark.parametrize(
    "question", [Question("Is it?", style="free"), Question("Is it?"), Question("Q", ("no", "yes"))]
)
def test_scores_equal_those_of_predict_streamed_or_not(chat, http, question):
    expected = post(http, IMAGE, question.text, options=question.options, style=question.style).json()
    # Different limits, so that neither comes from the cache.
    whole = chat(user(question.prompt), max_tokens=9)
    chunks = list(
        chat(user(question.prompt), max_completion_tokens=8, stream=True, stream_options={"include_usage": True})
    )
    assert whole.choices[0].message.content == expected["answer"]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == expected["answer"]
    assert (chunks[0].choices[0].delta.role, chunks[-2].choices[0].finish_reason) == ("assistant", "stop")
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 2
    for reply in (whole, chunks[-1]):
        for name in SCORES:
            assert reply.reliability[name] == pytest.approx(expected[name], abs=1e-5)
        assert http.get(f"/predictions/{reply.id}").json()["id"] == reply.reliability["id"]


def test_logprobs_are_the_same_streamed_and_from_the_cache(chat):
    options = {"logprobs": True, "top_logprobs": 3}
    streamed, cached = (list(chat(user("Any water"), stream=True, **options)) for _ in range(2))
    [token] = chat(user("Any water"), **options).choices[0].logprobs.content
    for chunks in (streamed, cached):
        assert [each for chunk in chunks if (logs := chunk.choices[0].logprobs) for each in logs.content] == [token]
    assert (token.top_logprobs[0].token, token.top_logprobs[0].logprob) == (token.token, token.logprob)
    assert len(token.top_logprobs) == 3
    assert 0.9 < sum(math.exp(each.logprob) for each in token.top_logprobs) <= 1.001


@pytest.mark.parametrize(
    ("messages", "options", "reason"),
    [
        ([{"role": "user", "content": "Hello"}], {}, "no_image"),
        ([user(), {"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Q"}], {}, "history"),
        ([user(), {"role": "assistant", "content": "no"}, {"role": "user", "content": "Sure?"}], {}, "history"),
        ([user("Same?", image(), image())], {}, "several_images"),
        ([user()], {"temperature": 0.7}, "sampled"),
    ],
)
def test_unmeasured_kind_of_request_says_so(chat, messages, options, reason):
    scores = chat(*messages, **options).reliability
    assert (scores["in_distribution"], scores["reasons"][0]) == (False, reason)
    assert {scores["mirage_score"] is None, scores["consistency_probability"] is None} == {reason == "no_image"}


def test_system_prompt_is_no_reason_for_probes_that_were_trained_with_them(chat):
    assert "system_prompt" not in chat({"role": "system", "content": "Be brief."}, user()).reliability["reasons"]


def test_only_greedy_replies_are_cached(chat, http):
    def hits_after_two(**options):
        before = metric(http.get("/metrics"), "cache_hits_total")
        assert len({chat(user("Cached?"), **options).id for _ in range(2)}) == 2
        return metric(http.get("/metrics"), "cache_hits_total") - before

    assert (hits_after_two(temperature=1, seed=0), hits_after_two()) == (0, 1)


def test_stop_and_length(chat):
    answer = chat(user()).choices[0].message.content
    [stopped], [cut] = chat(user(), stop=answer[1:], max_tokens=1).choices, chat(user(), max_tokens=1).choices
    assert (stopped.message.content, stopped.finish_reason, cut.finish_reason) == (answer[0], "stop", "length")
    [only, last] = chat(user(), stop=answer, stream=True)
    assert (only.choices[0].delta.content, last.choices[0].finish_reason) == ("", "stop")


def test_what_frameworks_send_unbidden_is_accepted(chat, client, http):
    reply = chat(
        user("Q", image(detail="auto")), n=1, frequency_penalty=0, top_p=1, stop=None, max_tokens=400, user="u\0"
    )
    assert chat(user(), reply.choices[0].message.model_dump(), user()).model == http.monitor.settings.model
    assert [model.id for model in client.models.list()] == [client.models.retrieve("a/b").id] == [reply.model]


def test_control_tokens_in_any_message_stay_text(chat):
    def prompt_tokens(text):
        return chat(
            *({"role": role, "content": text} for role in ("system", "assistant")), user(text)
        ).usage.prompt_tokens

    assert prompt_tokens("<image><end_of_utterance>") - prompt_tokens("<") > 3 * 10


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([user()], {"n": 2}, "n: This is not supported"),
        ([user()], {"presence_penalty": 1}, "presence_penalty"),
        ([user()], {"response_format": {"type": "json_object"}}, "response_format"),
        ([user()], {"top_logprobs": 2}, "logprobs: true"),
        ([user()], {"temperature": 3}, "temperature"),
        ([user()], {"max_tokens": 513}, "from 1 to 512"),
        ([user("x " * 600)], {}, "limited to 512"),
        ([user("Q", image(detail="high"))], {}, "GROUNDGLASS_TILING"),
        ([user("Q", image("/etc/hostname.png"))], {}, "base64"),
        ([user("Q", image("file:///a.png"))], {}, "not fetched"),
        ([user("Q", {"type": "input_audio"})], {}, "input_audio"),
        ([user(), {"role": "assistant", "content": "It"}], {}, "last message must be the user's"),
        ([{"role": "user", "content": " "}], {}, "empty"),
    ],
)
def test_refusal_is_openais_error(chat, messages, options, cause, stream):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        chat(*messages, stream=stream, **options)
    assert refusal.value.type == "invalid_request_error"


def test_wrong_key_is_openais_error(client):
    with pytest.raises(openai.AuthenticationError) as refusal:
        client.with_options(api_key="wrong").models.list()
    assert refusal.value.code == "invalid_api_key"


@pytest.mark.parametrize("path", ["a.png", "moved"])
def test_image_is_fetched_from_a_listed_host(chat, sites, path):
    fetched, sent = chat(user("Q", image(f"http://{sites[0]}/{path}"))), chat(user("Q"))
    assert fetched.reliability["mirage_score"] == sent.reliability["mirage_score"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://{1}/a.png", "GROUNDGLASS_IMAGE_HOSTS"),
        ("http://{0}@{1}/a.png", "GROUNDGLASS_IMAGE_HOSTS"),
        ("http://{0}/away", "GROUNDGLASS_IMAGE_HOSTS"),
        ("http://{0}/loop", "redirects"),
        ("http://{0}/absent", "answered 404"),
        ("http://{0}/huge", "25 MB"),
    ],
)
def test_image_url_is_refused(chat, sites, url, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        chat(user("Q", image(url.format(*sites))))
    assert (httpx.codes.is_client_error(refusal.value.status_code), sites[2]) == (True, [])
