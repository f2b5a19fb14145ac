import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from groundglass import Settings, SetupError
from groundglass.engine.engine import Engine
from tests.drawing import shapes

CAPABILITIES = torch.cpu.get_capabilities()
pytestmark = pytest.mark.skipif(not CAPABILITIES.get("avx2"), reason="OpenVINO is used on x86 only")


@torch.inference_mode()
def embed(model, **settings):
    family = Engine(Settings(model=model, tiling=True, **settings)).family
    return family.encode(family.prepare(shapes(0)).inputs).embeddings


@pytest.mark.parametrize(("backend", "least", "most"), [("openvino", 0, 1e-4), ("openvino-int8", 1e-3, 0.05)])
def test_compiled_tower_gives_the_plain_embeddings_for_every_tile(random_model, backend, least, most):
    plain = embed(random_model)
    assert least <= (embed(random_model, backend=backend) - plain).norm() / plain.norm() < most


def test_graph_is_kept_between_starts_and_never_serves_other_weights(monkeypatch, tmp_path, random_model, yes_no_model):
    settings = {"backend": "openvino", "data_dir": tmp_path}
    first = embed(random_model, **settings)
    [stored] = (tmp_path / "compiled").iterdir()
    embed(yes_no_model, **settings)
    assert len(list(stored.parent.iterdir())) == 2

    monkeypatch.delattr(torch.export, "export")
    assert torch.equal(embed(random_model, **settings), first)
    (stored / "tower.bin").write_bytes(b"cut short")
    with pytest.raises(SetupError, match=f"{stored.name}. Delete it"):
        embed(random_model, **settings)


@torch.inference_mode()
def test_interrupted_tower_raises_or_finishes_and_is_then_as_before(random_model):
    family = Engine(Settings(model=random_model, tiling=True, backend="openvino")).family
    inputs, done, outcomes = family.prepare(shapes(0)).inputs, threading.Event(), []
    expected = family.encode(inputs).embeddings

    def interrupt():
        while not done.wait(1e-4):
            family.interrupt()

    with ThreadPoolExecutor(1) as other:
        other.submit(interrupt)
        for _ in range(500):
            try:
                outcomes.append(torch.equal(family.encode(inputs).embeddings, expected))
            except RuntimeError:
                outcomes.append("raised")
        done.set()
    assert {"raised"} <= set(outcomes) <= {"raised", True}
    family.interrupt()
    assert torch.equal(family.encode(inputs).embeddings, expected)


def test_data_folder_that_cannot_be_written_is_named(tmp_path, random_model):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="GROUNDGLASS_DATA_DIR"):
        embed(random_model, backend="openvino", data_dir=tmp_path / "file")


def test_openvino_cannot_report_usage():
    code = "import groundglass.engine.vision.int8, openvino.tools.ovc.telemetry_utils as t; print(t.tm.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip().endswith("telemetry_stub")


def multiply_in_int8(rows, weights, vnni):
    from groundglass.engine.vision.int8 import Model, ops, quantise_linears  # noqa: I001
    from openvino import compile_model

    source = ops.parameter((1, *rows.shape), np.float32)
    graph = Model(ops.matmul(source, weights, False, True), [source])
    quantise_linears(graph, len(rows), vnni)
    return compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(rows[None])[0][0]


@pytest.mark.parametrize("vnni", [False, True])
def test_int8_layer_survives_outliers_and_rows_of_any_scale(vnni):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(48, 256)).astype(np.float32)
    rows = (rng.normal(size=(9, 256)) * np.r_[0, np.logspace(-2, 2, 8)][:, None]).astype(np.float32)
    rows[..., 3] *= 60
    # The outlier carries nothing, so an error in the other channels cannot hide behind it.
    weights[:, 3] = 0
    product, exact = multiply_in_int8(rows, weights, vnni), rows @ weights.T
    assert not product[0].any()
    assert 0.005 < (np.linalg.norm(product - exact, axis=1)[1:] / np.linalg.norm(exact, axis=1)[1:]).max() < 0.08


@pytest.mark.parametrize("vnni", [False, True])
def test_int8_sums_do_not_overflow_at_full_scale(vnni):
    from groundglass.engine.vision.int8 import _rotation

    # Once rotated, every input and every weight is at its greatest.
    row = _rotation(64).sum(axis=1)
    product = multiply_in_int8(np.tile(row, (4, 1)), np.tile(row, (16, 1)), vnni)
    np.testing.assert_allclose(product, row @ row, rtol=0.02)
