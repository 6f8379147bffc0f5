"""One call of a transformers model on some tokens, traced to a graph."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from canter._generate.cache import Place, recurrent_states, traced_cache
from canter._generate.errors import GenerateError, first_line
from canter._generate.weights import Weight
from canter._torch.hlo import Type
from canter._torch.private import DataDependentOutputException
from canter._torch.tracing import trace


class StepShape(NamedTuple):
    tokens: int
    rows: int  # Of logits.
    resumed: tuple[Place, ...]  # The recurrent states that it starts from.

    @property
    def request_size(self) -> int:
        return 1 + self.tokens + self.rows


@dataclass
class Step:
    """The module's graph maps (request, *weights, *resumed states) to (logits, *new states).

    A request holds the first token's position, the tokens, and which of them to give logits for.
    """

    module: torch.nn.Module
    states: list[Place]


def trace_step(
    model: Any,
    weights: Mapping[str, Weight],
    states: Mapping[Place, torch.Tensor],
    shape: StepShape,
    *,
    limit: int,
    capacity: int,
    sources: bool = False,
) -> Step:
    """Positions are below `limit`, and the cache has `capacity` places."""
    model = copy.deepcopy(model)  # It has no weights, and a model may keep traced tensors in its attributes.
    accepted = inspect.signature(model.forward).parameters
    places: list[Place] = []

    def step(request: torch.Tensor, *tensors: torch.Tensor) -> list[torch.Tensor]:
        start, tokens, wanted = request.split([1, shape.tokens, shape.rows])
        cache = traced_cache(
            model.config, start[0], capacity, dict(zip(shape.resumed, tensors[len(weights) :], strict=True))
        )
        offered = {
            "cache" if "cache" in accepted else "past_key_values": cache,
            "attention_mask": torch.ones(1, capacity, dtype=torch.bool),
            "position_ids": (start + torch.arange(shape.tokens)[None]).clamp(max=limit - 1),
            "logits_to_keep": wanted,
            "use_cache": True,
        }
        named = {"input_ids": tokens[None]} | {name: value for name, value in offered.items() if name in accepted}
        logits = torch.func.functional_call(model, dict(zip(weights, tensors, strict=False)), (), named).logits[0]
        places.extend(new_states := recurrent_states(cache))
        return [(logits if "logits_to_keep" in accepted else logits[wanted]).float(), *new_states.values()]

    tensors = (*weights.values(), *(states[place] for place in shape.resumed))
    inputs = [Type((shape.request_size,), torch.int64), *(Type(tuple(x.shape), x.dtype) for x in tensors)]
    try:
        with torch.no_grad():
            return Step(trace(step, inputs, sources=sources), places)
    except Exception as error:
        branches = isinstance(error, DataDependentOutputException)
        reason = "its code branches on the contents of a tensor" if branches else first_line(error)
        raise GenerateError(f"PyTorch cannot trace this {model.config.model_type} model: {reason}") from error
