"""The audits' findings as gauges. A figure that the audits cannot give has no series."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from groundglass.probes.metrics import Figure
from groundglass.records.audits import Audit
from groundglass.records.findings import findings_of

_GAUGES = {
    "rate": ("The share of an app's audits with the label.", ("app", "label", "bound")),
    "auroc": ("The serving probes' AUROC on their audits.", ("score", "bound")),
    "calibration_error": ("The serving probes' calibration error on their audits.", ("score",)),
    "accepted_inconsistent": ("The inconsistent share of what the serving probes accept.", ("bound",)),
    "window": ("The audits that the serving probes are measured on.", ()),
    "stated_risk": ("GROUNDGLASS_RISK.", ()),
}


class AuditMetrics(Collector):
    def __init__(self, risk: float) -> None:
        self._risk = risk
        self.update([], None)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return iter(self._families.values())

    def update(self, audits: list[Audit], probe_version: str | None) -> None:
        families = {
            name: GaugeMetricFamily(f"groundglass_audit_{name}", description, labels=labels)
            for name, (description, labels) in _GAUGES.items()
        }

        def add(name: str, figure: Figure, *labels: str) -> None:
            if figure.value is not None and figure.interval:
                for bound, value in zip(("estimate", "low", "high"), (figure.value, *figure.interval), strict=True):
                    families[name].add_metric([*labels, bound], value)

        for app in sorted({audit.app for audit in audits}):
            found = findings_of([audit for audit in audits if audit.app == app])
            add("rate", found.inconsistency.rate, app, "inconsistent")
            add("rate", found.mirage.rate, app, "mirage")
        found = findings_of([audit for audit in audits if probe_version and audit.probe_version == probe_version])
        for score, finding in (("consistency", found.inconsistency), ("mirage", found.mirage)):
            add("auroc", finding.auroc, score)
            if finding.calibration_error is not None:
                families["calibration_error"].add_metric([score], finding.calibration_error)
        add("accepted_inconsistent", found.accepted_inconsistent)
        families["window"].add_metric([], found.audits)
        families["stated_risk"].add_metric([], self._risk)
        self._families = families
