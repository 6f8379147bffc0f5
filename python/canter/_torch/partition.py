"""Cuts a graph into the parts that Canter compiles and the ops that PyTorch runs between them.

Each op gets a stage. PyTorch runs the even stages, and each odd one is a part. An op takes the first stage of its kind
that its dependences allow, so there are as few parts as there can be.

Views, constants and arithmetic on scalars cost nothing, so they *float*: each stage repeats those that it needs. Then
only tensors that own their memory pass between stages, and no part is given two names for memory that it updates.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from canter._torch.decompositions import traced_tensors
from canter._torch.lowering import aten, base_of, is_view
from canter._torch.private_export import is_mutating, symbols_in

# Runs a graph. It takes one list of the inputs, which it may empty, and returns a list of the outputs.
Boxed = Callable[[list[Any]], list[Any]]


def sizing_symbols(nodes: Iterable[Node]) -> set[Any]:
    return symbols_in(size for node in nodes for x in traced_tensors(node) for size in x.shape)


class _Stages:
    def __init__(self, graph: Graph, refused: Collection[Node]) -> None:
        self.refused = set(refused)
        self.of: dict[Node, int] = {}  # For a node that floats, the first stage that can have it.
        self.floating: set[Node] = set()
        self._updated = {node.args[0] for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
        self._last_read: dict[Node, int] = defaultdict(int)  # By the node that owns the memory.
        self._aliased_by_pytorch = {base_of(node) for node in refused if is_view(node)}
        self._first = 0  # No later op may run before this stage.
        for node in graph.nodes:
            if node.op != "output":
                self._place(node)

    def _floats(self, node: Node) -> bool:
        if node in self.refused or node.op == "placeholder":
            return False
        if node.target is operator.getitem:
            return node.args[0] in self.floating
        if node.target is aten._local_scalar_dense.default:
            return base_of(node.args[0]) not in self._updated
        is_scalar = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
        return node.op == "get_attr" or is_view(node) or is_scalar

    def _place(self, node: Node) -> None:
        stage = max([self._first, *(self.of[source] for source in node.all_input_nodes)])
        if self._floats(node):
            self.floating.add(node)
            self.of[node] = stage
            return
        if node.target is aten.copy_.default:
            stage = max(stage, self._last_read[base_of(node.args[0])])
            stage += stage % 2 == (base_of(node.args[0]) in self._aliased_by_pytorch or node in self.refused)
        elif is_mutating(node.target):  # Nothing moves past it.
            stage = max(self.of.values())
            self._first = stage = stage + stage % 2
        elif node.target is operator.getitem:
            stage = self.of[node.args[0]]
        elif node in self.refused:
            stage += stage % 2
        elif node.op != "placeholder" and (node.users or traced_tensors(node)):  # An assertion runs anywhere.
            stage += 1 - stage % 2
        self.of[node] = stage
        for owner in map(base_of, node.all_input_nodes):
            self._last_read[owner] = max(self._last_read[owner], stage)

    def with_floating(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and the floating ones that they need."""
        found, pending = set(nodes), list(nodes)
        while pending:
            new = {x for x in pending.pop().all_input_nodes if x in self.floating} - found
            found |= new
            pending += new
        return found

    def sources(self, nodes: Collection[Node]) -> set[Node]:
        """The results of other stages, and the inputs, that these nodes read."""
        needed = self.with_floating(nodes)
        return {source for node in needed for source in node.all_input_nodes} - needed


class _Part(torch.nn.Module):
    def __init__(self, run: Boxed) -> None:
        super().__init__()
        self.run = run

    def forward(self, *inputs: Any) -> list[Any]:
        return self.run(list(inputs))


def _extract(module: GraphModule, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> Any:
    graph, copies = Graph(), dict[Node, Node]()
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    return GraphModule(module, graph)


def partition(module: GraphModule, refused: Collection[Node], compile_part: Callable[[GraphModule], Boxed]) -> Boxed:
    """PyTorch runs the nodes in `refused`, and `compile_part` is given the rest."""
    nodes, stages = list(module.graph.nodes), _Stages(module.graph, refused)
    in_order = functools.partial(sorted, key={node: place for place, node in enumerate(nodes)}.__getitem__)
    members = defaultdict[int, list[Node]](list)
    for node in nodes[:-1]:
        if node not in stages.floating:
            members[stages.of[node]].append(node)
    shared = set().union(*map(stages.sources, [*members.values(), nodes[-1:]]))
    symbols: dict[Any, Node] = {}  # The first node whose value each is.
    for node in reversed(nodes):
        if isinstance(traced := node.meta.get("val"), torch.SymInt):
            symbols[traced.node.expr] = node

    def sizes_for(stage: int) -> list[Node]:
        """A part is also told the symbols in its sizes, which it could not always work out from its tensors."""
        wanted = sizing_symbols([*stages.with_floating(members[stage]), *stages.sources(members[stage])])
        return [symbols[symbol] for symbol in wanted if symbol in symbols and stages.of[symbols[symbol]] < stage]

    sizes = {stage: sizes_for(stage) for stage in members if stage % 2}
    for given in sizes.values():
        shared |= {*given, *stages.sources(given)}
    outer, copies, attributes = Graph(), dict[Node, Node](), dict[str, Any]()

    def copy(node: Node) -> Node:
        if node.op == "get_attr":
            attributes[node.target] = operator.attrgetter(node.target)(module)
        if node not in copies:
            copies[node] = outer.node_copy(node, copy)
        return copies[node]

    for stage, own in sorted(members.items()):
        if stage % 2 == 0:
            for node in own:
                copy(node)
            continue
        inputs = in_order({*stages.sources(own), *sizes[stage]})
        outputs = [node for node in own if node in shared]
        part = _extract(module, inputs, in_order(stages.with_floating(own) - set(inputs)), outputs)
        attributes[f"part{stage}"] = _Part(compile_part(part))
        call = outer.call_module(f"part{stage}", tuple(map(copy, inputs)))
        copies.update({node: outer.call_function(operator.getitem, (call, k)) for k, node in enumerate(outputs)})
    copy(nodes[-1])
    forward = GraphModule(attributes, outer).forward

    def run(arguments: list[Any]) -> list[Any]:
        outputs = forward(*arguments)
        arguments.clear()
        return list(outputs)

    return run
