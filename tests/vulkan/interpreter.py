"""Runs JAX functions in tests/cpp/testing/interpreter, which finds races and accesses out of bounds."""

import os
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from reference import assert_close, run_on
from vulkan_layers import BUILT

# One of each kind: subgroups of 16, 32 and 64, with and without matrices, and the least that Vulkan promises.
GPUS = ["portable", "nvidia", "rdna3", "rdna4 wave64", "xe2", "apple"]


def interpret(gpu, function, *arguments, **settings):
    """Returns the results, and the first lines of the shaders' loops, which name their schedules."""
    lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "main.mlir").write_text(lowered.as_text())
        for number, argument in enumerate(jax.tree.leaves(arguments)):
            (folder / f"argument{number}").write_bytes(np.asarray(argument).tobytes())
        environment = os.environ | {"CANTER_DUMP": name} | settings
        run = subprocess.run(
            [BUILT / "interpret", folder, *gpu.split()], env=environment, capture_output=True, text=True
        )
        assert (run.returncode, run.stdout + run.stderr) == (0, "")
        results = [
            np.frombuffer((folder / f"result{number}").read_bytes(), spec.dtype).reshape(spec.shape)
            for number, spec in enumerate(jax.tree.leaves(lowered.out_info))
        ]
        return results, "".join(path.read_text().partition("\n")[0] + "\n" for path in folder.rglob("*.loops.txt"))


def assert_interpreted(gpu, function, *arguments, tolerance=3e-5, **settings):
    """Compares with XLA:CPU, and returns the schedules."""
    results, schedules = interpret(gpu, function, *arguments, **settings)
    for actual, expected in zip(results, run_on("cpu", jax.jit(function), *arguments), strict=True):
        assert_close(actual, expected, tolerance)
    return schedules
