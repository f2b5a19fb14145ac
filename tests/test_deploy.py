import json
import os
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from deploy.generate import generated_files
from deploy.rules import Timing, alerts
from groundglass import Settings
from service.routes.health import POLLED
from tests.monitoring import write_rules
from tests.servers import program

ROOT = Path(__file__).parents[1]
SECRETS = ("GROUNDGLASS_API_KEYS", "POSTGRES_PASSWORD", "REDIS_PASSWORD", "GRAFANA_PASSWORD")
UP = {'up{job="groundglass"}': "1+0x900"}


def answers(counter, *phases):
    """Each phase has its minutes, its answers per minute, and how many of those count."""
    scored, counted = [0], [0]
    for minutes, rate, flagged in phases:
        for _ in range(minutes):
            scored.append(scored[-1] + rate)
            counted.append(counted[-1] + flagged)
    names = ('groundglass_consistency_probability_count{app="a"}', f'groundglass_{counter}_total{{app="a"}}')
    return UP | {name: " ".join(map(str, values)) for name, values in zip(names, (scored, counted), strict=True)}


def outcomes(**rates):
    return UP | {f'groundglass_requests_total{{app="a",outcome="{name}"}}': f"0+{n}x900" for name, n in rates.items()}


def latencies(quick):
    buckets = {"30.0": quick, "60.0": 10, "+Inf": 10}
    name = 'groundglass_stage_seconds_bucket{{app="a",stage="total",le="{}"}}'
    return outcomes(answered=10) | {name.format(bound): f"0+{n}x900" for bound, n in buckets.items()}


def dependencies(database):
    gauges = {"database_up": database, "redis_up": 1, "probes_reload_failed": 0}
    return UP | {f'groundglass_{name}{{instance="i"}}': f"{value}+0x900" for name, value in gauges.items()}


def audits(window=500, auroc=0.9, error=0.05, least_risk=0.05):
    gauges = {
        "window": window,
        'auroc{score="mirage",bound="high"}': auroc,
        'calibration_error{score="mirage"}': error,
        'accepted_inconsistent{bound="low"}': least_risk,
        "stated_risk": 0.1,
    }
    return UP | {f"groundglass_audit_{name}": f"{value}+0x900" for name, value in gauges.items()}


