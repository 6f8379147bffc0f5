"""Convolutions of any rank, transposed or not, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from canter._torch.arrays import conjugate, far_padding, reduce, widen, working_type
from canter._torch.hlo import Shape, Value, ints, pairs
from canter._torch.lowering import Op, aten, lowers


def per_axis(values: Sequence[int] | int, count: int) -> list[int]:
    """PyTorch lets one number stand for all spatial axes."""
    values = [values] if isinstance(values, int) else list(values)
    return values * count if len(values) == 1 else values


@dataclass
class Geometry:
    """Of a convolution that is not transposed. Its three methods each give one tensor from the other two."""

    strides: list[int]
    padding: list[int]
    dilations: list[int]
    groups: int

    def forward(self, x: Value, weights: Value, shape: Shape) -> Value:
        ones = [1] * len(self.strides)
        return _convolve(
            x, weights, shape, ("b, f", "o, i", "b, f"), self.padding, self.strides, ones, self.dilations, self.groups
        )

    def to_input(self, y: Value, weights: Value, shape: Shape) -> Value:
        outputs, inputs, *window = weights.shape
        weights = weights.reshape((self.groups, outputs // self.groups, inputs, *window))
        weights = weights.permute([1, 0, *range(2, weights.rank)])
        weights = weights.reshape((outputs // self.groups, self.groups * inputs, *window)).flip(range(2, y.rank))
        before = [(k - 1) * d - p for k, d, p in zip(window, self.dilations, self.padding, strict=True)]
        ones = [1] * len(window)
        return _convolve(
            y, weights, shape, ("b, f", "i, o", "b, f"), before, ones, self.strides, self.dilations, self.groups
        )

    def to_weights(self, x: Value, y: Value, shape: Shape) -> Value:
        ones = [1] * len(self.strides)
        return _convolve(
            x, y, shape, ("f, b", "i, o", "f, b"), self.padding, self.dilations, ones, self.strides, 1, self.groups
        )


def _convolve(
    x: Value,
    window: Value,
    shape: Shape,
    roles: tuple[str, str, str],
    before: Sequence[int],
    strides: Sequence[int],
    spread: Sequence[int],
    dilations: Sequence[int],
    feature_groups: int,
    batch_groups: int = 1,
) -> Value:
    """`roles` name the first two axes of the operands and the result. The far edges are padded to give `shape`."""
    if x.size == 0 or window.size == 0:
        return x.builder.value(0, working_type(x.dtype)).expand(shape)
    padding = []
    for k, low in enumerate(before):
        length, reach = (x.shape[k + 2] - 1) * spread[k] + 1, (window.shape[k + 2] - 1) * dilations[k] + 1
        padding.append((low, far_padding(length, low, reach, strides[k], shape[k + 2])))
    spatial = "".join(f", {k}" for k in range(len(before)))
    attributes = (
        f"dimension_numbers = #stablehlo.conv<[{roles[0]}{spatial}]x[{roles[1]}{spatial}]->[{roles[2]}{spatial}]>, "
        f"window_strides = {ints(strides)}, padding = {pairs(padding)}, lhs_dilation = {ints(spread)}, "
        f"rhs_dilation = {ints(dilations)}, feature_group_count = {feature_groups} : i64, "
        f"batch_group_count = {batch_groups} : i64"
    )
    return x.builder.op("convolution", [x, window], shape, working_type(x.dtype), attributes)


def _geometry(x: Value, options: Sequence[Any]) -> tuple[Geometry, bool]:
    strides, padding, dilations, transposed, _, groups = options
    count = x.rank - 2
    return Geometry(per_axis(strides, count), per_axis(padding, count), per_axis(dilations, count), groups), transposed


@lowers(aten.convolution)
def convolution(op: Op, x: Value, weights: Value, bias: Value | None, *options: Any) -> Value:
    geometry, transposed = _geometry(x, options)
    y = (geometry.to_input if transposed else geometry.forward)(x.to(weights.dtype), weights, op.shape)
    return y if bias is None else y + bias.to(y.dtype).expand(y.shape, [1])


@lowers(aten.convolution_backward)
def convolution_backward(op: Op, gradient: Value, x: Value, weights: Value, _: Any, *options: Any) -> list[Any]:
    geometry, transposed = _geometry(x, options[:-1])
    x, weights = conjugate(x), conjugate(weights)
    return [
        (geometry.forward if transposed else geometry.to_input)(gradient, weights, x.shape),
        geometry.to_weights(*((gradient, x) if transposed else (x, gradient)), weights.shape),
        reduce(widen(gradient), "add", [0, *range(2, x.rank)]) if options[-1][2] else None,
    ]
