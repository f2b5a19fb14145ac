"""Replies in OpenAI's shapes, with the scores in `reliability`."""

import time
from typing import Any, Literal

from pydantic import BaseModel

from groundglass.prediction import Answer, Decision, Reason, SeenImage, Token, Verification


class Reliability(BaseModel):
    id: str
    consistency_probability: float | None
    mirage_score: float | None
    decision: Decision
    in_distribution: bool
    reasons: list[Reason]
    verification: Verification | None
    image: SeenImage | None
    probe_version: str | None


class Alternative(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class TokenLogprob(Alternative):
    top_logprobs: list[Alternative]


class Logprobs(BaseModel):
    content: list[TokenLogprob]


class Message(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str


class Choice(BaseModel):
    index: int = 0
    message: Message
    logprobs: Logprobs | None
    finish_reason: Literal["stop", "length"]


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Completion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    reliability: Reliability


class Replies:
    """The reply to one request, whole or in chunks."""

    def __init__(self, identifier: str, model: str, logprobs: bool) -> None:
        self._head: dict[str, Any] = {"id": f"chatcmpl-{identifier}", "created": int(time.time()), "model": model}
        self._logprobs = logprobs

    def whole(self, answer: Answer) -> Completion:
        prediction, prompt, completion = answer.prediction, answer.prompt_tokens, answer.completion_tokens
        message, logprobs = Message(content=prediction.answer), self._of_tokens(answer.tokens)
        return Completion(
            **self._head,
            choices=[Choice(message=message, logprobs=logprobs, finish_reason=prediction.finish_reason)],
            usage=Usage(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion),
            reliability=Reliability.model_validate(prediction.model_dump()),
        )

    def chunk(self, delta: dict[str, str], tokens: list[Token], finish_reason: str | None = None) -> dict[str, Any]:
        logprobs = self._of_tokens(tokens) if tokens else None
        choice = {
            "index": 0,
            "delta": delta,
            "logprobs": logprobs and logprobs.model_dump(),
            "finish_reason": finish_reason,
        }
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def last_chunks(self, answer: Answer, tokens_sent: int, with_usage: bool) -> list[dict[str, Any]]:
        """Both carry the scores, so that they are in the last chunk either way."""
        whole = self.whole(answer).model_dump()
        last = self.chunk({}, answer.tokens[tokens_sent:], answer.prediction.finish_reason)
        last["reliability"] = whole["reliability"]
        return [last, last | {"choices": [], "usage": whole["usage"]}] if with_usage else [last]

    def _of_tokens(self, tokens: list[Token]) -> Logprobs | None:
        if not self._logprobs:
            return None
        content = [
            _entry(token.text, token.log_probability) | {"top_logprobs": [_entry(*each) for each in token.alternatives]}
            for token in tokens
        ]
        return Logprobs.model_validate({"content": content})


def _entry(text: str, log_probability: float) -> dict[str, object]:
    return {"token": text, "logprob": log_probability, "bytes": list(text.encode())}
