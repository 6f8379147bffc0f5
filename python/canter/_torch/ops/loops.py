"""Loops that a rule writes for itself."""

from collections.abc import Callable, Sequence

import torch

from canter._torch.arrays import reduce
from canter._torch.hlo import Operand, Value

Body = Callable[..., Sequence[Value]]


def while_any(test: Callable[..., Value], body: Body, start: Sequence[Value]) -> list[Value]:
    """Repeats `body` while any element of `test` holds. Both take the carried values, as separate arguments."""

    def continues(*state: Value) -> list[Value]:
        holds = test(*state)
        return [reduce(holds, "maximum", range(holds.rank))]

    builder, types = start[0].builder, [x.type for x in start]
    return builder.ops("while", start, types, "", f"{builder.region(types, continues)}, {builder.region(types, body)}")


def repeat(count: Operand, body: Body, start: Sequence[Value]) -> list[Value]:
    """`body` takes the number of the trip, and then the carried values."""
    zero = start[0].builder.value(0, torch.int32)
    return while_any(lambda k, *_: k < count, lambda k, *state: [k + 1, *body(k, *state)], [zero, *start])[1:]
