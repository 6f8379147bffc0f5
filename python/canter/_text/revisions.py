"""Telling whether a checkpoint has changed since it was converted."""

import hashlib
from pathlib import Path

HUB_PATIENCE_SECONDS = 3


def is_local(name: str) -> bool:
    return Path(name).exists() or name.startswith(("/", ".", "~"))


def repository_of(name: str) -> str:
    """On Hugging Face, a GGUF file is named as OWNER/REPOSITORY/FILE.gguf."""
    return "/".join(name.split("/")[:2]) if name.endswith(".gguf") else name


def local_revision(path: Path) -> str:
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    states = [(file.name, file.stat()) for file in files if file.is_file() and file.suffix != ".canter"]
    marks = [(name, state.st_size, state.st_mtime_ns, state.st_ctime_ns) for name, state in states]
    return hashlib.sha256(ascii(marks).encode()).hexdigest()


def hub_revision(name: str) -> str | None:
    """None if Hugging Face does not say."""
    import huggingface_hub

    try:
        return huggingface_hub.HfApi().model_info(repository_of(name), timeout=HUB_PATIENCE_SECONDS).sha
    except Exception:  # Its HTTP library's errors have no base in common with its own.
        return None
