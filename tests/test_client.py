import subprocess
import sys

import pytest

from groundglass import Client, ServiceError
from tests.drawing import shapes
from tests.serving import free_port, service_in_process


def test_client_asks_reviews_lists_and_deletes(configure, database_url, tmp_path):
    shapes(0).save(path := tmp_path / "a.png")
    with service_in_process(configure(api_keys="a:a,b:b", rate_limit=5, database_url=database_url)) as served:
        with Client(str(served.base_url), "a") as client, Client(str(served.base_url), "b") as other:
            made = [client.predict(path, "Which?", options=["yes", "no"], max_tokens=1) for _ in range(4)]
            assert made[0].answer == served.monitor.predict(path, "Which?", options=["yes", "no"]).answer
            assert len(client.predict(path.read_bytes(), "Any water", verify="full").verification.ran) == 14
            assert client.feedback(made[0].id, False, "a\0b").feedback == client.record(made[0].id).feedback
            client.delete(made[1].id)
            queue = [str(record.id) for record in client.records(decision="review", reviewed=False, limit=1)]
            assert queue[-2:] == [made[3].id, made[2].id]
            assert [record.feedback.note for record in client.records(reviewed=True)] == ["ab"]
            with pytest.raises(ServiceError, match="no such record"):
                other.feedback(made[2].id, True)
            with pytest.raises(ServiceError, match="over its limit") as refusal:
                client.predict(path, "Again?")
            assert (refusal.value.status, refusal.value.retry_after > 0) == (429, True)
        rates = [served.get("/predictions/rates", headers={"Authorization": f"Bearer {key}"}).json() for key in "ab"]
        assert [sum(period["answers"] for period in own) for own in rates] == [4, 0]
    with Client(f"http://127.0.0.1:{free_port()}") as client, pytest.raises(ServiceError, match="No reply"):
        client.record("any")


def test_client_and_help_import_nothing_heavy():
    script = "import sys, service.cli; assert 'pydantic' not in sys.modules; from groundglass import Client; "
    subprocess.run([sys.executable, "-c", script + "assert not {'torch', 'numpy'} & set(sys.modules)"], check=True)
