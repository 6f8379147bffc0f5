"""GEMMs, GEMVs and row kernels: on the device, and in the interpreter as the GPUs that are not here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interpreter import GPUS, assert_interpreted, interpret
from jax import lax
from quantised import SPELLINGS
from reference import assert_agrees, assert_close, normal
from test_schedules import BF16, NCHW, NHWC, conv, gradient, integers

F16, I8 = np.float16, np.int8


def whole(*shape, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    return integers(-4, 5, *shape).astype(dtype)


def wide(dtype):
    return np.int32 if dtype == I8 else np.float32


def product(a, b):
    return jnp.matmul(a, b, preferred_element_type=wide(a.dtype))


def products(dtype):
    """By name: the function, and its arguments."""
    shapes = {
        "whole tiles": (product, (64, 128), (128, 64)),
        "ragged": (product, (37, 75), (75, 43)),
        "both transposed": (lambda a, b: product(a.T, b.T), (72, 40), (48, 72)),
        "batched, with an epilogue": (
            lambda a, b, c: jnp.maximum(product(a, b), c).astype(dtype),
            (2, 24, 16),
            (2, 16, 40),
            (40,),
        ),
        "sliced off a word": (lambda a, b: product(a[1:, 1:], b[:, 3:]), (21, 65), (64, 35)),
        "split along K": (lambda a, b: product(a.T, b), (2000, 16), (2000, 12)),
        "convolution": (conv(NHWC, preferred_element_type=wide(dtype)), (1, 6, 7, 16), (3, 3, 16, 24)),
        "convolution, channels first": (conv(NCHW, 2, preferred_element_type=wide(dtype)), (2, 5, 9, 8), (18, 5, 3, 2)),
    }
    return {
        f"{name}, {np.dtype(dtype).name}": (function, *(whole(*shape, dtype=dtype) for shape in rest))
        for name, (function, *rest) in shapes.items()
    }


PRODUCTS = products(np.float32) | products(F16) | products(BF16) | products(I8)


@pytest.mark.matrices
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name):
    assert_agrees(*PRODUCTS[name], platform="canter_vulkan")


@pytest.mark.parametrize("gpu", GPUS)
def test_interpreted_products(gpu):
    """All in one program, since most of the time goes to starting."""
    cases = list(PRODUCTS.values())
    arguments = [arguments for _, *arguments in cases]
    together = lambda all: [case[0](*own) for case, own in zip(cases, all, strict=True)]  # noqa: E731
    schedules = assert_interpreted(gpu, together, arguments, tolerance=0)
    assert ("matrix_k=16" in schedules) == (gpu not in ("portable", "apple"))


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("rows", "columns"), [(128, 128), (64, 128), (32, 64)])
def test_every_tile_gives_the_same_bits(gpu, rows, columns):
    function = lambda a, b: (a @ b, product(a.astype(F16), b.astype(F16)))  # noqa: E731
    arguments = normal(70, 136), normal(136, 72)
    usual, _ = interpret(gpu, function, *arguments)
    tiled, schedules = interpret(f"{gpu} gemm.rows={rows} gemm.columns={columns}", function, *arguments)
    assert f"rows={rows} columns={columns}" in schedules
    np.testing.assert_array_equal(tiled, usual)
    assert_close(usual[0], arguments[0] @ arguments[1], 1e-5)


def test_a_convolutions_gradients_take_matrices():
    arguments = whole(2, 6, 6, 16, dtype=F16) / 4, whole(3, 3, 16, 16, dtype=F16) / 4
    schedules = assert_interpreted("nvidia", gradient(conv(NHWC)), *arguments, tolerance=2e-3)
    assert schedules.count("matrix_k=16") == 3


def test_f32_products_round_only_when_they_are_told_to():
    a, b = normal(32, 64), normal(64, 48)
    algorithm = lax.DotAlgorithmPreset.BF16_BF16_F32
    function = lambda a, b: (a @ b, jnp.dot(a, b, precision="highest"), lax.dot(a, b, precision=algorithm))  # noqa: E731
    exact, in_f16, in_bf16 = (a.astype(to).astype(float) @ b.astype(to).astype(float) for to in (float, F16, BF16))
    for setting, expected in ("0", (exact, exact, in_bf16)), ("1", (in_f16, exact, in_bf16)):
        assert_close(interpret("nvidia", function, a, b, CANTER_HALF_PRODUCTS=setting)[0], expected, 1e-5)


@pytest.mark.parametrize("gpu", ["nvidia", "rdna4 wave64"])
def test_quantised_gemvs(gpu):
    weights = [spelling.make(256, 64) for spelling in SPELLINGS.values()]
    together = lambda x, all: [it.multiply(x, own) for it, own in zip(SPELLINGS.values(), all, strict=True)]  # noqa: E731
    for rows in (1, 3):
        assert_interpreted(gpu, together, normal(rows, 256), weights)

    x = normal(2, 256)
    exact, _ = interpret(gpu, together, x, weights)
    rounded, _ = interpret(gpu, together, x, weights, CANTER_INT8_ACTIVATIONS="1")
    errors = [np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(exact, rounded, strict=True)]
    assert max(errors) < 0.01
    assert sum(error > 0.001 for error in errors) >= 3


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


ROWS = {
    "elementwise, with a tail": (
        lambda a, b: (a * b + 1, a.astype(I8)),
        whole(1003, dtype=BF16),
        whole(1003, dtype=BF16),
    ),
    "transpose": (lambda a: a.T + 1, normal(68, 132)),
    "softmax": (jax.nn.softmax, normal(5, 1000)),
    "layer norm": (layer_norm, normal(3, 4096)),
    "column sums": (lambda a: (a.sum(0), a.max(0)), normal(300, 72)),
    "GEMV along K": (lambda x, w: x @ w.T, normal(2, 128), normal(1024, 128)),
    "GEMV across K": (product, whole(8, 200, dtype=BF16), whole(200, 64, dtype=BF16)),
}


@pytest.mark.parametrize("gpu", GPUS)
def test_interpreted_rows(gpu):
    together = lambda all: [case[0](*own) for case, own in zip(ROWS.values(), all, strict=True)]  # noqa: E731
    assert_interpreted(f"{gpu} teams.run=8", together, [arguments for _, *arguments in ROWS.values()])


@pytest.mark.parametrize("gpu", ["portable", "rdna3"])
def test_division_by_a_reciprocal_is_corrected(gpu):
    n = np.arange(1, 1001, dtype=np.float32)
    a = np.concatenate([n, n * 7, normal(1000), [3e38, 1e-3, -0.0, np.inf, 1, 0]]).astype(np.float32)
    b = np.concatenate([n, n, normal(1000, seed=1), [3e38, 1e-39, 5, 2, 0, 0]]).astype(np.float32)
    (quotients, roots), _ = interpret(f"{gpu} reciprocal", lambda a, b, n: (a / b, jnp.sqrt(n)), a, b, n * n)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotients, a / b)
    assert np.signbit(quotients[-4])
    np.testing.assert_array_equal(roots, n)


@pytest.mark.parametrize("gpu", ["portable", "rdna3", "portable reciprocal", "rdna3 reciprocal"])
def test_a_root_just_below_a_tie_rounds_down(gpu):
    powers = np.float32([1, 4, 2**-20, np.inf])
    x = np.concatenate([np.nextafter(powers, np.float32(0)), powers, np.abs(normal(1000)), np.float32([0, -0.0])])
    np.testing.assert_array_equal(interpret(gpu, lambda x: (jnp.sqrt(x),), x)[0][0], np.sqrt(x))


@pytest.mark.parametrize("gpu", ["portable", "nvidia"])
def test_f16_keeps_its_subnormals_where_f32_does_not(gpu):
    x = np.arange(2048, dtype=np.uint16).view(F16)
    (halves, doubled, flushed), _ = interpret(f"{gpu} flush", lambda x, y: (x / 2, x * 2, y * 3), x, np.float32(1e-40))
    np.testing.assert_array_equal((halves, doubled), (x / 2, x * 2))
    assert flushed == 0
