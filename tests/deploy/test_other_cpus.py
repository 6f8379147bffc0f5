"""Files compiled here, run from C on other CPUs under qemu-user. ./dev test installs it and the cross compiler."""

import fcntl
import os
import platform
import re
import shutil
import subprocess

import canter
import jax
import numpy as np
import pytest
import sample
from narrow_products import BFLOATS, INTEGERS, whole_activations
from processes import ROOT, attempt, succeed

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-g++"])),
    reason="needs x86-64, with qemu-user and g++-aarch64-linux-gnu",
)


def build_caller(compiler, build, folder):
    link = f"-L{build}", f"-Wl,-rpath,{build}", "-lcanter_runtime"
    succeed(compiler, f"-I{ROOT}/include", ROOT / "tests" / "deploy" / "call.c", "-o", folder / "call", *link)
    return folder / "call"


def check_sample(command, path):
    references = {name: sample.expected(function) for name, function in sample.PURE.items()}
    for name, expected in {**references, "accumulate": (3 * sample.X, np.int32(1))}.items():
        result = attempt(*command, path, name, input=sample.X.tobytes())
        assert result.returncode == 0, result.stderr
        found, offset = [], 0
        for leaf in jax.tree.leaves(expected):
            found.append(np.frombuffer(result.stdout, leaf.dtype, leaf.size, offset).reshape(leaf.shape))
            offset += leaf.nbytes
        sample.assert_same(found, expected)


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    """The command that calls a function on a CPU, as qemu names it."""
    build = ROOT / "build" / "aarch64"
    options = "--toolchain", ROOT / "cmake" / "aarch64.cmake", "-DCANTER_COMPILER=OFF", "-DCMAKE_CXX_FLAGS=-O1"
    with build.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another worker may be building it.
        succeed("cmake", "-S", ROOT, "-B", build, "-GNinja", *options, env=os.environ | {"LDFLAGS": ""})
        succeed("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))
    caller = build_caller("aarch64-linux-gnu-gcc", build, tmp_path_factory.mktemp("arm"))
    return lambda cpu: ("qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", caller)


def test_aarch64_with_a_cross_built_runtime(path, on_arm):
    command = on_arm("cortex-a53")
    exporter = sample.make_exporter()
    exporter.save(path, cpus="neoverse-v1,aarch64")
    check_sample(command, path)
    check_sample(command, sample.KEPT)

    exporter.save(path, cpus="neoverse-v1,x86-64-v2")
    refused = attempt(*command, path, "dense", text=True).stderr
    assert "neoverse-v1: this CPU lacks bf16" in refused
    assert "x86-64-v2: it is for x86-64, and this is aarch64" in refused
    assert "LAPACK is missing: install" in attempt(*command, sample.KEPT_LAPACK, "f", text=True).stderr


@pytest.mark.parametrize(
    ("cpu", "emulated", "instructions"),
    [
        ("neoverse-n1", "cortex-a76", {"sdot", "udot"}),
        ("neoverse-v1", "max,sve=off", {"smmla", "ummla", "usmmla", "usdot", "bfmmla"}),
        ("aarch64+bf16+noi8mm", "max,sve=off", {"bfmmla", "bfdot"}),
    ],
)
def test_arms_dot_instructions(cpu, emulated, instructions, path, on_arm, monkeypatch):
    cases = BFLOATS if "bfdot" in instructions else INTEGERS | BFLOATS | whole_activations()
    exporter = canter.Exporter()
    for number, (function, *arguments) in enumerate(cases.values()):
        exporter.function(f"f{number}", function, *arguments)
    monkeypatch.setenv("CANTER_DUMP", str(path.parent / "dump"))
    monkeypatch.setenv("CANTER_INT8_ACTIVATIONS", "1")
    exporter.save(path, cpus=cpu)
    for number, (name, (function, *arguments)) in enumerate(cases.items()):
        result = attempt(*on_arm(emulated), path, f"f{number}", input=b"".join(x.tobytes() for x in arguments))
        assert result.returncode == 0, (name, result.stderr)
        with jax.default_device(jax.devices("cpu")[0]):
            expected = np.asarray(jax.jit(function)(*arguments))
        np.testing.assert_array_equal(np.frombuffer(result.stdout, expected.dtype), expected.ravel(), name)
    code = path.with_name("code.bin")
    code.write_bytes(b"".join(file.read_bytes().ljust(1 << 14, b"\0") for file in path.parent.glob("dump/*/*.bin")))
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-D", "-bbinary", "-maarch64", code], text=True)
    assert instructions <= set(listing.split())
    assert not re.search(r"\t(add|mov)\tx18, x", listing)  # macOS keeps it for itself.


def test_x86_without_avx(path):
    build = ROOT / "build" / "release"
    caller = build_caller("cc", build, path.parent)
    exporter = sample.make_exporter()
    exporter.save(path)
    check_sample(("qemu-x86_64", "-cpu", "Nehalem", caller), path)

    exporter.save(path, cpus="x86-64-v3")
    refused = attempt("qemu-x86_64", "-cpu", "Nehalem", caller, path, "dense", text=True)
    assert refused.returncode == 1
    assert "x86-64-v3: this CPU lacks avx, avx2" in refused.stderr
