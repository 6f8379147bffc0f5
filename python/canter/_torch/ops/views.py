"""Ops that rearrange elements in a way that is known when the program is compiled."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from canter._torch import arrays, strides
from canter._torch.arrays import axis_of, replaced
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Operand, Value
from canter._torch.lowering import Op, aten, base_of, lowers
from canter._torch.sizes import bounds, maximum, minimum, same

lowers(aten.alias, aten.detach, aten.lift_fresh, torch.ops.prims.view_of)(lambda _, x: x)
lowers(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)(lambda op, x, *_: x.reshape(op.shape))
lowers(aten.expand)(lambda op, x, *_: x.expand(op.shape))
lowers(torch.ops.prims.broadcast_in_dim)(lambda op, x, _, axes: x.expand(op.shape, axes))
lowers(aten.permute)(lambda _, x, dims: x.permute(axis_of(x, dim) for dim in dims))
lowers(aten.t)(lambda _, x: x.permute(reversed(range(x.rank))))
lowers(aten.flip)(lambda _, x, dims: x.flip(axis_of(x, dim) for dim in dims) if x.rank else x)
lowers(aten._conj)(lambda _, x: arrays.conjugate(x))
lowers(aten._neg_view)(lambda _, x: -x)
lowers(aten.view_as_real)(lambda _, x: arrays.stack_last([x.apply("real"), x.apply("imag")]))


@lowers(aten.view_as_complex)
def view_as_complex(_: Op | None, x: Value) -> Value:
    return arrays.make_complex(*(x.slice(x.rank - 1, part, part + 1).reshape(x.shape[:-1]) for part in (0, 1)))


@lowers(aten.view.dtype)
def reinterpret(op: Op, x: Value, dtype: torch.dtype) -> Value:
    if x.dtype.is_complex:
        x = arrays.stack_last([x.apply("real"), x.apply("imag")])
    x = x.to(torch.uint8) if x.dtype == torch.bool else x
    part = torch.uint8 if dtype == torch.bool else dtype.to_real()
    if (ratio := part.itemsize // x.dtype.itemsize) > 1:
        x = x.reshape((x.size // ratio, ratio))
    x = x.bitcast(part)
    return view_as_complex(None, x.reshape((*op.shape, 2))) if dtype.is_complex else x.reshape(op.shape)


@lowers(aten.transpose.int)
def transpose(_: Op, x: Value, first: int, second: int) -> Value:
    swap = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return x.permute(swap.get(axis, axis) for axis in range(x.rank))


def _position(op: Op, index: Any, length: int) -> Any:
    """Where a Python index points: a size if its sign is known, and otherwise a Value."""
    if index is None:
        return 0
    if not isinstance(index, Value):
        low, high = bounds(index)
        if low >= 0 or high < 0:
            return minimum(index, length) if low >= 0 else maximum(index + length, 0)
        index = op.builder.value(index, torch.int64)
    return (index < 0).where(index + length, index)


@lowers(aten.slice.Tensor, runtime_integers=True)
def take_slice(op: Op, x: Value, dim: int, start: Operand | None, _end: Any, step: int) -> Value:
    axis = axis_of(x, dim)
    first, reach = _position(op, start, x.shape[axis]), (op.shape[axis] - 1) * int(step) + 1
    reach = reach if step == 1 else maximum(reach, 0)
    if isinstance(first, Value):
        return arrays.read_block(x, axis, first, reach).slice(axis, 0, reach, step)
    return x.slice(axis, first, first + reach, step)


@lowers(aten.select.int, runtime_integers=True)
def select(op: Op, x: Value, dim: int, index: Operand) -> Value:
    axis = axis_of(x, dim)
    first = _position(op, index, x.shape[axis])
    if isinstance(first, Value):
        op.require((first >= 0) & (first < x.shape[axis]), IndexError, "index out of range")
        return arrays.read_block(x, axis, first, 1).reshape(op.shape)
    return x.slice(axis, first, first + 1).reshape(op.shape)


@lowers(aten.slice_scatter, runtime_integers=True)
def put_slice(op: Op, x: Value, part: Value, dim: int, start: Operand | None, _end: Any, step: int) -> Value:
    axis, part = axis_of(x, dim), part.to(x.dtype)
    first, count = _position(op, start, x.shape[axis]), part.shape[axis]
    if int(step) == 1 or count <= 1:
        return arrays.write_block(x, axis, first, part)
    edges, gaps = (int(first), x.shape[axis] - int(first) - (count - 1) * step - 1), step - 1
    inside = op.builder.value(True, torch.bool).expand((count,)).pad(False, {0: edges}, {0: gaps})
    return inside.expand(x.shape, [axis]).where(part.pad(0, {axis: edges}, {axis: gaps}), x)


@lowers(aten.select_scatter, runtime_integers=True)
def put_row(op: Op, x: Value, part: Value, dim: int, index: Operand) -> Value:
    return put_slice(op, x, part.reshape(replaced(x.shape, axis_of(x, dim), 1)), dim, index, None, 1)


@lowers(aten.split_with_sizes, aten.split.Tensor, aten.unsafe_split, aten.unsafe_split_with_sizes)
def split(op: Op, x: Value, _sizes: Any, dim: int) -> list[Value]:
    sizes = (op.shape_of(part)[dim] for part in range(len(op.results)))
    return [x.slice(axis_of(x, dim), *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@lowers(aten.cat)
def concatenate(op: Op, parts: Sequence[Value], dim: int) -> Value:
    parts = [x.to(op.dtype) for x in parts if not same(x.size, 0)]
    return arrays.concatenate(parts, axis_of(parts[0], dim)) if parts else op.full(0)


@lowers(aten.repeat)
def repeat(op: Op, x: Value, counts: Sequence[int]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    tiled = itertools.chain.from_iterable(zip(counts, sizes, strict=True))
    return x.reshape(sizes).expand(tiled, range(1, 2 * len(sizes), 2)).reshape(op.shape)


@lowers(aten.constant_pad_nd)
def pad(_: Op, x: Value, amounts: Sequence[int], fill: Operand) -> Value:
    return x.pad(fill, {x.rank - 1 - k: (amounts[2 * k], amounts[2 * k + 1]) for k in range(len(amounts) // 2)})


@lowers(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def replication_pad_backward(op: Op, gradient: Value, x: Value, amounts: Sequence[int]) -> Value:
    gradient = arrays.widen(gradient)
    for axis, before in zip(reversed(range(x.rank)), amounts[::2], strict=False):
        sources = (op.builder.iota([gradient.shape[axis]]) - before).maximum(0).minimum(x.shape[axis] - 1)
        zeros = op.builder.value(0, gradient.dtype).expand(replaced(gradient.shape, axis, x.shape[axis]))
        gradient = arrays.Selection(zeros, {axis: sources}).write(gradient, "add")
    return gradient


def _diagonal(x: Value, length: int, offset: int, first: int, second: int) -> arrays.Selection:
    """Its last axis runs along the diagonal."""
    x = arrays.move_axes(x, [axis_of(x, first), axis_of(x, second)], x.rank - 2)
    along = x.builder.iota((length,))
    return arrays.Selection(x, {x.rank - 2: along + max(-offset, 0), x.rank - 1: along + max(offset, 0)})


lowers(aten.diagonal)(lambda op, x, *where: _diagonal(x, op.shape[-1], *where).read())


@lowers(aten.diagonal_scatter)
def put_diagonal(_: Op, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    ends = [axis_of(x, first), axis_of(x, second)]
    order = [axis for axis in range(x.rank) if axis not in ends] + ends
    return _diagonal(x, part.shape[-1], offset, first, second).write(part).permute(arrays.inverse(order))


@lowers(aten.unfold)
def unfold(op: Op, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x.expand(op.shape)
    axis = axis_of(x, dim)
    windows = arrays.take(x, axis, strides.offsets(op.builder, (op.shape[axis], size), (step, 1), 0))
    return arrays.move_axes(windows, [axis + 1], x.rank)


def _memory(op: Op, sizes: Sequence[int], steps: Sequence[int], start: int | None) -> tuple[Value, int]:
    """The memory that the first operand lies in under eager PyTorch, and where in it a strided view starts."""
    lowering, operand = op.lowering, op.node.args[0]
    base = base_of(operand)
    whole, layout = lowering.values[base], lowering.strides(base)
    if start is None:
        start = lowering.concrete(operand.meta["val"].storage_offset())
    start -= lowering.concrete(base.meta["val"].storage_offset())
    inside = 0 in sizes or 0 <= start <= whole.size - strides.span(sizes, steps)
    if not inside or not strides.is_dense(whole.shape, layout) or whole.dtype != op.dtype:
        raise UnsupportedError("it reaches memory outside the tensors that the graph was given")
    return strides.to_memory(whole, layout), start


@lowers(aten.as_strided)
def as_strided(op: Op, _: Value, sizes: Sequence[int], steps: Sequence[int], start: int | None) -> Value:
    memory, start = _memory(op, sizes, steps, start)
    return strides.from_memory(memory, tuple(sizes), steps, start)


@lowers(aten.as_strided_scatter)
def put_strided(op: Op, x: Value, part: Value, sizes: Sequence[int], steps: Sequence[int], start: int | None) -> Value:
    memory, start = _memory(op, sizes, steps, start)
    memory = arrays.Selection(memory, {0: strides.offsets(op.builder, tuple(sizes), steps, start)}).write(part)
    layout = op.lowering.strides(op.node.args[0])
    return strides.from_memory(memory, x.shape, layout, _memory(op, x.shape, layout, None)[1])


@lowers(aten.resize.default, aten.resize_as.default)
def resize(op: Op, x: Value, *_: Any) -> Value:
    memory = strides.to_memory(x, op.lowering.strides(op.node.args[0]))
    memory = memory.pad(0, {0: (0, math.prod(op.shape) - x.size)})
    return strides.from_memory(memory, op.shape, op.lowering.strides(op.node))
