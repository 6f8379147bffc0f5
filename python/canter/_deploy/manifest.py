"""Describes functions and their state to src/api/export/export.cpp, which compiles them and writes the file."""

import ctypes
import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from canter import _native
from canter._deploy.pieces import Leaf, Lowered

_FROM_CALLER = -1


def write_file(
    path: str | os.PathLike[str],
    leaves: Iterable[Leaf],
    functions: Sequence[tuple[str, Lowered]],
    weights: str | os.PathLike[str] | None = None,
    **options: Any,
) -> None:
    """The options are those of Exporter.save(), and `device`, a GPU for which the Vulkan code is made to measure."""
    numbers = {leaf: number for number, leaf in enumerate(leaves)}
    texts = [lowered.text.encode() for _, lowered in functions]
    manifest = {
        "variables": [
            {"name": it.name, **it.spec._asdict(), "mutable": it.mutable, "address": it.address} for it in numbers
        ],
        "functions": [
            {
                "name": name,
                "address": ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p).value,
                "size": len(text),
                "parameters": [("", numbers[leaf]) for leaf in it.reads]
                + [(parameter, _FROM_CALLER) for parameter in it.parameter_names],
                "results": [("", _FROM_CALLER)] * it.result_count + [("", numbers[leaf]) for leaf in it.writes],
                "structure": it.structure,
                "shapes": it.shapes,
            }
            for (name, it), text in zip(functions, texts, strict=True)
        ],
    }
    _native.export(json.dumps(options | manifest), path, weights)
