"""`/predict`: one question about one image, sent as a form or as JSON."""

from typing import Any, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, field_validator

from groundglass.conversation import Job
from groundglass.images import decode_base64
from groundglass.prediction import Prediction
from groundglass.prompts import Question, Style
from groundglass.records.record import Caller
from service.bodies import read_body
from service.dependencies import Known, Running
from service.problems import documented

router = APIRouter(tags=["answers"])


class PredictRequest(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    image: bytes = Field(description="A file in a form; base64 or a `data:` URL in JSON. Up to 25 MB.")
    question: str
    options: list[str] = Field([], description="Choices. The answer is then the chosen option's text.")
    style: Style = Field("short", description="`short` asks for a word or a letter; `free` sends the text as typed.")
    max_tokens: int | None = Field(None, description="By default 32 for `short` and 256 for `free`.")
    verify: Literal["none"] = Field("none", description="The scores come from the one pass that makes the answer.")

    @field_validator("image", mode="before")
    @classmethod
    def _from_base64(cls, value: object) -> object:
        return decode_base64(value) if isinstance(value, str) else value


def _request_body_schema() -> dict[str, Any]:
    """For OpenAPI. FastAPI derives a body of one content type only, and this route takes two."""
    content = {}
    for media_type, image_format in (("multipart/form-data", "binary"), ("application/json", "byte")):
        schema = PredictRequest.model_json_schema()
        schema["properties"]["image"]["format"] = image_format
        content[media_type] = {"schema": schema}
    return {"requestBody": {"required": True, "content": content}}


@router.post("/predict", openapi_extra=_request_body_schema(), responses=documented(400, 413, 415, 422, 429, 503, 504))
async def predict(request: Request, service: Running, identity: Known) -> Prediction:
    """Answer a question about an image, with a consistency probability and a mirage score."""
    async with service.admit(identity.app):
        body = await read_body(request, PredictRequest, or_form=True)
        job = Job.of(body.image, Question.parse(body.question, body.options, body.style), body.max_tokens)
        caller = Caller(app=identity.app, request_id=request.state.request_id)
        return (await service.answer(request, caller, job)).prediction
