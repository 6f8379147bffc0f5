"""A loaded language model, with all that its commands, its server and its Python class share."""

import dataclasses
import threading
import warnings
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter._text import store
from canter._text.conversion import Conversion
from canter._text.decoder import Decoder
from canter._text.engine import Answer, Engine
from canter._text.errors import GenerateError
from canter._text.settings import DEFAULT_MAX_TOKENS, Settings, ignored_in, settings_from, with_changes
from canter._text.tokenizer import Message, Tokenizer


def is_exported(model: str) -> bool:
    return model.endswith(".canter") or (Path(model).is_file() and not model.endswith(".gguf"))


class Session:
    def __init__(self, model: str, conversion: Conversion, device: str) -> None:
        if not is_exported(model):
            decoder = store.open_converted(model, conversion, device)
        elif fixed := [name for name, value in dataclasses.asdict(conversion).items() if value]:
            raise GenerateError(f"{model} is converted already, so give --{fixed[0].replace('_', '-')} to the export")
        else:
            decoder = Decoder(model, device)
        self.description, self.tokenizer = decoder.description, Tokenizer(decoder)
        self.engine = Engine(decoder, self.tokenizer)
        self._stepping = threading.Lock()
        for entry in ignored_in(self.description.generation):
            warnings.warn(f"the model's generation setting {entry} is ignored", stacklevel=3)

    def settings(self, changes: Mapping[str, Any], max_tokens: int | None = DEFAULT_MAX_TOKENS) -> Settings:
        """`max_tokens` holds if neither the changes nor the model give one."""
        config = with_changes(self.description.generation, changes)
        return settings_from({"max_new_tokens": max_tokens} | config, self.description.vocabulary)

    def encode(self, prompt: str | Sequence[Message], system: str | None = None, raw: bool = False) -> list[int]:
        if raw and (system is not None or not isinstance(prompt, str)):
            raise GenerateError("messages go into the chat template, which `raw` turns off")
        if isinstance(prompt, str) and system is None and (raw or not self.tokenizer.has_template):
            return self.tokenizer.encode(prompt)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        return self.tokenizer.encode_chat([{"role": "system", "content": system}] * (system is not None) + messages)

    def step(self) -> None:
        with self._stepping:
            self.engine.step()

    def follow(self, answer: Answer) -> Generator[str, None, None]:
        """Yields the new text after each step, even none. Whichever thread waits steps the engine for them all."""
        try:
            while not answer.ending or answer.pieces:
                with self._stepping:
                    if not answer.ending and not answer.pieces:
                        self.engine.step()
                yield answer.take_text()
        finally:
            answer.cancel()
        if answer.error:
            raise answer.error
