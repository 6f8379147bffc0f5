"""What can be told about a graph from Dynamo without tracing it. Its nodes call PyTorch's Python functions."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from canter._torch import private

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPTIONS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_CONSTANTS = (bool, int, float, complex, str, type(None), type(...), *_OPTIONS)
STATE_CALLS = (private.set_grad_enabled, private.log_api_usage)  # They change no tensor's contents.


class OpaqueError(Exception):
    """It is not one of the few kinds of thing that `signature` can tell apart."""


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def signature(x: Any) -> Hashable:
    """All that an op's trace can depend on in an operand. Its repr is the same in every process."""
    if isinstance(x, _CONSTANTS):
        return repr(x)
    if isinstance(x, Node):
        return "node", x.name
    if isinstance(x, SYMBOLIC):
        formula = x.node.expr  # SymPy would print a float with too few digits.
        return (type(x).__name__, formula) if formula.free_symbols else repr(x.node.pytype(formula))
    if type(x) is private.FakeTensor:
        return "tensor", signature(x.shape), signature(x.stride()), x.dtype
    if isinstance(x, list | tuple):
        return isinstance(x, list), *map(signature, x)
    if isinstance(x, slice):
        return "slice", *map(signature, (x.start, x.stop, x.step))
    if isinstance(x, dict):
        return "dict", *map(signature, x.items())
    raise OpaqueError


def _target_name(node: Node) -> str:
    """Raises unless the function is PyTorch's or Python's own, so that their versions say what it does."""
    target = node.target
    if node.op == "call_method" and hasattr(torch.Tensor, target):
        return target
    if isinstance(target, private.OpOverload | private.OpOverloadPacket):
        if str(target).startswith("aten."):
            return str(target)
    elif target in STATE_CALLS or getattr(target, "__module__", None) in private.FUNCTION_MODULES:
        code = getattr(target, "__code__", None)  # A user's wrapper may have taken the name.
        if code is None or code.co_filename.startswith(f"{torch.__path__[0]}/"):
            return f"{target.__module__}.{target.__name__}"
    raise OpaqueError


def _is_plain(x: Any) -> bool:
    if type(x) is private.FakeTensor:
        return (x.device.type, x.layout) == ("cpu", torch.strided) and not (x.is_complex() or x.is_neg())
    return isinstance(x, torch.SymInt)


def is_inference(module: GraphModule) -> bool:
    """Whether the graph only calls known functions on plain tensors, and autograd has nothing to record."""
    inputs = [example(node) for node in module.graph.find_nodes(op="placeholder")]
    if private.is_intercepted() or not all(map(_is_plain, inputs)):
        return False
    modes = [torch.is_grad_enabled()]
    try:
        for node in module.graph.nodes:
            signature((node.args, node.kwargs))
            if node.target is private.set_grad_enabled:
                modes.append(node.args[0])
            elif node.op not in ("placeholder", "output"):
                _target_name(node)
                # A call that gives nothing is there for its effect on PyTorch's state.
                if example(node) is None and node.target not in (operator.setitem, *STATE_CALLS):
                    return False
                if node.target == "requires_grad_" or node.kwargs.get("requires_grad"):
                    return False
    except OpaqueError:
        return False
    return modes[0] == modes[-1] and not (any(modes) and any(getattr(x, "requires_grad", False) for x in inputs))


def spelling(module: GraphModule) -> list[Any]:
    """All that the lowering of an inference graph depends on in it, down to the lines that its errors name."""
    spelled: list[Any] = [torch.get_default_dtype(), torch.get_default_device()]
    for node in module.graph.nodes:
        if node.op == "placeholder":
            spelled.append((node.name, signature(example(node))))
        elif node.op == "output":
            spelled.append(signature(node.args))
        else:
            place = node.meta.get("stack_trace"), list(node.meta.get("nn_module_stack", {}).values())[-1:]
            scalar = signature(example(node)) if isinstance(example(node), (*SYMBOLIC, int, float)) else None
            spelled.append((node.name, _target_name(node), signature((node.args, node.kwargs)), scalar, place))
    return spelled


def assumptions(module: GraphModule) -> list[str]:
    """What PyTorch's guards promise about the graph's symbols."""
    inputs = map(example, module.graph.find_nodes(op="placeholder"))
    known = next((x.node.shape_env if isinstance(x, torch.SymInt) else x.fake_mode.shape_env for x in inputs), None)
    if known is None:
        return []
    facts = [*{guard.expr for guard in known.guards}, *known.var_to_range.items(), *known.replacements.items()]
    return sorted(map(str, facts))
