"""Traces an inference graph from Dynamo to a functional graph of ATen ops, without AOTAutograd.

A model's layers repeat, so each call is traced once for its signature, and that piece is then copied. An in-place op
becomes its functional twin, if nothing reads the old memory afterwards. A graph that writes to an input, or through
one view to another, raises, and is left to AOTAutograd.
"""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.node import map_aggregate

from canter._torch import dynamo, private
from canter._torch.decompositions import decompositions
from canter._torch.dynamo import SYMBOLIC, example, signature
from canter._torch.lowering import RULES, aten, base_of, find_rule
from canter._torch.ops.scalars import traced_scalar

# These depend on more than their operands' layouts and contents: on where they lie, or on a flag in them.
_UNTRACEABLE = {aten.as_strided, aten.as_strided_scatter, aten.resize, aten._conj, aten._neg_view}
_SOURCE = ("stack_trace", "nn_module_stack")


class UntraceableError(Exception):
    pass


def _add(graph: Graph, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], meta: Mapping[str, Any]) -> Node:
    node = graph.create_node("call_function", target, tuple(args), dict(kwargs), name="n")
    node.meta.update(meta)
    return node


def _functional_twin(op: Any) -> Any:
    """aten.add.Tensor for aten.add_.Tensor."""
    packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_"), None)
    twin = getattr(packet, private.overload_name(op), op)
    first, second = ([(x.name, str(x.type)) for x in private.schema(y).arguments] for y in (op, twin))
    if private.schema(twin).is_mutable or first != second or torch.Tag.inplace_view in op.tags:
        raise UntraceableError(f"{op} has no functional twin")
    return twin


