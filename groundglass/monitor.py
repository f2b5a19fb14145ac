"""The one path from a request to a scored answer."""

import asyncio
import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from time import perf_counter

from groundglass.answers import chosen_option
from groundglass.conversation import Job
from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation, Request
from groundglass.engine.views import ViewCache
from groundglass.errors import InputError
from groundglass.images import ImageSource, decode_image
from groundglass.prediction import Answer, Prediction, SeenImage
from groundglass.probes.bundle import Bundle
from groundglass.probes.features import extract_features, sites_of
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question, Style
from groundglass.settings import Settings
from groundglass.streaming import Listener, Writer


@dataclass(frozen=True)
class Prepared:
    """A job that has passed every check. It holds no image at full size."""

    job: Job
    request: Request
    # The one whose sites the request captures, even if another serves by the time it is answered.
    bundle: Bundle
    seen: list[SeenImage]
    digests: list[str]
    # As PNG, where the settings ask to keep images.
    kept_images: list[bytes]
    # Equal for jobs that must get the same answer and scores.
    fingerprint: str
    started: float
    ready: float


class Monitor:
    """Answers questions about images and scores each answer. Concurrent calls are batched."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.engine = Engine(self.settings)
        self.store, self.target = Store(self.settings.store_dir), Target.of(self.engine)
        self.bundle = self.store.load_serving(self.target)
        self.views = ViewCache(self.engine, self.settings.image_cache_mb * 2**20)
        # Few, because decoding an image at the size limit takes over a gigabyte.
        self._decoders = ThreadPoolExecutor(2, "groundglass-decode")

    def predict(
        self,
        image: ImageSource,
        question: str,
        *,
        options: Sequence[str] = (),
        style: Style = "short",
        max_tokens: int | None = None,
    ) -> Prediction:
        """Answer one question. `image` is a local path, a file's bytes or a Pillow image.

        Raises `InputError` if the image or the text cannot be used.
        """
        prepared = self._prepare(Job.of(image, Question.parse(question, options, style), max_tokens))
        [generation] = self.engine.generate([prepared.request])
        return self._score(prepared, generation, Writer(self.engine.template, ())).prediction

    async def predict_async(
        self,
        image: ImageSource,
        question: str,
        *,
        options: Sequence[str] = (),
        style: Style = "short",
        max_tokens: int | None = None,
    ) -> Prediction:
        """`predict` without blocking the event loop. Cancelling it stops the model's work."""
        job = Job.of(image, Question.parse(question, options, style), max_tokens)
        return (await self.answer(await self.prepare(job))).prediction

    async def prepare(self, job: Job) -> Prepared:
        return await asyncio.wrap_future(self._decoders.submit(self._prepare, job))

    async def answer(self, prepared: Prepared, listener: Listener | None = None) -> Answer:
        writer = Writer(self.engine.template, prepared.job.decoding.stop, listener)
        [future] = self.engine.submit([replace(prepared.request, watch=writer.add)])
        return self._score(prepared, await asyncio.wrap_future(future), writer)

    def reload_probes(self) -> None:
        """Take up the bundle that the store now names. If that raises `BundleError`, the present one stays."""
        if self.store.serving_versions().get(self.target.key) != self.bundle.manifest.version:
            self.bundle = self.store.load_serving(self.target)

    def _prepare(self, job: Job) -> Prepared:
        started, conversation, engine = perf_counter(), job.conversation, self.engine
        cap, asked = self.settings.max_tokens, job.decoding.max_tokens
        # Chat clients ask for thousands of tokens out of habit. An answer that the cap cuts off says so.
        limit = max(cap, engine.context) if job.chat else cap
        if asked is not None and not 1 <= asked <= limit:
            raise InputError(f"max_tokens must be from 1 to {limit}, not {asked}.")
        decoding = replace(job.decoding, max_tokens=asked and min(asked, cap))
        usual = cap if job.chat else min(cap, DEFAULT_MAX_TOKENS[conversation.question.style])
        views, seen, digests, kept = [], [], [], []
        for picture in map(decode_image, job.images):
            views.append(view := self.views.get(picture))
            seen.append(SeenImage(width=view.size[0], height=view.size[1], frames=picture.frames))
            digests.append(picture.digest)
            kept += [picture.to_png()] if self.settings.records == "images" else []
        bundle = self.bundle
        sites = sites_of(bundle.probes.feature_names) if views else ()
        request = engine.converse(conversation, views, decoding, sites, at_most=usual)
        model = (self.settings.model, self.target.key, engine.precision, engine.backend, bundle.manifest.version)
        work = (conversation, digests, seen, decoding, request.max_tokens, job.chat)
        fingerprint = hashlib.sha256(ascii((model, work)).encode()).hexdigest()
        job = replace(job, images=())
        return Prepared(job, request, bundle, seen, digests, kept, fingerprint, started, perf_counter())

    def _score(self, prepared: Prepared, generation: Generation, writer: Writer) -> Answer:
        generated, job, probes = perf_counter(), prepared.job, prepared.bundle.probes
        question = job.conversation.question
        writer.add(generation.choices)
        writer.close()
        reasons = job.conversation.departures
        if job.decoding.temperature:
            reasons.append("sampled")
        consistency = mirage = None
        if prepared.seen:
            features = extract_features(question, generation)
            consistency, mirage = map(float, probes.score(features))
            reasons += [reason for reason, holds in probes.familiarity.departures(features).items() if holds]
        scored = perf_counter()
        seconds = {
            "prepare": prepared.ready - prepared.started,
            "generate": generated - prepared.ready,
            "score": scored - generated,
            "total": scored - prepared.started,
        }
        prediction = Prediction(
            id=job.id,
            answer=chosen_option(writer.text, () if job.chat else question.options) or writer.text,
            consistency_probability=consistency,
            mirage_score=mirage,
            in_distribution=not reasons,
            reasons=reasons,
            finish_reason="stop" if writer.stopped else generation.finish_reason,
            image=prepared.seen[0] if prepared.seen else None,
            model=self.settings.model,
            probe_version=prepared.bundle.manifest.version,
            timings_ms={stage: round(1000 * spent, 1) for stage, spent in seconds.items()},
        )
        usage = {"prompt_tokens": len(prepared.request.prompt), "completion_tokens": len(generation.choices)}
        return Answer(prediction=prediction, tokens=writer.tokens, **usage)
