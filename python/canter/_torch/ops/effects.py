"""Ops with an effect but no result, such as the checks of torch.linalg. PyTorch threads a token through them."""

from typing import Any

from canter._torch.hlo import Value
from canter._torch.lowering import Op, lowers
from canter._torch.private_export import with_effects


@lowers(with_effects)
def in_order(op: Op, token: Value, target: Any, *arguments: Any) -> list[Any]:
    """Failures are reported in the order of the graph, so the token has nothing to do."""
    return [token, op.lowering.apply(Op(op.lowering, op.node, None), target, arguments, op.node.kwargs)]
