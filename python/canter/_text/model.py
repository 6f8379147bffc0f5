"""canter.LanguageModel."""

import contextlib
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from canter._text.conversion import Conversion, converter
from canter._text.errors import GenerateError
from canter._text.session import Session, is_exported
from canter._text.settings import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_QUEUE
from canter._text.tokenizer import Message


class LanguageModel:
    """A causal language model. Calls from several threads decode in one batch.

    `model` is a file from export(), a name on Hugging Face, a folder or a GGUF file. All but the first are converted
    once, and kept in the cache. The `conversion` has the commands' flags: quantize, group_size, int8_activations,
    context, parallel and trust_remote_code.
    """

    def __init__(self, model: str | os.PathLike[str], *, device: str = "cpu", **conversion: Any) -> None:
        self._session = Session(os.fspath(model), Conversion(**conversion), device)

    def stream(
        self, prompt: str | Sequence[Message], *, system: str | None = None, raw: bool = False, **settings: Any
    ) -> Iterator[str]:
        """The answer to a text or to a list of messages, piece by piece. Closing the iterator stops the work.

        The `settings` are such as max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, stop and seed.
        """
        session = self._session
        answer = session.engine.submit(session.encode(prompt, system, raw), session.settings(settings))
        with contextlib.closing(session.follow(answer)) as pieces:
            yield from filter(None, pieces)

    def generate(self, prompt: str | Sequence[Message], **options: Any) -> str:
        """All of what stream() gives."""
        return "".join(self.stream(prompt, **options))

    def serve(
        self,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        *,
        api_key: str | None = None,
        queue: int = DEFAULT_QUEUE,
    ) -> None:
        """Answers OpenAI's API until it is interrupted."""
        from canter._text.server import serve

        serve(self._session, host, port, api_key, queue)

    @staticmethod
    def export(
        model: str | os.PathLike[str],
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] = ("cpu", "vulkan"),
        cpus: Sequence[str] = (),
        gpus: Sequence[str] = (),
        device: str = "cpu",
        settings: Mapping[str, Any] | None = None,
        **conversion: Any,
    ) -> None:
        """Converts a checkpoint to one file, whole or not at all. The `settings` replace the model's own defaults.

        By default it has code for this CPU and for most others of its kind. With a GPU as `device`, the Vulkan code is
        for that one and not portable.
        """
        if is_exported(os.fspath(model)):
            raise GenerateError(f"{model} is no checkpoint; give a name on Hugging Face, a folder or a GGUF file")
        if not os.access(Path(path).parent, os.W_OK) or Path(path).is_dir():
            raise GenerateError(f"cannot write {path}: it is a folder, or its own is missing or read-only")
        usual = ["native", "aarch64" if platform.machine() == "aarch64" else "x86-64-v3"] * ("cpu" in targets)
        machines = {"targets": list(targets), "cpus": list(cpus or usual), "gpus": list(gpus), "device": device}
        converter().export(os.fspath(model), path, Conversion(**conversion), machines, settings or {})
