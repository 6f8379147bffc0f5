"""Sizes that are known only when a program runs, as polynomials in named symbols.

A Size does arithmetic as an int does, and gives an int wherever the symbols cancel. A comparison has an answer only if
that answer holds over the symbols' whole ranges. Any other raises, as does using a Size as a number.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

FUNCTIONS: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "%": operator.mod, "min": min, "max": max}


class SymbolicSizeError(Exception):
    """The graph has no one lowering for all of its sizes."""


@dataclass(frozen=True, order=True)
class Factor:
    """A symbol, or one of FUNCTIONS of two sizes. Its value lies from `low` to `high`, which may be infinite."""

    text: str
    low: float = field(compare=False)
    high: float = field(compare=False)
    function: str = field(default="", compare=False)
    operands: tuple[Dim, ...] = field(default=(), compare=False)

    def at(self, values: Mapping[str, int]) -> int:
        if not self.function:
            return values[self.text]
        return FUNCTIONS[self.function](*(evaluate(x, values) for x in self.operands))


Product: TypeAlias = tuple[Factor, ...]  # In sorted order. The empty one is 1.
Terms: TypeAlias = Mapping[Product, int]


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection, for integers alone."""

    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, int | Size) and isinstance(b, int | Size):
            return function(a, b)
        if isinstance(a, float | complex) or isinstance(b, float | complex):
            raise SymbolicSizeError(f"{a} and {b} are not both integers")
        return NotImplemented

    return apply, lambda a, b: apply(b, a)


def _terms(x: Dim) -> Terms:
    return x.terms if isinstance(x, Size) else {(): x}


def _sum(terms: Iterable[tuple[Product, int]]) -> Dim:
    totals: dict[Product, int] = {}
    for product, coefficient in terms:
        totals[product] = totals.get(product, 0) + coefficient
    kept = {product: coefficient for product, coefficient in totals.items() if coefficient}
    return Size(kept) if any(kept) else kept.get((), 0)


def _add(a: Dim, b: Dim) -> Dim:
    return _sum([*_terms(a).items(), *_terms(b).items()])


def _multiply(a: Dim, b: Dim) -> Dim:
    return _sum((tuple(sorted(p + q)), c * d) for p, c in _terms(a).items() for q, d in _terms(b).items())


def _apply(function: str, a: Dim, b: Dim, low: float, high: float) -> Dim:
    text = f"{function}({a},{b})" if function.isalpha() else f"(({a}){function}({b}))"
    return int(low) if low == high else Size({(Factor(text, low, high, function, (a, b)),): 1})


