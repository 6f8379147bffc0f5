"""Antialiased resizing, and sampling at the points of a grid. Each weighs a few *taps* on each axis."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from canter._torch.arrays import Selection, move_axes, reduce, replaced, stack_last, stored, take, widen
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.sizes import bounds, is_static

LINEAR, NEAREST, CUBIC = range(3)  # grid_sample's modes.
ZEROS, BORDER, REFLECTION = range(3)  # Its kinds of padding.


def _cubic(distance: Value, a: float) -> Value:
    """Keys' kernel, for a distance from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (distance < 1).where(near, (((distance - 5) * distance + 8) * distance - 4) * a)


def _cubic_slope(distance: Value, a: float) -> Value:
    near = (3 * (a + 2) * distance - 2 * (a + 3)) * distance
    return (distance < 1).where(near, ((3 * distance - 10) * distance + 8) * a)


class _Filter(NamedTuple):
    radius: int
    weight: Callable[[Value], Value]  # At a distance within the radius.

    def taps(
        self, builder: Builder, old: int, new: int, corners: bool, factor: float | None, dtype: torch.dtype
    ) -> tuple[Value, Value]:
        """Indices and weights, as [new place, tap]. When it shrinks an image, the filter widens to match."""
        step = (old - 1) / max(new - 1, 1) * (new > 1) if corners else 1 / factor if factor else old / new
        width = max(step, 1)
        shape = (new, 2 * math.ceil(self.radius * width) + 1)
        centre = (builder.iota(shape, 0, dtype) + 0.5) * step
        place = (centre - self.radius * width + 0.5).apply("floor").maximum(0) + builder.iota(shape, 1, dtype)
        distance = ((place - centre + 0.5) / width).apply("abs")
        end = (centre + self.radius * width + 0.5).apply("floor").minimum(old)
        weights = ((place < end) & (distance < self.radius)).where(self.weight(distance), 0)
        total = reduce(weights, "add", [1], keep=True)
        return place.minimum(end - 1).to(torch.int32), weights / total.eq(0).where(1, total)


def _resize(kernel: _Filter, op: Op, x: Value, _size: Sequence[int], corners: bool, *factors: float | None) -> Value:
    if not x.dtype.is_floating_point:
        raise UnsupportedError("PyTorch resizes integers in fixed point")
    x = widen(x)
    for axis in (3, 2):
        if op.shape[axis] != x.shape[axis]:
            index, weights = kernel.taps(op.builder, x.shape[axis], op.shape[axis], corners, factors[axis - 2], x.dtype)
            taps = take(x, axis, index)
            x = reduce(taps * weights.expand(taps.shape, (axis, axis + 1)), "add", [axis + 1])
    return x


def _resize_backward(
    kernel: _Filter, op: Op, x: Value, _new: Sequence[int], _old: Sequence[int], corners: bool, *factors: float | None
) -> Value:
    x = widen(x)
    for axis in (2, 3):
        if op.shape[axis] != x.shape[axis]:
            index, weights = kernel.taps(op.builder, op.shape[axis], x.shape[axis], corners, factors[axis - 2], x.dtype)
            taps = Selection(
                op.builder.value(0, x.dtype).expand(replaced(x.shape, axis, op.shape[axis])), {axis: index}
            )
            spread = x.expand(taps.shape, replaced(range(5), axis + 1))
            x = taps.write(spread * weights.expand(taps.shape, (axis, axis + 1)), "add")
    return x


def _sinc(x: Value) -> Value:
    return x.eq(0).where(1, (x * math.pi).apply("sine") / (x * math.pi))


FILTERS = {
    "bilinear": _Filter(1, lambda distance: 1 - distance),
    "bicubic": _Filter(2, lambda distance: _cubic(distance, -0.5)),
    "lanczos": _Filter(3, lambda distance: _sinc(distance) * _sinc(distance / 3)),
}
for _name, _filter in FILTERS.items():
    if not hasattr(aten, f"_upsample_{_name}2d_aa"):  # PyTorch added Lanczos' filter later than the others.
        continue
    lowers(getattr(aten, f"_upsample_{_name}2d_aa").default)(functools.partial(_resize, _filter))
    lowers(getattr(aten, f"_upsample_{_name}2d_aa_backward").default)(functools.partial(_resize_backward, _filter))


class _Tap(NamedTuple):
    place: Value  # In range.
    is_inside: Value  # If not, it reads a zero.
    weight: Value
    slope: Value  # Of the weight, by the grid's coordinate.


def _fold(x: Value, size: int, padding: int, corners: bool) -> tuple[Value, Value]:
    """Where the padding sends a coordinate, and the slope of that."""
    slope = x.builder.value(1, x.dtype).expand(x.shape)
    if padding == REFLECTION:
        low, length = (0, size - 1) if corners else (-0.5, size)
        phase = (x - low).apply("abs") % (2 * max(length, 1))
        slope = ((x < low) ^ (phase >= length)).where(-slope, slope)
        x = (phase >= length).where(2 * length - phase, phase) + low
    if padding != ZEROS:
        return (x > 0).where(x, 0).minimum(size - 1), ((x > 0) & (x < size - 1)).where(slope, 0)
    return x, slope