@pytest.mark.parametrize(
    ("series", "fires"),
    [
        pytest.param(answers("low_consistency", (600, 20, 15)), None, id="usually 75% inconsistent"),
        pytest.param(answers("low_consistency", (600, 20, 19)), "LowConsistency", id="over the ceiling from the start"),
        pytest.param(
            answers("low_consistency", (120, 20, 4), (480, 20, 10)), "LowConsistency", id="outlasts the baseline"
        ),
        pytest.param(
            answers("low_consistency", (90, 20, 4), (480, 0, 0), (30, 20, 10)), "LowConsistency", id="after a pause"
        ),
        pytest.param(answers("low_consistency", (120, 20, 4), (400, 20, 12), (80, 20, 4)), None, id="recovered"),
        pytest.param(answers("low_consistency", (120, 20, 4), (480, 1, 1)), None, id="too few answers"),
        pytest.param(answers("mirage", (600, 0, 0)), None, id="idle"),
        pytest.param(answers("mirage", (500, 20, 2), (100, 20, 8)), "Mirages", id="mirages"),
        pytest.param(answers("unfamiliar", (500, 20, 0), (100, 20, 5)), "OutOfDistribution", id="unfamiliar"),
        pytest.param(audits(), None, id="true scores"),
        pytest.param(audits(auroc=0.7), "ProbesStale", id="poor ranking"),
        pytest.param(audits(error=0.2), "ProbesStale", id="poor calibration"),
        pytest.param(audits(least_risk=0.11), "ProbesStale", id="over the stated risk"),
        pytest.param(audits(window=50, auroc=0.5), None, id="too few audits"),
        pytest.param(outcomes(answered=10, failed=1), "Errors", id="failures"),
        pytest.param(outcomes(answered=10, failed=0, refused=9, rate_limited=9), None, id="the caller's own errors"),
        pytest.param(latencies(quick=8), "Slow", id="slow"),
        pytest.param(latencies(quick=10), None, id="quick"),
        pytest.param({'up{job="groundglass"}': "1+0x100 0+0x800"}, "Down", id="down"),
        pytest.param({'up{job="other"}': "1+0x900"}, "Down", id="gone"),
        pytest.param(dependencies(database=0), "DependencyDown", id="no database"),
        pytest.param(dependencies(database=1), None, id="all reachable"),
    ],
)
def test_what_fires_after_ten_hours(tmp_path, series, fires):
    samples = [{"labels": f'{{alertname="Groundglass{fires}"}}', "value": 1}] if fires else []
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "600m", "exp_samples": samples}
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    rules = write_rules(tmp_path, Timing(evaluation="1m", baseline="2h"))
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": rules, "tests": [test]}))
    result = subprocess.run(
        [program("promtool"), "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_committed_files_are_the_generated_ones():
    for name, text in generated_files(Timing()).items():
        assert (ROOT / "deploy" / name).read_text() == text, "Run python -m deploy.generate."
    subprocess.run([program("promtool"), "check", "config", ROOT / "deploy/prometheus/prometheus.yml"], check=True)


def test_grafana_files_have_the_fields_of_its_provisioning_format():
    [source] = yaml.safe_load((ROOT / "deploy/grafana/datasources/prometheus.yml").read_text())["datasources"]
    [group] = yaml.safe_load((ROOT / "deploy/grafana/alerting/groundglass.yml").read_text())["groups"]
    assert set(group) == {"orgId", "name", "folder", "interval", "rules"}
    for rule, alert in zip(group["rules"], alerts(Timing()), strict=True):
        assert set(rule) == {
            "uid",
            "title",
            "condition",
            "data",
            "noDataState",
            "execErrState",
            "for",
            "annotations",
            "labels",
        }
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
        query, condition = rule["data"]
        assert (query["datasourceUid"], query["model"]["expr"]) == (source["uid"], alert.expression)
        assert (condition["refId"], rule["noDataState"]) == (rule["condition"], "OK")
        # Grafana would expand it as an environment variable.
        assert "$" not in str(rule["labels"])
    dashboard = json.loads((ROOT / "deploy/grafana/dashboards/groundglass.json").read_text())
    assert {panel["datasource"]["uid"] for panel in dashboard["panels"] if panel["type"] != "row"} == {source["uid"]}


@pytest.mark.parametrize("missing", [None, *SECRETS])
def test_compose_file_is_valid_and_has_no_default_secret(missing, tmp_path):
    (tmp_path / "env").touch()
    files = ["-f", ROOT / "docker-compose.yml", "-f", ROOT / "deploy/compose.cuda.yml", "--env-file", tmp_path / "env"]
    variables = {"PATH": os.environ["PATH"]} | {name: "x" for name in SECRETS if name != missing}
    result = subprocess.run(
        [program("docker-compose"), *files, "config"], env=variables, capture_output=True, text=True
    )
    assert (result.returncode == 0) == (missing is None), result.stderr
    assert missing in result.stderr if missing else "nvidia" in result.stdout


def test_kubernetes_manifests_fit_their_schemas_and_the_service():
    documents = {
        each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes/groundglass.yml").read_text())
    }
    for document in documents.values():
        kubernetes_validate.validate(document, kubernetes_validate.utils.latest_version(), strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            documents["Service"] | {"spec": {"port": 1}}, kubernetes_validate.utils.latest_version(), True
        )
    pod = documents["Deployment"]["spec"]["template"]
    assert documents["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > Settings().timeout_seconds
    [container], [scaled_on] = pod["spec"]["containers"], documents["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert {container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")} < set(POLLED)
    assert scaled_on["pods"]["metric"]["name"] in (ROOT / "deploy/grafana/dashboards/groundglass.json").read_text()
