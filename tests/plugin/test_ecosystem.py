"""What libraries ask of a JAX platform, beyond running StableHLO."""

import gzip
import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback
from ragged import BY_GROUP, RAGGED, gradients
from reference import assert_agrees, assert_close, normal, run_script

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/jax.md"])
def test_the_first_setting_in_the_docs_suits_libraries(page: str) -> None:
    setting = re.findall(r"JAX_PLATFORMS=([\w,]+)", (ROOT / page).read_text())[0]
    source = """
        shared = jnp.from_dlpack(np.arange(3.0, dtype=np.float32))
        print(jnp.ones(1).device.platform, jax.devices("cpu")[0].platform, (shared + jnp.ones(3)).tolist())
        print((jax.device_put(shared, jax.devices()[0]) * 2).device.platform)"""
    assert run_script(source, JAX_PLATFORMS=setting) == "canter cpu [1.0, 2.0, 3.0]\ncanter"


def test_pallas_runs_when_interpreted() -> None:
    from jax.experimental import pallas

    def double(x: Any, out: Any) -> None:
        out[...] = 2 * x[...]

    x = normal(8, 4)
    block = pallas.BlockSpec((2, 4), lambda i: (i, 0))
    call = partial(pallas.pallas_call, double, jax.ShapeDtypeStruct.like(x), grid=4, in_specs=[block], out_specs=block)
    assert_close(call(interpret=True)(x), 2 * x)
    with pytest.raises(NotImplementedError, match="pallas_call"):
        call()(x)


def two_lines(x: Array) -> tuple[Array, Array]:
    product = x @ x
    return product, lax.sort(x)


def test_the_profiler_shows_each_step_with_its_line(tmp_path: Path) -> None:
    function, x = jax.jit(two_lines), jnp.asarray(normal(200, 200))
    for calls in (3, 1):
        function(x)  # Between two traces, and in neither.
        with jax.profiler.trace(tmp_path / str(calls)), jax.profiler.TraceAnnotation("around"):
            for _ in range(calls):
                function(x)
        (file,) = (tmp_path / str(calls)).rglob("*.trace.json.gz")
        events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
        steps = [event for event in events if "source" in event.get("args", {})]
        first = two_lines.__code__.co_firstlineno
        products = [it for it in steps if int(it["args"]["flop_count"]) >= 2 * 200**3]
        sorts = [it for it in steps if it["name"] == "canter.sort"]
        assert [f"{__file__}:{first + 1}" in it["args"]["source"] for it in products] == [True] * calls
        assert [f"{__file__}:{first + 2}" in it["args"]["source"] for it in sorts] == [True] * calls
        (around,) = (event for event in events if event.get("name") == "around")
        microseconds_of_clock_skew = 1e5
        assert all(abs(step["ts"] - around["ts"]) < around["dur"] + microseconds_of_clock_skew for step in steps)


def test_spsolve_and_its_gradient() -> None:
    from jax.experimental import sparse

    matrix = sparse.BCSR.fromdense(np.float32(4 * np.eye(9) - np.eye(9, k=1) - 2 * np.eye(9, k=-3)))
    indices, offsets = np.asarray(matrix.indices), np.asarray(matrix.indptr)

    def loss(data: Array, b: Array) -> Array:
        return (sparse.linalg.spsolve(data, indices, offsets, b) ** 2).sum()

    assert_agrees(jax.value_and_grad(loss, (0, 1)), np.asarray(matrix.data), normal(9), tolerance=1e-6)


def test_spsolve_may_be_imported_after_the_platform_starts() -> None:
    source = """
        one = jnp.ones(1)
        from jax.experimental.sparse.linalg import spsolve
        print(spsolve(4 * one, jnp.array([0]), jnp.array([0, 1]), one))"""
    assert run_script(source) == "[0.25]"


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.int8, jnp.complex64])
def test_a_buffer_callback_writes_its_results(dtype: Any) -> None:
    def callback(context: Any, out: Any, pair: Any, *, shift: Any) -> None:
        assert context.stage == ExecutionStage.EXECUTE
        assert (shift.shape, shift.ndim, shift.dtype) == ((), 0, dtype)
        assert out["sum"].writeable
        assert not shift.writeable
        np.asarray(out["sum"])[...] = np.asarray(pair[0]) + np.asarray(pair[1]) + np.asarray(shift)

    def function(x: Array) -> Any:
        call = buffer_callback(callback, {"sum": x[0]}, vmap_method="sequential")
        return jax.vmap(lambda row: call((row, -2 * row), shift=x[0, 1]))(x)

    assert_agrees(function, np.arange(6).reshape(2, 3).astype(dtype))


