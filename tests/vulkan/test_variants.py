"""Files with variants for described GPUs, the check of a device's matrices, and tuning."""

import re

import pytest
from command import canter, succeed
from reference import finish, start_script
from vulkan_layers import HAS_MATRICES, disguised

needs_matrices = pytest.mark.skipif(not HAS_MATRICES, reason="./dev test runs this on a driver that has matrices")

PRODUCT = """
func.func @main(%a: tensor<64x64xf16>) -> tensor<64x64xf32> {
  %0 = stablehlo.dot %a, %a : (tensor<64x64xf16>, tensor<64x64xf16>) -> tensor<64x64xf32>
  return %0 : tensor<64x64xf32>
}"""
MULTIPLY = "x = jnp.ones((64, 64), jnp.float16); print(int(jnp.dot(x, x, preferred_element_type=np.float32).min()))"


def run_printing(source, **settings):
    """Its output and its errors."""
    process = start_script("os.dup2(1, 2)\n" + source, JAX_PLATFORMS="canter_vulkan", **settings)
    return finish(process)


def schedules_in(folder):
    return "".join(path.read_text().partition("\n")[0] + "\n" for path in folder.rglob("*.loops.txt"))


def test_a_file_has_a_variant_for_each_gpu(tmp_path):
    names = ["rdna2", "rdna3", "rdna4", "xe", "arc", "xe2", "apple", "nvidia"]
    path = tmp_path / "product.canter"
    succeed("compile", "-", "--target", "vulkan", "--gpu", ",".join(names), "-o", path, stdin=PRODUCT)
    needs = dict(re.findall(r"^  (\w+): needs (.*)", succeed("inspect", path), re.MULTILINE))
    assert list(needs) == ["vulkan", *names]
    assert [name for name in needs if "cooperativeMatrix" in needs[name]] == ["rdna3", "rdna4", "xe2", "nvidia"]
    assert "subgroupSize=16 cooperativeMatrixFloat16=8x16x16" in re.sub(r" (max|loop|shader)\S+", "", needs["xe2"])

    script = f"import canter; print(canter.load({str(path)!r}, device='vulkan').main(np.ones((64, 64), 'f2')).min())"
    assert run_printing(script) == "64.0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target vulkan --gpu rdna9", "there is no GPU called 'rdna9'; there are rdna2, rdna3"),
        ("--target vulkan --gpu arc,arc", "the GPU 'arc' is listed twice"),
        ("--gpu arc", "vulkan is not among the targets"),
    ],
)
def test_wrong_gpus(options, message, tmp_path):
    result = canter("compile", "-", *options.split(), "-o", tmp_path / "file", stdin=PRODUCT)
    assert result.returncode != 0
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.matrices
@needs_matrices
@pytest.mark.parametrize("setting", ["", "CANTER_VULKAN_NO_MATRICES", "TEST_VULKAN_WRONG_MATRICES"])
def test_matrices_are_used_only_if_they_work(setting, tmp_path):
    output = run_printing(MULTIPLY, CANTER_DUMP=str(tmp_path), **disguised(), **({setting: "1"} if setting else {}))
    *warnings, answer = output.splitlines()
    assert answer == "64"
    assert ["they give wrong answers" in line for line in warnings] == [True] * ("WRONG" in setting)
    assert ("matrix_k=8" in schedules_in(tmp_path)) == (setting == "")


def test_tuning_keeps_the_bits_and_remembers_its_winner(tmp_path):
    script = """
import zlib
x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
product = jax.jit(lambda a: (a @ a,) + ((a.sum(),) if os.environ.get("OTHER") else ()))(x)[0]
print(zlib.crc32(np.asarray(product).tobytes()))
"""
    cache = {"CANTER_CACHE_DIR": str(tmp_path), "CANTER_CACHE_MB": "100"}

    def winners():
        return [path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file() and b"tuned" in path.read_bytes()]

    usual = run_printing(script, **cache)
    assert winners() == []
    assert run_printing(script, CANTER_TUNE="1", **cache) == usual
    first = winners()
    assert len(first) == 1
    # Another program with the same kernel does not time it again.
    assert run_printing(script, CANTER_TUNE="1", OTHER="1", **cache) == usual
    assert winners() == first
