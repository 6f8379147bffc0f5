"""PyTorch on the Vulkan device, which here may be a software one: the sizes are small."""

import gc
import weakref

import pytest
import torch
import transformers as hf
from canter import _native
from canter._convert.quantization import Quantization
from canter._text.decoder import Row
from canter._torch.resident import Resident
from language_models import decoder_for, logits_by_steps
from small_models import causal, text
from test_models import MODELS
from torch.testing import assert_close

ON_GPU = {"backend": "canter", "fullgraph": True, "options": {"device": "vulkan", "frozen_weights": True}}


@pytest.fixture
def uploads(monkeypatch):
    """A weak reference to each buffer that a tensor is sent to."""
    sent = []

    class Recorded(_native.Buffer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            sent.append(weakref.ref(self))

    monkeypatch.setattr(_native, "Buffer", Recorded)
    return sent


def alive(uploads):
    gc.collect()
    return sum(buffer() is not None for buffer in uploads)


@pytest.mark.parametrize("kind", ["qwen2", "lfm2"])
def test_an_int4_model_gives_the_cpus_logits(kind, tmp_path):
    causal(kind).save_pretrained(tmp_path / "model")
    tokens, results = text(13).tolist(), []
    for device in ("vulkan", "cpu"):
        decoder, _ = decoder_for(tmp_path / "model", Quantization(4, 32), device, parallel=2)
        results.append(logits_by_steps(decoder, tokens[:-1], 9))
        if decoder.description.slots == 2:
            decoder.copy(0, 1, range(5))
            results[-1] = results[-1], decoder.step([Row(0, 12, tokens[12:]), Row(1, 5, tokens[5:6])])
    assert_close(*results, rtol=0, atol=0.02)


def test_a_missing_device_is_reported_first(refused):
    refused("no Vulkan device 99", "no/model", "Hello", "--device", "vulkan:99")


def test_frozen_weights_are_sent_when_they_change(uploads):
    first, second = (torch.nn.Linear(5, 6, bias=False).requires_grad_(False) for _ in range(2))
    compiled, x = torch.compile(lambda model, x: model(x), **ON_GPU), torch.randn(2, 5)
    calls = (first, None, 1), (first, None, 1), (first, 2, 2), (second, None, 3), (first, None, 3)
    for model, factor, count in calls:
        if factor:
            model.weight.mul_(factor)
        assert_close(compiled(model, x), model(x))
        assert len(uploads) == count


def test_all_shapes_share_one_copy_of_a_weight(uploads):
    model = torch.nn.Linear(5, 6, bias=False).requires_grad_(False)
    compiled = torch.compile(lambda model, x: model(x), **ON_GPU)

    def check(sent):
        for rows in (1, 2, 3):
            x = torch.randn(rows, 5)
            assert_close(compiled(model, x), model(x))
            assert (len(uploads), alive(uploads)) == (sent, 1)

    check(1)
    model.weight.add_(1)
    check(2)
    model.weight.data = torch.randn(6, 5)
    check(3)
    model.weight = torch.nn.Parameter(torch.randn(6, 5), requires_grad=False)
    assert_close(compiled(model, torch.ones(2, 5)), model(torch.ones(2, 5)))
    assert len(uploads) == 4
    torch.compiler.reset()
    assert alive(uploads) == 0


def reader(size):
    """A program that returns its variable."""
    return f"""ml_program.global private mutable @w : tensor<{size}xf32>
        func.func @main() -> tensor<{size}xf32> {{
          %w = ml_program.global_load @w : tensor<{size}xf32>
          return %w : tensor<{size}xf32>
        }}"""


def test_a_copy_lasts_as_long_as_its_tensor_and_one_of_its_programs(uploads):
    programs = [Resident(reader(3), {"device": "vulkan"}) for _ in range(2)]
    weights, result = [torch.randn(3), torch.randn(3)], torch.empty(3)
    for program, weight in ((0, 0), (0, 1), (1, 0), (1, 1)):
        programs[program].bind({"w": weights[weight]})([], [result.data_ptr()])
        assert torch.equal(result, weights[weight])
    assert len(uploads) == 2
    for dropped, left in ((programs, 2), (weights, 1), (programs, 0)):
        dropped.pop()
        assert alive(uploads) == left


def test_bart_makes_its_decoders_input_from_labels():
    model, inputs = MODELS["bart"]()
    inputs["labels"] = inputs.pop("decoder_input_ids")
    with torch.no_grad():
        assert_close(torch.compile(model.eval(), **ON_GPU)(**inputs)[:2], model(**inputs)[:2], rtol=1e-4, atol=1e-4)


def test_whisper_gives_eagers_tokens():
    model, inputs = MODELS["whisper"]()
    model.generation_config = hf.GenerationConfig(decoder_start_token_id=1, pad_token_id=0, max_new_tokens=4)
    expected = model.eval().generate(inputs["input_features"])
    model.compile(**ON_GPU)
    assert torch.equal(model.generate(inputs["input_features"], cache_implementation="static"), expected)


@pytest.mark.parametrize("bounds", [(0, 300, 1), (1, -100, -0.3), (-50, 50, 0.0007)])
def test_a_range_of_f32_needs_no_f64(bounds, tmp_path, monkeypatch):
    monkeypatch.setenv("CANTER_DUMP", str(tmp_path))
    actual = torch.compile(lambda x: torch.arange(*bounds, dtype=x.dtype) + x, dynamic=False, **ON_GPU)(torch.zeros(()))
    assert_close(actual, torch.arange(*bounds, dtype=torch.float64).float(), rtol=2**-23, atol=1e-12)
    assert ["xf64>" in file.read_text() for file in tmp_path.rglob("00-input.txt")] == [False]


def test_buffers_must_fit_the_variables():
    weight = torch.ones(3)
    buffer = _native.Buffer(_native.compile(reader(3), {"device": "vulkan"}), "w", weight.data_ptr())
    for size, device, count, message in (
        (4, "vulkan", 1, "size"),
        (3, "cpu", 1, "device"),
        (3, "vulkan", 2, "given 2"),
    ):
        with pytest.raises(_native.Error, match=message):
            _native.Instance(_native.compile(reader(size), {"device": device}), [buffer] * count)
