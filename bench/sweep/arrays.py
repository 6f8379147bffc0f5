"""Families of elementwise ops, reductions, running reductions and data movement."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.dice import FLOATS, INEXACT, NUMBERS, REALS, WIDE_FLOATS, Dice, Program, family

Functions = dict[str, Callable[..., Any]]


@family
def function(dice: Dice) -> Program:
    options: Functions = {
        "exp": jnp.exp,
        "tanh": jnp.tanh,
        "sin": jnp.sin,
        "log1p": lambda x: jnp.log1p(x * x),
        "sqrt": lambda x: jnp.sqrt(x * x + 1),
        "reciprocal": lambda x: 1 / (x * x + 9),
        "abs": jnp.abs,
        "cube": lambda x: x**3,
    }
    name, apply = dice.named(options)
    return Program(apply, (dice.array(dice.shape(), dice.pick(INEXACT), 0.5),), name)


@family
def real_function(dice: Dice) -> Program:
    options: Functions = {
        "gelu": jax.nn.gelu,
        "softplus": jax.nn.softplus,
        "erf": lax.erf,
        "erfinv": lambda x: lax.erf_inv(0.9 * jnp.tanh(x)),
        "lgamma": lambda x: lax.lgamma(x * x + 1),
        "arctan2": lambda x: jnp.arctan2(x, x * x + 1),
        "power": lambda x: (x * x + 1) ** x,
        "arcsinh": jnp.arcsinh,
        "round": lambda x: x * jnp.round(x * 4),
        "mod": lambda x: x % 0.75,
        "clip": lambda x: jnp.clip(x, -0.5, 0.5),
    }
    name, apply = dice.named(options)
    return Program(apply, (dice.array(dice.shape(), dice.pick(FLOATS), 0.5),), name)


@family
def integer_arithmetic(dice: Dice) -> Program:
    options: Functions = {
        "divide": lambda a, b: a // (b + 1),
        "by a constant": lambda a, b: (a + b) % 7,
        "bits": lambda a, b: lax.population_count(a << 1 ^ b >> 2),
        "compare": lambda a, b: jnp.where(a > b, a - b, a * b),
    }
    name, apply = dice.named(options)
    shape, dtype = dice.shape(), dice.pick((np.int32, np.int64, np.uint8, np.int16, np.uint32))
    return Program(apply, (dice.array(shape, dtype), dice.array(shape, dtype)), name)


@family
def broadcast(dice: Dice) -> Program:
    shape, dtype = dice.shape(2), dice.pick(NUMBERS)
    axis = dice.axis(shape)
    kept = dice.pick((True, False))
    other = tuple(extent if (i == axis) == kept else 1 for i, extent in enumerate(shape))
    return Program(lambda x, y: x * y + y, (dice.array(shape, dtype), dice.array(other, dtype)))


@family
def convert(dice: Dice) -> Program:
    source, target = dice.pick(REALS), dice.pick((*REALS, np.bool_))
    x = dice.array(dice.shape(), source)
    return Program(lambda x: jnp.abs(x).astype(target), (x,), np.dtype(target).name)


@family
def total(dice: Dice) -> Program:
    shape = dice.shape()
    axes = tuple(sorted({dice.axis(shape), dice.axis(shape)}))
    return Program(lambda x: x.sum(axes), (dice.array(shape, dice.pick(NUMBERS)),), f"axes {axes}")


@family
def extreme(dice: Dice) -> Program:
    options: Functions = {
        "max": jnp.max,
        "min": jnp.min,
        "argmax": jnp.argmax,
        "argmin": jnp.argmin,
        "any": lambda x, axis: jnp.any(x > 2, axis),
        "count": lambda x, axis: jnp.count_nonzero(x > 1, axis),
    }
    (name, apply), shape = dice.named(options), dice.shape()
    axis = dice.axis(shape)
    return Program(lambda x: apply(x, axis), (dice.array(shape, dice.pick(REALS)),), f"{name}, axis {axis}")


@family
def statistic(dice: Dice) -> Program:
    options: Functions = {
        "var": jnp.var,
        "norm": lambda x, axis: jnp.linalg.norm(x, axis=axis),
        "logsumexp": jax.nn.logsumexp,
        "softmax": jax.nn.softmax,
        "log_softmax": jax.nn.log_softmax,
        # The squares of standardised values have a constant sum, whose gradient would be all rounding error.
        "standardize": lambda x, axis: jax.nn.relu(jax.nn.standardize(x, axis)),
        "nanmean": jnp.nanmean,
    }
    (name, apply), shape = dice.named(options), dice.shape()
    axis = dice.axis(shape)
    x = dice.array(shape, dice.pick((*WIDE_FLOATS, np.float32, jnp.bfloat16)))
    return Program(lambda x: apply(x, axis), (x,), f"{name}, axis {axis}")


@family
def running_sum(dice: Dice) -> Program:
    shape, reverse = dice.shape(), dice.pick((False, False, True))
    axis = dice.axis(shape)
    x = dice.array(shape, dice.pick(NUMBERS), 0.01)
    return Program(lambda x: lax.cumsum(x, axis, reverse), (x,), f"axis {axis}" + ", reversed" * reverse)


@family
def running(dice: Dice) -> Program:
    options: Functions = {
        "cummax": lax.cummax,
        "cumprod": lambda x, axis: lax.cumprod(1 + x / 1000, axis),
        "cumlogsumexp": lax.cumlogsumexp,
        "associative_scan": lambda x, axis: lax.associative_scan(jnp.add, x, axis=axis),
    }
    (name, apply), shape = dice.named(options), dice.shape()
    axis = dice.axis(shape)
    dtype = dice.pick((*WIDE_FLOATS, np.complex64))
    x = dice.array(shape, dtype if name == "cumprod" or dtype != np.complex64 else np.float32)
    return Program(lambda x: apply(x, axis), (x,), f"{name}, axis {axis}", differentiable=False)


@family
def window(dice: Dice) -> Program:
    shape = dice.shape()
    axes = {dice.axis(shape), dice.axis(shape)}
    length, stride = dice.pick(((2, 2), (3, 1), (3, 2), (5, 1), (4, 4), (9, 1)))
    sizes, strides = ([value if i in axes else 1 for i in range(len(shape))] for value in (length, stride))
    name, (start, combine) = dice.named({"sum": (0.0, lax.add), "max": (-np.inf, lax.max)})
    return Program(
        lambda x: lax.reduce_window(x, start, combine, sizes, strides, "SAME"),
        (dice.array(shape, dice.pick(WIDE_FLOATS)),),
        f"{name} of {sizes} by {stride}",
    )


@family
def transpose(dice: Dice) -> Program:
    shape = dice.shape(2)
    order = dice.shuffled(range(len(shape)))
    order = order[::-1] if order == sorted(order) else order
    return Program(lambda x: x.transpose(order) * 2, (dice.array(shape, dice.pick(NUMBERS)),), str(order))


@family
def move(dice: Dice) -> Program:
    def padded(mode: str) -> Callable[[Array, int], Array]:
        return lambda x, axis: jnp.pad(x, [(1, 1) if i == axis else (0, 0) for i in range(x.ndim)], mode)

    options: Functions = {
        "flip": jnp.flip,
        "roll": lambda x, axis: jnp.roll(x, 1, axis),
        "diff": lambda x, axis: jnp.diff(x, axis=axis),
        "every other": lambda x, axis: lax.slice_in_dim(x, 0, None, 2, axis),
        "repeat": lambda x, axis: jnp.repeat(x, 3, axis),
        "concatenate": lambda x, axis: jnp.concatenate([x, 2 * x, x + 1], axis),
        "stack": lambda x, axis: jnp.stack([x, 2 * x], axis + 1),
        "pad": padded("constant"),
        "reflect": padded("reflect"),
        "wrap": padded("wrap"),
    }
    (name, apply), shape = dice.named(options), dice.shape()
    axis = dice.axis(shape)
    return Program(lambda x: apply(x, axis), (dice.array(shape, dice.pick(NUMBERS)),), f"{name}, axis {axis}")


@family
def stencil(dice: Dice) -> Program:
    def laplacian(x: Array) -> Array:
        return sum((jnp.roll(x, 1, axis) + jnp.roll(x, -1, axis) for axis in range(x.ndim)), -2 * x.ndim * x)

    return Program(laplacian, (dice.array(dice.shape(), dice.pick(WIDE_FLOATS)),))


@family
def sort(dice: Dice) -> Program:
    options: Functions = {
        "sort": lambda x, axis: jnp.sort(x, axis),
        "argsort": lambda x, axis: jnp.argsort(x, axis),
        "top_k": lambda x, axis: lax.top_k(jnp.moveaxis(x, axis, -1), 2)[0],
        "median": jnp.median,
    }
    (name, apply), shape = dice.named(options), dice.shape()
    axis = dice.axis(shape)
    return Program(lambda x: apply(x, axis), (dice.array(shape, dice.pick(REALS)),), f"{name}, axis {axis}")


@family
def fourier(dice: Dice) -> Program:
    name, apply = dice.named({"fft": jnp.fft.fft, "rfft": jnp.fft.rfft, "irfft": jnp.fft.irfft})
    length, axis = dice.extent(8), dice.pick((0, 1))
    shape = (length, dice.long(length))[:: 1 - 2 * axis]
    x = dice.array(shape, dice.pick(WIDE_FLOATS) if name == "rfft" else np.complex64)
    return Program(lambda x: apply(x, axis=axis), (x,), f"{name}, axis {axis}")


@family
def random_numbers(dice: Dice) -> Program:
    options: Functions = {
        "normal": lambda key, x: x + jax.random.normal(key, x.shape, x.dtype),
        "dropout": lambda key, x: x * jax.random.bernoulli(key, 0.9, x.shape),
        "randint": lambda key, x: x * jax.random.randint(key, x.shape, 0, 10),
    }
    name, apply = dice.named(options)
    arguments = dice.array(dice.shape(), dice.pick(WIDE_FLOATS)), dice.indices(1000)
    return Program(lambda x, seed: apply(jax.random.key(seed), x), arguments, name)


@family
def resize(dice: Dice) -> Program:
    method, factor, channels = dice.pick(("nearest", "linear")), dice.pick((2, 3)), dice.pick((1, 3, 16))
    height, width = dice.extent(8, 33), dice.extent(8, 33)
    x = dice.array((dice.long(height, width, channels, factor), height, width, channels))
    shape = (len(x), factor * height, factor * width, channels)
    return Program(lambda x: jax.image.resize(x, shape, method), (x,), f"{method}, by {factor}")
