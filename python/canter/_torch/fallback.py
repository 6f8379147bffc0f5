"""Decides which parts of a graph of ATen ops Canter runs."""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from canter._torch.decompositions import check_supported

# Runs a graph. It takes one list of the inputs, which it may empty, and returns a list of the outputs.
Boxed = Callable[[list[Any]], list[Any]]


def compile_supported(module: GraphModule, compile_part: Callable[[GraphModule], Boxed]) -> Boxed:
    """`compile_part` is given only graphs whose every op has a rule."""
    check_supported(module)
    return compile_part(module)
