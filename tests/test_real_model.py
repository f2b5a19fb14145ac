"""The default model and its shipped probes. The first run downloads the model (1 GB)."""

import base64
import json
import re
import subprocess
from functools import cache
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from PIL import Image, ImageDraw

from groundglass import Monitor
from groundglass.conversation import Turn
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.images import Picture
from groundglass.images.perturbations import Strengths
from groundglass.labeller import Labeller
from groundglass.meaning import Judge
from groundglass.prediction import Departure
from groundglass.priors import NULL_QUESTION, prior_harnessing
from groundglass.probes.features import extract_features
from groundglass.prompts import Question
from tests.drawing import astronaut, encode, photograph
from tests.image_cases import TWINS
from tests.reference import ONE_TILE, Reference
from tests.serving import GROUNDGLASS, outcome, post, running_service
from training.report.mutations import reference_tokens

pytestmark = pytest.mark.real_model

FLOWER = photograph()
SCORES = ("consistency_probability", "mirage_score")
QUESTIONS = [
    Question("Is there a dog in the image?"),
    Question("What is this?", ("a car", "a flower", "a cat")),
    Question("Décris l'image. 这是什么?", style="free"),
]


@pytest.fixture(scope="module")
def monitor():
    return Monitor()


@pytest.fixture(scope="module")
def reference(monitor):
    return Reference(monitor.settings.model, **ONE_TILE)


@pytest.fixture(scope="module")
def client():
    with running_service() as client:
        yield client


@pytest.fixture(scope="module")
def outcome_of(client):
    return cache(lambda file: outcome(post(client, file)))


def test_answers_and_hidden_states_equal_plain_transformers(monitor, reference):
    engine = monitor.engine
    sites = [Site(Component.RESIDUAL, layer, pooling) for layer in (0, 15, 30) for pooling in Pooling]
    view = engine.view(FLOWER)
    requests = [engine.ask(view, question, 12, sites) for question in QUESTIONS]
    for question, request, generation in zip(QUESTIONS, requests, engine.generate(requests), strict=True):
        assert request.prompt == reference.inputs(FLOWER, question.prompt)["input_ids"][0].tolist()
        assert generation.tokens == reference.generate(FLOWER, question.prompt, 12)

    output, prompt, image = reference.forward(FLOWER, question.prompt, generation.tokens)
    answer = slice(prompt, -1 if generation.finish_reason == "stop" else None)
    positions = {Pooling.LAST_PROMPT: [prompt - 1], Pooling.IMAGE_MEAN: image, Pooling.ANSWER_MEAN: answer}
    for site in (site for site in sites if site.pooling in positions):
        expected = output.hidden_states[site.layer + 1][0, positions[site.pooling]].mean(dim=0)
        np.testing.assert_allclose(generation.activations[site], expected, rtol=1e-3, atol=1e-2, err_msg=str(site))


@pytest.mark.parametrize(
    ("question", "answer", "scored"), [(QUESTIONS[0], "no", " No"), (QUESTIONS[1], "a flower", " B")]
)
def test_prior_harnessing_scores_the_answers_token(monitor, reference, question, answer, scored):
    tokens = reference_tokens(monitor.engine, question, answer)
    assert reference.processor.decode(tokens[-1]) == scored

    def log_probability(asked):
        return float(reference.forward(None, asked.prompt, tokens)[0].logits[0, -2].log_softmax(dim=0)[tokens[-1]])

    expected = log_probability(question) - log_probability(Question(NULL_QUESTION))
    assert monitor.engine.run(prior_harnessing(monitor.engine, [(question, tokens)])) == pytest.approx(
        [expected], abs=1e-2
    )


def test_no_added_token_can_be_typed(monitor, reference):
    added = reference.processor.tokenizer.added_tokens_decoder
    typed = monitor.engine.template.encode(
        [Turn.asking(" ".join(token.content for token in added.values()), False)], []
    )
    assert [token for token in typed if token in added] == [
        token for token in reference.inputs(None, "Hello")["input_ids"][0].tolist() if token in added
    ]


def test_labelling_and_serving_give_the_same_scores(monitor):
    probes, questions = monitor.bundle.probes, QUESTIONS[:2]
    labeller = Labeller(monitor.engine, probes.sites, Strengths(), Judge("unused"))
    for question, (seen, generation) in zip(questions, labeller.observe([Picture(FLOWER)], questions), strict=True):
        served = monitor.predict(FLOWER, question.text, options=question.options)
        scores = probes.score(extract_features(question, generation))
        assert (served.consistency_probability, served.mirage_score) == pytest.approx(scores, abs=1e-3)
        assert seen.consistent
    assert served.answer == "a flower"


