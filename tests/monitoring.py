"""Prometheus and Alertmanager with the generated rules, and a webhook that keeps what they send."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from deploy.generate import generated_files
from tests.servers import Server, local_site, program
from tests.serving import free_port


@dataclass
class Monitoring:
    url: str
    notifications: list

    def query(self, expression):
        reply = httpx.get(f"{self.url}/api/v1/query", params={"query": expression}, trust_env=False)
        return reply.raise_for_status().json()["data"]["result"]

    def firing(self):
        return {_named(series["metric"]) for series in self.query('ALERTS{alertstate="firing"}')}

    def delivered(self):
        return {_named(alert["labels"]) for body in self.notifications for alert in json.loads(body)["alerts"]}


def write_rules(folder, timing):
    for name, text in generated_files(timing).items():
        if name.startswith("prometheus/"):
            (folder / name.removeprefix("prometheus/")).write_text(text)
    return ["recording.yml", "alerts.yml"]


@contextmanager
def monitoring(folder, port, timing):
    notifications = []
    with local_site(lambda _, body: notifications.append(body) or (200, {}, b"")) as webhook:
        routing = {
            "route": {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": f"http://{webhook}"}]}],
        }
        executable = program("prometheus-alertmanager", "alertmanager")
        with _server(executable, folder, "--storage.path", routing, "--cluster.listen-address=") as manager:
            scraping = {
                "global": {"scrape_interval": "1s"},
                "rule_files": write_rules(folder, timing),
                "alerting": {
                    "alertmanagers": [{"static_configs": [{"targets": [manager.url.removeprefix("http://")]}]}]
                },
                "scrape_configs": [{"job_name": "groundglass", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
            }
            with _server(program("prometheus"), folder, "--storage.tsdb.path", scraping) as prometheus:
                yield Monitoring(prometheus.url, notifications)


def _server(executable, folder, storage_flag, config, *flags):
    address = f"127.0.0.1:{(port := free_port())}"
    (folder / f"{port}.yml").write_text(json.dumps(config))
    flags = [
        f"--config.file={folder}/{port}.yml",
        f"{storage_flag}={folder}/{port}",
        f"--web.listen-address={address}",
        *flags,
    ]
    url = f"http://{address}"
    return Server([executable, *flags], lambda: httpx.get(f"{url}/-/ready", trust_env=False).is_success, url)


def _named(labels):
    return labels["alertname"].removeprefix("Groundglass"), labels.get("app")
