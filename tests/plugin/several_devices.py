"""Tests that need eight devices, of ours and of XLA's. test_devices.py runs them in a process of their own."""

import re
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

MESH = Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
LINE = Mesh(np.array(jax.devices()), "i")
SPECS = [P(), P("x"), P(None, "y"), P("x", "y"), P("y", "x"), P(("x", "y")), P(None, ("y", "x"))]


def whole_numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def put(value, spec, mesh=MESH):
    return jax.device_put(value, NamedSharding(mesh, spec))


def on_xla(function, *arguments):
    return jax.jit(function)(*jax.device_put(jax.tree.map(np.asarray, arguments), jax.devices("cpu")[0]))


def assert_every_shard_is_right(ours, theirs, **tolerance):
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        for shard in found.addressable_shards:
            np.testing.assert_allclose(shard.data, np.asarray(wanted)[shard.index], **tolerance)


def per_device(function, **options):
    return jax.jit(jax.shard_map(function, mesh=LINE, in_specs=P("i"), out_specs=P("i"), **options))


def everything(a, b):
    """An op of every kind that can work on shards, and some that cannot."""
    rows = jnp.abs(b[:, 0]).astype(int)
    images, filters = a.reshape(8, 8, 2, 1), b[:, :8].reshape(8, 8, 1, 1)
    return [
        a * b + b[0],
        a @ b.T,
        a.T @ b + b.T @ a,
        jnp.einsum("ij,ij->i", a, b),
        (a.sum(0), a.max(1), a.sum(), (a > 2).any(0), a.argmax(1), lax.reduce(a, -9.0, lax.max, (0,))),
        (a.reshape(16, 8), a.reshape(-1), a.reshape(2, 4, 16), a[:, None], a[::2], a[:, 3:], jnp.flip(a, 0)),
        (jnp.concatenate([a, b]), jnp.pad(a, ((0, 0), (1, 2))), jnp.sort(a), lax.top_k(a, 2)[0], a.cumsum(1)),
        (a[rows], jnp.take_along_axis(a, rows[:, None], 1), jnp.zeros((4, 16)).at[rows].add(a), a.at[rows].add(b)),
        (lax.dynamic_slice(a, (rows[0], 0), (2, 16)), lax.dynamic_update_slice(a, b[:, :2], (0, rows[1]))),
        jax.value_and_grad(lambda f: (lax.conv(images, f, (1, 1), "SAME") ** 2).sum())(filters),
        lax.fori_loop(0, 3, lambda i, c: lax.cond(i == 1, lambda: c + a, lambda: c - b), jnp.zeros_like(a)),
        lax.scan(lambda c, row: (c + row, c.sum()), jnp.zeros(16), a),
        jnp.fft.rfft(a),
    ]


@pytest.mark.parametrize(("first", "second"), [(SPECS[i], SPECS[(3 * i + 1) % 7]) for i in range(7)], ids=str)
def test_sharded_jit_is_right_for_any_sharding(first, second):
    a, b = whole_numbers(8, 16), whole_numbers(8, 16, seed=1)
    assert_every_shard_is_right(jax.jit(everything)(put(a, first), put(b, second)), on_xla(everything, a, b), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, jnp.int4, bool])
def test_any_sharding_becomes_any_other(dtype):
    x = whole_numbers(8, 16).astype(dtype)
    shardings = [*(NamedSharding(MESH, spec) for spec in SPECS), NamedSharding(LINE, P(None, "i"))]
    move = jax.jit(lambda xs: [x for x in xs for _ in shardings], out_shardings=[*shardings] * len(shardings))
    for moved in move([jax.device_put(x, sharding) for sharding in shardings]):
        for shard in moved.addressable_shards:
            assert np.asarray(shard.data).tobytes() == x[shard.index].tobytes()


def loss(weights, x):
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1]) ** 2)


@pytest.mark.parametrize(
    "specs", [(P(), P(), P(("x", "y"))), (P(None, "y"), P("y"), P("x"))], ids=["data", "data and tensor"]
)
def test_training_computes_on_its_own_shards(specs):
    def step(weights, x):
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, jax.grad(loss)(weights, x))

    values = whole_numbers(64, 256) / 30, whole_numbers(256, 64) / 30, whole_numbers(2048, 64)
    *weights, x = map(put, values, specs)
    compiled = jax.jit(step).lower(weights, x).compile()
    alone = jax.jit(step).lower(list(values[:2]), values[2]).compile()
    assert compiled.cost_analysis()["flops"] < 1.05 / 8 * alone.cost_analysis()["flops"]
    assert b"canter.unshard" not in compiled.runtime_executable().serialize()
    updated = compiled(weights, x)
    assert all(new.sharding.is_equivalent_to(old.sharding, 2) for new, old in zip(updated, weights, strict=True))
    assert_every_shard_is_right(updated, on_xla(step, list(values[:2]), values[2]), rtol=1e-4, atol=1e-6)


