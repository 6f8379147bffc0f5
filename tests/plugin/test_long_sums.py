"""Long accumulations against f64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from long_sums import LONG_SUMS, assert_does_not_drift, assert_running_totals_keep_special_values
from reference import cpus, run_script


@pytest.mark.parametrize("cpu", cpus())
@pytest.mark.parametrize("name", LONG_SUMS)
def test_does_not_drift(name, cpu, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    jax.clear_caches()
    assert_does_not_drift(name)


def test_twenty_million_shares_come_to_one():
    count = 20_000_000
    assert abs(float(jnp.cumsum(jnp.full(count, 1 / count))[-1]) - 1) < 3e-7


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("shape", [(1_000_000,), (300_000, 3)])
def test_running_sums_of_f64(shape):
    totals = np.asarray(jnp.cumsum(jnp.full(shape, 0.1, jnp.float64), 0))
    np.testing.assert_allclose(totals.T, np.broadcast_to(0.1 * np.arange(1, shape[0] + 1), totals.T.shape), rtol=1e-15)


def test_running_totals_keep_special_values():
    assert_running_totals_keep_special_values()


def test_the_bits_do_not_depend_on_the_threads():
    script = """
        import hashlib
        x = np.random.default_rng(0).standard_normal((900, 700), np.float32)
        at = np.arange(x.size) % 7
        results = [x, x.reshape(-1), x.reshape(30, 300, 70), x.reshape(-1, 3)]
        results = [scan(y, axis) for y in results for axis in range(y.ndim) for scan in (jnp.cumsum, lax.cumlogsumexp)]
        results += [jax.ops.segment_sum(x.reshape(-1), at, 7), jnp.sum(x.reshape(-1, 300), 0)]
        results += [jnp.matmul(x, x[:700, :8])]
        print(hashlib.sha256(b"".join(np.asarray(y).tobytes() for y in results)).hexdigest())
    """
    assert len({run_script(script, CANTER_THREADS=threads) for threads in ("1", "2", "7")}) == 1
