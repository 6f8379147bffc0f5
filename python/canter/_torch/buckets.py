"""The ranges of sizes that one compiled program serves."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from canter._torch.hlo import ELEMENTS, Type
from canter._torch.sizes import Dim, Factor, Size, is_symbol

Range: TypeAlias = tuple[int, int]  # Both ends are in it.

SMALL = 16  # Sizes from 2 to this share a bucket.


def bucket(symbol: Factor, size: int) -> Range:
    """The sizes up to the next power of two, as far as the symbol can take them."""
    top = max(1 << (size - 1).bit_length(), SMALL)
    low, high = (size, size) if size < 2 else (2 if top == SMALL else top // 2 + 1, top)
    return int(max(low, symbol.low)), int(min(high, symbol.high))


def shapes_option(parameters: Iterable[Type], ranges: Mapping[str, Range]) -> str:
    """The compiler's `shapes`, such as "[s0=2..16]x[s0+1]xf32,8xf32". Take the types after Builder.module()."""
    unstated = dict(ranges)

    def spell(size: Dim) -> str:
        if is_symbol(size) and str(size) in unstated:
            return "[{}={}..{}]".format(size, *unstated.pop(str(size)))
        return f"[{size}]" if isinstance(size, Size) else str(size)

    return ",".join("x".join([*map(spell, shape), ELEMENTS[dtype]]) for shape, dtype in parameters)
