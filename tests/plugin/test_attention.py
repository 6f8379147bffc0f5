"""Attention in many spellings: it must agree with XLA, and keep no square of scores."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_agrees, assert_close, cpus, normal, run_on

BF16 = jnp.bfloat16
LOWEST = np.finfo(np.float32).min


def operands(queries=300, keys=300, heads=4, key_heads=None, depth=16, columns=None, dtype=np.float32):
    """In the layout [batch, position, head, feature]."""
    return (
        normal(2, queries, heads, depth, dtype=dtype, seed=1),
        normal(2, keys, key_heads or heads, depth, dtype=dtype, seed=2),
        normal(2, keys, key_heads or heads, columns or depth, dtype=dtype, seed=3),
    )


def scores_of(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5


def mix(weights, v):
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def attention(modify=lambda s, *_: s, softmax=jax.nn.softmax):
    """`modify` gets the scores, the queries' positions as a column, those of the keys, and any further arguments."""

    def run(q, k, v, *more):
        scores = modify(scores_of(q, k), jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1]), *more)
        return mix(softmax(scores), v)

    return run


def by_hand(s):
    weights = jnp.exp(s - s.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def as_in_pytorch(s):
    """Rows with no visible key are 0."""
    peak = s.max(-1, keepdims=True)
    weights = jnp.exp(s - jnp.where(peak == -jnp.inf, 0, peak))
    total = weights.sum(-1, keepdims=True)
    return weights * (1 / jnp.where(total == 0, 1, total))


def divide_last(q, k, v):
    s = scores_of(q, k)
    weights = jnp.exp(s - s.max(-1, keepdims=True))
    return mix(weights, v) / weights.sum(-1).transpose(0, 2, 1)[..., None]


def with_logsumexp(q, k, v):
    s = scores_of(q, k)
    return mix(jax.nn.softmax(s), v), jax.nn.logsumexp(s, -1)


def merged_heads(q, k, v):
    q, k, v = (x.transpose(0, 2, 1, 3).reshape(-1, x.shape[1], x.shape[3]) for x in (q, k, v))
    s = (q @ k.mT).reshape(2, -1, q.shape[1], k.shape[1])
    return jax.nn.softmax(jnp.where(jnp.tri(*s.shape[2:]) == 0, -jnp.inf, s)).reshape(len(q), *s.shape[2:]) @ v


def keys_first(q, k, v):
    return jnp.einsum("bkhd,bkqh->bdhq", v, jax.nn.softmax(jnp.einsum("bkhd,bqhd->bkqh", k, q), axis=1))


def repeated_heads(q, k, v):
    return causal(-1e9)(q, *(jnp.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v)))


def two_products(q, k, v):
    return mix(jax.nn.softmax(scores_of(q[..., :8], k[..., :8]) - scores_of(q[..., 8:], k[..., 8:])), v)


def causal(hidden, offset=0, **options):
    return attention(lambda s, i, j: jnp.where(j <= i + offset, s, hidden), **options)


def library(**options):
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, **options)


def from_position(s, i, j, position):
    return jnp.where(j <= i + position, s, -1e9)


SPELLINGS = {
    "library": (library(), operands()),
    "library causal": (library(is_causal=True), operands(700, 700)),
    "library window": (library(local_window_size=(100, 20)), operands(500, 500)),
    "library grouped": (library(is_causal=True), operands(key_heads=2)),
    "library lengths": (
        library(query_seq_lengths=np.int32([300, 9]), key_value_seq_lengths=np.int32([5, 200])),
        operands(),
    ),
    "library bf16": (library(is_causal=True), operands(dtype=BF16)),
    "einsum": (attention(), operands()),
    "einsum bf16": (causal(-1e9), operands(dtype=BF16)),
    "einsum f16": (causal(-jnp.inf), operands(dtype=np.float16)),
    "by hand": (attention(softmax=by_hand), operands()),
    "by logsumexp": (attention(softmax=lambda s: jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))), operands()),
    "by log_softmax": (attention(softmax=lambda s: jnp.exp(jax.nn.log_softmax(s))), operands()),
    "divide last": (divide_last, operands()),
    "with logsumexp": (with_logsumexp, operands()),
    "merged heads": (merged_heads, operands()),
    "keys first": (keys_first, operands()),
    "repeated heads": (repeated_heads, operands(key_heads=1)),
    "two products": (two_products, operands()),
    "odd sizes": (causal(-jnp.inf, 130), operands(203, 331, heads=3, depth=13, columns=21)),
    "few queries": (causal(-1e9, 900), operands(33, 1001, columns=3)),
    "soft cap": (attention(lambda s, i, j: jnp.where(j <= i, 3 * jnp.tanh(s / 3), LOWEST)), operands()),
    "cap after mask": (attention(lambda s, i, j: jnp.tanh(jnp.where(j <= i, s, -1e9))), operands()),
    "mild mask": (causal(-3.0), operands()),
    "alibi": (attention(lambda s, i, j: s - jnp.arange(4)[:, None, None] * abs(i - j) / 16), operands()),
    "added mask": (attention(lambda s, i, j: s + jnp.where(j > i, -jnp.inf, 0)), operands()),
    "later keys": (attention(lambda s, i, j: jnp.where(2 * j < i, -jnp.inf, s)), operands()),
    "prefix": (attention(lambda s, i, j: jnp.where((j <= i) | (j < 150), s, -jnp.inf)), operands()),
    "bias": (attention(lambda s, i, j, bias: s + bias), (*operands(), normal(4, 300, 300))),
    "mask in memory": (attention(lambda s, i, j, m: jnp.where(m, s, -1e9)), (*operands(), normal(2, 1, 300, 300) > 0)),
    "position": (attention(from_position), (*operands(100, 900), np.int32(411))),
    "position that overflows": (attention(from_position), (*operands(100, 900), np.int32(2**31 - 50))),
    # Rows that see no key are uniform, NaN and 0.
    "empty rows, finite": (causal(-1e9, -100), operands()),
    "empty rows, infinite": (causal(-jnp.inf, -100), operands()),
    "empty rows, guarded": (causal(-jnp.inf, -100, softmax=as_in_pytorch), operands()),
    "scores below the mask": (attention(lambda s, i, j: jnp.where(j <= i, s - 3e3, -2e3)), operands()),
}


