"""What a family of programs is, and the random choices that make one of its members."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Shape = tuple[int, ...]

EXTENTS = (2, 3, 4, 5, 7, 8, 10, 13, 16, 17, 24, 31, 33, 50, 64, 67, 100, 129, 257)
FLOATS = (np.float32,) * 6 + (np.float64, np.float64, jnp.bfloat16, np.float16)
WIDE_FLOATS = (np.float32,) * 3 + (np.float64,)
INEXACT = (*FLOATS, np.complex64, np.complex64)
REALS = (*FLOATS, np.int32, np.int32, np.int64, np.uint8, np.int16)
NUMBERS = (*REALS, np.complex64)


@dataclass
class Program:
    function: Callable[..., Any]
    arguments: tuple[np.ndarray, ...]
    note: str = ""  # The choices that its arguments' types do not show.
    differentiable: bool = True


class Dice:
    """The same seed gives the same choices at every `size`, and a program's work is in proportion to `size`."""

    def __init__(self, seed: str, size: int) -> None:
        self.size = size
        self._choices = random.Random(seed)
        self._values = np.random.default_rng(self._choices.getrandbits(32))

    def pick(self, options: Sequence[T]) -> T:
        return self._choices.choice(options)

    def named(self, options: dict[str, T]) -> tuple[str, T]:
        return self.pick(list(options.items()))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self._choices.sample(items, len(items))

    def extent(self, least: int = 2, most: int = 257) -> int:
        return self.pick([extent for extent in EXTENTS if least <= extent <= most])

    def long(self, *others: float) -> int:
        """The extent that makes up the size, together with the `others`."""
        return max(int(self.size / math.prod(others)), 2) + self.pick((0, 0, 1, 3))

    def side(self, *others: float) -> int:
        """The same for two equal extents."""
        return max(int(math.sqrt(self.size / math.prod(others))), 2) + self.pick((0, 0, 1, 3))

    def shape(self, least_rank: int = 1) -> Shape:
        """One of its extents grows with the size."""
        rank = self.pick([rank for rank in (1, 2, 2, 2, 3, 3, 4) if rank >= least_rank])
        fixed = [self.extent(most=(257, 257, 33, 10)[rank - 1]) for _ in range(rank - 1)]
        return tuple(self.shuffled([*fixed, self.long(*fixed)]))

    def axis(self, shape: Shape) -> int:
        return self.pick(range(len(shape)))

    def array(self, shape: Shape, dtype: Any = np.float32, scale: float = 1) -> np.ndarray:
        if np.dtype(dtype).kind in "iu":
            return self._values.integers(0, 100, shape).astype(dtype)
        values = scale * self._values.standard_normal(shape, dtype=np.float32)
        if np.dtype(dtype).kind == "c":
            return (values + 1j * self.array(shape, scale=scale)).astype(dtype)
        return np.asarray(values).astype(dtype)

    def indices(self, limit: int, *shape: int) -> np.ndarray:
        return self._values.integers(0, limit, shape, dtype=np.int32)


Family = Callable[[Dice], Program]
FAMILIES: dict[str, Family] = {}


def family(make: Family) -> Family:
    FAMILIES[make.__name__] = make
    return make
