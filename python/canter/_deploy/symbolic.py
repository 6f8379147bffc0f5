"""JAX's symbolic shapes, as the ranges that the compiler takes."""

import bisect
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from canter._deploy import arrays
from canter._native import Error

_NO_BOUND = 2**31


def _is_certain(comparison: Callable[[], Any]) -> bool:
    try:
        return bool(comparison())
    except jax.errors.InconclusiveDimensionOperation:
        return False


def _range_of(name: str, scope: jax.export.SymbolicScope) -> str:
    """JAX tells of its constraints only by which comparisons it can decide."""
    (size,) = jax.export.symbolic_shape(name, scope=scope)
    least = bisect.bisect(range(_NO_BOUND), False, key=lambda bound: not _is_certain(lambda: size > bound))
    most = bisect.bisect(range(_NO_BOUND), False, key=lambda bound: _is_certain(lambda: size <= bound))
    if most == _NO_BOUND:
        raise Error(f'the size {name} has no upper bound; give symbolic_shape() constraints=["{name} <= 512"] or so')
    return f"{name}={least}..{most}"


def shapes_option(types: Sequence[Any]) -> str | None:
    """Such as "[n]x3xf32,[2*n]xi32,[n=1..512]", or None if every size is fixed."""
    sizes = [size for it in types for size in it.shape if jax.export.is_symbolic_dim(size)]
    if not sizes:
        return None
    for size in sizes:
        if not re.fullmatch(r"[\w *+-]*", str(size)):
            raise Error(f"an argument's size may only be a sum of products of names, but one is {size}")
    names = sorted({name for size in sizes for name in re.findall(r"[A-Za-z_]\w*", str(size))})

    def spell(it: Any) -> str:
        is_key = jax.dtypes.issubdtype(it.dtype, jax.dtypes.prng_key)
        stored = jax.eval_shape(jax.random.key_data, it) if is_key else it
        spelled = (f"[{size}]" if jax.export.is_symbolic_dim(size) else str(size) for size in stored.shape)
        return "x".join([*spelled, arrays.dtype_name(stored.dtype)])

    return ",".join([*map(spell, types), *(f"[{_range_of(name, sizes[0].scope)}]" for name in names)])
