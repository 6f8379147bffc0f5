"""The forms in which models are published. Each is written here as its own tools write it."""

import hashlib
import http.server
import json
import threading

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf
from canter._convert.checkpoint import Checkpoint
from canter._convert.ggml_blocks import READERS
from canter._convert.weights import Quantized
from gguf_models import write_gguf
from language_models import decoder_for, dequantized, edit_json, logits_by_steps
from small_models import CAUSAL, causal, text
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D


def check_logits(checkpoint, model, atol=0.03):
    """The cache of a quantised model is f16."""
    tokens, (decoder, weights) = text(20), decoder_for(checkpoint)
    expected = model(tokens[None]).logits[0, 16:]
    assert_close(logits_by_steps(decoder, tokens.tolist(), 17), expected, rtol=0, atol=atol)
    return weights


def in_words(codes, bits, order=None):
    """Along the last axis. The code at order[k] of each run goes k-th from the lowest bits."""
    runs = codes.unflatten(-1, (-1, 32 // bits))[..., order or slice(None)]
    return (runs << torch.arange(0, 32, bits)).sum(-1).to(torch.int32).contiguous()


def save_packed(model, folder, settings):
    """Gives the model's layers random codes, and leaves the model with what they mean."""
    bits, group, tensors = settings["bits"], 32, {}
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.nn.Linear | Conv1D) or layer is model.lm_head:
            continue
        inputs, outputs = (layer.weight if isinstance(layer, Conv1D) else layer.weight.T).shape
        codes, groups = torch.randint(2**bits, (inputs, outputs)), inputs // group
        zeros = 2 ** (bits - 1) + torch.randint(-1, 2, (groups, outputs)) * (not settings.get("sym"))
        scales = ((torch.rand(groups, outputs) + 1) * 0.3 / 2**bits).half()
        group_of = (torch.randperm(inputs) if settings.get("desc_act") else torch.arange(inputs)) // group
        matrix = (codes - zeros[group_of]) * scales.float()[group_of]
        layer.weight.data = matrix if isinstance(layer, Conv1D) else matrix.T
        if settings["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            parts = {"qweight": in_words(codes, bits, order), "qzeros": in_words(zeros, bits, order)}
        else:
            stored = zeros if settings.get("checkpoint_format") == "gptq_v2" else zeros - 1
            parts = {"qweight": in_words(codes.T, bits).T, "qzeros": in_words(stored, bits), "g_idx": group_of.int()}
        tensors |= {f"{name}.{part}": x.contiguous() for part, x in (parts | {"scales": scales}).items()}
    floats = {name: x for name, x in model.named_parameters() if name.replace(".weight", ".qweight") not in tensors}
    model.config.save_pretrained(folder)
    edit_json(folder / "config.json", quantization_config=settings | {"group_size": group})
    safetensors.torch.save_file(tensors | floats, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("qwen2", {"quant_method": "gptq", "bits": 4, "desc_act": True}),
        ("llama", {"quant_method": "gptq", "bits": 4, "sym": True, "checkpoint_format": "gptq_v2"}),
        ("gpt2", {"quant_method": "gptq", "bits": 8, "desc_act": True}),
        ("qwen2", {"quant_method": "awq", "bits": 4, "version": "GEMM"}),
    ],
)
def test_gptq_and_awq(kind, settings, tmp_path):
    model = causal(kind).requires_grad_(False)
    save_packed(model, tmp_path / "model", settings)
    weights = check_logits(tmp_path / "model", model)
    assert sum(isinstance(weight, Quantized) for weight in weights.values()) == (8 if kind == "gpt2" else 14)


def test_packed_checkpoints_that_are_refused(folder, refused):
    settings = {"quant_method": "gptq", "bits": 4}
    save_packed(causal("llama").requires_grad_(False), folder, settings)
    refused("quantised already", folder, "w5", "--quantize", "int4")
    edit_json(folder / "config.json", quantization_config=settings | {"bits": 8})
    refused("q_proj.qweight does not suit a layer from 64 to 64", folder, "w5")
    for wrong in ({"bits": 3}, {"checkpoint_format": "marlin"}, {"quant_method": "fp8"}):
        edit_json(folder / "config.json", quantization_config=settings | wrong)
        refused(f"{next(iter(wrong.values()))}.*Canter reads GPTQ", folder, "w5")


@pytest.mark.parametrize("name", READERS)
def test_blocks_mean_what_they_do_to_ggml(name):
    kind = gguf.GGMLQuantizationType[name]
    size, length = gguf.GGML_QUANT_SIZES[kind]
    blocks = torch.randint(256, (40, 3, length), dtype=torch.uint8)
    with np.errstate(invalid="ignore"):
        expected = torch.from_numpy(gguf.dequantize(blocks.flatten(1).numpy(), kind))
    assert_close(dequantized(READERS[name](blocks, (40, 3 * size))), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("kind", "types"), [("llama", [*READERS, "F16", "BF16"]), ("qwen2", ["Q4_K", "Q6_K"]), ("llama", ["F32"])]
)
def test_gguf(kind, types, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "initializer_range": 0.05}
    if types == ["F32"]:
        sizes["rope_parameters"] = {"rope_type": "llama3", "rope_theta": 1e4, "original_max_position_embeddings": 32}
        sizes["rope_parameters"] |= {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(kind, **CAUSAL[kind] | sizes)).eval()
    write_gguf(model.requires_grad_(False), tmp_path / "model.gguf", types)
    check_logits(tmp_path / "model.gguf", model, 1e-4 if types == ["F32"] else 0.03)


def test_six_bit_codes_are_packed_for_integer_products(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}
    model = hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model("qwen2", **CAUSAL["qwen2"] | sizes)).eval()
    write_gguf(model.requires_grad_(False), path := tmp_path / "model.gguf", ["Q6_K"])
    tokens = text(20).tolist()
    exact, rounded = (logits_by_steps(decoder_for(path, int8_activations=it)[0], tokens, 17) for it in (False, True))
    assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()
    [weight, *_] = (it for it in Checkpoint(str(path)).load(None)[1].values() if isinstance(it, Quantized))
    packed = weight.in_six_bits()
    assert 4 * (packed.codes.nbytes + packed.upper_bits.nbytes) == 3 * weight.codes.nbytes


