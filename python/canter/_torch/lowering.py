"""Walks an FX graph of ATen ops at fixed or symbolic sizes, and has each op's rule write its StableHLO."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx import GraphModule, Node, map_arg

from canter._torch import formulas, precision, private
from canter._torch.arrays import reduce
from canter._torch.errors import DataDependentError, UnsupportedError, describe, refusal, source_of
from canter._torch.hlo import Builder, Operand, Shape, Value
from canter._torch.sizes import Size, is_static

aten = torch.ops.aten
Rule = TypeVar("Rule", bound=Callable[..., Any])

# A rule takes an Op and then all of the op's arguments, in the order of its schema and with defaults filled in.
RULES: dict[Any, Callable[..., Any]] = {}
# The ops whose rules accept a position or a size that is known only when the program runs.
TAKES_RUNTIME_INTEGERS: set[Any] = set()
NO_FAILURE = 2**31 - 1
SCALAR_TYPES = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}


def overloads(target: Any) -> list[Any]:
    """An op stands for itself, and a packet such as aten.add for its functional overloads on tensors."""
    if not isinstance(target, private.OpOverloadPacket):
        return [target]
    known = (getattr(target, name) for name in target.overloads())
    return [op for op in known if private.has_kernel(op) and not private.schema(op).is_mutable]


def lowers(*targets: Any, runtime_integers: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        ops = [op for target in targets for op in overloads(target)]
        RULES.update(dict.fromkeys(ops, rule))
        if runtime_integers:
            TAKES_RUNTIME_INTEGERS.update(ops)
        return rule

    return register


def find_rule(target: Any, rules: Mapping[Any, Callable[..., Any]] = RULES) -> Callable[..., Any]:
    """An op that another library defines, and may not have yet, is listed by its name."""
    if rule := rules.get(target) or rules.get(str(target)):
        return rule
    if torch.Tag.dynamic_output_shape in getattr(target, "tags", ()):
        raise DataDependentError
    raise UnsupportedError("it has no StableHLO form in Canter; torch.compiler.disable can leave it to PyTorch")


def is_view(node: Node) -> bool:
    if node.op != "call_function":
        return False
    if getattr(node.target, "__name__", "") == "getitem":
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def base_of(node: Node) -> Node:
    """The node that owns this one's memory in PyTorch."""
    while is_view(node):
        node = node.args[0]
    return node


@dataclass(frozen=True)
class Failure:
    """What eager PyTorch would raise, if the program's status says so."""

    kind: type[Exception]
    message: str