def test_an_op_that_cannot_work_on_shards_shows_its_gather():
    compiled = jax.jit(jnp.sort).lower(put(whole_numbers(64), P("x"))).compile()
    assert b"canter.unshard" in compiled.runtime_executable().serialize()


@pytest.mark.parametrize("size", [5, 100_000, 100_003])
def test_sums_are_in_the_order_of_the_devices(size):
    x = np.random.default_rng(0).normal(size=(8, size)).astype(np.float32)
    total = x[0].copy()
    for row in x[1:]:
        total += row
    np.testing.assert_array_equal(per_device(lambda x: lax.psum(x, "i"))(x), np.tile(total, (8, 1)))


@pytest.mark.parametrize("axes", ["x", "y", ("y", "x")])
def test_collectives_over_mesh_axes_equal_xlas(axes):
    def function(x):
        moved = lax.all_to_all(x, axes, 1, 0, tiled=True), lax.psum_scatter(x, axes, scatter_dimension=1, tiled=True)
        return lax.all_gather(x, axes, axis=1, tiled=True), lax.pmax(x, axes) + 0 * x, *moved

    results = [
        jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P(("x", "y")), out_specs=P(("x", "y"))))(
            whole_numbers(8, 16)
        )
        for mesh in (MESH, Mesh(np.reshape(jax.devices("cpu"), (2, 4)), ("x", "y")))
    ]
    assert_every_shard_is_right(*results)


def test_a_callback_outside_shard_map_runs_once():
    calls = []

    def function(x):
        jax.debug.callback(lambda x: calls.append(x.shape), x, ordered=False)
        return jax.pure_callback(lambda x: calls.append(x.shape) or np.asarray(x) + 1, jax.typeof(x), x)

    x = whole_numbers(8)
    assert_every_shard_is_right(jax.jit(function)(put(x, P("y"))), x + 1)
    assert calls == [(8,), (8,)]


def test_an_error_on_one_device_releases_the_others():
    def check(x):
        if x[0] == 5:
            raise ValueError("device five is unhappy")
        return x

    def function(x):
        x = jax.pure_callback(check, jax.ShapeDtypeStruct((1,), x.dtype), x)
        return lax.while_loop(lambda y: y[0] == 2, jnp.abs, x) + lax.psum(x, "i")

    with pytest.raises(jax.errors.JaxRuntimeError, match="device five is unhappy"):
        per_device(function, check_vma=False)(jnp.arange(8.0))
    assert per_device(function, check_vma=False)(jnp.ones(8)).tolist() == [9] * 8


def test_devices_that_disagree_about_a_collective_do_not_hang():
    function = per_device(lambda x: lax.cond(x[0] > 0, partial(lax.psum, axis_name="i"), jnp.abs, x), check_vma=False)
    with pytest.raises(jax.errors.JaxRuntimeError, match="would wait for ever for device 0"):
        function(jnp.arange(8.0))


def test_threads_may_launch_at_once():
    function, results = per_device(lambda x: lax.psum(x, "i")), {}

    def work(k):
        results[k] = {function(np.full(8, k)).sum().item() for _ in range(20)}

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    assert results == {k: {64 * k} for k in range(4)}


def test_a_shard_of_the_wrong_shape_is_refused():
    x = put(whole_numbers(8), P("i"), LINE)
    executable = jax.jit(jnp.sin).lower(x).compile().runtime_executable()
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=re.escape("argument 0 is f32[2], but the program takes f32[1]")
    ):
        executable.execute_sharded([put(whole_numbers(16), P("i"), LINE)])


@pytest.mark.parametrize("specs", [(P("x"), P(None, None, "y")), (P(None, "y"), P("x")), (P("y", "x"), P(None, "x"))])
def test_ragged_products_and_their_gradients(specs):
    def function(x, w):
        sizes = jnp.array([5, 0, 9, 2])
        return jax.value_and_grad(lambda x, w: (lax.ragged_dot(x, w, sizes) ** 2).sum(), (0, 1))(x, w)

    arguments = list(map(put, (whole_numbers(16, 8), whole_numbers(4, 8, 12)), specs))
    assert_every_shard_is_right(jax.jit(function)(*arguments), on_xla(function, *arguments))


def test_each_device_has_a_ragged_product_of_its_own():
    x, w = whole_numbers(8, 6, 4), whole_numbers(8, 3, 4, 5)
    sizes = np.abs(whole_numbers(8, 3)).astype(np.int32)
    product = per_device(lambda x, w, sizes: lax.ragged_dot(x[0], w[0], sizes[0])[None])
    assert_every_shard_is_right(product(x, w, sizes), on_xla(jax.vmap(lax.ragged_dot), x, w, sizes))


@pytest.mark.parametrize("size", [3, 70_000])
def test_a_sum_of_bf16s_is_rounded_once(size):
    x = np.ones((8, size), jnp.bfloat16)
    x[0] = 256  # Adding 1 to it changes nothing.
    total = jax.jit(jax.shard_map(lambda x: lax.psum(x, "i"), mesh=LINE, in_specs=P("i"), out_specs=P()))(x)
    assert (np.asarray(total) == 264).all()