class _Piece(private.TorchDispatchMode):
    """The ATen ops of one call. A copy_ stands for each write, and `results` has nodes in place of tensors."""

    def __init__(self, call: Node, operands: Any) -> None:
        super().__init__()
        self.graph = Graph()
        self.constants: dict[Node, torch.Tensor] = {}
        self._nodes: dict[int, Node] = {}  # By the id of a fake tensor, which the node keeps alive.
        self._outermost: Any = None
        args, kwargs = map_aggregate(operands, self._input)
        function = getattr(args[0], call.target) if call.op == "call_method" else call.target
        with self:
            results = function(*args[call.op == "call_method" :], **kwargs)
        results = tuple(results) if isinstance(results, tuple) else results
        self.results = map_aggregate(results, lambda x: x if isinstance(x, SYMBOLIC) else self._node_for(x))

    def _input(self, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        fresh = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu")
        self._nodes[id(fresh)] = self.graph.placeholder("x")
        self._nodes[id(fresh)].meta["val"] = fresh
        return fresh

    def _named(self, x: Any) -> Any:
        return map_aggregate(x, self._node_for)

    def _node_for(self, x: Any) -> Any:
        if isinstance(x, SYMBOLIC):
            return _add(self.graph, traced_scalar, (), {}, {"val": x})
        return self._nodes[id(x)] if isinstance(x, torch.Tensor) else x

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # A question about a tensor, such as its device.
            return op(*args, **kwargs)
        if op.overloadpacket in _UNTRACEABLE or torch.Tag.data_dependent_output in op.tags:
            raise UntraceableError(f"it calls {op}")
        if op is aten.lift_fresh.default and id(args[0]) not in self._nodes:
            return self._constant(args[0])
        if op in RULES and not private.schema(op).is_mutable:
            return self._record(op, args, kwargs)
        outer, self._outermost = self._outermost, self._outermost or op
        try:
            with self:
                return self._decompose(op, args, kwargs)
        finally:
            self._outermost = outer

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        parts = decompositions().get(op, op.decompose)(*args, **kwargs) if op not in RULES else NotImplemented
        if parts is not NotImplemented:
            return parts
        if not private.schema(op).is_mutable:
            find_rule(op)
            return self._record(op, args, kwargs)
        contents = args[1] if op is aten.copy_.default else _functional_twin(op)(*args, **kwargs)
        _add(self.graph, aten.copy_.default, self._named((args[0], contents)), {}, {"val": args[0]})
        return args[0]

    def _constant(self, tensor: torch.Tensor) -> torch.Tensor:
        fake = aten.lift_fresh_copy.default(tensor)
        node = self._nodes[id(fake)] = self.graph.create_node("get_attr", "constant")
        node.meta["val"], self.constants[node] = fake, tensor
        return fake

    def _record(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        operands, named = self._named((args, kwargs))
        results = op(*args, **kwargs)
        if not isinstance(results, torch.Tensor | list | tuple):
            return self._without_tensors(op, results)
        node = _add(self.graph, op, operands, named, {"val": results, "original_aten": self._outermost or op})
        if isinstance(results, torch.Tensor):
            self._name(results, node)
        for place, x in enumerate(() if isinstance(results, torch.Tensor) else results):
            if isinstance(x, torch.Tensor):
                self._name(x, _add(self.graph, operator.getitem, (node, place), {}, {"val": x}))
        return results

    def _without_tensors(self, op: Any, result: Any) -> Any:
        if result is None and op is not aten._assert_tensor_metadata.default:
            raise UntraceableError(f"it calls {op}")
        return result

    def _name(self, x: torch.Tensor, node: Node) -> None:
        if id(x) in self._nodes or (x.device.type, x.layout) != ("cpu", torch.strided):
            raise UntraceableError(f"{node.target} gives no new dense tensor on the CPU")
        self._nodes[id(x)] = node


class _Tracer:
    def __init__(self) -> None:
        self.module = torch.nn.Module()
        self.module.graph = self.graph = Graph()
        self._values: dict[Node, Any] = {}  # For each of Dynamo's nodes: one of ours, a list of them, or a scalar.
        self._scalars: dict[Hashable, Node] = {}  # The node that computes each symbolic scalar.
        self._pieces: dict[Hashable, _Piece] = {}
        self._successors: dict[Node, Node] = {}  # The next contents of each tensor that was written to.
        self._overwritten: set[Node] = set()  # The nodes that own those tensors' memory.

    def add(self, node: Node) -> None:
        traced = example(node)
        if node.op == "placeholder":
            added = self.graph.placeholder("x")
            added.meta["val"] = traced
            self._values[node] = added if isinstance(traced, torch.Tensor) else self._scalar(added)
        elif node.op == "output":
            self.graph.output(map_aggregate(self._read(node.args[0]), self._computed))
        elif node.target not in dynamo.STATE_CALLS:
            self._values[node] = self._call(node, *self._read((node.args, node.kwargs)))

    def _read(self, arguments: Any) -> Any:
        return map_arg(arguments, lambda node: map_arg(self._values[node], self._current))

    def _current(self, node: Node) -> Node:
        while node in self._successors:
            node = self._successors[node]
        if self._overwritten and base_of(node) in self._overwritten:
            raise UntraceableError("it writes through one view and reads through another")
        return node

    def _scalar(self, node: Node) -> Any:
        self._scalars.setdefault(signature(node.meta["val"]), node)
        return node.meta["val"]

    def _computed(self, x: Any) -> Any:
        """A symbolic scalar's node, or its number."""
        if not isinstance(x, SYMBOLIC):
            return x
        if not x.node.expr.free_symbols:
            return x.node.pytype(x.node.expr)
        if signature(x) not in self._scalars:
            if not isinstance(x, torch.SymInt):
                raise UntraceableError(f"an op works out {x} for itself")
            self._scalar(_add(self.graph, traced_scalar, (), {}, {"val": x}))
        return self._scalars[signature(x)]

    def _call(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        source, traced = {name: node.meta[name] for name in _SOURCE if name in node.meta}, example(node)
        if node.target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if isinstance(traced, SYMBOLIC) and not traced.node.expr.free_symbols:
            return self._computed(traced)
        if isinstance(traced, SYMBOLIC) and node.target in RULES:
            self._scalar(_add(self.graph, node.target, map_aggregate(args, self._computed), kwargs, {"val": traced}))
            return traced
        if node.target == "item" and args[0].op == "placeholder" and isinstance(traced, torch.SymFloat):
            # Dynamo passes a Python float that may change as a tensor.
            return self._scalar(_add(self.graph, aten._local_scalar_dense.default, args, {}, {"val": traced}))
        if node.target in ("storage_offset", "data_ptr", "is_set_to"):
            raise UntraceableError("it asks where a tensor lies")

        inputs: list[Node] = []
        map_arg((args, kwargs), inputs.append)
        operands = map_arg((args, kwargs), lambda x: x.meta["val"])
        key = node.target, signature(operands)
        if key not in self._pieces:
            self._pieces[key] = _Piece(node, operands)
        return self._copy(self._pieces[key], inputs, source)

    def _copy(self, piece: _Piece, inputs: Sequence[Node], source: Mapping[str, Any]) -> Any:
        copies = dict(zip(piece.graph.find_nodes(op="placeholder"), inputs, strict=True))

        def copied(x: Node) -> Any:
            return self._computed(x.meta["val"]) if x.target is traced_scalar else self._current(copies[x])

        for node in piece.graph.nodes:
            if node in piece.constants:
                name = f"constant{len(self.graph.nodes)}"
                setattr(self.module, name, piece.constants[node])
                copies[node] = self.graph.create_node("get_attr", name)
                copies[node].meta.update(node.meta)
            elif node.target is aten.copy_.default:
                target, contents = map_arg(node.args, copied)
                self._write(target, contents, source)
            elif node.op == "call_function" and node.target is not traced_scalar:
                args, kwargs = map_arg((node.args, node.kwargs), copied)
                copies[node] = _add(self.graph, node.target, args, kwargs, node.meta | source)
        return map_arg(piece.results, copies.__getitem__)

    def _write(self, target: Node, contents: Any, source: Mapping[str, Any]) -> None:
        base, traced = base_of(target), target.meta["val"]
        if base.op == "placeholder":
            raise UntraceableError("it writes to an input")
        if base is not target and signature(traced.numel()) != signature(
            private.tree_leaves(base.meta["val"])[0].numel()
        ):
            raise UntraceableError("it writes to a part of a tensor")
        self._successors[target] = _add(
            self.graph, aten.copy.default, (target, contents), {}, {"val": traced, **source}
        )
        self._overwritten.add(base)


def trace_inference(module: GraphModule) -> torch.nn.Module:
    """Returns a module with the `graph` and its constants. Every op in it has a rule."""
    examples = (example(node) for node in module.graph.nodes)
    fakes = next(x.fake_mode for x in examples if isinstance(x, private.FakeTensor))
    tracer = _Tracer()
    with fakes, private.enable_python_dispatcher(), torch.inference_mode(False), torch.no_grad():
        for node in module.graph.nodes:
            tracer.add(node)
    return tracer.module
