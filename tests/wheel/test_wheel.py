"""What an installed wheel must do on any system. `./dev test-wheel` and the GitHub workflow run it.

The tests of the Vulkan device are skipped where there is none, unless TEST_VULKAN is set.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SOFTMAX = ROOT / "examples" / "softmax.mlir"
HAS_LLVM = sys.platform == "linux"
X = np.arange(8, dtype=np.float32).reshape(2, 4)
sys.path.insert(0, str(ROOT / "tests" / "deploy"))


def python(script, *arguments, **settings):
    command = [sys.executable, "-X", "utf8", "-c", script, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, encoding="utf-8", input="")


def canter_command(*arguments, **settings):
    return python("import sys; from canter._command import main; sys.exit(main())", *arguments, **settings)


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(params=["cpu", "vulkan"])
def device(request):
    """One that can be compiled for."""
    if request.param == "cpu" and not HAS_LLVM:
        pytest.skip("this build has no LLVM")
    if request.param == "vulkan" and not os.environ.get("TEST_VULKAN"):
        devices = output_of(canter_command("devices"))
        if "vulkan:0" not in devices:
            pytest.skip(devices)
    return request.param


@pytest.fixture
def folder(tmp_path):
    """One whose name no single code page holds."""
    (folder := tmp_path / "Ωμέγα 模型 🐎").mkdir()
    return folder


def test_the_command_compiles_and_runs(device, folder):
    source, program, x, y = (folder / name for name in ("é.mlir", "é.canter", "é.npy", "ü.npy"))
    source.write_bytes(SOFTMAX.read_bytes())
    np.save(x, X)
    for _ in range(2):  # The second replaces the first.
        output_of(canter_command("compile", source, "--target", device, "-o", program))
    for file in (source, program):
        output_of(canter_command("run", file, "--device", device, "-i", x, "-o", y))
        np.testing.assert_allclose(np.load(y), np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-5)
    assert set(folder.iterdir()) == {source, program, x, y}


TRAIN = """
import jax, jax.numpy as jnp, numpy as np

def loss(weights, x, y):
    return jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - y) ** 2)

@jax.jit
def step(weights, x, y):
    value, gradients = jax.value_and_grad(loss)(weights, x, y)
    return value, [weight - 0.05 * gradient for weight, gradient in zip(weights, gradients)]

random = np.random.default_rng(0)
x, y, *weights = (random.normal(0, 0.5, shape).astype(np.float32) for shape in [(64, 16), (64, 4), (16, 32), (32, 4)])
for _ in range(10):
    value, weights = step(weights, x, y)
    print(value.device.platform, value)
"""


def test_jax_trains_and_caches(device, folder):
    def losses(name):
        lines = output_of(python(TRAIN, JAX_PLATFORMS=name, CANTER_CACHE_DIR=str(folder))).splitlines()
        assert {line.split()[0] for line in lines} == {name}
        return [float(line.split()[1]) for line in lines]

    ours = losses({"cpu": "canter", "vulkan": "canter_vulkan"}[device])
    np.testing.assert_allclose(ours, losses("cpu"), rtol=1e-4)
    assert ours[-1] < ours[0] / 2
    assert list(folder.glob("*.canter-program"))


def test_jax_keeps_its_default():
    assert output_of(python("import jax; print(jax.default_backend())", JAX_PLATFORMS="")).strip() == "cpu"


def test_weights_beside_the_program_are_replaced(device, folder):
    import canter

    for scale in (2, 3):
        exporter = canter.Exporter()
        weight = exporter.constant("weight", scale * X)
        exporter.function("f", lambda x, weight=weight: x + weight.value, X)
        exporter.save(folder / "é.canter", targets=device, weights=folder / "ü.safetensors")
        np.testing.assert_array_equal(canter.load(folder / "é.canter", device=device).f(X), (scale + 1) * X)
    assert len(list(folder.iterdir())) == 2


def test_a_file_of_format_1_runs_where_its_code_can(folder):
    import canter
    import sample

    if sys.platform != "linux" and platform.machine().lower() == "arm64":
        with pytest.raises(canter.Error, match="only for linux, since it may use the register x18"):
            canter.load(sample.KEPT)
        return
    model = canter.load(sample.KEPT)
    for name, function in sample.PURE.items():
        sample.assert_same(model.functions[name](sample.X), sample.expected(function))
    model.state.save(folder / "é.safetensors")
    model.accumulate(sample.X)
    model.state.restore(folder / "é.safetensors")
    sample.assert_same(model.accumulate(sample.X), (3 * sample.X, np.int32(1)))


@pytest.mark.skipif(HAS_LLVM, reason="this build has LLVM")
def test_compiling_for_the_cpu_says_what_to_do():
    result = canter_command("run", SOFTMAX, "-i", "2x4xf32=1")
    assert result.returncode == 1
    assert "has no LLVM, so it cannot compile for the CPU. Use the Vulkan device" in result.stderr
    assert "has no LLVM" in python(TRAIN, JAX_PLATFORMS="canter").stderr
