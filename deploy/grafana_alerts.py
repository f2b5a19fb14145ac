"""The alerts in the form of Grafana's provisioning files."""

from typing import Any

from grafana_foundation_sdk.builders import alerting, expr, prometheus
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from deploy.dashboard import DATASOURCE, plain
from deploy.rules import Alert, Timing


def alerts_file(alerts: list[Alert], timing: Timing) -> dict[str, Any]:
    rules = [_alert_rule(alert, timing) for alert in alerts]
    group = {"orgId": 1, "name": "groundglass", "folder": "Groundglass", "interval": timing.evaluation, "rules": rules}
    return {"apiVersion": 1, "groups": [group]}


def _alert_rule(alert: Alert, timing: Timing) -> dict[str, Any]:
    """As in Prometheus, a series fires by being there, even with the value 0."""
    found = (
        alerting.Query("A")
        .datasource_uid(str(DATASOURCE.uid))
        .relative_time_range(RelativeTimeRange(600, 0))
        .model(prometheus.Dataquery().ref_id("A").expr(alert.expression).instant())
    )
    present = (
        alerting.Query("B").datasource_uid("__expr__").model(expr.TypeMath().ref_id("B").expression("is_number($A)"))
    )
    rule = (
        alerting.Rule(alert.name)
        .uid(alert.name)
        .queries([found, present])
        .condition("B")
        .for_val(timing.hold)
        .no_data_state("OK")
        .exec_err_state("Error")
        .labels({"severity": alert.severity})
        .annotations({"summary": alert.summary, "description": alert.advice})
    )
    # The SDK writes the HTTP API's form. In a file, the group says where a rule belongs.
    return {
        name: value for name, value in plain(rule.build()).items() if name not in ("folderUID", "orgID", "ruleGroup")
    }
