"""OpenAI's chat completions and list of models."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from groundglass.conversation import Job
from groundglass.prediction import Token
from groundglass.records.record import Caller
from service.answering import Service
from service.bodies import read_body
from service.dependencies import Known, Running
from service.image_urls import load_images
from service.openai_reply import Completion, Replies
from service.openai_request import ChatRequest
from service.problems import EXPECTED, OpenAIProblem, documented, openai_problem

logger = logging.getLogger(__name__)
router = APIRouter(prefix="/v1", tags=["OpenAI"], responses=documented(model=OpenAIProblem))

_STARTED = int(time.time())
_Chunk = dict[str, Any]


class Model(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = _STARTED
    owned_by: str = "groundglass"


class Models(BaseModel):
    object: Literal["list"] = "list"
    data: list[Model]


@router.get("/models")
async def list_models(service: Running, _: Known) -> Models:
    return Models(data=[Model(id=service.settings.model)])


@router.get("/models/{name:path}", responses=documented(400, model=OpenAIProblem))
async def get_model(name: str, service: Running, _: Known) -> Model:
    """Every name stands for the served model, as it does in a completion."""
    return Model(id=service.settings.model)


def _request_body_schema() -> dict[str, Any]:
    """The route reads its body itself, after admission, so the definitions have to be found where they stand."""
    here = "#/paths/~1v1~1chat~1completions/post/requestBody/content/application~1json/schema"
    schema = ChatRequest.model_json_schema(ref_template=here + "/$defs/{model}")
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/chat/completions",
    response_model=Completion,
    openapi_extra=_request_body_schema(),
    responses=documented(400, 413, 415, 429, 503, 504, model=OpenAIProblem)
    | {200: {"content": {"text/event-stream": {}}}},
)
async def complete(request: Request, service: Running, identity: Known) -> Response:
    """The scores are in `reliability`, which a stream has in its last chunk."""
    chunks: asyncio.Queue[_Chunk | None] = asyncio.Queue()
    # A task of its own, because a stream outlasts this function. It ends when the client leaves.
    work = asyncio.create_task(_complete(request, service, identity.app, chunks.put_nowait))
    work.add_done_callback(lambda _: chunks.put_nowait(None))
    # Until the first chunk, a failure can still be a status.
    if (first := await chunks.get()) is None:
        return JSONResponse(work.result().model_dump())
    return StreamingResponse(
        _events(first, chunks, work), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"}
    )


async def _complete(request: Request, service: Service, app: str, send: Callable[[_Chunk], None]) -> Completion:
    settings, loop = service.settings, asyncio.get_running_loop()
    async with service.admit(app):
        body = await read_body(request, ChatRequest)
        conversation = body.conversation()
        images = await load_images(body.image_urls(settings.tiling), settings.image_hosts)
        job = Job(conversation, images, body.decoding(), chat=True, verify=body.verify)
        replies, role, tokens_sent = Replies(job.id, settings.model, body.logprobs), {"role": "assistant"}, 0

        def pass_on(text: str, tokens: list[Token]) -> None:
            nonlocal role, tokens_sent
            loop.call_soon_threadsafe(send, replies.chunk(role | {"content": text}, tokens))
            role, tokens_sent = {}, tokens_sent + len(tokens)

        caller = Caller(app=app, request_id=request.state.request_id, user=body.user)
        answer = await service.answer(request, caller, job, pass_on if body.stream else None)
    if body.stream:
        if role:
            pass_on("", [])
        for chunk in replies.last_chunks(answer, tokens_sent, body.stream_options.include_usage):
            loop.call_soon(send, chunk)
    return replies.whole(answer)


async def _events(
    chunk: _Chunk | None, chunks: asyncio.Queue[_Chunk | None], work: asyncio.Task[Completion]
) -> AsyncIterator[str]:
    # Read in any case, or a client that leaves would have the task's error logged as unhandled.
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    while chunk is not None:
        yield f"data: {json.dumps(chunk)}\n\n"
        chunk = await chunks.get()
    try:
        work.result()
    except Exception as error:
        if not isinstance(error, EXPECTED):
            logger.exception("The stream failed.")
        yield f"data: {openai_problem(error).model_dump_json()}\n\n"
    else:
        yield "data: [DONE]\n\n"
