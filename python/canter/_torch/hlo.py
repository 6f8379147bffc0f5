"""Writes StableHLO text. A Value's operators broadcast as NumPy's do, and never promote.

A shape may hold symbolic sizes. Its type then has `?` for them, and ops that spell out sizes take their dynamic forms.
"""

from __future__ import annotations

import functools
import json
import math
import operator
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch

from canter._torch.errors import DataDependentError, UnsupportedError
from canter._torch.sizes import (
    Dim,
    Factor,
    Size,
    SymbolicSizeError,
    bounds,
    is_static,
    is_symbol,
    maximum,
    same,
    same_shape,
    symbols_in,
)

Shape: TypeAlias = tuple[Any, ...]  # Of Dims. A rule that is not written for a Size may take them for ints.
Number: TypeAlias = bool | int | float | complex

ELEMENTS = {
    torch.bool: "i1",
    torch.int4: "i4",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint4: "ui4",
    torch.uint8: "ui8",
    torch.uint16: "ui16",
    torch.uint32: "ui32",
    torch.uint64: "ui64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e4m3fnuz: "f8E4M3FNUZ",
    torch.float8_e5m2: "f8E5M2",
    torch.float8_e5m2fnuz: "f8E5M2FNUZ",
    torch.float8_e8m0fnu: "f8E8M0FNU",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "complex<f32>",
    torch.complex128: "complex<f64>",
}


class Type(NamedTuple):
    shape: Shape
    dtype: torch.dtype


@functools.lru_cache(maxsize=4096)
def _spell(shape: Shape, dtype: torch.dtype) -> str:
    if dtype not in ELEMENTS:
        raise UnsupportedError(f"StableHLO has no type for {dtype}")
    return f"tensor<{''.join('?x' if isinstance(size, Size) else f'{size}x' for size in shape)}{ELEMENTS[dtype]}>"


def ints(values: Iterable[int]) -> str:
    """An attribute that holds a list of integers."""
    text = ", ".join(map(str, map(operator.index, values)))
    return f"array<i64: {text}>" if text else "array<i64>"


def record(kind: str, **fields: Iterable[int] | int) -> str:
    """An attribute such as #stablehlo.dot<...>."""
    values = {name: value if isinstance(value, int) else list(value) for name, value in fields.items()}
    return f"#stablehlo.{kind}<{', '.join(f'{name} = {value}' for name, value in values.items() if value != [])}>"


def pairs(values: Sequence[tuple[int, int]]) -> str:
    """The padding attribute of an op with windows."""
    return f"dense<{[list(map(operator.index, pair)) for pair in values]}> : tensor<{len(values)}x2xi64>"


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        rank = max(len(result), len(shape))
        aligned = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
        result = tuple(b if same(a, 1) else a for a, b in aligned)
    return result


def _float_bits(number: float, dtype: torch.dtype) -> str:
    if dtype == torch.float64:
        return "0x" + struct.pack(">d", number).hex().upper()
    try:
        return "0x" + struct.pack(">f", number).hex().upper()
    except OverflowError:
        return _float_bits(math.copysign(math.inf, number), dtype)


