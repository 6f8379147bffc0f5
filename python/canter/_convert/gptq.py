"""GPTQ and AWQ checkpoints. Their codes are only moved, so that each output's lie side by side.

A linear layer has these tensors. Words are int32, with the first code in the lowest bits.

    qweight   GPTQ: [in / codes in a word, out]    AWQ: [in, out / codes in a word]
    qzeros    [group, out / codes in a word]
    scales    [group, out]
    g_idx     [in], the group of each input. GPTQ only.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from canter._convert.weights import Plain, Quantized, Weight, in_pairs
from canter._text.errors import GenerateError

AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # Where in its word each of eight outputs is.
INPUT_ORDER = "canter_input_order"


def _unpack(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Along the last axis."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return (words.contiguous().view(torch.uint8)[..., None] >> shifts & (1 << bits) - 1).flatten(-2)


def _take_inputs_in_order(layer: Any, arguments: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return arguments[0].index_select(-1, getattr(layer, INPUT_ORDER))


class PackedFormat:
    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        """`settings` is the quantization_config of the model `name`."""
        self._name, self._bits = name, settings.get("bits", 4)
        method = str(settings.get("quant_method"))
        self._is_awq = method == "awq"
        keys = ("version", "format") if self._is_awq else ("checkpoint_format", "format")
        form = next((str(settings[key]).lower() for key in keys if settings.get(key)), method)
        known = {"gptq": (("gptq", "gptq_v2"), (2, 4, 8)), "awq": (("awq", "gemm"), (4,))}
        if method not in known or form not in known[method][0] or self._bits not in known[method][1]:
            raise GenerateError(
                f"{name} is quantised as {method} ({form}, {self._bits} bits); "
                "Canter reads GPTQ at 2, 4 or 8 bits, AWQ's GEMM form, and GGUF"
            )
        self._stored_zero_bias = 1 if form == "gptq" else 0  # The first version stores each zero point less one.

    def read(self, model: Any, stored: Mapping[str, torch.Tensor]) -> Iterator[tuple[str, Weight]]:
        """Each of the model's parameters that the checkpoint has."""
        prefix = f"{model.base_model_prefix}."
        for name, parameter in model.named_parameters():
            layer_name = name.removesuffix(".weight")
            for key in (name, name.removeprefix(prefix)):
                start = key.removesuffix("weight")
                if key in stored:
                    yield name, Plain(stored[key].clone())
                    break
                if f"{start}qweight" in stored and layer_name != name:
                    parts = {part: stored.get(start + part) for part in ("qweight", "qzeros", "scales", "g_idx")}
                    yield name, self._matrix(layer_name, model.get_submodule(layer_name), parameter.shape, parts)
                    break

    def _matrix(self, name: str, layer: Any, shape: tuple[int, ...], parts: Mapping[str, Any]) -> Quantized:
        transposed, each = isinstance(layer, Conv1D), 32 // self._bits
        outputs, inputs = shape[::-1] if transposed else shape
        groups = 0 if parts["scales"] is None else len(parts["scales"])
        expected = {
            "qweight": (inputs, outputs / each) if self._is_awq else (inputs / each, outputs),
            "qzeros": (groups, outputs / each),
            "scales": (groups, outputs),
        }
        for part, sizes in expected.items():
            is_right = parts[part] is not None and parts[part].shape == sizes
            if (
                not is_right
                or not groups
                or inputs % (2 * groups)
                or (part != "scales") != (parts[part].dtype == torch.int32)
            ):
                raise GenerateError(f"in {self._name}, {name}.{part} does not suit a layer from {inputs} to {outputs}")

        zeros = _unpack(parts["qzeros"], self._bits)
        if self._is_awq:
            codes = _unpack(parts["qweight"], self._bits)
            codes, zeros = (x.unflatten(1, (-1, each))[..., AWQ_PLACES].flatten(1) for x in (codes, zeros))
            codes = codes.T
        else:
            codes = self._in_group_order(name, layer, _unpack(parts["qweight"].T, self._bits), parts["g_idx"], groups)
        zeros = (zeros + self._stored_zero_bias & (1 << self._bits) - 1).T[..., None].to(torch.float16)
        codes = codes.reshape(outputs, groups, -1)
        if self._bits == 8:
            codes, zeros = (codes ^ 128).view(torch.int8).contiguous(), zeros - 128
        return Quantized(
            tuple(shape),
            codes if self._bits == 8 else in_pairs(codes),
            scales=(parts["scales"].T[..., None].clone(memory_format=torch.contiguous_format),),
            zero=int(zeros.min()) if zeros.min() == zeros.max() else zeros.contiguous(),
            transposed=transposed,
        )

    def _in_group_order(self, name: str, layer: Any, codes: torch.Tensor, group_of: Any, groups: int) -> torch.Tensor:
        """With activation order, a group's inputs are scattered. They are sorted, and the layer's input to match."""
        plain = torch.arange(codes.shape[1]) // (codes.shape[1] // groups)
        if group_of is None or torch.equal(group_of.long(), plain):
            return codes
        ordered, order = group_of.long().sort(stable=True)
        if not torch.equal(ordered, plain):
            raise GenerateError(f"in {self._name}, {name}.g_idx does not cut the inputs into {groups} equal groups")
        layer.register_buffer(INPUT_ORDER, order.int())
        layer.register_forward_pre_hook(_take_inputs_in_order)
        return codes[:, order]
