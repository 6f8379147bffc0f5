"""One call of a transformers model on some tokens, traced to a graph."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from canter._convert.cache import Place, recurrent_states, traced_cache
from canter._convert.weights import Weight
from canter._text.errors import GenerateError, first_line
from canter._text.layout import HEADER, StepShape
from canter._torch.hlo import Type
from canter._torch.private import DataDependentOutputException
from canter._torch.tracing import trace


@dataclass
class Step:
    """The module's graph maps (request, *weights, *states) to (logits, *new states). layout.py describes a request."""

    module: torch.nn.Module
    states: dict[Place, Type]  # The new ones.


def takes_positions(model: Any) -> bool:
    return "position_ids" in inspect.signature(model.forward).parameters


def request_type(shape: StepShape) -> Type:
    return Type((shape.sequences, HEADER + shape.tokens), torch.int64)


def trace_step(
    model: Any,
    weights: Mapping[str, Weight],
    states: Mapping[Place, Type],
    shape: StepShape,
    context: int,
    *,
    sources: bool = False,
) -> Step:
    model = copy.deepcopy(model)  # It has no weights, and a model may keep traced tensors in its attributes.
    accepted = inspect.signature(model.forward).parameters
    new_types: dict[Place, Type] = {}

    def step(request: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
        _, positions, wanted, tokens = request.split([1, 1, 1, shape.tokens], 1)
        if shape.sequences == 1:
            start, is_real = positions[0, 0], torch.ones(1, shape.visible, dtype=torch.bool)
        else:
            start = torch.full((), shape.visible - 1)
            is_real = torch.arange(shape.visible) >= start - positions
        old_states = (torch.where(start > 0, state, 0) for state in tensors[len(weights) :])
        cache = traced_cache(model.config, start, shape.visible, dict(zip(states, old_states, strict=True)))
        offered = {
            "cache" if "cache" in accepted else "past_key_values": cache,
            "attention_mask": is_real,
            "position_ids": (positions + torch.arange(shape.tokens)).clamp(max=context - 1),
            "logits_to_keep": wanted[0] if shape.tokens > 1 else 1,
            "use_cache": True,
        }
        named = {"input_ids": tokens} | {name: value for name, value in offered.items() if name in accepted}
        logits = torch.func.functional_call(model, dict(zip(weights, tensors, strict=False)), (), named).logits
        new_states = recurrent_states(cache)
        new_types.update({place: Type(tuple(state.shape), state.dtype) for place, state in new_states.items()})
        return [(logits if logits.shape[1] == 1 else logits[:, wanted[0]])[:, 0].float(), *new_states.values()]

    inputs = [request_type(shape), *(Type(x.shape, x.dtype) for x in weights.values()), *states.values()]
    try:
        with torch.no_grad():
            return Step(trace(step, inputs, sources=sources), new_types)
    except Exception as error:
        branches = isinstance(error, DataDependentOutputException)
        reason = "its code branches on the contents of a tensor" if branches else first_line(error)
        raise GenerateError(f"PyTorch cannot trace this {model.config.model_type} model: {reason}") from error
