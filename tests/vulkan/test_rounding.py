"""Functions and conversions that a GPU works out without f64, against exact references."""

import ml_dtypes
import numpy as np
import pytest
from command import succeed
from interpreter import interpret
from vulkan_layers import disguised


@pytest.fixture(autouse=True)
def without_f64(monkeypatch):
    for name, value in disguised("apple").items():
        monkeypatch.setenv(name, value)


def run(body, x, types, device, folder):
    """`body` makes %y from %x, whose types are !y and !x."""
    np.save(folder / "x.npy", x)
    aliases = "".join(f"!{name} = tensor<{len(x)}x{element}>\n" for name, element in types.items())
    text = f"{aliases}func.func @main(%x: !x) -> !y {{ {body}\n return %y : !y }}"
    succeed("run", "-", f"--device={device}", f"--input={folder}/x.npy", f"--output={folder}/y.npy", stdin=text)
    return np.load(folder / "y.npy")


@pytest.mark.parametrize(("name", "reference"), [("asin", np.arcsin), ("acos", np.arccos)])
def test_complex_arcs(name, reference, tmp_path):
    random, count = np.random.default_rng(0), 20_000
    signs = random.choice([-1, 1], count)
    parts = [
        3 * random.normal(size=count),
        signs * 10 ** random.uniform(-14, 14, count),
        np.tile([1, 0], count // 2) + signs * 10 ** random.uniform(-8, 0, count),  # Near a branch point.
        [part for x in (0.0, -0.0, 0.5, 1, -1, 2, -2, 1e30, np.inf) for y in (0.0, -0.0, 1e25) for part in (x, y)],
    ]
    z = np.concatenate(parts).astype(np.float32).view(np.complex64)
    types = dict.fromkeys("xy", "complex<f32>")
    actual = run(f"%y = chlo.{name} %x : !x -> !y", z, types, "vulkan", tmp_path)
    expected = reference(z.astype(np.complex128)).astype(np.complex64)
    np.testing.assert_array_max_ulp(actual.real, expected.real, 2)
    np.testing.assert_array_max_ulp(actual.imag, expected.imag, 4)
    np.testing.assert_array_equal(np.signbit(actual.view(np.float32)), np.signbit(expected.view(np.float32)))


def nearest(value, digits):
    """The integer with `digits` significant bits that is nearest to `value`, with ties to even."""
    unit = 1 << max(abs(value).bit_length() - digits, 0)
    quotient, remainder = divmod(value, unit)
    return (quotient + (2 * remainder + quotient % 2 > unit)) * unit


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize(("source", "integer"), [("i64", np.int64), ("ui64", np.uint64)])
@pytest.mark.parametrize(
    ("target", "dtype"), [("bf16", ml_dtypes.bfloat16), ("f16", np.float16), ("f8E5M2", ml_dtypes.float8_e5m2)]
)
def test_64_bit_integers_round_once_to_narrow_floats(source, integer, target, dtype, device, tmp_path):
    digits, limits = ml_dtypes.finfo(dtype).nmant + 1, np.iinfo(integer)
    ties = [((1 << digits) + odd) << shift for odd in (-1, 0, 1, 3) for shift in range(64)]
    nudges = [0, *(sign << bit for sign in (1, -1) for bit in (0, 7, 8, 15, 16, 31, 32))]
    values = {0, limits.min, limits.max} | {sign * tie + nudge for sign in (1, -1) for tie in ties for nudge in nudges}
    values = sorted(value for value in values if limits.min <= value <= limits.max)
    body = "%n = stablehlo.convert %x : (!x) -> !n\n %y = stablehlo.convert %n : (!n) -> !y"
    actual = run(body, np.array(values, integer), {"x": source, "n": target, "y": "f32"}, device, tmp_path)
    with np.errstate(over="ignore"):
        expected = np.float32([float(nearest(value, digits)) for value in values]).astype(dtype)
    np.testing.assert_array_equal(actual, expected.astype(np.float32))


def test_apples_multiply_adds_give_the_bits_of_sums_and_products():
    def function(x, y):
        return x + y, x - y, x * y

    values = np.array([0, -0.0, 1, -1, 0.1, -1 / 3, 1e-9, 16777217, 1e18], np.float32)
    x, y = np.meshgrid(values, values)
    results, _ = interpret("apple", function, x, y)
    for actual, expected in zip(results, function(x, y), strict=True):
        np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32))
