"""Why a graph cannot be imported, and where in the user's model."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.fx import Node

FRAME = re.compile(r'File "([^"]+)", line (\d+), in \S+(?:\n +(?!File ")(.+))?')
TORCH, EXPORTER = f"{torch.__path__[0]}/", f"{Path(__file__).parents[1]}/_deploy/"  # Neither is the user's code.


class UnsupportedError(NotImplementedError):
    """The program is valid PyTorch, but has no StableHLO form here."""


class DataDependentError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__("a shape or an option depends on data")


class Frame(NamedTuple):
    file: str
    line: int
    code: str


@functools.lru_cache(maxsize=1024)
def _innermost_user_frame(trace: str) -> Frame | None:
    frames = [Frame(file, int(line), code) for file, line, code in FRAME.findall(trace)]
    outside = [frame for frame in frames if not frame.file.startswith((TORCH, EXPORTER))]
    layers = [frame for frame in frames if frame.file.startswith(TORCH + "nn/modules/")]
    return (outside or layers or frames)[-1] if frames else None


def source_of(node: Node) -> Frame | None:
    return _innermost_user_frame(node.meta.get("stack_trace") or "")


def _module_of(node: Node) -> str | None:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return None
    path, kind = list(stack.values())[-1]
    # Dynamo spells a path as the expression that reaches it: L['self']._modules['blocks'][0].
    path = re.sub(r"\._modules\['([^']*)'\]", r".\1", re.sub(r"^[LG]\['([^']*)'\]", r"\1", path))
    name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
    return f"{path} ({name})" if path else None if "canter._deploy" in str(kind) else name


def wrapped_op(node: Node) -> Any:
    """The node's op, or the one that it runs for the sake of its effects."""
    wrapper = getattr(node.target, "__name__", "")
    return node.args[1] if wrapper == "with_effects" else node.args[0] if "auto_functional" in wrapper else node.target


def describe(node: Node) -> str:
    """The op, then on lines of their own its module and its source, as far as they are known."""
    target = wrapped_op(node)
    name = getattr(target, "__name__", "") if target.__class__.__module__ == "builtins" else target
    original = node.meta.get("original_aten")
    lines = [f"{name}, a part of {original}" if original not in (None, target, node.target) else str(name)]
    if module := _module_of(node):
        lines.append(f"in module {module}")
    if frame := source_of(node):
        lines.append(f"at {frame.file}:{frame.line}: {frame.code}".rstrip(": "))
    return "\n  ".join(lines)


@dataclass(frozen=True)
class Refusal:
    """The message of an UnsupportedError, once it is known which op is to blame."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"Canter cannot compile {describe(self.node)}\n  because {self.reason}"


def refusal(node: Node, reason: object) -> Refusal:
    return Refusal(node, str(reason))