def square_bytes(q, k, *_):
    return 4 * q.shape[0] * q.shape[1] * q.shape[2] * k.shape[1]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_fused(name, plan):
    function, arguments = SPELLINGS[name]
    made = plan(function, *arguments)
    assert "attention" in made.schedules
    assert made.arena_bytes < square_bytes(*arguments) / 4
    if arguments[0].dtype == np.float32:
        assert_agrees(function, *arguments, tolerance=2e-5)
    else:
        (exact,) = run_on("cpu", jax.jit(function), *(x.astype(np.float32) for x in arguments))
        assert_close(run_on("canter", jax.jit(function), *arguments)[0], exact, 5e-2)


@pytest.mark.parametrize("cpu", cpus()[1:])
@pytest.mark.parametrize("name", ["library causal", "odd sizes", "few queries", "mask in memory", "keys first"])
def test_narrower_vectors(name, cpu, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    function, arguments = SPELLINGS[name]
    assert_agrees(lambda *xs: function(*xs), *arguments, tolerance=2e-5)


@pytest.mark.parametrize("values_last", [False, True])
@pytest.mark.parametrize(("keys", "depth", "window"), [(331, 14, 1000), (400, 13, 101), (499, 16, 37)])
def test_bf16_operands_with_odd_ends(keys, depth, window, values_last):
    """Some CPUs take the depth, and the keys of the second product, two at a time."""

    def run(q, k, v):
        v = v.transpose(0, 3, 1, 2) if values_last else v
        distance = jnp.arange(q.shape[1])[:, None] + 150 - jnp.arange(keys)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=np.float32) / 4
        weights = jax.nn.softmax(jnp.where((distance >= 0) & (distance < window), scores, -jnp.inf))
        return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v, preferred_element_type=np.float32)

    q, k, v = operands(203, keys, heads=3, depth=depth, columns=21, dtype=BF16)
    q[1, 7, 2, 0] = np.nan
    v = v.transpose(0, 2, 3, 1).copy() if values_last else v
    (exact,) = run_on("cpu", jax.jit(run), *(x.astype(np.float32) for x in (q, k, v)))
    assert_close(run_on("canter", jax.jit(run), q, k, v)[0], exact, 2e-2)


def test_the_forward_pass_is_one_kernel(plan):
    made = plan(library(is_causal=True), *operands(dtype=BF16, key_heads=2))
    assert (made.kernels, made.arena_bytes) == (1, 0)


