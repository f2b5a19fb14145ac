"""Each recording rule and alert, defined once for Prometheus and Grafana."""

from typing import NamedTuple

# Fewer answers in a window than this say too little about a rate.
MIN_ANSWERS = 30
# A rate is degraded when it is over its app's baseline by this much, and by two standard errors more.
MARGIN = 0.15
# Probes are stale once this many audits show them past a limit. Fewer would give that error by chance.
MIN_AUDITS, LEAST_AUROC, GREATEST_CALIBRATION_ERROR = 100, 0.75, 0.15


class Timing(NamedTuple):
    evaluation: str = "30s"
    window: str = "15m"
    hold: str = "5m"
    baseline: str = "7d"


class Alert(NamedTuple):
    name: str
    # Gives a series for each thing that is wrong, and nothing otherwise.
    expression: str
    severity: str
    summary: str
    advice: str


class Rate(NamedTuple):
    name: str
    # Past this it is degraded, whatever the baseline.
    ceiling: float

    @property
    def share(self) -> str:
        return f"app:groundglass_{self.name}:share"

    @property
    def limit(self) -> str:
        return f"app:groundglass_{self.name}:limit"


LOW_CONSISTENCY, MIRAGE, UNFAMILIAR = Rate("low_consistency", 0.85), Rate("mirage", 0.6), Rate("unfamiliar", 0.5)
_SCORED = "app:groundglass_scored:increase"


def recording_rules(timing: Timing) -> dict[str, str]:
    """In the order in which they have to be evaluated."""
    rules = {_SCORED: f"sum by (app) (increase(groundglass_consistency_probability_count[{timing.window}]))"}
    for rate in (LOW_CONSISTENCY, MIRAGE, UNFAMILIAR):
        healthy, baseline = (f"app:groundglass_{rate.name}:{part}" for part in ("healthy", "baseline"))
        noise = f"2 * sqrt({baseline} * (1 - {baseline}) / ({_SCORED} >= {MIN_ANSWERS}))"
        flagged = f"sum by (app) (increase(groundglass_{rate.name}_total[{timing.window}]))"
        rules |= {
            # With no answers there is no share, rather than 0/0.
            rate.share: f"{flagged} / ({_SCORED} >= {MIN_ANSWERS})",
            # A window back, so that the onset of a degradation does not raise the bar that it is measured by.
            baseline: f"avg_over_time({healthy}[{timing.baseline}] offset {timing.window})",
            rate.limit: f"clamp_max({baseline} + {MARGIN} + {noise}, {rate.ceiling}) or {_SCORED} * 0 + {rate.ceiling}",
            # While an app is degraded or idle its baseline feeds on itself, and so never learns the degradation.
            healthy: f"({rate.share} <= {rate.limit}) or {baseline}",
        }
    return rules


def alerts(timing: Timing) -> list[Alert]:
    def requests(outcomes: str) -> str:
        return f'sum by (app) (increase(groundglass_requests_total{{outcome=~"{outcomes}"}}[{timing.window}]))'

    buckets = f'sum by (app, le) (rate(groundglass_stage_seconds_bucket{{stage="total"}}[{timing.window}]))'
    return [
        Alert(
            "GroundglassLowConsistency",
            f"{LOW_CONSISTENCY.share} > {LOW_CONSISTENCY.limit}",
            "warning",
            "More of {{ $labels.app }}'s answers than usual would not survive a harmless change to the image.",
            "List them with GET /predictions?low_consistency=true&app=NAME. Look for blurred, dark or shrunken "
            "images, a new kind of question, or a change of probe version. Have people check its answers meanwhile.",
        ),
        Alert(
            "GroundglassMirages",
            f"{MIRAGE.share} > {MIRAGE.limit}",
            "critical",
            "More of {{ $labels.app }}'s answers than usual do not rest on the image.",
            "List them with GET /predictions?mirage=true&app=NAME. One image hash in many records means a placeholder "
            "or a blank: check the camera and the upload. Otherwise look for questions that give their answer away.",
        ),
        Alert(
            "GroundglassOutOfDistribution",
            f"{UNFAMILIAR.share} > {UNFAMILIAR.limit}",
            "warning",
            "{{ $labels.app }} sends images or questions unlike those that the probes were trained on.",
            "Its scores are unmeasured. See the reasons with GET /predictions?in_distribution=false&app=NAME. If this "
            "traffic is here to stay, learn from its audits with python -m training.build.",
        ),
        Alert(
            "GroundglassProbesStale",
            f'(max by (score) (groundglass_audit_auroc{{bound="high"}}) < {LEAST_AUROC}'
            f" or max by (score) (groundglass_audit_calibration_error) > {GREATEST_CALIBRATION_ERROR}"
            ' or max(groundglass_audit_accepted_inconsistent{bound="low"}) > max(groundglass_audit_stated_risk))'
            f" and on () max(groundglass_audit_window) >= {MIN_AUDITS}",
            "warning",
            "The probes have gone stale: audits show that their scores are not true of this traffic.",
            "GET /audits and the console say how. Run python -m training.build, which learns from the audits and "
            "promotes the result if it is better. Until then, send verify=auto or have people check more answers.",
        ),
        Alert(
            "GroundglassErrors",
            f"({requests('failed|overloaded')} >= 5) / {requests('answered|failed|overloaded')} > 0.05",
            "critical",
            "Over 5% of {{ $labels.app }}'s requests fail or find the queue full.",
            "The outcomes panel says which. For a full queue or timeouts, add replicas or set GROUNDGLASS_RATE_LIMIT. "
            "For other failures, search the logs for level ERROR and follow the request id.",
        ),
        Alert(
            "GroundglassSlow",
            f"histogram_quantile(0.95, {buckets}) > 30 and on (app) {requests('answered')} >= {MIN_ANSWERS}",
            "warning",
            "One in twenty of {{ $labels.app }}'s answers takes over 30 seconds.",
            "The stages panel says where. With a deep queue, add replicas. If generate is slow without one, lower "
            "max_tokens or turn tiling off. If store is slow, look at the database.",
        ),
        Alert(
            "GroundglassDown",
            'up{job="groundglass"} == 0 or absent(up{job="groundglass"})',
            "critical",
            "Prometheus cannot reach Groundglass.",
            "Read the end of its log: a start that fails says why. If it was killed, check its memory limit, which "
            "should be 4 GB or more for the default model.",
        ),
        Alert(
            "GroundglassDependencyDown",
            "groundglass_database_up * groundglass_redis_up * (1 - groundglass_probes_reload_failed) == 0",
            "warning",
            "{{ $labels.instance }} runs without its database, its Redis or its promoted probes.",
            "Its log says which. Without the database, records wait in the spool, and requests get 503 once that is "
            "full. Without Redis, each replica caches and limits alone. For probes, run groundglass probes rollback.",
        ),
    ]
