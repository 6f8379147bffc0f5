"""Comparing Canter with XLA:CPU, and running scripts in processes of their own."""

import os
import platform
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np


def normal(*shape: int, dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def cpus() -> list[str]:
    """The values of CANTER_CPU whose code runs here."""
    flags = set(Path("/proc/cpuinfo").read_text().split()) if platform.machine() == "x86_64" else set()
    return [""] + [name for name, flag in (("x86-64-v2", "sse4_2"), ("x86-64-v3", "avx2")) if flag in flags]


def run_on(name: str, function: Callable[..., Any], *arguments: Any) -> list[np.ndarray]:
    with jax.default_device(jax.devices(name)[0]):
        leaves = jax.tree.leaves(function(*arguments))
    assert {device.platform for leaf in leaves if isinstance(leaf, jax.Array) for device in leaf.devices()} == {name}
    return [np.asarray(leaf) for leaf in leaves]


def assert_close(actual: Any, expected: Any, tolerance: float = 0) -> None:
    """Each element may be off by `tolerance` of its own magnitude, plus that of the mean finite one, for cancellation.

    None may be off by more than `tolerance` of the largest.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(actual, expected)
        return
    actual, expected = actual.astype(np.complex128), expected.astype(np.complex128)
    magnitudes = np.abs(expected[np.isfinite(expected)])
    mean = magnitudes.mean() if magnitudes.size else 0
    allowed = tolerance * np.minimum(np.nan_to_num(np.abs(expected)) + mean, magnitudes.max(initial=0))
    is_close = np.isclose(actual, expected, rtol=0, atol=allowed, equal_nan=True)
    np.testing.assert_array_equal(actual[~is_close], expected[~is_close], f"beyond a tolerance of {tolerance}")


def assert_agrees(
    function: Callable[..., Any], *arguments: Any, tolerance: float = 0, jit: bool = True, platform: str = "canter"
) -> None:
    function = jax.jit(function) if jit else function
    for actual, expected in zip(*(run_on(name, function, *arguments) for name in (platform, "cpu")), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)


def compile_module(source: str | bytes) -> Any:
    backend = jax.extend.backend.get_backend("canter")
    return backend.compile_and_load(source, backend.devices())


def run_module(source: str, *arguments: np.ndarray) -> list[np.ndarray]:
    """Runs StableHLO text through the plugin."""
    return [np.asarray(result) for result in compile_module(source).execute(jax.device_put(list(arguments)))]


def start_script(source: str, **environment: str) -> "subprocess.Popen[str]":
    prelude = "import os, jax, jax.numpy as jnp, numpy as np\nfrom jax import lax\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(source)],
        env=os.environ | {"JAX_PLATFORMS": "canter"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process: "subprocess.Popen[str]") -> str:
    """The rest of the output of a process that must succeed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_script(source: str, **environment: str) -> str:
    return finish(start_script(source, **environment))
