"""Workloads that users have reported as slow on other back ends."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from case import Case, normal, weight, workload
from jax import Array, lax


@workload
def scalar_scan_grad() -> Case:
    """The gradient of a 600-step scan with 60 scalar carries."""

    def energy(rates: list[Array], forcing: Array) -> Array:
        def step(state: list[Array], force: Array) -> tuple[list[Array], None]:
            inflows = [force, *state[:-1]]
            return [
                x + 0.01 * (inflow - rate * x * x - x) for x, inflow, rate in zip(state, inflows, rates, strict=True)
            ], None

        return jnp.stack(lax.scan(step, [jnp.float32(0.5)] * 60, forcing)[0]).sum()

    return Case(jax.grad(energy), ([normal(scale=0.1) for _ in range(60)], normal(600)))


@workload
def f64_recurrence() -> Case:
    """2,000 steps of a Kalman-like 3x3 recurrence."""
    jax.config.update("jax_enable_x64", True)

    def run(a: Array, inputs: Array) -> Any:
        def step(state: tuple[Array, Array], u: Array) -> tuple[tuple[Array, Array], Array]:
            x, p = a @ state[0] + u, a @ state[1] @ a.T + jnp.eye(3)
            return (x, p / jnp.trace(p)), x

        return lax.scan(step, (jnp.zeros(3), jnp.eye(3)), inputs)

    return Case(run, (normal(3, 3, scale=0.2, dtype=np.float64), normal(2000, 3, dtype=np.float64)), tolerance=1e-6)


@workload
def diffrax_adaptive() -> Case:
    import diffrax

    def field(_t: Any, y: Array, _args: Any) -> Array:
        return jnp.stack([y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]])

    def solve(start: Array) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(field),
            diffrax.Tsit5(),
            t0=0,
            t1=50,
            dt0=0.01,
            y0=start,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 50, 100)),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-6),
        ).ys

    return Case(solve, (normal(2),), tolerance=1e-2)


@workload
def pointwise_conv_loop() -> Case:
    """A 1,000-channel, 1-wide convolution, channels first, inside a loop."""

    def run(w: Array, x: Array) -> Array:
        return lax.fori_loop(0, 10, lambda _, x: jnp.tanh(lax.conv(x, w, (1,), "VALID")), x)

    return Case(run, (normal(1000, 1000, 1, scale=0.03), normal(1, 1000, 128)))


@workload
def transposed_conv_1d() -> Case:
    return Case(lambda x, w: lax.conv_transpose(x, w, (8,), "SAME"), (normal(1, 1000, 256), weight(16, 256, 128)))


@workload
def argsort_axis_0() -> Case:
    return Case(lambda x: jnp.argsort(x, axis=0), (normal(100, 10_000),))


@workload
def cumsum_axis_0() -> Case:
    return Case(lambda x: jnp.cumsum(x, 0), (normal(8192, 1024),))


@workload
def cumsum_axis_1() -> Case:
    return Case(lambda x: jnp.cumsum(x, 1), (normal(8192, 1024),))
