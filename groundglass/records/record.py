"""What is stored of one answered request."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field, computed_field

from groundglass.identifiers import time_of
from groundglass.prediction import Decision, SeenImage, Verification
from groundglass.prompts import Question, clean

if TYPE_CHECKING:
    from groundglass.monitor import Prepared
    from groundglass.prediction import Prediction


class Message(BaseModel):
    role: str
    text: str
    images: int


class Feedback(BaseModel, extra="forbid"):
    """What a person who reviewed the answer says of it."""

    correct: bool
    note: Annotated[str, Field(max_length=2000), AfterValidator(clean)] = ""


class Record(BaseModel):
    """Where the operator keeps scores only, the texts and hashes are null."""

    id: UUID
    app: str = Field(description="The name of the key that asked.")
    request_id: str
    user: str | None = Field(description="The `user` of a chat request.")
    question: str | None
    options: list[str] | None
    style: str
    earlier_messages: list[Message] | None = Field(description="Those of a chat before the question.")
    answer: str | None
    consistency_probability: float | None
    mirage_score: float | None
    in_distribution: bool
    reasons: list[str]
    finish_reason: str
    image: SeenImage | None
    image_hashes: list[str] | None = Field(description="SHA-256 of each image's size and pixels.")
    images_kept: int
    cached: bool
    model: str
    # The table has an empty text for null.
    probe_version: Annotated[str | None, AfterValidator(lambda version: version or None)]
    timings_ms: dict[str, float]
    decision: Decision | None = Field(None, description="Null for a record from before there were decisions.")
    verification: Verification | None = None
    feedback: Feedback | None = None

    @property
    def image_key(self) -> str:
        """What audits are grouped by, in hexadecimal."""
        return self.image_hashes[0] if self.image_hashes else self.id.hex

    @computed_field  # type: ignore[prop-decorator]
    @property
    def created(self) -> datetime:
        return time_of(self.id)


class Entry(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """A record with what goes along with it, and is deleted with it."""

    record: Record
    images: list[bytes]
    cache_key: str | None
    # The target whose replicas are to audit it.
    audit_for: str | None = None


class Waiting(NamedTuple):
    """A request that is to be audited."""

    id: UUID
    app: str
    image: str
    question: Question
    pngs: list[bytes]


class Deletion(BaseModel):
    """Tells every replica what to clear."""

    record_id: UUID
    cache_key: str | None
    image_hashes: list[str] | None


class Caller(BaseModel, frozen=True):
    app: str
    request_id: str
    user: str | None = None


def make_record(
    caller: Caller,
    prepared: Prepared,
    prediction: Prediction,
    cached: bool,
    keep: Literal["scores", "text", "images"],
) -> Record:
    conversation = prepared.job.conversation
    earlier = [
        Message(role=turn.role, text=turn.text, images=turn.parts.count(None)) for turn in conversation.turns[:-1]
    ]
    content = {
        "user": caller.user,
        "question": conversation.question.text,
        "options": list(conversation.question.options),
        "earlier_messages": earlier,
        # PostgreSQL refuses NUL, and a model can write one.
        "answer": prediction.answer.replace("\0", ""),
        "image_hashes": prepared.digests,
    }
    rest: dict[str, object] = {
        "style": conversation.question.style,
        "images_kept": len(prepared.pngs) * (keep == "images"),
        "cached": cached,
    }
    kept = dict.fromkeys(content) if keep == "scores" else content
    if (verification := prediction.verification) and keep == "scores":
        wordless = {"changed": dict.fromkeys(verification.changed), "majority_answer": None, "blind_answer": None}
        rest["verification"] = verification.model_copy(update=wordless)
    return Record.model_validate(prediction.model_dump() | caller.model_dump() | rest | kept)
