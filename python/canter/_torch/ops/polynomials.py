"""The orthogonal polynomials of torch.special, each by its three-term recurrence."""

from collections.abc import Callable

import torch

from canter._torch.hlo import Operand, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.elementwise import promote
from canter._torch.ops.loops import repeat

Recurrence = Callable[[Value, Value, Value, Value], Value]  # P[k + 1], from x, k, P[k - 1] and P[k].

CHEBYSHEV = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}  # The slope and the constant of P[1].


def _define(name: str, slope: int, constant: int, following: Recurrence, *, shifted: bool = False) -> None:
    @lowers(getattr(aten, f"special_{name}"))
    def evaluate(op: Op, x: Operand, degree: Operand) -> Value:
        x, degree = op.builder.align(promote(op, x), promote(op, degree).to(torch.int32))
        x = x * 2 - 1 if shifted else x

        def step(trip: Value, previous: Value, current: Value) -> list[Value]:
            is_needed = trip + 1 < degree
            return [current, is_needed.where(following(x, (trip + 1).to(x.dtype), previous, current), current)]

        one = op.builder.value(1, x.dtype).expand(x.shape)
        return (degree > 0).where(repeat(degree - 1, step, [one, x * slope + constant])[1], degree.eq(0).to(x.dtype))


for _kind, _first in CHEBYSHEV.items():
    _define(f"chebyshev_polynomial_{_kind}", *_first, lambda x, _, p, q: 2 * x * q - p)
    _define(f"shifted_chebyshev_polynomial_{_kind}", *_first, lambda x, _, p, q: 2 * x * q - p, shifted=True)
_define("hermite_polynomial_h", 2, 0, lambda x, k, p, q: 2 * x * q - 2 * k * p)
_define("hermite_polynomial_he", 1, 0, lambda x, k, p, q: x * q - k * p)
_define("laguerre_polynomial_l", -1, 1, lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1))
_define("legendre_polynomial_p", 1, 0, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1))
