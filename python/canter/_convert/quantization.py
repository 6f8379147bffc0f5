"""Rounds matrices to 4 or 8 bits. Canter compiles the arithmetic, which then makes one pass over the floats."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from canter import _native
from canter._convert.weights import Quantized
from canter._torch.arrays import reduce
from canter._torch.hlo import Builder, Type, Value

BLOCK = 1 << 22  # The most weights that are rounded in one call.
REFINEMENTS = 3


@dataclass(frozen=True)
class Quantization:
    bits: int
    group: int

    def size_of(self, count: int) -> int:
        """The bytes that `count` weights take."""
        return count * self.bits // 8 + count // self.group * (4 if self.bits == 4 else 2)

    def allocate(self, shape: Iterable[int], transposed: bool) -> Quantized:
        shape = tuple(shape)
        width = shape[0 if transposed else -1]
        groups = (math.prod(shape) // width, width // self.group)
        codes = torch.empty(*groups, self.group * self.bits // 8, dtype=torch.uint8 if self.bits == 4 else torch.int8)
        scales = torch.empty(*groups, 1, dtype=torch.float16)
        return Quantized(shape, codes, (scales,), torch.empty_like(scales) if self.bits == 4 else 0, (), transposed)

    def apply(self, tensor: torch.Tensor, transposed: bool) -> Quantized:
        weight = self.allocate(tensor.shape, transposed)
        rows = tensor.T if transposed else tensor.flatten(0, -2)
        results = [x for x in (weight.codes, *weight.scales, weight.zero) if isinstance(x, torch.Tensor)]
        count = -(-rows.numel() // BLOCK)
        for block, *parts in zip(*(x.chunk(count) for x in (rows, *results)), strict=True):
            block = block.contiguous()
            groups = Type((len(block), rows.shape[1] // self.group, self.group), block.dtype)
            _compiled(_to_int4 if self.bits == 4 else _to_int8, groups)(
                [block.data_ptr()], [x.data_ptr() for x in parts]
            )
        return weight


def matrices(model: Any, quantization: Quantization | None) -> dict[str, tuple[Quantization, bool]]:
    """By name, how each weight is to be quantised, and whether it is stored as [in, out]."""
    if quantization is None:
        return {}
    owners = {id(weight): module for module in model.modules() for weight in module.parameters(recurse=False)}
    ends = [module.weight for module in (model.get_output_embeddings(), model.get_input_embeddings())]
    found = {}
    for name, weight in model.named_parameters():
        owner = owners[id(weight)]
        is_matrix = weight.ndim == 2 and isinstance(owner, torch.nn.Linear | Conv1D)
        if weight is ends[0]:  # At 4 bits, the layer that makes the logits ruins some models.
            found[name] = Quantization(8, quantization.group), False
        elif is_matrix or weight is ends[1] or (weight.ndim == 3 and "expert" in name):
            found[name] = quantization, isinstance(owner, Conv1D)
    return found


@functools.cache
def _compiled(function: Callable[[Value], Sequence[Value]], groups: Type) -> _native.Executable:
    builder = Builder()
    return _native.Executable(builder.module(function(builder.parameter(*groups).to(torch.float32))))


def _each_group(x: Value, combiner: str = "add") -> Value:
    return reduce(x, combiner, [2], keep=True)


def _storable(scales: Value) -> Value:
    """Rounded as they will be stored, and never 0."""
    return scales.maximum(2**-24).minimum(torch.finfo(torch.float16).max).to(torch.float16).to(torch.float32)


def _nearest(x: Value, low: int, high: int) -> Value:
    return x.apply("round_nearest_even").maximum(low).minimum(high)


def _to_int8(x: Value) -> list[Value]:
    scales = _storable(_each_group(x.apply("abs"), "maximum") / 127)
    return [_nearest(x * (1 / scales), -127, 127).to(torch.int8), scales.to(torch.float16)]


def _to_int4(x: Value) -> list[Value]:
    """Starts from each group's range, and then fits its scale and its lowest value by least squares.

    Columns of small weights count for more in the fit, because they tend to meet large activations.
    """
    power = reduce(x * x, "add", [0], keep=True)
    importance = 1 / (power + _each_group(power) * (0.01 / x.shape[2]) + 1e-20)
    importance = importance / _each_group(importance)
    low = _each_group(x, "minimum").minimum(0)
    scales = widest = _storable((_each_group(x, "maximum").maximum(0) - low) / 15)
    centre = _each_group(importance * x)
    for _ in range(REFINEMENTS):
        levels = _nearest((x - low) * (1 / scales), 0, 15)
        middle = _each_group(importance * levels)
        spread = importance * (levels - middle)
        slope = _each_group(spread * (x - centre)) / _each_group(spread * (levels - middle)).maximum(1e-6)
        scales = _storable(slope.maximum(widest / 2).minimum(widest * 2))
        low = centre - scales * middle
    zeros = (-low / scales).to(torch.float16)
    levels = _nearest(x * (1 / scales) + zeros.to(torch.float32), 0, 15)
    return [levels.to(torch.uint4), scales.to(torch.float16), zeros]
