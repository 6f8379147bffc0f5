"""Ops that read or write at places that tensors give. An index out of range is an error, as in eager PyTorch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from canter._torch import arrays
from canter._torch.arrays import Selection, at_least_1d, axis_of, flatten, widen
from canter._torch.errors import DataDependentError
from canter._torch.hlo import Operand, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.sizes import Size, is_static

COMBINERS = {"sum": "add", "add": "add", "mean": "add", "prod": "multiply", "multiply": "multiply"} | {
    "amax": "maximum",
    "amin": "minimum",
}


def checked(op: Op, index: Value, length: int) -> Value:
    dimension = "its dimension" if isinstance(length, Size) else f"a dimension of size {length}"
    op.require((index >= 0) & (index < length), IndexError, f"index out of range for {dimension}")
    return index


def _in_range(op: Op, x: Value, indices: Sequence[Value | None]) -> dict[int, Value]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise DataDependentError
    wrapped = {axis: (index < 0).where(index + x.shape[axis], index) for axis, index in given.items()}
    if "_unsafe" in op.node.target.name():
        return wrapped
    return {axis: checked(op, index, x.shape[axis]) for axis, index in wrapped.items()}


def _repeats_rows(op: Op, x: Value, indices: Mapping[int, Value]) -> bool:
    """Whether one list of columns is read from more rows than there are, as when an image is enlarged."""
    *rows, last = sorted(indices)
    if not rows or rows != list(range(rows[0], last)) or last != x.rank - 1 or not is_static((*x.shape, *op.shape)):
        return False
    is_outer_product = indices[last].size == op.shape[-1] > 1 and indices[last].shape[-1] == op.shape[-1]
    is_outer_product &= all(indices[axis].shape[-1:] == (1,) for axis in rows)
    has_more_rows = math.prod(op.shape[:-1]) > math.prod(x.shape[:-1]) > 0
    source = op.node.args[0]
    while source.target in (aten.clone.default, aten._to_copy.default):  # Canter makes no such copy.
        source = source.args[0]
    # With the channels last in memory, each pixel is whole vectors already.
    return is_outer_product and has_more_rows and source.meta["val"].stride(-1) == 1


@lowers(aten.index.Tensor, aten._unsafe_index)
def read_indexed(op: Op, x: Value, given: Sequence[Value | None]) -> Value:
    indices = _in_range(op, x, given)
    if not _repeats_rows(op, x, indices):
        return Selection(x, indices).read()
    # Each row's columns are gathered once, and whole rows of that are then read in order.
    columns = arrays.stored(arrays.take(x, x.rank - 1, flatten(indices.pop(x.rank - 1))))
    return (
        Selection(columns, {axis: rows.reshape(rows.shape[:-1]) for axis, rows in indices.items()})
        .read()
        .reshape(op.shape)
    )


lowers(aten.embedding)(lambda op, table, index, *_: arrays.take(table, 0, checked(op, index, table.shape[0])))


def _along(op: Op, x: Value, dim: int, index: Value) -> Selection:
    x, axis = at_least_1d(x), axis_of(x, dim)
    return Selection(x, {axis: checked(op, flatten(index), x.shape[axis])})


lowers(aten.index_select)(lambda op, *arguments: _along(op, *arguments).read().reshape(op.shape))


@lowers(aten.index_copy.default)
def index_copy(op: Op, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _along(op, x, dim, index).write(source).reshape(x.shape)


@lowers(aten.index_put.default, aten._unsafe_index_put)
def index_put(op: Op, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    first, mask = given[0]
    if len(given) == 1 and mask.dtype in (torch.bool, torch.uint8):
        return _put_where(x, first, mask.to(torch.bool), updates.to(x.dtype), accumulate)
    selection = Selection(widen(x) if accumulate else x, _in_range(op, x, indices))
    updates = updates.reshape(updates.shape[max(updates.rank - len(selection.shape), 0) :])
    return selection.write(updates, "add" if accumulate else None)


def _ranks(mask: Value) -> Value:
    """For each element that is set, how many before it are."""
    return (arrays.scan(flatten(mask).to(arrays.index_type(mask.size)), "add", 0) - 1).reshape(mask.shape)


def _put_where(x: Value, first: int, mask: Value, updates: Value, accumulate: bool) -> Value:
    """x[:, mask] = updates, where the mask starts at the axis `first`."""
    rank = x.rank - mask.rank + 1
    updates = updates.reshape(((1,) * rank + updates.shape)[-rank:])
    if updates.shape[first] == 1:
        updates = updates.reshape(arrays.replaced(updates.shape, first, *[1] * mask.rank))
    else:
        updates = arrays.take(updates, first, _ranks(mask))
    return mask.expand(x.shape, range(first, first + mask.rank)).where(x + updates if accumulate else updates, x)


@lowers(aten.masked_scatter)
def masked_scatter(op: Op, x: Value, mask: Value, source: Value) -> Value:
    mask = mask.expand(op.shape)
    ranks = _ranks(mask)
    op.require(ranks < source.size, RuntimeError, "the source has fewer elements than the mask has ones")
    return mask.where(arrays.take(flatten(source), 0, ranks), x)


@lowers(aten.masked_scatter_backward)
def masked_scatter_backward(op: Op, gradient: Value, mask: Value, _sizes: Any) -> Value:
    mask = mask.expand(gradient.shape)
    return Selection(flatten(op.full(0)), {0: mask.where(_ranks(mask), -1)}).write(gradient).reshape(op.shape)


def _crop(x: Value, shape: Sequence[int], but: int | None = None) -> Value:
    for axis, size in enumerate(shape):
        x = x if axis == but else x.slice(axis, 0, size)
    return x


@lowers(aten.gather.default)
def gather(op: Op, x: Value, dim: int, index: Value, _sparse: bool) -> Value:
    if index.size == 0:
        return op.full(0)
    x, axis, index = at_least_1d(x), axis_of(x, dim), at_least_1d(index)
    return arrays.take_along(_crop(x, index.shape, axis), axis, checked(op, index, x.shape[axis])).reshape(op.shape)


def _scatter(op: Op, x: Value, dim: int, index: Value, source: Operand, combiner: str | None) -> Value:
    if index.size == 0:
        return x
    whole, axis, index = at_least_1d(x), axis_of(x, dim), at_least_1d(index)
    source = op.builder.value(source, x.dtype)
    source = _crop(source, index.shape) if source.rank else source.expand(index.shape)
    index = checked(op, index, whole.shape[axis])
    corner = arrays.put_along(_crop(whole, index.shape, axis), axis, index, source, combiner)
    return arrays.write_block(whole, axis, 0, corner).reshape(x.shape)


@lowers(aten.scatter)
def scatter(op: Op, x: Value, dim: int, index: Value, source: Operand, reduction: str | None = None) -> Value:
    return _scatter(op, x, dim, index, source, reduction and COMBINERS[reduction])


lowers(aten.scatter_add)(lambda op, x, dim, index, source: _scatter(op, widen(x), dim, index, source, "add"))


@lowers(aten.scatter_reduce.two)
def scatter_reduce(op: Op, x: Value, dim: int, index: Value, source: Value, reduction: str, keep: bool) -> Value:
    combiner, x = COMBINERS[reduction], widen(x)
    start = x if keep else _scatter(op, x, dim, index, arrays.identity(combiner, x.dtype), None)
    result = _scatter(op, start, dim, index, source, combiner)
    if reduction != "mean":
        return result
    counts = _scatter(op, op.builder.value(int(keep), torch.int64).expand(x.shape), dim, index, 1, "add")
    counts = counts.maximum(1).to(x.dtype)
    if x.dtype.is_floating_point or x.dtype.is_complex:
        return result / counts
    return result / counts - (result % counts < 0).to(x.dtype)


@lowers(aten.index_reduce.default)
def index_reduce(op: Op, x: Value, dim: int, index: Value, source: Value, *options: Any) -> Value:
    source = at_least_1d(source)
    return scatter_reduce(op, x, dim, flatten(index).expand(source.shape, [axis_of(x, dim)]), source, *options)


@lowers(aten.repeat_interleave.Tensor, runtime_integers=True)
def repeat_places(op: Op, counts: Value, _total: Operand | None) -> Value:
    ends = arrays.scan(counts, "add", 0)
    op.require(arrays.reduce(counts, "add", [0]).eq(op.shape[0]), RuntimeError, "output_size is not the sum of repeats")
    return arrays.scan(Selection(op.full(0), {0: ends}).write(1, "add"), "add", 0)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search_sorted(
    op: Op, edges: Value, x: Operand, _narrow: bool, right: bool, side: str | None = None, order: Value | None = None
) -> Value:
    """A binary search for all elements at once."""
    x = x if isinstance(x, Value) else op.builder.constant(x, torch.float64 if isinstance(x, float) else torch.int64)
    dtype, length, last = torch.promote_types(edges.dtype, x.dtype), edges.shape[-1], edges.rank - 1
    edges = edges.to(dtype) if order is None else arrays.take_along(edges.to(dtype), last, order)
    found = op.full(0)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        edge = (arrays.take_along if last else arrays.take)(edges, last, further - 1)
        beyond = edge > x.to(dtype) if right or side == "right" else edge >= x.to(dtype)
        found = ((further <= length) & ~beyond).where(further, found)
    return found


lowers(aten.bucketize)(lambda op, x, edges, *options: search_sorted(op, edges, x, *options))


@lowers(aten.histc)
def histogram(op: Op, x: Value, bins: int, low: float, high: float) -> Value:
    x = flatten(x)
    first, last = op.builder.value(low, x.dtype), op.builder.value(high, x.dtype)
    if low == high:
        first, last = (arrays.reduce(x, combiner, [0]) for combiner in ("minimum", "maximum"))
        first, last = first.eq(last).where(first - 1, first), first.eq(last).where(last + 1, last)
    places = ((x - first) * bins / (last - first)).to(torch.int32).minimum(bins - 1)
    counts = op.builder.value(0, torch.int64).expand(op.shape)
    return Selection(counts, {0: ((x >= first) & (x <= last)).where(places, -1)}).write(1, "add")


class _Bags:
    """Which bag each index of an EmbeddingBag is in. An index that counts for nothing is in bag -1."""

    def __init__(self, index: Value, offsets: Value, count: int, padding: int) -> None:
        self.zero = index.builder.value(0, index.dtype)
        starts = Selection(self.zero.expand(index.shape), {0: offsets}).write(1, "add")
        self.nominal = arrays.scan(starts, "add", 0) - 1
        self.bags = (index.eq(padding) | (self.nominal >= count)).where(-1, self.nominal)
        self.sizes = Selection(self.zero.expand((count,)), {0: self.bags}).write(1, "add")


@lowers(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(op: Op, table: Value, index: Value, offsets: Value, *options: Any) -> list[Value]:
    _, mode, _, weights, _, padding = options
    bags = _Bags(index, offsets, op.shape[0], padding)
    rows = widen(arrays.take(table, 0, checked(op, index, table.shape[0])))
    if weights is not None:
        rows = rows * widen(weights).expand(rows.shape, [0])
    combiner = "maximum" if mode == 2 else "add"
    result = Selection(widen(op.full(arrays.identity(combiner, rows.dtype))), {0: bags.bags}).write(rows, combiner)
    sizes = bags.sizes.expand(op.shape, [0])
    winners = op.full(0, 3)
    if mode == 1:
        result = result / sizes.maximum(1).to(rows.dtype)
    elif mode == 2:
        places = rows.eq(arrays.take(result, 0, bags.bags)).where(
            op.builder.iota(rows.shape, 0, index.dtype), index.size
        )
        first = Selection((bags.zero + index.size).expand(op.shape), {0: bags.bags}).write(places, "minimum")
        result, winners = sizes.eq(0).where(0, result), sizes.eq(0).where(0, arrays.take(index, 0, first))
    # Which of the other results are filled in, and how long they are, depends on the path that PyTorch would take.
    fitted = (x.pad(0, {0: (0, op.shape_of(k)[0] - x.size)}) for k, x in ((1, bags.nominal), (2, bags.sizes)))
    return [result, *fitted, winners]


@lowers(aten._embedding_bag_backward)
def embedding_bag_backward(op: Op, gradient: Value, index: Value, offsets: Value, *options: Any) -> Value:
    _, _, winners, _, by_frequency, mode, _, weights, padding = options
    bags, gradient = _Bags(index, offsets, gradient.shape[0], padding), widen(gradient)
    zeros, sizes = widen(op.full(0)), bags.sizes.expand(gradient.shape, [0])
    if mode == 2:
        return arrays.put_along(zeros, 0, winners, sizes.eq(0).where(0, gradient), "add")
    rows = arrays.take(gradient / sizes.to(gradient.dtype) if mode == 1 else gradient, 0, bags.bags)
    if weights is not None:
        rows = rows * widen(weights).expand(rows.shape, [0])
    places = Selection(zeros, {0: (bags.bags < 0).where(-1, index)})
    return places.write(rows, "add") / places.write(1, "add").maximum(1) if by_frequency else places.write(rows, "add")
