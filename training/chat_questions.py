"""Questions as chat clients send them, derived from a dataset's short ones."""

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from groundglass.prompts import Question, Style
from training.datasets import ImageGroup

ASKED_AS_TYPED = 2
DESCRIBED_ONE_IN = 3
DESCRIPTION_REQUESTS = (
    "Describe this image in one sentence.",
    "What is in this image?",
    "Briefly, what does this picture show?",
    "Write a short caption for this image.",
)
SYSTEM_PROMPTS = (
    "You are a helpful assistant.",
    "You are an expert image analyst. Be accurate and concise.",
    "Answer the user's questions about the image. If you are not sure, say so.",
    "You are an AI assistant that describes and answers questions about pictures.",
    "You help our staff review uploaded images. Keep replies short, factual and professional.",
    "Base your answer only on what is visible. Do not guess.",
)


def add_chat_questions(group: ImageGroup) -> None:
    """Ask some of the image's questions again as typed, some under a system prompt, and perhaps for a description.

    The image's pixels seed every choice.
    """

    def lot(text: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{group.digest} {text}".encode()).digest())

    shuffled = sorted(
        (each for each in group.questions if each.style == "short" and not each.system), key=lambda each: lot(each.text)
    )
    # The files take turns, or the one with the most questions per image would supply nearly all.
    taken: Counter[Path] = Counter()
    turns = {}
    for question in (each for each in shuffled if not each.options):
        file = group.questions[question].file
        turns[question] = taken[file]
        taken[file] += 1
    stems = {question.text: question for question in sorted(turns, key=turns.__getitem__)[:ASKED_AS_TYPED]}
    request, remainder = divmod(lot(""), DESCRIBED_ONE_IN)
    if shuffled and not remainder:
        stems[DESCRIPTION_REQUESTS[request % len(DESCRIPTION_REQUESTS)]] = shuffled[0]
    for text, stem in stems.items():
        group.questions.setdefault(Question(text, style="free"), group.questions[stem])
    system = SYSTEM_PROMPTS[lot("system") % len(SYSTEM_PROMPTS)]
    styles: tuple[Style, ...] = ("short", "free")
    for style, stem in zip(styles, [*shuffled[-1:], *stems.values()], strict=False):
        group.questions.setdefault(replace(stem, style=style, system=system), group.questions[stem])
