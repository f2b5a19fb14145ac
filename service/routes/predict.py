"""`/predict`: one question about one image, sent as a form or as JSON."""

from fastapi import APIRouter, Request
from pydantic import Field

from groundglass.conversation import Job
from groundglass.prediction import Prediction, Verify
from groundglass.prompts import Question, Style
from groundglass.records.record import Caller
from service.bodies import WithImage, body_schema, read_body
from service.dependencies import Known, Running
from service.problems import documented

router = APIRouter(tags=["answers"])


class PredictRequest(WithImage):
    question: str
    options: list[str] = Field([], description="Choices. The answer is then the chosen option's text.")
    style: Style = Field("short", description="`short` asks for a word or a letter; `free` sends the text as typed.")
    max_tokens: int | None = Field(None, description="By default 32 for `short` and 256 for `free`.")
    verify: Verify = Field("none", description="`auto` makes further passes where the probes are unsure; `full` all.")


@router.post(
    "/predict", openapi_extra=body_schema(PredictRequest), responses=documented(400, 413, 415, 422, 429, 503, 504)
)
async def predict(request: Request, service: Running, identity: Known) -> Prediction:
    """Answer a question about an image, with a consistency probability and a mirage score."""
    async with service.admit(identity.app):
        body = await read_body(request, PredictRequest, or_form=True)
        job = Job.of(body.image, Question.parse(body.question, body.options, body.style), body.max_tokens, body.verify)
        caller = Caller(app=identity.app, request_id=request.state.request_id)
        return (await service.answer(request, caller, job)).prediction
