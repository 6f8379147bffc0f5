"""Products with quantised weights, in each spelling of the benchmark, with and without int8 activations."""

import platform

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from quantised import SPELLINGS, codes
from reference import assert_agrees, assert_close, cpus, normal, run_on

INPUTS, OUTPUTS = 576, 200  # Neither fills whole vectors or panels.
needs_int8 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has the int8 path")


def whole_bytes(*shape, block=32):
    """Activations that rounding to int8 does not change."""
    x = np.random.default_rng(shape).integers(-127, 128, shape).astype(np.float32)
    x[..., 5::block] = 127
    return x


def fresh(function):
    return lambda *xs: function(*xs)


@pytest.fixture
def int8(monkeypatch):
    monkeypatch.setenv("CANTER_INT8_ACTIVATIONS", "1")


@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("rows", [1, 3, 37])
@pytest.mark.parametrize("name", SPELLINGS)
def test_agrees_and_never_builds_the_weights(name, rows, cpu, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    multiply, arguments = fresh(SPELLINGS[name].multiply), (normal(rows, INPUTS), SPELLINGS[name].make(INPUTS, OUTPUTS))
    assert_agrees(multiply, *arguments, tolerance=1e-5)
    temporaries = jax.jit(multiply).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    assert temporaries <= 3 * arguments[0].nbytes


@needs_int8
@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("rows", [2, 5, 131])
@pytest.mark.parametrize("name", SPELLINGS)
def test_int8_loses_only_the_activations_bits(name, rows, cpu, monkeypatch, int8):
    monkeypatch.setenv("CANTER_CPU", cpu)
    spelling = SPELLINGS[name]
    tolerance = 1e-2 if name == "int4_bf16" else 1e-5  # The weights are not rounded to bf16.
    assert_agrees(
        fresh(spelling.multiply), whole_bytes(rows, INPUTS), spelling.make(INPUTS, OUTPUTS), tolerance=tolerance
    )


@needs_int8
@pytest.mark.parametrize("rows", [1, 20])
def test_int8_is_an_option_with_a_small_error(rows, monkeypatch):
    spelling = SPELLINGS["uint4_groups"]
    arguments = normal(rows, INPUTS), spelling.make(INPUTS, OUTPUTS)
    [exact] = run_on("canter", jax.jit(fresh(spelling.multiply)), *arguments)
    monkeypatch.setenv("CANTER_INT8_ACTIVATIONS", "1")
    [rounded] = run_on("canter", jax.jit(fresh(spelling.multiply)), *arguments)
    assert 1e-3 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 1e-2


@needs_int8
@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("group", [16, 32])
@pytest.mark.parametrize(
    ("dtype", "zero"), [(np.int8, 0), (np.uint8, 128), (np.uint8, 3), (jnp.uint4, 0), (jnp.uint4, 8)]
)
def test_int8_takes_any_codes_in_small_groups(dtype, zero, group, rows, cpu, monkeypatch, int8):
    monkeypatch.setenv("CANTER_CPU", cpu)
    weights = codes(dtype, OUTPUTS, INPUTS // group, group), normal(OUTPUTS, INPUTS // group, 1)

    def multiply(x, q, scale):
        return x @ ((q.astype(jnp.float32) - zero) * scale).reshape(len(q), -1).T

    assert_agrees(multiply, whole_bytes(rows, INPUTS, block=group), *weights, tolerance=1e-5)
    x = normal(rows, INPUTS)
    [rounded], [exact] = (run_on(name, jax.jit(multiply), x, *weights) for name in ("canter", "cpu"))
    assert 1e-3 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 1e-2


def tied_six_bits(x, ids, low, upper, scale):
    shifts = 2 * jax.lax.broadcasted_iota(jnp.int32, (2, 1, 1), 0)
    high = jax.lax.shift_right_logical(*jnp.broadcast_arrays(upper.astype(jnp.int32)[:, :, None], shifts)) & 3
    levels = low.astype(jnp.int32) | high.reshape(low.shape) << 4
    weights = ((levels.astype(jnp.float32) - 32) * scale).reshape(len(low), -1)
    embedded = weights[ids]
    return x @ weights.T, embedded / jnp.abs(embedded).sum()


@needs_int8
@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("rows", [1, 5, 40])
def test_int8_takes_six_bits_in_two_arrays_that_a_gather_also_reads(rows, cpu, monkeypatch, int8):
    monkeypatch.setenv("CANTER_CPU", cpu)
    weights = np.array([7]), codes(jnp.uint4, 600, 3, 16, 16), codes(jnp.uint4, 600, 3, 8, 16), normal(600, 3, 16, 1)
    multiply, x = fresh(tied_six_bits), normal(rows, 768)
    assert_agrees(multiply, whole_bytes(rows, 768, block=16), *weights, tolerance=1e-5)
    [rounded, _], [exact, _] = (run_on(name, jax.jit(multiply), x, *weights) for name in ("canter", "cpu"))
    assert 1e-3 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 1e-2
    assert jax.jit(multiply).lower(x, *weights).compile().memory_analysis().temp_size_in_bytes <= 3 * x.nbytes


@pytest.mark.parametrize("rows", [4, 20])
def test_int8_keeps_zeros_and_nans(rows, int8):
    spelling = SPELLINGS["int4_channels"]
    x = whole_bytes(rows, INPUTS)
    x[0], x[1, 77], x[2, 3] = 0, np.nan, np.inf
    [y] = run_on("canter", jax.jit(fresh(spelling.multiply)), x, spelling.make(INPUTS, OUTPUTS))
    assert not y[0].any()
    assert not np.isfinite(y[1:3]).any()
    assert np.isfinite(y[3:]).all()


def test_a_gather_takes_only_the_scales_that_it_needs():
    def route(x, q, scale, chosen):
        weights = q[chosen].astype(jnp.float32) * scale.astype(jnp.float32)[chosen]
        return jnp.einsum("k,enk->en", x, weights.reshape(2, 256, -1))

    arguments = normal(256), codes(jnp.int4, 64, 256, 8, 32), normal(64, 256, 8, 1, dtype=np.float16), np.array([7, 40])
    assert_agrees(route, *arguments, tolerance=1e-5)
    # In f32, two experts' scales take 16 KiB, and all of them 512 KiB.
    assert jax.jit(route).lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 24 << 10


def experts(x, q, scale, bias):
    return jax.nn.relu(jnp.einsum("ebk,enk->ben", x, (q.astype(jnp.float32) * scale).reshape(*q.shape[:2], -1)) + bias)


def wrapping_zero_points(x, q, zero):
    return x @ (q.astype(jnp.uint8) - zero).astype(jnp.float32).T


def signed_bytes(x, q, scale):
    nibbles = jnp.stack([(q << 4) >> 4, q >> 4], -1).reshape(len(q), -1)
    return (nibbles / scale) @ x.T


def high_nibble_first(x, q, minimum):
    return x @ (jnp.stack([q // 16, q % 16], -1).reshape(len(q), -1) * 0.25 + minimum).T


def far_halves(x, q, scale):
    return x @ (jnp.concatenate([q & 15, q >> 4], -1).reshape(len(q), -1, 32) * scale).reshape(len(q), -1).T


ODD = {
    "experts": lambda m: (
        experts,
        whole_bytes(3, m, 192),
        codes(jnp.int4, 3, 70, 6, 32),
        normal(3, 70, 6, 1),
        normal(70),
    ),
    "long": lambda m: (experts, whole_bytes(1, m, 8480), codes(jnp.uint4, 1, 65, 265, 32), normal(1, 65, 265, 1), 0.0),
    "odd groups": lambda m: (experts, whole_bytes(1, m, 160), codes(jnp.int4, 1, 99, 8, 20), normal(1, 99, 8, 1), 0.0),
    "odd rows": lambda m: (experts, whole_bytes(1, m, 161), codes(jnp.int4, 1, 99, 1, 161), normal(1, 99, 1, 1), 0.0),
    "wrapping": lambda m: (
        wrapping_zero_points,
        whole_bytes(m, 256),
        codes(jnp.uint4, 80, 256),
        codes(np.uint8, 80, 1) % 16,
    ),
    "signed bytes": lambda m: (signed_bytes, whole_bytes(m, 256), codes(np.int8, 90, 128), normal(90, 1) + 9),
    "high first": lambda m: (high_nibble_first, whole_bytes(m, 256), codes(np.uint8, 90, 128), normal(90, 1)),
}


@pytest.mark.parametrize("option", ["0", "1"])
@pytest.mark.parametrize("rows", [1, 19])
@pytest.mark.parametrize("name", ODD)
def test_odd_forms(name, rows, option, monkeypatch):
    monkeypatch.setenv("CANTER_INT8_ACTIVATIONS", option)
    function, *arguments = ODD[name](rows)
    assert_agrees(fresh(function), *arguments, tolerance=1e-5)


@pytest.mark.parametrize("rows", [1, 19])
def test_nibbles_of_one_byte_in_different_groups(rows):
    arguments = normal(rows, 256), codes(np.uint8, 90, 128), normal(90, 8, 1)
    assert_close(jax.jit(far_halves)(*arguments), run_on("cpu", far_halves, *arguments)[0], 1e-5)
