"""A checkpoint's files, in a folder or on Hugging Face."""

import json
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from canter._text.errors import GenerateError, first_line
from canter._text.revisions import is_local, local_revision, repository_of

DESCRIPTIONS = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
FIRST_FILES = ("config.json", "adapter_config.json")
WHOLE_WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def _explain(error: Exception) -> str:
    cause = (error.__cause__ if isinstance(error, hub_errors.LocalEntryNotFoundError) else None) or error
    if isinstance(error, hub_errors.HFValidationError):
        return "is neither a folder nor the name of a model on Hugging Face"
    if isinstance(cause, hub_errors.GatedRepoError):
        return "is gated: accept its terms on its Hugging Face page, then run `hf auth login`"
    if getattr(getattr(cause, "response", None), "status_code", None) in (401, 403, 404):
        return "is no folder, and no such model is open to you on Hugging Face; check it, or run `hf auth login`"
    return f"could not be downloaded: {first_line(cause)}"


class Files:
    """Opening it fetches only the small files, so that mistakes show before the weights are downloaded."""

    def __init__(self, name: str, *, with_code: bool = False) -> None:
        self.name, self._is_local = name, is_local(name)
        self.gguf = name.endswith(".gguf") and not Path(name).is_dir()
        self._failure: GenerateError | None = None  # Of a download, which matters only if a file is then missing.
        if self._is_local:
            if not (Path(name).is_file() if self.gguf else Path(name).is_dir()):
                raise GenerateError(f"{name} is not a folder or a GGUF file; give one, or a name on Hugging Face")
            self.folder, self.gguf_name = (Path(name).parent, Path(name).name) if self.gguf else (Path(name), "")
            self.revisions = {str(Path(name).resolve()): local_revision(Path(name))}
            return
        self.gguf_name = name.removeprefix(f"{repository_of(name)}/") if self.gguf else ""
        self.folder = self._download([self.gguf_name] if self.gguf else DESCRIPTIONS + ["*.py"] * with_code)
        self.revisions = {name: self.folder.name}

    def _download(self, patterns: list[str], revision: str | None = None) -> Path:
        """If that fails, what is cached serves. transformers leaves some files out, such as a licence."""
        repository, in_folders = repository_of(self.name), None if revision or self.gguf else "*/*"
        try:
            return Path(
                huggingface_hub.snapshot_download(
                    repository, revision=revision, allow_patterns=patterns, ignore_patterns=in_folders
                )
            )
        except Exception as error:  # Its HTTP library's errors have no base in common with its own.
            self._failure = GenerateError(f"{self.name} {_explain(error)}")
            if isinstance(error, hub_errors.HFValidationError):
                raise self._failure from None
        for file in [self.gguf_name] if self.gguf else FIRST_FILES:
            if isinstance(found := huggingface_hub.try_to_load_from_cache(repository, file, revision=revision), str):
                return Path(found.removesuffix(file))
        raise self._failure

    def lacks(self, what: str) -> GenerateError:
        return self._failure or GenerateError(f"{self.name} {what}")

    def fetch(self, names: list[str]) -> list[Path]:
        if not self._is_local and not all((self.folder / name).is_file() for name in names):
            self._download(names, revision=self.folder.name)
        for name in names:
            if not (self.folder / name).is_file():
                raise self.lacks(f"lacks {name}" + "; only safetensors and GGUF are read" * (not self.gguf))
        return [self.folder / name for name in names]

    def shards(self) -> list[Path]:
        if (self.folder / WHOLE_WEIGHTS).is_file() or not (self.folder / INDEX).is_file():
            return self.fetch([WHOLE_WEIGHTS])
        try:
            names = sorted(set(map(str, json.loads((self.folder / INDEX).read_bytes())["weight_map"].values())))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise GenerateError(f"cannot read the list of shards of {self.name}: {first_line(error)}") from None
        return self.fetch(names)
