"""A question, and the text that the model is given for it."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from groundglass.errors import InputError, TooLargeError

Style = Literal["short", "free"]

SHORT_SUFFIX = "Answer the question using a single word or phrase."
LETTER_SUFFIX = "Answer with the option's letter from the given choices directly."
DEFAULT_MAX_TOKENS: dict[Style, int] = {"short": 32, "free": 256}
MAX_CHARACTERS = 100_000

# Databases refuse NUL, tokenizers refuse lone surrogates, and the other two come along with pasted text.
_INVISIBLE = {0: None, 0xFEFF: None, 0xA0: " "} | dict.fromkeys(range(0xD800, 0xE000), "\ufffd")


@dataclass(frozen=True)
class Question:
    text: str
    options: tuple[str, ...] = ()
    style: Style = "short"
    system: str = ""

    @classmethod
    def parse(cls, text: str, options: Sequence[str] = (), style: Style = "short", system: str = "") -> Question:
        """Check what a user typed, and even out the differences that they cannot see."""
        if style not in DEFAULT_MAX_TOKENS:
            raise InputError(f"The style must be 'short' or 'free', not {style!r}.")
        if isinstance(options, str):
            raise InputError("Options must be a list of strings, not one string.")
        if len(text) + len(system) + sum(map(len, options)) > MAX_CHARACTERS:
            raise TooLargeError(f"The question and options are over the limit of {MAX_CHARACTERS:,} characters.")
        if len(options) == 1 or len(options) > len(ascii_uppercase):
            raise InputError(f"Give 2 to {len(ascii_uppercase)} options or none, not {len(options)}.")
        question = cls(clean(text), tuple(" ".join(clean(option).split()) for option in options), style, clean(system))
        if not question.text:
            raise InputError("The question is empty.")
        if "" in question.options:
            raise InputError(f"Option {question.options.index('') + 1} is empty.")
        return question

    @classmethod
    def from_prompt(cls, prompt: str) -> Question:
        """The inverse of `prompt`, so that a chat message is scored as the same text sent to `/predict` is."""
        short = prompt.endswith((f"\n{SHORT_SUFFIX}", f"\n{LETTER_SUFFIX}"))
        text, marker, rest = (prompt.rpartition("\n")[0] if short else prompt).rpartition("\nA. ")
        options = tuple(line[3:] for line in (marker + rest).split("\n")[1:])
        candidates = (
            [cls(text, options, "short" if short else "free")] if 1 < len(options) <= len(ascii_uppercase) else []
        )
        candidates.append(cls(text + marker + rest))
        return next((question for question in candidates if question.prompt == prompt), cls(prompt, style="free"))

    @property
    def prompt(self) -> str:
        lines = [self.text, *(f"{ascii_uppercase[i]}. {option}" for i, option in enumerate(self.options))]
        if self.style == "short":
            lines.append(LETTER_SUFFIX if self.options else SHORT_SUFFIX)
        return "\n".join(lines)

    @property
    def from_chat(self) -> bool:
        return self.style == "free" or bool(self.system)

    @property
    def likely_punctuation(self) -> str:
        """Short answers tend to read `Yes.` or `Answer: B`."""
        return "" if self.style == "free" else ":" if self.options else "."


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE).replace("\r\n", "\n")).strip()