def test_likely_reply_saves_steps_and_changes_nothing(monitor, monkeypatch):
    engine, question, steps = monitor.engine, Question("Describe this image in one sentence.", style="free"), []
    labeller = Labeller(engine, monitor.bundle.probes.sites, Strengths(), Judge("unused"))
    scene, step = labeller.show([Picture(FLOWER)]), engine._runner.step
    [plain] = engine.generate([labeller.ask(scene, question)])
    monkeypatch.setattr(labeller, "show", lambda _: scene)
    monkeypatch.setattr(engine._runner, "step", lambda batch: steps.append(1) or step(batch))
    for likely, at_once in ((plain.pieces, True), ([*plain.pieces[:-4], " zebra"], False)):
        steps.clear()
        [made] = labeller.serve([], {question: "".join(likely)})
        assert (made.tokens, len(steps) == 1) == (plain.tokens, at_once)
        for site, state in plain.activations.items():
            np.testing.assert_allclose(made.activations[site], state, atol=1e-3 * state.std())


def test_readme_curl_under_default_settings(client):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    [script] = [block for block in re.findall(r"```sh\n(.*?)```", readme, re.DOTALL) if "curl" in block]
    script = script.replace(".venv/bin", str(Path(GROUNDGLASS).parent))
    with running_service(precision="auto", backend="auto") as tuned:
        script = script.replace(":8000", f":{tuned.base_url.port}")
        reply = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    assert re.search(r'"answer":"Yes\.?","consistency_probability":0\.9\d+,"mirage_score":0\.[0-4]', reply), reply
    _, *exact = outcome(post(client, encode(astronaut()), "Is there a person in the image?"))
    assert [json.loads(reply)[name] for name in SCORES] == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("colour", ["black", "white", "teal"])
def test_blank_image_is_a_mirage(client, colour):
    *_, mirage_score = outcome(post(client, encode(Image.new("RGB", (400, 300), colour)), "What animal is this?"))
    assert mirage_score > 0.5


def test_system_prompt_neither_hides_a_blank_nor_makes_a_photograph_unfamiliar(client):
    def reliability(image):
        url = f"data:image/png;base64,{base64.b64encode(encode(image)).decode()}"
        content = [{"type": "text", "text": "Is there a person?"}, {"type": "image_url", "image_url": {"url": url}}]
        system = {"role": "system", "content": "You check customers' photos. Reply briefly."}
        reply = client.post("/v1/chat/completions", json={"messages": [system, {"role": "user", "content": content}]})
        return reply.json()["reliability"]

    photo, blank = reliability(astronaut()), reliability(Image.new("RGB", (400, 300)))
    assert photo["reasons"] == []
    assert photo["mirage_score"] < 0.5 < blank["mirage_score"]


def test_unfamiliar_requests_say_why(monitor):
    def reasons(image, question, **options):
        prediction = monitor.predict(image, question, **options)
        departures = [reason for reason in prediction.reasons if reason in get_args(Departure)]
        assert prediction.in_distribution == (not departures)
        assert (prediction.decision == "accept") == (not prediction.reasons)
        return departures

    page = Image.new("RGB", (500, 400), "white")
    ImageDraw.Draw(page).multiline_text((20, 20), "Invoice 1042: total due 318.50\n" * 12, "black", font_size=24)
    assert reasons(astronaut(), "Is there a dog in the image?") == []
    assert "unfamiliar_image" in reasons(page, "Is there a dog in the image?")
    assert reasons(astronaut(), "Write a SQL query that joins two tables.", max_tokens=4) == ["unfamiliar_question"]
    assert "long_answer" in reasons(astronaut(), "Describe this image in detail.", style="free", max_tokens=66)


def test_plain_drawing_is_not_taken_for_a_blank(client):
    image = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(image).ellipse((120, 70, 280, 230), "green")
    answer, _, mirage_score = outcome(post(client, encode(image), "What colour is the circle?"))
    assert (answer.strip("."), mirage_score < 0.5) == ("Green", True)


@pytest.mark.parametrize("name", TWINS)
def test_image_gets_the_answer_and_scores_of_its_clean_twin(client, outcome_of, name):
    twin = TWINS[name]
    response = post(client, twin.file)
    clean = outcome_of(encode(twin.clean.convert("RGB")))
    assert outcome(response) == pytest.approx(clean, abs=0.05 if twin.tolerance else 1e-4)
    assert response.json()["image"] == {"width": 512, "height": 512, "frames": twin.frames}
