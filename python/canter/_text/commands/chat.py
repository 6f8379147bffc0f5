"""`canter chat`: a conversation in the terminal."""

import contextlib
import importlib
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator

from canter._text.commands.terminal import open_for_one, text_of
from canter._text.errors import GenerateError
from canter._text.flags import sampling_in
from canter._text.session import Session
from canter._text.settings import Settings
from canter._text.tokenizer import Message

GREETING = "Ctrl-C stops an answer, /clear starts again, and Ctrl-D ends. End a line with \\ to go on in the next."
ENDINGS = {"max_tokens": "cut off by --max-tokens", "context": "the context is full", "cancelled": "stopped"}


def _note(text: str) -> None:
    print(f"({text})", file=sys.stderr, flush=True)


def _read_message() -> str:
    lines = [input("> " if sys.stdin.isatty() else "")]
    while lines[-1].endswith("\\"):
        lines[-1] = lines[-1].removesuffix("\\")
        lines.append(input("  " if sys.stdin.isatty() else ""))
    return "\n".join(line.removesuffix("\r") for line in lines)


def _messages() -> Iterator[str]:
    while True:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            message = _read_message()
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        except KeyboardInterrupt:  # It drops what has been typed.
            print()
            continue
        except EOFError:
            return
        if message.strip():
            yield message


class Conversation:
    def __init__(self, session: Session, settings: Settings, system: str | None) -> None:
        self._session, self._settings, self._system = session, settings, system
        self.history: list[Message] = []  # The user's messages and their answers, in turn.

    def answer(self, text: str) -> None:
        """If this raises, the history is as it was."""
        messages, prompt = self._fitted([*self.history, {"role": "user", "content": text}])
        answer = self._session.engine.submit(prompt, self._settings)
        if dropped := (len(self.history) + 1 - len(messages)) // 2:
            _note(f"the context is full, so the oldest {dropped} of {len(self.history) // 2} turns are forgotten")
        signal.signal(signal.SIGINT, lambda *_: answer.cancel())
        pieces = []
        for piece in self._session.follow(answer):
            print(piece, end="", flush=True)
            pieces.append(piece)
        print(flush=True)
        if answer.ending in ENDINGS:
            _note(ENDINGS[answer.ending])
        self.history = [*messages, {"role": "assistant", "content": "".join(pieces)}]

    def _fitted(self, messages: list[Message]) -> tuple[list[Message], list[int]]:
        """Forgetting means reading all the rest again, so when it is needed it frees half of the context."""
        context = self._session.description.context
        prompt = self._session.encode(messages, self._system)
        if len(prompt) + min(self._settings.max_tokens or context, context // 4) > context:
            while len(messages) > 1 and len(prompt) > context // 2:
                messages = messages[2:]
                prompt = self._session.encode(messages, self._system)
        return messages, prompt


def run(options: Namespace) -> None:
    session = open_for_one(options)
    if not session.tokenizer.has_template:
        raise GenerateError(f"{options.model} has no chat template; `canter generate` can continue text with it")
    if sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # input() then edits lines, and keeps a history.
        print(GREETING, file=sys.stderr)
    sys.stdin.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    system = options.system and text_of(options.system)
    conversation = Conversation(session, session.settings(sampling_in(options)), system)
    for message in _messages():
        if message.strip() == "/clear":
            conversation.history = []
            continue
        try:
            conversation.answer(text_of(message))
        except GenerateError as error:
            _note(str(error))
