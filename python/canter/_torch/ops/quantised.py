"""The ops that PT2E quantisation leaves in a graph. The compiler finds the integer products among them."""

from collections.abc import Callable
from typing import Any

import torch

from canter._torch.arrays import axis_of, reduce, widen
from canter._torch.hlo import Operand, Value
from canter._torch.lowering import Op, Rule, lowers


def decomposed(*names: str) -> Callable[[Rule], Rule]:
    """PyTorch defines these ops only when its quantisation is imported."""
    return lowers(*(f"quantized_decomposed.{name}" for name in names))


def _per_tensor(name: str) -> list[str]:
    return [f"{name}.{overload}" for overload in ("default", "tensor", "tensor2")]


def _scalar(x: Operand) -> Operand:
    return x.reshape(()) if isinstance(x, Value) else x


def _along(x: Value, axis: int, parameter: Value) -> Value:
    return parameter.reshape(parameter.size if k == axis_of(x, axis) else 1 for k in range(x.rank))


def _clamp(x: Value, low: Operand, high: Operand) -> Value:
    return x.maximum(x.builder.value(_scalar(low), x.dtype)).minimum(x.builder.value(_scalar(high), x.dtype))


def _round(x: Value) -> Value:
    return x.apply("round_nearest_even")


def _in_steps(x: Value, scale: Operand) -> Value:
    """PyTorch takes the inverse in the scale's own type."""
    return widen(x) * x.builder.value(1.0 / scale, widen(x).dtype)


def _dequantise(op: Op, codes: Value, scale: Operand, zero: Operand | None) -> Value:
    """Integer products need zero points of a known range, so those must be codes themselves."""
    dtype = torch.float64 if op.dtype == torch.float64 else torch.float32
    if isinstance(zero, Value) and codes.dtype in (torch.int8, torch.uint8) and not zero.dtype.is_floating_point:
        op.require(zero.to(codes.dtype).to(zero.dtype).eq(zero), ValueError, f"a zero point is no {codes.dtype}")
        zero = zero.to(codes.dtype)
    levels = codes.to(dtype) if zero is None else codes.to(dtype) - op.builder.value(zero, dtype)
    return levels * op.builder.value(scale, dtype)


@decomposed(*_per_tensor("quantize_per_tensor"))
def quantise_tensor(op: Op, x: Value, scale: Operand, zero: Operand, low: Operand, high: Operand, _: Any) -> Value:
    steps = _round(_in_steps(x, _scalar(scale)))
    return _clamp(steps + op.builder.value(_scalar(zero), steps.dtype), low, high)


@decomposed(*_per_tensor("dequantize_per_tensor"))
def dequantise_tensor(op: Op, codes: Value, scale: Operand, zero: Operand, *_: Any) -> Value:
    return _dequantise(op, codes, _scalar(scale), _scalar(zero))


@decomposed("quantize_per_channel.default")
def quantise_channels(_: Op, x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, *__: Any) -> Value:
    steps = _round(_in_steps(x.to(torch.promote_types(x.dtype, scales.dtype)), _along(x, axis, scales)))
    return _clamp(steps + _along(x, axis, zeros).to(steps.dtype), low, high)


@decomposed("dequantize_per_channel.default")
def dequantise_channels(op: Op, codes: Value, scales: Value, zeros: Value | None, axis: int, *_: Any) -> Value:
    return _dequantise(op, codes, _along(codes, axis, scales), None if zeros is None else _along(codes, axis, zeros))


@decomposed("quantize_per_token.default")
def quantise_tokens(_: Op, x: Value, scales: Value, zeros: Value, low: int, high: int, *__: Any) -> Value:
    dtype = torch.promote_types(x.dtype, scales.dtype)
    return _clamp(_round(x.to(dtype) * (1.0 / scales).to(dtype) + zeros.to(dtype)), low, high)


@decomposed("dequantize_per_token.default")
def dequantise_tokens(op: Op, codes: Value, scales: Value, zeros: Value, *_: Any) -> Value:
    return _dequantise(op, codes, scales, zeros)


def _in_groups(x: Value, scales: Value, zeros: Value | None) -> tuple[Value, Value, Value | None]:
    shape = (x.shape[0], scales.size // x.shape[0], 1)
    grouped = x.reshape((*shape[:2], x.size // scales.size))
    return grouped, scales.reshape(shape), None if zeros is None else zeros.reshape(shape)


@decomposed("quantize_per_channel_group.default")
def quantise_groups(op: Op, x: Value, scales: Value, zeros: Value, low: int, high: int, *_: Any) -> Value:
    grouped, scales = _in_groups(x, scales, None)[:2]
    return quantise_tokens(op, grouped, scales, zeros.reshape(scales.shape), low, high).reshape(x.shape)


@decomposed("dequantize_per_channel_group.default")
def dequantise_groups(op: Op, codes: Value, scales: Value, zeros: Value | None, *_: Any) -> Value:
    return _dequantise(op, *_in_groups(codes, scales, zeros)).reshape(codes.shape)


def _extremes(x: Value, axes: list[int], *, keep: bool) -> tuple[Value, Value]:
    """With zero between them."""
    return reduce(x, "minimum", axes, keep=keep).minimum(0), reduce(x, "maximum", axes, keep=keep).maximum(0)


@decomposed("choose_qparams.tensor")
def choose_for_tensor(_: Op, x: Value, low: int, high: int, least_scale: float, *__: Any) -> list[Value]:
    least, most = _extremes(x, list(range(x.rank)), keep=False)
    scale = widen((most - least) / (high - low)).maximum(least_scale)
    zero = _clamp(low - _round(widen(least) / scale), low, high)
    return [scale.reshape((1,)), zero.reshape((1,))]


@decomposed("choose_qparams_symmetric.tensor")
def choose_symmetric(op: Op, x: Value, low: int, high: int, least_scale: float, dtype: torch.dtype) -> list[Value]:
    most = reduce(x.apply("abs"), "maximum", range(x.rank))
    scale = widen(most / ((high - low) / 2)).maximum(least_scale)
    return [scale.reshape((1,)), op.full(128 if dtype == torch.uint8 else 0, 1)]


@decomposed("choose_qparams_per_token.default")
def choose_for_tokens(op: Op, x: Value, _: Any) -> list[Value]:
    most = reduce(x.apply("abs"), "maximum", [x.rank - 1], keep=True)
    return [(most.to(torch.float32) if x.dtype == torch.float16 else most).maximum(1e-5) / 127, op.full(0, 1)]


@decomposed("choose_qparams_per_token_asymmetric.default")
def choose_asymmetric_for_tokens(_: Op, x: Value, __: Any) -> list[Value]:
    least, most = _extremes(x, [x.rank - 1], keep=True)
    scale = ((most - least) / 255).maximum(torch.finfo(torch.float32).eps)
    below, above = least / scale, most / scale
    zero = ((below - 128) + (above + 127) > 0).where(-128 - below, 127 - above)
    return [scale, _round(_clamp(zero, -128, 127))]


@decomposed("convert_element_type.no_fuse")
def convert(_: Op, x: Value, __: Any) -> Value:
    return x
