"""flex_attention, as its definition: the user's functions of one score are applied to all of them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from canter._torch.arrays import dot, reduce, replaced
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.normalization import masked_softmax
from canter._torch.private_export import flex_attention


def _everywhere(op: Op, function: GraphModule, scores: Value, captured: Sequence[Any], *, takes_score: bool) -> Value:
    """Runs a function of (score, batch, head, query, key, *captured), or one without the score, for every score."""
    from canter._torch.decompositions import decompositions  # Which imports this file.

    mapped: Any = function
    for axis in reversed(range(4)):
        along = [0] * takes_score + [0 if other == axis else None for other in range(4)] + [None] * len(captured)
        mapped = torch.vmap(mapped, in_dims=tuple(along))
    given = [scores] * takes_score + [op.builder.iota([size]) for size in scores.shape] + list(captured)
    values = [x for x in given if isinstance(x, Value)]

    def of_tensors(*tensors: torch.Tensor) -> list[torch.Tensor]:
        rest = iter(tensors)
        return [mapped(*(next(rest) if isinstance(x, Value) else x for x in given))]

    examples = [torch.empty(x.shape, dtype=x.dtype, device="cpu") for x in values]
    module = make_fx(of_tensors, decompositions(), "fake")(*examples)
    for node in module.graph.find_nodes(op="call_function", target=aten._to_copy.default):
        if not isinstance(node.args[0], Node):  # vmap converts a Python number as if it were a tensor.
            node.target = aten.scalar_tensor.default
    try:
        return op.lowering.run(module, values)[0]
    except UnsupportedError as error:  # The op to blame is this one, since that graph is not the user's.
        raise UnsupportedError(f"of a function that it is given: {error}") from None


def _for_each_query_head(x: Value, queries: Value) -> Value:
    batch, heads = queries.shape[:2]
    groups = (batch, x.shape[1], heads // x.shape[1], *x.shape[2:])
    return x.expand(groups, replaced(range(5), 2)).reshape((batch, heads, *x.shape[2:]))


@lowers(flex_attention)
def attention(
    op: Op,
    queries: Value,
    keys: Value,
    values: Value,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _kernel_options: Any,
    score_captured: Sequence[Any] = (),
    mask_captured: Sequence[Any] = (),
) -> list[Value]:
    """As in eager PyTorch, the mask is the block mask's function. The statistics are logarithms to base 2."""
    scores = dot(queries, _for_each_query_head(keys, queries), 3, 3, batch=2) * scale
    is_visible = _everywhere(op, block_mask[-1], scores, mask_captured, takes_score=False)
    modified = _everywhere(op, score_mod, scores, score_captured, takes_score=True)
    scores = is_visible.where(modified.to(scores.dtype), -math.inf)
    weights, logarithms = masked_softmax(scores, 3)
    peaks = reduce(scores, "maximum", [3])
    logarithms = peaks.eq(-math.inf).where(peaks, logarithms.reshape(peaks.shape))
    mixed = dot(weights.to(queries.dtype), _for_each_query_head(values, queries), 3, 2, batch=2)
    return [mixed, logarithms / math.log(2), peaks / math.log(2)]
