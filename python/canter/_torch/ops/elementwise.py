"""Ops that work on each element alone, with PyTorch's type promotion."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from canter._torch.arrays import conjugate, make_complex, widen, working_type
from canter._torch.hlo import Operand, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.sizes import Size


def promote(op: Op, x: Operand) -> Value:
    """An operand in the type that the result is computed in."""
    if isinstance(x, Value) and x.rank and x.dtype == working_type(op.dtype):  # It may not have been rounded yet.
        return x
    return widen(op.builder.value(x, op.dtype))


def factor(op: Op, x: Operand) -> Value:
    """The same, but a scalar is not first rounded to a narrow float. PyTorch treats factors and slopes so."""
    return promote(op, x) if isinstance(x, Value) and x.rank else op.builder.value(x, working_type(op.dtype))


def formula(*targets: Any) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Registers a function of operands in the working type."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        lowers(*targets)(lambda op, *xs: function(*(None if x is None else factor(op, x) for x in xs)))
        return function

    return register


def is_inexact(x: Value) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex


UNARY = {
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "neg": "negate",
    "bitwise_not": "not",
    "sigmoid": "logistic",
    "sin": "sine",
    "erfinv": "chlo.erf_inv",
    "special_i1e": "chlo.bessel_i1e",
    **{name: name for name in ("log", "rsqrt", "sqrt", "tan", "tanh")},
    **{name: f"chlo.{name}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh")},
    **{name: f"chlo.{name}" for name in ("digamma", "erf", "erfc", "lgamma")},
}
BINARY = {
    "atan2": "atan2",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "maximum": "maximum",
    "minimum": "minimum",
    "mul": "multiply",
    "special_zeta": "chlo.zeta",
}
ROUNDINGS = {aten.ceil: "ceil", aten.floor: "floor", aten.round.default: "round_nearest_even"}
COMPARISONS = {name: name.upper() for name in ("eq", "ne", "lt", "le", "gt", "ge")}
LOGIC = {aten.logical_and: operator.and_, aten.logical_or: operator.or_, aten.logical_xor: operator.xor}


def _sample(x: Operand) -> Any:
    """Something that PyTorch promotes as it does the operand."""
    return torch.empty([1] * min(x.rank, 1), dtype=x.dtype) if isinstance(x, Value) else 0 if isinstance(x, Size) else x


def compare(op: Op, direction: str, x: Operand, y: Operand) -> Value:
    dtype = torch.result_type(_sample(x), _sample(y))
    return op.builder.value(x, dtype).compare(direction, op.builder.value(y, dtype))


def _register_tables() -> None:
    for name, function in (UNARY | BINARY).items():
        formula(getattr(aten, name))(lambda x, *rest, function=function: x.builder.elementwise(function, x, *rest))
    for target, function in ROUNDINGS.items():
        formula(target)(lambda x, function=function: x.apply(function) if is_inexact(x) else x)
    for name, direction in COMPARISONS.items():
        lowers(getattr(aten, name))(lambda op, x, y, direction=direction: compare(op, direction, x, y))
    for target, logic in LOGIC.items():
        formula(target)(logic)


_register_tables()
formula(aten.logical_not)(operator.invert)
formula(aten.bitwise_left_shift, aten.__lshift__)(operator.lshift)
formula("prims.fma.default")(lambda x, y, z: x * y + z)
formula(aten.reciprocal)(lambda x: 1 / x)
formula(aten.log2)(lambda x: x.apply("log") / math.log(2))
formula(aten.log10)(lambda x: x.apply("log") / math.log(10))
formula(aten.exp2)(lambda x: x.builder.elementwise("power", 2, x))
formula(aten.relu)(lambda x: x.maximum(0))
formula(aten.silu)(lambda x: x * x.apply("logistic"))
formula(aten.leaky_relu)(lambda x, slope: (x > 0).where(x, x * slope))
formula(aten.conj_physical, aten._conj_physical)(conjugate)
lowers(aten.complex.default)(lambda _, real, imaginary: make_complex(real, imaginary))
lowers(aten.polar)(lambda _, r, angle: make_complex(r * angle.apply("cosine"), r * angle.apply("sine")))
lowers(aten.isnan)(lambda _, x: x.ne(x))
lowers(aten.polygamma)(lambda op, n, x: op.builder.elementwise("chlo.polygamma", n, promote(op, x)))
lowers(aten.nextafter)(lambda op, x, y: op.builder.elementwise("chlo.next_after", x.to(op.dtype), y.to(op.dtype)))


@formula(aten.bitwise_right_shift, aten.__rshift__)
def shift_right(x: Value, count: Value) -> Value:
    return x.builder.elementwise("shift_right_arithmetic", x, count) if x.dtype.is_signed else x >> count


@formula(aten.trunc)
def truncate(x: Value) -> Value:
    return (x < 0).where(x.apply("ceil"), x.apply("floor")) if is_inexact(x) else x


@lowers(aten.round.decimals)
def round_to_decimals(op: Op, x: Value, decimals: int) -> Value:
    x, unit = promote(op, x), 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / unit).apply("round_nearest_even") * unit
    return (x * unit).apply("round_nearest_even") / unit


@formula(aten.sign)
def sign(x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@formula(aten.clamp, aten.hardtanh)
def clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


@formula(aten.elu)
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return (x > 0).where(x * scale, (x * input_scale).apply("exponential_minus_one") * (alpha * scale))


@formula(aten.hypot)
def hypotenuse(x: Value, y: Value) -> Value:
    return make_complex(x, y).apply("abs")


@formula(aten.fmax)
def maximum_of_numbers(x: Value, y: Value) -> Value:
    return (y.ne(y) | (x > y)).where(x, y)


@formula(aten.fmin)
def minimum_of_numbers(x: Value, y: Value) -> Value:
    return (y.ne(y) | (x < y)).where(x, y)


def magnitude(x: Value) -> Value:
    return x.apply("abs") if x.dtype.is_signed else x


lowers(aten.abs, torch.ops.prims.abs)(lambda _, x: magnitude(x))


@lowers(aten.signbit, torch.ops.prims.signbit)
def sign_bit(_: Op, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x < 0
    return x.bitcast(getattr(torch, f"int{8 * x.dtype.itemsize}")) < 0


@lowers(aten.angle)
def angle(op: Op, x: Value) -> Value:
    if x.dtype.is_complex:
        return op.builder.elementwise("atan2", x.apply("imag"), x.apply("real"))
    x = promote(op, x)
    return x.ne(x).where(x, (x < 0).to(x.dtype) * math.pi)


@lowers(aten.isinf)
def is_infinite(op: Op, x: Value) -> Value:
    if x.dtype.is_complex:
        return is_infinite(op, x.apply("real")) | is_infinite(op, x.apply("imag"))
    return widen(x).apply("abs").eq(math.inf) if x.dtype.is_floating_point else op.full(False)


def scaled(x: Value, factor: Operand) -> Value:
    return x if factor == 1 else x * x.builder.value(factor, x.dtype)


@lowers(aten.add)
def add(op: Op, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return promote(op, x) + scaled(promote(op, y), alpha)


@lowers(aten.sub)
def subtract(op: Op, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return promote(op, x) - scaled(promote(op, y), alpha)


def _division_operands(op: Op, x: Operand, y: Operand) -> tuple[Value, Value]:
    dividend, divisor = promote(op, x), promote(op, y)
    if not is_inexact(divisor) and (isinstance(y, Value) or y == 0):
        op.require(divisor.ne(0), RuntimeError, "ZeroDivisionError")
    return dividend, divisor


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@lowers(aten.div, aten.true_divide.Tensor)
def divide(op: Op, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    x, y = (promote(op, x), factor(op, y)) if op.dtype.is_floating_point else _division_operands(op, x, y)
    if rounding != "floor":
        return truncate((x / y).to(op.dtype)) if rounding else x / y
    rest = x % y
    correction = _has_other_sign(rest, y).to(x.dtype)
    if not is_inexact(x):
        return x / y - correction
    whole = ((x - rest) / y - correction).apply("round_nearest_even")
    return y.eq(0).where(x / y, whole.eq(0).where(x / y * 0, whole))


lowers(aten.floor_divide)(lambda op, x, y: divide(op, x, y, "floor"))
lowers(aten.fmod)(lambda op, x, y: operator.mod(*_division_operands(op, x, y)))


@lowers(aten.remainder)
def remainder(op: Op, x: Operand, y: Operand) -> Value:
    x, y = _division_operands(op, x, y)
    rest = x % y
    return _has_other_sign(rest, y).where(rest + y, rest)


POWERS: dict[Any, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.apply("sqrt"),
    -0.5: lambda x: x.apply("rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers(aten.pow)
def power(op: Op, x: Operand, exponent: Operand) -> Value:
    return POWERS[exponent](promote(op, x)) if exponent in POWERS else promote(op, x) ** promote(op, exponent)


@lowers(aten.gelu)
def gelu(_: Op, x: Value, approximation: str) -> Value:
    x = widen(x)
    if approximation == "tanh":
        return x * 0.5 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).apply("tanh"))
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).apply("chlo.erf"))


@lowers(aten.where.self)
def where(op: Op, condition: Value, x: Operand, y: Operand) -> Value:
    return condition.to(torch.bool).where(op.builder.value(x, op.dtype), op.builder.value(y, op.dtype))


lowers(aten.masked_fill)(lambda op, x, mask, fill: where(op, mask, fill, x))
