"""How many kernels and copies, and how much memory, typical programs get. CANTER_DUMP shows them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import normal


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        jax.nn.softmax,
        layer_norm,
        lambda x: jnp.tanh(x.T.reshape(50, -1)[::-1, 3:] * 2),
        lambda x: jax.nn.gelu(x @ x.T + 1),
        lambda x: (jnp.exp(x) + 1, jnp.exp(x) * 2),
        lambda x: x.argmax(-1),
    ],
)
def test_one_kernel_and_no_temporaries(plan, function):
    result = plan(function, normal(200, 300))
    assert (result.kernels, result.arena_bytes, result.copied_bytes) == (1, 0, 0)
    assert "fuse" in result.times


@pytest.mark.parametrize("rows", [1, 100])
def test_dequantised_weights_are_never_written_out(plan, rows):
    def linear(x, q, scale):
        return x @ (q.astype(jnp.float32) * scale).reshape(len(q), -1).T

    result = plan(linear, normal(rows, 512), np.ones((1024, 8, 64), jnp.int4), normal(1024, 8, 1))
    assert (result.kernels, result.arena_bytes) == (1, 0)


def test_checkpoints_are_computed_again(plan):
    def loss(x, w):
        for _ in range(8):
            x = block(x, w)
        return x.sum()

    def block(x, w):
        return jnp.tanh(x @ w) @ w.T

    kept = plan(jax.grad(loss), normal(512, 16), normal(16, 512))
    block = jax.checkpoint(block)
    assert plan(jax.grad(lambda *xs: loss(*xs)), normal(512, 16), normal(16, 512)).arena_bytes < kept.arena_bytes / 2


def test_attention_keeps_no_scores(plan):
    x = normal(8, 1024, 32)
    assert plan(lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v, x, x, x).arena_bytes == 0


def test_equal_layers_compile_once(plan):
    def network(x, weights):
        for w in weights:
            x = layer_norm(jnp.tanh(x @ w))
        return x

    result = plan(network, normal(64, 64), [normal(64, 64)] * 10)
    assert result.kernels == 20
    # Some CPUs have a second microkernel, for the last few rows.
    assert sorted(name for name in result.procedures if name != "multiply_tiles") == ["multiply", "tanh"]
    assert result.procedures.count("multiply_tiles") in (1, 2)


def test_a_donated_cache_is_updated_in_place(plan):
    def append(cache, row, at):
        return lax.dynamic_update_slice(cache, row, (at, 0)), cache.sum(0)

    result = plan(append, normal(1000, 64), normal(1, 64), 3, donate_argnums=0)
    assert (result.arena_bytes, result.copied_bytes) == (0, 0)


@pytest.mark.parametrize(
    "update",
    [
        lambda i, x: x.at[i].add(1.0),
        lambda i, x: lax.cond(i % 2 == 0, lambda: x.at[i].set(1.0), lambda: x),
        lambda i, x: jnp.where(i % 2 == 0, x.at[i].set(1.0), x),
    ],
)
def test_updates_in_loops_copy_nothing(plan, update):
    result = plan(lambda x: lax.fori_loop(0, 100, update, x), normal(1000, 64), donate_argnums=0)
    assert result.arena_bytes < 1024
    assert result.copied_bytes < 16


def test_a_scan_reads_stacked_weights_in_place(plan):
    result = plan(lambda ws, x: lax.scan(lambda x, w: (x @ w, None), x, ws)[0], normal(5, 256, 256), normal(1, 256))
    assert result.arena_bytes < 4096


def test_a_small_loop_is_one_procedure(plan):
    result = plan(lambda y: lax.fori_loop(0, 1000, lambda _, y: jnp.sin(y[::-1]) + y.sum(), y), normal(3))
    assert "while" in result.procedures
    assert len(result.procedures) <= 2


def test_small_elementwise_kernels_serve_any_shape(plan):
    first, second = (plan(jnp.exp, normal(*shape)).code for shape in [(100,), (31, 17)])
    assert len(first) == 1
    assert first == second


def test_a_depthwise_convolution_reads_codes_and_not_their_floats(plan):
    def network(x, first, second):
        def convolve(x, w, groups):
            numbers = ("NHWC", "HWIO", "NHWC")
            return lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=groups)

        codes = jnp.clip(jnp.round(convolve(x, first, 1)), 0, 255).astype(jnp.uint8)
        return convolve((codes.astype(jnp.float32) - 3) * 0.25, second, 64)

    assert (
        plan(network, normal(1, 40, 40, 16), normal(1, 1, 16, 64), normal(3, 3, 1, 64)).arena_bytes < 2 * 40 * 40 * 64
    )
