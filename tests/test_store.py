import json
import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import joblib
import numpy as np
import pytest

from groundglass import BundleError, Monitor, Settings
from groundglass.probes.bundle import Bundle
from groundglass.probes.linear import LinearProbe
from groundglass.probes.store import SHIPPED, Store
from service.cli import main
from tests.tiny_models import save_model


@pytest.fixture
def store(trained, tmp_path):
    return Store(shutil.copytree(trained.store_dir, tmp_path / "models"), shipped=tmp_path / "none")


@pytest.fixture
def first(store):
    [version] = store.folders()
    return store.load(version)


@pytest.fixture
def second(first):
    probes = replace(first.probes, mirage=LinearProbe(first.probes.mirage.weights, 1.0))
    inputs = joblib.load(BytesIO(first.arrays))["test_inputs"]
    return Bundle.create(probes, inputs, first.manifest.target, first.manifest.provenance, first.manifest.metrics)


def serving(store, bundle):
    return store.load_serving(bundle.manifest.target).manifest.version


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_publish_promote_and_roll_back(store, first, second):
    model = first.manifest.target.model
    store.publish(second)
    assert serving(store, first) == first.manifest.version
    for _ in range(2):
        store.promote(second.manifest.version)
    assert serving(store, first) == second.manifest.version
    store.rollback(model)
    with pytest.raises(BundleError, match="Nothing to roll back to"):
        store.rollback(model)
    assert serving(store, first) == first.manifest.version


def test_shipped_bundles_serve_underneath_and_are_never_written(store, first, second, tmp_path):
    own, before = Store(tmp_path / "own", shipped=store.root), contents(store.root)
    for bundle in (first, second):
        own.publish(bundle)
    own.promote(second.manifest.version)
    assert serving(own, first) == second.manifest.version
    own.rollback(first.manifest.target.model)
    assert serving(own, first) == first.manifest.version
    assert contents(store.root) == before


def test_failed_publish_leaves_nothing(store, second, monkeypatch):
    def write_half(_, folder):
        (folder / "manifest.json").write_text("{")
        assert len(store.folders()) == 1
        raise OSError("disk full")

    before = contents(store.root)
    monkeypatch.setattr(Bundle, "write", write_half)
    with pytest.raises(OSError, match="disk full"):
        store.publish(second)
    assert contents(store.root) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sha256": "0"}, "checksum"),
        ({"test_vectors": {"consistency": [0.5] * 3}}, "test vectors"),
        ({"format_version": 3, "target": None}, "Upgrade"),
        ({"target": None}, "manifest cannot be read"),
    ],
)
def test_damaged_bundle_is_refused(store, first, change, cause):
    path = store.root / first.manifest.version / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BundleError, match=cause):
        store.promote(first.manifest.version)


def test_rollback_escapes_a_damaged_bundle(store, first, second):
    store.publish(second)
    store.promote(second.manifest.version)
    shutil.rmtree(store.root / second.manifest.version)
    with pytest.raises(BundleError, match="no bundle"):
        serving(store, first)
    assert store.rollback(first.manifest.target.model) == first.manifest


def test_bundle_holds_only_plain_data(store, first):
    def leaves(value):
        return [leaf for item in value.values() for leaf in leaves(item)] if type(value) is dict else [value]

    stored = joblib.load(store.root / first.manifest.version / "probes.joblib")
    assert {type(leaf) for leaf in leaves(stored)} == {np.ndarray, float, int, bool, str}


def test_other_preprocessing_is_refused_with_the_command(trained):
    with pytest.raises(BundleError, match=r"(?s)'tiling' is True, not False.*TILING=true python -m training\.build"):
        Monitor(trained.model_copy(update={"tiling": True}))


def test_bundle_follows_the_weights_and_the_template_not_the_name(trained, tmp_path):
    copy = Path(shutil.copytree(trained.model, tmp_path / "copy"))
    settings = Settings(model=str(copy), data_dir=trained.data_dir)
    assert Monitor(settings).bundle.manifest.target.model == trained.model

    template = copy / "chat_template.jinja"
    template.write_text(template.read_text().replace("User", "Human"))
    with pytest.raises(BundleError, match="prompt 'short' is '<start>Human"):
        Monitor(settings)

    save_model(copy, seed=1)
    with pytest.raises(BundleError, match=r"(?s)the model is .*copy \(weights.*training\.build"):
        Monitor(settings)


def test_probes_commands(store, first, second, monkeypatch, capsys):
    def status(bundle):
        main(["probes", "list"])
        [line] = [
            line for line in capsys.readouterr().out.splitlines() if line.startswith(bundle.manifest.version + "  ")
        ]
        return line.split()[1]

    monkeypatch.setenv("GROUNDGLASS_MODEL_STORE", str(store.root))
    monkeypatch.setenv("GROUNDGLASS_MODEL", first.manifest.target.model)
    store.publish(second)
    assert status(first) == "serving" != status(second)
    main(["probes", "promote", second.manifest.version])
    assert status(second) == "serving" != status(first)
    main(["probes", "rollback"])
    assert status(first) == "serving" != status(second)
    with pytest.raises(SystemExit, match="no bundle 'typo'"):
        main(["probes", "promote", "typo"])


def test_shipped_bundles_load():
    store = Store(SHIPPED)
    serving = {
        manifest.target.model: manifest
        for manifest in (store.load(v).manifest for v in store.serving_versions().values())
    }
    assert serving[Settings().model].metrics.training_images >= 150
    for version in store.folders():
        assert (
            "CC BY 4.0"
            in store.load(version).manifest.provenance.credits
            in (SHIPPED / version / "README.md").read_text()
        )
        assert sum(path.stat().st_size for path in (SHIPPED / version).iterdir()) < 5 * 10**6
