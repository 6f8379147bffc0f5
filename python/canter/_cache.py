"""The disk cache's folder. Its settings are those of src/abi/program_cache.cpp."""

import os
import tempfile
from pathlib import Path

DEFAULT_MEGABYTES = 256


def capacity() -> int:
    """In bytes, for compiled programs. The compiler reports a setting that is not a number."""
    megabytes = os.environ.get("CANTER_CACHE_MB") or str(DEFAULT_MEGABYTES)
    return int(megabytes) << 20 if megabytes.isdecimal() else 0


def cache_folder() -> Path | None:
    """None if the cache is off."""
    root, home = os.environ.get("XDG_CACHE_HOME", ""), os.environ.get("HOME")
    default = f"{root}/canter" if root.startswith("/") else home and f"{home}/.cache/canter"
    folder = os.environ.get("CANTER_CACHE_DIR") or default
    return Path(folder) if folder and capacity() else None


def write_whole(path: Path, data: bytes) -> None:
    handle, draft = tempfile.mkstemp(prefix=path.name, dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
