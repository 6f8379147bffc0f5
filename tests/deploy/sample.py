"""A program with every kind of step, address, routine and variable.

The format-1 files are what `python sample.py` wrote with Canter 0.1.0. Never write them again, and keep these
functions as they are: they stand for the files that users have.
"""

from pathlib import Path

import canter
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KEPT = Path(__file__).with_name("format-1.canter")
KEPT_LAPACK = KEPT.with_name("format-1-lapack.canter")
KEPT_VULKAN = KEPT.with_name("format-1-vulkan.canter")
KEPT_LENGTHS = KEPT.with_name("format-2.canter")
CPUS = "x86-64-v2,x86-64-v3,x86-64-v4,aarch64"
TABLE = np.linspace(-1, 1, 24 * 40, dtype=np.float32).reshape(24, 40)
X = np.sin(np.arange(24 * 24, dtype=np.float32) ** 2).reshape(24, 24)


def dense(x):
    image = lax.conv(x.reshape(1, 4, 12, 12), TABLE.ravel()[:720].reshape(20, 4, 3, 3), (1, 1), "SAME")
    return {"softmax": jax.nn.softmax(x @ TABLE), "image": image.max((2, 3)), "rows": (x[0] @ x, x.T.cumsum(1))}


def elementary(x):
    integers = (x * 100).astype(jnp.int32)
    narrow = x.astype(jnp.bfloat16).astype(jnp.float32) + x.astype(jnp.float16).astype(jnp.float32)
    return jnp.sin(x * 1e6), jnp.tanh(x) + jnp.exp(x), x % 0.37, integers // 7 + (integers >> 2), narrow, x > 0


def control(x):
    large = lax.fori_loop(0, 3, lambda i, y: lax.switch(i, [jnp.sort, jnp.flip, lambda y: y.at[i].add(1)], y), x)
    small = lax.while_loop(lambda y: y.sum() < 100, lambda y: y * 1.5 + 1, jnp.abs(x[0, :3]))
    return large, small, x


def routines(x):
    return jnp.argsort(x), *lax.top_k(x, 3), jnp.fft.rfft(x), jnp.fft.ifft2(x + 1j)


def factorisations(x):
    """JAX lowers these for a TPU to portable StableHLO, which Canter has routines for."""

    def function(x):
        lower = jnp.linalg.cholesky(x @ x.T + jnp.eye(24))
        return lax.linalg.triangular_solve(lower, x, lower=True), *jnp.linalg.qr(lower)

    unchecked = [jax.export.DisabledSafetyCheck.platform()]
    portable = jax.export.export(jax.jit(function), platforms=["tpu"], disabled_checks=unchecked)(X)
    return portable.call(x)


def lapack(x):
    positive = x @ x.T + jnp.eye(24)
    return jnp.linalg.eigvalsh(positive), jnp.linalg.solve(positive, x)


PURE = {function.__name__: function for function in (dense, elementary, control, routines, factorisations)}


def make_exporter():
    exporter = canter.Exporter()
    scale = exporter.constant("scale", np.float32(2))
    state = exporter.variable("state", {"total": X, "calls": jax.ShapeDtypeStruct((), np.int32)})

    def accumulate(x):
        state.value = {"total": state.value["total"] + scale.value * x, "calls": state.value["calls"] + 1}
        return state.value["total"], state.value["calls"]

    for name, function in {**PURE, "accumulate": accumulate}.items():
        exporter.function(name, function, X)
    for size in (2, 5):
        exporter.function("double", lambda x: x * 2, np.zeros(size, np.int8))
    return exporter


def expected(function):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(X)


def assert_same(ours, theirs):
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(found, np.asarray(wanted), rtol=1e-4, atol=1e-4, strict=True)


def rows_and_mean(x):
    return x.reshape(-1, 2), x[1:].mean()


def make_lengths_exporter():
    exporter = canter.Exporter()
    shape = jax.export.symbolic_shape("b, n, 2", constraints=["b >= 2", "b <= 3", "n <= 20"])
    exporter.function("f", rows_and_mean, jax.ShapeDtypeStruct(shape, np.float32))
    return exporter


if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    with_lapack = canter.Exporter()
    with_lapack.function("f", lapack, X)
    for path, exporter, options in [
        (KEPT, make_exporter(), {"cpus": CPUS}),
        (KEPT_VULKAN, make_exporter(), {"targets": "vulkan"}),
        (KEPT_LAPACK, with_lapack, {"cpus": CPUS}),
        (KEPT_LENGTHS, make_lengths_exporter(), {"targets": "cpu,vulkan", "cpus": "x86-64-v2,aarch64"}),
    ]:
        if not path.exists():  # A kept file is never written again.
            exporter.save(path, **options)