def _split(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Returns (q, r) such that a = q * b + r, with as much in q as can be seen term by term."""
    if bounds(b)[0] < 1:
        raise SymbolicSizeError(f"the divisor {b} may not be positive")
    if same(a, b):
        return 1, 0
    (divisor, scale), *others = _terms(b).items()
    quotient = _sum(
        (tuple((Counter(product) - Counter(divisor)).elements()), coefficient // scale)
        for product, coefficient in _terms(a).items()
        if not others and Counter(divisor) <= Counter(product) and (coefficient % scale == 0 or not product)
    )
    return quotient, a - quotient * b


def _floor_divide(a: Dim, b: Dim) -> Dim:
    quotient, rest = _split(a, b)
    match list(_terms(rest).items()):  # One spelling for a chain of halvings, such as a network's strides make.
        case [((Factor(function="//", operands=(dividend, int(divisor))),), 1), *others] if not any(dict(others)):
            return quotient + (dividend + dict(others).get((), 0) * divisor) // (divisor * b)
    (low, high), (least, most) = bounds(rest), bounds(b)
    low = low if math.isinf(low) else min(low // least, low // most)
    high = high if math.isinf(high) else max(high // least, high // most)
    return quotient + _apply("//", rest, b, low, high)


def _modulo(a: Dim, b: Dim) -> Dim:
    rest = _split(a, b)[1]
    return rest if bounds(rest)[0] >= 0 and bounds(b - rest)[0] > 0 else _apply("%", rest, b, 0, bounds(b)[1] - 1)


def _is_less(a: Dim, b: Dim) -> bool:
    low, high = bounds(b - a)
    if low <= 0 < high:
        raise SymbolicSizeError(f"{a} is less than {b} at some sizes only")
    return low > 0


def _is_equal(a: Dim, b: Dim) -> bool:
    return same(a, b) or not (_is_less(a, b) or _is_less(b, a))


class Size:
    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0])))
        spelled = (
            "-+"[coefficient > 0]
            + "*".join([str(abs(coefficient))] * (abs(coefficient) != 1 or not product) + [x.text for x in product])
            for product, coefficient in self.terms.items()
        )
        self.text = f"0{''.join(spelled)}".removeprefix("0+")  # As the compiler's `shapes` option reads it.

    @functools.cached_property
    def bounds(self) -> tuple[float, float]:
        """Each factor is written as its least value plus an excess, so that a * b - b is seen to grow with both."""
        excesses: dict[Product, int] = {}
        for product, coefficient in self.terms.items():
            if any(math.isinf(x.low) for x in product):
                return -math.inf, math.inf
            for chosen in itertools.product((False, True), repeat=len(product)):
                excess = tuple(itertools.compress(product, chosen))
                least = math.prod(int(x.low) for x, is_excess in zip(product, chosen, strict=True) if not is_excess)
                excesses[excess] = excesses.get(excess, 0) + coefficient * least
        start = excesses.pop(())
        reaches = [c * math.prod(x.high - x.low for x in excess) for excess, c in excesses.items() if c]
        return start + sum(x for x in reaches if x < 0), start + sum(x for x in reaches if x > 0)

    __add__, __radd__ = _arithmetic(_add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _add(a, -b))
    __mul__, __rmul__ = _arithmetic(_multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(_floor_divide)
    __mod__, __rmod__ = _arithmetic(_modulo)
    __lt__, __gt__ = _arithmetic(_is_less)
    __ge__, __le__ = _arithmetic(lambda a, b: not _is_less(a, b))
    __eq__ = _arithmetic(_is_equal)[0]

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __index__(self) -> NoReturn:
        raise SymbolicSizeError(f"{self} is needed as a number")

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


Dim: TypeAlias = int | Size


def symbol(name: str, low: float, high: float) -> Dim:
    return int(low) if low == high else Size({(Factor(name, low, high),): 1})


def is_symbol(x: Dim) -> bool:
    return isinstance(x, Size) and x.text.isidentifier()


def symbols_in(sizes: Iterable[Dim]) -> dict[str, Factor]:
    found: dict[str, Factor] = {}
    for factor in (factor for x in sizes for product in _terms(x) for factor in product):
        found |= symbols_in(factor.operands) if factor.function else {factor.text: factor}
    return found


def evaluate(x: Any, values: Mapping[str, int]) -> Any:
    """Puts values for the symbols, in a size or in nested lists. Anything else stays as it is."""
    if isinstance(x, Size):
        return sum(c * math.prod([factor.at(values) for factor in product]) for product, c in x.terms.items())
    return tuple([evaluate(item, values) for item in x]) if isinstance(x, list | tuple) else x


def bounds(x: Dim) -> tuple[float, float]:
    return x.bounds if isinstance(x, Size) else (x, x)


def is_static(sizes: Iterable[Any]) -> bool:
    return Size not in map(type, sizes)


def same(a: Dim, b: Dim) -> bool:
    """Whether they are one formula. Unlike ==, it never raises, so False means only that they may differ."""
    return str(a) == str(b) if isinstance(a, Size) or isinstance(b, Size) else a == b


def same_shape(a: Sequence[Dim], b: Sequence[Dim]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def minimum(a: Any, b: Any) -> Any:
    low, high = bounds(b - a)
    if low >= 0 or high <= 0:
        return a if low >= 0 else b
    a, b = sorted((a, b), key=str)
    return _apply("min", a, b, *map(min, bounds(a), bounds(b)))


def maximum(a: Any, b: Any) -> Any:
    low, high = bounds(b - a)
    if low >= 0 or high <= 0:
        return b if low >= 0 else a
    a, b = sorted((a, b), key=str)
    return _apply("max", a, b, *map(max, bounds(a), bounds(b)))
