"""The choices that are fixed when a checkpoint becomes a .canter file."""

import importlib
import importlib.util
from dataclasses import dataclass
from types import ModuleType

from canter._text.errors import GenerateError
from canter._text.settings import Bounds

DEFAULT_GROUP = 64
DEFAULT_CONTEXT = 8192  # Or the model's own, if that is less.
MOST_PARALLEL = 8
QUANTIZATIONS = ("int4", "int8")
BOUNDS = {
    "group_size": Bounds(int, "an even number from 2 up", lambda n: n > 0 and n % 2 == 0),
    "context": Bounds(int, "a whole number from 2 up", lambda n: n > 1),
    "parallel": Bounds(int, f"a whole number from 1 to {MOST_PARALLEL}", lambda n: 0 < n <= MOST_PARALLEL),
}


@dataclass(frozen=True)
class Conversion:
    quantize: str | None = None
    group_size: int | None = None
    int8_activations: bool = False
    context: int | None = None
    parallel: int | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.quantize not in (None, *QUANTIZATIONS):
            raise GenerateError(f"quantize is {self.quantize!r}; it must be {' or '.join(QUANTIZATIONS)}")
        for name, bounds in BOUNDS.items():
            if getattr(self, name) is not None:
                bounds.check(name, getattr(self, name))
        if self.group_size and not self.quantize:
            raise GenerateError("group_size needs quantize")


def has_converter() -> bool:
    return all(map(importlib.util.find_spec, ("torch", "transformers")))


def converter() -> ModuleType:
    """canter._convert.export, whose imports take seconds."""
    if not has_converter():
        raise GenerateError(
            'converting a checkpoint needs PyTorch and transformers: pip install "canter[torch]", '
            "or give a file from `canter export`"
        )
    return importlib.import_module("canter._convert.export")
