"""A graph as StableHLO text, with all that a call needs to know about it. It is plain data, which can be pickled."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from canter._torch import private, strides
from canter._torch.arrays import inverse
from canter._torch.errors import DataDependentError
from canter._torch.hlo import Builder, Shape, Type, Value
from canter._torch.lowering import Failure, Lowering, aten, base_of, is_view
from canter._torch.sizes import Factor, SymbolicSizeError, is_static, symbols_in


class Layout(NamedTuple):
    shape: Shape
    strides: Shape


class Source(NamedTuple):
    """Where a call finds a symbol's value: in an integer argument, or along an axis of a tensor."""

    place: int
    axis: int | None


class Output(NamedTuple):
    """One of the graph's outputs: an "argument", a "result", a result's one "item", a "number" or a "view"."""

    kind: str
    which: Any  # A place, the number, or for a view its op's name.
    operands: tuple[Any, ...] = ()  # Of a view: an Output, the op's other arguments, and its keywords.


@dataclass
class Lowered:
    text: str = ""
    parameters: list[Type] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # For each of the first parameters, its argument.
    seed: int | None = None  # The parameter that takes one. Any that are left only carry a symbol.
    layouts: dict[int, Layout] = field(default_factory=dict)  # Of the tensor arguments that the program reads.
    variables: list[int] = field(default_factory=list)  # The integer arguments that it reads as data.
    frozen: dict[str, int] = field(default_factory=dict)  # For each of its globals, the argument.
    symbols: dict[Factor, Source] = field(default_factory=dict)
    results: list[tuple[Layout, torch.dtype]] = field(default_factory=list)  # With `failures`, the last is the status.
    in_place: list[int] = field(default_factory=list)  # The arguments that further results overwrite.
    copied_back: list[tuple[int, Output]] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)


def lower_fixed(
    module: GraphModule, arguments: Sequence[Any], variables: Collection[int], weights: Collection[int]
) -> Lowered:
    """Lowers for one call's sizes and strides.

    The integers at the places `variables` are passed on each call, and other numbers are compiled in. The tensors at
    the places `weights` become globals, unless the graph writes to them.
    """
    importer = _Importer(module)
    given = list(arguments)
    for place, (node, argument) in enumerate(zip(importer.inputs, arguments, strict=True)):
        if isinstance(argument, torch.Tensor):
            importer.lowering.learn_sizes(node.meta["val"], argument)
            if node.users:
                given[place] = importer.tensor(place, Layout(tuple(argument.shape), argument.stride()))
        elif place in variables:
            given[place] = importer.variable(place)
    return importer.finish(given, weights)


def lower_traced(module: GraphModule, variables: Collection[int], weights: Collection[int]) -> Lowered:
    """Lowers for the sizes that the graph was traced with, of which the symbolic ones stay open."""
    importer = _Importer(module)
    lowering, symbols = importer.lowering, importer.lowered.symbols
    traced = [node.meta["val"] for node in importer.inputs]
    for place, x in enumerate(traced):
        for axis, size in enumerate(x.shape) if isinstance(x, torch.Tensor) else [(None, x)]:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and place not in variables:
                for symbol in symbols_in([lowering.symbolic(size)]).values():
                    symbols.setdefault(symbol, Source(place, axis))

    given = []
    for place, (node, x) in enumerate(zip(importer.inputs, traced, strict=True)):
        if place in variables:
            given.append(importer.variable(place))
        elif isinstance(x, torch.SymInt):
            given.append(lowering.concrete(x))
        elif not isinstance(x, torch.Tensor) and node.users:
            raise SymbolicSizeError(f"the input {node.name} is neither a tensor nor a size")
        elif node.users:
            shape, steps = tuple(map(lowering.concrete, x.shape)), lowering.strides(node)
            # AOTAutograd may save a tensor that it traced as a broadcast, and that a forward graph stored in full.
            is_certain = not symbols or (is_static(shape + steps) and 0 not in steps)
            given.append(importer.tensor(place, Layout(shape, steps) if is_certain else _dense(shape, steps)))
        else:
            given.append(x)
    return importer.finish(given, weights)


def _dense(shape: Shape, steps: Shape) -> Layout:
    """The dense layout that is nearest to these strides."""
    is_dense = strides.is_dense(shape, steps)
    return Layout(shape, steps if is_dense else strides.dense_strides(shape, strides.memory_order(shape, steps)))


