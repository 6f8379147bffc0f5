"""torch.compile(backend="canter") as its users see it."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from canter import _native
from torch import nn
from torch.testing import assert_close


def on_canter(function, **options):
    return torch.compile(function, backend="canter", fullgraph=True, **options)


@pytest.fixture
def addresses(monkeypatch):
    """The argument and result addresses of each call."""
    calls, call = [], _native.Executable.__call__

    def record(self, arguments, results, *sizes):
        calls.append((arguments, results))
        call(self, arguments, results, *sizes)

    monkeypatch.setattr(_native.Executable, "__call__", record)
    return calls


def test_the_entry_point_needs_no_import_and_no_jax():
    script = """if True:
        import sys, torch
        assert torch.compile(lambda x: x * 2 + 1, backend="canter")(torch.arange(3)).tolist() == [1, 3, 5]
        assert "canter._native" in sys.modules and "jax" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


LAYOUTS = {
    "dense": lambda: torch.randn(2, 3, 4, 5),
    "permuted": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "sliced": lambda: torch.randn(3, 7, 4, 9)[1:, ::3, :, 2:7],
    "expanded": lambda: torch.randn(3, 1, 5).expand(2, 3, 4, 5),
    "overlapping": lambda: torch.randn(2, 3, 8).unfold(2, 5, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tensors_and_weights_cross_without_a_copy(layout, addresses):
    x, model = LAYOUTS[layout](), nn.Linear(5, 6).requires_grad_(False)
    y = on_canter(model)(x)
    assert_close(y, model(x))
    [(arguments, results)] = addresses
    assert sorted(arguments) == sorted(t.data_ptr() for t in (x, model.weight, model.bias))
    assert results == [y.data_ptr()]


def test_results_have_eagers_strides_and_share_memory_as_eagers_do():
    def function(x):
        y = x.sin()
        return y, y[1], x.transpose(0, 1), x.clone()

    x = LAYOUTS["permuted"]()
    y, row, turned, clone = results = on_canter(function)(x)
    assert_close(results, function(x), check_stride=True)
    assert row.data_ptr() == y[1].data_ptr()
    assert turned.data_ptr() == x.data_ptr() != clone.data_ptr()


def test_a_changed_weight_is_seen(programs):
    model, x = nn.Linear(5, 6).requires_grad_(False), torch.randn(2, 5)
    compiled = on_canter(model)
    compiled(x)
    model.weight.mul_(2)
    model.bias.data = torch.randn(6)
    assert_close(compiled(x), model(x))
    assert len(programs) == 1


def test_changing_numbers_do_not_compile_again(programs):
    def function(cache, row, position, rate):
        cache[position] = row * rate + position
        return cache.sum(0)

    compiled, ours, theirs = on_canter(function), torch.zeros(20, 4), torch.zeros(20, 4)
    for position in range(2, 12):
        row = torch.randn(4)
        assert_close(compiled(ours, row, position, position / 7), function(theirs, row, position, position / 7))
    assert len(programs) <= 2


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(2, 16, 4))
        self.register_buffer("length", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.keys.index_copy_(1, self.length, x)
        self.length += 1
        return (x @ self.keys.mT).softmax(-1)


def test_buffers_are_updated_in_place(addresses):
    ours, theirs = Cached(), Cached()
    compiled = on_canter(ours)
    for x in torch.randn(3, 2, 1, 4):
        assert_close(compiled(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())
    assert all(ours.keys.data_ptr() in side for call in addresses for side in call)


def test_writes_through_views_and_aliases():
    def function(a, b, c):
        a.mul_(2)
        c[::2] += 1
        return a + b

    def run(function):
        first, second = torch.arange(12.0), torch.arange(24.0).view(4, 6)
        return function(first[:8], first[4:], second[:, 1:4]), first, second

    assert_close(run(on_canter(function)), run(function))


def convolutional():
    layers = [nn.Conv2d(3, 4, 3, padding=1, padding_mode="replicate"), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.ConvTranspose2d(4, 4, 3, 2, groups=2), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 5)), lambda count: torch.randn(count, 3, 8, 8)


def transformer():
    block = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(9, 16), block, nn.Flatten(), nn.Linear(96, 5))
    return model, lambda count: torch.randint(9, (count, 6))


def bags():
    return nn.EmbeddingBag(9, 5), lambda count: torch.randint(9, (count, 6))


@pytest.mark.parametrize("make", [convolutional, transformer, bags])
def test_training_follows_eager(make):
    theirs, batch = make()
    ours = copy.deepcopy(theirs)
    runs = [(model, torch.optim.SGD(model.parameters(), 0.1)) for model in (on_canter(ours), theirs)]
    for count in (4, 4, 7):
        x, labels = batch(count), torch.randint(5, (count,))
        for model, optimizer in runs:
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fused_encoder_layer_that_evaluation_uses(options):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **options).eval().requires_grad_(False)
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[4], [2]])
    compiled = on_canter(layer)
    for masks in ({}, {"src_key_padding_mask": padding}, {"src_mask": torch.ones(5, 5).triu(1).bool()}):
        assert_close(compiled(x, **masks), layer(x, **masks))


