"""Softmax, layer normalisation and a trained batch norm. PyTorch's own decompositions serve for the others."""

import math
from collections.abc import Sequence
from typing import Any

from canter._torch.arrays import reduce, widen
from canter._torch.hlo import Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.reductions import axes_of, mean


def _shifted(x: Value, dim: int) -> Value:
    return widen(x) - reduce(widen(x), "maximum", axes_of(x, dim), keep=True)


@lowers(aten._softmax)
def softmax(_: Op, x: Value, dim: int, _to_float: bool) -> Value:
    weights = _shifted(x, dim).apply("exponential")
    return weights * (1 / reduce(weights, "add", axes_of(x, dim), keep=True))


@lowers(aten._log_softmax)
def log_softmax(_: Op, x: Value, dim: int, _to_float: bool) -> Value:
    x = _shifted(x, dim)
    return x - reduce(x.apply("exponential"), "add", axes_of(x, dim), keep=True).apply("log")


def masked_softmax(x: Value, dim: int) -> tuple[Value, Value]:
    """The softmax, which is 0 along a row of -inf, and the logarithm of each row's sum of exponentials."""
    peak = reduce(x, "maximum", axes_of(x, dim), keep=True)
    peak = peak.eq(-math.inf).where(0, peak)
    weights = (x - peak).apply("exponential")
    total = reduce(weights, "add", axes_of(x, dim), keep=True)
    total = total.eq(0).where(1, total)
    return weights * (1 / total), peak + total.apply("log")


lowers(aten._safe_softmax)(lambda op, x, dim, _: masked_softmax(widen(x.to(op.dtype)), dim)[0])


@lowers(aten.native_layer_norm)
def layer_norm(_: Op, x: Value, sizes: Sequence[int], weight: Any, bias: Any, epsilon: float) -> list[Value]:
    x, axes = widen(x), range(x.rank - len(sizes), x.rank)
    centre = mean(x, axes)
    x = x - centre
    scale = (mean(x * x, axes) + epsilon).apply("rsqrt")
    x = x * scale if weight is None else x * scale * weight.to(x.dtype)
    return [x if bias is None else x + bias.to(x.dtype), centre, scale]


@lowers(aten._native_batch_norm_legit_no_training)
def batch_norm(
    _: Op, x: Value, weight: Any, bias: Any, centre: Value, variance: Value, _momentum: float, epsilon: float
) -> list[Value]:
    """One scale and one shift for each channel, as in eager PyTorch. They do not depend on `x`."""
    x = widen(x)
    scale = 1 / (variance.to(x.dtype) + epsilon).apply("sqrt")
    scale = scale if weight is None else scale * weight.to(x.dtype)
    shift = (0 if bias is None else bias.to(x.dtype)) - centre.to(x.dtype) * scale
    nothing = x.builder.value(0, x.dtype).expand([0])
    return [x * scale.expand(x.shape, [1]) + shift.expand(x.shape, [1]), nothing, nothing]
