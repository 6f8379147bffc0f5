"""Scaled dot-product attention and its gradient, as their definitions. The compiler finds and fuses them."""

import math
from typing import Any

from canter._torch.arrays import dot, reduce, widen
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.normalization import masked_softmax


def _groups(queries: Value, x: Value) -> tuple[int, ...]:
    """The shape of keys or values as [batch, head, query head that shares it, key, feature]."""
    batch, heads, *rest = x.shape
    return (batch, heads, queries.shape[1] // max(heads, 1), *rest)


def _repeated(x: Value, queries: Value) -> Value:
    return x.expand(_groups(queries, x), (0, 1, 3, 4)).reshape((*queries.shape[:2], *x.shape[2:]))


def _scale(queries: Value, scale: float | None) -> float:
    return max(queries.shape[-1], 1) ** -0.5 if scale is None else scale


def _scores(queries: Value, keys: Value, dropout: float, causal: bool, mask: Value | None, scale: Any) -> Value:
    if dropout:
        raise UnsupportedError("PyTorch's fused attention has no dropout on a CPU")
    scores = dot(queries, _repeated(keys, queries), 3, 3, batch=2) * _scale(queries, scale)
    if mask is not None:
        scores = scores + mask.to(scores.dtype)
    if causal:
        rows, columns = (scores.builder.iota(scores.shape[2:], axis) for axis in (0, 1))
        scores = (columns <= rows).where(scores, -math.inf)
    return scores


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(op: Op, queries: Value, keys: Value, values: Value, *options: Any) -> list[Value]:
    weights, logarithms = masked_softmax(_scores(queries, keys, *options), 3)
    mixed = dot(weights.to(queries.dtype), _repeated(values, queries), 3, 2, batch=2)
    return [mixed, logarithms.reshape(op.shape_of(1))]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    _: Op, gradient: Value, queries: Value, keys: Value, values: Value, mixed: Value, logarithms: Value, *options: Any
) -> list[Value]:
    scores = _scores(queries, keys, *options)
    weights = (scores - logarithms.expand(scores.shape, range(3))).apply("exponential")
    expected = reduce(widen(gradient) * widen(mixed), "add", [3], keep=True)
    slopes = weights * (dot(gradient, _repeated(values, queries), 3, 3, batch=2) - expected)
    slopes = (slopes * _scale(queries, options[-1])).to(queries.dtype)
    of_keys = dot(slopes, queries, 2, 2, batch=2)
    of_values = dot(weights.to(queries.dtype), gradient, 2, 2, batch=2)
    return [
        dot(slopes, _repeated(keys, queries), 3, 2, batch=2),
        reduce(of_keys.reshape(_groups(queries, keys)), "add", [2]),
        reduce(of_values.reshape(_groups(queries, values)), "add", [2]),
    ]
