"""Networks that PyTorch has quantised to int8: PT2E's ops and graphs, and torchao's dynamic activations."""

import re

import canter
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Defines the ops.
from torch import nn
from torch.testing import assert_close

ops = torch.ops.quantized_decomposed


def on_canter(function):
    return torch.compile(function, backend="canter", fullgraph=True)


def per_tensor(x):
    codes = ops.quantize_per_tensor(x, 0.013, 120, 3, 250, torch.uint8)
    return codes, ops.dequantize_per_tensor(codes, 0.013, 120, 3, 250, torch.uint8)


def chosen(x):
    results = []
    for choose, dtype in ((ops.choose_qparams, torch.uint8), (ops.choose_qparams_symmetric, torch.int8)):
        limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        scale, zero = choose.tensor(x, *limits, 2.0**-12, dtype)
        codes = ops.quantize_per_tensor.tensor(x, scale, zero, *limits, dtype)
        results += [scale, zero, codes, ops.dequantize_per_tensor.tensor(codes, scale, zero, *limits, dtype)]
    return results


def per_channel(x):
    scales, zeros = x[0].abs() / 50 + 0.01, torch.arange(32) - 9
    codes = ops.quantize_per_channel(x, scales, zeros, 1, -128, 127, torch.int8)
    return codes, *(ops.dequantize_per_channel(codes, scales, z, 1, -128, 127, torch.int8) for z in (zeros, None))


def per_token(x):
    results = []
    for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
        scales, zeros = choose(x, torch.int8)
        codes = ops.quantize_per_token(x, scales, zeros, -128, 127, torch.int8)
        results += [scales, codes, ops.dequantize_per_token(codes, scales, zeros, -128, 127, torch.int8, torch.float32)]
    return results


def per_group(x):
    scales, zeros = x[:, :4].abs() / 4 + 0.1, (x[:, 4:8] * 2).to(torch.int32)
    codes = ops.quantize_per_channel_group(x, scales, zeros, -8, 7, torch.int8, 8)
    return codes, ops.dequantize_per_channel_group(codes, scales, zeros, -8, 7, torch.int8, 8, torch.float32)


@pytest.mark.parametrize("function", [per_tensor, chosen, per_channel, per_token, per_group])
def test_ops(function):
    x = torch.randn(6, 32)
    assert_close(on_canter(function)(x), function(x), atol=0, rtol=1e-6, check_dtype=False)


def test_a_zero_point_must_be_a_code():
    dequantise = on_canter(lambda x, zeros: ops.dequantize_per_channel(x, torch.ones(2), zeros, 0, -128, 127, x.dtype))
    with pytest.raises(ValueError, match="zero point"):
        dequantise(torch.ones(2, 3, dtype=torch.int8), torch.tensor([0, 128]))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.inner = nn.Conv2d(3, 16, 3, stride=2, padding=1), nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Linear(16, 24)

    def forward(self, x):
        x = torch.relu(self.stem(x))
        return self.head(torch.relu(self.inner(x) + x).permute(0, 2, 3, 1))


def check_in_integers(model, x, products, folder):
    """A sum that rounds another way can move a code by a step, so this is by the norm."""
    with torch.no_grad():
        found, expected = on_canter(model)(x), model(x)
    assert (found - expected).norm() < 1e-3 * expected.norm()
    (plan,) = folder.glob("*/*-lay-out-arena.txt")
    assert len(re.findall("i32 = widemul", plan.read_text())) == products


def quantised_by_pt2e(x, is_dynamic=False):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic))
    model = prepare_pt2e(torch.export.export(Residual().eval(), (x,)).module(), quantizer)
    model(x)
    return convert_pt2e(model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e(is_dynamic, tmp_path, monkeypatch):
    monkeypatch.setenv("CANTER_DUMP", str(tmp_path))
    x = torch.randn(2, 3, 12, 10)
    model = quantised_by_pt2e(x, is_dynamic)
    check_in_integers(model, x, model.code.count("quantized_decomposed.dequantize_per_channel"), tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_an_export_keeps_only_the_zero_points_that_are_not_zero(tmp_path):
    x = torch.randn(2, 3, 12, 10)
    model = quantised_by_pt2e(x)
    model._zero_point_1[2] = 40
    exporter = canter.Exporter()
    exporter.function("main", torch.export.export(model, (x,)))
    exporter.save(tmp_path / "model.canter", cpus="native")
    loaded = canter.load(tmp_path / "model.canter")
    assert [name for name in loaded.state if "zero_point" in name] == ["_zero_point_1"]
    assert (torch.from_numpy(loaded.main(x)) - model(x)).norm() < 0.01 * model(x).norm()


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
def test_torchao_dynamic_activations(mapping, tmp_path, monkeypatch):
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, MappingType, quantize_

    monkeypatch.setenv("CANTER_DUMP", str(tmp_path))
    model = nn.Sequential(nn.Linear(64, 48), nn.GELU(), nn.Linear(48, 40))
    quantize_(model, Int8DynamicActivationInt8WeightConfig(act_mapping_type=MappingType[mapping]))
    check_in_integers(model, torch.randn(2, 10, 64), 2, tmp_path)
