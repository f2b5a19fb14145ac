"""What every request for an answer goes through: limits, the cache, the model, the record and the metrics."""

import asyncio
import hashlib
import math
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import replace
from time import perf_counter
from typing import TYPE_CHECKING

from fastapi import HTTPException, Request
from opentelemetry import trace
from starlette.requests import ClientDisconnect

from groundglass.conversation import Job
from groundglass.errors import InputError
from groundglass.prediction import Answer, in_milliseconds
from groundglass.records.record import Caller, Deletion, Entry, make_record
from groundglass.records.recorder import Recorder
from groundglass.settings import Settings
from groundglass.streaming import Listener
from service.access import Access
from service.admission import Admission, QueueFull, while_connected
from service.auditor import Auditor
from service.metrics import Metrics
from service.shared_state import SharedState

if TYPE_CHECKING:
    from groundglass.monitor import Monitor, Prepared

_RATE_PERIOD_SECONDS = 60
_tracer = trace.get_tracer("groundglass")


class Service:
    def __init__(self, settings: Settings, loading: Future[Monitor]) -> None:
        self.settings, self.loading = settings, loading
        self.access = Access(settings)
        self.shared = SharedState(settings.redis_url.get_secret_value().strip() if settings.redis_url else None)
        self.recorder = Recorder(settings)
        self.admission = Admission(settings.max_queue, settings.timeout_seconds)
        self.metrics = metrics = Metrics(self.access.apps)
        self.auditor = Auditor(settings, self.recorder, metrics)
        metrics.gauge("queue_depth", "Requests held, waiting or running.", lambda: self.admission.held)
        metrics.gauge("spool_bytes", "Records that wait for the database.", lambda: self.recorder.spool.bytes)
        metrics.gauge("database_up", "1 while the database answers.", lambda: self.recorder.database_up)
        metrics.gauge("redis_up", "0 while a Redis that is set does not answer.", lambda: self.shared.redis_up)
        # The cache holds answers, so it goes when they may not be kept, and never outlives their records.
        retention = int(settings.retention_days * 86_400)
        self._cache_seconds = 0 if settings.records == "scores" else min(settings.result_cache_seconds, retention)

    @property
    def monitor(self) -> Monitor | None:
        return self.loading.result() if self.loading.done() and not self.loading.exception() else None

    @asynccontextmanager
    async def admit(self, app: str) -> AsyncIterator[None]:
        """Enter before reading the body, so that a refused request costs no memory."""
        outcome = "failed"
        try:
            self.recorder.require_room()
            async with self.admission.admit():
                await self.limit_rate(app)
                yield
            outcome = "answered"
        except ClientDisconnect, asyncio.CancelledError:
            outcome = "abandoned"
            raise
        except (InputError, HTTPException) as error:
            status = error.status_code if isinstance(error, HTTPException) else 400
            known = {429: "overloaded" if isinstance(error, QueueFull) else "rate_limited", 504: "failed"}
            outcome = known.get(status, "refused")
            raise
        finally:
            self.metrics.count_request(app, outcome)

    async def answer(self, request: Request, caller: Caller, job: Job, listener: Listener | None = None) -> Answer:
        """Returns once the answer is stored."""
        with _tracer.start_as_current_span("answer", record_exception=False, set_status_on_exception=False) as span:
            job = replace(job, audited=self.auditor.samples(job))
            prepared, answer, cached = await while_connected(request, self._produce(caller, job, listener))
            started, prediction, key = perf_counter(), answer.prediction, self._cache_key(caller, prepared)
            record = make_record(caller, prepared, prediction, cached, self.settings.records)
            entry = Entry(record=record, images=prepared.pngs[: record.images_kept], cache_key=key)
            await self.auditor.store(entry, prepared, self.loading.result().target.key)
            if key and not cached:
                await self.shared.put(key, answer.model_dump_json().encode(), self._cache_seconds)
            self.metrics.observe(caller.app, prediction, cached, perf_counter() - started)
            request.state.prediction_id = prediction.id
            _describe(span, caller, answer)
        return answer

    async def forget(self, *deletions: Deletion) -> None:
        """Clear what the caches hold of deleted records."""
        await self.shared.delete(*(deletion.cache_key for deletion in deletions if deletion.cache_key))
        await self.auditor.forget([deletion.record_id for deletion in deletions])
        for digest in (digest for deletion in deletions for digest in deletion.image_hashes or ()):
            if monitor := self.monitor:
                monitor.views.forget(digest)

    async def _produce(self, caller: Caller, job: Job, listener: Listener | None) -> tuple[Prepared, Answer, bool]:
        monitor = await asyncio.wrap_future(self.loading)
        prepared = await monitor.prepare(job)
        key = self._cache_key(caller, prepared)
        if not key or not (stored := await self.shared.get(key)):
            return prepared, await monitor.answer(prepared, listener), False
        answer = Answer.model_validate_json(stored)
        timings = {"prepare": prepared.ready - prepared.started, "total": perf_counter() - prepared.started}
        own = {"id": job.id, "timings_ms": in_milliseconds(timings)}
        if listener:
            listener(answer.prediction.answer, answer.tokens)
        return prepared, answer.model_copy(update={"prediction": answer.prediction.model_copy(update=own)}), True

    def _cache_key(self, caller: Caller, prepared: Prepared) -> str | None:
        if not self._cache_seconds or prepared.job.decoding.temperature:
            return None
        # With the fields of an answer, so that no release reads another's entries wrongly.
        scope = f"{caller.app} {prepared.fingerprint} {_ANSWER_SCHEMA}"
        return f"groundglass:answer:{hashlib.sha256(scope.encode()).hexdigest()}"

    async def limit_rate(self, app: str) -> None:
        if limit := self.settings.rate_limit:
            count, seconds_left = await self.shared.count(f"groundglass:rate:{app}", _RATE_PERIOD_SECONDS)
            if count > limit:
                wait = {"Retry-After": str(max(1, math.ceil(seconds_left)))}
                raise HTTPException(429, f"This key is over its limit of {limit} requests a minute.", wait)


_ANSWER_SCHEMA = hashlib.sha256(repr(Answer.model_json_schema()).encode()).hexdigest()


def _describe(span: trace.Span, caller: Caller, answer: Answer) -> None:
    prediction = answer.prediction
    span.set_attributes(
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.response.id": prediction.id,
            "gen_ai.response.model": prediction.model,
            "gen_ai.usage.input_tokens": answer.prompt_tokens,
            "gen_ai.usage.output_tokens": answer.completion_tokens,
            "groundglass.app": caller.app,
            "groundglass.probe_version": prediction.probe_version or "",
            "groundglass.decision": prediction.decision,
        }
    )
    for name in ("consistency_probability", "mirage_score"):
        if (value := getattr(prediction, name)) is not None:
            result = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}
            span.add_event("gen_ai.evaluation.result", result | {"gen_ai.response.id": prediction.id})
