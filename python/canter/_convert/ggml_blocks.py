"""ggml's blocks of quantised weights, taken apart into codes and tables. No number is rounded.

Each function takes [row, block, byte] and the matrix's shape. Codes of 5 and 6 bits get a byte each.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from canter._convert.weights import Quantized, in_pairs

Shape = tuple[int, ...]


def _half(two_bytes: Tensor) -> Tensor:
    return two_bytes.clone(memory_format=torch.contiguous_format).view(torch.float16)


def _fields(x: Tensor, bits: int) -> Tensor:
    """[..., byte] becomes [..., field, byte], with the lowest field first."""
    return x[..., None, :] >> torch.arange(0, 8, bits, dtype=torch.uint8)[:, None] & (1 << bits) - 1


def _nibbles(x: Tensor) -> Tensor:
    """All the low ones come before the high ones."""
    return _fields(x, 4).flatten(-2)


def _five_bits(high: Tensor, low: Tensor) -> Tensor:
    return (_nibbles(low) | _fields(high, 1).mT.flatten(-2) << 4).view(torch.int8)


def _q4_0(blocks: Tensor, shape: Shape) -> Quantized:
    scale, codes = blocks.split([2, 16], -1)
    return Quantized(shape, in_pairs(_nibbles(codes)), (_half(scale),), zero=8)


def _q4_1(blocks: Tensor, shape: Shape) -> Quantized:
    scale, least, codes = blocks.split([2, 2, 16], -1)
    return Quantized(shape, in_pairs(_nibbles(codes)), (_half(scale),), offsets=(_half(least),))


def _q5_0(blocks: Tensor, shape: Shape) -> Quantized:
    scale, high, low = blocks.split([2, 4, 16], -1)
    return Quantized(shape, _five_bits(high, low) - 16, (_half(scale),))


def _q5_1(blocks: Tensor, shape: Shape) -> Quantized:
    scale, least, high, low = blocks.split([2, 2, 4, 16], -1)
    return Quantized(shape, _five_bits(high, low), (_half(scale),), offsets=(_half(least),))


def _q8_0(blocks: Tensor, shape: Shape) -> Quantized:
    scale, codes = blocks.split([2, 32], -1)
    return Quantized(shape, codes.clone(memory_format=torch.contiguous_format).view(torch.int8), (_half(scale),))


def _with_six_bit_tables(shape: Shape, codes: Tensor, heading: Tensor) -> Quantized:
    """Each of a block's eight groups has a scale and a minimum of 6 bits, which two halves of the block's multiply."""
    scale, least, first_scales, first_minima, rest = heading.split([2, 2, 4, 4, 4], -1)
    scales = torch.cat([first_scales & 63, rest & 15 | first_scales >> 6 << 4], -1)[..., None]
    minima = torch.cat([first_minima & 63, rest >> 4 | first_minima >> 6 << 4], -1)[..., None]
    return Quantized(shape, codes, (_half(scale)[..., None], scales), offsets=(-_half(least)[..., None], minima))


def _eight_groups(low: Tensor) -> Tensor:
    return _fields(low.unflatten(-1, (4, 32)), 4).flatten(-3, -2)


def _q4_k(blocks: Tensor, shape: Shape) -> Quantized:
    heading, codes = blocks.split([16, 128], -1)
    return _with_six_bit_tables(shape, in_pairs(_eight_groups(codes)), heading)


def _q5_k(blocks: Tensor, shape: Shape) -> Quantized:
    heading, high, low = blocks.split([16, 32, 128], -1)
    return _with_six_bit_tables(shape, (_eight_groups(low) | _fields(high, 1) << 4).view(torch.int8), heading)


def _q6_k(blocks: Tensor, shape: Shape) -> Quantized:
    low, high, scales, scale = blocks.split([128, 64, 16, 2], -1)
    codes = _nibbles(low.unflatten(-1, (2, 64))) | _fields(high.unflatten(-1, (2, 32)), 2).flatten(-2) << 4
    codes = (codes.view(torch.int8) - 32).flatten(-2).unflatten(-1, (16, 16))
    tables = _half(scale)[..., None], scales.contiguous().view(torch.int8)[..., None]
    return Quantized(shape, codes, tables, has_six_bits=True)


READERS: dict[str, Callable[[Tensor, Shape], Quantized]] = {
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q8_0": _q8_0,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
}
