"""A causal language model as compiled programs that take tokens and give the next one's logits."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from canter._generate.cache import CacheRules, Place, is_recurrent, untouched_zeros
from canter._generate.memory import require_memory
from canter._generate.programs import Program
from canter._generate.step import Step, StepShape, trace_step
from canter._generate.weights import Quantized, Weight
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder
from canter._torch.lowering import RULES, Lowering

LONGEST_CHUNK = 256  # A longer prompt goes through in equal parts.
LEAST_VISIBLE = 128  # Attention reads this much of the cache, then twice as much, and so on.


class Decoder:
    def __init__(self, model: Any, weights: Mapping[str, Weight], limit: int, **options: Any) -> None:
        """It can take `limit` tokens in all. The options are the compiler's."""
        self.position = 0
        self.compile_seconds = 0.0
        self.on_progress: Callable[[int], object] = lambda _tokens: None
        self._model, self._weights, self._limit, self._options = model, weights, limit, options
        # The last part of a prompt is padded, unless that would change a recurrent state. The padding needs room.
        self._pads = not is_recurrent(model.config)
        self._capacity = -(-(limit + limit // LONGEST_CHUNK) // 64) * 64
        quantized = any(isinstance(weight, Quantized) for weight in weights.values())
        self._cache_type = torch.float16 if quantized else torch.float32
        self._cache: dict[int, torch.Tensor] = {}
        self._states: dict[Place, torch.Tensor] = {}
        self._steps: dict[StepShape, Step] = {}
        self._programs: dict[tuple[StepShape, int], Program] = {}

    def feed(self, tokens: Sequence[int], *, every: bool = False) -> torch.Tensor:
        """Appends tokens. Returns the logits after the last one, or with `every`, a row after each."""
        if not 0 < len(tokens) <= self._limit - self.position:
            raise ValueError(f"cannot add {len(tokens)} tokens to {self.position}, with room for {self._limit}")
        length = -(-len(tokens) // -(-len(tokens) // LONGEST_CHUNK))
        parts = (tokens[first : first + length] for first in range(0, len(tokens), length))
        logits = []
        for part in parts:
            logits.append(self._run(part, length if self._pads else len(part), every))
            self.on_progress(len(part))
        return torch.cat(logits) if every else logits[-1][0]

    def _run(self, tokens: Sequence[int], length: int, every: bool) -> torch.Tensor:
        rows = range(length) if every else [len(tokens) - 1]
        visible = min(max(1 << (self.position + length - 1).bit_length(), LEAST_VISIBLE), self._capacity)
        key = (StepShape(length, len(rows), tuple(self._states) if self.position else ()), visible)
        if key not in self._programs:
            began = time.perf_counter()
            self._programs[key] = self._compile(*key)
            self.compile_seconds += time.perf_counter() - began
        logits = self._programs[key](torch.tensor([self.position, *tokens, *[0] * (length - len(tokens)), *rows]))
        self.position += len(tokens)
        return logits[: len(tokens)]

    def _trace(self, shape: StepShape, *, sources: bool = False) -> Step:
        sizes = {"limit": self._limit, "capacity": self._capacity}
        return trace_step(self._model, self._weights, self._states, shape, **sizes, sources=sources)

    def _compile(self, shape: StepShape, visible: int) -> Program:
        if shape not in self._steps:
            self._steps[shape] = self._trace(shape)
        try:
            return self._lower(self._steps[shape], shape, visible)
        except UnsupportedError:
            self._lower(self._trace(shape, sources=True), shape, visible)  # This one can say where.
            raise

    def _lower(self, step: Step, shape: StepShape, visible: int) -> Program:
        builder, cache = Builder(), CacheRules(self._cache_type, self._capacity, visible)
        request = builder.parameter([shape.request_size], torch.int64)
        weights = [weight.declare(builder) for weight in self._weights.values()]
        parts = (part for weight in self._weights.values() for part in weight.parts)
        tensors = dict(zip(builder.parameters[1:], parts, strict=True))
        old_states = {
            place: builder.parameter(self._states[place].shape, self._states[place].dtype) for place in shape.resumed
        }
        lowering = Lowering(builder, checked=False, rules=RULES | cache.rules())
        logits, *new_states = lowering.run(step.module, [request, *weights, *old_states.values()])
        if lowering.seed is not None or not (cache.slots or new_states):
            raise UnsupportedError("the model draws random numbers, or ignores its cache")

        self._allocate_cache(cache)
        tensors |= {old: self._cache[slot] for slot, (old, _) in cache.slots.items()}
        updates = dict(cache.slots.values())
        for place, new in zip(step.states, new_states, strict=True):
            old = old_states[place] if place in old_states else builder.parameter(*new.type)
            tensors[old] = self._states.setdefault(place, torch.zeros(new.shape, dtype=new.dtype))
            updates[old] = new
        for node, weight in zip(
            step.module.graph.find_nodes(op="placeholder")[1:], self._weights.values(), strict=False
        ):
            if node in lowering.mutations:  # A buffer, such as the frequencies of LongRoPE.
                old = next(parameter for parameter, tensor in tensors.items() if tensor is weight.parts[0])
                updates[old] = lowering.mutations[node].to(old.dtype)
        return Program(
            logits, {parameter: tensors[parameter] for parameter in builder.parameters[1:]}, updates, self._options
        )

    def _allocate_cache(self, cache: CacheRules) -> None:
        if not self._cache:
            size = sum(old.size for old, _ in cache.slots.values()) * self._cache_type.itemsize
            require_memory(size, f"the cache for {self._limit} tokens", "use a shorter prompt or a lower --max-tokens")
            self._cache = {slot: untouched_zeros(*old.type) for slot, (old, _) in cache.slots.items()}
