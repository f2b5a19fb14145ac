"""Expiring values and counters: in Redis for all replicas, and in memory without it or while it is away."""

import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import TLRUCache
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from groundglass.errors import SetupError

logger = logging.getLogger(__name__)

_MEMORY_BYTES = 32 * 2**20
_TIMEOUT_SECONDS = 0.5
# After a failure Redis is left alone for this long, so that requests do not each wait for it.
_PAUSE_SECONDS = 2


class _Memory:
    """The few Redis commands in use."""

    def __init__(self) -> None:
        self._values: TLRUCache[str, tuple[bytes, int]] = TLRUCache(
            _MEMORY_BYTES, lambda _, value, now: now + value[1], getsizeof=lambda value: len(value[0])
        )
        # Apart, so that no flood of values can push a counter out.
        self._counts: Counter[str] = Counter()
        self._ends: dict[str, float] = {}

    async def get(self, key: str) -> bytes | None:
        found = self._values.get(key)
        return found[0] if found else None

    async def set(self, key: str, value: bytes, ex: int) -> None:
        self._values[key] = value, ex

    async def delete(self, *keys: str) -> None:
        for key in keys:
            self._values.pop(key, None)

    async def count(self, key: str, seconds: int) -> tuple[int, float]:
        now = time.monotonic()
        if self._ends.get(key, 0) <= now:
            self._counts[key], self._ends[key] = 0, now + seconds
        self._counts[key] += 1
        return self._counts[key], self._ends[key] - now


class _Redis(Redis):
    async def count(self, key: str, seconds: int) -> tuple[int, float]:
        together: Any = self.pipeline()
        _, count, left = await together.set(key, 0, ex=seconds, nx=True).incr(key).pttl(key).execute()
        return count, left / 1000


class SharedState:
    def __init__(self, redis_url: str | None) -> None:
        self._memory = _Memory()
        timeouts: dict[str, Any] = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
        try:
            # One retry replaces a connection from before a restart.
            self._redis = _Redis.from_url(redis_url, retry=Retry(NoBackoff(), 1), **timeouts) if redis_url else None
        except ValueError:
            raise SetupError("GROUNDGLASS_REDIS_URL must be redis://[:PASSWORD@]HOST[:PORT][/NUMBER].") from None
        self.redis_up = True
        self._paused_until = 0.0
        self._undeleted: set[str] = set()

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._run(lambda store: store.get(key))
        return value

    async def put(self, key: str, value: bytes, seconds: int) -> None:
        await self._run(lambda store: store.set(key, value, ex=seconds))

    async def count(self, key: str, seconds: int) -> tuple[int, float]:
        """One more in a period that starts with the first. Returns the count, and the seconds left."""
        counted: tuple[int, float] = await self._run(lambda store: store.count(key, seconds))
        return counted

    async def delete(self, *keys: str) -> None:
        """What Redis misses now, it is told first when it is back. With no keys, this only checks on it."""
        await self._memory.delete(*keys)
        self._undeleted.update(keys if self._redis else ())
        await self._run(lambda store: store.get("groundglass:ping"))

    async def close(self) -> None:
        if self._redis:
            await self._redis.aclose()

    async def _run[T](self, command: Callable[[Any], Awaitable[T]]) -> T:
        if self._redis and time.monotonic() >= self._paused_until:
            try:
                if overdue := set(self._undeleted):
                    await self._redis.delete(*overdue)
                    self._undeleted -= overdue
                result = await command(self._redis)
            except (RedisError, OSError) as error:
                if self.redis_up:
                    logger.error(
                        "Redis is unavailable (%s). This replica caches and limits alone.", type(error).__name__
                    )
                self.redis_up, self._paused_until = False, time.monotonic() + _PAUSE_SECONDS
            else:
                self.redis_up = True
                return result
        return await command(self._memory)
