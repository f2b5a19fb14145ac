import pytest
import torch

from groundglass import Settings, SetupError
from groundglass.engine import hardware
from groundglass.engine.engine import Engine
from groundglass.engine.packed_linear import PackedLinear
from groundglass.engine.sites import Component, Pooling, Site
from groundglass.prompts import Question
from tests.drawing import shapes

CPU = torch.device("cpu")


def pretend(monkeypatch, capabilities):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities.split(), True))


@pytest.mark.parametrize(
    ("capabilities", "asked", "precision", "backend"),
    [
        ("avx2 avx512_vnni avx512_bf16", "auto", "bfloat16", "openvino-int8"),
        ("avx2 avx512_vnni avx512_bf16", "bfloat16", "bfloat16", "openvino"),
        ("avx2 avx512_vnni avx512_bf16", "float32", "float32", "openvino"),
        ("avx2 avx512_vnni avx512_bf16", "float16", "float16", "torch"),
        ("avx2 avx_vnni", "auto", "float32", "openvino-int8"),
        ("avx2 avx_vnni", "bfloat16", "bfloat16", "torch"),
        ("avx2", "auto", "float32", "openvino-int8"),
        ("neon bf16", "auto", "float32", "torch"),
    ],
)
def test_precision_and_back_end_follow_the_cpu(monkeypatch, capabilities, asked, precision, backend):
    pretend(monkeypatch, capabilities)
    settings = Settings(precision=asked, backend="auto")
    assert hardware.choose_precision(asked, CPU) == precision
    assert hardware.choose_backend(settings, CPU, compilable=True) == backend
    assert hardware.choose_backend(settings, CPU, compilable=False) == "torch"


def test_back_end_that_the_cpu_cannot_run_is_refused(monkeypatch):
    pretend(monkeypatch, "neon")
    with pytest.raises(SetupError, match="allow only torch"):
        hardware.choose_backend(Settings(backend="openvino-int8"), CPU, compilable=True)


def test_model_spreads_over_gpus_unless_one_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (100 * (index + 1), 200))
    assert hardware.choose_placement(torch.device("cuda")) == {
        "device_map": "sequential",
        "max_memory": {0: 80, 1: 160},
    }
    assert hardware.choose_placement(torch.device("cuda:1")) == {"device_map": torch.device("cuda:1")}


def test_dispatched_model_answers_alike(monkeypatch, tmp_path, random_model, engine):
    """A layer on disk goes through the same hooks of Accelerate as one on another GPU."""
    parts = ["model.vision_model", "model.connector", "lm_head"]
    parts += [f"model.text_model.{name}" for name in ("embed_tokens", "layers.0", "layers.2", "norm", "rotary_emb")]
    device_map = dict.fromkeys(parts, "cpu") | {"model.text_model.layers.1": "disk"}
    monkeypatch.setattr(hardware, "choose_placement", lambda _: {"device_map": device_map, "offload_folder": tmp_path})
    monkeypatch.setattr(hardware, "runs_natively_on_x86", lambda *_: False)
    spread, site = Engine(Settings(model=random_model)), Site(Component.MLP, 1, Pooling.ANSWER_MEAN)
    assert spread.family.model.get_decoder().layers[1].mlp.up_proj.weight.is_meta
    ours, plain = (e.generate([e.ask(e.view(shapes(0)), Question("Q"), 6, [site])])[0] for e in (spread, engine))
    assert ours.tokens == plain.tokens
    assert ours.activations[site] == pytest.approx(plain.activations[site], abs=1e-4)


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="weights are packed on x86 only")
@pytest.mark.parametrize("rows", [1, 30, 300])
@pytest.mark.parametrize(
    ("stored", "scale"), [(torch.float32, 1), (torch.bfloat16, 1), (torch.float16, 1), (torch.bfloat16, 2**24)]
)
def test_packing_loses_nothing_of_any_checkpoint(stored, scale, rows):
    torch.manual_seed(0)
    plain, inputs = torch.nn.Linear(96, 40).requires_grad_(False), torch.randn(1, rows, 96)
    plain.to(stored).float().weight.mul_(scale)
    torch.testing.assert_close(PackedLinear(plain)(inputs), plain(inputs), rtol=0, atol=2e-6 * scale)
