"""Programs large enough for each schedule and rewrite, at sizes that leave remainders, on each vector width."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_agrees, cpus, normal, run_module, run_on

NCHW, NHWC = ("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")
BF16 = jnp.bfloat16


def integers(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def conv(layout, stride=1, groups=1, **options):
    return lambda x, w: lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layout, groups, **options)


def gradient(function):
    return lambda *xs: jax.grad(lambda *ys: (function(*ys) ** 2).sum(), tuple(range(len(xs))))(*xs)


def attend(q, k, v):
    return jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.einsum("qhd,khd->hqk", q, k) / 8), v)


def diffuse(steps):
    def step(_, u):
        return u.at[1:-1, 1:-1].add(0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))

    return lambda u: lax.fori_loop(0, steps, step, u)


def swap_and_roll(a, b):
    return lax.fori_loop(0, 5, lambda _, s: (jnp.roll(s[1], 1, 0) + s[0], jnp.roll(s[0], -3, 1)), (a, b))


def guarded_updates(x, rows):
    def step(i, x):
        x = jnp.where(i % 3 == 0, lax.dynamic_update_slice(x, rows[i][None], (i, 0)), x)
        return jnp.where(i % 2 == 0, x, x.at[i + 1].add(rows[i]))

    return lax.fori_loop(0, len(rows), step, x)


def with_nans(x):
    return np.where(np.abs(x) > 3, np.nan, np.round(x * 2)).astype(np.float32)


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def int_matmul(a, b):
    return jnp.matmul(a, b, preferred_element_type=jnp.int32)


def reduce_segments(x, places):
    return jax.ops.segment_sum(x, places, 100), jax.ops.segment_max(x, places, 100)


def leapfrog(_, state):
    before, now = state
    return now, now - 0.5 * jnp.roll(before, 1, 0) + 0.1 * jnp.roll(now, 1, 1)


CASES = {
    "matmul": (lambda a, b, c: jnp.tanh(a @ b / 30 + c), normal(803, 1157), normal(1157, 83), normal(83)),
    "matmul, transposed": (lambda a, b: (a.T @ b.T).T, normal(1100, 131), normal(77, 1100)),
    "matmul, batched": (jnp.matmul, normal(3, 5, 37, 29), normal(5, 29, 11)),
    "matmul, long": (lambda a: a.T @ a, normal(40009, 12)),
    "matmul, bf16": (
        lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.float32),
        normal(50, 301, dtype=BF16),
        normal(301, 210, dtype=BF16),
    ),
    "matmul, int8": (
        int_matmul,
        integers(-128, 128, 45, 301, dtype=np.int8),
        integers(-128, 128, 301, 70, dtype=np.int8),
    ),
    "convolution, bf16": (
        conv(NCHW, 2, preferred_element_type=jnp.float32),
        normal(2, 35, 17, 23, dtype=BF16),
        normal(21, 35, 3, 2, dtype=BF16),
    ),
    "convolution, int8": (
        conv(NHWC, preferred_element_type=jnp.int32),
        integers(-128, 128, 2, 9, 11, 33, dtype=np.int8),
        integers(-128, 128, 3, 3, 33, 19, dtype=np.int8),
    ),
    "thin, by rows": (lambda x, w: jax.nn.relu(x @ w), normal(3, 1031), normal(1031, 1009)),
    "thin, by columns": (lambda x, w: x @ w.T, normal(5, 1031), normal(1009, 1031)),
    "convolution, channels first": (gradient(conv(NCHW)), normal(2, 19, 17, 23), normal(21, 19, 3, 3)),
    "convolution, strided": (gradient(conv(NHWC, 2)), normal(3, 21, 18, 130), normal(3, 4, 130, 33)),
    "convolution, depthwise": (gradient(conv(NHWC, groups=37)), normal(2, 19, 17, 37), normal(3, 3, 1, 37)),
    "convolution, grouped": (conv(NCHW, groups=3), normal(2, 30, 15, 15), normal(36, 10, 3, 3)),
    "convolution, transposed": (
        lambda x, w: lax.conv_transpose(x, w, (3,), "SAME"),
        normal(2, 50, 17),
        normal(7, 17, 19),
    ),
    "pooling": (gradient(max_pool), normal(2, 31, 28, 19)),
    "attention": (attend, normal(600, 4, 24), normal(531, 4, 24), normal(531, 4, 24, seed=1)),
    "attention, gradient": (
        gradient(attend),
        normal(384, 8, 16),
        normal(384, 8, 16, seed=1),
        normal(384, 8, 16, seed=2),
    ),
    "softmax, short rows": (jax.nn.softmax, normal(5003, 10)),
    "softmax, long rows": (jax.nn.softmax, normal(53, 1001)),
    "transposes with a short axis": (
        lambda x: (x.T, x[:, :5].T, x.reshape(7, -1).T, x[:2465].reshape(17, -1).T),
        integers(-99, 99, 3001, 7, dtype=np.int16),
    ),
    "transposes in a loop": (lambda x: lax.map(jnp.transpose, x), integers(0, 256, 3, 73, 169, dtype=np.uint8)),
    "scatters along the last axis": (
        lambda x, y, i: (x.at[:, :, i].add(y, mode="drop"), x.at[:, :, i].max(y[0], mode="drop")),
        normal(3, 67, 1501),
        normal(3, 67, 900),
        integers(-1600, 1600, 900),
    ),
    "few columns, outermost": (
        lambda a, b: jnp.einsum("bgka,cgk->cbag", a, b),
        normal(3, 3, 20, 4447),
        normal(4, 3, 20),
    ),
    "sums": (lambda x: (x.sum(), x.sum(0), x.max(1), (x * x).sum((0, 1))), normal(20011, 37) + 1),
    "argmax": (lambda x: (x.argmax(0), x.argmin(1), x.argmax()), with_nans(normal(301, 203))),
    "scans": (lambda x: (x.cumsum(0), lax.cummax(x, 1), lax.cumsum(x, 1, reverse=True)), normal(901, 703)),
    "transposes": (lambda x: (x.transpose(2, 0, 1), x[:, ::-1, ::2].T), normal(13, 101, 67)),
    "histogram": (lambda i, w: jnp.zeros(50).at[i].add(w, mode="drop"), integers(-5, 60, 100003), normal(100003)),
    "segment sum": (lambda x, i: jax.ops.segment_sum(x[i], i[::-1], 3001), normal(3001, 43), integers(0, 3001, 20011)),
    "stencil, even steps": (diffuse(4), normal(131, 77)),
    "stencil, odd steps": (diffuse(5), normal(131, 77)),
    "carries that swap": (swap_and_roll, normal(61, 83), normal(61, 83, seed=1)),
    "guarded updates": (guarded_updates, normal(40, 33), normal(20, 33)),
    **{
        f"{columns} columns, K of {k}": (lambda a, b: (jnp.tanh(a @ b), b.T @ a.T), normal(1003, k), normal(k, columns))
        for columns in (2, 4, 5, 7, 8)
        for k in (37, 403)
    },
    "tall product": (jnp.matmul, normal(9001, 45), normal(45, 19)),
    "interleaved einsum": (
        lambda a, b: jnp.einsum("abcdef,fgbhd->hagce", a, b),
        normal(*[6] * 6),
        normal(6, 7, 6, 5, 6),
    ),
    "a column's sum, transposed": (lambda x: (x - x.sum(0)).T, normal(1003, 129)),
    "transposes of few rows": (lambda a, b: (a.T * 2, b.T * 2), normal(1003, 10), normal(1003, 15)),
    "scans of pairs": (lambda x: (x.cumsum(2), lax.cummax(x, 2, True), lax.cumprod(x, 0, True)), normal(2, 1003, 2)),
    **{
        f"argmin of {count}": (lambda x: (x.argmin(1), jnp.round(x).argmax(1)), normal(1003, count))
        for count in (6, 8, 9, 31)
    },
    "complex products": (
        lambda a, b: (a @ b, b.T @ a.T, a.T @ a[:, 0], b @ b.T, b[:7] @ b.T),
        normal(101, 90, dtype=np.complex64),
        normal(90, 5, dtype=np.complex64),
    ),
    **{
        f"rows of {row}": (
            lambda x, i: (x.argmin(1), x.sum(0), x.max(0), x.cumsum(0), *reduce_segments(x, i)),
            normal(30011, row),
            integers(-3, 103, 30011),
        )
        for row in (2, 3, 5, 7, 13, 33)
    },
    **{
        f"blocks of {m} by {n}": (
            lambda a, b, c: (a[:, :, None] * b[:, None], c.mT + b[:, :, None], c.at[5:].multiply(b[5:, None])),
            normal(3001, m),
            normal(3001, n),
            normal(3001, m, n),
        )
        for m, n in ((3, 3), (4, 4), (7, 2))
    },
    "rolls and pads": (
        lambda x: (jnp.roll(x, 1, 0) + jnp.roll(x, -2, 1), jnp.pad(x[:, :5], ((300, 7), (0, 0))) * 2),
        normal(7, 3001),
    ),
    "box filter": (lambda x: lax.reduce_window(x, 0.0, lax.add, (7, 9, 1), (1, 1, 1), "SAME"), normal(41, 103, 3)),
    "leapfrog": (lambda a, b: lax.fori_loop(0, 8, leapfrog, (a, b)), normal(61, 83), normal(61, 83, seed=1)),
    "concatenation": (lambda x: jnp.concatenate([x, jnp.sin(x), x[:, :7] * 2, -x, x * x], 1), normal(301, 101)),
}


# The cases that are there for one schedule.
SCHEDULES = {
    "matmul": "gemm",
    "matmul, transposed": "gemm",
    "matmul, batched": "gemm",
    "matmul, bf16": "gemm",
    "matmul, int8": "gemm",
    "convolution, channels first": "gemm",
    "convolution, grouped": "gemm",
    "tall product": "gemm",
    "thin, by rows": "streaming",
    "a column's sum, transposed": "general",  # Streaming would repeat the sum for each row.
    "8 columns, K of 403": "few-columns",
    "blocks of 3 by 3": "short-rows",
    "attention": "attention",
    "attention, gradient": "chain",
    "scans": "scan",
    "histogram": "scatter",
    "segment sum": "scatter",
    "softmax, long rows": "kept-row",
    "softmax, short rows": "general",
    "guarded updates": "native-loop",
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_case_takes_its_schedule(name, plan, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", "x86-64-v4")  # The code is never run.
    function, *arguments = CASES[name]
    assert SCHEDULES[name] in plan(lambda *xs: function(*xs), *arguments).schedules


@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name, cpu, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    function, *arguments = CASES[name]
    assert_agrees(lambda *xs: function(*xs), *arguments, tolerance=3e-5)


@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float32, np.int64, np.float64])
@pytest.mark.parametrize("count", [3, 10, 31, 64])
def test_a_gather_from_few_places(count, dtype, cpu, monkeypatch, x64):
    monkeypatch.setenv("CANTER_CPU", cpu)

    def gathers(x, rows, i):
        return jnp.take_along_axis(x, i, 1), x[5][i], x[-1][i], jnp.take_along_axis(rows, i[:, None] % 3, 1)

    x, rows = (integers(-99, 99, *shape).astype(dtype) for shape in ((301, count), (301, 3, 37)))
    assert_agrees(gathers, x, rows, integers(-count, count, 301, 37), tolerance=0)


@pytest.mark.parametrize("constant", [False, True])
def test_a_bf16_product_keeps_infinities_and_nans_apart(constant):
    """Two bf16s may share a word, and an infinity with its neighbour then has the bits of a NaN."""
    a, b = integers(1, 4, 40, 33).astype(BF16), integers(1, 4, 33, 50).astype(BF16)
    a[3, 20], a[5, 2], a[7, 32] = np.inf, -np.inf, np.nan
    b = np.full_like(b, np.inf) if constant else b
    actual = jax.jit(lambda a, given: a @ (b if constant else given))(a, b)
    with np.errstate(invalid="ignore"):
        expected = (a.astype(np.float32)[:, :, None] * b.astype(np.float32)).sum(1).astype(BF16)
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


PICKS = {
    "first": lambda y, i: y[:, 0],
    "last two": lambda y, i: y[:, -2:],
    "dynamic": lambda y, i: lax.dynamic_slice_in_dim(y, i, 3, 1),
    "gathered": lambda y, i: y[:, i[None]],
    "a column": lambda y, i: y[..., 5],
}


@pytest.mark.parametrize("index", [7, 99])
@pytest.mark.parametrize("pick", PICKS)
def test_rows_picked_after_a_block_that_treats_each_by_itself(pick, index):
    def block(x, w, i):
        hidden = jnp.einsum("btd,de->tbe", jax.nn.standardize(x) + jnp.arange(24.0)[:, None], w)
        return PICKS[pick](x + jnp.tanh(hidden / 99).swapaxes(0, 1) @ w.T, i)

    assert_agrees(block, normal(2, 24, 32), normal(32, 24), np.int32(index), tolerance=1e-5)


def test_a_scatter_takes_indices_of_four_bits():
    module = """func.func @main(%x: tensor<3xf32>, %i: tensor<4x1xui4>, %u: tensor<4xf32>) -> tensor<3xf32> {
      %0 = "stablehlo.scatter"(%x, %i, %u) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %sum = stablehlo.add %a, %b : tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0],
          index_vector_dim = 1>} : (tensor<3xf32>, tensor<4x1xui4>, tensor<4xf32>) -> tensor<3xf32>
      return %0 : tensor<3xf32>
    }"""
    indices = np.array([[2], [0], [9], [2]]).astype(jnp.uint4)
    [sums] = run_module(module, np.zeros(3, np.float32), indices, np.float32([1, 2, 4, 8]))
    assert sums.tolist() == [2, 0, 9]


def test_narrowing_to_bf16_keeps_subnormals():
    x = normal(512)
    x[100:300:7] *= 1e-39
    x[:4] = np.nan, np.inf, np.finfo(np.float32).max, np.nextafter(np.finfo(np.float32).tiny, 0, dtype=np.float32)
    [narrow] = run_on("canter", jax.jit(lambda x: x.astype(jnp.bfloat16)), x)
    np.testing.assert_array_equal(narrow.view(np.uint16), x.astype(jnp.bfloat16).view(np.uint16))


def test_a_bf16_product_keeps_subnormals_at_the_highest_precision():
    a, b = np.full((40, 32), 2.0**-130, BF16), np.full((32, 50), 2.0**125, BF16)
    assert (jnp.matmul(a, b, precision="highest") == 1).all()


def test_updates_donated_weights_in_a_products_epilogue():
    w, x, g = normal(203, 77), normal(301, 203), normal(301, 77)
    updated = jax.jit(lambda w, x, g: w - x.T @ g, donate_argnums=0)(jnp.array(w), x, g)
    np.testing.assert_allclose(updated, w - x.T.astype(np.float64) @ g, atol=2e-4)


@pytest.mark.parametrize("order", [1, -1])
def test_results_of_one_loop_keep_their_own_shapes(order):
    def run(wide, narrow):
        results = lax.fori_loop(0, 3, lambda _, state: (state[0] + 1, state[1] * 2), (wide, narrow))
        return [jnp.sin(x) for x in results[::order]]

    assert_agrees(run, normal(2, 5), normal(2, 4), tolerance=1e-6)
