"""What torch.linalg makes of the factorisations: solves, inverses and determinants."""

import math
from typing import Any

import torch

from canter._torch import arrays
from canter._torch.arrays import conjugate, reduce
from canter._torch.hlo import Operand, Value, broadcast_shape
from canter._torch.lowering import RULES, Op, aten, lowers
from canter._torch.ops import factorisations
from canter._torch.ops.factorisations import adjoint, identity_like, lu_factor, require_success, transposed
from canter._torch.ops.loops import repeat
from canter._torch.ops.reductions import sort


def _batched(a: Value, b: Value) -> tuple[Value, Value]:
    batch = broadcast_shape((a.shape[:-2], b.shape[:-2]))
    return a.expand(batch + a.shape[-2:]), b.expand(batch + b.shape[-2:])


def _product(a: Value, b: Value) -> Value:
    return arrays.dot(a, b, -1, -2, batch=a.rank - 2)


def _substitute(a: Value, b: Value, *, upper: bool, left: bool = True, unit: bool = False) -> Value:
    """X with A X = B, or X A = B, from one triangle of A."""
    a, b = _batched(a, b)
    flags = {"left_side": left, "lower": not upper, "unit_diagonal": unit}
    attributes = "".join(f"{name} = {'true' if flag else 'false'}, " for name, flag in flags.items())
    attributes += "transpose_a = #stablehlo<transpose NO_TRANSPOSE>"
    return a.builder.op("triangular_solve", [a, b], *b.type, attributes)


def _diagonal(a: Value) -> Value:
    order = a.shape[-1]
    return a.reshape((*a.shape[:-2], order * order)).slice(a.rank - 2, 0, order * order, order + 1)


@lowers(aten.linalg_solve_triangular)
def solve_triangular(op: Op, a: Value, b: Value, upper: bool, left: bool, unit: bool) -> Value:
    return _substitute(a.to(op.dtype), b.to(op.dtype), upper=upper, left=left, unit=unit)


@lowers(aten.triangular_solve)
def triangular_solve(_: Op, b: Value, a: Value, upper: bool, transposes: bool, unit: bool) -> list[Value]:
    return [_substitute(transposed(a) if transposes else a, b, upper=upper != transposes, unit=unit), _batched(a, b)[0]]


@lowers(aten.cholesky_solve)
def cholesky_solve(_: Op, b: Value, factor: Value, upper: bool) -> Value:
    lower = adjoint(factor) if upper else factor
    return _substitute(adjoint(lower), _substitute(lower, b, upper=False), upper=True)


@lowers(aten.cholesky_inverse)
def cholesky_inverse(op: Op, factor: Value, upper: bool) -> Value:
    op.require(_diagonal(factor).ne(0), torch.linalg.LinAlgError, "cholesky_inverse: a diagonal element is zero")
    return cholesky_solve(op, identity_like(factor), factor, upper)


def _lu_solve(packed: Value, pivots: Value, b: Value, *, of_adjoint: bool = False) -> Value:
    def rows_of(x: Value, order: Value) -> Value:
        return arrays.take_along(x, x.rank - 2, order.reshape((*order.shape, 1)).expand(x.shape))

    packed, b = _batched(packed, b)
    order = factorisations.row_order(pivots, packed.shape[-1])
    if not of_adjoint:
        return _substitute(packed, _substitute(packed, rows_of(b, order), upper=False, unit=True), upper=True)
    x = _substitute(adjoint(packed), _substitute(adjoint(packed), b, upper=False), upper=True, unit=True)
    return rows_of(x, sort(order, order.rank - 1, False)[1])


@lowers(aten.linalg_lu_solve)
def lu_solve(op: Op, packed: Value, pivots: Value, b: Value, left: bool, of_adjoint: bool) -> Value:
    pivots = factorisations.checked_pivots(op, pivots, packed.shape[-1])
    if left:
        return _lu_solve(packed, pivots, b, of_adjoint=of_adjoint)
    return adjoint(_lu_solve(packed, pivots, adjoint(b), of_adjoint=not of_adjoint))


@lowers(aten._linalg_solve_ex)
def solve(op: Op, a: Value, b: Value, left: bool, check: bool) -> list[Value]:
    packed, pivots, info = lu_factor(a)
    if check:
        require_success(op, info, "linalg.solve: the input matrix is singular")
    if b.rank == 1 or b.shape == a.shape[:-1]:
        b = b.reshape((*b.shape, 1))
    x = _lu_solve(packed, pivots, b) if left else adjoint(_lu_solve(packed, pivots, adjoint(b), of_adjoint=True))
    return [x.reshape(op.shape), packed, pivots, info]


@lowers(aten.linalg_inv_ex)
def inverse(op: Op, a: Value, check: bool) -> list[Value]:
    packed, pivots, info = lu_factor(a)
    if check:
        require_success(op, info, "linalg.inv: the input matrix is singular")
    return [_lu_solve(packed, pivots, identity_like(a)), info]


