"""A reply's text as it is generated: trimmed, and ended before the first stop string."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from groundglass.prediction import Token

if TYPE_CHECKING:
    from groundglass.engine.request import Choice
    from groundglass.engine.template import Template


# Given more text and the tokens generated since its last call. It runs on the engine's thread, so it must be quick.
Listener = Callable[[str, list[Token]], None]


class Writer:
    """What it passes on is final: it holds back white space, and text that may yet become a stop string."""

    def __init__(self, template: Template, stop: Sequence[str], listener: Listener | None = None) -> None:
        self._template, self._stop, self._listener = template, stop, listener
        self._decode = template.piece_decoder()
        self._generated = ""
        self._seen = self._passed_tokens = 0
        self.text = ""
        self.tokens: list[Token] = []
        self.stopped = False

    def add(self, choices: Sequence[Choice]) -> bool:
        """Takes all the choices so far, and says whether a stop string has ended the reply."""
        for choice in choices[self._seen :]:
            if not self.stopped and not self._template.is_control(choice.token):
                self._add(choice)
        self._seen = len(choices)
        started = (n for stop in self._stop for n in range(1, len(stop)) if self._generated.endswith(stop[:n]))
        self._pass_on(self._generated[: len(self._generated) - max(started, default=0)])
        return self.stopped

    def close(self) -> None:
        self._pass_on(self._generated)

    def _add(self, choice: Choice) -> None:
        piece = self._decode(choice.token)
        alternatives = [(self._template.spelling(token), chance) for token, chance in choice.alternatives]
        self.tokens.append(Token(text=piece, log_probability=choice.log_probability, alternatives=alternatives))
        self._generated += piece
        if found := [at for stop in self._stop if (at := self._generated.find(stop)) >= 0]:
            self._generated, self.stopped = self._generated[: min(found)], True

    def _pass_on(self, settled: str) -> None:
        if more := settled.strip()[len(self.text) :]:
            self.text += more
            if self._listener:
                self._listener(more, self.tokens[self._passed_tokens :])
            self._passed_tokens = len(self.tokens)
