"""Prometheus counters. They start at zero, so that the first event has a rate."""

from prometheus_client import CollectorRegistry, Counter, ProcessCollector

from groundglass.prediction import Prediction


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._predictions = self._counter("predictions", "Answers returned.")
        self._low_consistency = self._counter("low_consistency", "Answers with a consistency probability under 0.5.")
        self._mirages = self._counter("mirage", "Answers with a mirage score over 0.5.")

    def observe(self, prediction: Prediction) -> None:
        self._predictions.inc()
        if prediction.consistency_probability < 0.5:
            self._low_consistency.inc()
        if prediction.mirage_score > 0.5:
            self._mirages.inc()

    def _counter(self, name: str, description: str) -> Counter:
        return Counter(name, description, namespace="groundglass", registry=self.registry)
