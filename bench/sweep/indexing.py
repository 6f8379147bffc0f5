"""Families of reads and updates at places that are known only at run time, in and out of loops."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep.dice import NUMBERS, REALS, WIDE_FLOATS, Dice, Program, family

ROWS = ((), (), (2,), (3,), (4,), (7,), (16,), (33,), (100,), (3, 3))
TRIP = 64  # A trip of a loop counts as at least this many elements of work.


@family
def take(dice: Dice) -> Program:
    shape = dice.shape()
    axis = dice.axis(shape)
    arguments = dice.array(shape, dice.pick(NUMBERS)), dice.indices(shape[axis], shape[axis])
    return Program(lambda x, at: jnp.take(x, at, axis), arguments, f"axis {axis}")


@family
def take_along(dice: Dice) -> Program:
    shape = dice.shape(2)
    axis = dice.axis(shape)
    picked = [dice.pick((1, extent)) if i == axis else extent for i, extent in enumerate(shape)]
    arguments = dice.array(shape, dice.pick(REALS)), dice.indices(shape[axis], *picked)
    return Program(lambda x, at: jnp.take_along_axis(x, at, axis), arguments, f"axis {axis}")


@family
def segments(dice: Dice) -> Program:
    row = dice.pick(ROWS)
    count = dice.long(math.prod(row))
    bins = dice.pick((10, 1000, max(count // 8, 2)))
    name, apply = dice.named({"sum": jax.ops.segment_sum, "max": jax.ops.segment_max})
    x = dice.array((count, *row), dice.pick((*WIDE_FLOATS, jnp.int32)))
    return Program(lambda x, at: apply(x, at, bins).clip(-1e6), (x, dice.indices(bins, count)), f"{name} into {bins}")


@family
def update(dice: Dice) -> Program:
    shape = dice.shape()
    axis, method = dice.axis(shape), dice.pick(("add", "add", "max"))
    count = max(shape[axis] // dice.pick((1, 4)), 1)
    dtype = dice.pick((*WIDE_FLOATS, jnp.int32))
    updates = dice.array((*shape[:axis], count, *shape[axis + 1 :]), dtype)

    def apply(x: Array, updates: Array, at: Array) -> Array:
        return getattr(x.at[(slice(None),) * axis + (at,)], method)(updates)

    return Program(
        apply, (dice.array(shape, dtype), updates, dice.indices(shape[axis], count)), f"{method}, axis {axis}"
    )


@family
def lookups(dice: Dice) -> Program:
    """Several small reads of one large table."""
    row, count = dice.pick(ROWS), dice.pick((3, 12))
    table = dice.array((dice.long(math.prod(row)), *row), dice.pick(WIDE_FLOATS))
    return Program(
        lambda table, batches: sum(jnp.sin(table[at]) for at in batches), (table, dice.indices(len(table), count, 8))
    )


@family
def search(dice: Dice) -> Program:
    bins = dice.pick((10, 100, 1000))
    edges = np.linspace(-3, 3, bins, dtype=np.float32)
    options: dict[str, Any] = {
        "searchsorted": lambda x: jnp.searchsorted(edges, x),
        "interp": lambda x: jnp.interp(x, edges, jnp.sin(edges)),
        "histogram": lambda x: jnp.histogram(x, edges)[0],
        "bincount": lambda x: jnp.bincount(jnp.abs(x * 8).astype(jnp.int32), length=bins),
        "nonzero": lambda x: jnp.nonzero(x > 1, size=len(x) // 4)[0],
    }
    name, apply = dice.named(options)
    return Program(apply, (dice.array((dice.long(4),)),), f"{name}, {bins}", differentiable=name == "interp")


@family
def one_hot(dice: Dice) -> Program:
    classes = dice.extent()
    x = dice.array((dice.long(classes), classes), dice.pick(WIDE_FLOATS))
    return Program(
        lambda x, at: (jax.nn.log_softmax(x) * jax.nn.one_hot(at, classes)).sum(-1), (x, dice.indices(classes, len(x)))
    )


@family
def reads_in_a_loop(dice: Dice) -> Program:
    row, spelling = dice.pick(ROWS), dice.pick(("index", "slice", "two"))
    trips = dice.long(TRIP + math.prod(row))
    x = dice.array((4 * trips, *row), dice.pick(WIDE_FLOATS))

    def run(x: Array, places: Array) -> Array:
        def read(at: Array) -> Array:
            if spelling == "slice":
                return lax.dynamic_slice_in_dim(x, at, 2).sum(0)
            return x[at] if spelling == "index" else x[at] * x[at // 2]

        return lax.scan(lambda state, at: (0.5 * jnp.sin(state + read(at)), None), jnp.zeros(row, x.dtype), places)[0]

    return Program(run, (x, dice.indices(len(x), trips)), spelling)


@family
def writes_in_a_loop(dice: Dice) -> Program:
    options: dict[str, Any] = {
        "add": lambda x, i, j: x.at[j].add(1),
        "copy": lambda x, i, j: x.at[i].set(0.5 * x[j]),
        "swap": lambda x, i, j: x.at[i].set(x[j]).at[j].set(x[i]),
        "swap at once": lambda x, i, j: x.at[jnp.stack([i, j])].set(x[jnp.stack([j, i])]),
        "recurrence": lambda x, i, j: x.at[i + 2].set(0.5 * (x[i + 1] - x[i])),
        "if": lambda x, i, j: lax.cond(j % 2 == 0, lambda: x.at[j].multiply(0.5), lambda: x),
        "where": lambda x, i, j: jnp.where(j % 2 == 0, x.at[j].set(x[i]), x),
    }
    (name, step), row = dice.named(options), dice.pick(ROWS)
    trips = dice.long(TRIP + math.prod(row))
    x = dice.array((4 * trips, *row), dice.pick(WIDE_FLOATS))

    def run(x: Array, places: Array) -> Array:
        return lax.fori_loop(0, trips, lambda i, x: step(x, i, places[i]), x)

    # JAX differentiates a scatter whose places may repeat with a mask of the whole array, so that is quadratic work.
    return Program(run, (x, dice.indices(len(x), trips)), name, differentiable=name != "swap at once")


@family
def swapped_buffers(dice: Dice) -> Program:
    row = dice.pick(ROWS)
    trips = dice.long(TRIP + math.prod(row))
    shape, dtype = (4 * trips, *row), dice.pick(WIDE_FLOATS)

    def run(a: Array, b: Array) -> Any:
        return lax.fori_loop(0, trips, lambda i, pair: (pair[1], pair[0].at[i].add(pair[1][i + 1])), (a, b))

    return Program(run, (dice.array(shape, dtype), dice.array(shape, dtype)))


@family
def recurrence(dice: Dice) -> Program:
    row, reverse = dice.pick(ROWS), dice.pick((False, True))
    x = dice.array((dice.long(TRIP / 4 + math.prod(row)), *row), dice.pick(WIDE_FLOATS))

    def step(state: Array, item: Array) -> tuple[Array, Array]:
        return (jnp.tanh(0.5 * state + item),) * 2

    return Program(lambda x: lax.scan(step, jnp.zeros(row, x.dtype), x, reverse=reverse)[1], (x,), "reversed" * reverse)


@family
def unused_work(dice: Dice) -> Program:
    """Only the first of two results is read. The other would take quadratic time."""
    where = dice.pick(("while", "cond"))
    x = dice.array((dice.long(64),), dice.pick(WIDE_FLOATS))

    def both(cheap: Array, dear: Array) -> tuple[Array, Array]:
        return jnp.sin(cheap), jnp.tanh(dear[:, None] - dear).mean(1)

    def run(x: Array) -> Array:
        if where == "cond":
            return lax.cond(x[0] > -9, lambda: both(x, x), lambda: (x, x))[0]
        return lax.while_loop(lambda c: c[0] < 8, lambda c: (c[0] + 1, *both(*c[1:])), (0, x, x))[1]

    return Program(run, (x,), where, differentiable=where == "cond")
