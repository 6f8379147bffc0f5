"""The arguments of a buffer_callback. jaxlib's own classes for them cannot be made from Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import ExecutionStage

from canter._jax import host


class ExecutionContext:
    stage = ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        raise RuntimeError("Canter runs a buffer_callback on the host's memory, so it has no GPU stream")


class Buffer:
    """A program's own memory, which is valid until the callback returns."""

    def __init__(self, array: np.ndarray, writeable: bool) -> None:
        self._array = array
        self.dtype, self.ndim, self.shape, self.writeable = array.dtype, array.ndim, array.shape, writeable

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=True) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()


class BufferCallback(host.Callback):
    """Calls `function(context, results, *arguments, **keywords)`. `aliases` maps operands to the results they are."""

    def __init__(
        self,
        function: Callable[..., Any],
        operands: Sequence[Any],
        results: Sequence[Any],
        trees: tuple[Any, Any],
        aliases: Mapping[int, int],
    ) -> None:
        super().__init__(function, operands, results)
        self._argument_tree, self._result_tree = trees
        self._aliases = aliases

    def __call__(self, addresses: Any) -> None:
        avals = (*self._operands, *self._results)
        arrays = [view.view(aval.dtype) for view, aval in zip(self._views(addresses), avals, strict=True)]
        inputs, outputs = arrays[: len(self._operands)], arrays[len(self._operands) :]
        for operand, result in self._aliases.items():
            inputs[operand] = outputs[result]
        arguments, keywords = jax.tree.unflatten(self._argument_tree, [Buffer(it, writeable=False) for it in inputs])
        results = jax.tree.unflatten(self._result_tree, [Buffer(it, writeable=True) for it in outputs])
        if self._function(ExecutionContext(), results, *arguments, **keywords) is not None:
            raise ValueError("a buffer_callback writes its results in place, and must return None")
