"""The one path from a request to a scored answer."""

import asyncio
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from time import perf_counter
from typing import NamedTuple

from groundglass.answers import chosen_option
from groundglass.conversation import Job
from groundglass.decision import consistency_threshold, doubts
from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation, Request, Work
from groundglass.engine.views import ViewCache
from groundglass.errors import InputError
from groundglass.examination import Served
from groundglass.images import ImageSource, decode_image
from groundglass.images.perturbations import Original, Strengths
from groundglass.meaning import Judge
from groundglass.prediction import Answer, Prediction, SeenImage, Verify, in_milliseconds
from groundglass.probes.bundle import Bundle
from groundglass.probes.features import extract_features
from groundglass.probes.scores import Reading
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question, Style
from groundglass.settings import Settings
from groundglass.streaming import Listener, Writer
from groundglass.verification import Verified, Verifying


@dataclass(frozen=True)
class Prepared:
    """A job that has passed every check. It holds no image at full size."""

    job: Job
    request: Request
    # The one whose sites the request captures, even if another serves by the time it is answered.
    bundle: Bundle | None
    seen: list[SeenImage]
    digests: list[str]
    # Where the settings ask to keep images, or the job is audited.
    pngs: list[bytes]
    # Where the job is verified.
    originals: list[Original]
    # Equal for jobs that must get the same answer and scores.
    fingerprint: str
    started: float
    ready: float


class _Read(NamedTuple):
    """An answer, and what the probes make of its one pass."""

    generation: Generation
    # None without probes or without an image.
    reading: Reading | None
    generated: float
    scoring_seconds: float


