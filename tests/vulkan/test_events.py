"""An array is ready when its own work has ended, and asking does not wait for the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax


def test_polling_and_prefetching_return_while_later_work_runs():
    if "llvmpipe" not in jax.devices()[0].device_kind:
        pytest.skip("only a software device is sure to be slow enough")
    x = jnp.full((256, 256), 1 / 256)
    double = jax.jit(lambda x: 2 * x)
    # One submission, which is long beside the few calls that follow it.
    long = jax.jit(lambda x: lax.fori_loop(0, 100, lambda _, y: y @ x, x)).lower(x).compile()
    double(x).block_until_ready()

    early = double(x)
    early.copy_to_host_async()
    late = long(x)
    late.copy_to_host_async()
    early.block_until_ready()
    assert early.is_ready()
    assert np.asarray(early)[0, 0] == 2 / 256
    assert not late.is_ready()
    assert np.asarray(late)[0, 0] == 1 / 256
