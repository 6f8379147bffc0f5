"""What JAX lacks on a platform that it does not know. This, envelope.py and lowerings.py use its private names."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import buffer_callback, callback, compilation_cache, compiler, debugging, distributed, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lib import lapack, xla_client
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from jax.interpreters import mlir as public_mlir

from canter._jax import buffers, cache, host, lowerings
from canter._library import library, library_path

_CAPSULE_NAME = b"pjrt_c_api"  # A capsule keeps only a pointer to its name.


def install(platform: str, device: str) -> None:
    # Below the CPU's priority of 0, so that the default platform stays what it was.
    xla_bridge._nonexperimental_plugins.add(platform)
    xla_bridge.register_plugin(platform, priority=-100, options=lambda: _prepare_client(device), **_plugin())
    mlir._platforms_with_donation.append(platform)
    if device == "cpu":
        host.connect(_find_lapack)
    xla_client.register_custom_call_handler(platform, host.register_handler)
    _allow_persistent_cache(platform)
    _use_own_cache(platform)
    _allow_callbacks(platform)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: _refuse_to_compile(platform))
    mlir.register_lowering(buffer_callback.buffer_callback_p, _lower_buffer_callback, platform=platform)
    lowerings.install(platform, is_gpu=device != "cpu")


def _plugin() -> dict[str, Any]:
    """On Windows, jaxlib loads no plugin by its path, but takes its table of functions."""
    if sys.platform != "win32":
        return {"library_path": str(library_path())}
    table = ctypes.CFUNCTYPE(ctypes.c_void_p)(("GetPjrtApi", library()))()
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return {"c_api": signature(("PyCapsule_New", ctypes.pythonapi))(table, _CAPSULE_NAME, None)}


def _prepare_client(device: str) -> dict[str, Any]:
    """Returns the client's options."""
    xla_client.CompileOptions()  # The first reads XLA's flags, which XLA's own clients also do as they start.
    return {"device": device, **_address_option()}


def _address_option() -> dict[str, Any]:
    """Under jax.distributed, the other processes reach this one at the address by which it reaches the coordinator."""
    if not (coordinator := distributed.global_state.coordinator_address):
        return {}
    name, _, port = coordinator.rpartition(":")
    # A datagram socket picks its route without sending anything.
    with contextlib.suppress(OSError):
        family, kind, _, _, place = min(socket.getaddrinfo(name.strip("[]"), port, type=socket.SOCK_DGRAM))
        with socket.socket(family, kind) as probe:
            probe.connect(place)
            return {"address": probe.getsockname()[0]}
    return {}


def lower_whole(traced: Any, platform: str) -> str:
    """StableHLO with every constant inside, where JAX would pass large ones as arguments."""
    parameters = mlir.LoweringParameters(hoist_constants_as_args=False)
    return traced.lower(lowering_platforms=(platform,), _private_parameters=parameters).as_text(debug_info=True)


def _find_lapack(name: str) -> object | None:
    for target, capsule, _ in lapack.registrations()["cpu"]:
        if target == name:
            lapack._lapack.initialize()
            return capsule
    return None


class _ListedBackend:
    """A backend under the name of a platform that JAX's persistent cache accepts."""

    platform = "cpu"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _allow_persistent_cache(platform: str) -> None:
    original = compilation_cache.is_cache_used

    def is_cache_used(backend: Any) -> bool:
        if backend.platform != platform:
            return original(backend)
        # JAX would otherwise hash every module for a key that nothing looks up.
        wants_key = jax.config.values["jax_compilation_cache_dir"] or distributed.global_state.client is not None
        listed: Any = _ListedBackend(backend)
        return bool(wants_key) and original(listed)

    compilation_cache.is_cache_used = is_cache_used


def _use_own_cache(platform: str) -> None:
    original: Any = compiler.backend_compile_and_load

    def backend_compile_and_load(backend: Any, *arguments: Any, **options: Any) -> Any:
        if backend.platform == platform and len(arguments) == 4 and not options:
            return cache.compile_and_load(original, backend, *arguments)
        return original(backend, *arguments, **options)

    vars(compiler).update(backend_compile_and_load=backend_compile_and_load)


