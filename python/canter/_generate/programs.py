"""A compiled step, bound to the weights and the cache that it works on."""

from collections.abc import Mapping
from typing import Any

import torch

from canter import _native
from canter._torch.hlo import Value
from canter._torch.resident import Resident, is_on_gpu


class Program:
    """On a GPU, all programs work on one copy of each tensor there, and the host's is not updated."""

    def __init__(
        self,
        logits: Value,
        tensors: Mapping[Value, torch.Tensor],
        updates: Mapping[Value, Value],
        options: Mapping[str, Any],
    ) -> None:
        """`tensors` has each parameter after the request, and `updates` the new contents of some of them."""
        self._shape, gpu = logits.shape, is_on_gpu(options)
        self._tensors = {parameter.variable: tensor for parameter, tensor in tensors.items()}
        text = logits.builder.module([logits, *updates.values()], dict(enumerate(updates, 1)), tensors if gpu else ())
        self._resident = Resident(text, options) if gpu else None  # It keeps the copies where later programs find them.
        self._call = self._resident.bind(self._tensors) if self._resident else _native.Executable(text, **options)
        self._parameters = [] if gpu else [tensor.data_ptr() for tensor in tensors.values()]
        self._results = [] if gpu else [tensors[parameter].data_ptr() for parameter in updates]

    def __call__(self, request: torch.Tensor) -> torch.Tensor:
        logits = torch.empty(self._shape, dtype=torch.float32)
        self._call([request.data_ptr(), *self._parameters], [logits.data_ptr(), *self._results])
        return logits