GRADIENTS = {
    "weight norm": lambda x, y: torch._weight_norm(x, y[:, :1], 0),
    "distances": lambda x, y: torch.cdist(x, y, 1.5) + torch.cdist(x, y, 1) + torch.cdist(x, y, torch.inf),
    "masked scatter": lambda x, y: x.masked_scatter(x > 0, y),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_outside_core_aten(name):
    inputs = [torch.randn(4, 6, requires_grad=True) for _ in range(2)]
    assert_close(
        *(torch.autograd.grad(f(*inputs).sin().sum(), inputs) for f in (on_canter(GRADIENTS[name]), GRADIENTS[name]))
    )


def test_training_saves_no_copy_of_a_weight():
    model, saved = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        on_canter(model)(torch.randn(2, 64, requires_grad=True))
    assert {x.data_ptr() for x in saved if x.numel() == 64 * 64} == {model[k].weight.data_ptr() for k in (0, 2)}


def test_a_compiled_optimizer_follows_eager():
    ours, theirs = (nn.Parameter(torch.arange(6.0)) for _ in range(2))
    steps = [
        torch.compile(torch.optim.AdamW([ours], 0.1).step, backend="canter"),
        torch.optim.AdamW([theirs], 0.1).step,
    ]
    for gradient in torch.randn(3, 6):
        ours.grad, theirs.grad = gradient, gradient.clone()
        for step in steps:
            step()
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "options", [{"is_causal": True}, {"attn_mask": torch.ones(5, 7).tril(-1).bool(), "scale": 0.3}]
)
def test_attention_and_its_gradient(options):
    def function(q, k, v):
        repeated = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
        grouped = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
        return grouped * F.scaled_dot_product_attention(q, *repeated, **options)

    inputs = [torch.randn(2, heads, length, 8, requires_grad=True) for heads, length in ((4, 5), (2, 7), (2, 7))]
    results = [f(*inputs) for f in (on_canter(function), function)]
    assert_close(*([y, *torch.autograd.grad(y.sum(), inputs)] for y in results))


@pytest.mark.parametrize("key_heads", [2, 4])
def test_long_attention_is_fused_in_both_directions(key_heads, monkeypatch, tmp_path):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    monkeypatch.setenv("CANTER_DUMP", str(tmp_path))
    inputs = [torch.randn(1, heads, 1001, 16, requires_grad=True) for heads in (4, key_heads, key_heads)]
    results = [f(*inputs) for f in (on_canter(function), function)]
    assert_close(*([y, *torch.autograd.grad(y, inputs, inputs[0])] for y in results))
    arenas = [int(plan.read_text().split()[2]) for plan in tmp_path.glob("*/*-lay-out-arena.txt")]
    assert len(arenas) == 2
    assert max(arenas) < 4 * 1001 * 1001 * 4 / 8


