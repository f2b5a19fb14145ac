import numpy as np
import pytest
import torch
from torch import nn

from groundglass import Settings, SetupError
from groundglass.engine.engine import Engine
from groundglass.engine.hardware import choose_precision
from groundglass.engine.int8 import Int8Linear, quantise_linears
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.prompts import Question
from tests.drawing import shapes

CPU = torch.device("cpu")
needs_vnni = pytest.mark.skipif(
    not any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni")), reason="no VNNI"
)


@pytest.mark.parametrize(
    ("capabilities", "int8_supported", "precision"),
    [
        (["avx512_bf16", "avx512_vnni"], True, "bfloat16"),
        (["avx512_vnni"], True, "int8"),
        (["avx512_vnni"], False, "float32"),
        (["avx2"], True, "float32"),
        (["neon"], True, "float32"),
    ],
)
def test_precision_follows_the_cpu(monkeypatch, capabilities, int8_supported, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    assert choose_precision("auto", CPU, int8_supported) == precision
    assert choose_precision("float32", CPU, int8_supported) == "float32"


def test_int8_is_refused_where_it_would_overflow(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    with pytest.raises(SetupError, match="VNNI"):
        choose_precision("int8", CPU, int8_supported=True)


@needs_vnni
@pytest.mark.parametrize("bias", [True, False])
@torch.inference_mode()
def test_int8_layer_survives_outliers_and_rows_of_any_scale(bias):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(256, 48, bias))
    rows = torch.randn(2, 5, 256) * torch.logspace(-2, 2, 5)[:, None]
    rows[..., 3] *= 60
    # The outlier carries nothing, so an error in the other channels cannot hide behind it.
    layers[0].weight[:, 3] = 0
    exact = layers(rows)
    quantise_linears(layers)
    assert ((layers(rows) - exact).norm(dim=2) / exact.norm(dim=2)).max() < 0.08
    assert layers(torch.zeros(1, 256)).isfinite().all()


@needs_vnni
def test_int8_engine_stays_close_to_float32(random_model, engine):
    narrow, site = (
        Engine(Settings(model=random_model, precision="int8")),
        Site(Component.RESIDUAL, 1, Pooling.IMAGE_MEAN),
    )
    assert any(isinstance(module, Int8Linear) for module in narrow.family.model.modules())
    states = [
        each.generate([each.ask(each.view(shapes(0)), Question("Q"), 1, [site])])[0].activations[site]
        for each in (engine, narrow)
    ]
    assert np.corrcoef(states)[0, 1] > 0.999
