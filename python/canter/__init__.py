"""Canter, a StableHLO compiler and runtime. To run JAX on it, set JAX_PLATFORMS=canter,cpu."""

import importlib
from typing import TYPE_CHECKING

from canter._library import library_path

if TYPE_CHECKING:
    from canter._deploy.exporter import Exporter
    from canter._deploy.loaded import load
    from canter._native import Error
    from canter._text.model import LanguageModel

__all__ = ["Error", "Exporter", "LanguageModel", "library_path", "load"]

# The command imports this package too, and should not wait for NumPy.
_HOMES = {"Error": "_native", "Exporter": "_deploy.exporter", "LanguageModel": "_text.model", "load": "_deploy.loaded"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
