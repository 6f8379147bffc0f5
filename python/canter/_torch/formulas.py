"""Reads the SymPy formulas that PyTorch traces sizes as."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from canter._torch import sizes
from canter._torch.sizes import Dim, SymbolicSizeError

LARGEST_SYMBOL = 2**31 - 1  # StableHLO's get_dimension_size gives an i32.

# By the name of SymPy's class, or of PyTorch's subclass.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": sizes.minimum,
    "Max": sizes.maximum,
}


def symbol_for(traced: torch.SymInt, symbol: Any) -> Dim:
    """One of the symbols in a traced size, with the range that PyTorch's guards keep it in."""
    known = traced.node.shape_env.var_to_range[symbol]
    low = int(known.lower) if known.lower.is_Integer else -math.inf
    if low > LARGEST_SYMBOL:
        raise SymbolicSizeError(f"{symbol} is too large")
    return sizes.symbol(symbol.name, max(low, 0), int(min(known.upper, LARGEST_SYMBOL)))


def translate(formula: Any, symbols: Mapping[Any, Dim]) -> Dim:
    if formula in symbols:
        return symbols[formula]
    if formula.is_Integer:
        return int(formula)
    kind, operands = type(formula).__name__, [translate(x, symbols) for x in formula.args]
    if kind in ("Pow", "PowByNatural") and operands[1] >= 0:
        return math.prod([operands[0]] * operands[1])
    if kind not in _OPERATORS:
        raise SymbolicSizeError(f"the size {formula} is not made of integer arithmetic")
    return functools.reduce(_OPERATORS[kind], operands)