def test_a_buffer_callback_updates_an_alias_and_speaks_dlpack() -> None:
    def callback(_context: Any, out: Any, x: Any) -> None:
        assert np.from_dlpack(x).ctypes.data == np.asarray(out).ctypes.data
        np.asarray(out)[0] += 5

    x = jnp.arange(3.0)
    assert buffer_callback(callback, x, input_output_aliases={0: 0})(x).tolist() == [5, 1, 2]
    assert x.tolist() == [0, 1, 2]


def test_a_buffer_callback_with_no_results_runs_and_its_mistakes_are_named() -> None:
    seen = []
    note = buffer_callback(lambda _, __, i: seen.append(int(np.asarray(i))), (), has_side_effect=True)
    lax.fori_loop(0, 3, lambda i, _: note(i), ())
    assert seen == [0, 1, 2]
    for callback, message in [(lambda *_: 1, "must return None"), (lambda context, _: context.stream, "no GPU stream")]:
        with pytest.raises(Exception, match=message):
            buffer_callback(callback, jnp.ones(1))()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap], ids=["eager", "jit", "vmap"])
def test_platform_dependent_takes_its_own_branch_or_the_default_or_the_cpus(transform: Any) -> None:
    def chosen(**factors: int) -> float:
        branches = {name: partial(jnp.multiply, factor) for name, factor in factors.items()}
        return transform(lambda x: lax.platform_dependent(x, **branches))(jnp.ones(1)).item()

    assert chosen(cpu=2, canter=3, default=4) == chosen(cpu=2, canter=3) == 3
    assert chosen(cpu=2, default=4) == 4
    assert chosen(tpu=5, cpu=2) == 2
    with pytest.raises(NotImplementedError, match="canter"):
        chosen(tpu=5)


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cpu"]])
def test_a_function_that_was_exported_for_the_cpu_runs(platforms: list[str]) -> None:
    def function(x: Array) -> Array:
        noise = jax.random.uniform(jax.random.key(0), (12, 12))
        return jnp.linalg.solve(x.T @ x + 9 * jnp.eye(12), lax.platform_dependent(noise, cpu=jnp.sin, tpu=jnp.cos))

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 12"), jnp.float32)
    exported = jax.export.export(jax.jit(function), platforms=platforms)(spec)
    assert_agrees(exported.call, normal(5, 12), tolerance=1e-5, jit=False)
    assert_agrees(jax.grad(lambda x: exported.call(x).sum()), normal(7, 12), tolerance=1e-5)


def test_a_function_for_another_platform_is_still_refused() -> None:
    with pytest.raises(ValueError, match=r"exported for platforms .*tpu"):
        jax.export.export(jax.jit(jnp.sin), platforms=["tpu"])(1.0).call(1.0)


@pytest.mark.parametrize("name", RAGGED)
def test_ragged_products(name: str) -> None:
    assert_agrees(*RAGGED[name])


def test_a_ragged_product_may_be_exported() -> None:
    _, x, w, sizes = RAGGED["rows"]
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 19"), jnp.float32)
    for rows, platforms in [(x, ["canter"]), (symbolic, ["canter"]), (x, ["canter", "cpu"])]:
        exported = jax.export.export(jax.jit(lax.ragged_dot), platforms=platforms)(rows, w, sizes)
        assert_close(exported.call(x, w, sizes), lax.ragged_dot(x, w, sizes))


def test_groups_do_not_see_each_others_infinities() -> None:
    x, sizes = np.float32([[1], [np.inf], [1]]), np.int32([1, 1, 1])
    assert lax.ragged_dot(np.ones((3, 1)), x[:, None], sizes).ravel().tolist() == [1, np.inf, 1]
    assert BY_GROUP(x, x, np.int32([1, 2])).ravel().tolist() == [1, np.inf]


@pytest.mark.parametrize("function", [lax.ragged_dot, gradients])
def test_a_ragged_product_multiplies_one_tile_by_one_matrix_at_a_time(function: Any) -> None:
    x, w, sizes = normal(4096, 64), normal(64, 64, 64), np.full(64, 64, np.int32)
    compiled = jax.jit(function).lower(x, w, sizes).compile()
    # A loop's body counts once.
    assert compiled.cost_analysis()["flops"] < 2 * x.size * 64 / 4
    assert compiled.memory_analysis().temp_size_in_bytes < 3 * x.nbytes
