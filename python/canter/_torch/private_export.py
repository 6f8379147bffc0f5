"""What the fallback, the exporter and some rules need of PyTorch's private names."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dynamo import symbolic_convert
from torch._guards import TracingContext
from torch._higher_order_ops.effects import with_effects
from torch._higher_order_ops.flex_attention import flex_attention
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree

__all__ = [
    "core_aten_decompositions",
    "decomposition_table",
    "flex_attention",
    "is_fullgraph",
    "is_mutating",
    "pytree",
    "record_every_frame",
    "symbols_in",
    "with_effects",
]

_fullgraph_traces = weakref.WeakSet[TracingContext]()


def is_fullgraph() -> bool:
    """Whether the graph being compiled is from torch.compile(fullgraph=True).

    Dynamo has finished by the time a backward graph is compiled, but that has the context of its forward graph.
    """
    context = TracingContext.try_get()
    if context is not None and getattr(getattr(symbolic_convert.tls, "current_tx", None), "one_graph", False):
        _fullgraph_traces.add(context)
    return context in _fullgraph_traces


def record_every_frame() -> None:
    """Has the torch.export that is running note whole stack traces, and not only the methods called forward."""
    if mode := get_proxy_mode():
        mode.tracer._record_forward_stack_traces_only = False


def is_mutating(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def symbols_in(values: Iterable[Any]) -> set[Any]:
    return set(free_symbols([x for x in values if isinstance(x, torch.SymInt)]))
