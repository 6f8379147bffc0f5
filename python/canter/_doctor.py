"""The part of `canter doctor` that is about Python: the frameworks, and whether they can reach Canter."""

import importlib.metadata
import os
import platform
import subprocess
import sys

from canter._jax import TESTED_VERSIONS
from canter._library import library

_JAX_TEST = "import jax; assert jax.jit(lambda x: x @ x)(jax.numpy.ones(4)) == 4; print(*map(repr, jax.devices()))"


class _ProblemError(Exception):
    pass


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _jax() -> str:
    if (version := _version("jax")) is None:
        return "not installed; to use it, pip install 'canter[jax]'"
    found = f"{version} with jaxlib {_version('jaxlib')}"
    platforms = "canter,cpu" if library().canter_private_can_compile_for_cpu() else "canter_vulkan,cpu"
    advice = f"pip install jax=={' or jax=='.join(TESTED_VERSIONS)}"
    environment = os.environ | {"JAX_PLATFORMS": platforms}
    result = subprocess.run([sys.executable, "-c", _JAX_TEST], env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        lines = [line for line in result.stderr.splitlines() if "Error" in line] or [f"status {result.returncode}"]
        remedy = "Fix any problem above, or reinstall Canter" if version in TESTED_VERSIONS else f"Try {advice}"
        raise _ProblemError(f"{found} cannot run on Canter: {lines[-1]}. {remedy}")
    untested = "" if version in TESTED_VERSIONS else f"; it is untested, so if anything fails, {advice}"
    return f"{found}; JAX_PLATFORMS={platforms} gives {result.stdout.strip()}{untested}"


def _torch() -> str:
    return _version("torch") or "not installed; to use it, pip install 'canter[torch]'"


def check_frameworks() -> int:
    """Prints a line for each, and returns the exit status."""
    status = 0
    print(f"{'python':10} {platform.python_version()} with numpy {_version('numpy')}")
    for name, check in (("jax", _jax), ("torch", _torch)):
        try:
            print(f"{name:10} {check()}")
        except _ProblemError as problem:
            print(f"{name:10} PROBLEM: {problem}")
            status = 1
    return status
