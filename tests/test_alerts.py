"""From real images through the real model to a webhook. Only the rules' durations are shortened."""

import json
import time
from itertools import cycle

import pytest
from PIL import Image

from deploy.dashboard import ROWS
from deploy.rules import Timing
from groundglass import Settings
from tests.drawing import astronaut, encode
from tests.monitoring import monitoring
from tests.serving import post, service_in_process, wait_until

pytestmark = pytest.mark.real_model

APPS = ("steady", "blurred", "blank", "idle")
QUESTIONS = ["Is there a woman in the image?", "Is there a person in the image?", "Is there a flag?", "Is she smiling?"]
PHOTO = astronaut()
HEALTHY = dict.fromkeys(APPS[:3], encode(PHOTO, "JPEG"))
DEGRADED = HEALTHY | {
    "blurred": encode(PHOTO.resize((12, 12))),
    "blank": encode(Image.new("L", (64, 48))),
}


def test_degraded_and_blank_images_fire_their_alerts_and_nothing_else_does(tmp_path):
    settings = Settings(data_dir=tmp_path, api_keys=",".join(f"{app}:{app}" for app in APPS))
    questions = cycle(QUESTIONS)

    def send(images):
        for question in [next(questions) for _ in QUESTIONS]:
            for app, image in images.items():
                post(client, image, question, key=app).raise_for_status()
        return True

    def keep_sending(images, seconds):
        end = time.monotonic() + seconds
        wait_until(lambda: send(images) and time.monotonic() > end, seconds + 60)

    def baseline():
        return [
            float(series["value"][1])
            for series in watch.query('app:groundglass_low_consistency:baseline{app="blurred"}')
        ]

    with service_in_process(settings) as client:
        # The model answers each once. From then on the result cache keeps up the rate that a short window needs.
        send(HEALTHY)
        send(DEGRADED)
        with monitoring(tmp_path, client.base_url.port, Timing("1s", "6s", "2s", "1h")) as watch:
            wait_until(lambda: watch.query("up == 1"), 60)
            wait_until(lambda: send(HEALTHY) and baseline(), 120)
            keep_sending(HEALTHY, 4)
            assert watch.query('max_over_time(ALERTS{alertname!="GroundglassDown"}[1h])') == []
            assert watch.firing() == set()

            expected = {("LowConsistency", "blurred"), ("Mirages", "blank")}
            wait_until(lambda: send(DEGRADED) and expected <= watch.delivered(), 120)
            # By now it has been degraded for longer than it was ever healthy.
            keep_sending(DEGRADED, 12)
            wait_until(lambda: send(DEGRADED) and expected <= watch.firing())
            assert baseline()[0] < 0.3
            assert not {app for _, app in watch.delivered()} & {"steady", "idle"}

            # The audits' panels have a test of their own, since no request here is audited.
            panels = [panel for row, own in ROWS.items() if row != "Audits" for panel in own]
            for query in (query for panel in panels for query in panel.queries.values()):
                series = watch.query(query.replace("$app", ".*").replace("$__rate_interval", "1m"))
                assert [each for each in series if each["value"][1] != "NaN"], json.dumps(query)
