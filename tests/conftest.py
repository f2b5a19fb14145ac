import json
import os

import pytest
from hypothesis import settings

from groundglass import Settings
from groundglass.data.groups import read_dataset
from groundglass.engine.engine import Engine
from tests import servers
from tests.drawing import shapes
from tests.tiny_models import save_model
from training.pipeline import build

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

QUESTIONS = ["Is there a dog?", "Is it red?", "Does the picture show 3 circles?", "Any water", "WHY NOT?!"]

# Left to the end, one of these would keep a core busy for minutes while the other has nothing to do.
LONGEST = {"test_spread", "test_real_model", "test_install", "test_build", "test_alerts", "test_schemathesis"}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(scope="session", autouse=True)
def _isolated_settings(tmp_path_factory):
    """No test reads the developer's settings or writes to their data."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GROUNDGLASS_")]:
            patch.delenv(name)
        patch.setenv("GROUNDGLASS_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        # Comparisons with plain transformers are exact only in float32.
        patch.setenv("GROUNDGLASS_DEVICE", "cpu")
        patch.setenv("GROUNDGLASS_PRECISION", "float32")
        # Compiling takes seconds for each model, so only the tests of the compiled tower ask for it.
        patch.setenv("GROUNDGLASS_BACKEND", "torch")
        # A request that is audited by chance would add work that no test expects.
        patch.setenv("GROUNDGLASS_AUDIT_RATE", "0")
        yield


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("random_model"))


@pytest.fixture(scope="session")
def engine(random_model):
    return Engine(Settings(model=random_model))


@pytest.fixture(scope="session")
def yes_no_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("yes_no_model"), says_yes_or_no=True)


@pytest.fixture(scope="session")
def questions_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    lines = []
    for seed in range(50):
        shapes(seed).save(folder / f"{seed}.png")
        lines += [json.dumps({"image": f"{seed}.png", "question": question}) for question in QUESTIONS]
    (folder / "questions.jsonl").write_text("\n".join(lines))
    return folder / "questions.jsonl"


@pytest.fixture(scope="session")
def trained(yes_no_model, questions_file, tmp_path_factory):
    """Settings under which the tiny model has labels and a serving bundle. Copy its data before changing it."""
    settings = Settings(model=yes_no_model, data_dir=tmp_path_factory.mktemp("trained"))
    build(read_dataset([questions_file]), settings)
    return settings


@pytest.fixture
def configure(trained, tmp_path):
    """Makes settings for the trained model, with records of their own."""
    own = {"model": trained.model, "model_store": trained.store_dir, "data_dir": tmp_path / "data"}
    return lambda **changes: Settings(**own | changes)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgresql() as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with servers.redis_server(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return servers.new_database(request.getfixturevalue("postgres")) if request.param == "postgresql" else None
