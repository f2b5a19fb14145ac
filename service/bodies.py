"""Reads a request's body, within its limit, into a model."""

import json
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, ValidationError, field_validator
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.types import Message

from groundglass.errors import InputError, TooLargeError
from groundglass.images import decode_base64
from groundglass.images.limits import MAX_IMAGE_BYTES

# The largest image in wrapped base64, and room for the text.
MAX_BODY_BYTES = MAX_IMAGE_BYTES * 3 // 2


class WithImage(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    image: bytes = Field(description="A file in a form; base64 or a `data:` URL in JSON. Up to 25 MB.")

    @field_validator("image", mode="before")
    @classmethod
    def _from_base64(cls, value: object) -> object:
        return decode_base64(value) if isinstance(value, str) else value


def body_schema(model: type[WithImage]) -> dict[str, Any]:
    """For OpenAPI. FastAPI derives a body of one content type only, and these routes take two."""
    content = {}
    for media_type, image_format in (("multipart/form-data", "binary"), ("application/json", "byte")):
        schema = model.model_json_schema()
        schema["properties"]["image"]["format"] = image_format
        content[media_type] = {"schema": schema}
    return {"requestBody": {"required": True, "content": content}}


async def read_body[M: BaseModel](request: Request, model: type[M], or_form: bool = False) -> M:
    request = _limited(request)
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "application/json":
        return await run_in_threadpool(_from_json, await request.body(), model)
    if or_form and media_type == "multipart/form-data":
        return await run_in_threadpool(_validate, await _form_fields(request), model)
    form = "multipart/form-data, or " if or_form else ""
    raise HTTPException(415, f"Send {form}JSON with `Content-Type: application/json`.")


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


def _from_json[M: BaseModel](body: bytes, model: type[M]) -> M:
    try:
        # Not pydantic's parser, which refuses lone surrogates.
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise InputError("The body must be a JSON object.")
    return _validate({name: value for name, value in fields.items() if value is not None}, model)


def _validate[M: BaseModel](fields: dict[str, object], model: type[M]) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InputError.from_validation(error) from None
