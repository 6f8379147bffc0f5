"""Keeps lowered graphs in Canter's disk cache, beside the compiled programs.

src/abi/program_cache.cpp removes the entries that are used least.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import zlib
from pathlib import Path

import torch

from canter._cache import cache_folder, capacity, write_whole
from canter._torch.lowered import Lowered

SUFFIX = ".canter-program.torch"  # Trimming looks for the first part.


def _folder() -> Path | None:
    return None if os.environ.get("CANTER_DUMP") else cache_folder()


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
    if not (folder := _folder()) or len(data := zlib.compress(pickle.dumps(lowered), 1)) > capacity() // 16:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Entries are code, so nobody else may write them.
        write_whole(folder / key, data)