def _binary(name: str, *, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda x, y: x.builder.elementwise(name, *((y, x) if swapped else (x, y)))


def _comparison(direction: str) -> Callable[[Value, Operand], Value]:
    return lambda x, y: x.compare(direction, y)


class Value:
    __slots__ = ("builder", "dtype", "name", "shape")

    def __init__(self, builder: Builder, name: str, shape: Shape, dtype: torch.dtype) -> None:
        self.builder, self.name, self.shape, self.dtype = builder, name, shape, dtype

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def variable(self) -> str:
        """The name of the global that a parameter may become."""
        return self.name.removeprefix("%")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __bool__(self) -> NoReturn:
        raise DataDependentError

    __index__ = __float__ = __complex__ = __bool__
    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swapped=True)  # Integers round to zero.
    __mod__, __pow__ = _binary("remainder"), _binary("power")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right_logical")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    eq, ne = _comparison("EQ"), _comparison("NE")
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def __neg__(self) -> Value:
        return self.apply("negate")

    def __invert__(self) -> Value:
        return self.apply("not")

    def apply(self, name: str) -> Value:
        """A unary elementwise op."""
        real = self.dtype.is_complex and name in ("abs", "real", "imag")
        return self.builder.op(name, [self], self.shape, self.dtype.to_real() if real else self.dtype)

    def compare(self, direction: str, other: Operand, *, total_order: bool = False) -> Value:
        operands = self.builder.align(self, other)
        attributes = f"comparison_direction = #stablehlo<comparison_direction {direction}>"
        if total_order:
            attributes += ", compare_type = #stablehlo<comparison_type TOTALORDER>"
        return self.builder.op("compare", operands, operands[0].shape, torch.bool, attributes)

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        choices = self.builder.align(if_true, if_false)
        shape = broadcast_shape((self.shape, choices[0].shape))
        return self.builder.op("select", [x.expand(shape) for x in (self, *choices)], shape, choices[0].dtype)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return self.ne(0) if dtype == torch.bool else self.builder.op("convert", [self], self.shape, dtype)

    def bitcast(self, dtype: torch.dtype) -> Value:
        """A narrower type gains a last dimension, and a wider one loses it."""
        ratio = self.dtype.itemsize / dtype.itemsize
        shape = self.shape if ratio == 1 else (*self.shape, int(ratio)) if ratio > 1 else self.shape[:-1]
        return self.builder.op("bitcast_convert", [self], shape, dtype)

    def reshape(self, shape: Iterable[int]) -> Value:
        shape = tuple(shape)
        return self if same_shape(shape, self.shape) else self.builder.shaped("reshape", [self], shape, self.dtype)

    def expand(self, shape: Iterable[int], axes: Iterable[int] | None = None) -> Value:
        """Broadcasts. `axes` are where this value's go, by default last."""
        shape = tuple(shape)
        if same_shape(shape, self.shape):
            return self
        axes = list(range(len(shape) - self.rank, len(shape)) if axes is None else axes)
        for size, axis in () if is_static(shape + self.shape) else zip(self.shape, axes, strict=True):
            if not same(size, 1) and not same(size, shape[axis]):
                raise SymbolicSizeError(f"{size} may or may not be broadcast to {shape[axis]}")
        attributes = f"broadcast_dimensions = {ints(axes)}"
        return self.builder.shaped("broadcast_in_dim", [self], shape, self.dtype, attributes)

    def permute(self, order: Iterable[int]) -> Value:
        order = list(order)
        if order == sorted(order):
            return self
        shape = tuple(self.shape[axis] for axis in order)
        return self.builder.op("transpose", [self], shape, self.dtype, f"permutation = {ints(order)}")

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Value:
        if same_shape((start, stop, step), (0, self.shape[axis], 1)):
            return self
        starts, stops, steps, shape = [0] * self.rank, list(self.shape), [1] * self.rank, list(self.shape)
        starts[axis], stops[axis], steps[axis] = start, stop, step
        shape[axis] = (stop - start + step - 1) // step
        if not is_static(starts + stops + steps):
            lists = map(self.builder.sizes, (starts, stops, steps))
            return self.builder.op("real_dynamic_slice", [self, *lists], tuple(shape), self.dtype)
        shape[axis] = max(shape[axis], 0)
        attributes = f"start_indices = {ints(starts)}, limit_indices = {ints(stops)}, strides = {ints(steps)}"
        return self.builder.op("slice", [self], tuple(shape), self.dtype, attributes)

    def flip(self, axes: Iterable[int]) -> Value:
        return self.builder.op("reverse", [self], self.shape, self.dtype, f"dimensions = {ints(axes)}")

    def pad(self, fill: Operand, edges: Mapping[int, tuple[int, int]], gaps: Mapping[int, int] | None = None) -> Value:
        """`edges` and `gaps` give, for some axes, how much goes at the two ends and between elements."""
        low, high = ([edges.get(axis, (0, 0))[side] for axis in range(self.rank)] for side in (0, 1))
        inner = [(gaps or {}).get(axis, 0) for axis in range(self.rank)]
        shape = tuple(
            a + n + maximum(n - 1, 0) * gap + b for a, n, gap, b in zip(low, self.shape, inner, high, strict=True)
        )
        operands = [self, self.builder.value(fill, self.dtype)]
        if not is_static(low + high + inner):
            lists = map(self.builder.sizes, (low, high, inner))
            return self.builder.op("dynamic_pad", [*operands, *lists], shape, self.dtype)
        attributes = (
            f"edge_padding_low = {ints(low)}, edge_padding_high = {ints(high)}, interior_padding = {ints(inner)}"
        )
        return self.builder.op("pad", operands, shape, self.dtype, attributes)


Operand: TypeAlias = Value | Number


