"""Average and maximum pooling, fixed or adaptive, and their gradients."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from canter._torch import arrays, strides
from canter._torch.arrays import widen
from canter._torch.hlo import Shape, Type, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.convolution import per_axis


def _pooled_axes(op: Op) -> int:
    return 3 if "3d" in op.node.target.name() else 2


def _window_attributes(
    x: Value, shape: Shape, count: int, size: Any, step: Any, padding: Any, dilation: Any = 1
) -> str:
    ones = [1] * (x.rank - count)
    sizes, steps, dilations = (ones + per_axis(values, count) for values in (size, step or size, dilation))
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    edges = [
        (low, max(arrays.far_padding(x.shape[axis], low, reaches[axis], steps[axis], outputs), 0))
        for axis, (outputs, low) in enumerate(zip(shape, [0] * len(ones) + per_axis(padding, count), strict=True))
    ]
    return arrays.window_attributes(sizes, steps, dilations, edges)


@dataclass
class Windows:
    """Along one axis: where each window starts and ends, and what its sum is divided by."""

    axis: int
    starts: list[int]
    ends: list[int]
    divisors: list[int]

    def transposed(self, length: int) -> "Windows":
        """For each element, the windows that cover it."""
        starts = [bisect.bisect_right(self.ends, place) for place in range(length)]
        return Windows(self.axis, starts, [bisect.bisect_right(self.starts, place) for place in range(length)], [])

    def elements(self, x: Value, fill: float) -> Value:
        """The axis becomes two: the windows, and their elements, filled up to the longest."""
        longest = max((end - start for start, end in zip(self.starts, self.ends, strict=True)), default=0)
        shape = (len(self.starts), longest)
        if self.starts == [k * longest for k in range(shape[0])] and self.ends[-1] == x.shape[self.axis] == math.prod(
            shape
        ):
            return x.reshape(arrays.replaced(x.shape, self.axis, *shape))
        starts, ends = (x.builder.constant(edge, torch.int32).expand(shape, [0]) for edge in (self.starts, self.ends))
        places = starts + x.builder.iota(shape, 1)
        taken = arrays.take(x, self.axis, places)
        return (places < ends).expand(taken.shape, [self.axis, self.axis + 1]).where(taken, fill)

    def sums(self, x: Value) -> Value:
        return arrays.reduce(self.elements(x, 0), "add", [self.axis + 1])


def _fixed(x: Value, shape: Shape, count: int, options: Sequence[Any]) -> list[Windows]:
    size, step, padding, _, count_padding, divisor = options
    windows = []
    for k, (extent, stride, edge) in enumerate(
        zip(*(per_axis(v, count) for v in (size, step or size, padding)), strict=True)
    ):
        axis = x.rank - count + k
        length = x.shape[axis]
        padded = [
            (place * stride - edge, min(place * stride + extent - edge, length + edge)) for place in range(shape[axis])
        ]
        inside = [(max(start, 0), min(end, length)) for start, end in padded]
        divisors = [end - start for start, end in (padded if count_padding else inside)]
        if divisor is not None:
            divisors = [1 if k else divisor] * shape[axis]
        windows.append(Windows(axis, [start for start, _ in inside], [end for _, end in inside], divisors))
    return windows


def _adaptive(x: Value, shape: Shape, count: int) -> list[Windows]:
    windows = []
    for axis in range(x.rank - count, x.rank):
        length, outputs = x.shape[axis], shape[axis]
        starts = [k * length // outputs for k in range(outputs)]
        ends = [-(-(k + 1) * length // outputs) for k in range(outputs)]
        windows.append(Windows(axis, starts, ends, [end - start for start, end in zip(starts, ends, strict=True)]))
    return windows


def _divide(sums: Value, windows: Sequence[Windows]) -> Value:
    divisors = [
        sums.builder.constant(w.divisors[:1] if len(set(w.divisors)) == 1 else w.divisors, sums.dtype) for w in windows
    ]
    return sums / functools.reduce(
        Value.__mul__, (d.expand(sums.shape, [w.axis]) for d, w in zip(divisors, windows, strict=True))
    )


def _spread(gradient: Value, x: Value, windows: Sequence[Windows]) -> Value:
    shares = _divide(widen(gradient), windows)
    return functools.reduce(lambda y, w: w.transposed(x.shape[w.axis]).sums(y), windows, shares)


@lowers(aten.avg_pool2d, aten.avg_pool3d)
def average(op: Op, x: Value, *options: Any) -> Value:
    count, x = _pooled_axes(op), widen(x)
    sums = arrays.reduce_windows(x, "add", op.shape, _window_attributes(x, op.shape, count, *options[:3]))
    return _divide(sums, _fixed(x, op.shape, count, options))


@lowers(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def average_backward(op: Op, gradient: Value, x: Value, *options: Any) -> Value:
    return _spread(gradient, x, _fixed(x, gradient.shape, _pooled_axes(op), options))


@lowers(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def adaptive_average(op: Op, x: Value, _size: Any) -> Value:
    if 0 in op.shape:
        return op.full(0)
    windows = _adaptive(x, op.shape, _pooled_axes(op))
    return _divide(functools.reduce(lambda y, w: w.sums(y), windows, widen(x)), windows)


@lowers(aten._adaptive_avg_pool2d_backward, aten._adaptive_avg_pool3d_backward)
def adaptive_average_backward(op: Op, gradient: Value, x: Value) -> Value:
    return _spread(gradient, x, _adaptive(x, gradient.shape, _pooled_axes(op))) if gradient.size else op.full(0)


def _places(x: Value, count: int) -> Value:
    """Each element's index in its own image."""
    image = x.shape[-count:]
    return strides.offsets(x.builder, image, strides.dense_strides(image, range(count)), 0).expand(x.shape)


