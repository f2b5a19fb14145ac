"""Text to tokens, such that only the chat template can emit a control token."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream

from groundglass.conversation import Turn
from groundglass.errors import InputError

# For each turn its role, and for each of its parts whether it is an image.
_Shape = tuple[tuple[str, tuple[bool, ...]], ...]


class Template:
    """Gives the processor's own tokens for ordinary text. Safe to share between threads."""

    def __init__(self, processor: Any) -> None:
        self._decoder = Tokenizer.from_str(processor.tokenizer.backend_tokenizer.to_str())
        self._image_token: str = processor.image_token
        self._secret = secrets.token_hex(16)
        self._text_slot = secrets.token_hex(16)

        # The encoder knows control tokens only under secret names. Splitting the prompt around the
        # user's text would be simpler, but would change how tokens merge at the seams.
        spec = json.loads(self._decoder.to_str())
        controls = spec["added_tokens"]
        self._encoder = Tokenizer.from_str(json.dumps(spec | {"added_tokens": [], "truncation": None, "padding": None}))
        self._encoder.add_special_tokens(
            [
                AddedToken(self._secret + c["content"], lstrip=c["lstrip"], rstrip=c["rstrip"], normalized=False)
                for c in controls
            ]
        )
        self._true_ids = {self._encoder.token_to_id(self._secret + c["content"]): c["id"] for c in controls}
        longest_first = sorted((c["content"] for c in controls), key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)))
        self._control_ids = {c["id"] for c in controls if c["special"]}

        self._processor = processor
        # A model that reasons aloud would spend a short answer's tokens before it answers.
        self._options = {"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}
        self._frame = lru_cache(256)(self._render)
        bos = processor.tokenizer.bos_token
        self._emits_bos = bool(bos and self.show("", with_image=False).startswith(bos))

    def encode(self, turns: Sequence[Turn], image_placeholders: Sequence[str]) -> list[int]:
        """The turns and the start of the reply, with one placeholder for each image."""
        first, *rest = self._frame(_shape(turns)).split(self._image_token)
        frame = first + "".join(image + after for image, after in zip(image_placeholders, rest, strict=True))
        prompt = self._fill(self._control.sub(lambda match: self._secret + match[0], frame), turns)
        ids = self._encoder.encode(prompt, add_special_tokens=not self._emits_bos).ids
        return [self._true_ids.get(token, token) for token in ids]

    def tokens(self, text: str) -> list[int]:
        """Of plain text, outside any turn."""
        ids: list[int] = self._encoder.encode(text, add_special_tokens=False).ids
        return ids

    def piece_decoder(self) -> Callable[[int], str]:
        """Gives the text that each next token adds. A control token adds none, and nor does part of a character."""
        stream = DecodeStream(skip_special_tokens=True)
        return lambda token: stream.step(self._decoder, token) or ""

    def pieces(self, tokens: list[int]) -> list[str]:
        return list(map(self.piece_decoder(), tokens))

    def spelling(self, token: int) -> str:
        text: str = self._decoder.decode([token], skip_special_tokens=False)
        return text

    def is_control(self, token: int) -> bool:
        return token in self._control_ids

    def show(self, text: str, with_image: bool = True) -> str:
        """The prompt for people to read."""
        turns = [Turn.asking(text, int(with_image))]
        return self._fill(self._frame(_shape(turns)), turns)

    def _render(self, shape: _Shape) -> str:
        """The chat template never sees what a user typed: numbered slots stand in for it."""
        slots = ({"type": "text", "text": f"{self._text_slot}{number}{self._text_slot}"} for number in count())
        messages = [
            {"role": role, "content": [{"type": "image"} if is_image else next(slots) for is_image in parts]}
            for role, parts in shape
        ]
        try:
            return str(self._processor.apply_chat_template(messages, add_generation_prompt=True, **self._options))
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses these messages: {error}") from None

    def _fill(self, frame: str, turns: Sequence[Turn]) -> str:
        texts = [part for turn in turns for part in turn.parts if part is not None]
        pieces = frame.split(self._text_slot)
        if len(set(pieces[1::2])) < len(texts):
            raise InputError("The model's chat template has no place for some of these messages.")
        pieces[1::2] = [texts[int(number)] for number in pieces[1::2]]
        return "".join(pieces)


def _shape(turns: Sequence[Turn]) -> _Shape:
    return tuple((turn.role, tuple(part is None for part in turn.parts)) for turn in turns)
