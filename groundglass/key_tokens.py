"""Which tokens of a reply decide what it says."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from groundglass.answers import chosen_option, normalise
from groundglass.prompts import Question

# Words that frame a statement about an image. Numbers, negations and positions are not among them.
_FRAME_WORDS = (
    "a an the this that these those it its there is are was were be been being has have had do does of in on at to "
    "for with by as and or which also s we i you can see seen image picture photo photograph show shows shown showing "
    "appear appears seems depicts"
)
_FRAME = frozenset(_FRAME_WORDS.split())
_WORD = re.compile(r"\w+")


def is_prose(question: Question, reply: str) -> bool:
    """A free reply that neither says yes or no nor chooses an option, so that no one token settles it."""
    return question.style == "free" and not settles(question, reply)


def settles(question: Question, reply: str) -> bool:
    return normalise(reply) in ("yes", "no") or chosen_option(reply, question.options) is not None


def key_spans(question: Question, pieces: Sequence[str]) -> list[slice]:
    """In `Answer: B.` the letter, in `Yes, there is.` the first word, and in prose each word that tells something."""
    telling = _telling_words(question.text, pieces) if is_prose(question, "".join(pieces)) else []
    return telling or [_answer(pieces, question.options)]


def _answer(pieces: Sequence[str], options: Sequence[str]) -> slice:
    answer = normalise("".join(pieces), options)
    start, stop = 0, len(pieces)
    while stop > 1 and normalise("".join(pieces[: stop - 1]), options) == answer:
        stop -= 1
    while start < stop - 1 and pieces[start].strip() and not normalise("".join(pieces[: start + 1]), options):
        start += 1
    return slice(start, stop)


def _telling_words(question: str, pieces: Sequence[str]) -> list[slice]:
    """The words that are new, or if the reply only repeats the question, all that are not frame."""
    ends = list(accumulate(map(len, pieces)))
    words = [word for word in _WORD.finditer("".join(pieces)) if word[0].casefold() not in _FRAME]
    asked = set(_WORD.findall(question.casefold()))
    spans: list[slice] = []
    for word in [word for word in words if word[0].casefold() not in asked] or words:
        start, stop = bisect_right(ends, word.start()), bisect_right(ends, word.end() - 1) + 1
        # One token can hold parts of two words.
        spans.append(slice(spans.pop().start if spans and start < spans[-1].stop else start, stop))
    return spans
