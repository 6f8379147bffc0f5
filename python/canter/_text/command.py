"""Runs the commands for language models. Their libraries are imported only once the flags have been read."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from canter import _native
from canter._text import flags

TEXT_LIBRARIES = ("tokenizers", "jinja2", "starlette", "uvicorn", "pydantic")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(command: str, arguments: Sequence[str]) -> int:
    options = flags.parse(command, arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            importlib.import_module(f"canter._text.commands.{command}").run(options)
    except ModuleNotFoundError as error:
        extra = "text" if error.name in TEXT_LIBRARIES else "torch"
        print(f'error: this needs {error.name}: pip install "canter[{extra}]"', file=sys.stderr)
        return 1
    except (_native.Error, NotImplementedError, MemoryError, OSError) as error:
        print(f"error: {str(error) or 'too little memory'}", file=sys.stderr)
        return 1
    return 0
