"""Programs that users have reported other compilers to get wrong."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax
from reference import assert_agrees, assert_close, normal


def test_setting_the_last_column_of_an_integer_matrix() -> None:
    assert jax.jit(lambda ids: ids.at[..., -1].set(2))(np.zeros((2, 3), np.int32)).tolist() == [[0, 0, 2]] * 2


def test_scatter_into_a_middle_axis() -> None:
    x, updates, places = normal(2, 5, 3), normal(2, 2, 3), np.array([3, 1])
    expected = x.copy()
    expected[:, places] = updates
    assert_close(jax.jit(lambda x, i, u: x.at[:, i].set(u))(x, places, updates), expected)


def test_gather_clamps_and_scatter_drops() -> None:
    x = jnp.arange(10)
    assert jax.jit(lambda x, i: x[i])(x, 100) == 9
    assert jax.jit(lambda x, i: x[i])(x, np.array([100, 3])).tolist() == [9, 3]
    assert jax.jit(lambda x, i: x.at[i].add(7))(x, np.array([100, 10, 0])).tolist() == [7, *range(1, 10)]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("dtype", "index"), [("uint8", 200), ("uint16", 40_000), ("uint32", 200), ("uint64", 200)])
def test_unsigned_indices(dtype: str, index: int) -> None:
    x, place = jnp.arange(index + 100), np.array(index, dtype)
    numbers = lax.GatherDimensionNumbers((), (0,), (0,))
    for read in (
        lambda x, i: x[i],
        lambda x, i: lax.dynamic_slice(x, [i], [1])[0],
        lambda x, i: lax.gather(x, i.reshape(1), numbers, (1,), mode="clip"),
    ):
        assert jax.jit(read)(x, place) == index
        assert jax.jit(lambda x, read=read: read(x, place))(x) == index


def test_nested_splits_give_the_same_bits() -> None:
    def draw(seed: Array) -> Any:
        first, rest = jax.random.split(jax.random.key(seed))
        second, third = jax.random.split(rest)
        return jax.random.uniform(first, (5, 7)), jax.random.bits(second, (33,)), jax.random.key_data(third)

    assert_agrees(draw, np.uint32(42))


def test_draws_and_a_convolution_with_no_arguments() -> None:
    def program() -> Array:
        first, second = jax.random.split(jax.random.key(0))
        x, w = jax.random.uniform(first, (1, 3, 9, 9)), jax.random.uniform(second, (4, 3, 3, 3), minval=-1)
        return jax.nn.relu(lax.conv(x, w, (1, 1), "SAME")) * 3

    assert_agrees(program, tolerance=1e-6)


@pytest.mark.parametrize("size", [5, 100, 70_001])
def test_nan_in_argmax_and_sort(size: int) -> None:
    x = normal(size)
    x[[size // 2, size - 1]] = np.nan
    assert jnp.argmax(x) == jnp.argmin(x) == size // 2
    assert np.isnan(jnp.max(x))
    assert_close(jnp.sort(x), np.sort(x))


def test_empty_reductions_and_gathers() -> None:
    def program(empty: Array, full: Array, places: Array) -> Any:
        return empty.sum(0), empty.prod(0), empty.max(0, initial=-5), empty.T @ empty, full[places], empty.any()

    assert_agrees(program, normal(0, 3), normal(4, 3), np.zeros(0, np.int32))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16"])
def test_bitcasts_that_change_the_width(dtype: str) -> None:
    x = np.arange(1, 7, dtype=np.int32) * 0x01020304
    narrow = lax.bitcast_convert_type(x, jnp.dtype(dtype))
    assert_close(narrow, x.view(dtype).reshape(6, -1))
    assert_close(lax.bitcast_convert_type(narrow, jnp.int32), x)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.complex64, jnp.bfloat16, jnp.int4, jnp.uint4, jnp.int2])
def test_host_arrays_with_any_strides(dtype: Any) -> None:
    x = (normal(5, 71, 37) * 3).astype(np.int8).astype(dtype)
    for view in (x, x[::-1, :, ::-2], x.transpose(2, 0, 1), x[2, 3:4], np.broadcast_to(x[0, 0], (9, 37)), x[:0]):
        assert np.asarray(jax.device_put(view)).tolist() == view.tolist()


def test_host_bools_that_are_not_one() -> None:
    flags = jax.device_put(np.array([0, 96, 1, 2], np.uint8).view(bool))
    assert flags.sum() == 3
    assert np.asarray(flags).view(np.uint8).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint8", "uint32"])
def test_division_by_zero_and_shifts_past_the_width(dtype: str) -> None:
    limits = np.iinfo(dtype)
    values = np.array([0, 1, -1, 7, limits.min, limits.max, limits.bits, limits.bits + 1]).astype(dtype)
    operations = (lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
    assert_agrees(lambda a, b: [operation(a, b) for operation in operations], *np.meshgrid(values, values))
