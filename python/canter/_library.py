"""The native library, which holds the PJRT plugin and the command line."""

import ctypes
import functools
from pathlib import Path


def library_path() -> Path:
    """The PJRT plugin, for hosts that load one by its path."""
    return Path(__file__).with_name("libcanter.so")


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL(str(library_path()))
