"""What a model remembers of earlier tokens.

To a traced model, a layer's keys or values are one op, which adds to them and returns them all. Recurrent states are
inputs and outputs of the graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils

from canter._text.errors import GenerateError
from canter._torch import arrays
from canter._torch.hlo import Operand, Value

ATTENTION_LAYERS = (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer)
RECURRENT_LAYER = cache_utils.LinearAttentionLayer
Place = tuple[int, str, int]  # Of a recurrent state: its layer, its kind, and its number among those.

torch.library.define("canter::remember", "(Tensor states, str name, int visible) -> Tensor")


@torch.library.register_fake("canter::remember")
def _remembered(states: torch.Tensor, _name: str, visible: int) -> torch.Tensor:
    return states.new_empty(arrays.replaced(states.shape, states.ndim - 2, visible))


class _TracedLayer(cache_utils.StaticLayer):
    def __init__(self, index: int, start: torch.Tensor, visible: int) -> None:
        super().__init__(visible)
        self.index, self.cumulative_length, self.is_initialized = index, start, True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        self.cumulative_length = self.cumulative_length + keys.shape[-2]
        self.keys = torch.ops.canter.remember(keys, f"cache.{self.index}.keys", self.max_cache_len)
        self.values = torch.ops.canter.remember(values, f"cache.{self.index}.values", self.max_cache_len)
        return self.keys, self.values


def check_cache(model: Any) -> None:
    """A model that is not written for a cache of fixed size would give wrong answers with one."""
    kinds = {type(layer) for layer in cache_utils.StaticCache(model.config, 1).layers}
    if not model._can_compile_fullgraph or not kinds <= {*ATTENTION_LAYERS, RECURRENT_LAYER, cache_utils.DummyLayer}:
        raise GenerateError(f"{type(model).__name__} cannot use a cache of fixed size, which Canter needs")


def is_recurrent(config: Any) -> bool:
    return any(isinstance(layer, RECURRENT_LAYER) for layer in cache_utils.StaticCache(config, 1).layers)


def traced_cache(config: Any, start: torch.Tensor, visible: int, states: Mapping[Place, torch.Tensor]) -> Any:
    """A layer with a sliding window keeps everything too; the model's own mask hides what is too old."""
    cache = cache_utils.StaticCache(config, visible)
    for index, layer in enumerate(cache.layers):
        if isinstance(layer, ATTENTION_LAYERS):
            cache.layers[index] = _TracedLayer(index, start, visible)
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


@dataclass(frozen=True)
class Slots:
    """How a layer's keys or values lie in their variable, [head, place, feature]: slot after slot.

    Sequences that step together are shown to the model as a batch that is padded on the left, so each sees the places
    that end at its newest token. With several slots there is therefore a margin before the first.
    """

    count: int
    capacity: int  # The places in each.

    @property
    def places(self) -> int:
        return self.capacity if self.count == 1 else (self.count + 1) * self.capacity

    def start(self, slot: Value) -> Operand:
        return 0 if self.count == 1 else (slot + 1) * self.capacity

    def append(self, old: Value, states: Value, slots: Value, positions: Value, visible: int) -> tuple[Value, Value]:
        """`states` are [sequence, head, token, feature]. Returns the variable with them, and what the model sees."""
        sequences, heads, tokens, depth = states.shape
        states = states.to(old.dtype)
        if sequences == 1:
            start = self.start(slots.reshape(()))
            new = arrays.write_block(old, 1, positions.reshape(()) + start, states.reshape((heads, tokens, depth)))
            return new, arrays.read_block(new, 1, start, visible).reshape((1, heads, visible, depth))
        places = positions + self.start(slots)
        new = arrays.Selection(old, {1: places}).write(states.reshape((sequences, heads, depth)).permute([1, 0, 2]))
        return new, arrays.read_blocks(new, 1, places - (visible - 1), visible)