def _signed_pivots(packed: Value, pivots: Value) -> Value:
    """Their product is the determinant: each swap of rows changes its sign."""
    stays = pivots.eq(pivots.builder.iota(pivots.shape, pivots.rank - 1) + 1)
    return stays.where(_diagonal(packed), -_diagonal(packed))


def _lu_for_determinant(op: Op, a: Value) -> list[Value]:
    """Eager PyTorch factorises the transpose of a real, contiguous matrix, and its gradients count on that."""
    is_flipped = not a.dtype.is_complex and RULES[aten.sym_is_contiguous.default](op, a, 0)
    return lu_factor(transposed(a) if is_flipped else a)[:2]


@lowers(aten._linalg_det)
def determinant(op: Op, a: Value) -> list[Value]:
    packed, pivots = _lu_for_determinant(op, a)
    return [reduce(_signed_pivots(packed, pivots), "multiply", [a.rank - 2]), packed, pivots]


@lowers(aten._linalg_slogdet)
def log_determinant(op: Op, a: Value) -> list[Value]:
    packed, pivots = _lu_for_determinant(op, a)
    factors = _signed_pivots(packed, pivots)
    sign = reduce(factors.apply("sign"), "multiply", [a.rank - 2])
    return [sign, reduce(factors.apply("abs").apply("log"), "add", [a.rank - 2]), packed, pivots]


@lowers(aten.linalg_pinv.atol_rtol_tensor)
def pseudoinverse(op: Op, a: Value, absolute: Value | None, relative: Value | None, hermitian: bool) -> Value:
    if a.size == 0:
        return op.full(0)
    if hermitian:
        s, u = factorisations.hermitian_eigen(op, a, "L", True)
        vh = adjoint(u)
    else:
        u, s, vh = factorisations.singular(op, a, "S")
    floor = op.builder.value(0 if absolute is None else absolute, s.dtype)
    usual: Operand = torch.finfo(s.dtype).eps * max(a.shape[-2:])
    share = (floor > 0).where(floor * 0, usual) if relative is None else relative.to(s.dtype)
    cutoff = floor.maximum(share * reduce(s.apply("abs"), "maximum", [s.rank - 1]))
    inverted = (s.apply("abs") > cutoff.reshape((*cutoff.shape, 1))).where(1 / s, 0).to(a.dtype)
    return _product(adjoint(vh * inverted.reshape((*s.shape, 1))), adjoint(u))


@lowers("aten.linalg_polar.default")
def polar(op: Op, a: Value) -> list[Value]:
    u, s, vh = factorisations.singular(op, a, "S")
    h = _product(adjoint(vh), vh * s.to(a.dtype).reshape((*s.shape, 1)))
    return [_product(u, vh), (h + adjoint(h)) / 2]


@lowers(aten.linalg_matrix_exp)
def exponential(op: Op, a: Value) -> Value:
    """Halves a matrix until its norm is at most 2, sums Taylor's series, and squares the sum as many times."""
    if a.size == 0:
        return a
    a = arrays.widen(a)
    norm = reduce(reduce(a.apply("abs"), "add", [a.rank - 2], keep=True), "maximum", [a.rank - 1], keep=True)
    halvings = (norm < math.inf).where((norm.apply("log") / math.log(2) - 1).apply("ceil").maximum(0), 0)
    small, one = a * op.builder.elementwise("power", 0.5, halvings).to(a.dtype), identity_like(a)
    terms = 24 if norm.dtype == torch.float64 else 15  # Then the next, 2^k / k!, is lost in rounding.
    [x] = repeat(terms, lambda k, x: [one + _product(small, x) / (terms - k).to(a.dtype)], [one])
    count = halvings.to(torch.int32)
    return repeat(count, lambda k, x: [(k < count).where(_product(x, x), x)], [x])[0]


@lowers(aten.ormqr)
def apply_reflectors(_: Op, packed: Value, scales: Value, x: Value, left: bool, transposes: bool) -> Value:
    """One reflector at a time, since Q itself may be far larger than the operands."""
    x, count = x if left else adjoint(x), scales.shape[-1]
    of_adjoint = transposes == left

    def reflect(step: Value, x: Value) -> list[Value]:
        k, row = step if of_adjoint else count - 1 - step, x.builder.iota((packed.shape[-2], 1))
        v = (row > k).where(arrays.read_block(packed, packed.rank - 1, k, 1), row.eq(k).to(x.dtype))
        scale = arrays.read_block(scales, scales.rank - 1, k, 1).reshape((*scales.shape[:-1], 1, 1))
        return [x - (conjugate(scale) if of_adjoint else scale) * v * _product(adjoint(v), x)]

    x = repeat(count, reflect, [x])[0] if count and x.size else x
    return x if left else adjoint(x)


@lowers(aten._linalg_check_errors)
def check_errors(op: Op, info: Value, name: str, *_: Any) -> None:
    fault = "not positive-definite" if "cholesky" in name else "singular"
    require_success(op, info, f"{name}: the input matrix is {fault}")
