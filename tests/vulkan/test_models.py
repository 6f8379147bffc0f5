"""Whole models on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from canter._library import library
from jax import lax
from networks import cached_attention, gpt2_decode
from reference import assert_agrees, normal
from test_example import gpt2


def test_gpt2_gives_the_cpus_tokens():
    ours, theirs = (gpt2(name, "--prompt", "Alan Turing was", "--tokens", "8") for name in ("canter_vulkan", "canter"))
    assert ours.returncode == 0, ours.stderr
    assert len(ours.stdout.split()) > 6
    assert ours.stdout == theirs.stdout


def test_a_decode_step_is_one_submission_and_allocates_nothing():
    case = gpt2_decode()
    step = jax.jit(case.fn, donate_argnums=0)
    cache, *others = case.args
    cache, _ = jax.block_until_ready(step(cache, *others))

    def counts():
        return np.array([library().canter_private_vulkan_submissions(0), jax.devices()[0].memory_stats()["num_allocs"]])

    before = counts()
    jax.block_until_ready(step(cache, *others))
    assert (counts() - before).tolist() == [1, 0]


def test_a_convolutional_network_trains():
    def loss(weights, images, labels):
        x = jax.nn.relu(lax.conv(images, weights[0], (1, 1), "SAME"))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        x = jax.nn.relu(lax.conv(x, weights[1], (2, 2), "SAME")).reshape(len(x), -1)
        return -jax.nn.log_softmax(x @ weights[2])[jnp.arange(len(x)), labels].mean()

    def train(weights, images, labels):
        def step(weights, _):
            value, gradients = jax.value_and_grad(loss)(weights, images, labels)
            return jax.tree.map(lambda w, g: w - 0.05 * g, weights, gradients), value

        return lax.scan(step, weights, length=20)[1]

    weights = [normal(12, 1, 3, 3) / 3, normal(16, 12, 3, 3) / 10, normal(144, 4) / 12]
    arguments = weights, normal(16, 1, 12, 12), np.arange(16) % 4
    assert_agrees(train, *arguments, tolerance=1e-3, platform="canter_vulkan")
    losses = jax.jit(train)(*arguments)
    assert losses[-1] < losses[0] / 2


def test_setting_the_last_token():
    ids = np.arange(24).reshape(2, 3, 4)
    assert_agrees(lambda ids: ids.at[..., -1].set(2), ids, platform="canter_vulkan")


def test_a_quantised_decoder_layer_has_eight_barriers(tmp_path, monkeypatch):
    width, hidden, heads = 1024, 2816, 8

    def linear(w, x):
        codes = (w["words"][..., None] >> jnp.arange(0, 32, 4, dtype=jnp.uint32)) & 15
        return x @ ((codes.reshape(len(codes), -1, 128) - w["zero"]) * w["scale"]).reshape(len(codes), -1).T

    def rms(x):
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def layers(caches, weights, x, at):
        updated = []
        for w, cache in zip(weights, caches, strict=True):
            cache, mixed = cached_attention(cache, *(linear(w[n], rms(x)).reshape(1, heads, -1) for n in "qkv"), at)
            x = x + linear(w["out"], mixed)
            x = x + linear(w["down"], jax.nn.silu(linear(w["gate"], rms(x))) * linear(w["up"], rms(x)))
            updated.append(cache)
        return updated, x

    def weight(inputs, outputs):
        groups = np.full((outputs, inputs // 128, 1), 0.01, np.float32)
        return {"words": normal(outputs, inputs // 8).view(np.uint32), "scale": groups, "zero": groups * 750}

    def barriers(depth):
        one = dict.fromkeys(("q", "k", "v", "out"), weight(width, width))
        one |= dict.fromkeys(("gate", "up"), weight(width, hidden)) | {"down": weight(hidden, width)}
        arguments = [[normal(256, heads, 128)] * 2] * depth, [one] * depth, normal(1, width), np.int32(128)
        folder = tmp_path / str(depth)
        monkeypatch.setenv("CANTER_DUMP", str(folder))
        step = jax.jit(layers, donate_argnums=0).lower(*arguments).compile()
        with jax.profiler.trace(folder):
            jax.block_until_ready(step(*arguments))
        profile = jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))
        events = [dict(event.stats) for plane in profile.planes for line in plane.lines for event in line.events]
        plan = next(folder.glob("*layers/*lay-out-arena.txt")).read_text()
        assert "loadnibble" in plan
        return sum("source" in stats for stats in events) - plan.count("and beside that")

    assert barriers(3) - barriers(2) == 8