def _refuse_to_compile(platform: str) -> None:
    """jaxlib compiles on threads of its own, which a forked child lacks, and would wait for them for ever."""
    original: Any = compiler.compile_or_get_cached

    def compile_or_get_cached(backend: Any, *arguments: Any, **options: Any) -> Any:
        if backend.platform == platform:
            raise RuntimeError(
                "A forked process can run functions that were compiled before the fork, but JAX cannot compile in it. "
                "Start the process with multiprocessing's 'spawn' or 'forkserver' method."
            )
        return original(backend, *arguments, **options)

    vars(compiler).update(compile_or_get_cached=compile_or_get_cached)


class _BridgeWithOptionalCpu:
    """xla_bridge, as the callback modules see it. They put arguments on the CPU platform, which may be turned off."""

    def __init__(self, platform: str) -> None:
        self._platform = platform

    def __getattr__(self, name: str) -> Any:
        return getattr(xla_bridge, name)

    def local_devices(self, *, backend: str) -> Sequence[Any]:
        present = xla_bridge.backends()
        return jax.local_devices(
            backend=self._platform if backend not in present and self._platform in present else backend
        )


def _allow_callbacks(platform: str) -> None:
    original: Any = callback.emit_python_callback

    def emit_python_callback(ctx: Any, *arguments: Any, **options: Any) -> Any:
        ours = tuple(ctx.module_context.platforms) == (platform,)
        return (_emit_callback if ours else original)(ctx, *arguments, **options)

    bridge = _BridgeWithOptionalCpu(platform)
    vars(callback).update(emit_python_callback=emit_python_callback, xb=bridge)
    vars(public_mlir).update(emit_python_callback=emit_python_callback)
    vars(debugging).update(xla_bridge=bridge)


def _emit_callback(
    ctx: Any,
    function: Callable[..., Any],
    token: Any,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    *,
    has_side_effect: bool,
    sharding: Any = None,
    **_: Any,
) -> tuple[Sequence[Any], Any, Any]:
    """Calls with side effects run in the program's order, so the token need not pass through."""
    entry = host.Callback(function, operand_avals, result_avals)
    return _emit_call(ctx, entry, operands, operand_avals, result_avals, has_side_effect, sharding), token, entry


def _lower_buffer_callback(
    ctx: Any,
    *operands: Any,
    callback: Callable[..., None],
    in_tree: Any,
    out_tree: Any,
    has_side_effect: bool,
    input_output_aliases: Sequence[tuple[int, int]],
    **_: Any,
) -> Sequence[Any]:
    aliases = dict(input_output_aliases)
    entry = buffers.BufferCallback(callback, ctx.avals_in, ctx.avals_out, (in_tree, out_tree), aliases)
    return _emit_call(ctx, entry, operands, ctx.avals_in, ctx.avals_out, has_side_effect, aliases=aliases)


def _emit_call(
    ctx: Any,
    entry: host.Callback,
    operands: Sequence[Any],
    operand_avals: Sequence[Any],
    result_avals: Sequence[Any],
    has_side_effect: bool,
    sharding: Any = None,
    aliases: dict[int, int] | None = None,
) -> Sequence[Any]:
    def tensor(aval: Any, dtype: Any) -> Any:
        return ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(dtype))

    def convert(value: Any, wanted: Any) -> Any:
        return value if value.type == wanted else hlo.convert(wanted, value)

    ctx.module_context.add_keepalive(entry)
    call = mlir.custom_call(
        "canter.callback",
        result_types=[tensor(aval, host.buffer_dtype(aval.dtype)) for aval in result_avals],
        operands=[
            convert(value, tensor(aval, host.buffer_dtype(aval.dtype)))
            for value, aval in zip(operands, operand_avals, strict=True)
        ],
        backend_config=str(entry.id),
        has_side_effect=has_side_effect,
        operand_output_aliases=aliases,
    )
    if sharding is not None:
        mlir.set_sharding(ctx.module_context, call, sharding)
    return [convert(value, tensor(aval, aval.dtype)) for value, aval in zip(call.results, result_avals, strict=True)]