def _first_greatest(a: Value, a_place: Value, b: Value, b_place: Value) -> list[Value]:
    """Of several NaNs, PyTorch takes the last."""
    keeps = a.ne(a).where(b.eq(b) | (a_place > b_place), (a > b) | (a.eq(b) & (a_place < b_place)))
    return [keeps.where(a, b), keeps.where(a_place, b_place)]


@lowers(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def maximum(op: Op, x: Value, *options: Any) -> list[Value]:
    count = _pooled_axes(op)
    attributes, places = _window_attributes(x, op.shape, count, *options[:4]), _places(x, count)
    starts = [op.builder.value(arrays.identity(f, y.dtype), y.dtype) for f, y in (("maximum", x), ("minimum", places))]
    region = op.builder.region([y.type for y in starts] * 2, _first_greatest)
    types = [Type(op.shape, y.dtype) for y in starts]
    chosen = op.builder.ops("reduce_window", [x, places, *starts], types, attributes, region)[1]
    # The values come from a reduction of their own, which is all that is left when nothing uses the indices.
    return [arrays.reduce_windows(x, "maximum", op.shape, attributes), chosen]


@lowers(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def adaptive_maximum(op: Op, x: Value, _size: Any) -> list[Value]:
    if 0 in op.shape:
        return [op.full(0), op.full(0, 1)]
    count = _pooled_axes(op)
    places, none, axes = _places(x, count), math.prod(x.shape[-count:]), range(x.rank - count + 1, x.rank + count, 2)
    for windows in reversed(_adaptive(x, op.shape, count)):
        x, places = windows.elements(x, -math.inf), windows.elements(places, none)
    best = arrays.reduce(x, "maximum", axes, keep=True)
    return [best.reshape(op.shape), arrays.reduce((x.eq(best) | x.ne(x)).where(places, none), "minimum", axes)]


@lowers(
    aten.max_pool2d_with_indices_backward,
    aten.max_pool3d_with_indices_backward,
    aten.adaptive_max_pool2d_backward,
    aten.adaptive_max_pool3d_backward,
)
def maximum_backward(op: Op, gradient: Value, _x: Value, *options: Any) -> Value:
    count = _pooled_axes(op)
    zeros, places, gradient = (
        y.reshape((math.prod(y.shape[:-count]), math.prod(y.shape[-count:])))
        for y in (widen(op.full(0)), options[-1], widen(gradient))
    )
    return arrays.put_along(zeros, 1, places, gradient, "add").reshape(op.shape)
