"""JAX's features around compiling and running: donation, callbacks, FFI, caches and analyses."""

import json
import pickle
import subprocess
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax
from jax.experimental import checkify, io_callback, serialize_executable
from reference import assert_close, normal, run_script


def test_installing_leaves_the_default_platform_alone() -> None:
    source = "print(jax.default_backend(), jax.device_put(2.0, jax.devices('canter')[0]) * 3)"
    assert run_script(source, JAX_PLATFORMS="") == "cpu 6.0"


def test_an_untested_jax_gets_a_warning_that_names_the_tested_ones() -> None:
    source = """
        import warnings
        jax.__version__ = "9.9.9"
        with warnings.catch_warnings(record=True) as caught:
            jax.devices()
        print(caught[0].message)"""
    assert "0.10.2" in run_script(source)


def test_the_keyless_generator_draws_anew_in_each_trip_of_a_loop() -> None:
    def repeat(draw: Any, times: int) -> Any:
        return lambda: lax.scan(lambda _, __: (0, draw()), 0, length=times)[1]

    def rejecting() -> Array:
        return lax.while_loop(lambda x: x[0] < 0.9, lambda _: lax.rng_uniform(0.0, 1.0, (2,)), jnp.zeros(2))

    draws = np.asarray(jax.jit(repeat(repeat(rejecting, 20), 30))())
    assert draws[..., 0].min() >= 0.9
    assert len(np.unique(draws[..., 1])) == 600
    assert abs(draws[..., 1].mean() - 0.5) < 0.05


def test_donation_reuses_the_memory() -> None:
    x = jnp.arange(1000.0)
    address = x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x.at[3].set(-1), donate_argnums=0)(x)
    assert x.is_deleted()
    assert y.unsafe_buffer_pointer() == address
    assert y[:5].tolist() == [0, 1, 2, -1, 4]


def test_a_host_view_is_free_and_survives_donation() -> None:
    x = jnp.arange(1000.0)
    view = np.asarray(x)
    assert view.ctypes.data == x.unsafe_buffer_pointer()
    y = jax.jit(lambda x: x + 1, donate_argnums=0)(x)
    assert_close(view, np.arange(1000.0))
    assert_close(y, np.arange(1000.0) + 1)


def test_results_that_are_arguments_repeats_or_constants() -> None:
    results = jax.jit(lambda x, y: (x, y, x + y, x + y, 7, y), donate_argnums=1)(jnp.ones(3), jnp.full(3, 2.0))
    assert [np.asarray(result).sum() for result in results] == [3, 6, 9, 9, 7, 6]


def test_ordered_callbacks_run_in_order_inside_control_flow() -> None:
    seen: list[int] = []

    def step(total: Array, x: Array) -> tuple[Array, None]:
        lax.cond(x % 2 == 0, lambda: io_callback(lambda v: seen.append(int(v)), None, x, ordered=True), lambda: None)
        return total + jax.pure_callback(np.square, x, x), None

    assert jax.jit(lambda xs: lax.scan(step, jnp.int32(0), xs)[0])(jnp.arange(6)) == 55
    assert seen == [0, 2, 4]


@pytest.mark.parametrize("dtype", [jnp.complex64, jnp.bfloat16, jnp.int4, jnp.bool_])
def test_callbacks_keep_their_types(dtype: Any) -> None:
    x = jnp.asarray([1, 0, -3], dtype)
    assert jax.jit(lambda x: jax.pure_callback(lambda v: np.asarray(v)[::-1], x, x))(x).tolist() == x.tolist()[::-1]


def test_callbacks_need_no_other_platform() -> None:
    source = """
        jax.jit(lambda x: jax.debug.print("x is {}", jax.pure_callback(lambda v: jnp.cumsum(v), x, x)))(jnp.ones(2))"""
    assert run_script(source) == "x is [1. 2.]"


def test_checkify() -> None:
    error, _ = jax.jit(checkify.checkify(lambda x: x[5], checkify.index_checks))(jnp.ones(3))
    assert "out-of-bounds" in str(error.get())


