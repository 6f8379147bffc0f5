"""The inline elementary functions, against NumPy in a wider type, over the whole range of their arguments."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_agrees

MOST_ULPS = 3
UNARY = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan", "cbrt"]


def samples(dtype, seed=0):
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    anywhere = rng.integers(0, 256, 50_000 * limits.bits // 8, np.uint8).view(dtype)
    near = rng.standard_normal(150_000) * 10.0 ** rng.integers(-2, 5, 150_000)
    edges = [0, 1, 0.5, 2, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal, np.log(limits.max)]
    zeros_of_sine = np.arange(1, 20_000) * (np.pi / 2)
    return rng.permutation(np.concatenate([anywhere, near, edges, np.negative(edges), zeros_of_sine], dtype=dtype))


def assert_accurate(function, exact, *arguments, most_ulps=MOST_ULPS):
    dtype = arguments[0].dtype
    actual = np.asarray(jax.jit(function)(*arguments))
    with np.errstate(all="ignore"):
        wide = exact(*(x.astype(np.longdouble) for x in arguments))
        rounded = wide.astype(dtype)
        ulps = np.abs(actual - wide) / np.spacing(np.minimum(np.abs(rounded), np.finfo(dtype).max / 1.5))
    special = ~np.isfinite(rounded)
    np.testing.assert_array_equal(actual[special], rounded[special])
    np.testing.assert_array_equal(np.signbit(actual[wide == 0]), np.signbit(wide[wide == 0]))
    worst = np.argmax(np.where(special, 0, np.nan_to_num(ulps, nan=np.inf)))
    assert ulps[worst] <= most_ulps, [x[worst] for x in arguments]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    assert_accurate(getattr(lax, name), getattr(np, name), samples(dtype))


@pytest.mark.parametrize("name", UNARY)
def test_the_highest_accuracy_rounds_correctly(name):
    function = functools.partial(getattr(lax, name), accuracy=lax.AccuracyMode.HIGHEST)
    assert_accurate(function, getattr(np, name), samples(np.float32), most_ulps=0.500001)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf(dtype):
    assert_accurate(lax.erf, np.vectorize(math.erf), samples(dtype))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "exact"), [(lax.atan2, np.arctan2), (lax.pow, np.power)])
def test_binary(function, exact, dtype):
    assert_accurate(function, exact, samples(dtype), samples(dtype, seed=1))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_powers_and_roots_are_exact(dtype):
    x, y = np.meshgrid(np.arange(-15, 16, dtype=dtype), np.arange(7, dtype=dtype))
    np.testing.assert_array_equal(lax.pow(x, y), x.astype(np.int64) ** y.astype(np.int64))
    np.testing.assert_array_equal(lax.pow(x * x, y * 0 + 0.5), np.abs(x))
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(lax.cbrt(roots * roots * roots), roots)


@pytest.mark.usefixtures("x64")
def test_high_powers_of_numbers_near_one():
    rng = np.random.default_rng(0)
    assert_accurate(lax.pow, np.power, rng.uniform(0.6, 1.6, 200_000), rng.uniform(-400, 400, 200_000))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainder_is_exact(dtype):
    y = samples(dtype, seed=1)
    with np.errstate(all="ignore"):
        multiples = y * np.random.default_rng(0).integers(1, 2 ** np.finfo(dtype).nmant, len(y)).astype(dtype)
        x = np.stack([samples(dtype), multiples, np.nextafter(multiples, 0), np.nextafter(y * 3, 0)])
        actual, expected = np.asarray(jax.jit(jnp.fmod)(x, y)), np.fmod(x, y)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_a_signalling_nan_leaves_the_powers_that_are_one():
    nan = np.array([0xFF800001], np.uint32).view(np.float32)
    assert lax.pow(np.ones_like(nan), nan) == lax.pow(nan, np.zeros_like(nan)) == 1


@pytest.mark.parametrize("exponent", [-2, -1.5, -1, -0.5, 0, 0.5, 1.5, 2, 3])
def test_constant_powers(exponent):
    def power(x):
        return lax.pow(x, jnp.full_like(x, exponent))

    assert_accurate(power, lambda x: np.power(x, np.full_like(x, exponent)), samples(np.float32))


@pytest.mark.parametrize(("exponent_bits", "mantissa_bits"), [(5, 2), (8, 7), (3, 4), (5, 1)])
def test_reduce_precision_of_every_f16(exponent_bits, mantissa_bits):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_agrees(lambda x: lax.reduce_precision(x, exponent_bits, mantissa_bits), every[~np.isnan(every)])
