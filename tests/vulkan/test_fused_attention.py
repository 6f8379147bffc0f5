"""The GPU's schedule for attention: on the device, and in the interpreter as the GPUs that are not here."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interpreter import GPUS, assert_interpreted, interpret
from reference import assert_agrees, assert_close, normal, run_on
from test_attention import (
    BF16,
    SPELLINGS,
    as_in_pytorch,
    attention,
    causal,
    from_position,
    gradient_of,
    library,
    mix,
    scores_of,
    two_products,
    with_logsumexp,
)

F16 = np.float16


def operands(queries, keys, depth=16, columns=None, heads=1, key_heads=None, dtype=np.float32):
    return (
        normal(1, queries, heads, depth, dtype=dtype, seed=1),
        normal(1, keys, key_heads or heads, depth, dtype=dtype, seed=2),
        normal(1, keys, key_heads or heads, columns or depth, dtype=dtype, seed=3),
    )


def assert_near_f32(actual, function, arguments):
    wide = [x.astype(np.float32) if x.dtype in (F16, BF16) else x for x in arguments]
    tolerance = {np.dtype(F16): 1e-2, np.dtype(BF16): 5e-2}.get(arguments[0].dtype, 2e-5)
    for result, exact in zip(actual, run_on("cpu", jax.jit(function), *wide), strict=True):
        assert_close(result, exact, tolerance)


ON_DEVICE = ["library causal", "library grouped", "einsum f16", "odd sizes", "position", "empty rows, finite", "bias"]


@pytest.mark.matrices
@pytest.mark.parametrize("name", ON_DEVICE)
def test_spellings(name):
    function, arguments = SPELLINGS[name]
    assert_near_f32(run_on("canter_vulkan", jax.jit(function), *arguments), function, arguments)


def cases(dtype):
    return {
        "causal and grouped": (library(is_causal=True), operands(40, 40, heads=2, key_heads=1, dtype=dtype)),
        "odd sizes": (causal(-jnp.inf, 30), operands(35, 71, depth=13, columns=21, dtype=dtype)),
        "deep": (with_logsumexp, operands(17, 66, depth=200, columns=140, dtype=dtype)),
        "two products": (two_products, operands(32, 40, dtype=dtype)),
        "decoding": (attention(from_position), (*operands(1, 1024, dtype=dtype), np.int32(300))),
        "decoding, grouped": (library(), operands(2, 300, depth=40, heads=3, key_heads=1, dtype=dtype)),
        "decoding, with no key": (causal(-1e4, -2), operands(3, 500, dtype=dtype)),
        "rows that see no key": (causal(-1e4, -20), operands(33, 100, dtype=dtype)),
        "those, guarded": (causal(-jnp.inf, -20, softmax=as_in_pytorch), operands(33, 100, dtype=dtype)),
    }


@pytest.mark.parametrize("dtype", [np.float32, F16])
@pytest.mark.parametrize("gpu", GPUS)
def test_interpreted(gpu, dtype):
    chosen = list(cases(dtype).values())
    together = lambda all: [case[0](*own) for case, own in zip(chosen, all, strict=True)]  # noqa: E731
    results, schedules = interpret(gpu, together, [arguments for _, arguments in chosen])
    assert schedules.count("attention") >= len(chosen)
    assert schedules.count("decoding-attention") == 3
    assert ("matrix_k=16" in schedules) == (dtype == F16 and gpu not in ("portable", "apple"))
    for function, arguments in chosen:
        count = len(jax.tree.leaves(jax.eval_shape(function, *arguments)))
        assert_near_f32([results.pop(0) for _ in range(count)], function, arguments)


@pytest.mark.parametrize(("gpu", "dtype"), [("nvidia", BF16), ("rdna3", F16)])
def test_the_largest_tile(gpu, dtype):
    function, arguments = library(is_causal=True), operands(128, 128, depth=128, dtype=dtype)
    results, schedules = interpret(f"{gpu} attention.most_rows=128", function, *arguments)
    assert " rows=128 keys=32 queries=0" in schedules
    assert_near_f32(results, function, arguments)


def test_masked_keys_are_never_read():
    q, k, v = operands(128, 128)
    poisoned = np.where(np.arange(128)[:, None, None] < 96, v, np.nan)
    (actual,), _ = interpret("nvidia", library(is_causal=True), q, k, poisoned)
    assert_close(actual[:, :64], run_on("cpu", library(is_causal=True), q, k, v)[0][:, :64], 2e-5)


def test_scores_that_are_not_finite():
    bias = np.zeros((40, 70), np.float32)
    bias[3, 60], bias[4, 7], bias[5, :50], bias[6], bias[7, :2] = np.nan, np.inf, -np.inf, -np.inf, (np.inf, np.nan)

    def run(q, k, v, bias):
        scores = scores_of(q, k) + bias
        return mix(jax.nn.softmax(scores), v), jax.nn.logsumexp(scores, -1)

    assert "attention" in assert_interpreted("nvidia", run, *operands(40, 70), bias)
    assert_agrees(run, *operands(40, 70), bias, tolerance=2e-5, platform="canter_vulkan")


@pytest.mark.matrices
@pytest.mark.parametrize("dtype", [np.float32, F16])
def test_a_gradient_keeps_no_scores(dtype):
    function, arguments = gradient_of(library(is_causal=True)), operands(1450, 1450, heads=2, key_heads=1, dtype=dtype)
    assert jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes < 1450**2
    wide = [x.astype(np.float32) for x in arguments]
    results = zip(
        run_on("canter_vulkan", jax.jit(function), *arguments), run_on("cpu", jax.jit(function), *wide), strict=True
    )
    for actual, exact in results:
        assert_close(actual, exact, 1e-4 if dtype == np.float32 else 5e-2)