class Lowering:
    def __init__(
        self,
        builder: Builder,
        *,
        checked: bool,
        rules: Mapping[Any, Callable[..., Any]] = RULES,
        symbols: Mapping[Any, Any] | None = None,
    ) -> None:
        """`symbols` has a Size for each of PyTorch's whose range the caller knows."""
        self.builder, self.checked, self.rules = builder, checked, rules
        self.values: dict[Node, Any] = {}
        self.mutations: dict[Node, Value] = {}  # The last contents of the inputs that the graph writes to.
        self.failures: list[Failure] = []
        self.status = builder.value(NO_FAILURE, torch.int32)  # The place in `failures` of the first that happened.
        self.seed: Value | None = None  # A parameter that is added for the first random op.
        self.generator: Value | None = None
        self.depth = 0  # How many graphs are being run.
        self._sizes: dict[Any, Any] = dict(symbols or {})

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """Each input is a Value, or a number that is compiled in."""
        self.depth += 1
        for node, given in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
            self.values[node] = given
            self.learn_sizes(node.meta.get("val"), given)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                found = functools.reduce(getattr, node.target.split("."), module)
                self.values[node] = self.builder.constant(found) if isinstance(found, torch.Tensor) else found
            elif node.op == "call_function":
                self.values[node] = self._lower(node)
        self.depth -= 1
        return list(self.read(private.tree_leaves(module.graph.output_node().args[0])))

    def read(self, arguments: Any) -> Any:
        return map_arg(arguments, self.values.__getitem__)

    def symbolic(self, size: Any) -> Any:
        """An input's traced size, whose symbols are left open until the program runs."""
        if isinstance(size, torch.SymInt):
            for symbol in size.node.expr.free_symbols - self._sizes.keys():
                self._sizes[symbol] = formulas.symbol_for(size, symbol)
        return self.concrete(size)

    def concrete(self, size: Any) -> Any:
        """A traced size or stride, which may be a formula, as an int. It is a Size if its symbols were left open."""
        if not isinstance(size, torch.SymInt):
            return size
        formula = size.node.expr
        if formula not in self._sizes:
            if not self._knows(formula):
                raise DataDependentError
            known = {symbol: self._sizes[symbol] for symbol in formula.free_symbols}
            is_number = is_static(known.values())
            self._sizes[formula] = int(formula.subs(known)) if is_number else formulas.translate(formula, known)
        return self._sizes[formula]

    def strides(self, node: Node) -> Shape:
        """The strides that eager PyTorch would give the node's result."""
        return tuple(map(self.concrete, node.meta["val"].stride()))

    def learn_sizes(self, traced: Any, actual: Any) -> None:
        """Gives values to the symbols that first appear here."""
        if isinstance(traced, torch.Tensor) and actual is not None:
            for pair in zip(traced.shape, actual.shape, strict=False):
                self.learn_sizes(*pair)
            if isinstance(actual, torch.Tensor):
                for pair in zip(*((*x.stride(), x.storage_offset()) for x in (traced, actual)), strict=True):
                    self.learn_sizes(*pair)
        elif isinstance(traced, torch.SymInt) and isinstance(actual, int | Size) and not self._knows(traced.node.expr):
            self._sizes[traced.node.expr] = actual

    def _knows(self, formula: Any) -> bool:
        return formula.free_symbols <= self._sizes.keys()

    def _lower(self, node: Node) -> Any:
        if frame := source_of(node):
            self.builder.locate(frame.file, frame.line)
        try:
            return self.apply(Op(self, node, node.meta.get("val")), node.target, *self.read((node.args, node.kwargs)))
        except UnsupportedError as error:
            if not str(error).startswith("Canter cannot"):
                error.args = (refusal(node, error),)
            raise

    def apply(self, op: Op, target: Any, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
        rule = find_rule(target, self.rules)
        if isinstance(target, private.OpOverload):
            defaults, plain = _signature(target)
            given = [*given, *(named.get(name, default) for name, default in defaults[len(given) :])]
            for place in () if target in TAKES_RUNTIME_INTEGERS else plain:
                entries = given[place] if isinstance(given[place], list | tuple) else [given[place]]
                if any(isinstance(x, Value) for x in entries):
                    raise DataDependentError
        return self._conform(op.node, rule(op, *given), op.results)

    def _conform(self, node: Node, result: Any, traced: Any) -> Any:
        """Rounds a rule's result to the type that PyTorch gives it, and checks its shape."""
        if isinstance(traced, list | tuple) and isinstance(result, list | tuple):
            return [self._conform(node, *pair) for pair in zip(result, traced, strict=True)]
        if not isinstance(traced, torch.Tensor) or result is None:
            return result
        self.learn_sizes(traced, result)
        shape = tuple(map(self.concrete, traced.shape))
        if result.shape != shape:
            raise AssertionError(f"a bug in Canter gave shape {result.shape} in place of {shape} to {describe(node)}")
        is_narrowed = result.dtype == torch.float32 and traced.dtype in (torch.bfloat16, torch.float16)
        return result if is_narrowed and precision.stays_wide(node) else result.to(traced.dtype)


@functools.cache
def _signature(op: Any) -> tuple[list[tuple[str, Any]], list[int]]:
    """The names and defaults of an op's arguments, and the places of those that are neither tensors nor Scalars."""
    arguments = private.schema(op).arguments
    plain = [place for place, a in enumerate(arguments) if not any(k in str(a.type) for k in ("Tensor", "number"))]
    return [(a.name, a.default_value) for a in arguments], plain


@dataclass(frozen=True)
class Op:
    """What a rule knows about the node that it lowers."""

    lowering: Lowering
    node: Node
    results: Any  # As they were traced: tensors without data, or symbols.

    @property
    def builder(self) -> Builder:
        return self.lowering.builder

    def traced(self, result: int = 0) -> Any:
        return self.results[result] if isinstance(self.results, list | tuple) else self.results

    @property
    def dtype(self) -> torch.dtype:
        """The type of the first result."""
        traced = self.traced()
        return next((dtype for kinds, dtype in SCALAR_TYPES.items() if isinstance(traced, kinds)), None) or traced.dtype

    @property
    def shape(self) -> Shape:
        return self.shape_of(0)

    def shape_of(self, result: int) -> Shape:
        return tuple(map(self.lowering.concrete, self.traced(result).shape))

    def full(self, fill: Operand, result: int = 0) -> Value:
        return self.builder.value(fill, self.traced(result).dtype).expand(self.shape_of(result))

    def require(self, holds: Value, kind: type[Exception], message: str) -> None:
        """Has the call raise, once the program has run, unless every element holds."""
        lowering = self.lowering
        if lowering.checked:
            passed = reduce(holds, "minimum", range(holds.rank))
            lowering.status = passed.where(lowering.status, lowering.status.minimum(len(lowering.failures)))
            lowering.failures.append(Failure(kind, f"{message}, in {describe(self.node)}"))