@pytest.mark.parametrize("name", ["divide last", "with logsumexp"])
def test_the_rows_statistics_come_from_the_same_kernel(name, plan):
    function, arguments = SPELLINGS[name]
    assert plan(lambda *xs: function(*xs), *arguments).work < 1.2 * plan(attention(), *arguments).work


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("key_heads", [1, 2])
def test_repeated_heads_are_never_written_out(key_heads, queries, plan):
    arguments = operands(queries, 300, heads=16, key_heads=key_heads, depth=64, dtype=BF16)

    def run(q, k, v):
        k, v = (jnp.repeat(x, 16 // key_heads, 2).astype(np.float32)[:, :280] for x in (k, v))
        return attention()(q.astype(np.float32), k, v)

    assert plan(run, *arguments).arena_bytes < 2 * 280 * 16 * 64 * 4 / 2
    assert_agrees(run, *arguments, tolerance=2e-5)


@pytest.mark.parametrize("name", ["library causal", "library window", "merged heads", "added mask", "position"])
def test_masked_keys_are_never_read(name):
    """NaNs among the last values show which tiles were visited."""
    function, (q, k, v, *more) = SPELLINGS[name]
    poisoned = v.copy()
    poisoned[:, -1] = np.nan
    first_rows = np.s_[:, :32]
    (actual,) = run_on("canter", jax.jit(function), q, k, poisoned, *more)
    (expected,) = run_on("cpu", jax.jit(function), q, k, v, *more)
    assert_close(actual[first_rows], expected[first_rows], 2e-5)


def test_scores_that_are_not_finite():
    bias = np.zeros((300, 300), np.float32)
    bias[3, 200], bias[4, 7], bias[5, :250], bias[6] = np.nan, np.inf, -np.inf, -np.inf

    def run(q, k, v, bias):
        s = scores_of(q, k) + bias
        return mix(jax.nn.softmax(s), v), jax.nn.logsumexp(s, -1), s.max(-1)

    *results, maxima = run_on("canter", jax.jit(run), *operands(), bias)
    *expected, expected_maxima = run_on("cpu", jax.jit(run), *operands(), bias)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, 2e-5)
    # XLA:CPU's maximum drops a NaN, which the specification keeps.
    assert_close(maxima, np.where(np.isnan(bias).any(-1), np.nan, expected_maxima), 2e-5)


def test_weights_are_exact_to_a_few_bits_over_their_whole_range():
    """With the rows of an identity matrix as its values, attention gives its weights."""
    bias = -np.linspace(0, 80, 512 * 256, dtype=np.float32).reshape(256, 512).T
    bias[:, 0] = 0
    run = jax.jit(lambda q, k, v, bias: jax.nn.softmax(q @ k.T + bias) @ v)
    (weights,) = run_on("canter", run, np.zeros((512, 8), np.float32), normal(256, 8), np.eye(256, dtype="f4"), bias)
    powers = np.exp(bias.astype(np.float64))
    np.testing.assert_allclose(weights, powers / powers.sum(-1, keepdims=True), rtol=1e-6)


def returned_weights(q, k, v):
    weights = jax.nn.softmax(scores_of(q, k))
    return mix(weights, v), weights


def other_axis(s):
    weights = jnp.exp(s - s.max(-2, keepdims=True))
    return weights / weights.sum(-2, keepdims=True)


LOOKALIKES = {
    "returned weights": returned_weights,
    "softmax over the queries": attention(softmax=other_axis),
    "another row's sum": attention(
        softmax=lambda s: (e := jnp.exp(s - s.max(-1)[..., None])) / e.sum(-1)[..., None, :]
    ),
    "another array's maximum": attention(softmax=lambda s: jnp.exp(s - (2 * s).max(-1, keepdims=True))),
    "symmetric": attention(lambda s, *_: s + s.mT),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_keeps_its_meaning(name):
    assert_agrees(LOOKALIKES[name], *operands(), tolerance=2e-5)


def test_in_a_loop():
    def run(q, k, v):
        return lax.fori_loop(0, 3, lambda i, x: x + attention(from_position)(x, k, v, 50 * i), q)

    assert_agrees(run, *operands(), tolerance=1e-4)


def gradient_of(function):
    def run(q, k, v):
        result, pull_back = jax.vjp(function, q, k, v)
        return result, pull_back(jnp.cos(q))

    return run


def dropout(q, k, v):
    i, j = jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1])
    return mix(jnp.where((i * 7 + j * j) % 10 > 0, jax.nn.softmax(scores_of(q, k)) / 0.9, 0), v)


# Scores are computed again only where they are many, and their rows are long.
LONG = {"queries": 701, "keys": 701, "depth": 8}
GRADIENTS = {
    "causal and grouped": (gradient_of(library(is_causal=True)), operands(key_heads=2, **LONG)),
    "empty rows": (gradient_of(causal(-1e9, -100)), operands(**LONG)),
    "of a plain sum": (jax.grad(lambda *xs: causal(-jnp.inf)(*xs).sum(), (0, 1, 2)), operands(**LONG)),
    "repeated heads": (gradient_of(repeated_heads), operands(key_heads=2, **LONG)),
    "window": (gradient_of(library(local_window_size=(100, 20))), operands(**LONG)),
    "dropout": (gradient_of(dropout), operands(**LONG)),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_a_gradient_keeps_no_scores(name, plan):
    function, arguments = GRADIENTS[name]
    assert plan(function, *arguments).arena_bytes < square_bytes(*arguments) / 8
    assert_agrees(function, *arguments, tolerance=1e-4)


def test_the_gradient_of_a_maximum_still_finds_it():
    assert_agrees(gradient_of(causal(-1e9, softmax=by_hand)), *operands(**LONG), tolerance=1e-4)


def test_long_sequences_need_linear_memory(plan):
    shapes = [jax.ShapeDtypeStruct((1, 4096, 32, 128), BF16)] * 3
    function = library(is_causal=True)
    assert plan(function, *shapes).arena_bytes == 0
    assert plan(gradient_of(function), *shapes).arena_bytes < square_bytes(*shapes) / 8
