"""`canter cache`."""

from argparse import Namespace
from datetime import datetime
from pathlib import Path

from canter._text import store
from canter._text.errors import GenerateError


def _describe(entry: store.Entry) -> str:
    record, state = entry.record(), entry.path.stat()
    options = record.get("options", {})
    flags = [f"--{name.replace('_', '-')} {value}".removesuffix(" True") for name, value in options.items() if value]
    revision = record.get("revisions", {}).get(record.get("model"), "")[:8]
    used = datetime.fromtimestamp(state.st_mtime).strftime("%Y-%m-%d %H:%M")
    return f"{state.st_size / 1e9:6.2f} GB  {used}  {revision:8}  {record.get('model', '?')} {' '.join(flags)}"


def run(options: Namespace) -> None:
    entries = store.entries()
    if options.model:
        names = options.model, str(Path(options.model).resolve())
        entries = [entry for entry in entries if entry.record().get("model") in names]
        if not entries:
            raise GenerateError(f"the cache has no {options.model}")
    total = sum(entry.path.stat().st_size for entry in entries) / 1e9
    for entry in entries:
        print(_describe(entry))
        if options.action == "clear":
            entry.remove()
    if options.action == "clear":
        print(f"{total:6.2f} GB removed")
    elif folder := store.models_folder():
        print(f"{total:6.2f} GB of at most {store.capacity() / 1e9:g}, in {folder}")
    else:
        print("The cache is off.")