@pytest.mark.parametrize("recompute", [False, True])
def test_dropout_is_seeded_and_its_gradient_uses_the_same_mask(recompute):
    def drop(x):
        return F.dropout(x, 0.25).square()

    function = on_canter(
        (lambda x: torch.utils.checkpoint.checkpoint(drop, x, use_reentrant=False)) if recompute else drop
    )
    x = torch.ones(20000, requires_grad=True)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(function(x), first)
    assert not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert_close(torch.autograd.grad(first.sum(), x)[0], 2 * first)


def test_random_numbers_have_eagers_distributions():
    def draw(x):
        draws = torch.rand_like(x), torch.randn_like(x), torch.randint(-3, 9, x.shape), torch.randperm(len(x)) / len(x)
        return torch.stack([*draws, torch.bernoulli(x), x.clone().uniform_(2, 5), x.clone().exponential_(2)])

    x, quantiles = torch.full([50000], 0.3), torch.linspace(0.03, 0.97, 6)
    ours, theirs = on_canter(draw)(x), draw(x)
    assert_close(ours.quantile(quantiles, 1), theirs.quantile(quantiles, 1), atol=0.06, rtol=0)
    assert_close(ours.corrcoef(), torch.eye(len(ours)), atol=0.03, rtol=0)


def test_branches_and_loops():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * 2, [x])
        return torch.while_loop(lambda n, y: y.abs().sum() < 99, lambda n, y: (n + 1, y * 2 + x), (torch.tensor(0), y))

    compiled = on_canter(function)
    for x in (torch.rand(5), -torch.rand(5)):
        assert_close(compiled(x), function(x))


def test_complex_numbers_and_autocast():
    def function(x, w):
        turned = torch.view_as_complex(x.view(4, 4, 2)) * torch.polar(torch.ones(4), x[0, :4]).conj()
        with torch.autocast("cpu"):
            return torch.view_as_real(turned), x @ w

    inputs = torch.randn(4, 8), torch.randn(8, 3)
    assert_close(on_canter(function)(*inputs), function(*inputs))


def test_autocast_does_not_round_what_is_used_in_f32():
    def function(x, depthwise, dense):
        with torch.autocast("cpu"):
            return torch.conv2d(x, depthwise, groups=16).float(), (x @ dense).float()

    x, depthwise, dense = torch.randn(1, 16, 8, 8).bfloat16().float(), torch.randn(16, 1, 3, 3), torch.randn(8, 5)
    expected = torch.conv2d(x, depthwise, groups=16), x @ dense.bfloat16().float()
    assert_close(on_canter(function)(x, depthwise, dense), expected)


def torchao_configs():
    from torchao import quantization as q
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    return {
        "int8": q.Int8WeightOnlyConfig(),
        "int8 groups": q.Int8WeightOnlyConfig(granularity=q.PerGroup(32)),
        "intx": q.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=q.PerGroup(32)),
        "int4": PrototypeInt4WeightOnlyConfig(group_size=32),
        "float8": q.Float8WeightOnlyConfig(),
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["int8", "int8 groups", "intx", "int4", "float8"])
def test_torchao_weight_only(name, dtype, addresses):
    from torchao.quantization import quantize_

    model, x = nn.Sequential(nn.Linear(128, 144, dtype=dtype)), torch.randn(3, 128, dtype=dtype)
    quantize_(model, torchao_configs()[name])
    with torch.no_grad():
        tolerance = 1e-5 if dtype == torch.float32 else 2e-2
        assert_close(on_canter(model)(x), model(x), atol=tolerance, rtol=tolerance)
    assert model[0].weight.qdata.data_ptr() in addresses[0][0]


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x).abs()


