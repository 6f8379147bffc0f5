"""A second key into the disk cache, which spares jaxlib's work too.

Before jaxlib calls a plugin, it converts the module to portable bytecode. For a large model that takes fifty times as
long as loading the compiled program. One that cannot go in an envelope is therefore also kept under a hash of the
module as JAX has it.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import jaxlib

from canter._jax import envelope
from canter._library import library

# A smaller module converts quickly, and a larger one is mostly constants, which the cache would not keep.
_WORTH_KEEPING = range(8 << 10, 16 << 20)
_Receive = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def _sized(data: bytes) -> tuple[bytes, ctypes.c_size_t]:
    return data, ctypes.c_size_t(len(data))


def compile_and_load(
    original: Callable[..., Any], backend: Any, module: Any, devices: Any, options: Any, callbacks: Sequence[Any]
) -> Any:
    bytecode = envelope.write_bytecode(module)
    if envelope.suits(bytecode):
        return original(backend, envelope.enclose(module, bytecode), devices, options, callbacks)
    if callbacks or len(bytecode) not in _WORTH_KEEPING:
        del bytecode
        return original(backend, module, devices, options, callbacks)
    key = (jaxlib.__version__ + backend.platform_version).encode() + bytecode + options.SerializeAsString()
    found: list[bytes] = []
    library().canter_private_cache_find(*_sized(key), _Receive(lambda *value: found.append(ctypes.string_at(*value))))
    if found:
        return backend.deserialize_executable(found[0], devices, options)
    executable = original(backend, module, devices, options, callbacks)
    library().canter_private_cache_store(*_sized(key), *_sized(executable.serialize()))
    return executable
