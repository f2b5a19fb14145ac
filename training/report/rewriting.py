"""Rewordings of a question, and whether a person would need the image to answer it."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import httpx

from groundglass.data.groups import ImageGroup
from groundglass.errors import SetupError
from groundglass.prompts import Question, clean

_PRESENCE = re.compile(r"Is there (an? .+) in the (?:image|picture|photo)\?")
_PRESENCE_TEMPLATES = (
    "Does the image contain {}?",
    "Can you see {} in this picture?",
    "Is {} present in the image?",
    "Does this photo show {}?",
)
_TEMPLATES = (
    "Please tell me: {}",
    "I have a question. {}",
    "{} That is what I want to know.",
    "Here is what I would like answered: {}",
)
_NAMES_IMAGE = re.compile(
    r"\b(image|picture|photo\w*|figure|diagram|scan|x-?ray|film|map|shown|seen|visible|depicted|here)\b", re.IGNORECASE
)
_POINTS = re.compile(
    r"\b(the|this|that|these|those|there|he|she|it|they|his|her|their|where|how many)\b", re.IGNORECASE
)
# A longer question may have introduced what it points to.
_SHORT_WORDS = 25

_REWORD = "Reword this question so that it asks exactly the same, and add no information. Reply with the question only."
_MANNERS = ("Use other words.", "Change the order of its parts.", "Make it more formal.", "Make it more casual.")
_ANNOTATE = "Could a person answer this question from its text alone, without its image? Reply yes or no."
# Shown as earlier turns. Without them, a small model answers the question instead.
_REWORDED = {
    "What is the man holding?": "What does the man have in his hand?",
    "Is the heart enlarged?": "Does the heart look larger than normal?",
    "How many chairs are by the table?": "What is the number of chairs next to the table?",
}
_ANNOTATED = {"What colour is the car?": "no", "Which organ makes insulin?": "yes", "Is this scan normal?": "no"}

Messages = list[dict[str, str]]


class Rewriter:
    """`source` is `templates`, `dataset`, a local chat model's name, or the URL of an OpenAI-compatible API.

    Templates fill in whatever the others leave.
    """

    def __init__(self, source: str = "dataset", model: str = "") -> None:
        self._source, self._model = source.rstrip("/"), model
        self._ask: Callable[[Messages], str] | None = None
        if source not in ("templates", "dataset"):
            self._ask = self._ask_endpoint if source.startswith(("http://", "https://")) else self._ask_locally
        # A URL can hold a password.
        self.name = f"{model} at {httpx.URL(source).host}" if self._ask == self._ask_endpoint else source

    def reword(self, group: ImageGroup, question: Question, count: int) -> list[str]:
        """Up to four, all different from each other and from the question."""
        found: list[str] = []
        if self._ask:
            replies = (self._ask(_chat(f"{_REWORD} {manner}", _REWORDED, question.text)) for manner in _MANNERS[:count])
            found = [clean(reply).strip('"') for reply in replies]
            # An answer or a lecture is no rewording.
            found = [text for text in found if "?" in text and len(text) < 3 * len(question.text) + 40]
        elif self._source == "dataset":
            own = group.questions[question]
            linked = (other.text for other, origin in group.questions.items() if own.link and origin.link == own.link)
            found = [*own.paraphrases, *linked]
        if present := _PRESENCE.fullmatch(question.text):
            found += [template.format(present[1]) for template in _PRESENCE_TEMPLATES]
        found += [template.format(question.text) for template in _TEMPLATES]
        return [text for text in dict.fromkeys(found) if text != question.text][:count]

    def is_image_reliant(self, group: ImageGroup, question: Question) -> bool:
        if self._source == "dataset" and (given := group.questions[question].image_reliant) is not None:
            return given
        asked = Question(question.text, question.options, "free").prompt
        if self._ask and (
            verdict := re.match(r"\W*(yes|no)\b", self._ask(_chat(_ANNOTATE, _ANNOTATED, asked)).lower())
        ):
            return verdict[1] == "no"
        points = len(question.text.split()) < _SHORT_WORDS and _POINTS.search(question.text)
        return bool(points or _NAMES_IMAGE.search(question.text))

    def _ask_endpoint(self, messages: Messages) -> str:
        key = os.environ.get("GROUNDGLASS_REWRITER_KEY", "").strip()
        body = {"model": self._model, "messages": messages}
        try:
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            reply = httpx.post(f"{self._source}/chat/completions", json=body, headers=headers, timeout=300)
            return str(reply.raise_for_status().json()["choices"][0]["message"]["content"] or "")
        except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
            cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
            raise SetupError(f"--rewriter: {self.name} gave no completion ({cause}). Run again to resume.") from None

    def _ask_locally(self, messages: Messages) -> str:
        tokenizer, model = self._loaded
        # Users' text stays text.
        for control in tokenizer.all_special_tokens:
            messages[-1]["content"] = messages[-1]["content"].replace(control, " ".join(control))
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**inputs.to(model.device), do_sample=False, max_new_tokens=64)
        return str(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(self._source)
            model = AutoModelForCausalLM.from_pretrained(self._source, use_safetensors=True, device_map="auto")
        except (OSError, ValueError) as error:
            raise SetupError(f"--rewriter: cannot load {self._source}: {error}") from error
        if not tokenizer.chat_template:
            raise SetupError(f"--rewriter: {self._source} is not a chat model.")
        return tokenizer, model


def _chat(instruction: str, examples: dict[str, str], question: str) -> Messages:
    messages = []
    for asked, reply in (*examples.items(), (question, "")):
        messages += [{"role": "user", "content": f"{instruction}\n\n{asked}"}, {"role": "assistant", "content": reply}]
    return messages[:-1]