def test_an_unsupported_op_is_named_with_its_module_and_line():
    model = nn.Sequential(nn.Tanh(), nn.Sequential(Spectrum()))
    line = Spectrum.forward.__code__.co_firstlineno + 1
    message = rf"airy_ai.*\n.*in module \S*1\.0 \(Spectrum\)\n.*test_compile.py:{line}: return torch.special"
    with pytest.raises(Exception, match=message):
        on_canter(model)(torch.randn(3, 3))


def test_a_shape_that_depends_on_data_splits_the_graph_or_is_refused():
    def function(x):
        return x[x > 0].sum() * 2

    x = torch.randn(9)
    with pytest.raises(Exception, match="depends on data"):
        on_canter(function)(x)
    torch.compiler.reset()
    assert_close(torch.compile(function, backend="canter")(x), function(x))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, i: F.embedding(i, x), IndexError),
        (lambda x, i: x[:, i], IndexError),
        (lambda x, i: x.scatter(0, i[None], 1), IndexError),
        (lambda x, i: torch.cond(x.sum() > 0, lambda: x[i], lambda: x[i - 1]), IndexError),
        (lambda x, i: 7 // (i - 3), RuntimeError),
    ],
)
def test_what_eager_refuses_at_run_time_is_refused(function, error):
    compiled, x = on_canter(function), torch.ones(3, 3)
    with pytest.raises(error, match=r"(out of range|ZeroDivisionError)(.|\n)*test_compile.py"):
        compiled(x, torch.tensor([0, 3]))
    assert_close(compiled(x, torch.tensor([0, 2])), function(x, torch.tensor([0, 2])))


def test_other_devices_and_unknown_options_are_refused():
    with pytest.raises(Exception, match="on meta"):
        on_canter(lambda x: x + 1)(torch.ones(2, device="meta"))
    with pytest.raises(Exception, match="no option fast; it has device"):
        on_canter(lambda x: x + 2, options={"fast": True})(torch.ones(2))


def test_threads_share_a_compiled_function():
    function, inputs = (
        on_canter(lambda x: (x @ x.T).relu(), dynamic=True),
        [torch.randn(k % 5 + 2, 9) for k in range(40)],
    )
    function(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(function, inputs)), [(x @ x.T).relu() for x in inputs])


def test_an_exported_program_names_its_state():
    from canter._torch.exported import import_program

    module, x = Cached(), torch.randn(2, 1, 4)
    imported = import_program(torch.export.export(module, (x,)))
    assert (list(imported.state), imported.inputs) == (["keys", "length"], ["x"])
    state, y = {name: tensor.clone() for name, tensor in imported.state.items()}, torch.empty(2, 1, 16)
    arguments, results = [*state.values(), x], [y, *(state[name] for name in imported.mutated)]
    _native.Executable(imported.text)(*([t.data_ptr() for t in side] for side in (arguments, results)))
    assert_close((y, state), (module(x), dict(module.state_dict())))


def test_the_phase_of_a_long_tone_does_not_drift():
    steps = torch.full((240_000,), 220 / 24_000)
    tone = on_canter(lambda steps: torch.sin(2 * torch.pi * steps.cumsum(0)))(steps)
    assert (tone - torch.sin(2 * torch.pi * steps.double().cumsum(0))).abs().max() < 0.003


def test_a_narrow_product_is_rounded_only_where_that_can_be_seen():
    x, w = torch.tensor([[256.0, 1.0]]).bfloat16(), torch.ones(2, 1).bfloat16()  # 257 is no bf16.
    less = torch.tensor([-256.0]).bfloat16()

    def run(function):
        return [y.item() for y in torch.compile(function, backend="canter", fullgraph=True)(x, w, less)]

    assert run(lambda x, w, less: [x @ w + less]) == [1]
    assert run(lambda x, w, less: [y := x @ w, y + less]) == [256, 0]
    assert run(lambda x, w, less: [(x.float() @ w.float()).bfloat16() + less]) == [0]
