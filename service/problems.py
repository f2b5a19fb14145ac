"""From an error to a reply: OpenAI's shape under `/v1`, and `{"detail": ...}` elsewhere."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from groundglass.errors import BundleError, InputError, SetupError, TooLargeError, UnavailableError, describe_faults

EXPECTED = (
    HTTPException,
    InputError,
    RequestValidationError,
    UnavailableError,
    BundleError,
    SetupError,
    ClientDisconnect,
)

_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


class Problem(BaseModel):
    detail: str = Field(description="Names the cause.")


class OpenAIError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIProblem(BaseModel):
    error: OpenAIError


class _Failure(NamedTuple):
    status: int
    message: str
    headers: Mapping[str, str] | None = None


def documented(*statuses: int, model: type[BaseModel] = Problem) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": model} for status in (401, 403, *statuses)}


async def respond(request: Request, error: Exception) -> Response:
    status, message, headers = _classify(error)
    if request.scope["path"].startswith("/v1/"):
        return JSONResponse(openai_problem(error).model_dump(), 400 if status == 422 else status, headers)
    return JSONResponse({"detail": _encodable(message)}, status, headers)


def openai_problem(error: Exception) -> OpenAIProblem:
    status, message, _ = _classify(error)
    kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    field = _encodable(error.field) if isinstance(error, InputError) and error.field else None
    details = OpenAIError(message=_encodable(message), type=kind, param=field, code=_OPENAI_CODES.get(status))
    return OpenAIProblem(error=details)


def _classify(error: Exception) -> _Failure:
    match error:
        case HTTPException():
            return _Failure(error.status_code, error.detail, error.headers)
        case InputError():
            return _Failure(413 if isinstance(error, TooLargeError) else 422, str(error))
        case RequestValidationError():
            return _Failure(422, describe_faults(error.errors()))
        case UnavailableError():
            return _Failure(503, str(error), {"Retry-After": "10"})
        case SetupError():
            # Its message can name the operator's folders.
            return _Failure(503, "A model that this needs cannot be loaded. Check GROUNDGLASS_MODEL and _JUDGE_MODEL.")
        case BundleError():
            return _Failure(409, str(error))
        case ClientDisconnect():
            return _Failure(499, "The client left.")
    return _Failure(500, "The service failed. Its log has the details, under this reply's X-Request-ID.")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
