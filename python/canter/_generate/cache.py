"""What a model remembers of earlier tokens.

To a traced model, a layer's keys or values are one op, which adds to them and returns them all. Recurrent states are
inputs and outputs of the graph.
"""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import cache_utils

from canter._generate.errors import GenerateError
from canter._torch import arrays
from canter._torch.hlo import Value
from canter._torch.lowering import Op, aten
from canter._torch.ops import attention

ATTENTION_LAYERS = (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer)
RECURRENT_LAYER = cache_utils.LinearAttentionLayer
Place = tuple[int, str, int]  # Of a recurrent state: its layer, its kind, and its number among those.

torch.library.define("canter::remember", "(Tensor states, Tensor start, int slot, int capacity) -> Tensor")


@torch.library.register_fake("canter::remember")
def _remembered(states: torch.Tensor, _start: torch.Tensor, _slot: int, capacity: int) -> torch.Tensor:
    return states.new_empty(arrays.replaced(states.shape, states.ndim - 2, capacity))


class _TracedLayer(cache_utils.StaticLayer):
    def __init__(self, index: int, start: torch.Tensor, capacity: int) -> None:
        super().__init__(capacity)
        self.index, self.cumulative_length, self.is_initialized = index, start, True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        start, self.cumulative_length = self.cumulative_length, self.cumulative_length + keys.shape[-2]
        self.keys = torch.ops.canter.remember(keys, start, 2 * self.index, self.max_cache_len)
        self.values = torch.ops.canter.remember(values, start, 2 * self.index + 1, self.max_cache_len)
        return self.keys, self.values


def check_cache(model: Any) -> None:
    """A model that is not written for a cache of fixed size would give wrong answers with one."""
    kinds = {type(layer) for layer in cache_utils.StaticCache(model.config, 1).layers}
    if not model._can_compile_fullgraph or not kinds <= {*ATTENTION_LAYERS, RECURRENT_LAYER, cache_utils.DummyLayer}:
        raise GenerateError(f"{type(model).__name__} cannot use a cache of fixed size, which canter generate needs")


def is_recurrent(config: Any) -> bool:
    return any(isinstance(layer, RECURRENT_LAYER) for layer in cache_utils.StaticCache(config, 1).layers)


def traced_cache(config: Any, start: torch.Tensor, capacity: int, states: Mapping[Place, torch.Tensor]) -> Any:
    """A layer with a sliding window keeps everything too; the model's own mask hides what is too old."""
    cache = cache_utils.StaticCache(config, capacity)
    for index, layer in enumerate(cache.layers):
        if isinstance(layer, ATTENTION_LAYERS):
            cache.layers[index] = _TracedLayer(index, start, capacity)
        elif isinstance(layer, RECURRENT_LAYER):
            layer.cumulative_length_linear = start.clone()
    for (index, kind, number), state in states.items():
        layer = cache.layers[index]
        layer.lazy_initialization(**{kind: state}, state_idx=number)
        getattr(layer, kind)[number].copy_(state)
        layer.has_previous_state[number] = True
    return cache


def recurrent_states(cache: Any) -> dict[Place, torch.Tensor]:
    return {
        (index, kind, number): state
        for index, layer in enumerate(cache.layers)
        for kind in ("conv_states", "recurrent_states")
        for number, state in getattr(layer, kind, {}).items()
        if state is not None
    }


def untouched_zeros(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Its pages take no memory until they are written."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


@dataclass
class CacheRules:
    """Lowers one program's use of the cache, of which only the first `visible` places can have been written."""

    dtype: torch.dtype
    capacity: int
    visible: int
    slots: dict[int, tuple[Value, Value]] = field(default_factory=dict)  # The parameter, and its new contents.

    def rules(self) -> dict[Any, Any]:
        return {
            torch.ops.canter.remember.default: self._remember,
            aten._scaled_dot_product_flash_attention_for_cpu.default: self._attend,
        }

    def _remember(self, op: Op, states: Value, start: Value, slot: int, _capacity: int) -> Value:
        if slot in self.slots:
            raise GenerateError("the model writes to one layer's cache twice in a step, which is not supported")
        old = op.builder.parameter(op.shape, self.dtype)
        self.slots[slot] = old, arrays.write_block(old, states.rank - 2, start, states.to(self.dtype))
        return self.slots[slot][1]

    def _attend(self, op: Op, queries: Value, keys: Value, values: Value, *options: Any) -> list[Value]:
        dropout, causal, mask, scale = options
        if mask is not None and keys.shape[2] == mask.shape[-1] == self.capacity:
            keys, values = keys.slice(2, 0, self.visible), values.slice(2, 0, self.visible)
            mask = mask.slice(mask.rank - 1, 0, self.visible)
        return attention.attention(op, queries, keys, values, dropout, causal, mask, scale)
