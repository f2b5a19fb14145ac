"""One request's state while it is being answered."""

from concurrent.futures import Future

from groundglass.engine.attention import KeyValues
from groundglass.engine.hooks import Marks, Pool, Role
from groundglass.engine.request import Choice, Generation, Request


class Sequence:
    def __init__(self, request: Request, stop_tokens: list[int]) -> None:
        self.request = request
        self.future: Future[Generation] = Future()
        self.choices: list[Choice] = []
        self.draft_log_probabilities: list[float] = []
        self.pool = Pool(request.sites)
        # One more for the end-of-turn token that closes an answer which was cut off.
        self.capacity = len(request.prompt) + max(request.max_tokens, len(request.draft)) + 1
        self.cache = KeyValues(self.capacity)
        self.cached = 0
        self.position_shift = 0
        self._stop_tokens = stop_tokens

    @property
    def stopped(self) -> bool:
        return bool(self.choices) and self.choices[-1].token in self._stop_tokens

    @property
    def answered(self) -> bool:
        return self.stopped or len(self.choices) == self.request.max_tokens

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
        prompt = self.request.prompt
        if not self.choices:
            return prompt[self.request.prefix_length :] + self.request.draft[:-1]
        answer = [choice.token for choice in self.choices]
        if self.answered:
            # A token has no hidden state until it is fed back, so spend that step only if a site needs it.
            if Role.END in self.pool.roles:
                answer += [] if self.stopped else self._stop_tokens[:1]
            elif self.stopped or not self.pool.roles & {Role.ANSWER, Role.LAST_ANSWER}:
                return []
        return answer[self.cached - len(prompt) :]

    def marks(self, tokens: list[int]) -> Marks:
        if not self.pool.sites:
            return []
        if not self.choices:
            return [(len(tokens) - 1, Role.LAST_PROMPT)]
        return [
            (at, role)
            for at, token in enumerate(tokens)
            for role in ((Role.END,) if token in self._stop_tokens else (Role.ANSWER, Role.LAST_ANSWER))
        ]

    def expected(self) -> list[int]:
        """One token for each prediction that the next step makes: the draft's, or a filler."""
        if self.answered:
            return []
        return self.request.draft if self.request.draft and not self.choices else [0]

    def advance(self, predictions: list[Choice], expected_log_probabilities: list[float]) -> None:
        """Take one step's predictions, up to the first that contradicts the draft."""
        if self.answered:
            self.cached += len(self.next_tokens())
            return
        if self.request.draft and not self.choices:
            self.draft_log_probabilities = expected_log_probabilities
        for choice, expected in zip(predictions, self.expected(), strict=True):
            self.choices.append(choice)
            if self.answered or choice.token != expected:
                break
        self.cached = len(self.request.prompt) + len(self.choices) - 1
