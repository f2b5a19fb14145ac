"""The request to `/predict`, sent as a form or as JSON."""

import json
from typing import Any, Literal

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, ValidationError, field_validator
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from groundglass.errors import InputError, TooLargeError
from groundglass.images import decode_base64
from groundglass.images.limits import MAX_IMAGE_BYTES
from groundglass.prompts import Style

# The largest image in wrapped base64, and room for the text.
MAX_BODY_BYTES = MAX_IMAGE_BYTES * 3 // 2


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


class Problem(BaseModel):
    detail: str = Field(description="Names the cause.")


def request_body_schema() -> dict[str, Any]:
    """For OpenAPI. FastAPI derives a body of one content type only, and this route takes two."""
    content = {}
    for media_type, image_format in (("multipart/form-data", "binary"), ("application/json", "byte")):
        schema = PredictRequest.model_json_schema()
        schema["properties"]["image"]["format"] = image_format
        content[media_type] = {"schema": schema}
    return {"requestBody": {"required": True, "content": content}}


async def read_request(request: Request) -> PredictRequest:
    request = _limited(request)
    match request.headers.get("content-type", "").partition(";")[0].strip().lower():
        case "application/json":
            return await run_in_threadpool(_from_json, await request.body())
        case "multipart/form-data":
            return await run_in_threadpool(_validate, await _form_fields(request))
        case _:
            raise HTTPException(415, "Send multipart/form-data, or JSON with `Content-Type: application/json`.")


def _limited(request: Request) -> Request:
    """Starlette's own body limit answers without saying what the limit is."""
    declared, received = int(request.headers.get("content-length", 0)), 0

    async def receive() -> Message:
        nonlocal received
        if max(declared, received) > MAX_BODY_BYTES:
            raise TooLargeError(f"The request is too large: an image may have up to {MAX_IMAGE_BYTES // 2**20} MB.")
        message = await request.receive()
        received += len(message.get("body", b""))
        return message

    return Request(request.scope, receive)


async def _form_fields(request: Request) -> dict[str, object]:
    fields: dict[str, object] = {}
    async with request.form(max_fields=64, max_files=64, max_part_size=MAX_BODY_BYTES) as form:
        for name in form:
            values = [await part.read() if isinstance(part, UploadFile) else part for part in form.getlist(name)]
            if name != "options" and len(values) > 1:
                raise InputError(f"{name}: give one, not {len(values)}.")
            # A form sends the optional fields that were left blank as empty strings.
            if values != [""] or name in ("image", "question"):
                fields[name] = values if name == "options" else values[0]
    return fields


def _from_json(body: bytes) -> PredictRequest:
    try:
        # Not pydantic's parser, which refuses lone surrogates.
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError("The body must be a JSON object.")
    return _validate({name: value for name, value in fields.items() if value is not None})


def _validate(fields: dict[str, object]) -> PredictRequest:
    try:
        return PredictRequest.model_validate(fields)
    except ValidationError as error:
        raise InputError.from_validation(error) from None
