"""GGUF checkpoints. transformers knows each architecture's names, and how llama.cpp has rearranged its tensors."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from transformers import modeling_gguf_pytorch_utils as conversions

from canter._convert.ggml_blocks import READERS
from canter._convert.weights import Plain, Quantized, Weight
from canter._text.errors import GenerateError, first_line

FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
FREQUENCY_DIVISORS = "rope_freqs.weight"


class GgufFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._reader = gguf.GGUFReader(path, "c")
            self._architecture = self._reader.fields["general.architecture"].contents()
        except (ValueError, LookupError, OverflowError) as error:
            raise GenerateError(f"{path} is cut short, damaged or not GGUF ({first_line(error)})") from None
        if self._reader.byte_order != "I" or self._field("split.count") not in (None, 0, 1):
            raise GenerateError(f"{path} is big-endian, or one part of several; llama-gguf-split can merge those")
        kinds = {tensor.tensor_type.name for tensor in self._reader.tensors}
        if unknown := kinds - READERS.keys() - FLOATS.keys():
            known = ", ".join([*READERS, *FLOATS])
            raise GenerateError(f"{path} has {' and '.join(sorted(unknown))} tensors; Canter reads {known}")
        self.is_quantised = bool(kinds & READERS.keys())

    def _field(self, key: str) -> Any:
        field = self._reader.get_field(key) or self._reader.get_field(f"{self._architecture}.{key}")
        return field and field.contents()

    def ends(self) -> list[int]:
        """The tokens that end a text, a turn or a message."""
        tokens = (self._field(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom"))
        return [token for token in tokens if token is not None]

    def complete(self, config: Any) -> None:
        """Adds what transformers leaves out of the configuration."""
        if depth := self._field("attention.key_length"):
            config.head_dim = depth
        scaling = self._field("rope.scaling.type")
        if scaling in ("linear", "yarn"):
            config.rope_parameters |= {"rope_type": scaling, "factor": self._field("rope.scaling.factor")}
            if original := scaling == "yarn" and self._field("rope.scaling.original_context_length"):
                config.rope_parameters["original_max_position_embeddings"] = original
        elif scaling not in (None, "none"):
            raise GenerateError(f"{self._path} scales its positions by {scaling}, which is not supported")

    def read(self, model: Any) -> Iterator[tuple[str, Weight]]:
        """Each of the model's parameters that the file has. A tensor that has no place in the model is an error."""
        kind = conversions.TENSOR_PROCESSORS.get(self._architecture, conversions.TensorProcessor)
        processor = kind(config=model.config.to_dict())
        names = conversions.get_gguf_hf_weights_map(model, processor, self._architecture)
        frequencies = [buffer for name, buffer in model.named_buffers() if name.endswith("inv_freq")]
        for tensor in self._reader.tensors:
            if tensor.name == FREQUENCY_DIVISORS and frequencies:
                for buffer in frequencies:
                    buffer /= torch.tensor(tensor.data)
            elif tensor.name not in names or len(tensor.shape) > 2:
                raise GenerateError(f"{self._path} has {tensor.name}, which has no place in a {type(model).__name__}")
            else:
                yield names[tensor.name], self._weight(tensor, processor)

    def _weight(self, tensor: Any, processor: Any) -> Weight:
        def as_in_transformers(values: np.ndarray) -> np.ndarray:
            return processor.process(weights=values, name=tensor.name, parsed_parameters={"tensors": {}}).weights

        kind, shape = tensor.tensor_type, tuple(map(int, tensor.shape[::-1]))
        stored = torch.from_numpy(tensor.data)
        if kind.name in FLOATS:
            floats = stored.view(FLOATS[kind.name]).float().numpy()
            moved = torch.from_numpy(np.ascontiguousarray(as_in_transformers(floats)))
            return Plain(moved.to(FLOATS[kind.name]) if len(shape) > 1 else moved)
        blocks = stored.view(shape[0], -1, gguf.GGML_QUANT_SIZES[kind][1])
        numbered = np.broadcast_to(np.arange(shape[0], dtype=np.int32)[:, None], shape)
        return self._rearranged(tensor.name, READERS[kind.name](blocks, shape), numbered, as_in_transformers(numbered))

    def _rearranged(self, name: str, weight: Quantized, before: np.ndarray, after: np.ndarray) -> Quantized:
        """Does to the weight what turned `before`, in which each element is its row's number, into `after`."""
        if after is before:
            return weight
        for transposed, rows in ((False, after), (True, after.T)):
            if (
                rows.shape == before.shape
                and (rows == rows[:, :1]).all()
                and (np.sort(rows[:, 0]) == before[:, 0]).all()
            ):
                moved = weight.with_rows(torch.tensor(rows[:, 0]))
                return dataclasses.replace(moved, shape=after.shape, transposed=transposed)
        raise GenerateError(f"in {self._path}, the blocks of {name} cannot be used as they are")