def _as_index(place: Value, size: int) -> Value:
    """A whole number below `size`, as an integer. Adding 2**23 leaves it in the low bits, with no checks."""
    if place.dtype != torch.float32 or bounds(size)[1] > 2**23:
        return place.to(torch.int32)
    return (place + 2**23).bitcast(torch.int32) & (2**23 - 1)


def _axis_taps(coordinate: Value, size: int, mode: int, padding: int, corners: bool) -> list[_Tap]:
    def tap(place: Value, weight: Value, slope: Value) -> _Tap:
        is_inside = (place >= 0) & (place < size)
        return _Tap(_as_index(is_inside.where(place, 0), size), is_inside, weight, slope * scale)

    scale = (size - 1 if corners else size) / 2
    x = (coordinate + 1) * scale - (0 if corners else 0.5)
    if mode == CUBIC:
        first, taps = x.apply("floor"), []
        for offset in range(-1, 3):
            sign, place = -1 if offset > 0 else 1, _fold(first + offset, size, padding, corners)[0]
            distance = (x - first - offset) * sign
            taps.append(tap(place, _cubic(distance, -0.75), _cubic_slope(distance, -0.75) * sign))
        return taps
    x, slope = _fold(x, size, padding, corners)
    if mode == NEAREST:
        return [tap(x.apply("round_nearest_even"), slope * 0 + 1, slope * 0)]
    first = x.apply("floor")
    return [tap(first, first + 1 - x, -slope), tap(first + 1, x - first, slope)]


class _Neighbour:
    """One of the pixels around each point. `image` has its channels last."""

    def __init__(self, image: Value, taps: Sequence[_Tap]) -> None:
        self.taps = taps
        self.is_inside = stack_last([functools.reduce(operator.and_, (tap.is_inside for tap in taps))])
        batch = image.builder.iota(taps[0].place.shape)
        self.indices = dict(enumerate([batch, *(tap.place for tap in taps)]))
        self.pixels = self.is_inside.where(Selection(image, self.indices).read(), 0)

    def weight(self, differentiated: int | None = None) -> Value:
        factors = (tap.slope if axis == differentiated else tap.weight for axis, tap in enumerate(self.taps))
        return stack_last([functools.reduce(operator.mul, factors)])


def _channels_last(x: Value) -> Value:
    return move_axes(widen(x), [1], x.rank - 1)


def _corners(grid: Value, sizes: Sequence[int], mode: int, padding: int, corners: bool) -> list[tuple[_Tap, ...]]:
    """For each pixel around a point, its tap on each axis. A grid has the coordinates in the reverse order."""
    last, grid = grid.rank - 1, widen(grid)
    coordinates = [grid.slice(last, k, k + 1).reshape(grid.shape[:-1]) for k in reversed(range(grid.shape[-1]))]
    axes = [_axis_taps(x, size, mode, padding, corners) for x, size in zip(coordinates, sizes, strict=True)]
    return list(itertools.product(*axes))


def _total(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def sample(op: Op, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    (batch, channels, *sizes), points = x.shape, math.prod(grid.shape[1:-1])
    neighbours = _corners(grid.reshape((batch, points, len(sizes))), sizes, mode, padding, corners)
    image = widen(x).reshape((batch, channels, math.prod(sizes))).permute([0, 2, 1])
    # With the channels last, a pixel is whole vectors. That pays for the transposes if most pixels are read.
    moves_channels = is_static((*x.shape, points)) and channels >= 8 and points * len(neighbours) >= math.prod(sizes)
    image = stored(image) if moves_channels else image

    def weighted_pixel(taps: Sequence[_Tap]) -> Value:
        place = taps[0].place
        for tap, size in zip(taps[1:], sizes[1:], strict=True):
            place = place * size + tap.place
        place = functools.reduce(operator.and_, (tap.is_inside for tap in taps)).where(place, -1)
        weight = functools.reduce(operator.mul, (tap.weight for tap in taps))
        pixel = Selection(image, {0: x.builder.iota(place.shape), 1: place}).read()
        return stack_last([place >= 0]).where(pixel * stack_last([weight]), 0)

    total = _total([weighted_pixel(taps) for taps in neighbours])
    return (stored(total) if moves_channels else total).permute([0, 2, 1]).reshape(op.shape)


@lowers(aten.grid_sampler_2d_backward, aten.grid_sampler_3d_backward)
def sample_backward(
    op: Op, gradient: Value, x: Value, grid: Value, mode: int, padding: int, corners: bool, _wanted: Sequence[bool]
) -> list[Value | None]:
    image, gradient, last = _channels_last(x), _channels_last(gradient), x.rank - 1
    neighbours = [_Neighbour(image, taps) for taps in _corners(grid, x.shape[2:], mode, padding, corners)]
    of_image = op.builder.value(0, image.dtype).expand(image.shape)
    for it in neighbours:
        of_image = Selection(of_image, it.indices).write(it.is_inside.where(gradient * it.weight(), 0), "add")
    slopes = (_total([it.pixels * it.weight(axis) for it in neighbours]) for axis in reversed(range(grid.shape[-1])))
    of_grid = stack_last([reduce(slope * gradient, "add", [last]) for slope in slopes])
    return [None if op.traced(0) is None else move_axes(of_image, [last], 1), of_grid]
