"""Traces a function of tensors straight to a functional graph of ATen ops, at fixed sizes.

It gives a graph like torch.export's, many times sooner: a model's layers repeat, so what an op returns is
worked out once for each signature, and no Python code is generated for the graph.
"""

import operator
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from canter._torch import private
from canter._torch.decompositions import decompositions
from canter._torch.hlo import Type
from canter._torch.lowering import RULES, aten


class _Traced(torch.Tensor):
    """A tensor without data, which stands for a node."""

    node: Node
    __torch_function__ = private.no_torch_function

    @staticmethod
    def __new__(cls: Any, node: Node, like: torch.Tensor) -> Any:
        layout = like.shape, like.stride(), like.storage_offset()
        self = private.make_wrapper_subclass(cls, *layout, dtype=like.dtype, device="cpu")
        self.node, node.meta["val"] = node, like
        return self

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> None:
        raise RuntimeError(f"{op} was given a traced tensor after its trace had ended")


def _each(function: Callable[[torch.Tensor], Any], x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_each(function, item) for item in x]
    return function(x) if isinstance(x, torch.Tensor) else x


def _signature(x: Any) -> tuple[Any, ...]:
    if isinstance(x, list | tuple):
        return tuple(map(_signature, x))
    return (x.shape, x.stride(), x.storage_offset(), x.dtype) if isinstance(x, torch.Tensor) else (type(x), x)


class _Recorder(private.TorchDispatchMode):
    def __init__(self, *, sources: bool) -> None:
        super().__init__()
        self.module = torch.nn.Module()
        self.module.graph = self.graph = Graph()
        self.fakes = private.FakeTensorMode(allow_non_fake_inputs=True)
        self._sources = sources
        self._results: dict[Hashable, Any] = {}

    def node_of(self, x: torch.Tensor) -> Node:
        if isinstance(x, _Traced):
            return x.node
        name = f"constant{len(self.graph.nodes)}"
        setattr(self.module, name, x)
        node = self.graph.create_node("get_attr", name)
        node.meta["val"] = x
        return node

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op in (aten.lift_fresh.default, aten._local_scalar_dense.default) and not isinstance(args[0], _Traced):
            return op(*args)
        if op not in RULES:
            with self:
                parts = decompositions().get(op, op.decompose)(*args, **kwargs)
            if parts is not NotImplemented:
                return parts

        key = (op, _signature(args), _signature(list(kwargs.items())))
        operands, named = tuple(_each(self.node_of, args)), {name: _each(self.node_of, x) for name, x in kwargs.items()}
        if key not in self._results:
            examples = torch.fx.map_arg((operands, named), lambda node: node.meta["val"])
            with self.fakes:
                self._results[key] = op(*examples[0], **examples[1])
        results = self._results[key]
        if not isinstance(results, torch.Tensor | list | tuple):
            return results
        node = self.graph.create_node("call_function", op, operands, named, name="n")
        if self._sources:
            node.meta["stack_trace"] = "".join(line for line in traceback.format_stack() if __file__ not in line)
        if isinstance(results, torch.Tensor):
            return _Traced(node, results)
        node.meta["val"] = results
        items = (self.graph.call_function(operator.getitem, (node, place)) for place in range(len(results)))
        return type(results)(None if x is None else _Traced(item, x) for item, x in zip(items, results, strict=True))


def _functionalize(function: Callable[..., Any]) -> Callable[..., Any]:
    """As torch.func.functionalize, which refuses the autograd functions that some models define."""

    def functional(*inputs: torch.Tensor) -> Any:
        wrapped = [private.to_functional(x) for x in inputs]
        with private.functionalization():
            results = function(*wrapped)
        for old, new in zip(inputs, map(private.from_functional, wrapped), strict=True):
            if new is not old:
                old.copy_(new)
        return _each(private.from_functional, results)

    return functional


def trace(function: Callable[..., Any], inputs: Sequence[Type], *, sources: bool = False) -> torch.nn.Module:
    """Returns a module with the `graph` and its constants. With `sources`, nodes say where they came from."""
    recorder = _Recorder(sources=sources)
    with recorder.fakes:
        examples = [torch.empty(shape, dtype=dtype) for shape, dtype in inputs]
    traced = [_Traced(recorder.graph.placeholder("x"), example) for example in examples]
    with private.compiling(), recorder:  # The first tells models not to look at their tensors' contents.
        results = _functionalize(function)(*traced)
    recorder.graph.output(_each(recorder.node_of, results))
    return recorder.module
