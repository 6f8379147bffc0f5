"""torch.compile(model, backend="canter"). PyTorch finds compile_graph through the package's entry points."""

import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from canter._torch import cache, dynamo, private
from canter._torch.compiled import CompiledGraph, FixedSizes, free_integers
from canter._torch.decompositions import decompositions
from canter._torch.fallback import compile_supported
from canter._torch.inference import trace_inference
from canter._torch.lowered import Lowered, lower_traced
from canter._torch.program import Program
from canter._torch.resident import weights_among

OPTIONS = ["device", "frozen_weights", "half_products", "int8_activations"]

log = logging.getLogger("canter")


def compile_graph(
    module: GraphModule, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, **_inductors: Any
) -> Callable[..., Any]:
    """Inductor's `mode` is accepted and has no effect, since libraries pass it whatever the back end."""
    options = dict(options or {})
    if unknown := set(options) - set(OPTIONS):
        raise ValueError(f"Canter has no option {', '.join(sorted(unknown))}; it has {', '.join(OPTIONS)}")
    if dynamo.is_inference(module) and (lowered := _lower_inference(module, weights_among(examples, options))):
        return _run_inference(module, Program(lowered, options), options)
    return _through_aot_autograd(module, examples, options)


def _lower_inference(module: GraphModule, weights: Collection[int]) -> Lowered | None:
    """Returns None if the graph needs AOTAutograd, a lowering for each shape, or ops that Canter lacks."""
    assumed = dynamo.assumptions(module)
    key = cache.key(dynamo.spelling(module), assumed, sorted(weights))
    if lowered := cache.find(key):
        return lowered
    try:
        traced = trace_inference(module)
        lowered = lower_traced(traced, free_integers(traced), weights)
    except Exception as error:  # If it is the user's to mend, the other way raises it too.
        log.debug("Canter leaves a graph to AOTAutograd, because %s", error, exc_info=True)
        return None
    if dynamo.assumptions(module) == assumed:  # Otherwise tracing added a guard, which a later process would lack.
        cache.store(key, lowered)
    return lowered


def _run_inference(module: GraphModule, program: Program, options: Mapping[str, Any]) -> Callable[..., Any]:
    @functools.cache
    def fixed() -> Callable[[Sequence[Any]], list[Any]]:
        return FixedSizes(trace_inference(module), options)

    def run(*arguments: Any) -> list[Any]:
        outputs = program(arguments)
        return fixed()(arguments) if outputs is None else outputs

    return run


def _through_aot_autograd(module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> Any:
    compile_part = functools.partial(CompiledGraph, options=options)
    backend = private.aot_autograd(lambda graph, _examples: compile_supported(graph, compile_part), decompositions())
    return backend(module, examples)
