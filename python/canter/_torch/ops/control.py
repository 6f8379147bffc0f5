"""torch.cond and torch.while_loop. The status of the program's checks goes through them as one more value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from canter._torch.hlo import Operand, Type, Value
from canter._torch.lowering import Op, lowers
from canter._torch.private import cond_op, while_loop_op
from canter._torch.sizes import Size, SymbolicSizeError, is_static, same_shape


def _as_values(op: Op, operands: Sequence[Any]) -> list[Value]:
    operands = [op.builder.value(x, torch.int64) if isinstance(x, Size) else x for x in operands]
    return [x if isinstance(x, Value) else op.builder.constant(x) for x in operands]


def _run(op: Op, module: GraphModule, status: Value, inputs: Sequence[Any]) -> list[Value]:
    op.lowering.status = status
    results = _as_values(op, op.lowering.run(module, inputs))
    return [op.lowering.status, *results]


@lowers(cond_op)
def branch(op: Op, condition: Operand, if_true: GraphModule, if_false: GraphModule, inputs: Sequence[Any]) -> list[Any]:
    if not isinstance(condition, Value):
        return op.lowering.run(if_true if condition else if_false, inputs)
    status, types = op.lowering.status, list[Type]()

    def side(module: GraphModule) -> list[Value]:
        results = _run(op, module, status, inputs)
        if any(
            not is_static(a.shape + b.shape) and not same_shape(a.shape, b.shape)
            for a, b in zip(types, results, strict=False)
        ):
            raise SymbolicSizeError("the branches' shapes differ")
        types[:] = [x.type for x in results]
        return results

    regions = f"{op.builder.region([], lambda: side(if_true))}, {op.builder.region([], lambda: side(if_false))}"
    op.lowering.status, *results = op.builder.ops("if", [condition.reshape(()).to(torch.bool)], types, "", regions)
    return results


@lowers(while_loop_op)
def loop(op: Op, test: GraphModule, body: GraphModule, carried: Sequence[Any], constant: Sequence[Any]) -> list[Value]:
    start = [op.lowering.status, *_as_values(op, carried)]
    types = [x.type for x in start]
    regions = (
        op.builder.region(types, lambda status, *state: [_run(op, test, status, [*state, *constant])[1].reshape(())]),
        op.builder.region(types, lambda status, *state: _run(op, body, status, [*state, *constant])),
    )
    op.lowering.status, *results = op.builder.ops("while", start, types, "", ", ".join(regions))
    return results
