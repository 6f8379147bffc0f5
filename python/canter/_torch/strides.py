"""StableHLO's tensors are row-major. These functions go between them and PyTorch's strided memory."""

import math
from collections.abc import Sequence

from canter._torch.arrays import flatten, index_type, inverse, take
from canter._torch.hlo import Builder, Shape, Value
from canter._torch.sizes import bounds, same


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost to the innermost. Those whose stride means nothing stay where they are."""
    moving = [axis for axis, size in enumerate(shape) if bounds(size)[1] > 1 and not same(strides[axis], 0)]
    # Symbolic strides that nest are in the same order at all sizes, so also at the greatest.
    ordered = iter(sorted(moving, key=lambda axis: -bounds(strides[axis])[1]))
    return [next(ordered) if axis in moving else axis for axis in range(len(shape))]


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> Shape:
    strides = [math.prod(shape[inner] for inner in order[place + 1 :]) for place in range(len(order))]
    return tuple(strides[place] for place in inverse(order))


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements fill their memory, each place once, whatever values any symbols have."""
    wanted = dense_strides(shape, memory_order(shape, strides))
    is_empty = any(same(size, 0) for size in shape)
    return is_empty or all(same(size, 1) or same(a, b) for size, a, b in zip(shape, strides, wanted, strict=True))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements there are from the first to the last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def to_memory(x: Value, strides: Sequence[int]) -> Value:
    return flatten(x.permute(memory_order(x.shape, strides)))


def offsets(builder: Builder, shape: Shape, strides: Sequence[int], start: int) -> Value:
    """Each element's place in memory."""
    dtype = index_type(start + span(shape, strides))
    steps = (builder.iota(shape, axis, dtype) * stride for axis, stride in enumerate(strides))
    return sum(steps, builder.value(start, dtype).expand(shape))


def from_memory(memory: Value, shape: Shape, strides: Sequence[int], start: int = 0) -> Value:
    """What as_strided() sees in a flat array. It takes a gather only if the axes do not nest."""
    if 0 in shape:
        return memory.slice(0, 0, 0).reshape(shape)
    axes = [axis for axis in memory_order(shape, strides) if shape[axis] > 1 and strides[axis] > 0]
    x = memory.slice(0, start, start + span(shape, strides))
    for place, axis in enumerate(axes):
        inner = axes[place + 1 :]
        row = span([shape[other] for other in inner], [strides[other] for other in inner])
        if row > strides[axis]:
            return take(memory, 0, offsets(memory.builder, shape, strides, start))
        if missing := shape[axis] * strides[axis] - x.shape[place]:
            x = x.pad(0, {place: (0, missing)})
        x = x.reshape((*x.shape[:place], shape[axis], strides[axis])).slice(place + 1, 0, row)
    x = x.reshape(x.shape[:-1]).permute(inverse(axes))
    return x.reshape(size if axis in axes else 1 for axis, size in enumerate(shape)).expand(shape)
