"""Keeps lowered graphs in Canter's disk cache, beside the compiled programs.

The folder and its settings are those of src/abi/program_cache.cpp, which also removes the entries that are used least.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from pathlib import Path

import torch

from canter._torch.lowered import Lowered

SUFFIX = ".canter-program.torch"  # Trimming looks for the first part.
DEFAULT_MEGABYTES = 256


def _folder() -> Path | None:
    root, home = os.environ.get("XDG_CACHE_HOME", ""), os.environ.get("HOME")
    default = f"{root}/canter" if root.startswith("/") else home and f"{home}/.cache/canter"
    folder = os.environ.get("CANTER_CACHE_DIR") or default
    return Path(folder) if folder and _capacity() and not os.environ.get("CANTER_DUMP") else None


def _capacity() -> int:
    """In bytes. The compiler reports a setting that is not a number."""
    megabytes = os.environ.get("CANTER_CACHE_MB") or str(DEFAULT_MEGABYTES)
    return int(megabytes) << 20 if megabytes.isdecimal() else 0


@functools.cache
def _versions() -> str:
    sources = hashlib.sha256(b"\0".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
    # PyTorch packs quantised weights in a way that depends on the CPU.
    pytorch = torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability()
    return repr((sources.hexdigest(), sys.version, pytorch))


def key(*parts: object) -> str:
    """The parts' reprs must say all that the lowering depends on, but for Canter's own code and PyTorch's."""
    return hashlib.sha256(repr((_versions(), parts)).encode(errors="backslashreplace")).hexdigest()[:32] + SUFFIX


def find(key: str) -> Lowered | None:
    if folder := _folder():
        with contextlib.suppress(OSError, zlib.error):  # zlib's checksum finds a damaged entry.
            lowered = pickle.loads(zlib.decompress((folder / key).read_bytes()))
            with contextlib.suppress(OSError):
                os.utime(folder / key)
            return lowered
    return None


def store(key: str, lowered: Lowered) -> None:
    """The entry appears whole or not at all. A folder that cannot be written is no error."""
    if not (folder := _folder()) or len(data := zlib.compress(pickle.dumps(lowered), 1)) > _capacity() // 16:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Entries are code, so nobody else may write them.
        handle, draft = tempfile.mkstemp(prefix=key, dir=folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
            Path(draft).replace(folder / key)
        finally:
            Path(draft).unlink(missing_ok=True)
