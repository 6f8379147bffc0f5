"""Calls a lowered graph on PyTorch's own memory, and compiles it for each bucket of sizes that it meets."""

import functools
import logging
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from canter import _native
from canter._torch.buckets import Range, bucket, shapes_option
from canter._torch.lowered import Layout, Lowered, Output
from canter._torch.lowering import NO_FAILURE
from canter._torch.resident import Resident
from canter._torch.sizes import evaluate, is_static, symbols_in

log = logging.getLogger("canter")


class _Layouts:
    """A list of layouts. A model's layers repeat, so each formula in it is worked out only once for a call."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._shapes, self._strides = [x.shape for x in layouts], [x.strides for x in layouts]
        self._symbolic: dict[str, tuple[Layout, list[int]]] = {}
        for place, layout in enumerate(layouts):
            if not is_static(layout.shape + layout.strides):
                self._symbolic.setdefault(str(layout), (layout, []))[1].append(place)

    def at(self, values: Mapping[str, int]) -> tuple[list[Any], list[Any]]:
        """All the shapes, and all the strides."""
        shapes, strides = list(self._shapes), list(self._strides)
        for layout, places in self._symbolic.values():
            shape, steps = evaluate(layout, values)
            for place in places:
                shapes[place], strides[place] = shape, steps
        return shapes, strides


class Program:
    def __init__(self, lowered: Lowered, options: Mapping[str, Any]) -> None:
        """A graph without symbols among its parameters' sizes is compiled at once."""
        options = {name: value for name, value in options.items() if name != "frozen_weights"}
        self._lowered, self._options = lowered, options
        self._inputs = _Layouts(list(lowered.layouts.values()))
        self._results = _Layouts([layout for layout, _ in lowered.results])
        self._bounded = symbols_in(size for x in lowered.parameters for size in x.shape)
        self._buckets: dict[tuple[Range, ...], Any] = {}  # An executable, or None if the compiler refused.
        self._lock = threading.Lock()
        if not self._bounded:
            self._buckets[()] = self._compile(options)

    def __call__(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Returns None, having done nothing, if these sizes need a program of their own."""
        values = {}
        for symbol, (place, axis) in self._lowered.symbols.items():
            value = values[symbol.text] = arguments[place] if axis is None else arguments[place].shape[axis]
            if not symbol.low <= value <= symbol.high:
                return None
        given = [arguments[place] for place in self._lowered.layouts]
        shapes, strides = self._inputs.at(values)
        if shapes != list(map(torch.Tensor.size, given)) or (executable := self._find(values)) is None:
            return None
        tensors = list(arguments)
        if strides != (found := list(map(torch.Tensor.stride, given))):
            for place, wanted, steps in zip(self._lowered.layouts, strides, found, strict=True):
                if wanted != steps:
                    tensors[place] = _with_strides(arguments[place], wanted)
        return self._run(executable, arguments, tensors, values)

    def run_fixed(self, arguments: Sequence[Any]) -> list[Any]:
        """For arguments that are known to have the sizes and strides that the graph was lowered for."""
        return self._run(self._buckets[()], arguments, list(arguments), {})

    def _compile(self, options: Mapping[str, Any]) -> Any:
        text = self._lowered.text
        return Resident(text, options) if self._lowered.frozen else _native.Executable(text, **options)

    def _find(self, values: Mapping[str, int]) -> Any:
        key = tuple([bucket(symbol, values[name]) for name, symbol in self._bounded.items()])
        with self._lock:
            if key not in self._buckets:
                shapes = shapes_option(self._lowered.parameters, dict(zip(self._bounded, key, strict=True)))
                try:
                    self._buckets[key] = self._compile({**self._options, "shapes": shapes})
                except _native.Error as error:
                    # It cannot pad some op, or the graph is not valid at the bucket's end, as a view in threes is not.
                    log.debug("Canter compiles a graph for each shape in %s, because %s", key, error)
                    self._buckets[key] = None
            return self._buckets[key]

    def _run(self, run: Any, arguments: Sequence[Any], tensors: list[Any], values: Mapping[str, int]) -> list[Any]:
        """`tensors` has the arguments as the program reads them, some of which may be copies."""
        lowered = self._lowered
        for place in lowered.variables:
            tensors[place] = torch.tensor(arguments[place], dtype=torch.int64, device="cpu")
        inputs = [tensors[place].data_ptr() for place in lowered.places]
        inputs += [0] * (len(lowered.parameters) - len(inputs))
        if lowered.seed is not None:
            seed = torch.randint(2**63 - 1, (2,), device="cpu")
            inputs[lowered.seed] = seed.data_ptr()
        filled = [
            torch.empty_strided(shape, steps, dtype=dtype, device="cpu")
            for shape, steps, (_, dtype) in zip(*self._results.at(values), lowered.results, strict=True)
        ]
        results = [x.data_ptr() for x in filled] + [tensors[place].data_ptr() for place in lowered.in_place]

        if lowered.frozen:  # Modules of one class share a graph, so each call may bring other weights.
            run = run.bind({name: tensors[place] for name, place in lowered.frozen.items()})
        if self._bounded:
            run(inputs, results, {name: values[name] for name in self._bounded})
        else:
            run(inputs, results)

        for place in lowered.in_place:
            if tensors[place] is not arguments[place]:
                arguments[place].detach().copy_(tensors[place])
        if lowered.failures and (status := filled[-1].item()) != NO_FAILURE:
            raise lowered.failures[status].kind(lowered.failures[status].message)
        for place, output in lowered.copied_back:
            arguments[place].detach().copy_(_make(output, arguments, filled, values))
        return [_make(output, arguments, filled, values) for output in lowered.outputs]


def _make(output: Output, arguments: Sequence[Any], filled: Sequence[torch.Tensor], values: Mapping[str, int]) -> Any:
    kind, which, operands = output
    if kind == "view":
        operand, rest, named = operands
        named = {name: evaluate(x, values) for name, x in named.items()}
        return _view_op(which)(_make(operand, arguments, filled, values), *evaluate(rest, values), **named)
    if kind == "number":
        return evaluate(which, values)
    return arguments[which] if kind == "argument" else filled[which].item() if kind == "item" else filled[which]


def _with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    if all(size == 1 or a == b for size, a, b in zip(x.shape, x.stride(), strides, strict=True)):
        return x
    return torch.empty_strided(x.shape, strides, dtype=x.dtype, device="cpu").copy_(x.detach())


@functools.cache
def _view_op(name: str) -> Callable[..., Any]:
    return operator.getitem if name == "getitem" else operator.attrgetter(name)(torch.ops)
