"""Runs a graph of ATen ops at any sizes: with one lowering for all if there is one, and otherwise with one for each."""

import logging
import threading
import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_symbols

import canter._torch.ops  # noqa: F401
from canter._torch import private
from canter._torch.errors import DataDependentError
from canter._torch.lowered import lower_fixed, lower_traced
from canter._torch.program import Program
from canter._torch.resident import weights_among

KEPT_SHAPES = 128

log = logging.getLogger("canter")


def _inputs(module: GraphModule) -> list[Any]:
    return [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]


def free_integers(module: GraphModule) -> set[int]:
    """The places of the integer inputs that no tensor's size depends on, such as a position in a cache."""
    integers = {place: x for place, x in enumerate(_inputs(module)) if isinstance(x, torch.SymInt)}
    if not integers:
        return set()
    traced = private.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    tensors = {id(x): x for x in traced if isinstance(x, torch.Tensor)}.values()
    sizing = free_symbols([size for x in tensors for size in (*x.shape, *x.stride())])
    return {place for place, x in integers.items() if free_symbols(x) and not free_symbols(x) & sizing}


class FixedSizes:
    """Compiles a graph for each new set of sizes and strides that it is called with."""

    def __init__(self, module: GraphModule, options: Mapping[str, Any]) -> None:
        self._module, self._options = module, options
        self._variables = free_integers(module)
        inputs = _inputs(module)
        self._tensors = [place for place, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
        self._numbers = [place for place, x in enumerate(inputs) if not isinstance(x, torch.Tensor)]
        self._kept: OrderedDict[tuple[Any, ...], Program] = OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        with self._lock:
            program = self._find(arguments)
        return program.run_fixed(arguments)

    def _find(self, arguments: Sequence[Any]) -> Program:
        tensors = [arguments[place] for place in self._tensors]
        key = (
            *[arguments[place] for place in self._numbers if place not in self._variables],
            *map(torch.Tensor.size, tensors),
            *map(torch.Tensor.stride, tensors),
        )
        if program := self._kept.get(key):
            self._kept.move_to_end(key)
            return program
        try:
            lowered = lower_fixed(self._module, arguments, self._variables, weights_among(arguments, self._options))
        except DataDependentError:
            if not self._variables:
                raise
            self._variables = set()
            return self._find(arguments)
        program = self._kept[key] = Program(lowered, self._options)
        if len(self._kept) > KEPT_SHAPES:
            self._kept.popitem(last=False)
            self._warn()
        return program

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            advice = "pad the inputs to a few sizes, or use a cache of fixed size"
            warnings.warn(f"Canter has compiled one graph for over {KEPT_SHAPES} shapes; {advice}", stacklevel=1)


class CompiledGraph:
    """What AOTAutograd calls."""

    def __init__(self, module: GraphModule, options: Mapping[str, Any]) -> None:
        self._boxed_call = True  # AOTAutograd passes one list, and lets go of what we remove from it.
        self._module, self._options = module, options
        self._fixed = FixedSizes(module, options)
        self._complex = [k for k, x in enumerate(_inputs(module)) if isinstance(x, torch.Tensor) and x.is_complex()]
        self._general: Program | None = None
        self._is_lowered = False
        self._lock = threading.Lock()

    def _lower(self, arguments: Sequence[Any]) -> Program | None:
        variables = free_integers(self._module)
        if not free_symbols([x for k, x in enumerate(_inputs(self._module)) if k not in variables and _is_sized(x)]):
            return None
        try:
            lowered = lower_traced(self._module, variables, weights_among(arguments, self._options))
        except Exception as error:  # A rule that is written for ints may fail on a Size in any way.
            log.debug("Canter compiles a graph for each of its shapes, because %s", error, exc_info=True)
            return None
        return Program(lowered, self._options)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        for place in self._complex:
            arguments[place] = arguments[place].resolve_conj()
        with self._lock:
            if not self._is_lowered:
                self._general, self._is_lowered = self._lower(arguments), True
        outputs = self._general(arguments) if self._general else None
        if outputs is None:
            outputs = self._fixed(arguments)
        arguments.clear()
        return outputs


def _is_sized(traced: Any) -> bool:
    return isinstance(traced, torch.Tensor | torch.SymInt)
