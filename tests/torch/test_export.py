"""canter.Exporter with PyTorch."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import canter
import numpy as np
import pytest
import torch
import transformers
from small_models import causal, text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.canter"


class Averager(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("count", torch.zeros(()), persistent=False)

    def forward(self, x, *, mask=None):
        y = self.linear(x * mask).relu()
        self.total += y.sum(0)
        self.count += len(x)
        return {"y": y, "nothing": None}

    def mean(self):
        return self.total / self.count + self.linear.bias


def test_a_module_and_its_methods_share_their_state(path):
    module, x, mask = Averager().requires_grad_(False), torch.randn(5, 4), torch.rand(4)
    exporter = canter.Exporter()
    exporter.function("mean", module.mean)
    for rows in (2, 5):
        exporter.function("forward", module, x[:rows], mask=mask)
    exporter.save(path, cpus="native")
    model = canter.load(path)
    assert sorted(model.state) == ["count", "linear.bias", "linear.weight", "total"]
    for rows in (5, 2):
        result = model.forward(x[:rows], mask=mask)
        np.testing.assert_allclose(result["y"], module(x[:rows], mask=mask)["y"], atol=1e-6)
        assert result["nothing"] is None
    np.testing.assert_allclose(model.mean(), module.mean(), atol=1e-6)


def test_two_modules_keep_their_weights_apart(path):
    modules = {name: torch.nn.Linear(4, 4).half().requires_grad_(False) for name in ("first", "second")}
    x = torch.ones(4).half()
    exporter = canter.Exporter()
    for name, module in modules.items():
        exporter.function(name, module, x)
    with pytest.raises(canter.Error, match="argument input is not a tensor"):
        exporter.function("third", modules["first"], 1.0)
    exporter.save(path, cpus="native")
    model = canter.load(path)
    assert list(model.state) == ["weight", "bias", "second.weight", "second.bias"]
    for name, module in modules.items():
        np.testing.assert_allclose(model.functions[name](x).astype(np.float32), module(x).float(), atol=0.02)


def exported(path, device="cpu", **functions):
    """Each function comes with its examples."""
    exporter = canter.Exporter()
    for name, (function, *examples) in functions.items():
        exporter.function(name, function, *examples)
    exporter.save(path, **{"cpus": "native"} if device == "cpu" else {"targets": device})
    return canter.load(path, device=device)


@dataclasses.dataclass(slots=True)
class Memory:
    sums: dict


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.h, self.pair = torch.zeros(2), (torch.ones(2), torch.zeros(2))
        self.memory = Memory({"all": [torch.zeros(2)]})

    def forward(self, x):
        before, self.h = self.h, self.h + x
        self.pair = self.pair[::-1]
        self.memory.sums["all"][0].add_(self.h * self.pair[0])
        self.shown_when_debugging = x
        return before, self.h, self.memory.sums["all"][0].clone()


def test_tensors_that_are_not_buffers_are_state_too(path):
    module, x = Recurrent(), torch.ones(2)
    model = exported(path, step=(module, x))
    assert sorted(model.state) == ["h", "memory.sums.all.0", "pair.0", "pair.1"]
    for _ in range(3):
        np.testing.assert_array_equal(model.step(x), torch.stack(module(x)))


class Accumulator(torch.nn.Module):
    def __init__(self, start, update):
        super().__init__()
        self.h, self.other, self.update = start, torch.zeros(2), update

    def forward(self, x):
        self.h = self.update(self.h, x)
        return x * self.h + self.other


@pytest.mark.parametrize(
    ("start", "update", "message"),
    [
        (None, lambda h, x: x if h is None else h + x, r"changes h from None to torch.float32\[2\]"),
        (0, lambda h, _: h + 1, "changes h from 0 to 1"),
        (np.float32(0), lambda h, _: h + 1, "changes h from 'NumPy data"),
        (torch.zeros(()), torch.add, r"changes h from torch.float32\[\] to torch.float32\[2\]"),
    ],
)
def test_state_that_cannot_be_kept_is_named(start, update, message):
    module = Accumulator(start, update)
    with pytest.raises(canter.Error, match=message):
        canter.Exporter().function("step", module, torch.ones(2))
    assert module.h is start


def test_state_that_shares_memory_is_refused():
    module = Accumulator(torch.zeros(2), torch.add)
    module.other = module.h
    with pytest.raises(canter.Error, match="assigns to h, which starts as the same tensor as other"):
        canter.Exporter().function("step", module, torch.ones(2))
    module.other, module.update = module.h[1:], torch.Tensor.add_
    with pytest.raises(canter.Error, match="h is written to, and shares memory with other"):
        canter.Exporter().function("step", module, torch.ones(2))


class Lookup(torch.nn.Module):
    """Its second index depends on state that it has already written."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(3, 2)
        self.register_buffer("log", torch.zeros(4, 2))
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("is_odd", torch.zeros(9, dtype=torch.bool))
        self.register_buffer("phase", torch.ones(9, dtype=torch.complex64))
        self.register_buffer("scale", torch.ones(9, dtype=torch.float16))

    def forward(self, tokens):
        self.is_odd.logical_not_()
        self.phase *= 1j
        self.scale += 1
        self.log[self.calls] = torch.ones(1, 2)
        self.calls += 1
        rows = self.table(tokens)
        return rows + self.table.weight[self.log.sum().long() // 2]


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_an_index_out_of_range_names_its_line_and_changes_nothing(path, device):
    module, tokens, line = Lookup().requires_grad_(False), torch.tensor([2, 0]), Lookup.forward.__code__.co_firstlineno
    model = exported(path, device, lookup=(module, tokens))

    def is_refused(given, code):
        before = {name: model.state[name].tobytes() for name in model.state}
        with pytest.raises(canter.Error, match=rf"(?s)^index out of range.*test_export.py:{code}"):
            model.lookup(given)
        assert {name: model.state[name].tobytes() for name in model.state} == before

    for _ in range(2):
        is_refused([999, -5], f"{line + 6}: rows = ")
        np.testing.assert_allclose(model.lookup(tokens), module(tokens))
    is_refused(tokens, f"{line + 7}: return ")


def test_a_plain_functions_failure_names_its_line_too(path):
    def invert(a):
        return torch.linalg.inv(a)

    model = exported(path, invert=(invert, torch.eye(2)))
    np.testing.assert_allclose(model.invert([[2.0, 0], [0, 4]]), [[0.5, 0], [0, 0.25]])
    with pytest.raises(canter.Error, match=rf"singular.*\n.*test_export.py:{invert.__code__.co_firstlineno + 1}: "):
        model.invert([[0.0, 0], [0, 4]])


def test_a_result_that_is_not_a_tensor_is_named():
    with pytest.raises(canter.Error, match=r"returns a range as result\['cache'\]"):
        canter.Exporter().function("f", lambda x: {"y": x, "cache": range(2)}, torch.ones(1))


def test_an_exported_program_needs_no_arguments(path):
    module, x, mask = Averager().requires_grad_(False), torch.randn(5, 4), torch.rand(4)
    program = torch.export.export(module, (x,), {"mask": mask})
    with pytest.raises(canter.Error, match="give it no arguments"):
        canter.Exporter().function("forward", program, x)
    model = exported(path, forward=(program,))
    assert "x: 5x4xf32, mask: 4xf32" in repr(model.forward)
    np.testing.assert_allclose(model.forward(x, mask=mask)["y"], module(x, mask=mask)["y"], atol=1e-6)
    np.testing.assert_allclose(model.state["total"], module.total, atol=1e-6)


def test_plain_functions_share_what_they_close_over(path):
    layer, total, x = torch.nn.Linear(2, 2), torch.zeros(2), torch.randn(2)

    def add(x):
        nonlocal total
        total = total + layer(x)

    model = exported(path, add=(add, x), read=(lambda: total * 2,), square=(torch.square, x))
    assert sorted(model.state) == ["layer.bias", "layer.weight", "total"]
    for _ in range(2):
        model.add(x)
    np.testing.assert_allclose(model.read(), 4 * layer(x).detach(), atol=1e-6)
    np.testing.assert_allclose(model.square(x), x * x)
    assert "jax" not in sys.modules


def test_transformers_static_cache_wrapper(path):
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    network, prompt = causal("llama"), text(1, 1)
    expected = network.generate(prompt, max_new_tokens=8, do_sample=False)[0].tolist()
    network.generation_config.cache_implementation = "static"
    wrapper = TorchExportableModuleWithStaticCache(network, batch_size=1, max_cache_len=8, device="cpu")
    exporter = canter.Exporter()
    examples = {"input_ids": prompt, "cache_position": torch.tensor([0])}
    exporter.function("module", wrapper, **examples)
    exporter.function("program", torch.export.export(wrapper, (), examples))
    exporter.save(path, cpus="native")
    for name in ("module", "program"):
        step, tokens = canter.load(path).functions[name], expected[:1]
        for position in range(8):
            tokens.append(step(input_ids=[tokens[-1:]], cache_position=[position]).argmax().item())
        assert tokens == expected
        with pytest.raises(canter.Error, match="out of range for a dimension of size 8"):
            step(input_ids=[[5]], cache_position=[8])


def test_the_language_model_in_the_docs(tmp_path, monkeypatch):
    """It runs as written, on a small model in place of the pretrained one."""
    page = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
    [example] = [block for block in re.findall(r"(?s)```python\n(.*?)```", page) if "transformers" in block]
    network, names = causal("llama"), {}
    network.resize_token_embeddings(8000)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: network)
    monkeypatch.chdir(tmp_path)
    exec(example, names)
    prompt, tokens = names["prompt"], names["tokens"]
    assert tokens == network.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0].tolist()
    assert "cache.layers.0.keys" in names["model"].state
    names["model"].reset()
    assert [names["model"].step([[token]]).item() for token in prompt][-1] == tokens[len(prompt)]


