"""Programs whose variables stay on their device from call to call: in a GPU's memory, or packed for the CPU.

A tensor has one copy on a device, however many programs read it. The copy lasts until the tensor is dropped, or the
last of those programs is.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from canter import _native
from canter._torch import private


def is_on_gpu(options: Mapping[str, Any]) -> bool:
    return options.get("device") not in (None, "cpu")


def weights_among(arguments: Sequence[Any], options: Mapping[str, Any]) -> set[int]:
    """The places of the arguments that may stay on the device."""
    if not options.get("frozen_weights"):
        return set()
    return {place for place, x in enumerate(arguments) if isinstance(x, torch.nn.Parameter) or _is_quantised_weight(x)}


def _is_quantised_weight(x: Any) -> bool:
    """Other buffers are left out, since PyTorch updates a batch norm's without counting a version."""
    is_codes = isinstance(x, torch.Tensor) and x.dtype in (torch.int8, torch.uint8)
    return is_codes and private.is_module_state(x) and not x.is_inference()


class _Copy:
    """A tensor's contents on one device."""

    def __init__(self) -> None:
        self._buffer: _native.Buffer | None = None
        self._mark: object = None

    def current(self, tensor: torch.Tensor, program: _native.Program, name: str) -> _native.Buffer:
        """Sends the tensor if it has changed. It goes to a new buffer, since a call may be reading the old one."""
        version = 0 if tensor.is_inference() else private.version(tensor)
        mark = (weakref.ref(tensor.untyped_storage()), tensor.data_ptr(), version, program.variables[name].spec)
        if self._buffer is None or mark != self._mark:
            self._buffer = None  # Makes room first.
            self._buffer, self._mark = _native.Buffer(program, name, tensor.data_ptr()), mark
        return self._buffer


_copies = WeakIdKeyDictionary()  # For each tensor, its _Copy on each device, held weakly.
_lock = threading.Lock()  # Guards the copies.


def _forget(resident: "Resident | None", key: tuple[int, ...]) -> None:
    if resident is not None:
        resident.calls.pop(key, None)


class Resident:
    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        self._program = _native.compile(text, options)
        self._held = WeakIdKeyDictionary()  # The _Copy of each tensor that this program has been given.
        # A call for each set of buffers, with what it has packed from them. It goes when any of them does.
        self.calls: dict[tuple[int, ...], tuple[Callable[..., None], list[Any]]] = {}

    def bind(self, tensors: Mapping[str, torch.Tensor]) -> Callable[..., None]:
        """The program with these as its variables, to call with the addresses of its arguments and of its results.

        What it stores in a variable goes to the device's copy, where other programs see it, and not to the tensor.
        """
        with _lock:
            buffers = [self._buffer(name, tensors[name]) for name in self._program.variables]
            key, calls = tuple(map(id, buffers)), self.calls
            if key not in calls:
                call = functools.partial(_native.Instance(self._program, buffers).call, self._program.functions[0])
                owner = weakref.ref(self)
                calls[key] = call, [weakref.ref(x, lambda _: _forget(owner(), key)) for x in buffers]
            return calls[key][0]

    def _buffer(self, name: str, tensor: torch.Tensor) -> _native.Buffer:
        copy: _Copy | None = self._held.get(tensor)
        if copy is None:
            by_device = _copies.setdefault(tensor, weakref.WeakValueDictionary())
            copy = self._held[tensor] = by_device.setdefault(self._program.device, _Copy())
        return copy.current(tensor, self._program, name)
