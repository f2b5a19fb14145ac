"""What the routes ask FastAPI for."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from service.access import Identity
from service.answering import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _identify(request: Request, service: Running, bearer: _Bearer) -> Identity:
    identity = service.access.identify(bearer.credentials if bearer else None)
    request.state.app = identity.app
    return identity


Known = Annotated[Identity, Depends(_identify)]


async def require_admin(identity: Known) -> None:
    if not identity.admin:
        raise HTTPException(403, "This takes a key from GROUNDGLASS_ADMIN_KEYS.")
