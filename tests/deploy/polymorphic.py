"""JAX functions for any sizes, each with the shapes of its arguments. `b`, `n` and `m` vary."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CASES = {}
WEIGHTS = np.random.default_rng(0).normal(size=(4, 64, 64)).astype(np.float32) / 8


def case(*shapes):
    def add(function):
        CASES[function.__name__] = function, shapes
        return function

    return add


def places(x):
    """Indices from data, some of them out of range."""
    return (x * 9).astype(jnp.int32)


@case("b, n, 3", "n, 1")
def elementwise(x, y):
    return jnp.where(x > y, jnp.tanh(x), y * x.shape[1]), jnp.clip(x, -1, 1) > 0, x.view(jnp.uint8)


@case("b, n")
def reductions(x):
    whole = places(x)
    return x.sum(1), x.mean(), x.max(0), (x < 9).all(), x.argmax(1), x.argmin(), whole.min(1), jnp.tanh(x).prod(0)


@case("b, n")
def softmaxes(x):
    hidden = jnp.where(x > 0, x, -jnp.inf)
    return jax.nn.softmax(x), jax.nn.log_softmax(x, 0), jax.nn.logsumexp(hidden, 1), jax.nn.softmax(x, where=x > 0)


@case("b, n, 6")
def reshapes(x):
    b, n, _ = x.shape
    rows = x.reshape(b * n, 6)
    numbered = rows + jnp.arange(b * n)[:, None]
    return (
        rows,
        numbered,
        x.reshape(n, b, 6),
        x.reshape(b, 6, n),
        x.reshape(-1)[1:],
        numbered.reshape(b, n, 2, 3).sum(1),
    )


@case("b, n")
def slices(x):
    n = x.shape[1]
    return x[:, 1:], x[:, -1], x[:, ::2], x[::-1, ::-1], x[:, n // 2 :], x[:, : (n + 2) // 3], jnp.roll(x, 2, 1)


@case("b, n", "b, m")
def joins(x, y):
    both = jnp.concatenate([x, jnp.ones((x.shape[0], 2)), y], 1)
    return both, both.sum(1), jnp.concatenate([x.reshape(-1), y.reshape(-1)]), jnp.stack([x, -x]), jnp.tile(x, (2, 2))


@case("n, 2", "m")
def pads(x, y):
    (m,) = y.shape
    return jnp.pad(x, ((1, 2), (0, 1)), constant_values=7), jnp.pad(y, (m, 1)), lax.pad(y, 5.0, [(-1, 3, 2)])


@case("n, 4", "m")
def gathers(x, y):
    picked = jnp.take_along_axis(x, places(x), 0, mode="clip")
    return x[places(y)], jnp.take(x, places(y), 0, fill_value=-1), x[:, places(y) % 4], picked


@case("n, 4", "m")
def scatters(x, y):
    at = places(y)
    return x.at[at].add(y[:, None]), x.at[1:].set(3), x.at[:, 1].multiply(2), jnp.zeros(5).at[at].max(y), x.at[0].set(1)


@case("n, 4", "m, 4")
def moving_windows(x, y):
    start = places(x[0, 0]) + 38
    cache = lax.dynamic_update_slice(jnp.ones((44, 4)), x, (start, 0))
    grown = jnp.concatenate([x, y])
    window = lax.dynamic_slice(grown, (start - 38, 0), x.shape)
    return cache, window, lax.dynamic_update_slice(grown, -y, (start - 38, 0)), lax.dynamic_slice(x, (start, 1), (1, 2))


@case("b, n")
def running_totals(x):
    return jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True), lax.cumsum(x, 0, reverse=True)


@case("b, n")
def sorts(x):
    return jnp.sort(x), jnp.argsort(-x, 0), *lax.top_k(x, 1), *lax.top_k(x, x.shape[1])


@case("b, n, 3")
def windows(x):
    kernel = WEIGHTS[0, :9, :4].reshape(3, 3, 4)
    return (
        lax.conv_general_dilated(x, kernel, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")),
        lax.conv_general_dilated(x, kernel, (2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")),
        lax.conv_transpose(x, kernel, (2,), "SAME"),
        lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 1), (1, 2, 1), "SAME"),
    )


@case("b, n, m", "3, m, 2")
def varying_features(x, kernel):
    return (lax.conv_general_dilated(x, kernel, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")),)


@case("n, 4")
def control_flow(x):
    last, steps = lax.scan(lambda total, row: (total / 2 + row, total), jnp.zeros(4), x)
    shrunk = lax.while_loop(lambda y: jnp.abs(y).max() > 0.1, lambda y: y / 2, x)
    # Each trip reads what the one before has left in another carry, and at other places.
    swapped = lax.fori_loop(0, 3, lambda _, pair: (pair[1], jnp.sin(pair[0] + pair[0][::-1])), (jnp.cos(x), -x))[0]
    return last, steps, shrunk, swapped, lax.cond(x.sum() > 0, lambda y: y.reshape(-1), lambda y: y.T.reshape(-1), x)


@case("b, 3, 3")
def batched_routines(x):
    return jnp.abs(jnp.fft.rfft(x)), jax.random.uniform(jax.random.key(1), x.shape)


def encoder_layer(x, weights):
    b, n, width = x.shape
    rows = x.reshape(b * n, width)
    queries, keys, values = ((rows @ w).reshape(b, n, 2, 32) for w in weights[:3])
    mixed = jax.nn.dot_product_attention(queries, keys, values, is_causal=True)
    return jax.nn.standardize(x + jax.nn.gelu(mixed.reshape(b, n, width) @ weights[3]))


@case("b, n, 64")
def encoder(x):
    y = lax.scan(lambda y, w: (encoder_layer(y, w), None), encoder_layer(x, WEIGHTS), np.stack([WEIGHTS] * 2))[0]
    return y, y[:, 0] @ WEIGHTS[0], y[:, -1]


@case("b, n, 64")
def gradient(x):
    return jax.grad(lambda *inputs: jnp.sin(encoder_layer(*inputs)).mean(), (0, 1))(x, WEIGHTS)


def after_a_product(function):
    """Has kernels make the arguments. Those skip whatever the function seems not to read."""
    return lambda *xs: function(*(jnp.stack([x, -x], -1) @ jnp.array([2.0, 1.0]) for x in xs))


def export(name, wrap=lambda function: function):
    """The case's StableHLO."""
    function, shapes = CASES[name]
    scope = jax.export.SymbolicScope(["n <= 44"] if function is moving_windows else [])
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), jnp.float32) for shape in shapes]
    return jax.export.export(jax.jit(wrap(function)), platforms=["cpu"])(*types).mlir_module()
