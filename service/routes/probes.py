"""Which probes serve. Changing that takes an admin key."""

import asyncio
from typing import TYPE_CHECKING

from fastapi import APIRouter, Depends, HTTPException, Request
from pydantic import BaseModel

from groundglass.errors import BundleError
from service.dependencies import Running, require_admin
from service.problems import documented

if TYPE_CHECKING:
    from groundglass.monitor import Monitor

router = APIRouter(tags=["probes"], dependencies=[Depends(require_admin)], responses=documented(409))


class Bundles(BaseModel):
    serving: str | None
    versions: list[str]
    for_this_model: list[str]


@router.get("/probes")
async def list_probes(service: Running) -> Bundles:
    """Every bundle in the store, and the one that this replica serves."""
    return await _bundles(await asyncio.wrap_future(service.loading))


@router.post("/probes/{version}/promote", responses=documented(404, 422))
async def promote(version: str, request: Request, service: Running) -> Bundles:
    """Replicas that share the store follow within a second or two."""
    monitor = await asyncio.wrap_future(service.loading)
    if version not in (await _bundles(monitor)).versions:
        raise HTTPException(404, "There is no such bundle. See /probes.")
    bundle = await asyncio.to_thread(monitor.store.load, version)
    if differences := bundle.manifest.target.differences(monitor.target):
        raise BundleError(f"Bundle {version} was trained for something else: {'; '.join(differences)}.")
    await asyncio.to_thread(monitor.store.promote, version)
    await request.app.state.upkeep.reload_probes()
    return await _bundles(monitor)


@router.post("/probes/rollback")
async def rollback(request: Request, service: Running) -> Bundles:
    """Undo the last promotion for this model."""
    monitor = await asyncio.wrap_future(service.loading)
    await asyncio.to_thread(
        monitor.store.rollback, (monitor.bundle.manifest if monitor.bundle else monitor).target.model
    )
    await request.app.state.upkeep.reload_probes()
    return await _bundles(monitor)


async def _bundles(monitor: Monitor) -> Bundles:
    versions = await asyncio.to_thread(monitor.store.folders)
    usable = await asyncio.to_thread(monitor.store.versions_for, monitor.target)
    return Bundles(serving=monitor.probe_version, versions=list(versions), for_this_model=usable)
