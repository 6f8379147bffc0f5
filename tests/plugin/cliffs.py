"""Programs that cost far more than they must unless the compiler sees through them. Each is made at a given size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from reference import normal

TRIPS = 7


def places(limit, *shape):
    return np.random.default_rng(limit).integers(0, limit, shape, dtype=np.int32)


def gradient_of_reads(read, row=()):
    def loss(x, at):
        return lax.scan(lambda s, i: (0.5 * jnp.sin(s + read(x, i).sum()), None), 0.0, at)[0]

    return lambda n: (jax.grad(loss), normal(n, *row), places(n, TRIPS))


def inner_loop(x, i):
    return lax.scan(lambda s, j: (jnp.cos(s + x[(i + j) % len(x)]), None), 0.0, jnp.arange(3))[0]


def loop_over(step, count=1, trips=TRIPS):
    def run(at, *arrays):
        return lax.fori_loop(0, trips, lambda i, state: step(i, at[i], *state), arrays)

    return lambda n: (run, places(n, trips), *(normal(n, seed=seed) for seed in range(count)))


def gradient_of_loop(step):
    def make(n):
        run, at, x = loop_over(step)(n)
        return jax.grad(lambda x, at: jnp.sin(run(at, x)[0]).sum()), x, at

    return make


def until_done(step, count):
    """The number of trips is known only at run time."""

    def run(trips, *arrays):
        return lax.while_loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, *step(c[0], c[0] + 5, *c[1:])), (0, *arrays))

    return lambda n: (jax.vmap(run, (None, *[0] * count)), TRIPS, *(normal(2, n, seed=seed) for seed in range(count)))


def batched(make, places_too):
    def make_batch(n):
        run, at, x = make(n)
        return (
            jax.vmap(run, (0 if places_too else None, 0)),
            np.stack([at, at + 1]) if places_too else at,
            np.stack([x, -x]),
        )

    return make_batch


def scale_if_even(i, j, x):
    return (lax.cond(j % 2 == 0, lambda: x.at[j].multiply(0.5), lambda: x),)


def set_if_positive(i, j, x):
    return (jnp.where(x[i] > 0, x.at[j].set(x[i]), x),)


def slide_if_positive(i, j, x):
    return (jnp.where(x[i] > 0, lax.dynamic_update_slice(x, jnp.full(3, x[i]), [j]), x),)


def swap_buffers(i, j, a, b):
    return b, a.at[i].add(b[j])


def rotate_buffers(i, j, a, b, c):
    return b.at[j].add(c[i]), c, a


def unused_carry(n):
    def run(x, table):
        return lax.while_loop(lambda c: c[0] < TRIPS, lambda c: (c[0] + 1, c[1] * 0.9, jnp.sin(c[2])), (0, x, table))[1]

    return run, normal(9), normal(n)


def unused_branch_result(n):
    def run(x, table):
        step = lambda _, x: lax.cond(x[0] > 0, lambda: (x - 1, jnp.sin(table * x[1])), lambda: (x + 2, table))[0]  # noqa: E731
        return lax.fori_loop(0, TRIPS, step, x)

    return run, normal(9), normal(n)


# A trip of these loops costs the same however large the arrays are.
SMALL_TRIPS = {
    "gradient of x[i]": gradient_of_reads(lambda x, i: x[i]),
    "gradient of a row": gradient_of_reads(lambda x, i: x[i] ** 2, (5,)),
    "gradient of a gather": gradient_of_reads(lambda x, i: x[jnp.stack([i, i, i // 2])], (3,)),
    "gradient of a slice": gradient_of_reads(lambda x, i: lax.dynamic_slice_in_dim(x, i, 4)),
    "gradient of fixed places": gradient_of_reads(lambda x, i: x[3] * x[5:7] * (i % 3)),
    "gradient of two reads": gradient_of_reads(lambda x, i: x[i] * x[i // 2] - x[i // 3]),
    "gradient through a reshape": gradient_of_reads(lambda x, i: x.reshape(-1)[i], (2,)),
    "gradient through a branch": gradient_of_reads(lambda x, i: lax.cond(i % 2 == 0, lambda: x[i], lambda: -x[i // 2])),
    "gradient through an inner loop": gradient_of_reads(inner_loop),
    "gradient of a guarded copy": gradient_of_loop(set_if_positive),
    "gradient of a guarded slide": gradient_of_loop(slide_if_positive),
    "sparse descent": loop_over(lambda i, j, x: (x - 0.1 * jax.grad(lambda x: x[j] * x[i])(x),)),
    "swapping elements": loop_over(lambda i, j, x: (x.at[i].set(x[j]).at[j].set(x[i]),)),
    "reading after an update": loop_over(lambda i, j, x, y: (x.at[j].set(i), y.at[i].set(x.at[j].set(i)[i] + x[j])), 2),
    **{
        f"{step.__name__}, batched{', places too' * places_too}": batched(loop_over(step), places_too)
        for step in (scale_if_even, set_if_positive, slide_if_positive)
        for places_too in (False, True)
    },
    "swapping buffers, odd": loop_over(swap_buffers, 2),
    "swapping buffers, even": loop_over(swap_buffers, 2, TRIPS + 1),
    "swapping buffers until done": until_done(swap_buffers, 2),
    "rotating buffers": loop_over(rotate_buffers, 3),
    "rotating buffers twice": loop_over(rotate_buffers, 3, TRIPS + 1),
    "rotating buffers until done": until_done(rotate_buffers, 3),
    "unused carry": unused_carry,
    "unused branch result": unused_branch_result,
}


def window(x, size, padding, start=0.0, combine=lax.add):
    return lax.reduce_window(x, start, combine, (size,), (1,), [padding])


def of_vector(function, dtype=np.float32):
    return lambda n: (function, normal(n, dtype=dtype))


def lookups(n):
    loss = lambda table, batches: sum(jnp.sin(table[rows]).sum() for rows in batches)  # noqa: E731
    return jax.grad(loss), normal(n, 4), places(n, n // 100, 3)


# The work of these is in proportion to their size.
LINEAR = {
    "complex cumsum": of_vector(jnp.cumsum, np.complex64),
    "complex cumprod": of_vector(lambda z: lax.cumprod(1 + z / 1000, reverse=True), np.complex64),
    "complex cumlogsumexp": of_vector(lambda z: lax.cumlogsumexp(z / 100), np.complex64),
    "pad and window": of_vector(lambda x: window(jnp.pad(x, (len(x) - 1, 0)), len(x), (0, 0))),
    "pad and window, reversed": of_vector(lambda x: window(jnp.pad(x, (0, len(x) - 1)), len(x), (0, 0))),
    "pad and maximum": of_vector(
        lambda x: window(jnp.pad(x, (len(x) - 1, 0), constant_values=-np.inf), len(x), (0, 0), -np.inf, lax.max)
    ),
    "exclusive prefix sum": of_vector(lambda x: window(x, len(x), (len(x), 0))),
    "exclusive suffix sum": of_vector(lambda x: window(x, len(x) + 3, (2, len(x) + 4))),
    "moving sum": of_vector(lambda x: window(x, len(x) // 4, (3, 5))),
    "moving maximum": of_vector(lambda x: window(x, len(x) // 3, (0, 0), -np.inf, lax.max)),
    "summed-area table": of_vector(
        lambda x: lax.reduce_window(
            x.reshape(-1, 20), 0.0, lax.add, (len(x) // 20, 20), (1, 1), [(len(x) // 20 - 1, 0), (19, 0)]
        )
    ),
    "gradient of many lookups": lookups,
}


def pair_energy(x):
    offsets = x[:, None] - x
    others = ~jnp.eye(len(x), dtype=bool)
    distances = 1 + jnp.sqrt(jnp.where(others, ((offsets - 9 * jnp.round(offsets / 9)) ** 2).sum(-1), 1))
    return jnp.where(others & (distances < 3), distances**-12 - distances**-6, 0).sum()


# These do quadratic work in linear memory.
PAIRS = {
    "Gaussian": lambda n: (jax.grad(lambda x: jnp.exp(-((x[:, None] - x) ** 2).sum(-1)).sum()), normal(n, 3)),
    "eight dimensions": lambda n: (
        jax.grad(lambda x: lax.rsqrt(((x[:, None] - x) ** 2).sum(-1) + 1).sum()),
        normal(n, 8),
    ),
    "periodic, with a cutoff": lambda n: (jax.value_and_grad(pair_energy), normal(n, 3)),
}
