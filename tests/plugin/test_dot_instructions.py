"""Narrow products on each kind of x86 dot instruction. Arm's are in tests/deploy/test_other_cpus.py."""

import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from narrow_products import BFLOATS, CASES, F32, I8, INTEGERS, U8, codes, convolve, dequantise
from reference import assert_agrees, cpus, finish, run_module, start_script

HERE = Path(__file__).parent
FLAGS = set(Path("/proc/cpuinfo").read_text().split())
needs_avx2 = pytest.mark.skipif("x86-64-v3" not in cpus(), reason="needs AVX2")
needs_traps = pytest.mark.skipif(
    "avx2" not in FLAGS or "avx_vnni" in FLAGS, reason="needs AVX2, and no AVX-VNNI or AMX"
)


def fresh(function):
    return lambda *xs: function(*xs)


@pytest.mark.parametrize("name", CASES)
def test_is_exact(name):
    assert_agrees(*CASES[name])


@needs_avx2
@pytest.mark.parametrize(("cpu", "k"), [("x86-64-v3", 2), ("znver4", 4)])
def test_every_product_of_codes_takes_the_instruction(cpu, k, plan, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", cpu)
    for name, (function, *arguments) in INTEGERS.items():
        assert plan(fresh(function), *arguments).k_per_instruction == {k}, name


@needs_avx2
def test_winograds_method_is_exact_in_16_bits(plan, monkeypatch):
    monkeypatch.setenv("CANTER_CPU", "x86-64-v3")

    def layer(x, w, zero):
        return convolve(x.astype(np.int32) - 255, w.astype(np.int32) - zero)

    arguments = codes(U8, 1, 65, 63, 33), codes(I8, 3, 3, 33, 40), codes(I8, 40)
    assert_agrees(fresh(layer), *arguments)
    procedures = plan(fresh(layer), *arguments).procedures
    assert "convolution" not in procedures


@pytest.mark.parametrize(("dtype", "zero"), [(U8, 0), (U8, 131), (I8, -7), (np.int16, 1001), (I8, 0.5)])
@pytest.mark.parametrize("scale", [0.5, 3.7, -2])
def test_requantising_is_exact(dtype, zero, scale):
    def requantise(x, numpy):
        activations = x, numpy.maximum(x, 0), numpy.clip(x, -2.7, 6), numpy.maximum(numpy.minimum(x, 1), 5)
        steps = [numpy.round(it * F32(scale)) + F32(zero) for it in activations]
        return numpy.stack([*steps, *(numpy.clip(it, 2.5, 100.5) for it in steps)])

    x = np.append(np.arange(-300, 300, 0.25, F32), [np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0]).astype(F32)
    limits = np.iinfo(dtype)
    expected = np.clip(np.nan_to_num(requantise(x, np)), limits.min, limits.max).astype(dtype)
    np.testing.assert_array_equal(jax.jit(lambda x: requantise(x, jax.numpy).astype(dtype))(x), expected)


def test_sums_that_could_pass_32_bits_stay_in_floats():
    a, b = np.full((9, 40_000), 255, U8), np.full((40_000, 9), 255, U8)
    product = jax.jit(lambda a, b: a.astype(F32) @ b.astype(F32))(a, b)
    np.testing.assert_allclose(product, 255.0**2 * 40_000, rtol=1e-4)


def test_a_zero_point_of_any_size_stays_in_floats():
    arguments = codes(U8, 16, 32), np.int32(1 << 24), codes(I8, 32, 16)
    assert_agrees(lambda a, zero, b: dequantise(a, zero, 0.5) @ b.astype(F32), *arguments, tolerance=1e-5)


def test_stablehlos_quantised_types():
    x, w = codes(I8, 20, 48), codes(I8, 48, 16)
    column_scales = [2.0 ** -(column % 4 + 4) for column in range(16)]
    [result] = run_module(
        f"""
        !x = tensor<20x48x!quant.uniform<i8:f32, 0.5:-7>>
        !w = tensor<48x16x!quant.uniform<i8:f32:1, {{{", ".join(map(str, column_scales))}}}>>
        !y = tensor<20x16x!quant.uniform<i8:f32, 8.0:20>>
        func.func @main(%a: tensor<20x48xi8>, %b: tensor<48x16xi8>) -> tensor<20x16xi8> {{
          %x = stablehlo.bitcast_convert %a : (tensor<20x48xi8>) -> !x
          %w = stablehlo.bitcast_convert %b : (tensor<48x16xi8>) -> !w
          %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !y
          %c = stablehlo.bitcast_convert %y : (!y) -> tensor<20x16xi8>
          return %c : tensor<20x16xi8>
        }}""",
        x,
        w,
    )
    exact = ((x + 7.0) * 0.5) @ (w * np.array(column_scales))
    np.testing.assert_array_equal(result, np.clip(np.round(exact / 8 + 20), -128, 127))


@pytest.fixture(scope="module")
def on_model(tmp_path_factory):
    library = tmp_path_factory.mktemp("model") / "model.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "instruction_model.c", "-o", library], check=True)

    def start(cpu, names, **environment):
        """A process that checks the cases, and prints those that used each kind of instruction."""
        source = f"""
            import ctypes, sys
            sys.path.append({str(HERE)!r})
            from narrow_products import CASES
            from reference import assert_agrees
            model = ctypes.CDLL({str(library)!r})
            counts = {{kind: ctypes.c_int64.in_dll(model, kind + "_products") for kind in ("tile", "vector")}}
            jax.jit(jnp.negative)(1.0)
            for name in {list(names)!r}:
                for count in counts.values():
                    count.value = 0
                assert_agrees(*CASES[name])
                print(name, *(kind for kind, count in counts.items() if count.value), sep=": ")
        """
        settings = {"JAX_PLATFORMS": "canter,cpu", "CANTER_CACHE_MB": "0", "CANTER_CPU": cpu, **environment}
        return start_script(source, LD_PRELOAD=str(library), **settings)

    return start


@needs_traps
def test_vnni_on_a_model(on_model):
    lines = finish(on_model("x86-64-v3+avxvnni", CASES)).splitlines()
    assert {f"{name}: vector" for name in INTEGERS} <= set(lines)


AMX = "x86-64-v3+avxvnni+amx-int8+amx-bf16"
# These have too few channels to fill a register.
SHORT_RUNS = ["groups, padded by the program", "a dilated input with no zero point", "bf16, with two channels"]


@needs_traps
def test_amx_on_a_model(on_model):
    names = [name for name in INTEGERS | BFLOATS if name not in SHORT_RUNS]
    lines = finish(on_model(AMX, names, CANTER_THREADS="3")).splitlines()
    assert [line.split(": ")[:2] for line in lines] == [[name, "tile"] for name in names]


@needs_traps
@pytest.mark.parametrize(("fault", "reason"), [("sums", "wrong answers"), ("permission", "refuses its registers")])
def test_amx_is_left_with_a_warning_if_it_fails(on_model, fault, reason):
    process = on_model(AMX, ["i8 by i8"], MODEL_FAULT=fault)
    output, errors = process.communicate(timeout=300)
    assert (process.returncode, output) == (0, "i8 by i8: vector\n"), errors
    assert errors.count("not using AMX") == 1
    assert reason in errors
