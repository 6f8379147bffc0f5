"""Sorting, FFTs and linear algebra."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg as sla
import numpy as np
import pytest
from jax import Array, lax
from reference import assert_agrees, assert_close, normal, run_module

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64", "uint32", "bool"])
@pytest.mark.parametrize(("shape", "axis"), [((2,), 0), ((9, 48), 1), ((49, 5), 0), ((3, 3000, 2), 1), ((150_001,), 0)])
def test_sort_is_stable(dtype: str, shape: tuple[int, ...], axis: int) -> None:
    x = np.round(normal(*shape, dtype=np.float64) * 40, 2).astype(np.float64 if "float" in dtype else np.int64)
    x = x.astype(dtype)
    values, order = jax.jit(lambda x: (jnp.sort(x, axis), jnp.argsort(x, axis)))(x)
    assert_close(values, np.sort(x, axis))
    assert_close(order, np.argsort(x, axis, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fnuz", "float8_e5m2", "complex64", "int4"])
def test_sort_of_special_values(dtype: str) -> None:
    x = np.array([0.0, -0.0, np.nan, -np.inf, 1, -np.nan, np.inf, -0.0, 0.0, -3], np.float32)
    x = (np.nan_to_num(x, posinf=7, neginf=-8) if dtype == "int4" else x).astype(jnp.dtype(dtype))
    wide = x if dtype == "complex64" else x.astype(np.float32)
    assert_close(jnp.argsort(x), np.argsort(wide, kind="stable"))
    assert_close(jnp.argsort(x, descending=True), len(x) - 1 - np.argsort(wide[::-1], kind="stable")[::-1])


def test_sort_by_several_keys() -> None:
    keys = [np.round(normal(3, 500, seed=i)).astype(dtype) for i, dtype in enumerate(["i1", "f4", "f8", "i2", "f4"])]
    assert_agrees(lambda *keys: lax.sort(keys, num_keys=4), *keys)


@pytest.mark.parametrize("size", [2, 7, 64, 301])
def test_sort_by_any_comparator(size: int) -> None:
    row = f"tensor<2x{size}xi32>"
    source = f"""func.func @main(%x: {row}) -> {row} {{
      %sorted = "stablehlo.sort"(%x) ({{ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %two = stablehlo.constant dense<2> : tensor<i32>
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %a2 = stablehlo.divide %a, %two : tensor<i32>
        %b2 = stablehlo.divide %b, %two : tensor<i32>
        %gap = stablehlo.subtract %a2, %b2 : tensor<i32>
        %less = stablehlo.compare LT, %gap, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1>
      }}) {{dimension = 1 : i64, is_stable = true}} : ({row}) -> {row}
      return %sorted : {row} }}"""
    x = np.abs(normal(2, size) * 20).astype(np.int32)
    assert_close(run_module(source, x)[0], np.take_along_axis(x, np.argsort(x // 2, kind="stable"), 1))


@pytest.mark.parametrize(("size", "k"), [(1, 1), (8, 2), (64, 4), (1000, 1), (1000, 999), (50_257, 50), (5, 0)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_top_k(size: int, k: int, dtype: str) -> None:
    rising = np.arange(size)[None]
    x = np.concatenate([np.round(normal(2, size) * 9), rising, -rising]).astype(dtype)
    assert_agrees(partial(lax.top_k, k=k), x)


def test_approximate_top_k_is_exact() -> None:
    x = normal(700, 3)
    values, places = lax.approx_min_k(jnp.asarray(x), 5, reduction_dimension=0)
    assert_close(values, np.sort(x, 0)[:5])
    assert_close(places, np.argsort(x, 0)[:5])


LENGTHS = [1, 2, 3, 4, 6, 8, 15, 16, 49, 61, 67, 128, 134, 360, 1001, 1024, 4096, 10_007, 3 * 2**14]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-6), ("complex128", 3e-15)])
def test_fft_of_any_length(length: int, dtype: str, tolerance: float) -> None:
    def transforms(fft: Any, x: Any) -> Any:
        return fft.fft(x), fft.ifft(x), fft.rfft(x.real), fft.irfft(x[:, : length // 2 + 1], length)

    for batch in (1, 9, 35) if length < 5000 else (2,):
        x = normal(batch, length, dtype=dtype)
        for actual, expected in zip(
            jax.jit(partial(transforms, jnp.fft))(x), transforms(np.fft, x.astype(complex)), strict=True
        ):
            assert_close(actual, expected, tolerance)


# Plain butterflies, Rader's method, Bluestein's, a prime among other factors, two primes, and lines too long for lanes.
@pytest.mark.parametrize("length", [11, 59, 97, 127, 1009, 107, 263, 2039, 67 * 12, 67 * 107, 16 * 1031, 32_771])
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 3.5e-7), ("complex128", 8e-16)])
def test_fft_with_a_large_prime_factor(length: int, dtype: str, tolerance: float) -> None:
    def transforms(fft: Any, x: Any) -> Any:
        return fft.fft(x), fft.ifft(x.T, axis=0), fft.rfft(x.real), fft.irfft(x[:, : length // 2 + 1], length)

    for batch in (1, 19):
        x = normal(batch, length, dtype=dtype)
        exact = transforms(np.fft, x.astype(np.clongdouble))
        for actual, expected in zip(jax.jit(partial(transforms, jnp.fft))(x), exact, strict=True):
            assert np.linalg.norm(np.asarray(actual) - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("shape", [(4, 6), (64, 64), (67, 35), (600, 3), (2, 12, 40, 9), (5, 300, 18)])
def test_fft_of_several_dimensions(shape: tuple[int, ...]) -> None:
    axes = tuple(range(len(shape)))[-3:]

    def transforms(fft: Any, x: Any) -> Any:
        half = fft.rfftn(x.real, axes=axes)
        return fft.fftn(x, axes=axes), fft.ifftn(x, axes=axes), half, fft.irfftn(half, shape[-3:], axes)

    x = normal(*shape, dtype=np.complex64)
    for actual, expected in zip(
        jax.jit(partial(transforms, jnp.fft))(x), transforms(np.fft, x.astype(complex)), strict=True
    ):
        assert_close(actual, expected, 1e-6)


def positive_definite(order: int, dtype: str) -> np.ndarray:
    a = normal(2, order, order, dtype=dtype)
    return a @ a.conj().mT / order + np.eye(order, dtype=dtype)


def without_lapack(function: Any, *arguments: np.ndarray) -> list[np.ndarray]:
    """Runs the portable StableHLO that other hosts would send."""
    return run_module(jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text(), *arguments)


@pytest.mark.parametrize("order", [1, 3, 8, 70])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_portable_cholesky(order: int, dtype: str) -> None:
    a = positive_definite(order, dtype)
    assert_close(without_lapack(jnp.linalg.cholesky, a)[0], np.linalg.cholesky(a), 1e-13)
    assert np.isnan(without_lapack(jnp.linalg.cholesky, -a)[0][:, -1]).all()


@pytest.mark.parametrize(("order", "dtype"), [(4, "float64"), (37, "float64"), (5, "complex128")])
@pytest.mark.parametrize("columns", [1, 150])
def test_portable_triangular_solve(order: int, dtype: str, columns: int) -> None:
    def solves(a: Array, b: Array) -> list[Array]:
        names = ("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal")
        forms = [{name: bool(bits >> i & 1) for i, name in enumerate(names)} for bits in range(0, 32, 3)]
        return [lax.linalg.triangular_solve(a, b if form["left_side"] else b.mT, **form) for form in forms]

    a = positive_definite(order, dtype) + normal(order, order, dtype=dtype) / order
    b = normal(2, order, columns, dtype=dtype)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(solves)(a, b)
    for actual, wanted in zip(without_lapack(solves, a, b), expected, strict=True):
        assert_close(actual, wanted, 1e-13)


@pytest.mark.parametrize("shape", [(1, 1), (2, 50, 7), (6, 45)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_portable_qr(shape: tuple[int, ...], dtype: str) -> None:
    a = normal(*shape, dtype=dtype)
    for actual, expected in zip(without_lapack(jnp.linalg.qr, a), np.linalg.qr(a), strict=True):
        assert_close(actual, expected, 1e-13)


@pytest.mark.parametrize("order", [3, 20])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_jax_linear_algebra(order: int, dtype: str) -> None:
    def program(a: Array, spd: Array) -> Any:
        la = jnp.linalg
        solved = la.solve(a, spd), la.inv(spd), la.pinv(a), la.lstsq(a, spd[0])[0], la.slogdet(a), sla.expm(a / 9)
        factors = (
            la.cholesky(spd),
            sla.lu(a),
            la.qr(a),
            sla.qr(a, pivoting=True),
            lax.linalg.hessenberg(a),
            sla.schur(a)[0],
        )
        return solved, factors, la.eigvalsh(spd), la.eigvals(a), la.svdvals(a), jax.grad(lambda a: la.det(a).real)(a)

    assert_agrees(program, normal(order, order, dtype=dtype), positive_definite(order, dtype)[0], tolerance=1e-11)


@pytest.mark.parametrize("function", [lax.erf_inv, lax.erfc, lax.lgamma, lax.digamma, jax.scipy.special.ndtri])
def test_special_functions_that_jax_spells_out(function: Any) -> None:
    assert_agrees(function, np.linspace(0.05, 0.9, 40, dtype=np.float32), tolerance=1e-5)


def test_normal_random_numbers() -> None:
    assert_agrees(lambda seed: jax.random.normal(jax.random.key(seed), [100]), np.int32(3), tolerance=1e-5)


@pytest.mark.skipif(not hasattr(lax, "fma"), reason="this JAX has no fused multiply-add")
def test_multiply_add() -> None:
    assert_agrees(lax.fmuladd, normal(4, 1), normal(4, 5), np.float32(2), tolerance=1e-6)
    with pytest.raises(NotImplementedError, match="fmuladd works"):
        jax.jit(lax.fma)(normal(4), normal(4), normal(4))
