"""A module that passes jaxlib's conversion in an envelope is read just as if it had been converted."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from canter._jax import envelope
from jax import lax


def every_kind_of_attribute(x: jax.Array, rows: jax.Array) -> Any:
    numbers = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (1, 0, 3, 2))
    image = x.reshape(2, 4, 6, 2)
    convolved = lax.conv_general_dilated(
        image, image[:, :3, :1, :], (1, 2), [(1, 0), (2, 3)], (2, 1), (1, 3), numbers, 2
    )
    pooled = jax.grad(lambda y: lax.reduce_window(y, -np.inf, lax.max, (1, 2, 3, 1), (1, 2, 1, 1), "SAME").sum())(image)
    product = jnp.einsum("abcd,adec->abe", image, image.transpose(0, 3, 1, 2), precision="highest")
    picked = jax.vmap(lambda y, i: y[i, 1:3])(x.reshape(3, 8, 4), rows)
    added = jax.vmap(lambda y, i: y.at[i].add(2.0))(x.reshape(3, 8, 4), rows)
    tests = [compare(x, 0.5) for compare in (lax.eq, lax.ne, lax.ge, lax.gt, lax.le, lax.lt)]
    masked = jnp.where(np.arange(96) % 3 == 0, x, np.float32(-0.0)), np.array([True, False, False]) & (rows[:, 0] < 2)
    narrow = x.astype(jnp.float8_e4m3fn) * 2, rows.astype(jnp.int4) + np.array([-3, 1], jnp.int4), rows.astype("u1") < 9
    loop = lax.fori_loop(0, 3, lambda i, y: lax.cond(i > 1, jnp.flip, lambda z: jnp.pad(z, (2, 0))[:-2], y), x)
    library = jnp.sort(x), lax.top_k(x, 3), lax.erf(x), lax.reduce_precision(x, 5, 4)
    return convolved, pooled, product, picked, added, tests, masked, narrow, loop, library


def is_enclosed(function: Callable[..., Any], *arguments: Any) -> bool:
    return envelope.suits(envelope.write_bytecode(jax.jit(function).lower(*arguments).compiler_ir()))


ARGUMENTS = np.linspace(-2, 2, 96, dtype=np.float32), np.array([[0, 7], [3, 3], [5, 1]], np.int32)


def test_both_ways_give_the_same_bits(monkeypatch: pytest.MonkeyPatch) -> None:
    def run() -> list[bytes]:
        jax.clear_caches()
        compiled: Any = jax.jit(every_kind_of_attribute, donate_argnums=0).lower(*ARGUMENTS).compile()
        assert compiled.memory_analysis().alias_size_in_bytes == 96 * 4
        return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(compiled(*map(jnp.array, ARGUMENTS)))]

    assert is_enclosed(every_kind_of_attribute, *ARGUMENTS)
    enclosed = run()
    monkeypatch.setattr(envelope, "suits", lambda _: False)
    assert enclosed == run()


@pytest.mark.parametrize(
    "rare",
    [lax.erf_inv, jnp.fft.fft, lambda x: jnp.dot(x, x, precision="F32_F32_F32"), lambda x: jax.debug.print("{}", x)],
)
def test_a_rare_op_or_attribute_is_left_to_jaxlib(rare: Callable[[jax.Array], Any]) -> None:
    assert not is_enclosed(lambda x, rows: (every_kind_of_attribute(x, rows), rare(x)), *ARGUMENTS)