HANDLER = """
#include "xla/ffi/api/ffi.h"
namespace ffi = xla::ffi;

ffi::Error Scale(ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y, float by, std::string_view note,
                 ffi::Span<const int64_t> offsets) {
  if (note != "fine") return ffi::Error::InvalidArgument("the handler refuses " + std::string(note));
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = x.typed_data()[i] * by + offsets[i % 2];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(scale, Scale,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>().Attr<float>("by")
        .Attr<std::string_view>("note").Attr<ffi::Span<const int64_t>>("offsets"));

ffi::Error Ordinal(int32_t device, ffi::AnyBuffer, ffi::ResultBuffer<ffi::S32> y) {
  y->typed_data()[0] = device;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(ordinal, Ordinal,
    ffi::Ffi::Bind().Ctx<ffi::DeviceOrdinal>().Arg<ffi::AnyBuffer>().Ret<ffi::Buffer<ffi::S32>>());
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> Path:
    library = tmp_path_factory.mktemp("ffi") / "handler.so"
    command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), "-xc++", "-", "-o"]
    subprocess.run([*command, library], input=HANDLER, text=True, check=True)
    return library


def test_an_ffi_handler_gets_its_devices_ordinal(library: Path) -> None:
    source = f"""
        import ctypes
        jax.ffi.register_ffi_target("ordinal", jax.ffi.pycapsule(ctypes.CDLL("{library}").ordinal), "canter")
        ordinal = lambda x: jax.ffi.ffi_call("ordinal", jax.ShapeDtypeStruct((1,), jnp.int32))(x)
        devices = [jax.devices()[i] for i in (3, 1, 2)]
        alone = [ordinal(jax.device_put(0, device)).item() for device in devices]
        print(alone, jax.pmap(ordinal, devices=devices)(np.zeros(3)).tolist())"""
    assert run_script(source, CANTER_DEVICES="4") == "[3, 1, 2] [[3], [1], [2]]"


def test_ffi_handlers(library: Path) -> None:
    jax.ffi.register_ffi_target("scale", jax.ffi.pycapsule(np.ctypeslib.load_library(library, ".").scale), "canter")

    def scale(x: np.ndarray, note: str = "fine", **options: Any) -> Any:
        return jax.ffi.ffi_call("scale", x, **options)(x, by=np.float32(2), note=note, offsets=np.array([0, 100]))

    x = np.arange(4, dtype=np.float32).reshape(2, 2)
    assert scale(x).tolist() == scale(x, input_output_aliases={0: 0}).tolist() == [[0, 102], [4, 106]]
    assert scale(x, input_layouts=[(1, 0)], output_layouts=(1, 0)).tolist() == [[0, 2], [104, 106]]
    with pytest.raises(Exception, match="the handler refuses this"):
        scale(x, "this")


def layer(x: Array) -> Array:
    return jnp.sort(jnp.tanh(x @ x.T), axis=0)


def test_exported_programs_with_symbolic_shapes() -> None:
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), jnp.float32)
    exported = jax.export.export(jax.jit(layer))(spec)
    for x in (normal(3, 4), normal(11, 4)):
        assert_close(exported.call(x), np.sort(np.tanh(x @ x.T), 0), 1e-6)


def test_a_serialised_executable_runs_in_another_process(tmp_path: Path) -> None:
    compiled = jax.jit(lambda x: jnp.linalg.eigvalsh(layer(x))).lower(normal(12, 4)).compile()
    (tmp_path / "saved").write_bytes(pickle.dumps((serialize_executable.serialize(compiled), normal(12, 4))))
    source = f"""
        import pathlib, pickle
        from jax.experimental.serialize_executable import deserialize_and_load
        saved, x = pickle.loads(pathlib.Path("{tmp_path}/saved").read_bytes())
        print(deserialize_and_load(*saved)(x).tolist())"""
    assert run_script(source) == str(compiled(normal(12, 4)).tolist())


def test_the_persistent_cache(tmp_path: Path) -> None:
    source = """
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        print(jax.jit(lambda x: (x * 2).sum())(np.ones(3)), "/jax/compilation_cache/cache_hits" in events)"""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [run_script(source, **settings) for _ in range(2)] == ["6.0 False", "6.0 True"]


def test_a_second_process_reads_the_disk_cache(tmp_path: Path) -> None:
    def run(**settings: str) -> list[int]:
        source = "print(jax.jit(lambda x: (x * 2).sum())(np.ones(3)))"
        assert run_script(source, CANTER_CACHE_DIR=str(tmp_path), **settings) == "6.0"
        return [entry.stat().st_ino for entry in tmp_path.iterdir()]

    assert run(CANTER_CACHE_MB="0") == []
    [written] = run()
    assert run() == [written]
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert run() != [written]


def test_a_large_program_is_found_before_jaxlib_converts_it(tmp_path: Path) -> None:
    source = """
        import os, sys
        def count(frame, event, _):
            if event == "call" and frame.f_code.co_filename.endswith("compiler.py"):
                calls.append(frame.f_code.co_name)
        def chain(x):
            for i in range(400):
                x = x + (i + int(os.environ["STEP"]))
            return x + jax.lax.sinh(0.0 * x).astype(np.int32)  # No envelope holds this op.
        calls = []
        lowered = jax.jit(chain).lower(np.int32(0))
        sys.setprofile(count)
        compiled = lowered.compile()
        print(compiled(np.int32(0)), "backend_compile_and_load" in calls, "add" in compiled.as_text())"""
    runs = [run_script(source, CANTER_CACHE_DIR=str(tmp_path), STEP=step) for step in "001"]
    assert runs == ["79800 True True", "79800 False True", "80200 True True"]


def test_text_and_analyses() -> None:
    compiled: Any = jax.jit(jnp.matmul).lower(normal(64, 32), normal(32, 16)).compile()
    assert "dot" in compiled.as_text()
    long: Any = jax.jit(lambda x: sum(jnp.tanh(x * i) for i in range(100))).lower(normal(4)).compile()
    assert "tanh" in long.as_text()  # It came in an envelope.
    assert compiled.cost_analysis()["flops"] == pytest.approx(2 * 64 * 32 * 16, rel=0.05)
    assert compiled.memory_analysis().argument_size_in_bytes == (64 * 32 + 32 * 16) * 4
    assert compiled.memory_analysis().output_size_in_bytes == 64 * 16 * 4


def test_host_memory_kinds() -> None:
    pinned = jnp.ones(3).sharding.with_memory_kind("pinned_host")
    y = jax.jit(lambda x: x + 1, out_shardings=pinned)(jnp.ones(3))
    assert (y.sharding.memory_kind, y.tolist()) == ("pinned_host", [2, 2, 2])


def test_the_profile_names_source_lines(tmp_path: Path) -> None:
    trace = tmp_path / "trace.json"
    run_script("jax.jit(lambda x: (x @ x, jnp.sort(x)))(np.ones((64, 64)))", CANTER_PROFILE=str(trace))
    events = json.loads(trace.read_text())["traceEvents"]
    assert "canter.sort" in [event["name"] for event in events]
    assert any(event["args"]["source"].startswith("<string>:3") and event["args"]["GFLOP/s"] > 0 for event in events)


def test_perf_learns_the_names_of_kernels() -> None:
    path = Path(run_script("jnp.sin(np.ones(9)); print(f'/tmp/perf-{os.getpid()}.map')", CANTER_PERF_MAP="1"))
    names = path.read_text()
    path.unlink()
    assert " canter:" in names
