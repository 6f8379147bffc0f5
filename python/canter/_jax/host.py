"""Python's side of runtime/routines/host.h: the FFI handlers and the callbacks that compiled programs call."""

import ctypes
import itertools
import math
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from canter._library import library

_Pointers = ctypes.POINTER(ctypes.c_void_p)
_Report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
_FindHandler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_CallBack = ctypes.CFUNCTYPE(None, ctypes.c_int64, _Pointers, _Report, ctypes.c_void_p)
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_handlers: dict[str, object] = {}
_callbacks: "weakref.WeakValueDictionary[int, Callback]" = weakref.WeakValueDictionary()
_callback_ids = itertools.count()
_entry_points: list[object] = []


def _view(address: int, spec: jax.ShapeDtypeStruct) -> np.ndarray:
    size = math.prod(spec.shape) * spec.dtype.itemsize
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, spec.dtype).reshape(spec.shape)


def buffer_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which a callback's values cross to the host: narrow integers are widened to a byte."""
    narrow = jax.dtypes.issubdtype(dtype, np.integer) and dtype.itemsize == 1
    return np.dtype(np.int8 if jax.dtypes.issubdtype(dtype, np.signedinteger) else np.uint8) if narrow else dtype


class Callback:
    """A Python function that programs call by `id`, for as long as this object lives."""

    def __init__(self, function: Callable[..., Sequence[Any]], operands: Sequence[Any], results: Sequence[Any]) -> None:
        self.id = next(_callback_ids)
        self._function, self._operands, self._results = function, operands, results
        self._buffers = [jax.ShapeDtypeStruct(a.shape, buffer_dtype(a.dtype)) for a in (*operands, *results)]
        _callbacks[self.id] = self

    def _views(self, addresses: Any) -> list[np.ndarray]:
        return [_view(addresses[i], spec) for i, spec in enumerate(self._buffers)]

    def __call__(self, addresses: Any) -> None:
        views = self._views(addresses)
        # The function may keep its arguments, so it gets copies.
        values = self._function(*(view.astype(a.dtype) for view, a in zip(views, self._operands, strict=False)))
        if len(values) != len(self._results):
            raise RuntimeError(
                f"Mismatched number of outputs from callback. Expected: {len(self._results)}, Actual: {len(values)}"
            )
        for index, (value, wanted) in enumerate(zip(map(np.asarray, values), self._results, strict=True)):
            found = {"shape": value.shape, "dtype": jax.dtypes.canonicalize_dtype(value.dtype)}
            for what, actual in found.items():
                if actual != getattr(wanted, what):
                    raise RuntimeError(
                        f"Incorrect output {what} for return value #{index}: "
                        f"Expected: {getattr(wanted, what)}, Actual: {actual}"
                    )
            view = views[len(self._operands) + index]
            view[...] = value.astype(view.dtype, copy=False)


def _call_back(number: int, addresses: Any, report: Callable[[int, bytes], None], context: int) -> None:
    try:
        if (callback := _callbacks.get(number)) is None:
            raise RuntimeError("the program calls a Python function that this process does not have")
        callback(addresses)
    except BaseException:  # Nothing may unwind into C++.
        report(context, traceback.format_exc().encode(errors="replace"))


def register_handler(name: str, handler: object, _platform: str, api_version: int = 0, traits: int = 0) -> None:
    """Takes what `jax.ffi.register_ffi_target` was given: a capsule, or one for each stage."""
    if api_version != 1:
        raise ValueError(f"Canter calls typed FFI handlers (api_version=1), but {name} has api_version={api_version}")
    if isinstance(handler, Mapping) and set(handler) != {"execute"}:
        raise ValueError(f"Canter calls only an FFI handler's execute stage, but {name} has {sorted(handler)}")
    _handlers[name] = handler["execute"] if isinstance(handler, Mapping) else handler


def connect(find_lapack: Callable[[str], object | None]) -> None:
    """Lets the library reach the handlers and callbacks. LAPACK is slow to load, so it is looked up when needed."""

    def find_handler(name: bytes) -> int | None:
        target = name.decode(errors="replace")
        capsule = _handlers.get(target) or find_lapack(target)
        return None if capsule is None else _capsule_pointer(capsule, _capsule_name(capsule))

    _entry_points[:] = _FindHandler(find_handler), _CallBack(_call_back)
    library().canter_set_host(*_entry_points)