def test_one_encoder_serves_every_length_from_c(path):
    network = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    lengths = {"input_ids": {1: torch.export.Dim("length", min=1, max=512)}}
    exporter = canter.Exporter()
    exporter.function("embed", torch.export.export(network, (text(1, 9),), dynamic_shapes=lengths))
    exporter.save(path, cpus="native")
    root, caller = Path(__file__).parents[2], path.with_name("call")
    library = Path(canter.__file__).with_name("libcanter.so").resolve()
    build = ["cc", f"-I{root}/include", root / "tests/deploy/call.c", library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*build, "-o", caller], check=True)

    def call(tokens):
        command = [caller, path, "embed", str(tokens.numel())]
        return subprocess.run(command, input=tokens.numpy().tobytes(), capture_output=True, check=False)

    for length in (1, 2, 16, 17, 100, 256, 257, 511, 512):
        tokens = text(1, length)
        expected = network(tokens).last_hidden_state.detach().flatten()
        np.testing.assert_allclose(np.frombuffer(call(tokens).stdout, np.float32), expected, atol=2e-4)
    assert b"input_ids_1 is 513, which is outside the range 1..512" in call(text(1, 513)).stderr
    assert b"index out of range for a dimension of size 30522" in call(torch.tensor([[5, 99999]])).stderr


