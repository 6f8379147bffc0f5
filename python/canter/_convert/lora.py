"""Merges an adapter that PEFT has saved into its base model's weights."""

import functools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from canter._convert.files import Files
from canter._convert.tensors import map_tensors
from canter._text.errors import GenerateError, first_line

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = ("use_dora", "lora_bias", "layer_replication", "alora_invocation_tokens", "target_parameters")
FACTOR = re.compile(r"(?P<layer>.+)\.lora_(embedding_)?(?P<side>[AB])(\.weight)?")

Change = Callable[[torch.Tensor], torch.Tensor]


def _with_product(left: torch.Tensor, right: torch.Tensor, scale: float, weight: torch.Tensor) -> torch.Tensor:
    return torch.addmm(weight.float(), left.float(), right.float(), alpha=scale)


def _replace(model: Any, name: str, tensor: torch.Tensor) -> None:
    """A parameter that was tied to this one stays as it is."""
    layer, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(layer), attribute, torch.nn.Parameter(tensor, requires_grad=False))


class Adapter:
    def __init__(self, files: Files) -> None:
        self._files = files
        try:
            self._config = json.loads((files.folder / CONFIG).read_bytes())
            self.base = str(self._config["base_model_name_or_path"])
        except (ValueError, LookupError, TypeError) as error:
            raise GenerateError(f"cannot read the {CONFIG} of {files.name}: {first_line(error)}") from None
        kinds = [self._config.get("peft_type"), *filter(self._config.get, UNSUPPORTED)]
        if kinds != ["LORA"]:
            raise GenerateError(f"{files.name} is not a plain LoRA adapter, since it has {kinds[-1]}")

    def _scale(self, layer: str, rank: int) -> float:
        patterns = self._config.get("alpha_pattern") or {}
        own = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        alpha = next(own, self._config.get("lora_alpha", 8))
        return alpha / (math.sqrt(rank) if self._config.get("use_rslora") else rank)

    def changes(self, model: Any) -> dict[str, Change]:
        """What to do to each parameter. They wait for their turn, since all of them as f32 may not fit in memory."""
        stored = map_tensors(self._files.fetch([WEIGHTS]))
        stored = {name.removeprefix("base_model.model."): tensor for name, tensor in stored.items()}
        shapes = {name: parameter.shape for name, parameter in model.named_parameters(remove_duplicate=False)}
        factors: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in stored.items():
            if factor := FACTOR.fullmatch(key):
                factors.setdefault(factor["layer"], {})[factor["side"]] = tensor
            elif shapes.get(name := key.replace(".base_layer", "")) == tensor.shape:  # A layer that was trained whole.
                _replace(model, name, tensor)
            else:
                raise self._misfit(key)

        changes: dict[str, Change] = {}
        for layer, pair in factors.items():
            name = f"{layer}.weight"
            if name not in shapes or [x.ndim for x in pair.values()] != [2, 2]:
                raise self._misfit(layer)
            is_turned = isinstance(model.get_submodule(layer), torch.nn.Embedding | Conv1D)
            left, right = (pair["A"].T, pair["B"].T) if is_turned else (pair["B"], pair["A"])
            if (len(left), right.shape[1]) != shapes[name] or left.shape[1] != len(right):
                raise self._misfit(layer)
            _replace(model, name, model.get_parameter(name).data)
            changes[name] = functools.partial(_with_product, left, right, self._scale(layer, len(right)))
        return changes

    def _misfit(self, key: str) -> GenerateError:
        return GenerateError(f"{self._files.name} has {key}, which does not fit its base, {self.base}")
