"""How work and memory grow, by the counts in the plan, and that the programs which grow well are right."""

import jax
import jax.numpy as jnp
import pytest
from cliffs import LINEAR, PAIRS, SMALL_TRIPS
from jax import lax
from reference import assert_agrees, normal


@pytest.mark.parametrize("name", SMALL_TRIPS)
def test_a_trip_costs_the_same_at_any_size(plan, name):
    small, large = (plan(*SMALL_TRIPS[name](n)) for n in (2000, 20_000))
    assert 0 < large.work_in_loops == small.work_in_loops


@pytest.mark.parametrize("name", LINEAR)
def test_work_is_linear(plan, name):
    small, large = (plan(*LINEAR[name](n)) for n in (1000, 8000))
    assert small.work < large.work < 9 * small.work


@pytest.mark.parametrize("name", PAIRS)
def test_the_gradient_of_a_sum_over_pairs_keeps_no_square(plan, name):
    assert plan(*PAIRS[name](3000)).arena_bytes < 100 * 3000


@pytest.mark.parametrize("name", SMALL_TRIPS | LINEAR | PAIRS)
def test_agrees_with_xla(name):
    assert_agrees(*(SMALL_TRIPS | LINEAR | PAIRS)[name](1200), tolerance=3e-5)


@pytest.mark.parametrize("fence", [lambda v: v, lax.optimization_barrier])
def test_a_strided_vector_is_gathered_once(plan, fence):
    result = plan(lambda a, v, k: a @ fence(v[:, k]), normal(496, 496), normal(496, 21), 3)
    assert (result.kernels, result.arena_bytes) == (2, 496 * 4)


def test_nothing_is_fused_across_a_barrier(plan):
    assert plan(lambda x: jnp.sin(lax.optimization_barrier(x.T + 1)), normal(64, 32)).kernels == 2
    assert plan(lambda x: jnp.sin(lax.optimization_barrier(x)), normal(64, 32)).kernels == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_the_results_of_a_scan_are_not_cleared_first(plan, reverse):
    small, large = (
        plan(lambda x: lax.scan(lambda s, row: (jnp.sin(s + row),) * 2, x[0], x, reverse=reverse)[1], normal(n, 300))
        for n in (10, 1000)
    )
    assert small.work == large.work


def put_row(y, row, i):
    return lax.dynamic_update_index_in_dim(y, row, i, 0, allow_negative_indices=False)


@pytest.mark.parametrize(
    "loop",
    [
        lambda x: lax.fori_loop(1, 9, lambda i, y: put_row(y, x[i], i), x + 1),
        lambda x: lax.fori_loop(0, 9, lambda i, y: put_row(y, x[i], i + 1), x + 1),
        lambda x: lax.fori_loop(0, 9, lambda i, y: put_row(y, y[8], i), x + 1),
    ],
)
def test_a_carry_that_is_read_or_partly_kept_has_its_first_value(loop):
    assert_agrees(loop, normal(9, 300))


def test_a_large_complex_operand_is_not_copied(plan):
    a, b = normal(600, 500, dtype="complex64"), normal(500, 16, dtype="complex64")
    assert plan(jnp.matmul, a, b).arena_bytes < a.nbytes / 8


def test_many_updates_of_a_large_count_are_not_lost():
    """Added one at a time, ones vanish in a count of 2^24."""
    counted = jax.jit(lambda counts, at: counts + jnp.zeros_like(counts).at[at].add(1.0))
    assert counted(jnp.full(1000, 2.0**24), jnp.zeros(4000, int))[0] == 2**24 + 4000
