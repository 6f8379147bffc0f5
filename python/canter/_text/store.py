"""The cache of converted models: a .canter file for each model and its options, beside a record of what it is."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canter import _native
from canter._cache import cache_folder, write_whole
from canter._library import library_path
from canter._text import layout
from canter._text.conversion import Conversion, converter, has_converter
from canter._text.decoder import Decoder
from canter._text.errors import GenerateError
from canter._text.revisions import hub_revision, is_local, local_revision

DEFAULT_GIGABYTES = 20
HUB_TRUST_SECONDS = 24 * 3600  # Asking for a revision takes as long as all the rest of starting.
SETTINGS_OF_CODE = ("CANTER_CPU", "CANTER_INT8_ACTIVATIONS", "CANTER_HALF_PRODUCTS", "CANTER_VULKAN_NO_MATRICES")
EMPTY_PROGRAM = "func.func @main() { return }"


def capacity() -> int:
    """In bytes."""
    text = os.environ.get("CANTER_MODEL_CACHE_GB") or str(DEFAULT_GIGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise GenerateError(f"CANTER_MODEL_CACHE_GB is {text!r}, which is not a number of gigabytes")
    return int(float(text) * 1e9)


def models_folder() -> Path | None:
    return (folder := cache_folder()) and folder / "models"


def _compiler_stamp() -> list[int]:
    library = Path(library_path()).stat()
    return [layout.VERSION, library.st_size, library.st_mtime_ns]


@dataclass
class Entry:
    """The file's time is when it was last used, and the record's is when Hugging Face was last asked."""

    path: Path

    @property
    def record_path(self) -> Path:
        return self.path.with_suffix(".json")

    def record(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self.record_path.read_bytes())
        return {}

    def is_current(self) -> bool:
        record = self.record()
        if record.get("compiler") != _compiler_stamp():
            return False
        asks_hub = time.time() - self.record_path.stat().st_mtime > HUB_TRUST_SECONDS and has_converter()
        for name, revision in record["revisions"].items():
            if is_local(name) and local_revision(Path(name)) != revision:
                return False
            if not is_local(name) and asks_hub and hub_revision(name) not in (revision, None):
                return False
        if asks_hub:
            _touch(self.record_path)
        return True

    def remove(self) -> None:
        self.record_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)


def _touch(path: Path) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written still serves.
        os.utime(path)


def entries() -> list[Entry]:
    """The most recently used come first."""
    folder = models_folder()
    files = folder.glob("*.canter") if folder else ()
    return [Entry(path) for path in sorted(files, key=lambda path: -path.stat().st_mtime)]


def _trim() -> None:
    room = capacity()
    for entry in entries():
        if (size := entry.path.stat().st_size) <= room:
            room -= size
        else:
            entry.remove()


def _is_writable(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Entries are code, so others may not write them.
        folder.mkdir(mode=0o700, exist_ok=True)
    return os.access(folder, os.W_OK)


def _convert(model: str, path: Path, conversion: Conversion, device: str) -> dict[str, str]:
    """For this machine alone. Returns the revision of each checkpoint that went into the file."""
    _native.compile(EMPTY_PROGRAM, {"device": device})  # Finds a wrong device before anything is downloaded.
    on_cpu = {"targets": ["cpu"], "cpus": [os.environ.get("CANTER_CPU") or "native"]}
    targets = on_cpu if device == "cpu" else {"targets": ["vulkan"], "device": device}
    return converter().export(model, path, conversion, targets)


def open_converted(model: str, conversion: Conversion, device: str) -> Decoder:
    """Converts the checkpoint, unless the cache has it."""
    whole_name = str(Path(model).resolve()) if Path(model).exists() else model
    options = dataclasses.asdict(conversion) | {"device": device}
    key = hashlib.sha256(ascii((whole_name, options, [*map(os.environ.get, SETTINGS_OF_CODE)])).encode()).hexdigest()
    folder = models_folder() if capacity() else None
    entry = folder and Entry(folder / f"{key[:32]}.canter")
    if entry and entry.is_current():
        with contextlib.suppress(_native.Error):  # It is damaged, or was made on another machine.
            _touch(entry.path)
            return Decoder(entry.path, device)
    if not entry or not _is_writable(entry.path.parent):
        with tempfile.TemporaryDirectory() as scratch:
            _convert(model, path := Path(scratch, "model.canter"), conversion, device)
            return Decoder(path, device)

    revisions = _convert(model, entry.path, conversion, device)
    record = {"model": whole_name, "options": options, "revisions": revisions, "compiler": _compiler_stamp()}
    write_whole(entry.record_path, json.dumps(record).encode())
    decoder = Decoder(entry.path, device)
    if entry.path.stat().st_size > capacity():
        warnings.warn(f"{model} is too large to keep; raise CANTER_MODEL_CACHE_GB or use `canter export`", stacklevel=2)
    _trim()
    return decoder
