"""What the model is asked, from one question to a whole chat, and how its reply is decoded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args
from uuid import uuid7

from groundglass.errors import InputError, TooLargeError
from groundglass.prediction import Reason, Verify
from groundglass.prompts import MAX_CHARACTERS, Question, clean

if TYPE_CHECKING:
    from groundglass.images import ImageSource

MAX_IMAGES = 8


class Turn(NamedTuple):
    role: Literal["system", "user", "assistant"]
    # Texts, and None where an image stands.
    parts: tuple[str | None, ...]

    @classmethod
    def asking(cls, text: str, images: int) -> Turn:
        return cls("user", (*[None] * images, text))

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if part)


@dataclass(frozen=True)
class Conversation:
    turns: tuple[Turn, ...]
    # That of the last turn.
    question: Question

    @classmethod
    def of(cls, question: Question, images: int = 1) -> Conversation:
        system = [Turn("system", (question.system,))] if question.system else []
        return cls((*system, Turn.asking(question.prompt, images)), question)

    @classmethod
    def parse(cls, turns: Sequence[Turn]) -> Conversation:
        if sum(len(turn.text) for turn in turns) > MAX_CHARACTERS:
            raise TooLargeError(f"The messages are over the limit of {MAX_CHARACTERS:,} characters.")
        if sum(turn.parts.count(None) for turn in turns) > MAX_IMAGES:
            raise TooLargeError(f"A request may have up to {MAX_IMAGES} images.")
        if any(None in turn.parts for turn in turns if turn.role != "user"):
            raise InputError("Only a user's message may have images.")
        if not turns or turns[-1].role != "user":
            raise InputError("The last message must be the user's.")
        tidied = tuple(turn for turn in map(_tidy, turns) if turn.text or turn.role != "system")
        if tidied[-1].parts == ("",):
            raise InputError("The last message is empty.")
        system = tidied[0].text if tidied[0].role == "system" else ""
        return cls(tidied, replace(Question.from_prompt(tidied[-1].text), system=system))

    @property
    def departures(self) -> list[Reason]:
        """How it differs from one question about one image, which is all that the probes were measured on."""
        images = sum(turn.parts.count(None) for turn in self.turns)
        holds: dict[Reason, bool] = {
            "no_image": images == 0,
            "several_images": images > 1,
            "history": len(self.turns) > 1 + bool(self.question.system),
        }
        return [reason for reason in holds if holds[reason]]


@dataclass(frozen=True)
class Decoding:
    max_tokens: int | None = None
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    stop: tuple[str, ...] = ()
    # How many of the likeliest tokens to report beside each chosen one.
    alternatives: int = 0


@dataclass(frozen=True)
class Job:
    conversation: Conversation
    # In the order in which the turns show them.
    images: Sequence[ImageSource]
    decoding: Decoding
    # A chat gets the model's own words rather than an option's text, and its `max_tokens` is only a ceiling.
    chat: bool = False
    verify: Verify = "none"
    # An audit needs the image after the reply.
    audited: bool = False
    id: str = field(default_factory=lambda: str(uuid7()))

    def __post_init__(self) -> None:
        if self.verify not in get_args(Verify):
            raise InputError(f"verify must be 'none', 'auto' or 'full', not {self.verify!r}.")
        if self.verify != "none" and not self.repeatable:
            raise InputError("verify takes one question about images, without earlier turns, temperature or stop.")

    @classmethod
    def of(cls, image: ImageSource, question: Question, max_tokens: int | None, verify: Verify = "none") -> Job:
        return cls(Conversation.of(question), [image], Decoding(max_tokens), verify=verify)

    @property
    def repeatable(self) -> bool:
        """Whether its question and images alone give its answer, so that they can be put to the model again."""
        images = self.conversation.turns[-1].parts.count(None)
        plain = self.conversation == Conversation.of(self.conversation.question, images)
        return bool(images) and plain and not self.decoding.temperature and not self.decoding.stop


def _tidy(turn: Turn) -> Turn:
    """A lone image goes first, where the models and the probes saw it in training. Several keep their places."""
    if (images := turn.parts.count(None)) < 2:
        return Turn(turn.role, (*[None] * images, clean(turn.text)))
    return Turn(turn.role, tuple(part if part is None else clean(part) for part in turn.parts))