def test_a_cache_as_state_takes_prompts_of_any_length(path):
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    network, prompt = causal("llama"), text(1, 21)
    expected = network.generate(prompt, min_new_tokens=3, max_new_tokens=3, do_sample=False)[0].tolist()
    network.generation_config.cache_implementation = "static"
    wrapper = TorchExportableModuleWithStaticCache(network, batch_size=1, max_cache_len=24, device="cpu")
    length = torch.export.Dim("length", min=1, max=20)
    examples = {"input_ids": text(1, 3), "cache_position": torch.arange(3)}
    lengths = {"input_ids": {1: length}, "cache_position": {0: length}}
    exporter = canter.Exporter()
    exporter.function("step", torch.export.export(wrapper, (), examples, dynamic_shapes=lengths))
    exporter.save(path, cpus="native")
    step = canter.load(path).step
    step(input_ids=[expected[:3]], cache_position=[0, 1, 2])
    for start, stop in [(3, 21), (21, 22), (22, 23)]:  # The first one's padding reaches the end of the cache.
        logits = step(input_ids=[expected[start:stop]], cache_position=list(range(start, stop)))
        assert logits[0, -1].argmax() == expected[stop]


def test_a_size_without_a_bound_is_refused():
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(3),), dynamic_shapes=({0: torch.export.Dim("n")},))
    with pytest.raises(Exception, match="the size input_0 has no upper bound"):
        canter.Exporter().function("relu", program)
