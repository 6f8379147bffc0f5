"""Runs the samples of PyTorch's own operator database on Canter, and compares the results with eager PyTorch's."""

import argparse
import collections
import functools
import itertools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from canter._torch import fallback
from canter._torch.compiled import CompiledGraph
from canter._torch.decompositions import decompositions
from canter._torch.errors import UnsupportedError
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

# Their results are random or uninitialised.
UNREPEATABLE = re.compile(
    "empty|rand|bernoulli|dropout|rrelu|normal(\\.|$)|multi_head|multinomial|uniform|exponential|cauchy|geometric"
    "|lowrank"
)


def copy_of(x: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset, which as_strided can see."""
    if x.layout != torch.strided or x.is_conj() or x.is_neg():
        return x.clone()
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def outcome(function: Callable[..., Any], tensors: Sequence[torch.Tensor], gradients: bool) -> list[Any]:
    inputs = [x.detach().requires_grad_(gradients and x.is_floating_point()) for x in tensors]
    results = pytree.tree_leaves(function(*inputs))
    if ends := [y for y in results if getattr(y, "requires_grad", False)]:
        seeds = [torch.arange(y.numel()).cos().view(y.shape).to(y.dtype) for y in ends]
        sources = [x for x in inputs if x.requires_grad]
        results += torch.autograd.grad(ends, sources, seeds, materialize_grads=True)
    return results


def verdict(info: Any, sample: Any, gradients: bool, dynamic: bool, tolerance: float) -> tuple[str, str]:
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def function(*given: torch.Tensor) -> Any:
        remaining = iter(given)
        arguments, named = structure.unflatten(next(remaining) if isinstance(x, torch.Tensor) else x for x in leaves)
        return info.op(*arguments, **named)

    reached = []
    fallback.reported.clear()

    def compile_graph(module: Any, _examples: Any) -> Any:
        reached.append(module)
        return fallback.compile_supported(module, functools.partial(CompiledGraph, options={}))

    try:
        originals = list(map(copy_of, tensors))
        expected = outcome(function, list(map(copy_of, tensors)), gradients)
    except Exception as error:
        return "not traced", str(error)
    try:
        compiled = aot_function(
            function,
            compile_graph,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
            dynamic=dynamic,
        )
        actual = outcome(compiled, tensors, gradients)
        compare = functools.partial(torch.testing.assert_close, rtol=tolerance, atol=tolerance, equal_nan=True)
        try:
            compare(actual, expected)
        except AssertionError:
            # The rounding may be eager's own, so its result in f64 has the last word.
            wide = [x.double() if x.is_floating_point() else x for x in originals]
            precise = zip(outcome(function, wide, gradients), expected, strict=True)
            compare(actual, [x.to(y.dtype) if isinstance(x, torch.Tensor) else x for x, y in precise])
    except UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        return "wrong" if reached else "not traced", f"{type(error).__name__}: {error}"
    left = sorted({str(op) for op, _line in fallback.reported})
    return "fall back" if left else "pass", ", ".join(left)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the operators' names")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=6, help="for each operator")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dynamic", action="store_true", help="trace with symbolic sizes")
    parser.add_argument("--strided", action="store_true", help="leave gaps between the elements of inputs")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    tolerance = 0 if not (dtype.is_floating_point or dtype.is_complex) else 3e-2 if dtype.itemsize < 4 else 2e-4
    os.environ["CANTER_CACHE_MB"] = "0"
    warnings.simplefilter("ignore")
    counts = collections.Counter[str]()
    for info in op_db:
        name = info.full_name
        if (
            not re.search(options.pattern, name)
            or UNREPEATABLE.search(name)
            or dtype not in info.supported_dtypes("cpu")
        ):
            continue
        torch.manual_seed(0)
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 400))
        found = {}
        for sample in samples[:: -max(len(samples) // options.samples, 1)][: options.samples]:
            sample = sample.noncontiguous() if options.strided and "sparse" not in name else sample
            kind, message = verdict(
                info, sample, options.gradients and info.supports_autograd, options.dynamic, tolerance or 1e-5
            )
            found[kind] = f"{' '.join(message.split())[:300]}" + (
                f" ON {sample.summary()[:300]}" if kind == "wrong" else ""
            )
        worst = next((kind for kind in ("wrong", "refused", "fall back", "pass") if kind in found), "not traced")
        counts[worst] += 1
        if worst in ("wrong", "refused", "fall back"):
            print(f"{worst}: {name}: {found[worst]}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.most_common()))


if __name__ == "__main__":
    main()
