"""Ops that Canter lacks run in PyTorch, between the parts that it compiles."""

import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Canter leaves to PyTorch")


@torch.library.custom_op("fallback_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda context, gradient: 3 * cube(context.saved_tensors[0]) / context.saved_tensors[0] * gradient,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@torch.library.custom_op("fallback_test::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x *= 2


def on_canter(function, **options):
    return torch.compile(function, backend="canter", **options)


class Cubed(nn.Linear):
    def forward(self, x):
        return cube(super().forward(x)).tanh()


def test_one_warning_names_the_op_and_its_line(programs):
    model, line = nn.Sequential(Cubed(4, 4), Cubed(4, 4)), Cubed.forward.__code__.co_firstlineno + 1
    compiled, x = on_canter(model), torch.randn(3, 4)
    with warnings.catch_warnings(record=True, action="always") as caught, torch.no_grad():
        assert_close(compiled(x), model(x))
        assert len(programs) == 3
        assert_close(compiled(x[:2]), model(x[:2]))
    [message] = [str(it.message) for it in caught if "Canter" in str(it.message)]
    assert "fallback_test.cube" in message
    assert f"test_fallback.py:{line}: return cube(" in message


def test_ops_that_do_not_depend_on_each_other_share_a_gap(programs):
    def function(x, y):
        return sum(cube(x.sin() + k).cos() for k in range(3)) + cube(y.T).T.exp()

    inputs = torch.randn(2, 3), torch.randn(2, 3)
    assert_close(on_canter(function)(*inputs), function(*inputs))
    assert len(programs) == 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_training(dynamic):
    def loss(x, w):
        return cube(torch.cat([x, x]).flatten().sin()).view(2, *x.shape).matmul(w).square().sum()

    compiled = on_canter(loss, dynamic=dynamic)
    for rows in (3, 6):
        inputs = torch.randn(rows, 4, requires_grad=True), torch.randn(4, 5, requires_grad=True)
        assert_close(torch.autograd.grad(compiled(*inputs), inputs), torch.autograd.grad(loss(*inputs), inputs))


def test_fullgraph_refuses_in_the_backward_pass_too():
    x = torch.randn(4, 3, requires_grad=True)
    with pytest.raises(Exception, match=r"cannot compile aten\._pdist_backward"):
        on_canter(lambda x: torch.pdist(x).sum(), fullgraph=True)(x).backward()
    torch.compiler.reset()
    ours = torch.autograd.grad(on_canter(lambda x: torch.pdist(x).sum())(x), x)
    assert_close(ours, torch.autograd.grad(torch.pdist(x).sum(), x))


def test_an_input_is_updated_after_its_last_read():
    def function(state, other, x):
        late = cube(cube(x + 1).sin()) + state.T.flatten()[:3] + cube(state[1]).sum()
        state += 1
        other.copy_(state[0] * late)
        double_(x)
        return late, state[1]

    ours = torch.randn(3, 3), torch.randn(3), torch.rand(3)
    theirs, compiled = [x.clone() for x in ours], on_canter(function)
    for _ in range(2):
        results = compiled(*ours)
        assert_close((results, list(ours)), (function(*theirs), theirs), atol=1e-3, rtol=1e-3)
    assert results[1].data_ptr() == ours[0][1].data_ptr()


def test_shapes_that_depend_on_data(programs):
    def function(x, count):
        return (x[x > 0].exp() * 2).cumsum(0), torch.ones(count.item()) + x.sum(), x.round().unique() + 1

    compiled = on_canter(function)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        for x, count in ((torch.randn(9), 2), (torch.randn(9), 5), (-torch.rand(9), 0)):
            assert_close(compiled(x, torch.tensor(count)), function(x, torch.tensor(count)))
    assert any("exponential" in text for text in programs)


def test_a_rule_that_refuses_its_operands(programs):
    def function(x):
        return nn.functional.interpolate(x // 2, size=3, mode="bilinear", antialias=True) + 1

    x = torch.randint(256, (1, 3, 8, 8), dtype=torch.uint8)
    assert_close(on_canter(function)(x), function(x))
    assert len(programs) == 2


def test_a_type_that_stablehlo_lacks():
    def function(x):
        return (x * 2).to(torch.complex32).to(torch.complex64) + 1

    x = torch.randn(4, dtype=torch.complex64)
    assert_close(on_canter(function)(x), function(x))


def test_a_branch_with_such_an_op_runs_whole_in_pytorch():
    def function(x):
        return torch.cond(x.sum() > 0, cube, torch.sin, [x * 2]) + 1

    compiled = on_canter(function)
    for x in (torch.rand(3), -torch.rand(3)):
        assert_close(compiled(x), function(x))
