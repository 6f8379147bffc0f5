"""The functions of a language model's file, and the variables that they share. layout.py says what they do."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch

from canter._convert.cache import Slots, is_recurrent
from canter._convert.step import Step, request_type, takes_positions, trace_step
from canter._convert.weights import Quantized, Weight
from canter._deploy.arrays import dtype_name
from canter._deploy.pieces import Leaf, Lowered
from canter._native import Spec
from canter._text import layout
from canter._text.conversion import MOST_PARALLEL
from canter._text.errors import GenerateError
from canter._text.layout import StepShape
from canter._torch import arrays
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder, Type, Value
from canter._torch.lowering import RULES, Lowering, Op

LENGTHS = (1, 8, 32, 128)  # The tokens that a step of one sequence may take.
BATCHES = (2, 4, 8)
LEAST_VISIBLE = 256
CACHE_BUDGET = 2 << 30  # Bytes, for the default number of slots. A GPU allocates them all at once.


class _Function:
    """Gathers the variables that one function reads and writes."""

    def __init__(self, leaves: dict[str, Leaf], request: Type) -> None:
        self.builder, self._leaves = Builder(), leaves
        self.request = self.builder.parameter(*request)
        self._reads: dict[Value, Leaf] = {}
        self._writes: dict[Value, Value] = {}

    def variable(self, name: str, type: Type, tensor: torch.Tensor | None = None) -> Value:
        """A constant with the tensor's bytes, or else a mutable variable that starts as zeros."""
        spec, address = Spec(dtype_name(type.dtype), type.shape), 0 if tensor is None else tensor.data_ptr()
        assert tensor is None or tensor.is_contiguous()
        parameter = self.builder.parameter(*type)
        self._reads[parameter] = self._leaves.setdefault(name, Leaf(name, spec, tensor is None, address, tensor))
        return parameter

    def weight(self, name: str, weight: Weight) -> Value:
        names = (f"{name}.{part}" if part else name for part in itertools.count())
        return weight.value(lambda tensor, type: self.variable(next(names), type, tensor))

    def write(self, variable: Value, contents: Value) -> None:
        if any(self._reads[variable] is self._reads[other] for other in self._writes):
            raise GenerateError("the model writes to one layer's cache twice in a step, which is not supported")
        self._writes[variable] = contents

    @property
    def writes_any(self) -> bool:
        return bool(self._writes)

    def finish(self, *results: Value) -> Lowered:
        self.builder.parameters = [*self._reads, self.request]
        text = self.builder.module([*results, *self._writes.values()])
        written = [self._reads[variable] for variable in self._writes]
        return Lowered(text, list(self._reads.values()), written, ["request"], len(results), structure="")


def _remembered(step: Step) -> dict[str, tuple[int, int]]:
    """The heads and the features of each array in the cache."""
    nodes = step.module.graph.find_nodes(op="call_function", target=torch.ops.canter.remember.default)
    return {node.args[1]: tuple(node.meta["val"].shape[1::2]) for node in nodes}


class Programs:
    def __init__(self, model: Any, weights: Mapping[str, Weight], context: int, parallel: int | None) -> None:
        self.leaves: dict[str, Leaf] = {}
        self.is_recurrent = is_recurrent(model.config)
        self._model, self._weights, self._context = model, weights, context
        is_quantised = any(isinstance(weight, Quantized) for weight in weights.values())
        self._cache_type = torch.float16 if is_quantised else torch.float32

        first = trace_step(model, weights, {}, StepShape(1, LENGTHS[1], LEAST_VISIBLE), context)
        self._states, self._cached = first.states, _remembered(first)
        # Padding may be written past the context, and copying may go past that.
        capacity = (math.ceil((context + LENGTHS[-1]) / layout.COPIED_PLACES) + 1) * layout.COPIED_PLACES
        self.slot_bytes = capacity * sum(map(math.prod, self._cached.values())) * self._cache_type.itemsize
        can_batch = takes_positions(model) and not self.is_recurrent
        affordable = max(min(CACHE_BUDGET // max(self.slot_bytes, 1) - 1, MOST_PARALLEL), 1)
        self.slots = Slots((parallel or affordable) if can_batch else 1, capacity)

    def shapes(self) -> list[StepShape]:
        """Attention is a larger part of a single token's work, so its reach grows in smaller steps."""

        def reaches(factor: int) -> list[int]:
            powers = (LEAST_VISIBLE * factor**power for power in itertools.count())
            return [*itertools.takewhile(lambda reach: reach < self._context, powers), self.slots.capacity]

        sizes = [(1, length) for length in LENGTHS]
        sizes += [(count, 1) for count in BATCHES if count < 2 * self.slots.count]
        return [StepShape(*size, reach) for size in sizes for reach in reaches(2 if size == (1, 1) else 4)]

    def step(self, shape: StepShape) -> Lowered:
        traced = self._model, self._weights, self._states, shape, self._context
        try:
            return self._lower(trace_step(*traced), shape)
        except UnsupportedError:
            self._lower(trace_step(*traced, sources=True), shape)  # This one can say where.
            raise

    def _cache_variable(self, function: _Function, name: str) -> Value:
        heads, features = self._cached[name]
        return function.variable(name, Type((heads, self.slots.places, features), self._cache_type))

    def _lower(self, step: Step, shape: StepShape) -> Lowered:
        function = _Function(self.leaves, request_type(shape))
        slots, positions = (arrays.flatten(function.request.slice(1, k, k + 1)) for k in (0, 1))

        def remember(_: Op, states: Value, name: str, visible: int) -> Value:
            old = self._cache_variable(function, name)
            new, seen = self.slots.append(old, states, slots, positions, visible)
            function.write(old, new)
            return seen

        weights = [function.weight(name, weight) for name, weight in self._weights.items()]
        states = {place: function.variable("state.{}.{}.{}".format(*place), it) for place, it in self._states.items()}
        lowering = Lowering(
            function.builder, checked=False, rules=RULES | {torch.ops.canter.remember.default: remember}
        )
        logits, *new_states = lowering.run(step.module, [function.request, *weights, *states.values()])
        for place, new in zip(step.states, new_states, strict=True):
            function.write(states[place], new)
        inputs = dict(zip(step.module.graph.find_nodes(op="placeholder")[1:], self._weights, strict=False))
        # LongRoPE writes its frequencies, but works them out again in every step.
        keeps_state = any(not inputs[node].endswith("inv_freq") for node in inputs.keys() & lowering.mutations.keys())
        if lowering.seed is not None or keeps_state or not function.writes_any:
            raise UnsupportedError("the model draws random numbers, or keeps its state outside of its cache")
        return function.finish(logits)

    def copy(self) -> Lowered:
        function = _Function(self.leaves, Type((3,), torch.int64))
        source, target, position = (function.request.slice(0, k, k + 1).reshape(()) for k in range(3))
        for name in self._cached:
            old = self._cache_variable(function, name)
            block = arrays.read_block(old, 1, position + self.slots.start(source), layout.COPIED_PLACES)
            block = source.eq(layout.NO_SLOT).where(0, block)
            function.write(old, arrays.write_block(old, 1, position + self.slots.start(target), block))
        return function.finish()
