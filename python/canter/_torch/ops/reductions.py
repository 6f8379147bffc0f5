"""Reductions, running totals and sorting."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from canter._torch import arrays
from canter._torch.arrays import at_least_1d, axis_of, reduce, widen
from canter._torch.hlo import Type, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.elementwise import magnitude
from canter._torch.sizes import maximum

Dims = Sequence[int] | int | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """No dimensions at all means every one."""
    dims = [dims] if isinstance(dims, int) else dims
    return [axis_of(x, dim) for dim in dims] if dims and x.rank else list(range(x.rank))


def mean(x: Value, axes: Sequence[int]) -> Value:
    """The axes are kept, with size 1."""
    return reduce(x, "add", axes, keep=True) / math.prod(x.shape[axis] for axis in axes)


def _fold(op: Op, combiner: str, x: Value, dims: Dims = None) -> Value:
    return reduce(widen(x.to(op.dtype)), combiner, axes_of(x, dims)).reshape(op.shape)


FOLDS = {
    "add": ([aten.sum.default], [aten.sum.dim_IntList]),
    "multiply": ([aten.prod.default], [aten.prod.dim_int]),
    "maximum": ([aten.max.default], [aten.amax]),
    "minimum": ([aten.min.default], [aten.amin]),
}
SCANS = {aten.cumsum: "add", aten.cumprod: "multiply"}


def _truth(op: Op, combiner: str, x: Value, dims: Dims = None, _keep: bool = False) -> Value:
    return reduce(x.to(torch.bool), combiner, [] if dims == [] else axes_of(x, dims)).reshape(op.shape)


def _register_tables() -> None:
    for combiner, (whole, partial) in FOLDS.items():
        lowers(*whole)(lambda op, x, *_, combiner=combiner: _fold(op, combiner, x))
        lowers(*partial)(lambda op, x, dims, *_, combiner=combiner: _fold(op, combiner, x, dims))
    for target, combiner in SCANS.items():
        lowers(target)(lambda op, x, dim, _, f=combiner: arrays.scan(widen(x.to(op.dtype)), f, axis_of(x, dim)))


_register_tables()
lowers(aten.any)(lambda op, *arguments: _truth(op, "maximum", *arguments))
lowers(aten.all)(lambda op, *arguments: _truth(op, "minimum", *arguments))
lowers(aten.mean.default)(lambda op, x, _: mean(widen(x.to(op.dtype)), range(x.rank)).reshape(()))
lowers(aten.mean.dim)(lambda op, x, dims, *_: mean(widen(x.to(op.dtype)), axes_of(x, dims)).reshape(op.shape))


@lowers(aten.var_mean.correction)
def variance_and_mean(op: Op, x: Value, dims: Dims, correction: float | None, _keep: bool) -> list[Value]:
    axes, x = axes_of(x, dims), widen(x)
    centre = mean(x, axes)
    distance = magnitude(x - centre) if x.dtype.is_complex else x - centre
    lost = 1 if correction is None else correction if isinstance(correction, int) else float(correction)
    freedom = maximum(math.prod(x.shape[axis] for axis in axes) - lost, 0)
    return [(reduce(distance * distance, "add", axes) / freedom).reshape(op.shape), centre.reshape(op.shape)]


lowers(aten.var.correction)(lambda *arguments: variance_and_mean(*arguments)[0])


def _extreme(op: Op, combiner: str, x: Value, dim: int | None, _keep: bool) -> list[Value]:
    """The extreme, and the first place that holds it. NaN beats every number."""
    x, axis = (arrays.flatten(x), 0) if dim is None else (at_least_1d(x), axis_of(x, dim))
    best = reduce(x, combiner, [axis], keep=True)
    places = op.builder.iota(x.shape, axis, arrays.index_type(x.shape[axis]))
    first = reduce((x.eq(best) | x.ne(x)).where(places, x.shape[axis]), "minimum", [axis])
    return [best.reshape(op.shape), first.reshape(op.shape)]


lowers(aten.max.dim)(lambda op, *arguments: _extreme(op, "maximum", *arguments))
lowers(aten.min.dim)(lambda op, *arguments: _extreme(op, "minimum", *arguments))
lowers(aten.argmax)(lambda op, *arguments: _extreme(op, "maximum", *arguments)[1])
lowers(aten.argmin)(lambda op, *arguments: _extreme(op, "minimum", *arguments)[1])


def _running_extreme(op: Op, combiner: str, x: Value, dim: int) -> list[Value]:
    x, axis = at_least_1d(x), axis_of(x, dim)
    best = arrays.scan(x, combiner, axis)
    places = (x.eq(best) | x.ne(x)).where(op.builder.iota(x.shape, axis, torch.int64), 0)
    return [best.reshape(op.shape), arrays.scan(places, "maximum", axis).reshape(op.shape)]


lowers(aten.cummax)(lambda op, *arguments: _running_extreme(op, "maximum", *arguments))
lowers(aten.cummin)(lambda op, *arguments: _running_extreme(op, "minimum", *arguments))


def _sort_key(x: Value) -> Value:
    """In the total order of floats, this puts every NaN last and makes the two zeros equal."""
    return x.ne(x).where(math.nan, x.eq(0).where(0, x)) if x.dtype.is_floating_point else x


def sort(x: Value, axis: int, descending: bool) -> list[Value]:
    """The sorted values and the places that they came from. Equal ones keep their order."""

    def precedes(a: Value, b: Value, *_: Value) -> list[Value]:
        return [_sort_key(a).compare("GT" if descending else "LT", _sort_key(b), total_order=a.dtype.is_floating_point)]

    places = x.builder.iota(x.shape, axis, arrays.index_type(x.shape[axis]))
    comparator = x.builder.region([Type((), y.dtype) for y in (x, x, places, places)], precedes)
    attributes = f"dimension = {axis} : i64, is_stable = true"
    return x.builder.ops("sort", [x, places], [x.type, places.type], attributes, comparator)


@lowers(aten.sort.default, aten.sort.stable)
def sort_along(op: Op, x: Value, *options: Any) -> list[Value]:
    dim, descending = options[-2:]
    return [y.reshape(op.shape) for y in sort(at_least_1d(x), axis_of(x, dim), descending)]


@lowers(aten.topk)
def top_k(op: Op, x: Value, count: int, dim: int, largest: bool, _sorted: bool) -> list[Value]:
    x, axis = at_least_1d(x), axis_of(x, dim)
    if not largest or x.dtype == torch.bool:
        return [y.slice(axis, 0, count).reshape(op.shape) for y in sort(x, axis, largest)]
    rows = arrays.move_axes(x.ne(x).where(math.nan, x) if x.dtype.is_floating_point else x, [axis], x.rank - 1)
    types = [Type((*rows.shape[:-1], count), dtype) for dtype in (x.dtype, torch.int32)]
    results = op.builder.ops("chlo.top_k", [rows], types, f"k = {int(count)} : i64")
    return [arrays.move_axes(y, [x.rank - 1], axis).reshape(op.shape) for y in results]


@lowers(aten.kthvalue)
def kth_value(op: Op, x: Value, k: int, dim: int, _keep: bool) -> list[Value]:
    axis = axis_of(x, dim)
    return [y.slice(axis, k - 1, k).reshape(op.shape) for y in sort(at_least_1d(x), axis, False)]


@lowers(aten.median.default, aten.median.dim)
def median(op: Op, x: Value, dim: int | None = None, _keep: bool = False) -> Value | list[Value]:
    """The lower of the middle two, or the first NaN."""
    x, axis = (arrays.flatten(x), 0) if dim is None else (at_least_1d(x), axis_of(x, dim))
    if x.size == 0:
        return op.full(math.nan if x.dtype.is_floating_point else 0) if dim is None else [op.full(0), op.full(0, 1)]
    numbers = reduce(x.eq(x).to(torch.int64), "add", [axis], keep=True)
    middle = (numbers < x.shape[axis]).where(numbers, (x.shape[axis] - 1) // 2)
    results = [arrays.take_along(y, axis, middle).reshape(op.shape) for y in sort(x, axis, False)]
    return results[0] if dim is None else results


def _norm(x: Value, p: float) -> Value:
    """Along the last axis."""
    x, axes = widen(x).apply("abs"), [x.rank - 1]
    if p == math.inf:
        return reduce(x, "maximum", axes).maximum(0)
    if p in (0, 1):
        return reduce(x if p else x.ne(0).to(x.dtype), "add", axes)
    return reduce(x * x, "add", axes).apply("sqrt") if p == 2 else reduce(x**p, "add", axes) ** (1 / p)


@lowers(aten._cdist_forward)
def distances(_: Op, x: Value, y: Value, p: float, _mode: int | None) -> Value:
    rows, columns = arrays.replaced(x.shape, x.rank - 1, 1, x.shape[-1]), (*y.shape[:-2], 1, *y.shape[-2:])
    return _norm(x.reshape(rows) - y.reshape(columns), p)


@lowers(aten._pdist_forward)
def pair_distances(op: Op, x: Value, p: float) -> Value:
    first, second = (op.builder.constant(rows) for rows in torch.triu_indices(x.shape[0], x.shape[0], 1))
    return _norm(arrays.take(x, 0, first) - arrays.take(x, 0, second), p)
