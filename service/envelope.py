"""What surrounds every request: its id, the check of its origin, safe headers, and one line in the log."""

import logging
import re
import secrets
from time import perf_counter

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs, problems
from service.access import Access
from service.routes.health import POLLED

logger = logging.getLogger(__name__)

_SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Envelope:
    """Plain ASGI, because Starlette's `BaseHTTPMiddleware` hides a client's disconnect from the route."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started, status = Request(scope), perf_counter(), 0
        given = request.headers.get("x-request-id", "")
        identifier = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else secrets.token_hex(8)
        logs.request_id.set(identifier)
        request.state.request_id = identifier

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_SAFE_HEADERS | {"X-Request-ID": identifier})
            await send(message)

        try:
            self._access.check_origin(request.headers)
            await self._app(scope, receive, send_marked)
        except Exception as error:
            # Dropping the connection is the only way left to say that the body is not whole.
            if status:
                raise
            if not isinstance(error, problems.EXPECTED):
                logger.exception("The request failed.")
            await (await problems.respond(request, error))(scope, receive, send_marked)
        finally:
            # The route's pattern, never the path or the query: people paste keys into those.
            route = getattr(scope.get("route"), "path", None)
            if route not in POLLED:
                known = {name: value for name, value in scope["state"].items() if name in ("app", "prediction_id")}
                line = {"method": scope["method"], "route": route, "status": status, **known}
                logger.info("request", extra=line | {"milliseconds": round(1000 * (perf_counter() - started), 1)})
