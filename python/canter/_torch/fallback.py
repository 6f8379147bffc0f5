"""Has PyTorch run the ops that Canter lacks, between the parts of a graph that Canter compiles."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from canter._torch.decompositions import check_supported, refusals, traced_tensors
from canter._torch.errors import DataDependentError, Refusal, UnsupportedError, describe, refusal, source_of, wrapped_op
from canter._torch.lowering import aten
from canter._torch.partition import Boxed, partition, sizing_symbols
from canter._torch.private_export import is_fullgraph, symbols_in, with_effects

CompilePart = Callable[[GraphModule], Boxed]

reported: set[tuple[Any, ...]] = set()  # The ops, each with a line, that there has been a warning for.


def _warn(refused: Refusal) -> None:
    node = refused.node
    key = node.meta.get("original_aten") or wrapped_op(node), source_of(node)
    if key not in reported and node.target is not operator.getitem:
        reported.add(key)
        reason = refused.reason.partition("; ")[0]  # What follows is advice on how to avoid an error.
        warnings.warn(f"Canter leaves to PyTorch {describe(node)}\n  because {reason}", stacklevel=1)


def _outermost(module: GraphModule, node: Node) -> list[Node]:
    """The node itself, or if it is inside a branch or a loop, the ops of the module that run it."""
    if node.graph is module.graph:
        return [node]
    holders = []
    for attribute in module.graph.find_nodes(op="get_attr", sort=False):
        found = operator.attrgetter(attribute.target)(module)
        if isinstance(found, GraphModule) and _outermost(found, node):
            holders += attribute.users
    return holders


def _sizes_from_data(module: GraphModule) -> list[Refusal]:
    """A size that is read from a tensor must be known before the part that uses it starts."""
    reads = module.graph.find_nodes(op="call_function", target=aten._local_scalar_dense.default)
    sizing = sizing_symbols(module.graph.nodes) if reads else set()
    return [refusal(node, DataDependentError()) for node in reads if symbols_in([node.meta.get("val")]) & sizing]


def _split(module: GraphModule, refused: Sequence[Refusal], compile_part: CompilePart) -> Boxed:
    for it in refused:
        _warn(it)
    nodes = {node for it in refused for node in _outermost(module, it.node)}
    return partition(module, nodes, lambda part: _Tolerant(part, [], compile_part))


class _Tolerant:
    """Runs a graph. A rule may still refuse its operands when it first sees them, and the graph is then cut there."""

    def __init__(self, module: GraphModule, refused: Sequence[Refusal], compile_part: CompilePart) -> None:
        self._boxed_call = True
        self._module, self._compile_part = module, compile_part
        self._whole = None if refused else compile_part(module)
        self._run = self._whole or _split(module, refused, compile_part)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        run = self._run
        try:
            return run(arguments)
        except UnsupportedError as error:
            [blamed] = error.args
            if run is not self._whole or not isinstance(blamed, Refusal) or not _outermost(self._module, blamed.node):
                raise
        self._run = _split(self._module, [blamed], self._compile_part)
        return self._run(arguments)


class _WithTokens:
    """A token, which orders the ops that have effects, is an empty tensor in the graph. AOTAutograd passes None."""

    def __init__(self, module: GraphModule, run: Boxed) -> None:
        self._boxed_call, self._run = True, run
        inputs = module.graph.find_nodes(op="placeholder")
        self._tensors = [place for place, node in enumerate(inputs) if traced_tensors(node)]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        for place in self._tensors:
            if arguments[place] is None:
                arguments[place] = torch.empty(0, device="cpu")
        return self._run(arguments)


def compile_supported(module: GraphModule, compile_part: CompilePart) -> Boxed:
    """`compile_part` is given only graphs whose every op has a rule. With fullgraph=True, any other op is an error."""
    devices = {x.device.type for node in module.graph.nodes for x in traced_tensors(node)}
    if is_fullgraph() or devices - {"cpu"}:
        check_supported(module)
        run = compile_part(module)
    else:
        run = _Tolerant(module, [*refusals(module), *_sizes_from_data(module)], compile_part)
    return _WithTokens(module, run) if module.graph.find_nodes(op="call_function", target=with_effects) else run
