"""Running the `canter` command."""

import subprocess
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared" / "stablehlo-tests"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="StableHLO's test files are not in ../shared/stablehlo-tests; see docs/stablehlo.md"
)


def canter(*arguments: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["canter", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def succeed(*arguments: object, stdin: str = "") -> str:
    result = canter(*arguments, stdin=stdin)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
