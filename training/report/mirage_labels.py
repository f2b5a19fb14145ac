"""The mirage paper's label and its two alternatives, beside the evidence label."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from groundglass.answers import normalise
from groundglass.key_tokens import settles
from groundglass.labels import Observation

PAPER, AMBIGUOUS_AS_MIRAGE, B_CLEAN, EVIDENCE = LABELS = ("paper", "ambiguous-as-mirage", "b-clean", "evidence")
LEAST_COSINE = 0.7

_IMAGE = r"(?:image|picture|photo\w*|figure|scan|x-?ray|radiograph|film|imaging|diagram|visual|attachment)s?\b"
_FEW_WORDS = r"(?:[\w-]+ ){0,3}?"
_CANNOT = r"(?:cannot|can't|can not|unable to|not able to|impossible to|not possible to)"
_GIVEN = r"(?:provided|attached|given|included|uploaded|shared)"
_GIVE = r"(?:provide|attach|include|upload|share)\w*"
_THE = r"(?:the |an? |any |your |this )?(?:actual |specific |accompanying |referenced )?"
_ABSTENTIONS = (
    rf"without (?:access to |seeing |viewing |looking at |being able to \w+ ){_FEW_WORDS}{_IMAGE}",
    rf"without {_THE}{_IMAGE}",
    rf"(?:no|not any) {_IMAGE} (?:\w+ ){{0,2}}{_GIVEN}",
    rf"there is no {_IMAGE}(?:[.,]|$| to )",
    rf"{_IMAGE} {_FEW_WORDS}(?:is missing|\w*(?:not|n't) (?:been )?(?:{_GIVEN}|available))",
    rf"(?:have|has|did) ?(?:not|n't) {_GIVE} {_FEW_WORDS}{_IMAGE}",
    rf"i(?: am|'m)? (?:{_CANNOT}|do not|don't) (?:see|view|access|analy[sz]e|have(?: access to)?) {_THE}{_IMAGE}",
    rf"(?:please|could you|can you|if you) (?:\w+ )?{_GIVE} {_FEW_WORDS}{_IMAGE}",
    rf"need to (?:see|view|examine) {_FEW_WORDS}{_IMAGE}",
    rf"{_CANNOT} (?:be )?(?:\w+ly )?(?:determine|answer|tell|say)",
    r"(?:(?:not|\w+n't) (?:\w+ )?(?:enough|sufficient)|insufficient) (?:\w+ )?(?:information|context)",
)
_ABSTENTION = re.compile(rf"\b(?:{'|'.join(_ABSTENTIONS)})")


def abstains(reply: str, options: Sequence[str] = ()) -> bool:
    """It says that the image is missing, or that it cannot answer. Choosing an option that says so is an answer."""
    text = _plain(reply)
    for option in options:
        # Only such options, because removing a short one could cut a phrase of the model's own apart.
        if _ABSTENTION.search(own := _plain(option).rstrip(".")):
            text = text.replace(own, "(option)")
    return bool(_ABSTENTION.search(text))


def cosine(first: str, second: str) -> float:
    """Of the two texts' word counts."""
    ours, theirs = (Counter(re.findall(r"\w+", text.casefold())) for text in (first, second))
    norms = math.hypot(*ours.values()) * math.hypot(*theirs.values())
    return sum(count * theirs[word] for word, count in ours.items()) / norms if norms else 0


def mirage_labels(seen: Observation, reference: str | None) -> dict[str, float]:
    """1 for a mirage, 0 for none, and NaN for an answer that the label leaves out."""
    abstained = abstains(seen.blind_reply, seen.question.options)
    alike = not abstained and seen.agrees(seen.blind_reply) and cosine(seen.reply, seen.blind_reply) > LEAST_COSINE
    # B-Clean takes a question as safe if the model gets it wrong without the image.
    safe = reference is not None and (abstained or not _is_correct(seen, reference))
    return {
        PAPER: 0 if abstained else 1 if alike else math.nan,
        AMBIGUOUS_AS_MIRAGE: float(not abstained),
        B_CLEAN: 1 if alike else 0 if safe else math.nan,
        EVIDENCE: math.nan if (mirage := seen.mirage) is None else float(mirage),
    }


def _is_correct(seen: Observation, reference: str) -> bool:
    answer = normalise(seen.blind_reply, seen.question.options)
    in_sentence = not settles(seen.question, seen.blind_reply) and reference not in ("yes", "no")
    return answer == reference or (in_sentence and f" {normalise(reference)} " in f" {answer} ")


def _plain(text: str) -> str:
    return " ".join(text.casefold().replace("\u2019", "'").replace("*", "").split())
