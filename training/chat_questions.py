"""Questions as chat clients send them, derived from a dataset's short ones."""

import hashlib
from collections import Counter
from dataclasses import replace

from groundglass.data.groups import ImageGroup
from groundglass.prompts import Question, Style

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
    shuffled = _shuffled(group)
    stems = {
        each.text: each for each in in_turns(group, [each for each in shuffled if not each.options], ASKED_AS_TYPED)
    }
    request, remainder = divmod(_lot(group, ""), DESCRIBED_ONE_IN)
    if shuffled and not remainder:
        stems[DESCRIPTION_REQUESTS[request % len(DESCRIPTION_REQUESTS)]] = shuffled[0]
    for text, stem in stems.items():
        group.questions.setdefault(Question(text, style="free"), group.questions[stem])
    system = SYSTEM_PROMPTS[_lot(group, "system") % len(SYSTEM_PROMPTS)]
    styles: tuple[Style, ...] = ("short", "free")
    for style, stem in zip(styles, [*shuffled[-1:], *stems.values()], strict=False):
        group.questions.setdefault(replace(stem, style=style, system=system), group.questions[stem])


def sample_questions(group: ImageGroup, count: int) -> list[Question]:
    return in_turns(group, _shuffled(group), count)


def in_turns(group: ImageGroup, questions: list[Question], count: int) -> list[Question]:
    """The files take turns, or the one with the most questions per image would supply nearly all."""
    taken: Counter[str] = Counter()
    turns = {}
    for question in questions:
        source = group.questions[question].source
        turns[question] = taken[source]
        taken[source] += 1
    return sorted(turns, key=turns.__getitem__)[:count]


def _shuffled(group: ImageGroup) -> list[Question]:
    short = (each for each in group.questions if not each.from_chat)
    return sorted(short, key=lambda each: _lot(group, each.text))


def _lot(group: ImageGroup, text: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{group.key} {text}".encode()).digest())
