"""A model's tensors as they are kept in the file, and as the f32 values that its graph sees."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from canter._torch.hlo import Type, Value

Declare = Callable[[torch.Tensor, Type], Value]  # Gives a tensor's bytes as a parameter of that type.


def _as_floats(tensor: torch.Tensor, declare: Declare) -> Value:
    return declare(tensor, Type(tuple(tensor.shape), tensor.dtype)).to(torch.float32)


def _as_nibbles(pairs: torch.Tensor, declare: Declare) -> Value:
    *groups, width = pairs.shape
    return declare(pairs, Type((*groups, 2 * width), torch.uint4))


@dataclass(frozen=True)
class Plain:
    """A tensor as the checkpoint has it. Narrow floats are widened as they are read."""

    tensor: torch.Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.tensor.is_floating_point() else self.tensor.dtype

    def value(self, declare: Declare) -> Value:
        return declare(self.tensor, Type(self.shape, self.tensor.dtype)).to(self.dtype)


@dataclass(frozen=True)
class Quantized:
    """A matrix of (codes - zero) * scale + offset, where the last two are each the product of some tables.

    The codes are [row, group..., member], and each table broadcasts to that.
    """

    shape: tuple[int, ...]
    codes: torch.Tensor  # int8, or uint8 with two codes to a byte, the first in its low bits.
    scales: tuple[torch.Tensor, ...]
    zero: torch.Tensor | int = 0
    offsets: tuple[torch.Tensor, ...] = ()
    transposed: bool = False  # The model's matrix is [in, out].
    dtype: torch.dtype = torch.float32
    has_six_bits: bool = False  # The codes lie in [-32, 32), and are [row, block, group, member].
    upper_bits: torch.Tensor | None = None  # See in_six_bits().

    def in_six_bits(self) -> "Quantized":
        """Without a sign, and in two arrays of nibbles: each code's low bits, and its other two.

        The first half of a block has the low bits of the second array's nibbles, and the second half the high ones.
        """
        codes = (self.codes + 32).view(torch.uint8)
        first, second = (codes >> 4).chunk(2, dim=2)
        return replace(self, codes=in_pairs(codes & 15), zero=32, upper_bits=in_pairs(first | second << 2))

    def _levels(self, declare: Declare) -> Value:
        if self.codes.dtype == torch.int8:
            return declare(self.codes, Type(tuple(self.codes.shape), torch.int8))
        low = _as_nibbles(self.codes, declare)
        if self.upper_bits is None:
            return low
        upper = _as_nibbles(self.upper_bits, declare).to(torch.int32)
        upper = upper.reshape((*upper.shape[:2], 1, *upper.shape[2:]))
        shifts = low.builder.iota((1, 1, 2, 1, 1), 2) * 2
        return low.to(torch.int32) | (upper >> shifts & 3).reshape(low.shape) << 4

    def value(self, declare: Declare) -> Value:
        x = self._levels(declare).to(self.dtype)
        if isinstance(self.zero, torch.Tensor):
            x = x - _as_floats(self.zero, declare)
        elif self.zero:
            x = x - self.zero
        x = x * _product(self.scales, declare)
        x = x + _product(self.offsets, declare) if self.offsets else x
        return x.reshape(self.shape[::-1]).permute([1, 0]) if self.transposed else x.reshape(self.shape)

    def with_rows(self, order: torch.Tensor) -> "Quantized":
        return replace(
            self,
            codes=self.codes[order],
            scales=tuple(table[order] for table in self.scales),
            zero=self.zero[order] if isinstance(self.zero, torch.Tensor) else self.zero,
            offsets=tuple(table[order] for table in self.offsets),
        )


def _product(tables: tuple[torch.Tensor, ...], declare: Declare) -> Value:
    first, *others = (_as_floats(table, declare) for table in tables)
    return math.prod(others, start=first)


def in_pairs(codes: torch.Tensor) -> torch.Tensor:
    """Codes below 16, two to a byte."""
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8).contiguous()


Weight = Plain | Quantized
