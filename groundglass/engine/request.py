"""What goes into the engine, and what comes out."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from groundglass.conversation import Decoding
from groundglass.engine.families import Encoded
from groundglass.engine.hooks import Pool
from groundglass.engine.sites import Site
from groundglass.engine.slots import Slots

# Ends a draft or a guess. The model never reads that last token: it only makes room for one more prediction.
FILLER = 0


@dataclass
class Prefix:
    """The decoder's state after the last image token, which no question can change."""

    tokens: list[int]
    slots: Slots
    pool: Pool
    # Added to the positions of the tokens that follow.
    position_shift: int


@dataclass(eq=False)
class View:
    """An image as the model sees it. Requests that share a view share the work on the image."""

    placeholder: str
    size: tuple[int, int]
    # The most that the view holds, before the model has seen it or after.
    bytes: int
    # The vision tower's inputs, until it has run; then its output.
    content: dict[str, Tensor] | Encoded
    prefix: Prefix | None = None

    @property
    def views(self) -> list[View]:
        return [self]


@dataclass(eq=False)
class Scene:
    """Views whose prefix is one request's own, because it holds several images or text before the image."""

    views: list[View]
    prefix: Prefix | None = None


class Choice(NamedTuple):
    """A generated token, and how sure the model was of it."""

    token: int
    log_probability: float
    margin: float
    entropy: float
    logit: float
    # The likeliest tokens and their log-probabilities, if they were asked for.
    alternatives: tuple[tuple[int, float], ...] = ()


@dataclass(frozen=True)
class Request:
    prompt: list[int]
    view: View | Scene | None
    # How much of the prompt ends with the image, and so is the same for every question.
    prefix_length: int
    max_tokens: int
    sites: tuple[Site, ...] = ()
    # A guess at the answer, scored in the prompt's pass. Decoding resumes where it is wrong.
    draft: list[int] = field(default_factory=list)
    # Take the draft as the answer, right or wrong. Only its log-probabilities and the activations then mean anything.
    forced: bool = False
    # Tokens that often follow any other. Each later step tries them, and saves the next where they are right.
    guess: list[int] = field(default_factory=list)
    # Where there is no such guess, try what followed the same tokens earlier in the answer.
    guess_repetitions: bool = False
    decoding: Decoding = field(default_factory=Decoding)
    # Sees the choices so far after each step, on the engine's thread. Returning True ends the answer.
    watch: Callable[[list[Choice]], bool] | None = None


@dataclass(frozen=True)
class Generation:
    # One of each per token. The stop token comes last, unless the answer was cut off.
    pieces: list[str]
    choices: list[Choice]
    finish_reason: Literal["stop", "length"]
    activations: dict[Site, NDArray[np.float32]]
    draft_log_probabilities: list[float]

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    @property
    def tokens(self) -> list[int]:
        return [choice.token for choice in self.choices]


# Work in several rounds: it yields requests and is sent their generations, so the same code runs blocking or async.
type Work[T] = Generator[list[Request], list[Generation], T]
