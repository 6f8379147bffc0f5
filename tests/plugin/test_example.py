"""examples/gpt2.py, on the real weights. The first run downloads them."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpt2.py"


def gpt2(platform: str, *options: str) -> "subprocess.CompletedProcess[str]":
    environment = os.environ | {"JAX_PLATFORMS": platform}
    return subprocess.run([sys.executable, EXAMPLE, *options], env=environment, capture_output=True, text=True)


def test_forty_greedy_tokens_equal_xlas() -> None:
    ours, theirs = (gpt2(platform, "--prompt", "Alan Turing was", "--tokens", "40") for platform in ("canter", "cpu"))
    assert ours.returncode == 0, ours.stderr
    assert "canter: compiled in" in ours.stderr
    assert len(ours.stdout.split()) > 25
    assert ours.stdout == theirs.stdout


def test_a_folder_without_a_model_is_named(tmp_path: Path) -> None:
    result = gpt2("canter", "--model", str(tmp_path))
    assert result.returncode == 1
    assert f"{tmp_path} has no config.json" in result.stderr
