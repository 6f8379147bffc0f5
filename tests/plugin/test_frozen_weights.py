"""What is computed once from constant weights, and the layouts and schedules of convolutional networks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import assert_agrees, cpus, normal

NCHW, NHWC = ("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")


def conv(x, w, layout=NCHW, stride=1, groups=1, padding="SAME", **options):
    strides = (stride,) * (x.ndim - 2)
    return lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=layout, feature_group_count=groups, **options
    )


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape) / max(shape)))


def batch_norm(x, seed):
    centre, gain, variance = (normal(x.shape[1], seed=seed + k) for k in range(3))
    scale = gain * lax.rsqrt(jnp.square(variance) + 1)
    return x * scale[:, None, None] + (-centre * scale)[:, None, None]


def network(x, first, depthwise, pointwise, dense):
    x = jax.nn.relu(batch_norm(conv(x, first, stride=2), 0))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 1, 1), "SAME")
    y = conv(jnp.tanh(conv(x, depthwise, groups=x.shape[1])), pointwise)
    x = jnp.concatenate([x + y, y[:, 3:15]], 1)
    return x, x.reshape(*x.shape[:2], -1).transpose(0, 2, 1) @ dense


def network_weights():
    return weights(40, 3, 3, 3), weights(40, 1, 5, 3), weights(40, 40, 3, 3), weights(52, 21)


def recurrence(x, w):
    return lax.fori_loop(0, 3, lambda _, x: jnp.tanh(x @ w), x)


def depthwise(**options):
    return lambda x, w: jax.nn.relu6(conv(x, w, NHWC, groups=x.shape[-1] // w.shape[-2], **options))


# Each has its input, and then its weights.
CASES = {
    **{f"{rows} rows": (lambda x, w: x @ w.T, normal(rows, 300), weights(150, 300)) for rows in (9, 14, 16, 49, 250)},
    "fewer columns than a panel": (jnp.matmul, normal(70, 33), weights(33, 11)),
    "weights on the left": (lambda x, w: w @ x, normal(90, 200), weights(70, 90)),
    "batched": (lambda x, w: jnp.einsum("mbk,bnk->bmn", x, w), normal(37, 3, 50), weights(3, 81, 50)),
    "scaled weights": (lambda x, w, g: x @ (jnp.asarray(w) * g), normal(40, 130), weights(130, 70), normal(70)),
    "tied weights": (lambda x, w: jnp.tanh(x @ w) @ w.T @ w, normal(40, 130), weights(130, 70)),
    "in a loop": (recurrence, normal(20, 100), weights(100, 100) / 8),
    "in a chain": (lambda x, u, v: jnp.tanh(x @ u) @ v, normal(4800, 24), weights(24, 200), weights(200, 20)),
    "network": (network, normal(2, 3, 27, 22), *network_weights()),
    "winograd": (lambda x, w: conv(x, w, NHWC, padding=((2, 0), (1, 1))), normal(2, 7, 10, 35), weights(3, 3, 35, 70)),
    "depthwise": (depthwise(), normal(2, 150, 131, 20), weights(3, 3, 1, 20)),
    "depthwise with strides": (depthwise(stride=2), normal(1, 29, 30, 77), weights(7, 7, 1, 77)),
    "depthwise with holes": (
        depthwise(rhs_dilation=(2, 3), padding="VALID"),
        normal(3, 19, 23, 32),
        weights(3, 4, 1, 32),
    ),
    "depthwise with uneven padding": (depthwise(padding=((3, 0), (0, 9))), normal(2, 9, 21, 32), weights(3, 4, 1, 32)),
    "depthwise in three dimensions": (
        lambda x, w: conv(x, w, ("NDHWC", "DHWIO", "NDHWC"), groups=24),
        normal(1, 6, 7, 9, 24),
        weights(3, 3, 3, 1, 24),
    ),
    "depthwise in fours": (depthwise(), normal(2, 15, 13, 44), weights(3, 3, 4, 44)),
    "depthwise from threes to fives": (depthwise(stride=2), normal(2, 15, 13, 21), weights(3, 2, 3, 35)),
    "depthwise with a multiplier": (depthwise(), normal(2, 15, 13, 24), weights(3, 3, 1, 48)),
    "depthwise down columns": (depthwise(), normal(3, 19, 23, 32), weights(5, 1, 1, 32)),
    "depthwise along a sequence": (
        lambda x, w: conv(x, w, ("NWC", "WIO", "NWC"), groups=48, padding=((30, 0),)),
        normal(2, 1500, 48),
        weights(31, 1, 48),
    ),
}


def closed_over(name):
    function, x, *constants = CASES[name]
    return lambda x: function(x, *constants), x


@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name, cpu, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    assert_agrees(*closed_over(name), tolerance=3e-5)


def test_a_network_and_its_gradient_agree_when_its_weights_are_arguments():
    def loss(*arguments):
        return sum((y**2).sum() for y in network(*arguments))

    assert_agrees(jax.value_and_grad(loss, range(5)), normal(2, 3, 27, 22), *network_weights(), tolerance=1e-4)


@pytest.mark.parametrize("name", ["16 rows", "weights on the left", "batched", "scaled weights", "in a loop"])
def test_a_run_neither_packs_nor_scales_its_weights(name, plan):
    found = plan(*closed_over(name))
    assert found.prepacked == 1
    assert found.preparations == (name == "scaled weights")
    assert "transpose_stage" not in found.procedures


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("depthwise")])
def test_a_depthwise_convolution_is_one_kernel_with_its_padding(name, plan):
    found = plan(*closed_over(name))
    assert "depthwise" in found.schedules
    assert found.arena_bytes == 0


def test_a_network_does_the_same_work_in_either_layout(plan):
    first, second = weights(24, 16, 3, 3), weights(24, 1, 3, 3)

    def layers(x, layout, order):
        x = jax.nn.relu(conv(x, first.transpose(order), layout))
        return conv(x, second.transpose(order), layout, groups=24).sum()

    channels_first = plan(lambda x: layers(x.transpose(0, 3, 1, 2), NCHW, (0, 1, 2, 3)), normal(1, 20, 20, 16))
    channels_last = plan(lambda x: layers(x, NHWC, (2, 3, 1, 0)), normal(1, 20, 20, 16))
    assert {"gemm", "depthwise"} <= channels_first.schedules
    assert channels_first.arena_bytes == channels_last.arena_bytes


def test_winograd_saves_products_and_rounds_no_more(plan):
    x, w = np.maximum(normal(1, 28, 28, 128), 0), weights(3, 3, 128, 128)
    fast, direct = (
        lambda x, precision=precision: conv(x, w, NHWC, precision=precision) for precision in (None, "highest")
    )
    assert plan(fast, x).work < 0.6 * plan(direct, x).work

    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
    exact = np.tensordot(windows.astype(np.float64), w, ((3, 4, 2), (0, 1, 2)))
    with jax.default_device(jax.devices("cpu")[0]):
        theirs = np.linalg.norm(direct(x)[0] - exact)
    assert np.linalg.norm(np.asarray(jax.jit(fast)(x)[0]) - exact) < 1.25 * theirs
