"""Scans, sorts, scatters, factorisations, FFTs and loops: on the device, and in the interpreter, which finds races."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interpreter import assert_interpreted
from jax import lax
from jax.scipy.linalg import cho_solve
from reference import assert_agrees, normal
from test_schedules import integers


def running_totals(x):
    return x.cumsum(-1), lax.cummax(x * 1.5, x.ndim - 1, reverse=True), x.cumsum(-1, dtype=np.int8)


def crowded(size, count):
    """Indices of which most are one number, and some are out of bounds."""
    spread = integers(-size // 8, size + size // 8, count)
    return np.where(np.arange(count) % 5 > 0, size // 2, spread).astype(np.int32)


def integer_updates(size):
    def update(at, x):
        start = jnp.arange(size)
        return start.at[at].add(x), start.at[at].min(x), start.astype(np.uint32).at[at].max(x.astype(np.uint32))

    return update


def sum_into(size):
    """Sums of whole numbers are exact in any order."""
    return lambda at, x: jnp.ones((size, *x.shape[1:])).at[at].add(x.astype(np.float32))


def factorise_and_solve(a, b):
    """The last matrix is not positive definite."""
    order = a.shape[-1]
    factor = jnp.linalg.cholesky((a @ a.mT + order * jnp.eye(order)).at[-1, order - 2, order - 2].set(-1))
    return factor, cho_solve((factor[:-1], True), b)


def branches(i, x):
    x = lax.fori_loop(0, 2, lambda j, y: y[::-1] + j, x)
    return lax.switch(
        x[0] % 4, [lambda: x + i, lambda: lax.cond(x[1] > 5, lambda: x - 7, lambda: x ^ 3), lambda: x * 3]
    )


def recorded(x):
    return lax.scan(lambda y, i: (branches(i, y), y.astype(np.int8)), x, jnp.arange(9))


def fibonacci(step):
    """Large carries change places, and the loop's length is not known."""
    return lambda x, trips: lax.while_loop(
        lambda s: s[2] < trips, lambda s: (s[1], s[0] + step(s[1]), s[2] + 1), (x, x + 1, 0)
    )


def too_long_for_one_invocation(x):
    """A compensated scan keeps a loop from being one launch."""
    return jnp.cumsum(x.astype(np.float32) % 4).astype(np.int32)


# By name: the schedule, the function and its arguments.
CASES = {
    "short lines": ("scan team_size=8", running_totals, integers(-9, 99, 37, 33)),
    "long lines": ("scan team_size=1\n", running_totals, integers(-9, 99, 2, 4100)),
    "long rows": ("radix-move", lambda x: lax.sort((x, x % 7), num_keys=1), integers(-(2**31), 2**31, 2, 4100)),
    "equal keys": ("radix-move", jnp.argsort, integers(-3, 3, 5000)),
    "histogram": ("histogram", integer_updates(70), crowded(70, 3000), integers(-99, 99, 3000)),
    "sparse counts": ("atomic-scatter", integer_updates(900), crowded(900, 300), integers(-99, 99, 300)),
    "few long runs": ("scatter-blocks", sum_into(9), crowded(9, 4500), integers(-9, 9, 4500)),
    "runs of rows": ("scatter-blocks", sum_into(700), crowded(700, 300), integers(-9, 9, 300, 5)),
    "the last update": ("scatter-runs", lambda at: jnp.zeros(50, int).at[at].set(jnp.arange(200)), crowded(50, 200)),
    "any combiner": ("in-order", lambda at: jnp.arange(50).at[at].apply(lambda x: 3 * x + 1), crowded(50, 200)),
    "order 11": ("lower-solve", factorise_and_solve, normal(3, 11, 11), normal(2, 11, 30)),
    "order 64": ("cholesky", factorise_and_solve, normal(2, 64, 64), normal(1, 64, 1)),
    "mixed radices": ("fft", jnp.fft.fft, normal(3, 630, dtype=np.complex64)),
    "the longest row": ("fft", jnp.fft.rfft, normal(4096)),
    "a small counted loop": ("small-loop", recorded, integers(0, 99, 300)),
    "a small while": ("small-loop", fibonacci(jnp.flip), integers(0, 99, 1100), np.int32(5)),
    "a larger while": ("scan", fibonacci(too_long_for_one_invocation), integers(0, 99, 1100), np.int32(19)),
    "larger branches": ("teams", branches, np.int32(1), integers(0, 99, 40)),
}


@pytest.mark.parametrize("name", CASES)
def test_on_the_device(name):
    assert_agrees(*CASES[name][1:], tolerance=3e-6, platform="canter_vulkan")


@pytest.mark.parametrize("gpu", ["portable", "rdna4 wave64"])
@pytest.mark.parametrize("name", CASES)
def test_in_the_interpreter(name, gpu):
    schedule, *case = CASES[name]
    assert schedule in assert_interpreted(gpu, *case, tolerance=3e-6)


@pytest.mark.parametrize("size", [3, 1100])
def test_a_while_stops_at_any_trip(size):
    function = jax.jit(fibonacci(jnp.flip if size == 3 else too_long_for_one_invocation))
    for trips in (0, 1, 2, 15, 16, 17, *((1023, 1024, 1025) if size == 3 else ())):
        assert_agrees(function, integers(0, 99, size), np.int32(trips), jit=False, platform="canter_vulkan")


def test_a_small_loop_of_more_trips_than_lavapipe_allows():
    def count(x):
        return lax.scan(lambda y, _: (3 * y + jnp.roll(y, 1), y[0]), x, length=70_001)

    assert_agrees(count, integers(0, 9, 5), platform="canter_vulkan")


def test_sorting_64_bit_keys():
    with jax.enable_x64(True):
        assert_agrees(jnp.argsort, normal(5000, dtype=np.float64), platform="canter_vulkan")
