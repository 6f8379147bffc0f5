"""Products and convolutions for dot instructions. Their scales are powers of two, so every right answer is the same."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

F32, I32, I8, U8, BF16 = np.float32, np.int32, np.int8, np.uint8, jnp.bfloat16


def codes(dtype, *shape):
    """Over the type's whole range, with runs of both its ends, which would saturate a sum in 16 bits."""
    limits = np.iinfo(dtype)
    x = np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x.reshape(-1)[: x.size // 64], x.reshape(-1)[x.size - x.size // 64 :] = limits.max, limits.min
    return x


def scales(*shape):
    return np.exp2(np.random.default_rng(shape).integers(-9, -3, shape)).astype(F32)


def bfloats(*shape):
    return (codes(I8, *shape) // 8).astype(BF16)


def dequantise(x, zero, scale):
    return (x.astype(F32) - jnp.asarray(zero).astype(F32)) * scale


def quantise(x, zero, scale):
    return jnp.clip(jnp.round(x / scale) + zero, 0, 255).astype(U8)


def dot(a, b):
    return jnp.matmul(a.astype(I32), b.astype(I32))


def convolve(x, w, strides=(1, 1), padding="SAME", layout=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **options)


def two_layers(x, first, second, scale):
    hidden = jax.nn.relu(convolve(dequantise(x, 119, 0.25), dequantise(first, 0, scale), (2, 2)))
    return quantise(convolve(dequantise(quantise(hidden, 3, 4.0), 3, 4.0), dequantise(second, 0, scale)), 130, 64.0)


def by_tokens(x, w, scale):
    step = jnp.exp2(jnp.ceil(jnp.log2(jnp.abs(x).max(-1, keepdims=True) / 127)).astype(I32).astype(F32))
    step = lax.reduce_precision(step * 1.01, 8, 0)
    rounded = jnp.clip(jnp.round(x / step), -127, 127).astype(I32)
    return (rounded * step).reshape(-1, x.shape[-1]) @ (scale * w).T


CHANNELS_FIRST = "NCHW", "OIHW", "NCHW"

# Each is a function and its arguments.
INTEGERS = {
    "i8 by i8": (dot, codes(I8, 37, 120), codes(I8, 120, 45)),
    "u8 by i8, with K odd": (lambda a, b: dot(a, b.T), codes(U8, 20, 101), codes(I8, 33, 101)),
    "i8 by u8, in batches": (dot, codes(I8, 2, 40, 64), codes(U8, 2, 64, 18)),
    "u8 by u8, with several blocks of K": (dot, codes(U8, 10, 4300), codes(U8, 4300, 9)),
    "zero points for rows and for columns": (
        lambda a, y, s, b, z, t: dequantise(a, y, s) @ dequantise(b, z, t).T,
        *(codes(U8, 33, 64), codes(U8, 33, 1), scales(33, 1)),
        *(codes(I8, 40, 64), codes(I8, 40, 1), scales(40, 1)),
    ),
    "zero points in integers, with the weights on the left": (
        lambda w, x: jnp.einsum("ok,btk->bot", w.astype(I32), x.astype(I32) - 7) * 0.5,
        codes(I8, 50, 64),
        codes(U8, 2, 9, 64),
    ),
    "a scale for each token": (by_tokens, codes(I8, 2, 10, 64) * scales(2, 10, 1), codes(I8, 24, 64), scales(24, 1)),
    "two layers, the first with three channels": (
        two_layers,
        *(codes(U8, 1, 13, 11, 3), codes(I8, 3, 3, 3, 40), codes(I8, 3, 3, 40, 40) // 4, scales(40)),
    ),
    "channels first, dilated, with both zero points": (
        lambda x, y, w, z, s: convolve(
            dequantise(x, y, 0.5), dequantise(w, z, s), (2, 1), [(2, 1), (-1, 3)], CHANNELS_FIRST, rhs_dilation=(1, 2)
        ),
        *(codes(U8, 2, 36, 7, 6), U8(201), codes(I8, 17, 36, 3, 2), codes(I8, 17, 1, 1, 1) // 8, scales(17, 1, 1, 1)),
    ),
    "groups, padded by the program": (
        lambda x, w, z: convolve(
            jnp.pad(dequantise(x, -5, 2.0), [(0, 0), (1, 1), (0, 2), (0, 0)]),
            dequantise(w, z, 0.125),
            padding="VALID",
            feature_group_count=2,
        ),
        *(codes(I8, 1, 6, 6, 32), codes(U8, 2, 3, 16, 24), codes(U8, 24)),
    ),
    "a dilated input with no zero point": (
        lambda x, w: convolve(x * F32(0.5), w / F32(8), padding=[(1, 2), (1, 2)], lhs_dilation=(2, 2)),
        codes(U8, 1, 5, 5, 24),
        codes(I8, 3, 3, 24, 16),
    ),
}


def attend(q, k, v):
    """It is exact if the keys are all the same, and their number is a power of two."""
    weights = jax.nn.softmax(jnp.dot(q, k.T, preferred_element_type=F32))
    return jnp.dot(weights.astype(v.dtype), v, preferred_element_type=F32)


BFLOATS = {
    "bf16, with K odd": (lambda a, b: jnp.dot(a, b, preferred_element_type=F32), bfloats(35, 61), bfloats(61, 50)),
    "bf16, with two channels": (
        lambda x, w: convolve(x, w, preferred_element_type=F32),
        bfloats(1, 7, 6, 2),
        bfloats(3, 3, 2, 20),
    ),
    "bf16, convolved": (
        lambda x, w: convolve(x, w, preferred_element_type=F32),
        bfloats(1, 7, 6, 32),
        bfloats(3, 3, 32, 20),
    ),
    "bf16, in attention": (attend, bfloats(600, 16), np.repeat(bfloats(1, 16), 128, 0), bfloats(128, 24)),
}

# Some instructions cannot take these, or none can.
AWKWARD = {
    "a dilated input with a zero point": (
        lambda x, w: convolve(dequantise(x, 9, 0.5), w / F32(8), padding=[(1, 2), (1, 2)], lhs_dilation=(2, 2)),
        codes(U8, 1, 5, 5, 16),
        codes(I8, 3, 3, 16, 16),
    ),
    "padding, and a zero point for each image": (
        lambda x, y, w: convolve(dequantise(x, y, 0.5), w.astype(F32)),
        *(codes(U8, 2, 4, 4, 16), codes(U8, 2, 1, 1, 1), codes(I8, 3, 3, 16, 16)),
    ),
    "padding, and a zero point that is no code": (
        lambda x, w: convolve(dequantise(x, -40, 0.5), w.astype(F32)),
        codes(U8, 1, 4, 4, 16),
        codes(I8, 3, 3, 16, 16),
    ),
    "a zero point that is a fraction": (
        lambda a, b: dequantise(a, 127.5, 2.0) @ b.astype(F32),
        codes(U8, 16, 32),
        codes(I8, 32, 16),
    ),
    "a scale along K": (
        lambda a, b, s: a.astype(F32) @ (b * s),
        codes(U8, 16, 32),
        codes(I8, 32, 16) // 16,
        scales(32, 1),
    ),
    "a zero point along K": (
        lambda a, b, z: dot(a, b - z.astype(I32)),
        codes(U8, 16, 32),
        codes(I8, 32, 16),
        codes(I8, 32, 1),
    ),
    "a difference that wraps": (lambda a, b: dot(a - I8(100), b), codes(I8, 16, 32), codes(I8, 32, 16)),
    "weights that are rounded to bf16": (
        lambda a, b: a.astype(F32) @ lax.reduce_precision(b * F32(3), 8, 7),
        codes(U8, 16, 32),
        codes(I8, 32, 16),
    ),
}

CASES = INTEGERS | BFLOATS | AWKWARD


def whole_activations():
    """For int8_activations: quantised weights, and activations that rounding to int8 does not change."""

    def case(rows, dtype):
        def multiply(x, words, scale):
            weights = words if dtype == I8 else jnp.stack([words & 15, words >> 4], -1).reshape(len(words), -1)
            return x @ (weights.astype(F32) * scale).T

        x = np.maximum(codes(I8, rows, 128), -127).astype(F32)
        x[:, ::32] = 127
        return multiply, x, codes(dtype, 64, 128 if dtype == I8 else 64), scales(64, 1)

    return {"nibbles, one row": case(1, U8), "nibbles": case(12, U8), "bytes": case(12, I8)}
