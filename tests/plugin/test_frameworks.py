"""Small real programs in JAX's libraries agree with XLA:CPU."""

from typing import Any

import diffrax
import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import keras
import numpy as np
import numpyro
import optax
from jax import Array
from numpyro import distributions, infer
from reference import assert_agrees, normal


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = nn.max_pool(nn.relu(nn.GroupNorm(2)(nn.Conv(8, (3, 3))(x))), (2, 2), (2, 2)).reshape(len(x), -1, 8)
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return nn.Dense(3)(nn.RNN(nn.GRUCell(6))(nn.Dropout(0.1, deterministic=False)(x))[:, -1])


def test_flax_and_optax() -> None:
    model, optimizer = Classifier(), optax.chain(optax.clip_by_global_norm(1), optax.adamw(1e-2, eps=1e-4))

    def train(x: Array, labels: Array) -> Any:
        def loss(params: Any, key: Array) -> Array:
            logits: Any = model.apply(params, x, rngs={"dropout": key})
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def step(state: Any, key: Array) -> Any:
            value, gradients = jax.value_and_grad(loss)(state[0], key)
            updates, moments = optimizer.update(gradients, state[1], state[0])
            return (optax.apply_updates(state[0], updates), moments), value

        params = model.init(jax.random.key(0), x)
        return jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(jax.random.key(1), 8))[1]

    assert_agrees(train, normal(6, 8, 8, 2), np.arange(6) % 3, tolerance=1e-4)


def test_equinox_and_diffrax(x64: None) -> None:
    def fit(start: Array) -> Any:
        def loss(field: Any, solver: Any) -> Array:
            term: Any = diffrax.ODETerm(lambda _t, y, _args: field(y) - y)
            controller = diffrax.PIDController(rtol=1e-6, atol=1e-8)
            solution = diffrax.diffeqsolve(
                term, solver, 0, 2, 0.1, start, stepsize_controller=controller, max_steps=256
            )
            return jnp.sum(jnp.square(solution.ys))

        field = eqx.nn.MLP(3, 3, 16, 2, jnp.tanh, key=jax.random.key(0))
        return eqx.filter_value_and_grad(loss)(field, diffrax.Tsit5()), loss(field, diffrax.Kvaerno3())

    assert_agrees(fit, normal(3, dtype=np.float64), tolerance=1e-8)


def test_numpyro_nuts(x64: None) -> None:
    def model(x: Array, y: Array) -> None:
        weights = numpyro.sample("weights", distributions.Normal(jnp.zeros(3), 2))
        noise = numpyro.sample("noise", distributions.HalfNormal(1))
        numpyro.sample("y", distributions.Normal(x @ weights, noise), obs=y)

    def sample(x: np.ndarray) -> Any:
        chain = infer.MCMC(infer.NUTS(model), num_warmup=20, num_samples=20, progress_bar=False)
        chain.run(jax.random.key(0), x, x @ np.array([1, -2, 0.5]) + normal(40) / 2)
        return chain.get_samples()

    assert_agrees(sample, normal(40, 3, dtype=np.float64), tolerance=1e-5, jit=False)


def test_keras() -> None:
    def fit(x: np.ndarray) -> Any:
        keras.utils.set_random_seed(0)
        layers = keras.layers
        stack = [layers.Conv1D(4, 3), layers.BatchNormalization(), layers.LSTM(5), layers.Dense(2, "softmax")]
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "sparse_categorical_crossentropy")
        history = model.fit(x, np.arange(len(x)) % 2, batch_size=8, epochs=2, shuffle=False, verbose=0)
        return model(x), np.array(history.history["loss"])

    assert_agrees(fit, normal(16, 7, 3), tolerance=1e-4, jit=False)
