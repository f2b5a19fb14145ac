"""Questions as chat clients send them, derived from a dataset's short ones."""

import hashlib
from collections import Counter
from pathlib import Path

from groundglass.prompts import Question
from training.datasets import ImageGroup

ASKED_AS_TYPED = 2
DESCRIBED_ONE_IN = 3
DESCRIPTION_REQUESTS = (
    "Describe this image in one sentence.",
    "What is in this image?",
    "Briefly, what does this picture show?",
    "Write a short caption for this image.",
)


def add_free_questions(group: ImageGroup) -> None:
    """Ask some of the image's questions again as typed, and now and then for a description. Its pixels seed both."""

    def lot(text: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{group.digest} {text}".encode()).digest())

    shuffled = sorted((each for each in group.questions if each.style == "short"), key=lambda each: lot(each.text))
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
