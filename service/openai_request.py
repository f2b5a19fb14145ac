"""A request to `/v1/chat/completions`. A parameter is either honoured or refused."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from groundglass.conversation import Conversation, Decoding, Turn
from groundglass.errors import InputError
from groundglass.prediction import Verify
from groundglass.prompts import clean

# Parameters without support, at the value that asks for nothing. Frameworks send them unbidden.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "tools": ([],),
    "tool_choice": ("none",),
    "tool_calls": ([],),
    "annotations": ([],),
    "service_tier": ("auto", "default"),
}


class _Strict(BaseModel, extra="forbid", allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _without_what_asks_for_nothing(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in (None, *_NEUTRAL.get(name, ()))}


class TextPart(_Strict):
    type: Literal["text"]
    text: str


class ImageUrl(_Strict):
    url: str
    detail: Literal["auto", "low", "high"] = Field(
        "auto", description="`high` needs GROUNDGLASS_TILING, and `low` its absence."
    )


class ImagePart(_Strict):
    type: Literal["image_url"]
    image_url: ImageUrl

    @field_validator("image_url", mode="before")
    @classmethod
    def _bare_url(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value


class ChatMessage(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Annotated[TextPart | ImagePart, Field(discriminator="type")]] = Field(
        max_length=64, description="Or a string."
    )

    @field_validator("content", mode="before")
    @classmethod
    def _bare_text(cls, value: object) -> object:
        return [{"type": "text", "text": value}] if isinstance(value, str) else value


class StreamOptions(_Strict):
    include_usage: bool = False


class ChatRequest(_Strict):
    model: str = Field("", description="Any name. The reply gives the served model's.")
    messages: list[ChatMessage] = Field(min_length=1, max_length=256)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0, ge=0, le=2, description="Absent or 0 is greedy.")
    top_p: float = Field(1, ge=0, le=1)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] = Field(
        [], max_length=4, description="Or a string."
    )
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = Field(None, max_length=256, description="Stored with the record.")
    verify: Verify = Field("none", description="As in `/predict`. It is not OpenAI's, so send it in `extra_body`.")

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, value: int, others: Any) -> int:
        if value and not others.data.get("logprobs"):
            raise PydanticCustomError("dependent", "It needs `logprobs: true`")
        return value

    @field_validator("user")
    @classmethod
    def _storable(cls, value: str) -> str:
        return clean(value)

    def conversation(self) -> Conversation:
        turns = []
        for message in self.messages:
            parts = tuple(part.text if isinstance(part, TextPart) else None for part in message.content)
            turns.append(Turn("system" if message.role == "developer" else message.role, parts))
        return Conversation.parse(turns)

    def image_urls(self, tiling: bool) -> list[str]:
        images = [
            part.image_url for message in self.messages for part in message.content if isinstance(part, ImagePart)
        ]
        served = "high" if tiling else "low"
        if any(image.detail not in ("auto", served) for image in images):
            raise InputError(
                f"detail: GROUNDGLASS_TILING has this service see images at `{served}` detail. Send `auto`."
            )
        return [image.url for image in images]

    def decoding(self) -> Decoding:
        max_tokens = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        return Decoding(max_tokens, self.temperature, self.top_p, self.seed, tuple(self.stop), self.top_logprobs)
