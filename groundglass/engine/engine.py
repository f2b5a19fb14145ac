"""The engine: one thread that schedules, runs and collects, and sleeps when there is no work."""

import asyncio
import threading
import traceback
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace

from PIL import Image

from groundglass.conversation import Conversation, Decoding, Turn
from groundglass.engine.loading import load_family
from groundglass.engine.request import Generation, Request, Scene, View, Work
from groundglass.engine.runner import Runner
from groundglass.engine.scheduler import Budget, Scheduler
from groundglass.engine.sequence import Sequence
from groundglass.engine.sites import Site
from groundglass.engine.template import Template
from groundglass.errors import InputError
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question
from groundglass.settings import Settings
from groundglass.threads import in_daemon_thread


class Engine:
    """Generation with captured activations. Every method may be called from any thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # A thread keeps its OpenMP pool for life, and a second pool makes the engine's sleep between operations.
        self.family, self.checkpoint = in_daemon_thread(lambda: load_family(settings)).result()
        model = self.family.model
        config = model.config.get_text_config()
        stop = model.generation_config.eos_token_id
        self.template = Template(self.family.processor)
        self.device: str = model.get_input_embeddings().weight.device.type
        self.precision, self.backend = self.checkpoint.precision, self.checkpoint.backend
        self.layers: int = config.num_hidden_layers
        self.heads: int = config.num_attention_heads
        self.context: int = config.max_position_embeddings
        self._stop_tokens: list[int] = stop if isinstance(stop, list) else [stop]
        one_gpu = self.device == "cuda" and len({weight.device for weight in model.parameters()}) == 1
        self._runner = Runner(self.family, graphs=one_gpu and settings.cuda_graphs)
        attention = model.get_decoder().layers[0].self_attn
        keys_and_values = self.layers * (attention.k_proj.out_features + attention.v_proj.out_features)
        self._bytes_per_token: int = (keys_and_values + config.hidden_size) * self._runner.activation_dtype.itemsize
        self._scheduler = Scheduler[Sequence](Budget())
        self._lock = threading.Lock()
        # While a step of background work runs. Setting it abandons that step.
        self._give_way: threading.Event | None = None
        self._worker = ThreadPoolExecutor(1, "groundglass-engine")

    @property
    def resolved_settings(self) -> Settings:
        """For another process that must give the same answers, whatever `auto` would mean there."""
        resolved = {"precision": self.precision, "backend": self.backend, "revision": self.checkpoint.revision}
        return self.settings.model_copy(update=resolved)

    def view(self, image: Image.Image) -> View:
        prepared = self.family.prepare(image)
        pixels = sum(tensor.nbytes for tensor in prepared.inputs.values())
        prefix = self._bytes_per_token * len(self.template.encode([Turn.asking("", 1)], [prepared.placeholder]))
        return View(prepared.placeholder, prepared.size, max(pixels, prefix), prepared.inputs)

    def ask(
        self,
        view: View | Scene | None,
        question: Question,
        max_tokens: int | None = None,
        sites: Iterable[Site] = (),
        draft: Iterable[int] = (),
    ) -> Request:
        """Build a request for one question, ready to submit. Without a view, the model is asked blind."""
        views = view.views if view else []
        decoding = Decoding(max_tokens or DEFAULT_MAX_TOKENS[question.style])
        return replace(self.converse(Conversation.of(question, len(views)), views, decoding, sites), draft=list(draft))

    def force(
        self, view: View | Scene | None, question: Question, answer: list[int], sites: Iterable[Site] = ()
    ) -> Request:
        """A request that reads the given answer in one pass, and decodes nothing."""
        return replace(self.ask(view, question, len(answer), sites, answer), forced=True)

    def converse(
        self,
        conversation: Conversation,
        views: list[View],
        decoding: Decoding,
        sites: Iterable[Site] = (),
        at_most: int = DEFAULT_MAX_TOKENS["free"],
    ) -> Request:
        """Without `max_tokens`, the answer may have `at_most` tokens, or as many as the context has room for."""
        turns, family = conversation.turns, self.family
        prompt = self.template.encode(turns, [view.placeholder for view in views])
        max_tokens = decoding.max_tokens or max(1, min(at_most, self.context - len(prompt)))
        if len(prompt) + max_tokens > self.context:
            raise InputError(
                f"The prompt has {len(prompt)} tokens and the answer up to {max_tokens}, "
                f"but the model's context is limited to {self.context}. Shorten the question."
            )
        prefix_length = len(prompt) - prompt[::-1].index(family.image_token) + family.closing_tokens if views else 0
        # A view keeps only the prefix that every request can share, which is what its size allows for.
        shown = views[0] if len(views) == 1 and turns[0].parts[0] is None else Scene(views) if views else None
        request = Request(prompt, shown, prefix_length, max_tokens, tuple(sites), decoding=decoding)
        # On a CPU a step costs little more for a few tokens than for one. A CUDA graph takes just one.
        if self.device != "cpu":
            return request
        guess = self.template.tokens(conversation.question.likely_punctuation)
        # Tokens accepted past a stop string would be scored as part of the answer.
        return replace(request, guess=guess, guess_repetitions=not decoding.stop)

    def submit(self, requests: Iterable[Request], background: bool = False) -> list[Future[Generation]]:
        """Queue requests together, so that an idle engine always batches them the same way.

        Cancelling a future stops its request at the next step. Background requests give way to all others, mid-step.
        """
        sequences = [Sequence(request, self._stop_tokens) for request in requests]
        with self._lock:
            self._scheduler.add(sequences, background)
            if self._give_way and sequences and not background:
                self._give_way.set()
                self.family.interrupt()
        self._worker.submit(self._run_until_idle)
        return [sequence.future for sequence in sequences]

    def generate(self, requests: Iterable[Request], background: bool = False) -> list[Generation]:
        futures = self.submit(requests, background)
        try:
            return [future.result() for future in futures]
        finally:
            # After Ctrl-C or a failure, nobody waits for the rest.
            for future in futures:
                future.cancel()

    def run[T](self, work: Work[T]) -> T:
        step = _advance(work, None).result()
        while not isinstance(step, StopIteration):
            step = _advance(work, self.generate(step)).result()
        result: T = step.value
        return result

    async def run_async[T](self, work: Work[T], background: bool = False) -> T:
        """Cancelling it stops the model's work."""
        step = await asyncio.wrap_future(_advance(work, None))
        while not isinstance(step, StopIteration):
            generations = await asyncio.gather(*map(asyncio.wrap_future, self.submit(step, background)))
            step = await asyncio.wrap_future(_advance(work, generations))
        result: T = step.value
        return result

    def _run_until_idle(self) -> None:
        while True:
            with self._lock:
                batch = self._scheduler.schedule()
                self._give_way = threading.Event() if batch and self._scheduler.is_background(batch[0]) else None
            if not batch:
                return
            with self._runner.giving_way(self._give_way) if self._give_way else nullcontext():
                self._step(batch)

    def _step(self, batch: list[Sequence]) -> None:
        try:
            self._runner.step(batch)
        except Exception as error:
            # The frames hold the step's tensors, which a retry after running out of memory needs freed.
            traceback.clear_frames(error.__traceback__)
            if self._give_way and self._give_way.is_set():
                return
            if len(batch) == 1:
                self._retire(batch[0], error)
                return
            for sequence in batch:
                self._step([sequence])
        else:
            for sequence in batch:
                self._review(sequence)

    def _review(self, sequence: Sequence) -> None:
        try:
            sequence.halted = bool(sequence.request.watch and sequence.request.watch(sequence.choices))
        except Exception as error:
            self._retire(sequence, error)
        else:
            if sequence.finished:
                self._retire(sequence)

    def _retire(self, sequence: Sequence, error: Exception | None = None) -> None:
        with self._lock:
            self._scheduler.retire(sequence)
        try:
            outcome = error or self._collect(sequence)
        except Exception as failure:
            outcome = failure
        # The caller may have cancelled during the step.
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                sequence.future.set_exception(outcome)
            else:
                sequence.future.set_result(outcome)

    def _collect(self, sequence: Sequence) -> Generation:
        return Generation(
            self.template.pieces([choice.token for choice in sequence.choices]),
            sequence.choices,
            "stop" if sequence.stopped else "length",
            sequence.pool.read(self.heads),
            sequence.draft_log_probabilities,
        )


def _advance[T](work: Work[T], generations: list[Generation] | None) -> Future[list[Request] | StopIteration]:
    """On a thread that ends with it: an OpenMP pool that it left behind would slow every later step by a fifth."""

    def resume() -> list[Request] | StopIteration:
        try:
            return next(work) if generations is None else work.send(generations)
        except StopIteration as end:
            # A future cannot raise it.
            return end

    # Not `in_daemon_thread`: the program must not exit while PyTorch is running on it.
    thread = ThreadPoolExecutor(1, "groundglass-work")
    step = thread.submit(resume)
    thread.shutdown(wait=False)
    return step
