"""What the commands that talk to a person share."""

import os
from argparse import Namespace
from typing import Any

from canter._text.conversion import Conversion
from canter._text.errors import GenerateError
from canter._text.flags import conversion_in
from canter._text.session import Session, is_exported


def text_of(given: str | bytes) -> str:
    """From an argument or from standard input."""
    try:
        return os.fsencode(given).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise GenerateError(f"the prompt is not UTF-8 text, from byte {error.start}") from None


def open_for_one(options: Namespace, **changes: Any) -> Session:
    """One answer at a time needs less of a conversion."""
    alone: dict[str, Any] = {} if options.parallel or is_exported(options.model) else {"parallel": 1}
    return Session(options.model, Conversion(**conversion_in(options) | alone | changes), options.device)
