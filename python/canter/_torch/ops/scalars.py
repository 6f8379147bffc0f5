"""Python's arithmetic on sizes and other scalars, and the assertions that tracing leaves in a graph."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from canter._torch import private
from canter._torch.errors import DataDependentError
from canter._torch.hlo import Value
from canter._torch.lowering import RULES, Op, aten, lowers
from canter._torch.ops import elementwise
from canter._torch.sizes import Size, is_static

# What each function becomes when an operand is known only when the program runs.
ON_VALUES = {
    operator.add: aten.add.Tensor,
    operator.sub: aten.sub.Tensor,
    operator.mul: aten.mul.Tensor,
    operator.truediv: aten.div.Tensor,
    operator.floordiv: aten.floor_divide.default,
    operator.mod: aten.remainder.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.neg: aten.neg.default,
    operator.abs: aten.abs.default,
    operator.and_: aten.bitwise_and.Tensor,
    operator.or_: aten.bitwise_or.Tensor,
    operator.xor: aten.bitwise_xor.Tensor,
    operator.lshift: aten.bitwise_left_shift.Tensor,
    operator.rshift: aten.bitwise_right_shift.Tensor,
    torch.sym_max: aten.maximum.default,
    torch.sym_min: aten.minimum.default,
    torch.sym_not: aten.logical_not.default,
    torch.sym_ite: aten.where.self,
    **{getattr(operator, name): getattr(aten, name).Tensor for name in elementwise.COMPARISONS},
    **{private.symbolic_function(name): getattr(aten, name).default for name in ("sqrt", "cos", "sin", "tanh", "log2")},
}
CONVERSIONS = (torch.sym_float, torch.sym_int, math.trunc, operator.pos)
ONLY_ON_NUMBERS = (math.ceil, math.floor, round, max, min, torch.sym_sum)


def traced_scalar() -> None:
    """As a node's target, it stands for the formula that the node was traced as."""


def evaluate(op: Op, *operands: Any) -> Any:
    function: Callable[..., Any] = op.node.target
    leaves = private.tree_leaves(operands)
    if not any(isinstance(x, Value) for x in leaves):
        if is_static(leaves):
            return function(*operands)
        if isinstance(op.results, int | torch.SymInt) and not isinstance(op.results, bool):
            return op.lowering.concrete(op.results)
    operands = tuple(op.builder.value(x, torch.int64) if isinstance(x, Size) else x for x in operands)
    if function in CONVERSIONS:
        return operands[0].to(op.dtype)
    if function not in ON_VALUES:
        raise DataDependentError
    return RULES[ON_VALUES[function]](op, *operands)


lowers(*ON_VALUES, *CONVERSIONS, *ONLY_ON_NUMBERS)(evaluate)
lowers(operator.getitem)(lambda _, results, place: results[place])
lowers(aten._local_scalar_dense)(lambda op, x: x.reshape(()).to(op.dtype))
lowers(aten.sym_size.int)(lambda _, x, dim: x.shape[dim])
lowers(aten.sym_numel.default)(lambda _, x: x.size)
lowers(traced_scalar, aten.sym_stride.int, aten.sym_storage_offset.default)(
    lambda op, *_: op.lowering.concrete(op.traced())
)
lowers(
    aten._assert_tensor_metadata, aten.sym_constrain_range, aten.sym_constrain_range_for_size, runtime_integers=True
)(lambda *_: None)


@lowers(aten.sym_is_contiguous.default)
def is_contiguous(op: Op, x: Value, memory_format: torch.memory_format | int) -> bool:
    layout = torch.empty_strided(x.shape, op.lowering.strides(op.node.args[0]), device="meta")
    return layout.is_contiguous(memory_format=memory_format or torch.contiguous_format)


@lowers(aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
def assertion(op: Op, holds: Value | bool, message: str = "an assertion failed") -> None:
    if holds is not True:
        op.require(op.builder.value(holds, torch.bool), RuntimeError, message)
