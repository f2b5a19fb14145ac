"""Prometheus metrics. Each series starts at zero for every app, so that its first event has a rate."""

from collections.abc import Callable, Iterable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from groundglass.prediction import UNFAMILIAR, Departure, Prediction, is_low_consistency, is_mirage

STAGES = ("prepare", "generate", "verify", "score", "store", "total")
OUTCOMES = ("answered", "refused", "rate_limited", "overloaded", "abandoned", "failed")
AUDIT_OUTCOMES = ("finished", "dropped", "failed")

_SCORE_BUCKETS = [tenth / 10 for tenth in range(1, 11)]
_SECOND_BUCKETS = (0.002, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 30, 60, 120, 300)


class Metrics:
    def __init__(self, apps: Iterable[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._predictions = self._counter("predictions", "Answers returned.")
        self._low_consistency = self._counter("low_consistency", "Answers with a consistency probability under 0.5.")
        self._mirages = self._counter("mirage", "Answers with a mirage score over 0.5.")
        self._out_of_distribution = self._counter("out_of_distribution", "Answers with in_distribution false.")
        self._unfamiliar = self._counter("unfamiliar", "Answers whose image or question is unlike the training data.")
        self._accepted = self._counter("accepted", "Answers with the decision accept.")
        self._audits = self._counter("audits", "Requests drawn for an audit, by how it ended.", "outcome")
        self._cache_hits = self._counter("cache_hits", "Answers from the result cache.")
        self._reasons = self._counter("reasons", "Reasons given for in_distribution false.", "reason")
        self._requests = self._counter("requests", "Requests for an answer, by how they ended.", "outcome")
        self._consistency = self._histogram("consistency_probability", "Consistency probabilities.", _SCORE_BUCKETS)
        self._mirage = self._histogram("mirage_score", "Mirage scores.", _SCORE_BUCKETS)
        self._seconds = self._histogram("stage_seconds", "Time by stage of an answer.", _SECOND_BUCKETS, "stage")
        self.probes = Info("groundglass_probes", "The bundle that serves.", registry=self.registry)

        counters = (
            self._predictions,
            self._low_consistency,
            self._mirages,
            self._out_of_distribution,
            self._unfamiliar,
            self._accepted,
        )
        for app in apps:
            for plain in (*counters, self._cache_hits, self._consistency, self._mirage):
                plain.labels(app)
            for split, values in (
                (self._reasons, get_args(Departure)),
                (self._audits, AUDIT_OUTCOMES),
                (self._requests, OUTCOMES),
                (self._seconds, STAGES),
            ):
                for value in values:
                    split.labels(app, value)

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        Gauge(name, description, namespace="groundglass", registry=self.registry).set_function(read)

    def count_request(self, app: str, outcome: str) -> None:
        self._requests.labels(app, outcome).inc()

    def count_audit(self, app: str, outcome: str) -> None:
        self._audits.labels(app, outcome).inc()

    def observe(self, app: str, prediction: Prediction, cached: bool, storing_seconds: float) -> None:
        for counter, holds in (
            (self._predictions, True),
            (self._low_consistency, is_low_consistency(prediction.consistency_probability)),
            (self._mirages, is_mirage(prediction.mirage_score)),
            (self._out_of_distribution, not prediction.in_distribution),
            (self._unfamiliar, not UNFAMILIAR.isdisjoint(prediction.reasons)),
            (self._accepted, prediction.decision == "accept"),
            (self._cache_hits, cached),
        ):
            counter.labels(app).inc(holds)
        for reason in set(prediction.reasons).intersection(get_args(Departure)):
            self._reasons.labels(app, reason).inc()
        if prediction.consistency_probability is not None and prediction.mirage_score is not None:
            self._consistency.labels(app).observe(prediction.consistency_probability)
            self._mirage.labels(app).observe(prediction.mirage_score)
        seconds = {stage: spent / 1000 for stage, spent in prediction.timings_ms.items()}
        for stage, spent in (seconds | {"store": storing_seconds, "total": seconds["total"] + storing_seconds}).items():
            self._seconds.labels(app, stage).observe(spent)

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(name, description, ("app", *labels), "groundglass", registry=self.registry)

    def _histogram(self, name: str, description: str, buckets: Iterable[float], *labels: str) -> Histogram:
        return Histogram(name, description, ("app", *labels), "groundglass", registry=self.registry, buckets=[*buckets])
