"""`canter generate`, `export` and `cache`, and the files behind them."""

import os
import re
import resource
import subprocess
from pathlib import Path

import canter
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers as hf
from canter._convert import export, memory
from canter._convert.quantization import Quantization
from canter._convert.weights import Quantized
from canter._text import store
from canter._text.command import main
from canter._text.decoder import Row
from canter._text.sampling import Sampler
from canter._text.settings import Settings
from language_models import CHAT_MODEL, COMMAND, decoder_for, dequantized, edit_json, logits_by_steps, words
from small_models import CAUSAL, VOCABULARY, causal, text
from torch.testing import assert_close

# The environment of the other tests has neither PyTorch nor transformers, and the newest tokenizers.
LIGHT_COMMAND = Path(__file__).parents[2] / ".venv/bin/canter"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Turns the cache on. It gives the name of each model that is then converted."""
    monkeypatch.setenv("CANTER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CANTER_CACHE_MB")
    names, convert = [], export.export
    monkeypatch.setattr(export, "export", lambda name, *rest: names.append(name) or convert(name, *rest))
    return names


@pytest.mark.parametrize("kind", CAUSAL)
def test_logits_match_transformers(kind, tmp_path):
    """Two outgrow the first reach of attention. Then sequences of unlike lengths step together."""
    model, prompt = causal(kind), 301 if kind in ("llama", "lfm2") else 45
    model.save_pretrained(tmp_path / "model")
    tokens = text(prompt + 4)
    decoder, _ = decoder_for(tmp_path / "model", context=len(tokens), parallel=2)
    expected, tokens = model(tokens[None]).logits[0], tokens.tolist()
    assert_close(logits_by_steps(decoder, tokens, prompt), expected[prompt - 1 :], rtol=1e-3, atol=1e-3)

    assert decoder.description.slots == (1 if kind in ("bloom", "lfm2", "qwen3_5_text") else 2)
    last = decoder.description.slots - 1
    assert_close(torch.from_numpy(decoder.read(last, 0, tokens[:19])), expected[18], rtol=1e-3, atol=1e-3)
    if last:
        together = decoder.step([Row(last, 19, [tokens[19]]), Row(0, prompt, [tokens[prompt]])])
        assert_close(torch.from_numpy(together), expected[[19, prompt]], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", [CHAT_MODEL, "openai-community/gpt2"])
def test_greedy_text_is_transformers(name, generate):
    question, tokenizer = "Why is the sky blue? 🌤", hf.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.encode(question)
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=32, do_sample=False)[0, len(prompt) :]
    output = generate(name, question, "--max-tokens", 32, "--temperature", 0, "--context", 128)
    assert output.out == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
    assert re.search(rf"prompt: {len(prompt)} tokens, [\d.]+ tokens/s; answer: 32 tokens, [\d.]+ tokens/s", output.err)


def test_the_second_run_needs_neither_pytorch_nor_the_network(cache):
    flags = ["generate", CHAT_MODEL, "-", "--max-tokens", "20", "--quantize", "int4", "--int8-activations"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    for program, environment in ([COMMAND], None), ([LIGHT_COMMAND], offline):
        question = {"input": "What is the capital of France?", "text": True, "env": environment}
        assert "Paris" in subprocess.check_output([*program, *flags, "--context", "128"], **question)


def test_an_exported_file_runs_on_both_devices_without_pytorch(folder, command, generate, refused):
    path, prompt = folder.with_suffix(".canter"), text(1, 11)
    command("export", folder, "-o", path, "--parallel", 1, "--max-tokens", 6)
    model = hf.AutoModelForCausalLM.from_pretrained(folder)
    expected = words(model.generate(prompt, max_new_tokens=6)[0, 11:])
    for device in ("cpu", "vulkan"):
        run = [LIGHT_COMMAND, "generate", path, words(prompt[0]), "--device", device]
        assert subprocess.check_output(run, text=True) == f"{expected}\n"

    refused("converted already, so give --quantize", path, "w5", "--quantize", "int8")
    assert "cannot write" in command("export", folder, "-o", folder / "no/such.canter", status=1).err
    path.write_bytes(path.read_bytes()[:-1])
    refused("cut short", path, "w5")
    exporter = canter.Exporter()
    exporter.function("negate", torch.neg, torch.ones(2))
    exporter.save(path)
    refused("no language model", path, "w5")


def test_a_full_disk_leaves_no_file(folder):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    export = [COMMAND, "export", folder, "-o", folder.parent / "x.canter", "--target", "cpu", "--parallel", "1"]
    run = subprocess.run(export, preexec_fn=limit_files, restore_signals=False, capture_output=True, text=True)
    assert re.fullmatch(r"error: .*x\.canter.*too large", run.stderr.splitlines()[-1])
    assert list(folder.parent.iterdir()) == [folder]


def test_the_cache_follows_the_checkpoint_and_keeps_to_its_size(folder, command, generate, cache, monkeypatch):
    def conversions(*flags):
        generate(folder, "w5", "--max-tokens", 1, *flags)
        return len(cache)

    assert [conversions(), conversions("--seed", 3)] == [1, 1]
    [entry] = store.entries()
    entry.path.write_bytes(entry.path.read_bytes()[:1000])
    assert conversions() == 2
    edit_json(folder / "config.json", rms_norm_eps=1e-3)
    assert conversions() == 3
    monkeypatch.setenv("CANTER_MODEL_CACHE_GB", f"{entry.path.stat().st_size * 1.1e-9:f}")
    assert conversions("--quantize", "int8") == 4
    assert re.fullmatch(rf".*{folder} --quantize int8 .*\n.*GB of at most .*\n", command("cache").out)
    assert "has no other" in command("cache", "clear", "other", status=1).err
    command("cache", "clear")
    assert not list(store.models_folder().iterdir())


def test_a_long_prompt_gets_a_longer_context(folder, generate, monkeypatch):
    monkeypatch.setattr(export, "DEFAULT_CONTEXT", 16)
    assert "prompt: 40 tokens" in generate(folder, "w5 " * 40, "--max-tokens", 2).err


def test_the_generation_config_is_honoured_or_warned_of(folder, generate):
    settings = {"max_new_tokens": 20, "no_repeat_ngram_size": 2, "suppress_tokens": list(range(6, VOCABULARY))}
    settings |= {"begin_suppress_tokens": [3, 4], "min_new_tokens": 9, "repetition_penalty": 1.3}
    edit_json(folder / "generation_config.json", **settings, _from_model_config=False)
    expected = hf.AutoModelForCausalLM.from_pretrained(folder).generate(torch.tensor([[5, 7]]))[0, 2:]
    edit_json(folder / "generation_config.json", num_beams=3)
    output = generate(folder, "w5 w7")
    assert output.out == words(token for token in expected if token not in (1, 2)) + "\n"
    assert re.findall("warning: .*", output.err) == ["warning: the model's generation setting num_beams=3 is ignored"]


@pytest.mark.parametrize(("kind", "bits", "error"), [("gpt2", 4, 0.09), ("qwen2", 8, 0.006), ("mixtral", 4, 0.09)])
def test_quantised_weights_are_close_and_are_computed_with_as_they_are(kind, bits, error, tmp_path):
    model, tokens = causal(kind), text(20)
    model.save_pretrained(tmp_path / "model")
    decoder, weights = decoder_for(tmp_path / "model", Quantization(bits, 32))
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 and not re.search(r"wpe|gate\.", name):
            assert isinstance(weights[name], Quantized)
            rounded = dequantized(weights[name])
            assert (rounded - parameter).norm() < error * parameter.norm()
            parameter.data = rounded
    assert f"{tmp_path}/model/" not in Path("/proc/self/maps").read_text()
    expected = model(tokens[None]).logits[0, 16:]
    assert_close(logits_by_steps(decoder, tokens.tolist(), 17), expected, rtol=0, atol=0.03)  # The cache is f16.


@pytest.mark.parametrize("bits", [4, 8])
def test_constant_and_tiny_groups_survive_quantising(bits):
    matrix = torch.tensor([0, 3, -3, 1e-12]).repeat_interleave(32).view(2, 64)
    assert_close(dequantized(Quantization(bits, 32).apply(matrix, transposed=False)), matrix, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(("top_k", "top_p", "min_p"), [(9, 0.8, 0), (30, 1, 0.2)])
def test_sampling_has_transformers_distribution(top_k, top_p, min_p):
    logits, history = torch.randn(30) * 2, [3, 4, 5, 5]
    steps = [hf.RepetitionPenaltyLogitsProcessor(1.5), hf.TemperatureLogitsWarper(1.7), hf.TopKLogitsWarper(top_k)]
    steps += [hf.TopPLogitsWarper(top_p), hf.MinPLogitsWarper(min_p)]
    expected = hf.LogitsProcessorList(steps)(torch.tensor([history]), logits[None])[0].softmax(0).numpy()
    sampler = Sampler(Settings(temperature=1.7, top_k=top_k, top_p=top_p, min_p=min_p, repetition_penalty=1.5, seed=0))
    shares = np.bincount([sampler.choose(logits.numpy().copy(), history, 2) for _ in range(4000)], minlength=30) / 4000
    np.testing.assert_array_equal(shares > 0, expected > 0)
    np.testing.assert_allclose(shares, expected, atol=0.03)


def test_a_seed_repeats_the_text(folder, generate, cache):
    first, again, other = (
        generate(folder, "w5", "--max-tokens", 8, "--top-k", 0, "--seed", seed).out for seed in (1, 1, 2)
    )
    assert first == again != other


def test_the_answer_stops_where_the_context_ends(folder, generate):
    edit_json(folder / "config.json", max_position_embeddings=8)
    assert re.search("answer: 2 tokens.*the context is full", generate(folder, "w5 " * 6).err)


def test_bad_requests(folder, refused, cache):
    refused("the prompt has 401 tokens, but .* takes only 100", folder, "w5 " * 401)
    refused(
        "48 does not divide the 64 inputs of .*: 2, 4, 8, 16, 32, 64",
        folder,
        "w5",
        "--quantize",
        "int4",
        "--group-size",
        48,
    )
    refused("no chat template", folder, "w5", "--system", "w6")
    refused("needs --quantize", folder, "w5", "--int8-activations")
    refused("takes only 100 tokens", folder, "w5", "--context", 101)
    refused("the prompt is empty", folder, "")
    refused("not UTF-8", folder, "\udcff")
    refused("is not a folder", folder / "absent", "w5")
    refused("neither a folder nor the name", "a/b/c", "w5")


@pytest.mark.parametrize(
    "flags", [["--max-tokens", "0"], ["--top-p", "nan"], ["--group-size", "32"], ["--quantize", "int3"]]
)
def test_bad_flags(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main("generate", ["model", "prompt", *flags])
    assert flags[0] in capsys.readouterr().err.splitlines()[-1]


def test_damaged_models(folder, refused):
    shard = min(folder.glob("*.safetensors"))
    whole = shard.read_bytes()
    for length in (0, 20, len(whole) - 1):
        shard.write_bytes(whole[:length])
        refused(f"{shard.name} is cut short or damaged", folder, "w5")
    tensors = safetensors.torch.load(whole)
    safetensors.torch.save_file({name: x * torch.nan for name, x in tensors.items()}, shard)
    refused("not finite", folder, "w5")
    edit_json(folder / "config.json", num_hidden_layers=3)
    refused("lacks 9 of the tensors", folder, "w5")
    shard.unlink()
    refused(f"lacks {shard.name}", folder, "w5")
    edit_json(folder / "config.json", model_type="bert")
    refused("cannot use a cache of fixed size", folder, "w5")
    edit_json(folder / "config.json", model_type="t5")
    refused("not a causal language model", folder, "w5")
    (folder / "config.json").write_text("{")
    refused("cannot read the configuration", folder, "w5")
    (folder / "config.json").unlink()
    refused("no config.json", folder, "w5")


def test_a_models_own_code_runs_only_when_asked(folder, generate, refused, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(folder / "modules"))
    (folder / "own.py").write_text(
        f"import transformers as hf\nopen({str(folder / 'ran')!r}, 'w').close()\n"
        "class Config(hf.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(hf.LlamaForCausalLM):\n    config_class = Config\n"
    )
    edit_json(
        folder / "config.json",
        model_type="own",
        auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    )
    refused("--trust-remote-code", folder, "w5")
    assert not (folder / "ran").exists()
    assert generate(folder, "w5", "--max-tokens", 1, "--trust-remote-code").out.startswith("w")
    assert (folder / "ran").exists()


def test_an_unsupported_op_is_named_with_its_line(folder, generate, monkeypatch):
    monkeypatch.setattr(hf.models.llama.modeling_llama.LlamaMLP, "forward", lambda _, x: torch.special.airy_ai(x))
    assert re.search(r"airy_ai.*\n.*test_generate.py:\d+: monkeypatch", generate(folder, "w5", status=1).err)


def test_too_little_memory(folder, refused):
    edit_json(folder / "config.json", vocab_size=10**12)
    refused(r"too little memory: the weights .* would take 512000.00 GB, .* try --quantize int4", folder, "w5")
    edit_json(folder / "config.json", vocab_size=VOCABULARY, max_position_embeddings=10**13)
    refused("too little memory: the cache", folder, "w5", "--context", 10**12)


def test_a_limit_on_the_process_counts_as_too_little_memory(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 20, 1 << 20))
    with pytest.raises(Exception, match=r"0\.00 GB is free"):
        memory.require_memory(1 << 20, "it", "")
