"""The disk cache's folder. Its settings are those of src/abi/program_cache.cpp."""

import os
import sys
import tempfile
from pathlib import Path

DEFAULT_MEGABYTES = 256


def capacity() -> int:
    """In bytes, for compiled programs. The compiler reports a setting that is not a number."""
    megabytes = os.environ.get("CANTER_CACHE_MB") or str(DEFAULT_MEGABYTES)
    return int(megabytes) << 20 if megabytes.isdecimal() else 0


def _user_cache_folder() -> str | None:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA")
    if (chosen := os.environ.get("XDG_CACHE_HOME", "")).startswith("/"):
        return chosen
    home = os.environ.get("HOME")
    return home and home + ("/Library/Caches" if sys.platform == "darwin" else "/.cache")


def cache_folder() -> Path | None:
    """None if the cache is off."""
    root = _user_cache_folder()
    folder = os.environ.get("CANTER_CACHE_DIR") or (root and f"{root}/canter")
    return Path(folder) if folder and capacity() else None


def write_whole(path: Path, data: bytes) -> None:
    handle, draft = tempfile.mkstemp(prefix=path.name, dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
