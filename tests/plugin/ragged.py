"""Ragged products of every mode, as a function and its arguments, for the CPU's tests and for Vulkan's."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def general(contracting, batching, ragged, group):
    numbers = lax.RaggedDotDimensionNumbers((contracting, batching), [ragged], group)
    return partial(lax.ragged_dot_general, ragged_dot_dimension_numbers=numbers)


def gradients(x, w, sizes):
    return jax.grad(lambda x, w: (lax.ragged_dot(x, w, sizes) ** 2).sum(), (0, 1))(x, w)


def sizes(*values, dtype=np.int32):
    return np.array(values, dtype)


NONE = ([], [])
BY_GROUP = general(([0], [0]), NONE, 0, [])
UNEVEN = sizes(0, 131, 1, 0, 64, 7)
LISTS = sizes([3, 0, 17], [0, 0, 0], [9, 9, 1])

RAGGED = {
    "rows": (lax.ragged_dot, whole(203, 19), whole(6, 19, 21), UNEVEN),
    "rows_left_over": (lax.ragged_dot, whole(250, 19), whole(6, 19, 21), UNEVEN),
    "sizes_past_the_end": (lax.ragged_dot, whole(150, 19), whole(6, 19, 21), UNEVEN),
    "more_groups_than_rows": (lax.ragged_dot, whole(3, 8), whole(7, 8, 5), sizes(0, 0, 2, 0, 0, 1, 0)),
    "one_group": (lax.ragged_dot, whole(13, 8), whole(1, 8, 5), sizes(13, dtype=np.uint8)),
    "no_rows": (lax.ragged_dot, whole(0, 8), whole(2, 8, 5), sizes(0, 0)),
    "integers": (lax.ragged_dot, whole(203, 4, dtype=np.int32), whole(6, 4, 3, dtype=np.int32), UNEVEN),
    "complex": (lax.ragged_dot, whole(203, 4) * np.complex64(1 + 2j), whole(6, 4, 3) * np.complex64(1j), UNEVEN),
    "widened": (
        partial(lax.ragged_dot, preferred_element_type=jnp.float32),
        whole(203, 40, dtype=jnp.bfloat16),
        whole(6, 40, 3, dtype=jnp.bfloat16),
        UNEVEN,
    ),
    "gradients": (gradients, whole(203, 19), whole(6, 19, 21), UNEVEN),
    "mapped": (jax.vmap(lax.ragged_dot), whole(3, 20, 4), whole(3, 3, 4, 5), LISTS),
    "transposed": (general(([0], [2]), NONE, 1, [1]), whole(19, 203), whole(21, 6, 19), UNEVEN),
    "a_list_for_each_outer_row": (general(([2], [1]), NONE, 1, [0]), whole(3, 20, 4), whole(3, 4, 5), LISTS),
    "one_list_for_a_batch": (general(([2], [2]), ([0], [1]), 1, [0]), whole(2, 20, 4), whole(3, 2, 4, 5), LISTS[0]),
    "contracted": (BY_GROUP, whole(210, 19), whole(210, 21), UNEVEN),
    "contracted_bf16": (BY_GROUP, *[np.ones((3000, 2), jnp.bfloat16)] * 2, sizes(*[0] * 300, 2560)),
    "contracted_batch": (general(([2], [1]), ([0], [0]), 2, []), whole(3, 4, 20), whole(3, 20, 5), LISTS),
    "contracted_twice": (general(([0, 2], [0, 1]), NONE, 2, []), whole(3, 4, 20), whole(3, 20, 5), LISTS),
    "ragged_batch": (general(([2], [1]), ([0], [0]), 0, []), whole(5, 4, 6), whole(5, 6, 3), sizes(2, 3)),
}
