"""Ops that make a tensor from nothing, and copies."""

import math
from typing import Any

import numpy as np
import torch

from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder, Operand, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.sizes import Size, is_static

UNINITIALISED = (aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted, aten.new_empty)
lowers(*UNINITIALISED, aten.new_empty_strided, aten.zeros, aten.zeros_like, aten.new_zeros)(lambda op, *_: op.full(0))
lowers(aten._efficientzerotensor, aten.zero)(lambda op, *_: op.full(0))
lowers(aten.ones, aten.ones_like, aten.new_ones)(lambda op, *_: op.full(1))
lowers(aten.full, aten.full_like, aten.fill)(lambda op, _, fill, *__: op.full(fill))
lowers(aten.scalar_tensor)(lambda op, fill, *_: op.full(fill))
lowers(aten.clone, aten._to_copy, aten.lift_fresh_copy, torch.ops.prims.convert_element_type)(lambda _, x, *__: x)


_LONGEST_TABLE = 65536  # Elements of a range that become a constant.


def _range_without_f64(builder: Builder, start: float, step: float, length: int) -> Value:
    """PyTorch works a range out in f64, which many GPUs lack. A long one of fractions may differ here by 1 ULP."""
    if start.is_integer() and step.is_integer() and abs(start) + abs(step) * length < 2**31:
        return builder.iota((length,)) * int(step) + int(start)
    if length <= _LONGEST_TABLE:
        return builder.constant(start + step * np.arange(length), torch.float32)

    def high_and_low(exact: Any) -> tuple[Value, Value]:
        high = exact.astype(np.float32)
        return builder.constant(high), builder.constant(exact - high, torch.float32)

    width = math.isqrt(length)
    rows = high_and_low(start + step * np.arange(0, length, width)[:, None])
    columns = high_and_low(step * np.arange(width))
    table = (rows[0] + columns[0]) + (rows[1] + columns[1])
    return table.reshape((table.size,)).slice(0, 0, length)


@lowers(aten.arange.start_step)
def arange(op: Op, start: Operand, _end: Operand, step: Operand, *_: Any) -> Value:
    is_narrow_float = op.dtype.is_floating_point and op.dtype != torch.float64
    if is_narrow_float and is_static(op.shape) and isinstance(start, int | float) and isinstance(step, int | float):
        return _range_without_f64(op.builder, float(start), float(step), op.shape[0])
    is_whole = isinstance(start, int | Size) and isinstance(step, int | Size)
    exact = torch.float64 if op.dtype.is_floating_point and not is_whole else torch.int64
    return op.builder.iota(op.shape, 0, exact) * op.builder.value(step, exact) + op.builder.value(start, exact)


lowers(aten.arange.default)(lambda op, end, *_: arange(op, 0, end, 1))
lowers(aten.arange.start)(lambda op, start, end, *_: arange(op, start, end, 1))
lowers(torch.ops.prims.iota)(lambda op, length, start, step, *_: arange(op, start, length, step))


@lowers(aten.copy.default)
def copy(op: Op, target: Value, source: Operand, *_: Any) -> Value:
    source = op.builder.value(source, target.dtype)
    return source.reshape(source.shape[max(source.rank - target.rank, 0) :]).expand(target.shape)


@lowers(aten.copy_.default)
def write_input(op: Op, target: Value, source: Operand, *_: Any) -> Value:
    """A functional graph ends with one of these for each input that the program changes."""
    node = op.node.args[0]
    if node.op != "placeholder" or op.lowering.depth > 1:
        raise UnsupportedError("it writes to a tensor that is not an input of the whole graph")
    op.lowering.mutations[node] = copy(op, target, source)
    return op.lowering.mutations[node]
