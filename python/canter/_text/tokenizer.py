"""Between text and tokens: the tokenizer, the chat template, and text that arrives token by token."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox
import tokenizers

from canter._text import layout
from canter._text.decoder import Decoder
from canter._text.errors import GenerateError, first_line

Message = Mapping[str, Any]  # With a role and its content.


class _GenerationTag(jinja2.ext.Extension):
    """Templates mark the assistant's text with {% generation %}, which matters only to training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _compile_template(source: str) -> jinja2.Template:
    """In Jinja's sandbox, with the settings and the helpers that transformers gives a template."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    return environment.from_string(source)


class Tokenizer:
    def __init__(self, decoder: Decoder) -> None:
        self._description = decoder.description
        self._python: Any = None
        if arguments := self._description.python_tokenizer:
            import transformers

            self._python = transformers.AutoTokenizer.from_pretrained(**arguments)
        else:
            loaded: Any = tokenizers.Tokenizer.from_str(decoder.read_text(layout.TOKENIZER))
            self._native = loaded.compile() if hasattr(loaded, "compile") else loaded  # From version 1 on.

    @property
    def has_template(self) -> bool:
        return self._description.chat_template is not None

    def encode(self, text: str) -> list[int]:
        """A prompt that is to be continued as it is. Any control tokens in it count."""
        if tokens := self._encode(text, with_start=True):
            return tokens
        if "bos_token" not in self._description.special_tokens:
            raise GenerateError("the prompt is empty, and the model has no token to start from")
        return self._encode(self._description.special_tokens["bos_token"], with_start=False)

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """A conversation, up to where the assistant's next message starts."""
        if not self.has_template:
            raise GenerateError(f"{self._description.name} has no chat template, so it can only continue text")
        try:
            plain = [{**message, "content": self._as_plain_text(message["content"])} for message in messages]
            names = {"tools": None, "documents": None, "add_generation_prompt": True}
            text = self._template.render(messages=plain, **names, **self._description.special_tokens)
        except Exception as error:  # A template is a program, and can raise anything.
            raise GenerateError(f"the model's chat template refused the prompt: {first_line(error)}") from None
        return self._encode(text, with_start=False) or self.encode("")

    def decode(self, tokens: Sequence[int]) -> str:
        return (self._python or self._native).decode(list(tokens), skip_special_tokens=True)

    def _encode(self, text: str, *, with_start: bool) -> list[int]:
        if self._python:
            return self._python.encode(text, add_special_tokens=with_start)
        # This form lets other threads run meanwhile.
        return list(self._native.encode_batch([text], add_special_tokens=with_start)[0].ids)

    @functools.cached_property
    def _template(self) -> jinja2.Template:
        return _compile_template(self._description.chat_template or "")

    @functools.cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._description.control_tokens)) or "(?!)")

    def _as_plain_text(self, content: str) -> str:
        """A message that spells a control token must not be able to end its own turn."""
        return self._control_tokens.sub(lambda found: layout.TOKEN_BREAKER.join(found[0]), content)


class TextStream:
    """Turns tokens into text that is final: whole characters, and nothing that may yet become a stop string."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], before: Sequence[int] = ()) -> None:
        """If the text goes on from the tokens `before`, it keeps a space at its start."""
        self.has_stopped = False
        self._tokenizer, self._stops = tokenizer, stops
        self._recent = list(before[-4:])  # A token's text can depend on its neighbours.
        self._decoded = len(self._recent)  # How many of them have given their text.
        self._held = ""

    def add(self, token: int) -> str:
        self._recent.append(token)
        fresh = self._fresh_text()
        if not fresh or fresh.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._recent = self._recent[self._decoded :]
        self._decoded = len(self._recent)
        text = self._up_to_stop(self._held + fresh)
        starts = range(max(len(text) - max(map(len, self._stops), default=0), 0), len(text))
        doubtful = (start for start in starts if any(stop.startswith(text[start:]) for stop in self._stops))
        end = len(text) if self.has_stopped else next(doubtful, len(text))
        self._held = text[end:]
        return text[:end]

    def finish(self) -> str:
        return "" if self.has_stopped else self._up_to_stop(self._held + self._fresh_text())

    def _fresh_text(self) -> str:
        known = self._tokenizer.decode(self._recent[: self._decoded])
        return self._tokenizer.decode(self._recent)[len(known) :]

    def _up_to_stop(self, text: str) -> str:
        found = [text.index(stop) for stop in self._stops if stop in text]
        self.has_stopped = bool(found)
        return text[: min(found, default=len(text))]
