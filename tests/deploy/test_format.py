"""Files that an earlier release wrote, and files that are damaged."""

import os
import platform
import signal

import canter
import jax
import numpy as np
import pytest
import sample
from processes import ROOT, attempt, refusal, succeed

SOFTMAX = ROOT / "examples" / "softmax.mlir"


@pytest.mark.parametrize("cpu", [None, "x86-64-v2" if platform.machine() == "x86_64" else "aarch64"])
def test_a_file_of_version_1_opens_and_runs(cpu):
    model = canter.load(sample.KEPT, cpu=cpu)
    for name, function in sample.PURE.items():
        ours, theirs = model.functions[name](sample.X), sample.expected(function)
        assert jax.tree.structure(ours) == jax.tree.structure(theirs)
        sample.assert_same(ours, theirs)
    model.accumulate(sample.X)
    sample.assert_same(model.accumulate(sample.X), (5 * sample.X, np.int32(2)))
    assert model.double([1, 2]).tolist() == [2, 4]
    assert model.double([1] * 5).tolist() == [2] * 5
    sample.assert_same(canter.load(sample.KEPT_LAPACK, cpu=cpu).f(sample.X), sample.expected(sample.lapack))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_file_of_version_2_opens_and_runs(device):
    model = canter.load(sample.KEPT_LENGTHS, device=device)
    for shape in [(2, 1, 2), (3, 7, 2), (2, 19, 2)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        sample.assert_same(model.f(x), sample.rows_and_mean(x))


def test_a_file_has_the_lowest_version_that_holds_it(path):
    succeed("canter", "compile", SOFTMAX, "-o", path, "--cpu", "native")
    assert (path.read_bytes()[8], sample.KEPT_LENGTHS.read_bytes()[8]) == (1, 2)


def test_every_cut_and_every_changed_byte_is_refused(path):
    succeed("canter", "compile", SOFTMAX, "-o", path, "--cpu", "native")
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(canter.Error, match="cut short" if at else "empty"):
            canter.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(canter.Error, match="damaged"):
            canter.load(path)


def test_damage_deep_in_the_weights_is_refused(path):
    exporter = canter.Exporter()
    weights = exporter.constant("weights", np.arange(2_000_000, dtype=np.float32))
    exporter.function("main", lambda: weights.value[0])
    exporter.save(path, cpus="native")
    with path.open("r+b") as file:
        file.seek(5_000_000)
        file.write(b"\xff\xff")
    assert "damaged: bytes 4194304 to 5242880" in refusal("canter", "run", path)


def test_what_is_not_a_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, reason in [(SOFTMAX, "not a .canter file"), (tmp_path / "x", "No such"), (tmp_path / "pipe", "regular")]:
        with pytest.raises(canter.Error, match=f"{path}: .*{reason}"):
            canter.load(path)


def test_the_same_input_gives_the_same_bytes(tmp_path):
    source = tmp_path / "sample.mlir"
    source.write_text(jax.jit(lambda x: [f(x) for f in sample.PURE.values()]).lower(sample.X).as_text())
    for threads in "13":
        environment = os.environ | {"CANTER_THREADS": threads}
        succeed("canter", "compile", source, "-o", tmp_path / threads, "--cpu", sample.CPUS, env=environment)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


@pytest.mark.parametrize("killed", [False, True])
def test_a_compile_that_cannot_finish_writing_leaves_the_old_file(path, killed):
    """Past the limit on a file's size, a write fails as on a full disk, or SIGXFSZ kills the process."""

    limited = "sh", "-c", f"""trap {"-" if killed else "''"} XFSZ; ulimit -c 0; ulimit -f 2; exec "$@" """, "sh"
    path.write_bytes(b"earlier")
    command = ROOT / "build" / "release" / "bin" / "canter"  # Python would ignore the signal.
    result = attempt(*limited, command, "compile", SOFTMAX, "-o", path, text=True)
    assert result.returncode == (-signal.SIGXFSZ if killed else 1)
    assert killed or f"cannot write {path}: File too large" in result.stderr
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]