class Monitor:
    """Answers questions about images and scores each answer. Concurrent calls are batched."""

    def __init__(self, settings: Settings | None = None, bundle: Bundle | None = None) -> None:
        self.settings = settings or Settings()
        self.engine = Engine(self.settings)
        self.store, self.target = Store(self.settings.store_dir), Target.of(self.engine)
        self.bundle = bundle or self._serving_bundle()
        self.judge = Judge(self.settings.judge_model)
        self.views = ViewCache(self.engine, self.settings.image_cache_mb * 2**20)
        # Few, because decoding an image at the size limit takes over a gigabyte.
        self.decoders = ThreadPoolExecutor(2, "groundglass-decode")

    @property
    def probe_version(self) -> str | None:
        return _version(self.bundle)

    @property
    def identity(self) -> tuple[object, ...]:
        """All that a reply depends on, beside the request and the probes."""
        settings, engine = self.settings, self.engine
        deciding = (settings.judge_model, settings.risk, settings.risk_confidence)
        return settings.model, self.target.key, engine.precision, engine.backend, *deciding

    def predict(
        self,
        image: ImageSource,
        question: str,
        *,
        options: Sequence[str] = (),
        style: Style = "short",
        max_tokens: int | None = None,
        verify: Verify = "none",
    ) -> Prediction:
        """Answer one question. `image` is a local path, a file's bytes or a Pillow image.

        Raises `InputError` if the image or the text cannot be used.
        """
        job = Job.of(image, Question.parse(question, options, style), max_tokens, verify)
        [prediction] = self.answer_all([self.prepare_now(job)])
        return prediction

    async def predict_async(
        self,
        image: ImageSource,
        question: str,
        *,
        options: Sequence[str] = (),
        style: Style = "short",
        max_tokens: int | None = None,
        verify: Verify = "none",
    ) -> Prediction:
        """`predict` without blocking the event loop. Cancelling it stops the model's work."""
        job = Job.of(image, Question.parse(question, options, style), max_tokens, verify)
        return (await self.answer(await self.prepare(job))).prediction

    async def prepare(self, job: Job) -> Prepared:
        return await asyncio.wrap_future(self.decoders.submit(self.prepare_now, job))

    async def answer(self, prepared: Prepared, listener: Listener | None = None) -> Answer:
        writer = Writer(self.engine.template, prepared.job.decoding.stop, listener)
        [future] = self.engine.submit([replace(prepared.request, watch=writer.add)])
        read = self._read(prepared, await asyncio.wrap_future(future), perf_counter())
        work = self._verifying(prepared, read)
        return self._conclude(prepared, read, writer, await self.engine.run_async(work) if work else None)

    def answer_all(self, jobs: Sequence[Prepared]) -> list[Prediction]:
        """In one batch, so that the same jobs always get the same scores."""
        generations, generated = self.engine.generate(prepared.request for prepared in jobs), perf_counter()
        predictions = []
        for prepared, generation in zip(jobs, generations, strict=True):
            read = self._read(prepared, generation, generated)
            work, writer = self._verifying(prepared, read), Writer(self.engine.template, ())
            answer = self._conclude(prepared, read, writer, self.engine.run(work) if work else None)
            predictions.append(answer.prediction)
        return predictions

    def reload_probes(self) -> None:
        """Take up the bundle that the store now names. If that raises `BundleError`, the present one stays."""
        if self.store.serving_versions().get(self.target.key) != self.probe_version:
            self.bundle = self._serving_bundle()

    def prepare_now(self, job: Job) -> Prepared:
        started, conversation, engine = perf_counter(), job.conversation, self.engine
        cap, asked = self.settings.max_tokens, job.decoding.max_tokens
        # Chat clients ask for thousands of tokens out of habit. An answer that the cap cuts off says so.
        limit = max(cap, engine.context) if job.chat else cap
        if asked is not None and not 1 <= asked <= limit:
            raise InputError(f"max_tokens must be from 1 to {limit}, not {asked}.")
        decoding = replace(job.decoding, max_tokens=asked and min(asked, cap))
        usual = cap if job.chat else min(cap, DEFAULT_MAX_TOKENS[conversation.question.style])
        views, seen, digests, pngs, originals = [], [], [], [], []
        for picture in map(decode_image, job.images):
            views.append(view := self.views.get(picture))
            seen.append(SeenImage(width=view.size[0], height=view.size[1], frames=picture.frames))
            digests.append(picture.digest)
            pngs += [picture.to_png()] if job.audited or self.settings.records == "images" else []
            originals += [Original.of(picture, Strengths(), view.size)] if job.verify != "none" else []
        bundle = self.bundle
        sites = bundle.probes.sites if views and bundle else ()
        request = engine.converse(conversation, views, decoding, sites, at_most=usual)
        work = (conversation, digests, seen, decoding, request.max_tokens, job.chat, job.verify)
        fingerprint = hashlib.sha256(ascii((self.identity, _version(bundle), work)).encode()).hexdigest()
        job = replace(job, images=())
        return Prepared(job, request, bundle, seen, digests, pngs, originals, fingerprint, started, perf_counter())

    def _serving_bundle(self) -> Bundle | None:
        return (self.store.load_serving if self.settings.require_probes else self.store.serving)(self.target)

    def _read(self, prepared: Prepared, generation: Generation, generated: float) -> _Read:
        started, reading = perf_counter(), None
        if prepared.bundle and prepared.seen:
            reading = prepared.bundle.probes.read(extract_features(prepared.job.conversation.question, generation))
        return _Read(generation, reading, generated, perf_counter() - started)

    def _verifying(self, prepared: Prepared, read: _Read) -> Work[Verified] | None:
        if (mode := prepared.job.verify) == "none":
            return None
        served = Served(prepared.job.conversation.question, prepared.request, read.generation)
        verifier = prepared.bundle.probes.verifier if prepared.bundle else None
        return Verifying(self.engine, self.judge, prepared.originals, served).run(mode, verifier, read.reading)

    def _conclude(self, prepared: Prepared, read: _Read, writer: Writer, verified: Verified | None) -> Answer:
        concluding, job, (generation, reading, generated, scoring) = perf_counter(), prepared.job, read
        question, probes = job.conversation.question, prepared.bundle.probes if prepared.bundle else None
        writer.add(generation.choices)
        writer.close()
        departures = job.conversation.departures
        if job.decoding.temperature:
            departures.append("sampled")
        consistency = mirage = verification = None
        if not probes:
            departures.append("no_probes")
        elif reading:
            consistency, mirage = reading.consistency, reading.mirage
            departures += reading.departures
        if verified:
            consistency, mirage, verification = verified
        finish_reason = "stop" if writer.stopped else generation.finish_reason
        least = consistency_threshold(probes, verification, self.settings)
        reasons = departures + doubts(consistency, mirage, least, cut_off=finish_reason == "length")
        ended = perf_counter()
        seconds = {"prepare": prepared.ready - prepared.started, "generate": generated - prepared.ready}
        seconds |= {"verify": concluding - generated - scoring} if verified else {}
        seconds |= {"score": scoring + ended - concluding, "total": ended - prepared.started}
        prediction = Prediction(
            id=job.id,
            answer=chosen_option(writer.text, () if job.chat else question.options) or writer.text,
            consistency_probability=consistency,
            mirage_score=mirage,
            decision="review" if reasons else "accept",
            in_distribution=not departures,
            reasons=reasons,
            verification=verification,
            finish_reason=finish_reason,
            image=prepared.seen[0] if prepared.seen else None,
            model=self.settings.model,
            probe_version=_version(prepared.bundle),
            timings_ms=in_milliseconds(seconds),
        )
        usage = {"prompt_tokens": len(prepared.request.prompt), "completion_tokens": len(generation.choices)}
        return Answer(prediction=prediction, tokens=writer.tokens, **usage)


def _version(bundle: Bundle | None) -> str | None:
    return bundle.manifest.version if bundle else None
