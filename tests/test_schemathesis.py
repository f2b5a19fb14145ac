import subprocess
from pathlib import Path

from tests.drawing import encode, shapes
from tests.serving import GROUNDGLASS, metric, post, service_in_process


def test_generated_requests_find_no_server_error(configure, tmp_path):
    with service_in_process(configure(api_keys="", max_tokens=8)) as client:
        post(client, encode(shapes(0)))
        command = [Path(GROUNDGLASS).with_name("schemathesis"), "run", str(client.base_url.join("/openapi.json"))]
        command += ["--checks", "not_a_server_error,response_schema_conformance,content_type_conformance"]
        command += [
            "--phases",
            "coverage,fuzzing",
            "--max-examples",
            "25",
            "--seed",
            "0",
            "--suppress-health-check",
            "all",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout[-5000:]
        assert metric(client.get("/metrics"), "requests_total", outcome="answered") > 5
