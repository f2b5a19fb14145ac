"""Bounds how many requests are held and for how long, and drops those that nobody waits for."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

RETRY_AFTER_SECONDS = 2


class QueueFull(HTTPException):
    pass


class Admission:
    def __init__(self, max_requests: int, timeout_seconds: float) -> None:
        self._max_requests = max_requests
        self._timeout_seconds = timeout_seconds
        self.held = 0

    @asynccontextmanager
    async def admit(self) -> AsyncIterator[None]:
        if self.held >= self._max_requests:
            detail = f"The queue is full: it holds {self._max_requests} requests. Try again shortly."
            raise QueueFull(429, detail, {"Retry-After": str(RETRY_AFTER_SECONDS)})
        self.held += 1
        try:
            async with asyncio.timeout(self._timeout_seconds):
                yield
        except TimeoutError:
            raise HTTPException(504, f"No answer within the limit of {self._timeout_seconds:g} seconds.") from None
        finally:
            self.held -= 1


async def while_connected[T](request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel `work` if the client leaves. The body must have been read: the next message is then the disconnect."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
