"""Families of contractions, convolutions, sums over pairs and factorisations."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.dice import INEXACT, WIDE_FLOATS, Dice, Program, family

DENSITY = 8  # Products for each unit of size, where a program does many for each element that it reads.


@family
def matmul(dice: Dice) -> Program:
    first, second = dice.pick((1, dice.extent())), dice.extent()
    m, n, k = dice.shuffled([first, second, dice.long(max(first * second / DENSITY, first + second))])
    lhs, rhs = dice.pick(("mk", "mk", "km")), dice.pick(("kn", "kn", "nk"))
    extents, dtype = {"m": m, "n": n, "k": k}, dice.pick((*INEXACT, np.int32, np.int8))
    arguments = tuple(dice.array(tuple(extents[c] for c in side), dtype, 0.3) for side in (lhs, rhs))
    return Program(lambda a, b: jnp.einsum(f"{lhs},{rhs}->mn", a, b), arguments, f"{lhs},{rhs}")


@family
def few_columns(dice: Dice) -> Program:
    columns, flipped = dice.pick((1, 2, 3, 5, 8, 10, 12)), dice.pick((False, True))
    side, dtype = dice.side(1), dice.pick((*WIDE_FLOATS, np.float32, np.complex64))
    arguments = dice.array((side, side), dtype), dice.array((side, columns), dtype)
    return Program(lambda a, b: a.T @ b if flipped else a @ b, arguments, "transposed" * flipped)


@family
def strided_operand(dice: Dice) -> Program:
    side, stride, dtype = dice.side(1), dice.extent(most=33), dice.pick(WIDE_FLOATS)
    options: dict[str, Any] = {
        "matvec": lambda a, v: a @ v,
        "vecmat": lambda a, v: v @ a,
        "scale": lambda a, v: a * v,
        "distance": lambda a, v: jnp.abs(a - v).sum(1),
    }
    name, apply = dice.named(options)
    arguments = dice.array((side, side), dtype), dice.array((side, stride), dtype), dice.indices(stride)
    return Program(lambda a, v, k: apply(a, v[:, k]), arguments, name)


@family
def batched_matmul(dice: Dice) -> Program:
    m, n, k = dice.extent(most=33), dice.pick((1, dice.extent(most=33))), dice.extent(most=33)
    batch, dtype = dice.long(max(m * n * k / DENSITY, m * k)), dice.pick((*WIDE_FLOATS, np.complex64))
    return Program(jnp.matmul, (dice.array((batch, m, k), dtype), dice.array((batch, k, n), dtype)))


@family
def einsum(dice: Dice) -> Program:
    rows, columns, summed, batch = "ab", dice.pick(("c", "cd")), dice.pick(("e", "ef")), dice.pick(("", "", "g"))
    extents = {letter: dice.extent(most=10) for letter in "bcdefg"}
    per_row = math.prod([extents[letter] for letter in "b" + batch])
    n, k = (math.prod([extents[letter] for letter in letters]) for letters in (columns, summed))
    extents["a"] = dice.long(per_row, max(n * k / DENSITY, n, k))
    lhs, rhs, out = (
        "".join(dice.shuffled(x + y + batch)) for x, y in ((rows, summed), (columns, summed), (rows, columns))
    )
    dtype = dice.pick(WIDE_FLOATS)
    arguments = tuple(dice.array(tuple(extents[letter] for letter in side), dtype) for side in (lhs, rhs))
    return Program(lambda a, b: jnp.einsum(f"{lhs},{rhs}->{out}", a, b), arguments, f"{lhs},{rhs}->{out}")


@family
def convolution(dice: Dice) -> Program:
    rank, taps, stride = dice.pick((1, 2, 2)), dice.pick((1, 3, 3, 5)), dice.pick((1, 1, 2))
    inputs, outputs = dice.pick((1, 3, 8, 17, 32)), dice.pick((1, 4, 16, 33))
    groups = dice.pick((1, 1, inputs))
    outputs = inputs if groups > 1 else outputs
    space = tuple(dice.extent(13, 33 if rank == 2 else 257) for _ in range(rank))
    products = taps**rank * inputs // groups * outputs / stride**rank
    batch = dice.long(*space, max(products / (4 * DENSITY), inputs))
    letters = "HW"[:rank]
    first = dice.pick((True, False))
    layout = (f"NC{letters}", f"OI{letters}") if first else (f"N{letters}C", f"{letters}IO")
    image = (batch, inputs, *space) if first else (batch, *space, inputs)
    weights = (outputs, inputs // groups, *[taps] * rank) if first else (*[taps] * rank, inputs // groups, outputs)

    def convolve(x: Array, w: Array) -> Array:
        numbers = (*layout, layout[0])
        return lax.conv_general_dilated(x, w, [stride] * rank, "SAME", None, None, numbers, groups)

    return Program(convolve, (dice.array(image), dice.array(weights)), f"{layout[0]}, by {stride}, {groups} groups")


@family
def filter_signal(dice: Dice) -> Program:
    taps, dtype = dice.extent(3, 129), dice.pick(WIDE_FLOATS)
    signal = dice.array((dice.long(max(taps / DENSITY, 1)),), dtype)
    return Program(lambda x, w: jnp.convolve(x, w, "same"), (signal, dice.array((taps,), dtype)))


@family
def pairs(dice: Dice) -> Program:
    options: dict[str, Any] = {
        "gaussian": lambda squared: jnp.exp(-squared).sum(),
        "gravity": lambda squared: lax.rsqrt(squared + 0.1).sum(1),
        "nearest": lambda squared: (squared + 9 * jnp.eye(len(squared), dtype=squared.dtype)).min(1),
        "Lennard-Jones": lambda squared: ((squared + 1) ** -6 - (squared + 1) ** -3).sum(),
    }
    (name, apply), dimensions = dice.named(options), dice.pick((1, 2, 3, 3, 8))
    x = dice.array((dice.side(dimensions), dimensions), dice.pick(WIDE_FLOATS))
    return Program(lambda x: apply(((x[:, None] - x) ** 2).sum(-1)), (x,), name)


@family
def small_vectors(dice: Dice) -> Program:
    options: dict[str, Any] = {
        "cross": jnp.cross,
        "outer": lambda a, b: a[:, :, None] * b[:, None, :],
        "project": lambda a, b: a - b * (a * b).sum(1, keepdims=True) / (1 + b * b).sum(1, keepdims=True),
    }
    (name, apply), count, dtype = dice.named(options), dice.long(6), dice.pick(WIDE_FLOATS)
    return Program(apply, (dice.array((count, 3), dtype), dice.array((count, 3), dtype)), name)


@family
def attention(dice: Dice) -> Program:
    heads, width, causal = dice.pick((1, 3, 4)), dice.pick((8, 24, 64)), dice.pick((False, True))
    shape = (1, dice.side(heads, width / DENSITY), heads, width)
    arguments = tuple(dice.array(shape) for _ in range(3))
    return Program(lambda *qkv: jax.nn.dot_product_attention(*qkv, is_causal=causal), arguments, "causal" * causal)


@family
def small_systems(dice: Dice) -> Program:
    options: dict[str, Any] = {
        "solve": lambda a: jnp.linalg.solve(a, a[..., :1] + 1),
        "cholesky": lambda a: jnp.linalg.cholesky(a @ a.mT),
        "triangular": lambda a: jax.scipy.linalg.solve_triangular(a, a + 1),
        "det": jnp.linalg.det,
        "trace": lambda a: jnp.trace(a, axis1=-2, axis2=-1),
    }
    (name, apply), order = dice.named(options), dice.extent(most=17)
    x = dice.array((dice.long(order, order, DENSITY), order, order), dice.pick(WIDE_FLOATS), 0.05)
    return Program(lambda x: apply(x + jnp.eye(order, dtype=x.dtype)), (x,), name)
