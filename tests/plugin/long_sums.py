"""Long accumulations of equal terms, whose rounding errors all lean one way, and their values in f64."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

BF16 = jnp.bfloat16


def full(*shape, value=0.1, dtype=np.float32):
    return np.full(shape, value, dtype)


def window_sum(sizes, strides, padding="VALID"):
    return lambda x: lax.reduce_window(x, 0.0, lax.add, sizes, strides, padding)


def reversed_sum(x):
    return np.cumsum(x[::-1], 0)[::-1]


def segments(count):
    return lambda x: jax.ops.segment_sum(x, jnp.arange(len(x)) % count, count)


def by_segment(count):
    return lambda x: x.reshape(-1, count, *x.shape[1:]).sum(0)


def weights_gradient(x):
    return jax.grad(lambda w: lax.conv(x, w, (1, 1), "VALID").sum())(jnp.ones((16, x.shape[1], 1, 1), x.dtype))


# For each: the function, the same in NumPy, the argument, and the largest relative error of any element.
LONG_SUMS = {
    "cumsum": (jnp.cumsum, np.cumsum, full(1_000_000, value=1e-6), 1e-6),
    "cumsum, reversed": (lambda x: lax.cumsum(x, 0, True), reversed_sum, full(1_000_003), 1e-6),
    "cumsum, rows": (lambda x: x.cumsum(1), lambda x: x.cumsum(1), full(5, 100_001), 1e-6),
    "cumsum, 3 columns": (lambda x: x.cumsum(0), lambda x: x.cumsum(0), full(200_000, 3), 1e-6),
    "cumsum, many columns": (lambda x: lax.cumsum(x, 0, True), reversed_sum, full(500, 8200), 1e-6),
    "cumsum, middle": (lambda x: x.cumsum(1), lambda x: x.cumsum(1), full(3, 20_000, 37), 1e-6),
    "cumsum, transposed": (lambda x: x.T.cumsum(1), lambda x: x.T.cumsum(1), full(30_000, 19), 1e-6),
    "cumsum, in a loop": (lambda x: lax.map(jnp.cumsum, x), lambda x: x.cumsum(1), full(3, 5000), 1e-6),
    "cumsum, complex": (jnp.cumsum, np.cumsum, full(500_000, value=0.1 + 0.3j, dtype=np.complex64), 1e-6),
    "cumsum, bf16": (jnp.cumsum, np.cumsum, full(300_000, dtype=BF16), 2**-8),
    "cumprod": (lambda x: x.cumprod(0), lambda x: x.cumprod(0), full(20_000, 16, value=1 + 1e-6), 1e-5),
    "cumprod, complex": (jnp.cumprod, np.cumprod, full(50_000, value=np.exp(0.01j), dtype=np.complex64), 1e-4),
    "cumlogsumexp": (lax.cumlogsumexp, np.logaddexp.accumulate, full(500_000, value=1), 2e-6),
    "cumlogsumexp, bf16": (lax.cumlogsumexp, np.logaddexp.accumulate, full(50_000, value=1, dtype=BF16), 2**-8),
    "sum": (jnp.sum, np.sum, full(4_000_000), 5e-6),
    "sum, complex": (jnp.sum, np.sum, full(1_000_000, value=0.1 + 0.3j, dtype=np.complex64), 5e-6),
    "sum, rows": (lambda x: x.sum(1), lambda x: x.sum(1), full(8, 500_009), 5e-6),
    "sum, columns": (lambda x: x.sum(0), lambda x: x.sum(0), full(16_001, 100), 5e-6),
    "sum, 3 columns": (lambda x: x.sum(0), lambda x: x.sum(0), full(500_000, 3), 5e-6),
    "sum, around an axis": (lambda x: x.sum((0, 2)), lambda x: x.sum((0, 2)), full(500, 8, 500), 5e-6),
    "sliding window": (window_sum((20_000,), (1,)), lambda x: x[19_999:] * 20_000, full(40_000), 1e-6),
    "pooling": (window_sum((500, 500, 1), (500, 500, 1)), lambda x: x.sum((0, 1))[None, None], full(500, 500, 8), 5e-6),
    "vector by matrix": (lambda x: x[:, 0] @ x, lambda x: x[:, 0] @ x, full(16_000, 200), 5e-6),
    "Gram matrix": (lambda x: x.T @ x, lambda x: x.T @ x, full(100_000, 40), 2e-5),
    "convolution's gradient": (
        weights_gradient,
        lambda x: np.broadcast_to(x.sum((0, 2, 3))[:, None, None], (16, 16, 1, 1)),
        full(32, 16, 64, 64),
        2e-5,
    ),
    "segment sum": (segments(10), by_segment(10), full(1_000_000), 5e-6),
    "segment sum, rows": (segments(10), by_segment(10), full(50_000, 16), 5e-6),
    "segment sum, bf16": (segments(10), by_segment(10), full(20_000, dtype=BF16), 2**-8),
}


def assert_does_not_drift(name):
    function, reference, x, tolerance = LONG_SUMS[name]
    actual = np.asarray(jax.jit(function)(x))
    assert actual.dtype == x.dtype
    wide = np.complex128 if x.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(actual.astype(wide), reference(x.astype(wide)), rtol=tolerance)


def assert_running_totals_keep_special_values():
    """The rounding error that is carried beside an infinite total would be NaN."""
    x = full(3, 100, value=1.25)
    x[0, 40], x[1, 50], x[1, 70], x[2, 60] = np.inf, -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        for name in ("cumsum", "cumprod"):
            expected = getattr(np, name)(x.astype(np.float64), 1)
            np.testing.assert_allclose(getattr(jnp, name)(x, 1), expected, rtol=1e-5)
            np.testing.assert_allclose(getattr(jnp, name)(np.ascontiguousarray(x.T), 0), expected.T, rtol=1e-5)
