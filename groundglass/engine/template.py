"""Text to tokens, such that only the chat template can emit a control token."""

import json
import re
import secrets
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream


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

        text = {"type": "text", "text": self._text_slot}
        # A model that reasons aloud would spend a short answer's tokens before it answers.
        options = {"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}
        self._with_image, self._blind = (
            processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True, **options)
            for content in ([{"type": "image"}, text], [text])
        )
        bos = processor.tokenizer.bos_token
        self._emits_bos = bool(bos and self._blind.startswith(bos))

    def encode(self, text: str, image_placeholder: str | None) -> list[int]:
        """One user turn and the start of the reply. Without a placeholder the turn has no image."""
        if image_placeholder is None:
            frame = self._blind
        else:
            frame = self._with_image.replace(self._image_token, image_placeholder)
        prompt = self._control.sub(lambda match: self._secret + match[0], frame).replace(self._text_slot, text)
        ids = self._encoder.encode(prompt, add_special_tokens=not self._emits_bos).ids
        return [self._true_ids.get(token, token) for token in ids]

    def tokens(self, text: str) -> list[int]:
        """Of plain text, outside any turn."""
        ids: list[int] = self._encoder.encode(text, add_special_tokens=False).ids
        return ids

    def pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token adds. A control token adds none, and nor does part of a character."""
        stream = DecodeStream(skip_special_tokens=True)
        return [stream.step(self._decoder, token) or "" for token in tokens]

    def show(self, text: str, with_image: bool = True) -> str:
        """The prompt for people to read."""
        frame: str = self._with_image if with_image else self._blind
        return frame.replace(self._text_slot, text)
