"""When two sentences give the same answer, by natural-language inference."""

import threading
from collections.abc import Iterable
from functools import cached_property
from itertools import batched, compress
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from groundglass.answers import normalise
from groundglass.errors import SetupError
from groundglass.key_tokens import settles
from groundglass.prompts import Question

_MAX_QUESTION_CHARACTERS = 300
# Few, because a reply takes memory by the square of its length.
_REPLIES_AT_ONCE = 4


class Judge:
    """Loads its model on first need: short answers, and sentences that say yes or no, are compared without it."""

    def __init__(self, model: str) -> None:
        self.name = model
        # A tokenizer refuses to be shared by threads.
        self._lock = threading.Lock()

    def paraphrases(self, question: Question, served: str, replies: Iterable[str]) -> list[str]:
        """The replies that differ from the served one in wording only."""
        if question.style != "free":
            return []
        answer = normalise(served, question.options)
        open_cases = [
            reply
            for reply in dict.fromkeys(replies)
            if normalise(reply, question.options) != answer
            and not (settles(question, served) and settles(question, reply))
        ]
        batches = batched(open_cases, _REPLIES_AT_ONCE, strict=False)
        with self._lock:
            return [reply for batch in batches for reply in compress(batch, self._same(question, served, batch))]

    @torch.inference_mode()
    def _same(self, question: Question, served: str, replies: Iterable[str]) -> list[bool]:
        """Each follows from the other. One way alone would let a vague sentence pass for a precise one."""
        tokenizer, model = self._loaded
        first, *others = (f"{question.text[-_MAX_QUESTION_CHARACTERS:]} {reply}" for reply in (served, *replies))
        firsts = [first] * len(others)
        pairs = tokenizer(firsts + others, others + firsts, padding=True, truncation=True, return_tensors="pt")
        verdicts = model(**pairs).logits.argmax(dim=1).view(2, -1).T.tolist()
        return [all(model.config.id2label[index].lower() == "entailment" for index in both) for both in verdicts]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        try:
            tokenizer = AutoTokenizer.from_pretrained(self.name, split_special_tokens=True)
            model = AutoModelForSequenceClassification.from_pretrained(self.name, use_safetensors=True, dtype="float32")
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot load {self.name}, which compares sentences: {error}") from error
        if "entailment" not in {label.lower() for label in model.config.id2label.values()}:
            raise SetupError(f"GROUNDGLASS_JUDGE_MODEL: {self.name} has no label `entailment`.")
        return tokenizer, model.eval()
