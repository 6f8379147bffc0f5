"""A graph with symbolic sizes is lowered once, and compiled once for each bucket."""

import pytest
import torch
import torch.nn.functional as F
from small_models import causal, text
from torch.testing import assert_close


def on_canter(function):
    return torch.compile(function, backend="canter", fullgraph=True, dynamic=True)


def writes_to_its_input(x):
    x[1:] += x.shape[0]
    return x.sum(1)


FUNCTIONS = {
    "sizes as data": lambda x: (
        (x.mean(0) + x.var(0)) / x.shape[0] ** 0.5 + torch.arange(3, len(x) + 3, dtype=x.dtype)[:, None]
    ),
    "slices": lambda x: (x @ x.T).tril().flatten()[len(x) // 2 :] + x[-1, 0] + x[1::2].sum(),
    "joins": lambda x: F.pad(torch.cat([x, x[:1], x * 2]), (0, 1, len(x), 0), value=3).softmax(0),
    "indices": lambda x: x[x[:, 0].argsort()].cumsum(0) + x.T[x.argmax(1)].amax(1, keepdim=True),
    "views and sizes as outputs": lambda x: (x.T[1:, 1:], y := x.exp(), y[-2:], len(x) * 2 + 1),
    "mutation": writes_to_its_input,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_program_serves_a_bucket(name, programs):
    compiled = on_canter(FUNCTIONS[name])
    for rows in (7, 16, 9, 21, 6, 17):
        ours = torch.randn(rows, 4)
        theirs = ours.clone()
        torch._dynamo.mark_static(ours, 1)
        assert_close((compiled(ours), ours), (FUNCTIONS[name](theirs), theirs), check_stride=True)
    assert len(programs) == 2
    assert len(set(programs)) == 1


def test_a_length_that_no_input_has(programs):
    compiled = on_canter(lambda count: torch.arange(count).flip(0) * count)
    for count in (5, 9, 12):
        assert compiled(count).tolist() == [k * count for k in reversed(range(count))]
    assert len(programs) == 1


def test_inputs_with_gaps_are_read_and_written(programs):
    compiled = on_canter(writes_to_its_input)
    for rows in (6, 8):
        ours = torch.randn(rows, 11)
        theirs = ours.clone()
        assert_close((compiled(ours[:, 2:7]), ours), (writes_to_its_input(theirs[:, 2:7]), theirs))
    assert len(programs) == 1


@pytest.mark.parametrize(
    "function", [lambda x: torch.fft.rfft(x).abs(), lambda x: x.view(-1, 3).sum(1), lambda x: F.avg_pool1d(x[None], 2)]
)
def test_what_needs_fixed_sizes_gets_them(function, programs):
    compiled = on_canter(function)
    inputs = [torch.randn(length) for length in (9, 12, 15)]
    assert_close([compiled(x) for x in inputs], [function(x) for x in inputs])
    count = len(programs)
    assert_close(compiled(inputs[1]), function(inputs[1]))
    assert len(programs) == count


def test_an_index_is_checked_against_the_real_length():
    compiled = on_canter(lambda x, index: x[index])
    assert compiled(torch.arange(9), torch.tensor([8, -9])).tolist() == [8, 0]
    with pytest.raises(IndexError, match=r"out of range(.|\n)*test_lengths.py"):
        compiled(torch.arange(8), torch.tensor([8, 0]))


def test_a_gradient_is_compiled_once(programs):
    def loss(x, weight):
        return F.layer_norm(x @ weight, (3,)).softmax(1).square().mean()

    compiled, weight = on_canter(loss), torch.nn.Parameter(torch.randn(4, 3))
    for shape in ((2, 7, 4), (5, 6, 4)):
        x = torch.randn(shape, requires_grad=True)
        assert_close(*(torch.autograd.grad(f(x, weight), (x, weight)) for f in (compiled, loss)))
    assert len(programs) == 2


def test_generate_with_the_default_cache_compiles_nothing_for_each_token(programs):
    model, prompts = causal("llama"), [text(1, length) for length in (7, 5, 9)]
    expected = [model.generate(prompt, max_new_tokens=7, min_new_tokens=7) for prompt in prompts]
    model.compile(backend="canter", dynamic=True)
    assert_close([model.generate(prompt, max_new_tokens=7, min_new_tokens=7) for prompt in prompts], expected)
    assert len(programs) == 2  # One reads the prompt, and one adds a token.
