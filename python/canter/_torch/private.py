"""The private names of PyTorch that torch.compile's back end needs. A new release may move any of them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

__all__ = [
    "DataDependentOutputException",
    "FakeTensor",
    "FakeTensorMode",
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "cond_op",
    "enable_python_dispatcher",
    "run_and_save_rng_state",
    "run_with_rng_state",
    "tree_leaves",
    "while_loop_op",
]

make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
no_torch_function = torch._C._disabled_torch_function_impl
to_functional = torch._to_functional_tensor
set_grad_enabled = torch._C._set_grad_enabled
log_api_usage = torch._C._log_api_usage_once

# Where the functions live that do nothing but call ATen's ops, or do arithmetic.
FUNCTION_MODULES = {"torch", "torch.functional", "torch.nn.functional", "_operator", "math", "builtins"} | {
    f"torch._C._{name}" for name in ("fft", "linalg", "nn", "special")
}


def schema(op: OpOverload) -> Any:
    return op._schema


def overload_name(op: OpOverload) -> str:
    return op._overloadname


def has_kernel(op: OpOverload) -> bool:
    return torch._C._dispatch_has_kernel(op.name())


def symbolic_function(name: str) -> Callable[..., Any]:
    """What a function of `math` is traced as."""
    return getattr(torch, f"_sym_{name}")


def version(tensor: torch.Tensor) -> int:
    """Counts the in-place ops on it."""
    return tensor._version


def is_module_state(tensor: torch.Tensor) -> bool:
    """Whether Dynamo found it among a module's parameters or buffers."""
    return getattr(tensor, "_dynamo_static_input_type", None) is not None


def compiling() -> contextlib.AbstractContextManager[None]:
    """Makes torch.compiler.is_compiling() true."""
    from torch._export.utils import _compiling_state_context

    return _compiling_state_context()


@contextlib.contextmanager
def functionalization() -> Iterator[None]:
    torch._enable_functionalization(reapply_views=True)
    try:
        yield
    finally:
        torch._disable_functionalization()


def from_functional(x: torch.Tensor) -> torch.Tensor:
    torch._sync(x)
    return torch._from_functional_tensor(x) if torch._is_functional_tensor(x) else x


def is_intercepted() -> bool:
    """Whether a transform such as vmap or autocast, or a mode of the user's, changes what an op does."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._is_any_autocast_enabled()
        or torch.autograd.forward_ad._current_level >= 0
        or any(
            type(mode).__module__.partition(".")[0] != "torch"
            for mode in torch.overrides._get_current_function_mode_stack()
        )
    )


def aot_autograd(compile_graph: Callable[..., Any], decompositions: Mapping[Any, Any]) -> Callable[..., Any]:
    """A back end that has `compile_graph` compile the forward and the backward graph of ATen ops."""
    from torch._dynamo.backends import common
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    return common.aot_autograd(
        fw_compiler=compile_graph,
        decompositions=decompositions,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
