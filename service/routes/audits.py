"""What the audits show. A key sees its own app's; an admin key sees all."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field

from groundglass.records.audits import Audit
from groundglass.records.findings import Findings, findings_of
from service.dependencies import Known, Running
from service.problems import documented

_NEWEST = 5000

router = APIRouter(tags=["audits"], responses=documented(503))


class AuditReport(BaseModel):
    serving: str | None
    risk: float
    overall: Findings
    versions: dict[str, Findings] = Field(description="By the probes that scored the audits, newest first.")


@router.get("/audits")
async def audit_report(service: Running, identity: Known) -> AuditReport:
    """From the newest 5,000 audits of this model."""
    monitor, app = await asyncio.wrap_future(service.loading), None if identity.admin else identity.app
    audits = await service.recorder.read(lambda: service.auditor.audits.newest(monitor.target.key, _NEWEST, app))
    return await asyncio.to_thread(_report, audits, monitor.probe_version, service.settings.risk)


def _report(audits: list[Audit], serving: str | None, risk: float) -> AuditReport:
    versions = dict.fromkeys(audit.probe_version for audit in audits if audit.probe_version)
    found = {name: findings_of([audit for audit in audits if audit.probe_version == name]) for name in versions}
    return AuditReport(serving=serving, risk=risk, overall=findings_of(audits), versions=found)
