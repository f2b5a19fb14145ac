"""The one path from a request to a scored answer."""

import asyncio
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter

from groundglass.answers import chosen_option
from groundglass.engine.engine import Engine
from groundglass.engine.request import Generation, Request
from groundglass.engine.views import ViewCache
from groundglass.errors import InputError
from groundglass.images import ImageSource, decode_image
from groundglass.prediction import Prediction, SeenImage
from groundglass.probes.features import extract_features, sites_of
from groundglass.probes.store import Store
from groundglass.probes.target import Target
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question, Style
from groundglass.settings import Settings


@dataclass(frozen=True)
class _Prepared:
    question: Question
    request: Request
    image: SeenImage
    started: float
    ready: float


class Monitor:
    """Answers questions about images and scores each answer. Concurrent calls are batched."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.engine = Engine(self.settings)
        self.bundle = Store(self.settings.store_dir).load_serving(Target.of(self.engine))
        self._sites = sites_of(self.bundle.probes.feature_names)
        self._views = ViewCache(self.engine, self.settings.image_cache_mb * 2**20)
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
        prepared = self._prepare(image, Question.parse(question, options, style), max_tokens)
        [generation] = self.engine.generate([prepared.request])
        return self._score(prepared, generation)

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
        parsed = Question.parse(question, options, style)
        prepared = await asyncio.wrap_future(self._decoders.submit(self._prepare, image, parsed, max_tokens))
        [future] = self.engine.submit([prepared.request])
        return self._score(prepared, await asyncio.wrap_future(future))

    def _prepare(self, image: ImageSource, question: Question, max_tokens: int | None) -> _Prepared:
        started = perf_counter()
        cap = self.settings.max_tokens
        if max_tokens is None:
            max_tokens = min(DEFAULT_MAX_TOKENS[question.style], cap)
        if not 1 <= max_tokens <= cap:
            raise InputError(f"max_tokens must be from 1 to {cap}, not {max_tokens}.")
        picture = decode_image(image)
        view = self._views.get(picture)
        request = self.engine.ask(view, question, max_tokens, self._sites)
        seen = SeenImage(width=view.size[0], height=view.size[1], frames=picture.frames)
        return _Prepared(question, request, seen, started, perf_counter())

    def _score(self, prepared: _Prepared, generation: Generation) -> Prediction:
        generated = perf_counter()
        features = extract_features(prepared.question, generation)
        scores = self.bundle.probes.score(features)
        reasons = [reason for reason, holds in self.bundle.probes.familiarity.departures(features).items() if holds]
        scored = perf_counter()
        seconds = {
            "prepare": prepared.ready - prepared.started,
            "generate": generated - prepared.ready,
            "score": scored - generated,
            "total": scored - prepared.started,
        }
        return Prediction(
            id=str(uuid.uuid4()),
            answer=chosen_option(generation.text, prepared.question.options) or generation.text,
            consistency_probability=float(scores.consistency),
            mirage_score=float(scores.mirage),
            in_distribution=not reasons,
            reasons=reasons,
            finish_reason=generation.finish_reason,
            image=prepared.image,
            model=self.settings.model,
            probe_version=self.bundle.manifest.version,
            timings_ms={stage: round(1000 * spent, 1) for stage, spent in seconds.items()},
        )
