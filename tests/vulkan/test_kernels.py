"""Each GPU schedule, against XLA:CPU."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cliffs import LINEAR, PAIRS, SMALL_TRIPS
from command import succeed
from jax import lax
from long_sums import LONG_SUMS, assert_does_not_drift, assert_running_totals_keep_special_values
from quantised import SPELLINGS
from ragged import RAGGED
from reference import assert_agrees, normal
from test_schedules import CASES, attend, integers


def agrees(function, *arguments, tolerance=3e-5):
    assert_agrees(function, *arguments, tolerance=tolerance, platform="canter_vulkan")


def test_the_validation_layer_is_there():
    jax.devices()
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert "khronos_validation" in maps.read()


@pytest.mark.parametrize("name", CASES)
def test_the_cpus_cases(name):
    agrees(*CASES[name])


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_do_not_drift(name):
    assert_does_not_drift(name)


def test_running_totals_keep_special_values():
    assert_running_totals_keep_special_values()


@pytest.mark.parametrize("name", SMALL_TRIPS | LINEAR | PAIRS)
def test_programs_beside_cliffs(name):
    agrees(*(SMALL_TRIPS | LINEAR | PAIRS)[name](1200))


def test_rounding_f64():
    x = np.array([-0.2, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0**30 + 0.5, -(2.0**40) - 0.75, 2.0**52 + 1, np.inf, np.nan, -0.0])
    with jax.enable_x64(True):
        for name in ("floor", "ceil", "rint", "trunc"):
            actual, expected = np.asarray(getattr(jnp, name)(x)), getattr(np, name)(x)
            np.testing.assert_array_equal(actual, expected)
            np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("name", SPELLINGS)
def test_quantised_weights(name, rows):
    agrees(SPELLINGS[name].multiply, normal(rows, 192), SPELLINGS[name].make(192, 1024))


@pytest.mark.parametrize("name", RAGGED)
def test_ragged_products(name):
    agrees(*RAGGED[name], tolerance=0)


def test_the_profiler_shows_each_shader_once(tmp_path):
    function, x = jax.jit(jnp.tanh), jnp.asarray(normal(1000))
    with jax.profiler.trace(tmp_path):
        function(x).block_until_ready()
    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    events = [dict(event.stats) for plane in profile.planes for line in plane.lines for event in line.events]
    assert [__file__ in stats["source"] for stats in events if "source" in stats] == [True]


def first_and_last(x):
    """An associative combiner that does not commute."""
    keep = lambda a, b: (jnp.where(a[0] == 0, b[0], a[0]), jnp.where(b[1] == 0, a[1], b[1]))  # noqa: E731
    return lax.reduce((x, x), (0, 0), keep, (1,))


# Each of these would take one invocation more than the 65,535 trips that lavapipe allows.
LONG = {
    "sum": (lambda x: x.sum(), integers(-9, 9, 3_000_001)),
    "columns": (lambda x: x.max(0), integers(0, 250, 70_001, 3, dtype=np.uint8)),
    "product": (lambda a, b: a.T @ b, integers(-9, 9, 70_001, 33), integers(-9, 9, 70_001, 35)),
    "ordered reduction": (first_and_last, integers(0, 1000, 2, 200_003)),
    "scan, by a formula": (lambda x: lax.cumlogsumexp(x, reverse=True), normal(100_003)),
    "scan": (lambda x: (x.cumsum(), lax.cummax(x, reverse=True)), integers(-9, 9, 200_003)),
    "one place": (lambda x, i: jnp.zeros(70_000, int).at[i].add(x), integers(0, 9, 100_003), integers(5, 7, 100_003)),
    "last update wins": (lambda i: jnp.zeros(99, int).at[i].set(jnp.arange(len(i))), integers(0, 120, 70_001)),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x), lax.top_k(x, 5)[1]), integers(0, 999, 70_001)),
}


@pytest.mark.parametrize("name", LONG)
def test_long_work(name):
    agrees(*LONG[name])


@pytest.mark.parametrize("length", [1, 2, 7, 60, 67, 1024, 1001, 2 * 509])
def test_fft(length):
    x = normal(3, length)
    agrees(lambda x: (jnp.fft.fft(x), jnp.fft.ifft(x + 1j), jnp.fft.irfft2(jnp.fft.rfft2(x) * 1j, x.shape)), x)


def test_long_attention_keeps_only_a_tile_of_scores():
    q, k, v = (normal(2048, 8, 4, seed=seed) for seed in range(3))
    assert jax.jit(attend).lower(q, k, v).compile().memory_analysis().temp_size_in_bytes < 8 * 2048 * 2048 * 4 / 3
    agrees(attend, q, k, v)


def test_a_widened_integer_compares_with_a_constant():
    with jax.enable_x64(True):
        agrees(lambda x: (x.astype(np.int64) < 1, x.astype(np.int64) >= 1), np.arange(-2, 4, dtype=np.int32))


def test_sorting_complex_values():
    agrees(jnp.sort, normal(3, 50, dtype=np.complex64), tolerance=0)


def test_control_flow_that_the_host_decides():
    def collatz(n):
        step = lambda s: (lax.cond(s[0] % 2 == 0, lambda: s[0] // 2, lambda: 3 * s[0] + 1), s[1] + 1)  # noqa: E731
        return lax.while_loop(lambda s: s[0] != 1, step, (n, 0))

    agrees(collatz, np.int32(27))


def test_host_routines_between_kernels():
    agrees(lambda a: jnp.linalg.solve(a @ a.T + 20 * jnp.eye(20), jnp.sin(a)) * 2, normal(20, 20))


def test_an_array_beyond_the_storage_buffer_range():
    x = jnp.arange(50_000_000, dtype=jnp.int32)
    assert x[np.array([7, 49_999_999])].tolist() == [7, 49_999_999]


def test_scatter_adds_in_the_cpus_order():
    agrees(lambda x, i: jnp.zeros((300, 5)).at[i].add(x), normal(3000, 5), integers(0, 300, 3000), tolerance=0)


WIDE = np.concatenate([np.geomspace(1e-30, 1e38, 300), np.linspace(0.01, 40, 700)])
FUNCTIONS = {
    **dict.fromkeys(("sin", "cos", "log", "cbrt"), (4, WIDE)),
    "tan": (6, WIDE),
    "exp": (3, np.linspace(-80, 80, 999)),
    "tanh": (4, WIDE),
    "arctan": (4, WIDE),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementary_functions(name, dtype):
    units, points = FUNCTIONS[name]
    if dtype == np.float64 and points is WIDE:
        points = np.concatenate([points, np.geomspace(1e38, 1e300, 300)])
    x = (points if name == "log" else np.concatenate([points, -points])).astype(dtype)
    with jax.enable_x64(True):
        actual = np.asarray(getattr(jnp, name)(x))
    np.testing.assert_array_max_ulp(actual, getattr(np, name)(x.astype(np.longdouble)).astype(dtype), units)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_remainders_and_erf(dtype):
    from scipy.special import erf

    special = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, np.inf, -np.inf, np.nan]
    x, y = (
        grid.ravel().astype(dtype)
        for grid in np.meshgrid([*special, *np.geomspace(1e-3, 1e3, 40)], [*special, -7.3, 9.9])
    )
    with jax.enable_x64(True), np.errstate(all="ignore"):
        np.testing.assert_array_max_ulp(np.asarray(lax.pow(x, y)), np.power(x, y), 4)
        np.testing.assert_array_equal(lax.rem(x * dtype(1e20), y), np.fmod(x * dtype(1e20), y))
        np.testing.assert_array_max_ulp(np.asarray(lax.erf(x)), erf(x), 6)


def test_special_functions_of_f32(tmp_path):
    """As text, since JAX expands these itself unless it exports them."""
    from scipy import special

    def results(name, reference, points):
        x = np.float32(points)
        np.save(tmp_path / "x.npy", x)
        tensor = f"tensor<{len(x)}xf32>"
        body = f"%y = chlo.{name} %x : {tensor} -> {tensor}\n return %y : {tensor}"
        files = f"--input={tmp_path}/x.npy", f"--output={tmp_path}/y.npy"
        succeed("run", "-", "--device=vulkan", *files, stdin=f"func.func @main(%x: {tensor}) -> {tensor} {{ {body} }}")
        return np.load(tmp_path / "y.npy"), np.float32(reference(x.astype(float)))

    np.testing.assert_array_max_ulp(*results("erfc", special.erfc, [*np.linspace(-5, 9, 5000), np.inf, np.nan]), 6)
    unit = [*np.linspace(-1, 1, 999), *(1 - np.geomspace(2**-24, 1, 999)), 1e-20, 2, np.nan]
    np.testing.assert_array_max_ulp(*results("erf_inv", special.erfinv, unit), 6)
    for name, reference in (("lgamma", special.gammaln), ("digamma", special.digamma)):
        np.testing.assert_allclose(*results(name, reference, np.geomspace(1e-3, 1e6, 999)), rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_constant_zero_keeps_nans_and_signs(dtype, zero):
    def forms(x):
        return [x * zero, zero * x, x / zero, zero / x]

    x = np.array([0, -0.0, 3, -2, np.inf, -np.inf, np.nan], dtype)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        actual, expected = np.array(jax.jit(forms)(x)), np.array(forms(x))
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def test_every_shader_is_valid_spirv(tmp_path, monkeypatch):
    monkeypatch.setenv("CANTER_DUMP", str(tmp_path))
    for function, *arguments in (*CASES.values(), *LONG.values()):
        jax.jit(lambda *xs, function=function: function(*xs)).lower(*arguments).compile()
    shaders = list(tmp_path.rglob("*.spv"))
    assert len(shaders) > 100
    for shader in shaders:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", shader], check=True)