class _Importer:
    """Chooses the program's parameters and results. Outputs that share memory in eager PyTorch share it here too."""

    def __init__(self, module: GraphModule) -> None:
        self.module, self.lowered, self.builder = module, Lowered(), Builder()
        self.lowering = Lowering(self.builder, checked=True)
        self.inputs = module.graph.find_nodes(op="placeholder")
        self._outputs = module.graph.output_node().args[0]
        self._places = {node: place for place, node in enumerate(self.inputs)}
        self._sharers = Counter(base_of(node) for node in {x for x in self._outputs if isinstance(x, Node)})
        self._parameters: dict[int, Value] = {}
        self._results: list[Value] = []
        self._stored: dict[Node, Output] = {}

    def variable(self, place: int) -> Value:
        self.lowered.variables.append(place)
        self._parameters[place] = self.builder.parameter((), torch.int64)
        return self._parameters[place]

    def tensor(self, place: int, layout: Layout) -> Value:
        """Adds a parameter for a tensor's memory as it lies, and returns the view of it that the tensor is."""
        self.lowered.layouts[place], dtype = layout, self.inputs[place].meta["val"].dtype
        if not strides.is_dense(*layout):
            self._parameters[place] = self.builder.parameter([strides.span(*layout)], dtype)
            return strides.from_memory(self._parameters[place], *layout)
        order = strides.memory_order(*layout)
        self._parameters[place] = self.builder.parameter((layout.shape[axis] for axis in order), dtype)
        return self._parameters[place].permute(inverse(order))

    def finish(self, given: Sequence[Any], weights: Collection[int]) -> Lowered:
        lowered, lowering, updates = self.lowered, self.lowering, []
        lowering.run(self.module, given)
        lowered.outputs = [self._output(node) for node in self._outputs]
        for node, value in lowering.mutations.items():
            place = self._places[node]
            layout = lowered.layouts[place]
            if strides.is_dense(*layout):
                lowered.in_place.append(place)
                updates.append(value.permute(strides.memory_order(*layout)))
            else:
                lowered.copied_back.append((place, self._store(value, layout.strides)))
        if lowering.failures:
            lowered.failures = lowering.failures
            self._store(lowering.status, ())

        frozen = {
            k: x
            for k, x in self._parameters.items()
            if k in weights and is_static(x.shape) and self.inputs[k] not in lowering.mutations
        }
        donors = dict(enumerate((self._parameters[place] for place in lowered.in_place), len(self._results)))
        lowered.text = self.builder.module(self._results + updates, donors, dict.fromkeys(frozen.values()))
        lowered.frozen = {x.variable: place for place, x in frozen.items()}
        lowered.places = [place for place in self._parameters if place not in frozen]
        passed = [x for x in self.builder.parameters if x.variable not in lowered.frozen]
        lowered.parameters = [x.type for x in passed]
        lowered.seed = None if lowering.seed is None else passed.index(lowering.seed)
        return lowered

    def _store(self, value: Value, steps: Shape) -> Output:
        self._results.append(value.permute(strides.memory_order(value.shape, steps)))
        self.lowered.results.append((_dense(value.shape, steps), value.dtype))
        return Output("result", len(self._results) - 1)

    def _output(self, node: Any) -> Output:
        if not isinstance(node, Node):
            return Output("number", self.lowering.read(node))
        if node in self._places:
            return Output("argument", self._places[node])
        if node.target is aten.copy_.default:
            return self._output(node.args[0])
        base, value = base_of(node), self.lowering.values[node]
        if is_view(node) and (base in self._places or self._sharers[base] > 1):
            return self._view(node)
        if not isinstance(value, Value):
            return Output("number", value)
        if not isinstance(node.meta["val"], torch.Tensor):
            return Output("item", self._store(value, ()).which)
        if node not in self._stored:
            self._stored[node] = self._store(value, self.lowering.strides(node))
        return self._stored[node]

    def _view(self, node: Node) -> Output:
        """Has PyTorch make the view, which moves no data."""
        operand, (rest, named) = self._output(node.args[0]), self.lowering.read((node.args[1:], node.kwargs))
        if any(isinstance(x, Value) for x in private.tree_leaves((rest, named))):
            raise DataDependentError
        target = aten.reshape.default if node.target in (aten.view.default, aten._unsafe_view.default) else node.target
        name = "getitem" if target is operator.getitem else str(target)
        return Output("view", name, (operand, tuple(rest), dict(named)))
