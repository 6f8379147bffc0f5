"""The native library, which holds the PJRT plugin and the command line."""

import ctypes
import functools
import sys
from pathlib import Path

_SUFFIX = {"darwin": "dylib", "win32": "dll"}.get(sys.platform, "so")


def library_path() -> Path:
    """The PJRT plugin, for hosts that load one by its path."""
    return Path(__file__).with_name(f"libcanter.{_SUFFIX}")


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path()))
