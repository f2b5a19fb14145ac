"""Vision towers compiled by OpenVINO."""

import sys

# Importing OpenVINO reports usage to its maker, unless this package is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
