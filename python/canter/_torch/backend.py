"""torch.compile(model, backend="canter"). PyTorch finds compile_graph through the package's entry points."""

import functools
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_symbols

from canter._torch.decompositions import decompositions
from canter._torch.errors import DataDependentError
from canter._torch.fallback import compile_supported
from canter._torch.specialized import Specialized

KEPT_SHAPES = 128
OPTIONS = ["device", "frozen_weights", "half_products", "int8_activations"]


def _free_integers(module: GraphModule) -> set[int]:
    """The places of the integer inputs that no tensor's size depends on, such as a position in a cache."""
    traced = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    integers = {place: x for place, x in enumerate(inputs) if isinstance(x, torch.SymInt)}
    if not integers:
        return set()
    tensors = (x for x in traced if isinstance(x, torch.Tensor))
    sizing = free_symbols([size for x in tensors for size in (*x.shape, *x.stride())])
    return {place for place, x in integers.items() if free_symbols(x) and not free_symbols(x) & sizing}


class CompiledGraph:
    """Compiles a graph for each new set of sizes and strides that it is called with."""

    def __init__(self, module: GraphModule, options: Mapping[str, Any]) -> None:
        self._boxed_call = True  # AOTAutograd passes one list, and lets go of what we remove from it.
        self._module, self._options = module, options
        self._variables = _free_integers(module)
        inputs = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        self._tensors = [place for place, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
        self._complex = [place for place in self._tensors if inputs[place].is_complex()]
        self._numbers = [place for place in range(len(inputs)) if place not in self._tensors]
        self._kept: OrderedDict[tuple[Any, ...], Specialized] = OrderedDict()
        self._lock = threading.Lock()
        self._has_warned = False

    def __call__(self, arguments: list[Any]) -> list[Any]:
        for place in self._complex:
            arguments[place] = arguments[place].resolve_conj()
        with self._lock:
            call = self._find(arguments)
        outputs = call(arguments)
        arguments.clear()
        return outputs

    def _find(self, arguments: Sequence[Any]) -> Specialized:
        tensors = [arguments[place] for place in self._tensors]
        key = (
            *[arguments[place] for place in self._numbers if place not in self._variables],
            *map(torch.Tensor.size, tensors),
            *map(torch.Tensor.stride, tensors),
        )
        if call := self._kept.get(key):
            self._kept.move_to_end(key)
            return call
        try:
            call = self._kept[key] = Specialized(self._module, arguments, self._variables, self._options)
        except DataDependentError:
            if not self._variables:
                raise
            self._variables = set()
            return self._find(arguments)
        if len(self._kept) > KEPT_SHAPES:
            self._kept.popitem(last=False)
            self._warn()
        return call

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            advice = "pad the inputs to a few sizes, or use a cache of fixed size"
            warnings.warn(f"Canter has compiled one graph for over {KEPT_SHAPES} shapes; {advice}", stacklevel=1)


def compile_graph(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, **_inductors: Any
) -> Callable[..., Any]:
    """Inductor's `mode` is accepted and has no effect, since libraries pass it whatever the back end."""
    if unknown := set(options or ()) - set(OPTIONS):
        raise ValueError(f"Canter has no option {', '.join(sorted(unknown))}; it has {', '.join(OPTIONS)}")
    compile_part = functools.partial(CompiledGraph, options=dict(options or {}))
    return aot_autograd(
        fw_compiler=lambda graph, _examples: compile_supported(graph, compile_part),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, examples)