class Builder:
    """One function. An op that it has already written is not written again."""

    def __init__(self) -> None:
        self.parameters: list[Value] = []
        self._lines: list[str] = []
        self._known: dict[str, list[Value]] = {}
        self._carriers: dict[str, tuple[Value, int]] = {}  # For each symbol, a parameter and its axis of that size.
        self._functions: list[str] = []
        self._count = 0
        self._places: dict[tuple[str, int], str] = {}
        self._place = ""

    def _name(self) -> str:
        self._count += 1
        return f"%{self._count}"

    def locate(self, file: str, line: int) -> None:
        """Gives the ops that follow a source location."""
        self._place = f" loc({self._places.setdefault((file, line), f'#loc{len(self._places)}')})"

    def parameter(self, shape: Iterable[Dim], dtype: torch.dtype) -> Value:
        parameter = Value(self, f"%arg{len(self.parameters)}", tuple(shape), dtype)
        self.parameters.append(parameter)
        for axis, size in enumerate(parameter.shape):
            if is_symbol(size):
                self._carriers.setdefault(str(size), (parameter, axis))
        return parameter

    def _carrier(self, symbol: Factor) -> tuple[Value, int]:
        """A symbol that is no parameter's size gets an empty parameter of its own."""
        if symbol.text not in self._carriers:
            self.parameter((Size({(symbol,): 1}), 0), torch.int8)
        return self._carriers[symbol.text]

    def _factor(self, factor: Factor) -> Value:
        if not factor.function:
            parameter, axis = self._carrier(factor)
            size = self.op("get_dimension_size", [parameter], (), torch.int32, f"dimension = {axis} : i64")
            return size.to(torch.int64)
        a, b = (self.value(x, torch.int64) for x in factor.operands)
        if factor.function in ("min", "max"):
            return a.minimum(b) if factor.function == "min" else a.maximum(b)
        if bounds(factor.operands[0])[0] >= 0:
            return a % b if factor.function == "%" else a / b
        rest = (a % b + b) % b  # StableHLO rounds to zero, and Python down.
        return rest if factor.function == "%" else (a - rest) / b

    def _size(self, size: Size) -> Value:
        if size.text not in self._known:
            terms = []
            for product, coefficient in size.terms.items():
                scale = [self.value(coefficient, torch.int64)] if coefficient != 1 or not product else []
                terms.append(functools.reduce(Value.__mul__, [*map(self._factor, product), *scale]))
            self._known[size.text] = [functools.reduce(Value.__add__, terms)]
        return self._known[size.text][0]

    def sizes(self, sizes: Sequence[Dim | Value]) -> Value:
        """A list of sizes, as the operand of a dynamic op."""
        key = str([x.name if isinstance(x, Value) else x for x in sizes])
        if key not in self._known:
            parts = [self.value(x, torch.int64).reshape((1,)) for x in sizes]
            self._known[key] = self.ops("concatenate", parts, [Type((len(parts),), torch.int64)], "dimension = 0 : i64")
        return self._known[key][0]

    def shaped(
        self, name: str, operands: Sequence[Value], shape: Shape, dtype: torch.dtype, attributes: str = ""
    ) -> Value:
        """An op whose operands do not decide its shape."""
        if is_static(shape):
            return self.op(name, operands, shape, dtype, attributes)
        return self.op(f"dynamic_{name}", [*operands, self.sizes(shape)], shape, dtype, attributes)

    def ops(
        self, name: str, operands: Sequence[Value], types: Sequence[Type], attributes: str = "", regions: str = ""
    ) -> list[Value]:
        """An op with any number of results. Its name is in the stablehlo dialect unless it has a dot."""
        text = (
            f'"{name if "." in name else "stablehlo." + name}"({", ".join([x.name for x in operands])})'
            f"{regions and f' ({regions})'}{attributes and f' {{{attributes}}}'}"
            f" : ({', '.join([_spell(x.shape, x.dtype) for x in operands])})"
            f" -> ({', '.join([_spell(*type) for type in types])})"
        )
        if text not in self._known:
            results = self._known[text] = [Value(self, self._name(), *type) for type in types]
            self._lines.append(f"{', '.join([x.name for x in results])} = {text}{self._place}")
        return self._known[text]

    def op(
        self,
        name: str,
        operands: Sequence[Value],
        shape: Shape,
        dtype: torch.dtype,
        attributes: str = "",
        regions: str = "",
    ) -> Value:
        return self.ops(name, operands, [Type(shape, dtype)], attributes, regions)[0]

    def region(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> str:
        outer = self._lines, self._known
        self._lines, self._known = [], {}
        try:
            parameters = [Value(self, self._name(), *type) for type in types]
            ending = _terminator("stablehlo.return", body(*parameters))
            heading = f"^bb0({', '.join(f'{x.name}: {_spell(*x.type)}' for x in parameters)}):" if types else ""
            return "\n".join(["{", heading, *self._lines, ending, "}"])
        finally:
            self._lines, self._known = outer

    def function(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> str:
        """Adds a private function of scalars, whose one result has the first type. Returns its symbol."""
        name, region = f"@function{len(self._functions)}", self.region(types, body)
        _, heading, *lines, ending, _ = region.split("\n")
        signature = f"{heading.removeprefix('^bb0').removesuffix(':')} -> {_spell(*types[0])}"
        ending = ending.replace("stablehlo.return", "func.return")
        self._functions.append("\n".join([f"func.func private {name}{signature} {{", *lines, ending, "}"]))
        return name

    def value(self, x: Operand | Size, dtype: torch.dtype) -> Value:
        """Converts a value, or makes a scalar of a number. Integers wrap, as in PyTorch."""
        if isinstance(x, Value):
            return x.to(dtype)
        if isinstance(x, Size):
            return self._size(x).to(dtype)
        if dtype == torch.bool:
            text = "true" if x else "false"
        elif dtype.is_complex:
            text = f"({_float_bits(x.real, dtype.to_real())}, {_float_bits(x.imag, dtype.to_real())})"
        elif not dtype.is_floating_point:
            lowest = torch.iinfo(dtype).min
            text = str((int(x.real) - lowest) % (1 << 8 * dtype.itemsize) + lowest)
        elif dtype.itemsize < 4:
            return self.value(x, torch.float32).to(dtype)
        else:
            text = _float_bits(x.real, dtype)
        return self.op("constant", [], (), dtype, f"value = dense<{text}> : {_spell((), dtype)}")

    def constant(self, data: Any, dtype: torch.dtype | None = None) -> Value:
        """A tensor, or nested lists, as a part of the program."""
        tensor = torch.as_tensor(data, dtype=dtype, device="cpu").detach().resolve_conj()
        shape = tuple(tensor.shape)
        if tensor.numel() <= 1:
            return self.value(tensor.item() if tensor.numel() else 0, tensor.dtype).expand(shape)
        if tensor.dtype == torch.bool:
            return self.constant(tensor.to(torch.uint8)).to(torch.bool)
        digits = tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes().hex()
        return self.op(
            "constant", [], shape, tensor.dtype, f'value = dense<"0x{digits}"> : {_spell(shape, tensor.dtype)}'
        )

    def iota(self, shape: Iterable[int], axis: int = 0, dtype: torch.dtype = torch.int32) -> Value:
        return self.shaped("iota", [], tuple(shape), dtype, f"iota_dimension = {axis} : i64")

    def align(self, *operands: Operand) -> list[Value]:
        """Broadcasts to one shape. Numbers take the type of the first value."""
        values = [x for x in operands if isinstance(x, Value)]
        shape = broadcast_shape(x.shape for x in values)
        return [(x if isinstance(x, Value) else self.value(x, values[0].dtype)).expand(shape) for x in operands]

    def elementwise(self, name: str, *operands: Operand) -> Value:
        values = self.align(*operands)
        return self.op(name, values, values[0].shape, values[0].dtype)

    def module(
        self, results: Sequence[Value], donors: Mapping[int, Value] | None = None, variables: Collection[Value] = ()
    ) -> str:
        """The whole text. `donors` gives, for the last results, the parameter whose memory they take.

        The parameters in `variables` become globals, and the results that replace them are stored there.
        """
        for symbol in symbols_in(size for x in self.parameters for size in x.shape).values():
            self._carrier(symbol)
        stored = {place: x for place, x in (donors or {}).items() if x in variables}
        aliases = {x: f" {{tf.aliasing_output = {place} : i32}}" for place, x in (donors or {}).items()}
        passed = [f"{x.name}: {_spell(*x.type)}{aliases.get(x, '')}" for x in self.parameters if x not in variables]
        returned = [x for place, x in enumerate(results) if place not in stored]
        return "\n".join(
            [
                *(f"{name} = loc({_quoted(file)}:{line}:0)" for (file, line), name in self._places.items()),
                *(f"ml_program.global private mutable @{x.variable} : {_spell(*x.type)}" for x in variables),
                f"func.func @main({', '.join(passed)}) -> ({', '.join(_spell(*x.type) for x in returned)}) {{",
                *(f"{x.name} = ml_program.global_load @{x.variable} : {_spell(*x.type)}" for x in variables),
                *self._lines,
                *(
                    f"ml_program.global_store @{x.variable} = {results[k].name} : {_spell(*x.type)}"
                    for k, x in stored.items()
                ),
                _terminator("func.return", returned),
                "}",
                *self._functions,
                "",
            ]
        )


def _quoted(text: str) -> str:
    return json.dumps("".join(c if c.isprintable() else "?" for c in text), ensure_ascii=False)


def _terminator(name: str, values: Sequence[Value]) -> str:
    return f'"{name}"({", ".join(x.name for x in values)}) : ({", ".join(_spell(*x.type) for x in values)}) -> ()'
