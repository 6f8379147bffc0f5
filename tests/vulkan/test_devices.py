"""Other devices, which a layer makes the real one stand in for, and everything that can go wrong with one."""

import os
import re
from pathlib import Path

import pytest
from command import SHARED, canter, needs_shared
from reference import run_script
from test_conformance import ROUNDED_DIFFERENTLY
from vulkan_layers import disguised

RESULTS = {
    "VK_ERROR_OUT_OF_DEVICE_MEMORY": -2,
    "VK_ERROR_INITIALIZATION_FAILED": -3,
    "VK_ERROR_DEVICE_LOST": -4,
    "VK_ERROR_UNKNOWN": -13,
}
SOFTMAX = Path(__file__).parents[2] / "examples" / "softmax.mlir"


def check_sample(every, first, monkeypatch, **settings):
    """The failures among every so-manyth file of testdata, less the known ones."""
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    files = sorted((SHARED / "testdata").glob("*.mlir"))[first::every]
    output = canter("check", "--device", "vulkan", *files).stdout
    assert "Validation" not in output
    failures = re.findall(r"^FAIL (.*)", output, re.MULTILINE)
    assert output.endswith(f"{len(files) - len(failures)} passed, {len(failures)} failed\n")
    return [line for line in failures if Path(line.split(":")[0]).stem not in ROUNDED_DIFFERENTLY]


@needs_shared
@pytest.mark.parametrize("size", [4, 8, 16])
def test_subgroup_sizes(size, monkeypatch):
    assert check_sample(24, size, monkeypatch, LP_NATIVE_VECTOR_WIDTH=str(32 * size)) == []


@pytest.mark.parametrize("size", [4, 16])
def test_sums_across_subgroups(size):
    script = """
        x = np.arange(7 * 4099).reshape(7, -1) % 101
        print((jnp.asarray(x).sum(1) == x.sum(1)).all(), (jnp.asarray(x, float) @ x[0] == x @ x[0]).all())
    """
    assert run_script(script, JAX_PLATFORMS="canter_vulkan", LP_NATIVE_VECTOR_WIDTH=str(32 * size)) == "True True"


@needs_shared
@pytest.mark.parametrize(("profile", "first"), [("apple", 1), ("intel", 2), ("amd", 3), ("least", 5)])
def test_profiles(profile, first, monkeypatch):
    """A program may fail only for a type that it has and the device lacks."""
    lacks = {"amd": {}, "least": {"shaderFloat64": "f64", "shaderInt64": "i64"}}.get(profile, {"shaderFloat64": "f64"})
    for line in check_sample(24, first, monkeypatch, **disguised(profile)):
        text = Path(line.split(":")[0]).read_text()
        assert any(feature in line and dtype in text for feature, dtype in lacks.items()), line


