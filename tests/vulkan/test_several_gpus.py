"""Each GPU is a JAX device. Two instances of one driver stand in for two GPUs."""

import json
import shutil
from pathlib import Path

import pytest
from reference import run_script


@pytest.fixture
def two_gpus(tmp_path):
    manifests = sorted(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not manifests:
        pytest.skip("lavapipe is not installed")
    manifest = json.loads(manifests[0].read_text())
    # The loader takes each library once, so the second device needs a copy.
    name = manifest["ICD"]["library_path"]
    library = name if Path(name).is_absolute() else next(Path("/usr/lib").rglob(name))
    manifest["ICD"]["library_path"] = str(shutil.copy(library, tmp_path))
    (tmp_path / "second.json").write_text(json.dumps(manifest))
    return {"JAX_PLATFORMS": "canter_vulkan", "VK_ICD_FILENAMES": f"{manifests[0]}:{tmp_path / 'second.json'}"}


def test_arrays_move_between_gpus_and_programs_span_them(two_gpus):
    script = """
        first, second = jax.devices()
        x = jax.device_put(np.arange(8.0, dtype=np.float32), first)
        y = jnp.square(jax.device_put(x, second))
        assert y.devices() == {second} and y.tolist() == [i * i for i in range(8)]
        assert jax.pmap(lambda x: lax.psum(x, "i"), "i")(np.array([[1, 2], [30, 40]])).tolist() == [[31, 42]] * 2

        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("rows",)), jax.P("rows"))
        a = np.arange(64 * 32, dtype=np.float32).reshape(64, 32) % 7
        assert (jax.jit(lambda a: a.T @ a)(jax.device_put(a, sharding)) == a.T @ a).all()
        print(len(jax.devices()))
    """
    assert run_script(script, **two_gpus) == "2"


def test_one_gpu_can_be_chosen(two_gpus):
    script = "print(len(jax.devices()), jnp.arange(4).sum())"
    assert run_script(script, CANTER_VULKAN_DEVICE="1", **two_gpus) == "1 6"
