"""The ops that PyTorch takes apart for us while it traces, so that what is left has a rule."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

import canter._torch.ops  # noqa: F401
from canter._torch import private
from canter._torch.composites import COMPOSITES
from canter._torch.errors import Refusal, UnsupportedError, refusal, wrapped_op
from canter._torch.hlo import ELEMENTS
from canter._torch.lowering import RULES, aten, find_rule
from canter._torch.private_export import core_aten_decompositions, decomposition_table


def _is_plain(op: Any) -> bool:
    """Whether it is an ATen op that computes new tensors from its operands alone, or updates batch statistics."""
    return (
        isinstance(op, private.OpOverload)
        and op.namespace == "aten"
        and not op.is_view
        and (not private.schema(op).is_mutable or op is aten._native_batch_norm_legit.default)
        and torch.Tag.nondeterministic_seeded not in op.tags
    )


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, PyTorch's reference implementations of other ops, and ours."""
    references = {op: function for op, function in decomposition_table.items() if _is_plain(op)}
    table = references | dict(core_aten_decompositions().items()) | COMPOSITES
    return {op: function for op, function in table.items() if op not in RULES}


def _check(node: Node) -> None:
    find_rule(wrapped_op(node))
    for x in (x for source in (node, *node.all_input_nodes) for x in traced_tensors(source)):
        if (x.device.type, x.layout) != ("cpu", torch.strided):
            raise UnsupportedError(f"it has a {x.layout} tensor on {x.device}; Canter takes dense tensors on the CPU")
        if x.dtype not in ELEMENTS:
            raise UnsupportedError(f"StableHLO has no type for {x.dtype}")


def traced_tensors(node: Node) -> list[torch.Tensor]:
    traced = node.meta.get("val")
    return [x for x in (traced if isinstance(traced, list | tuple) else [traced]) if isinstance(x, torch.Tensor)]


def refusals(module: GraphModule) -> Iterator[Refusal]:
    """One for each op that has no rule, or that touches a tensor that Canter cannot hold. It looks inside branches."""
    for node in (node for part in module.modules() if isinstance(part, GraphModule) for node in part.graph.nodes):
        try:
            if node.op == "call_function":
                _check(node)
        except UnsupportedError as error:
            yield refusal(node, error)


def check_supported(module: GraphModule) -> None:
    if first := next(refusals(module), None):
        raise UnsupportedError(first)
