"""One request's state while it is being answered."""

from concurrent.futures import Future

from groundglass.engine.guessing import repetition
from groundglass.engine.hooks import Marks, Pool, Role
from groundglass.engine.request import FILLER, Choice, Generation, Request
from groundglass.engine.slots import Slots


class Sequence:
    def __init__(self, request: Request, stop_tokens: list[int]) -> None:
        self.request = request
        self.future: Future[Generation] = Future()
        self.choices: list[Choice] = []
        self.draft_log_probabilities: list[float] = []
        self.pool = Pool(request.sites)
        # One more for the end-of-turn token that closes an answer which was cut off.
        self.capacity = len(request.prompt) + max(request.max_tokens, len(request.draft)) + 1
        self.slots: Slots | None = None
        self.cached = 0
        self.position_shift = 0
        self.halted = False
        self._stop_tokens = stop_tokens
        self._guess = request.guess

    @property
    def stopped(self) -> bool:
        return bool(self.choices) and self.choices[-1].token in self._stop_tokens

    @property
    def answered(self) -> bool:
        return self.stopped or self.halted or len(self.choices) == self.request.max_tokens

    @property
    def finished(self) -> bool:
        return self.answered and not self.next_tokens()

    @property
    def cancelled(self) -> bool:
        return self.future.cancelled()

    @property
    def prefill_tokens(self) -> int:
        view = self.request.view
        shared = self.request.prefix_length if view and view.prefix else 0
        return len(self.request.prompt) - shared + len(self.request.draft)

    @property
    def start(self) -> int:
        """How many tokens precede the next ones."""
        return self.cached or self.request.prefix_length

    def next_tokens(self) -> list[int]:
        return self._known_tokens() + self.expected()[:-1]

    def expected(self) -> list[int]:
        """One token for each prediction that the next step makes. All but the last are fed in on trust."""
        if self.answered:
            return []
        return [*self._guess, FILLER] if self.choices else self.request.draft or [FILLER]

    def marks(self, trusted: int | None = None) -> Marks:
        """The roles of the next tokens, if only the first `trusted` of the expected ones turn out right."""
        if not self.pool.sites:
            return []
        known, tokens = len(self._known_tokens()), self.next_tokens()
        kept = len(tokens) if trusted is None else known + trusted
        marks = [] if self.choices else [(known - 1, Role.LAST_PROMPT)]
        answer = [at for at in range(0 if self.choices else known, len(tokens)) if tokens[at] not in self._stop_tokens]
        last = max((at for at in answer if at < kept), default=None)
        for at in answer:
            marks += [
                (at, Role.ANSWER if at < kept else Role.NONE),
                (at, Role.LAST_ANSWER if at == last else Role.NONE),
            ]
        if self.answered and tokens[-1] in self._stop_tokens:
            marks.append((len(tokens) - 1, Role.END))
        return marks

    def accepted(self, predictions: list[Choice]) -> list[Choice]:
        """Of one step's predictions, those up to the first that ends the answer or was not expected."""
        if self.request.forced:
            return [choice._replace(token=token) for choice, token in zip(predictions, self.expected(), strict=True)]
        room = self.request.max_tokens - len(self.choices)
        for count, (choice, expected) in enumerate(zip(predictions, self.expected(), strict=True), start=1):
            if choice.token != expected or choice.token in self._stop_tokens or count == room:
                return predictions[:count]
        return predictions

    def advance(self, accepted: list[Choice], expected_log_probabilities: list[float]) -> None:
        if self.answered:
            self.cached += len(self.next_tokens())
            return
        if self.request.draft and not self.choices:
            self.draft_log_probabilities = expected_log_probabilities
        self.choices += accepted
        self.cached = len(self.request.prompt) + len(self.choices) - 1
        if self.request.guess_repetitions and not self.request.guess:
            self._guess = repetition([choice.token for choice in self.choices])

    def _known_tokens(self) -> list[int]:
        """Those of the prompt and the answer that the model has not been fed."""
        prompt = self.request.prompt
        if not self.choices:
            return prompt[self.request.prefix_length :]
        answer = [choice.token for choice in self.choices]
        if self.answered:
            # A token has no hidden state until it is fed back, so spend that step only if a site needs it.
            if Role.END in self.pool.roles:
                answer += [] if self.stopped else self._stop_tokens[:1]
            elif self.stopped or not self.pool.roles & {Role.ANSWER, Role.LAST_ANSWER}:
                return []
        return answer[self.cached - len(prompt) :]