def test_a_gguf_file_from_the_command(tmp_path, generate, refused):
    model, path = causal("llama").requires_grad_(False), tmp_path / "model.gguf"
    write_gguf(model, path, ["Q8_0"])
    assert "prompt: 5 tokens" in generate(path, "Hello", "--max-tokens", 3, "--context", 32, "--int8-activations").err
    whole = path.read_bytes()
    for length in (0, 20, len(whole) // 100, len(whole) - 100):
        path.write_bytes(whole[:length])
        refused("cut short, damaged or not GGUF", path, "Hello")
    sizes = CAUSAL["llama"] | {"hidden_size": 256, "intermediate_size": 256}
    write_gguf(hf.LlamaForCausalLM(hf.LlamaConfig(**sizes)).requires_grad_(False), path, ["TQ2_0"])
    refused("has TQ2_0 tensors; Canter reads Q4_0", path, "Hello")


@pytest.mark.parametrize(
    ("kind", "layers"), [("qwen2", ("q_proj", "down_proj", "embed_tokens")), ("gpt2", ("c_attn",))]
)
def test_a_lora_adapter_is_merged(kind, layers, tmp_path, refused):
    model, tensors, rank = causal(kind), {}, 3
    model.save_pretrained(tmp_path / "base")
    for name, layer in model.named_modules():
        if name.endswith(layers):
            embeds = isinstance(layer, torch.nn.Embedding)
            inputs, outputs = (layer.weight.T if isinstance(layer, torch.nn.Linear) else layer.weight).shape
            a, b = torch.randn(rank, inputs) / 9, torch.randn(outputs, rank) / 9
            scale = (2 if "down" in name else 6) / rank
            key = f"base_model.model.{name}.lora_" + ("embedding_{}" if embeds else "{}.weight")
            tensors |= {key.format("A"): a, key.format("B"): b}

            def add(_, given, result, a=a, b=b, scale=scale, embeds=embeds):
                return result + (a.T[given[0]] if embeds else given[0] @ a.T) @ b.T * scale

            layer.register_forward_hook(add)
    (folder := tmp_path / "adapter").mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": str(tmp_path / "base"), "r": rank, "lora_alpha": 6}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"alpha_pattern": {"down_proj": 2}}))
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    check_logits(folder, model, 1e-3)

    safetensors.torch.save_file(dict(list(tensors.items())[1:]), folder / "adapter_model.safetensors")
    with pytest.raises(RuntimeError, match="does not fit its base"):
        Checkpoint(str(folder)).load(None)
    edit_json(folder / "adapter_config.json", use_dora=True)
    refused("not a plain LoRA adapter, since it has use_dora", folder, "w5")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for Hugging Face. It has the `files` of one model, or else gives the error in `failure`."""

    class Hub(http.server.BaseHTTPRequestHandler):
        files, failure, revision = {}, None, "1" * 40

        def do_HEAD(self):
            body, status, code = b"", *(self.failure or (200, ""))
            if "/tree/" in self.path:
                body = json.dumps(
                    [{"type": "file", "path": n, "size": len(x), "oid": n} for n, x in self.files.items()]
                )
            elif self.path.startswith("/api/"):
                names = [{"rfilename": name} for name in self.files]
                body = json.dumps({"id": "someone/something", "sha": self.revision, "siblings": names})
            name = self.path.rpartition("/")[2]
            body = b"" if self.failure else body.encode() if body else self.files[name]
            self.send_response_only(status)
            headers = {"X-Error-Code": code, "Content-Length": len(body), "X-Repo-Commit": self.revision}
            for header, value in (headers | {"ETag": hashlib.sha1(body).hexdigest()}).items():
                self.send_header(header, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        yield Hub
        server.shutdown()


@pytest.mark.parametrize(
    ("failure", "message"),
    [((404, "RepoNotFound"), "no such model"), ((403, "GatedRepo"), "is gated"), ((407, ""), "not be downloaded")],
)
def test_a_failed_download(failure, message, hub, refused):
    hub.failure = failure
    refused(message, "someone/something", "Hello")


def test_shards_by_the_indexs_names_and_offline_with_files_missing(folder, hub, monkeypatch):
    index = folder / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-0", "part-0"))
    hub.files = {file.name.replace("model-0", "part-0"): file.read_bytes() for file in folder.iterdir()}
    hub.files["LICENSE.txt"] = b"Some terms"
    Checkpoint("someone/something").load(None)
    [licence] = folder.parent.glob("hub/*/snapshots/*/LICENSE.txt")
    licence.unlink()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    checkpoint = Checkpoint("someone/something")
    assert checkpoint.revisions == {"someone/something": hub.revision}
    assert "lm_head.weight" in checkpoint.load(None)[1]


def test_a_new_revision_is_converted_once_the_hub_is_asked_again(folder, hub, generate, command, monkeypatch):
    monkeypatch.setenv("CANTER_CACHE_DIR", str(folder.parent / "cache"))
    monkeypatch.delenv("CANTER_CACHE_MB")
    hub.files = {file.name: file.read_bytes() for file in folder.iterdir()}
    for revision, seconds, failure, kept in (
        ("1", 99, None, "1"),
        ("2", 99, None, "1"),
        ("2", 0, (407, ""), "1"),
        ("2", 0, None, "2"),
    ):
        hub.revision, hub.failure = revision * 40, failure
        monkeypatch.setattr("canter._text.store.HUB_TRUST_SECONDS", seconds)
        generate("someone/something", "w5", "--max-tokens", 1)
        assert f"{kept * 8}  someone/something" in command("cache").out
