"""Grafana's dashboard."""

import json
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DataSourceRef, VariableRefresh

from deploy.rules import LOW_CONSISTENCY, MIRAGE, UNFAMILIAR, Rate

# Fixed, because provisioning does not resolve `${DS_...}`.
DATASOURCE = DataSourceRef(type_val="prometheus", uid="groundglass-prometheus")
_APP = 'app=~"$app"'


class _Panel(NamedTuple):
    title: str
    unit: str
    # By legend.
    queries: dict[str, str]


def _rate(metric: str, by: str, only: str = "") -> str:
    return f"sum by ({by}) (rate(groundglass_{metric}{{{_APP}{only}}}[$__rate_interval]))"


def _against_limit(title: str, rate: Rate) -> _Panel:
    queries = {"{{app}}": f"{rate.share}{{{_APP}}}", "{{app}}: alerts above": f"{rate.limit}{{{_APP}}}"}
    return _Panel(title, "percentunit", queries)


def _quartiles(title: str, metric: str) -> _Panel:
    shares = {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}
    buckets = _rate(f"{metric}_bucket", "le")
    return _Panel(title, "none", {name: f"histogram_quantile({share}, {buckets})" for name, share in shares.items()})


def _audited(title: str, label: str) -> _Panel:
    query = f'max by (app, bound) (groundglass_audit_rate{{{_APP},label="{label}"}})'
    return _Panel(title, "percentunit", {"{{app}}: {{bound}}": query})


ROWS = {
    "Reliability": [
        _against_limit("Low consistency", LOW_CONSISTENCY),
        _against_limit("Mirages", MIRAGE),
        _against_limit("Unfamiliar images or questions", UNFAMILIAR),
        _quartiles("Consistency probability", "consistency_probability"),
        _quartiles("Mirage score", "mirage_score"),
        _Panel("Out of distribution, by reason", "reqps", {"{{reason}}": _rate("reasons_total", "reason")}),
    ],
    "Audits": [
        _audited("True inconsistency, with its 95% interval", "inconsistent"),
        _audited("True mirages, with their 95% interval", "mirage"),
        _Panel(
            "Inconsistent among accepted answers",
            "percentunit",
            {
                "{{bound}}": "max by (bound) (groundglass_audit_accepted_inconsistent)",
                "stated risk": "max(groundglass_audit_stated_risk)",
            },
        ),
        _Panel("Live AUROC", "none", {"{{score}}: {{bound}}": "max by (score, bound) (groundglass_audit_auroc)"}),
        _Panel("Live calibration error", "none", {"{{score}}": "max by (score) (groundglass_audit_calibration_error)"}),
        _Panel(
            "Audits an hour, and their backlog",
            "none",
            {
                "{{outcome}}": f"3600 * {_rate('audits_total', 'outcome')}",
                "backlog: {{instance}}": "groundglass_audit_backlog",
            },
        ),
    ],
    "Traffic": [
        _Panel(
            "Answers",
            "reqps",
            {
                "{{app}}": _rate("predictions_total", "app"),
                "{{app}}: cached": _rate("cache_hits_total", "app"),
                "{{app}}: accepted": _rate("accepted_total", "app"),
            },
        ),
        _Panel("Outcomes", "reqps", {"{{outcome}}": _rate("requests_total", "outcome")}),
        _Panel(
            "Stages, 95th percentile",
            "s",
            {"{{stage}}": f"histogram_quantile(0.95, {_rate('stage_seconds_bucket', 'stage, le')})"},
        ),
    ],
    "Replicas": [
        _Panel("Queue depth", "none", {"{{instance}}": "groundglass_queue_depth"}),
        _Panel("Memory", "bytes", {"{{instance}}": 'process_resident_memory_bytes{job="groundglass"}'}),
        _Panel("Replicas by probe version", "none", {"{{version}}": "count by (version) (groundglass_probes_info)"}),
        _Panel("Spool", "bytes", {"{{instance}}": "groundglass_spool_bytes"}),
        _Panel(
            "Reachable",
            "bool_yes_no",
            {"database": "min(groundglass_database_up)", "Redis": "min(groundglass_redis_up)"},
        ),
    ],
}


def dashboard_file() -> dict[str, Any]:
    apps = (
        dashboard.QueryVariable("app")
        .datasource(DATASOURCE)
        .query("label_values(groundglass_predictions_total, app)")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )
    board = (
        dashboard.Dashboard("Groundglass").uid("groundglass").refresh("30s").time("now-6h", "now").with_variable(apps)
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            built = timeseries.Panel().title(panel.title).unit(panel.unit).min(0).span(8).datasource(DATASOURCE)
            for ref, (legend, query) in zip("ABC", panel.queries.items(), strict=False):
                built.with_target(prometheus.Dataquery().ref_id(ref).expr(query).legend_format(legend))
            board.with_panel(built)
    return plain(board.build())


def plain(model: object) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(JSONEncoder(sort_keys=True).encode(model))
    return fields