def test_a_device_without_f64_names_the_line_and_runs_f32():
    script = """
        import scipy.special
        x = np.linspace(-0.9, 0.9, 50, dtype=np.float32)
        np.testing.assert_allclose(jax.scipy.special.erfinv(x), scipy.special.erfinv(x), rtol=1e-5)
        np.testing.assert_allclose(jax.scipy.special.erfc(5 * x), scipy.special.erfc(5 * x), rtol=1e-5)
        np.testing.assert_allclose(jnp.sqrt(x + 1j) / (x - 2j), np.sqrt(x + 1j) / (x - 2j), rtol=1e-5)
        assert jnp.arange(3).astype(jnp.bfloat16).tolist() == [0, 1, 2]
        jax.config.update("jax_enable_x64", True)
        try:
            jnp.tanh(x.astype(np.float64))
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    message = run_script(script, JAX_PLATFORMS="canter_vulkan", **disguised("apple"))
    assert re.search(r"UNIMPLEMENTED: <string>:\d+:\d+: tanh: f64 needs shaderFloat64", message), message


def refusal(monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert canter("run", SOFTMAX, "--input=2x4xf32=1").returncode == 0
    result = canter("run", SOFTMAX, "--input=2x4xf32=1", "--device", "vulkan")
    assert result.returncode == 1
    return result.stderr


def test_no_loader(tmp_path, monkeypatch):
    for name in ("libvulkan.so.1", "libvulkan.so"):
        (tmp_path / name).write_text("not a library")
    assert re.search(
        "loader.*VK_ERROR_INITIALIZATION_FAILED.*install", refusal(monkeypatch, LD_LIBRARY_PATH=str(tmp_path))
    )


def test_no_driver(monkeypatch):
    assert re.search("VK_ERROR_INCOMPATIBLE_DRIVER; install", refusal(monkeypatch, VK_ICD_FILENAMES=os.devnull))


def test_a_driver_that_is_too_old(monkeypatch):
    assert re.search(
        "lacks bufferDeviceAddress.*VK_ERROR_FEATURE_NOT_PRESENT", refusal(monkeypatch, **disguised("old"))
    )


def test_a_device_that_does_not_open(monkeypatch):
    message = refusal(monkeypatch, **disguised(), TEST_VULKAN_FAIL="vkCreateDevice:-3")
    assert "vkCreateDevice gave VK_ERROR_INITIALIZATION_FAILED; run vulkaninfo" in message


@pytest.mark.parametrize(
    ("function", "result", "advice", "recovers"),
    [
        ("vkAllocateMemory", "VK_ERROR_OUT_OF_DEVICE_MEMORY", "use smaller arrays", True),
        ("vkCreateComputePipelines", "VK_ERROR_UNKNOWN", "update the driver", True),
        ("vkQueueSubmit", "VK_ERROR_DEVICE_LOST", "Restart the process", False),
        ("vkWaitSemaphores", "VK_ERROR_DEVICE_LOST", "Restart the process", False),
    ],
)
def test_a_failure_is_an_error_and_the_cpu_goes_on(function, result, advice, recovers):
    script = f"""
        def attempt():
            try:
                return int(jnp.ones(10_000_000, int).sum())
            except jax.errors.JaxRuntimeError as error:
                return str(error).replace("\\n", " ")

        assert jnp.arange(4).sum() == 6
        os.environ["TEST_VULKAN_FAIL"] = "{function}:{RESULTS[result]}"
        print(attempt())
        del os.environ["TEST_VULKAN_FAIL"]
        print(attempt())
        with jax.default_device(jax.devices("canter")[0]):
            print(attempt())
    """
    settings = disguised() | {"VK_INSTANCE_LAYERS": "VK_LAYER_CANTER_test"}
    failed, again, on_cpu = run_script(script, JAX_PLATFORMS="canter_vulkan,canter", **settings).splitlines()
    assert re.search(f"{function}.* gave {result}; .*{advice}", failed), failed
    assert again == "10000000" if recovers else result in again
    assert on_cpu == "10000000"


def test_an_array_larger_than_the_device_allows():
    script = """
        try:
            jnp.zeros(300_000_000)
        except jax.errors.JaxRuntimeError as error:
            print(error)
    """
    message = run_script(script, JAX_PLATFORMS="canter_vulkan", **disguised("least"))
    assert re.search(
        "RESOURCE_EXHAUSTED: asking for 1200000000 bytes.*1073741824.*VK_ERROR_OUT_OF_DEVICE_MEMORY", message
    )


def test_temporaries_larger_than_the_device_allows_at_once():
    script = """
        def ends(x):
            rows = lax.optimization_barrier([(x + i) * jnp.ones(48_000_000, int) for i in range(6)])
            return jnp.stack([row[x] + row[-x] for row in rows])

        compiled = jax.jit(ends).lower(1).compile()
        print(compiled.memory_analysis().temp_size_in_bytes > 2**30, compiled(1))
    """
    assert run_script(script, JAX_PLATFORMS="canter_vulkan", **disguised("least")) == "True [ 2  4  6  8 10 12]"


def test_transfers_to_a_discrete_gpu_are_staged():
    script = """
        x = np.arange(5_000_000, dtype=np.int32)
        arrays = [jax.device_put(x[:size]) + 1 for size in (3, 70_000, len(x))]
        print([bool((np.asarray(array) == x[: len(array)] + 1).all()) for array in arrays])
    """
    assert run_script(script, JAX_PLATFORMS="canter_vulkan", **disguised("amd")) == "[True, True, True]"


def test_the_drivers_code_is_kept_for_each_shader(tmp_path):
    """Together they are more than one entry of the disk cache may hold."""
    script = "[jax.jit(f)(np.float32(1)).block_until_ready() for f in (jnp.exp, jnp.log, jnp.tanh)]"
    cache = {"CANTER_CACHE_DIR": str(tmp_path), "CANTER_CACHE_MB": "16", "TEST_VULKAN_CODE_BYTES": "600000"}
    first, second = (run_script(script, JAX_PLATFORMS="canter_vulkan", **cache, **disguised()) for _ in range(2))
    assert first == ""
    assert second.splitlines() == ["a pipeline cache of 600000 bytes"] * 3
