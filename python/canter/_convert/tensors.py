"""Reading safetensors files, and models whose parameters take no memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from canter._text.errors import GenerateError


def map_tensors(files: Sequence[Path]) -> dict[str, torch.Tensor]:
    """They are views of the mapped files."""
    found: dict[str, torch.Tensor] = {}
    for file in files:
        try:
            found |= safetensors.torch.load_file(file)
        except safetensors.SafetensorError as error:
            raise GenerateError(f"{file} is cut short or damaged; delete it and download it again ({error})") from None
    return found


def hollow_model(config: Any, *, trust_remote_code: bool) -> Any:
    """Its parameters have only shapes, but its buffers are real, since no checkpoint has a table of frequencies."""

    def without_data(_module: Any, _name: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter | None:
        return None if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), requires_grad=False)

    with torch.nn.modules.module.register_module_parameter_registration_hook(without_data):
        return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code).eval()
