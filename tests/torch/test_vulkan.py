"""PyTorch on the Vulkan device, which here may be a software one: the sizes are small."""

import pytest
import torch
import transformers as hf
from canter._generate.checkpoint import Checkpoint
from canter._generate.command import main
from canter._generate.decoder import Decoder
from canter._generate.quantization import Quantization
from canter._torch.resident import Resident
from small_models import causal, text
from test_generate import logits_by_steps
from test_models import MODELS
from torch.testing import assert_close

ON_GPU = {"backend": "canter", "fullgraph": True, "options": {"device": "vulkan", "frozen_weights": True}}


@pytest.fixture
def uploads(monkeypatch):
    names, upload = [], Resident.upload
    monkeypatch.setattr(Resident, "upload", lambda self, name, x: names.append(name) or upload(self, name, x))
    return names


@pytest.mark.parametrize("kind", ["qwen2", "lfm2"])
def test_an_int4_model_gives_the_cpus_logits_and_stays_on_the_device(kind, tmp_path, uploads):
    causal(kind).save_pretrained(tmp_path)
    loaded, tokens = Checkpoint(str(tmp_path)).load(Quantization(4, 32)), text(12).tolist()
    decoder = Decoder(*loaded, 13, device="vulkan")
    assert_close(
        logits_by_steps(decoder, tokens, 9), logits_by_steps(Decoder(*loaded, 13), tokens, 9), rtol=0, atol=0.02
    )
    assert uploads
    uploads.clear()
    decoder.feed([5])
    assert not uploads


def test_a_missing_device_is_reported_first(capsys):
    assert main(["no/model", "Hello", "--device", "vulkan:99"]) == 1
    assert "no Vulkan device 99" in capsys.readouterr().err


def test_frozen_weights_are_sent_when_they_change(uploads):
    first, second = (torch.nn.Linear(5, 6, bias=False).requires_grad_(False) for _ in range(2))
    compiled, x = torch.compile(lambda model, x: model(x), **ON_GPU), torch.randn(2, 5)
    for model, factor, count in ((first, None, 1), (first, None, 1), (first, 2, 2), (second, None, 3)):
        if factor:
            model.weight.mul_(factor)
        assert_close(compiled(model, x), model(x))
        assert len(uploads) == count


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
