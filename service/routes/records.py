"""Stored answers. A key sees its own app's; an admin key sees all."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from groundglass.errors import InputError, UnavailableError
from groundglass.records.audits import Audit
from groundglass.records.database import Filters, Period
from groundglass.records.export import CSV_HEADER, as_csv, as_json_lines
from groundglass.records.record import Entry, Feedback, Record
from service.access import Identity
from service.bodies import read_body
from service.dependencies import Known, Running
from service.problems import documented

_EXPORT_PAGE, _PERIODS = 500, 24
_EXPORTS = {"jsonl": ("application/x-ndjson", "", as_json_lines), "csv": ("text/csv", CSV_HEADER, as_csv)}

router = APIRouter(prefix="/predictions", tags=["records"], responses=documented(422, 503))


class Listing(Filters):
    before: UUID | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=500)


class Export(Filters):
    format: Literal["jsonl", "csv"] = "jsonl"


class Page(BaseModel):
    items: list[Record]
    next: UUID | None = Field(description="Null on the last page.")


async def _entry(prediction_id: str, service: Running, identity: Known) -> Entry:
    try:
        entry = await service.recorder.get(UUID(prediction_id.removeprefix("chatcmpl-")))
    except ValueError:
        entry = None
    # The same reply for another's record, which thus cannot be shown to exist.
    if not entry or not (identity.admin or entry.record.app == identity.app):
        raise HTTPException(404, "There is no such record. It may have expired or been deleted.")
    return entry


Found = Annotated[Entry, Depends(_entry)]


@router.get("")
async def list_records(listing: Annotated[Listing, Query()], service: Running, identity: Known) -> Page:
    """Newest first."""
    records = await service.recorder.page(_scoped(listing, identity), listing.before, listing.limit + 1)
    items = records[: listing.limit]
    return Page(items=items, next=items[-1].id if len(records) > len(items) else None)


@router.get(
    "/export", response_class=Response, responses={200: {"content": {kind[0]: {} for kind in _EXPORTS.values()}}}
)
async def export_records(export: Annotated[Export, Query()], service: Running, identity: Known) -> Response:
    """Every record that matches, newest first."""
    filters, (media_type, header, render) = _scoped(export, identity), _EXPORTS[export.format]

    async def text(records: list[Record]) -> AsyncIterator[str]:
        yield header
        while records:
            yield render(records)
            records = await service.recorder.page(filters, records[-1].id, _EXPORT_PAGE)

    # The first page is read now, while a failure can still be a status.
    first = await service.recorder.page(filters, None, _EXPORT_PAGE)
    download = {"Content-Disposition": f'attachment; filename="predictions.{export.format}"'}
    return StreamingResponse(text(first), headers=download, media_type=media_type)


@router.get("/rates")
async def rates(
    service: Running, identity: Known, hours: Annotated[int, Query(ge=1, le=24 * 366)] = 24
) -> list[Period]:
    """The last `hours` in 24 periods, oldest first."""
    length, now, app = timedelta(hours=hours) / _PERIODS, datetime.now(UTC), None if identity.admin else identity.app
    starts = [now - length * before for before in range(_PERIODS, 0, -1)]
    return await service.recorder.read(lambda: service.recorder.database.periods(starts, length, app))


@router.get("/{prediction_id}", responses=documented(404))
async def get_record(entry: Found) -> Record:
    return entry.record


@router.get(
    "/{prediction_id}/images/{position}",
    response_class=Response,
    responses=documented(404) | {200: {"content": {"image/png": {}}}},
)
async def get_image(position: int, entry: Found) -> Response:
    """Counted from 0. Images are kept only under GROUNDGLASS_RECORDS=images."""
    if not 0 <= position < len(entry.images):
        raise HTTPException(404, f"This record has {len(entry.images)} kept images.")
    return Response(entry.images[position], media_type="image/png")


@router.get("/{prediction_id}/audit", responses=documented(404))
async def get_audit(entry: Found, service: Running) -> Audit:
    if not (audit := await service.recorder.read(lambda: service.auditor.audits.get(entry.record.id))):
        raise HTTPException(404, "This record has no finished audit.")
    return audit


@router.put(
    "/{prediction_id}/feedback",
    openapi_extra={
        "requestBody": {"required": True, "content": {"application/json": {"schema": Feedback.model_json_schema()}}}
    },
    responses=documented(404, 413, 415),
)
async def give_feedback(request: Request, entry: Found, service: Running) -> Record:
    """Replaces any earlier feedback, and takes the record out of the review queue."""
    feedback, recorder = await read_body(request, Feedback), service.recorder
    if feedback.note and service.settings.records == "scores":
        raise InputError("note: GROUNDGLASS_RECORDS=scores stores no text.")
    if not await recorder.read(lambda: recorder.database.set_feedback(entry.record.id, feedback)):
        raise UnavailableError("The record has not reached the database yet.")
    return entry.record.model_copy(update={"feedback": feedback})


@router.delete("/{prediction_id}", status_code=204, responses=documented(404))
async def delete_record(entry: Found, service: Running) -> None:
    """Removes the record, its images and its audit, and what the caches and the spool hold of it."""
    await service.forget(await service.recorder.delete(entry))


def _scoped(filters: Filters, identity: Identity) -> Filters:
    if identity.admin:
        return filters
    if filters.app not in (None, identity.app):
        raise HTTPException(403, "Reading another app's records takes a key from GROUNDGLASS_ADMIN_KEYS.")
    return filters.model_copy(update={"app": identity.app})
