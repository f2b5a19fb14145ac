import pytest

from groundglass import Settings, SetupError
from service.access import Access
from service.cli import main
from tests.drawing import encode, shapes
from tests.serving import bearer, metric, post, service_in_process

IMAGE = encode(shapes(0))
KEYS = {"api_keys": "claims:k1, triage : k2,\nclaims:k1b,", "admin_keys": "ops:root"}


def test_every_route_but_health_needs_a_key(configure):
    with service_in_process(configure(**KEYS)) as client:
        paths = client.get("/openapi.json").json()["paths"]
        open_to_all = {
            path
            for path, methods in paths.items()
            for method in methods
            for key in (None, "wrong", "claims")
            if client.request(method, path, headers=bearer(key)).status_code != 401
        }
        assert (len(paths) > 10, open_to_all) == (True, {"/healthz", "/readyz", "/metrics"})


def test_app_sees_only_its_own_records_and_cache(configure):
    with service_in_process(configure(records="images", **KEYS)) as client:
        claims, triage, again = (post(client, IMAGE, key=key).json()["id"] for key in ("k1", "k2", "k1b"))

        def listed(key):
            return {
                item["id"]: item["cached"] for item in client.get("/predictions", headers=bearer(key)).json()["items"]
            }

        assert (listed("k1"), listed("k2")) == ({claims: False, again: True}, {triage: False})
        assert len(listed("root")) == 3
        assert claims not in client.get("/predictions/export", headers=bearer("k2")).text
        for method, path, status in [
            ("GET", f"/predictions/{claims}", 404),
            ("GET", f"/predictions/{claims}/images/0", 404),
            ("GET", "/predictions?app=claims", 403),
            ("GET", "/predictions/export?app=claims", 403),
            ("GET", "/probes", 403),
            ("DELETE", f"/predictions/{claims}", 404),
        ]:
            assert client.request(method, path, headers=bearer("k2")).status_code == status
            assert client.request(method, path, headers=bearer("root")).is_success
        assert client.post("/probes/rollback", headers=bearer("k2")).status_code == 403
        counts = [metric(client.get("/metrics"), "predictions_total", app=app) for app in ("claims", "triage", "ops")]
        assert counts == [2, 1, 0]


def test_without_keys_no_other_page_can_use_the_service(configure):
    with service_in_process(configure()) as client:
        port = client.base_url.port
        for headers, status in [
            ({"Origin": f"http://127.0.0.1:{port}"}, 200),
            ({"Host": f"localhost:{port}"}, 200),
            ({"Host": f"[::1]:{port}"}, 200),
            ({"Origin": "https://site.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": f"http://127.0.0.1:{port + 1}"}, 403),
            ({"Host": "site.example", "Origin": "http://site.example"}, 403),
            ({"Host": "127.0.0.1.site.example"}, 403),
        ]:
            asked = client.post("/predict", files={"image": IMAGE}, data={"question": "Q"}, headers=headers)
            assert (asked.status_code, client.get("/predictions", headers=headers).status_code) == (status, status)
            assert "access-control-allow-origin" not in asked.headers


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_listening_beyond_loopback_takes_keys(host, monkeypatch):
    monkeypatch.setattr("service.server.log_as_json", lambda: None)
    monkeypatch.setattr("service.server.create_app", lambda *_: pytest.fail("It went on to listen."))
    with pytest.raises(SystemExit, match="Set GROUNDGLASS_API_KEYS"):
        main(["serve", "--host", host])
    Access(Settings(api_keys="k")).check_listener(host)


def test_bare_key_keeps_its_name_wherever_it_is_listed():
    first, second = (Access(Settings(api_keys=keys)) for keys in ("alpha,beta", "beta"))
    assert first.identify("alpha") != first.identify("beta") == second.identify("beta")
    assert "beta" not in second.identify("beta").app


@pytest.mark.parametrize("keys", ["a b:hush", "app:", '["hush"]', "app:hush hush", "a:hush,b:hush"])
def test_bad_key_list_is_refused_without_quoting_it(keys):
    with pytest.raises(SetupError, match="GROUNDGLASS_API_KEYS, entry") as refusal:
        Access(Settings(api_keys=keys))
    assert "hush" not in str(refusal.value)


def test_rate_limit_is_per_app(configure):
    with service_in_process(configure(rate_limit=2, **KEYS)) as client:
        replies = [post(client, IMAGE, key=key) for key in ("k1", "k1b", "k1", "k2")]
        assert [reply.status_code for reply in replies] == [200, 200, 429, 200]
        assert 1 <= int(replies[2].headers["retry-after"]) <= 60
        assert metric(client.get("/metrics"), "requests_total", outcome="rate_limited", app="claims") == 1
