"""Matrix factorisations. Cholesky and QR are Canter's own; the rest call LAPACK, through the custom calls of JAX."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from canter import _native
from canter._torch import arrays
from canter._torch.arrays import conjugate, make_complex, reduce
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Builder, Type, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.loops import repeat, while_any

PREFIXES = {torch.float32: "s", torch.float64: "d", torch.complex64: "c", torch.complex128: "z"}
ALIAS = "#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 0, operand_tuple_indices = []>"


def transposed(x: Value) -> Value:
    return x.permute([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def _places(builder: Builder, rows: int, columns: int) -> tuple[Value, Value]:
    return builder.iota((rows, columns), 0), builder.iota((rows, columns), 1)


def identity_like(x: Value) -> Value:
    row, column = _places(x.builder, *x.shape[-2:])
    return row.eq(column).to(x.dtype).expand(x.shape)


def triangle(x: Value, *, upper: bool) -> Value:
    row, column = _places(x.builder, *x.shape[-2:])
    return (row <= column if upper else row >= column).where(x, 0)


def _corner(x: Value, rows: int, columns: int) -> Value:
    """The first rows and columns, with zeros where there are too few."""
    x = x.slice(x.rank - 2, 0, min(rows, x.shape[-2])).slice(x.rank - 1, 0, min(columns, x.shape[-1]))
    return x.pad(0, {x.rank - 2: (0, rows - x.shape[-2]), x.rank - 1: (0, columns - x.shape[-1])})


def _zeros(builder: Builder, types: Sequence[Type]) -> list[Value]:
    return [builder.value(0, dtype).expand(shape) for shape, dtype in types]


@functools.cache
def _missing_lapack() -> str | None:
    """Why LAPACK cannot be called here, if it cannot. A program finds it when it is loaded."""
    builder = Builder()
    matrix = builder.parameter((1, 1), torch.float32)
    try:
        _native.Executable(builder.module(_call("getrf", matrix, [matrix.type, Type((1,), torch.int32)])))
    except _native.Error as error:
        return str(error)[max(str(error).find("LAPACK"), 0) :]
    return None


def _call(name: str, a: Value, types: Sequence[Type], **letters: str) -> list[Value]:
    """Matrices go to and from LAPACK by columns. The last result is `info`, and the first overwrites `a`, if it can."""
    types = [*types, Type(a.shape[:-2], torch.int32)]
    if a.size == 0:
        return _zeros(a.builder, types)

    def layout(rank: int) -> str:
        order = [rank - 2, rank - 1, *reversed(range(rank - 2))] if rank == a.rank else list(reversed(range(rank)))
        return f"dense<{order or ''}> : tensor<{rank}xindex>"

    options = ", ".join(f"{option} = {ord(letter)} : ui8" for option, letter in letters.items())
    attributes = f'call_target_name = "lapack_{PREFIXES[a.dtype]}{name}_ffi", mhlo.backend_config = {{{options}}}'
    attributes += f", output_operand_aliases = [{ALIAS}]" * (types[0] == a.type)
    attributes += f", operand_layouts = [{layout(a.rank)}]"
    attributes += f", result_layouts = [{', '.join(layout(len(x.shape)) for x in types)}]"
    return a.builder.ops("custom_call", [a], types, attributes)


def _lapack(name: str, a: Value, types: Sequence[Type], **letters: str) -> list[Value]:
    if reason := _missing_lapack() if a.dtype in PREFIXES else f"LAPACK has no routines for {a.dtype}":
        raise UnsupportedError(reason)
    return _call(name, a, types, **letters)


def require_success(op: Op, info: Value, message: str) -> None:
    op.require(info.eq(0), torch.linalg.LinAlgError, message)


def _cholesky(a: Value) -> tuple[Value, Value]:
    """The lower factor, and whether there is one."""
    factor = a.builder.op("cholesky", [a], *a.type, "lower = true")
    return triangle(factor, upper=False), reduce(factor.eq(factor), "minimum", [a.rank - 2, a.rank - 1])


def _first_bad_minor(a: Value, is_definite: Value) -> Value:
    """The order of the first leading minor that is not positive definite, or 0. It is found by bisection."""

    def narrow(good: Value, bad: Value) -> list[Value]:
        middle = (good + bad) / 2
        row, column = _places(a.builder, *a.shape[-2:])
        is_inside = row.maximum(column) < middle.expand(a.shape, range(a.rank - 2))
        _, holds = _cholesky(is_inside.where(a, identity_like(a)))
        return [holds.where(middle, good), holds.where(bad, middle)]

    bad = (~is_definite).to(torch.int32) * a.shape[-1]
    return while_any(lambda good, bad: bad - good > 1, narrow, [bad * 0, bad])[1]


@lowers(aten.linalg_cholesky_ex)
def cholesky(op: Op, a: Value, upper: bool, check: bool) -> list[Value]:
    a = adjoint(a) if upper else a
    factor, is_definite = _cholesky(a)
    if check:
        op.require(is_definite, torch.linalg.LinAlgError, "linalg.cholesky: the input is not positive-definite")
    return [adjoint(factor) if upper else factor, _first_bad_minor(a, is_definite)]


@lowers(aten.geqrf)
def reflectors(_: Op, a: Value) -> list[Value]:
    types = [a.type, Type((*a.shape[:-2], min(a.shape[-2:])), a.dtype)]
    return a.builder.ops("custom_call", [a], types, 'call_target_name = "Qr"') if a.size else _zeros(a.builder, types)


def orthogonal(packed: Value, scales: Value, columns: int) -> Value:
    """The first columns of the product of the Householder reflectors."""
    packed = _corner(packed, packed.shape[-2], columns)
    if scales.size == 0:
        return identity_like(packed)
    attributes = 'call_target_name = "ProductOfElementaryHouseholderReflectors"'
    return packed.builder.op("custom_call", [packed, scales], *packed.type, attributes)


lowers(aten.linalg_householder_product)(lambda _, packed, scales: orthogonal(packed, scales, packed.shape[-1]))


@lowers(aten.linalg_qr)
def qr(op: Op, a: Value, mode: str) -> list[Value]:
    packed, scales = reflectors(op, a)
    q = op.full(0) if mode == "r" else orthogonal(packed, scales, op.shape[-1])
    return [q, triangle(_corner(packed, *op.shape_of(1)[-2:]), upper=True)]


def lu_factor(a: Value) -> list[Value]:
    """L and U in one matrix, the row that each was swapped with (from 1), and the place of U's first zero pivot."""
    return _lapack("getrf", a, [a.type, Type((*a.shape[:-2], min(a.shape[-2:])), torch.int32)])


@lowers(aten.linalg_lu_factor_ex)
def checked_lu_factor(op: Op, a: Value, pivot: bool, check: bool = False) -> list[Value]:
    if not pivot:
        raise UnsupportedError("LU without pivoting is not implemented on a CPU")
    results = lu_factor(a)
    if check:
        require_success(op, results[2], "linalg.lu_factor: a pivot is zero")
    return results


def row_order(pivots: Value, rows: int) -> Value:
    """Where each row of L U is in the matrix."""
    axis, shape = pivots.rank - 1, (*pivots.shape[:-1], rows)

    def swap(step: Value, order: Value) -> list[Value]:
        place, other = order.builder.iota(shape, axis), arrays.read_block(pivots, axis, step, 1) - 1
        return [arrays.take_along(order, axis, place.eq(step).where(other, place.eq(other).where(step, place)))]

    start = pivots.builder.iota(shape, axis)
    return repeat(pivots.shape[-1], swap, [start])[0] if pivots.size else start


def checked_pivots(op: Op, pivots: Value, rows: int) -> Value:
    op.require((pivots >= 1) & (pivots <= rows), RuntimeError, f"pivots must be between 1 and {rows}")
    return pivots


@lowers(aten.lu_unpack)
def lu_unpack(op: Op, packed: Value, pivots: Value, wants_factors: bool, wants_permutation: bool) -> list[Value]:
    (rows, columns), results = packed.shape[-2:], [op.full(0, result) for result in range(3)]
    if wants_permutation:
        order = row_order(checked_pivots(op, pivots, rows), rows)
        results[0] = order.reshape((*order.shape[:-1], 1, rows)).eq(op.builder.iota((rows, rows), 0))
    if wants_factors:
        lower, (row, column) = _corner(packed, rows, min(rows, columns)), _places(op.builder, rows, min(rows, columns))
        results[1] = (row > column).where(lower, identity_like(lower))
        results[2] = triangle(_corner(packed, min(rows, columns), columns), upper=True)
    return results


@lowers(aten.linalg_lu)
def lu(op: Op, a: Value, pivot: bool) -> list[Value]:
    packed, pivots, _ = checked_lu_factor(op, a, pivot)
    return lu_unpack(op, packed, pivots, True, True)


def hermitian_eigen(op: Op, a: Value, side: str, wants_vectors: bool) -> list[Value]:
    name, types = "heevd" if a.dtype.is_complex else "syevd", [a.type, Type(a.shape[:-1], a.dtype.to_real())]
    a = triangle(a, upper=side.upper() == "U")  # The other half is not read, and may hold anything.
    vectors, values, info = _lapack(name, a, types, mode="V" if wants_vectors else "N", uplo=side.upper())
    require_success(op, info, "linalg.eigh: the algorithm failed to converge, or the input is not finite")
    return [values, vectors]


@lowers(aten._linalg_eigh)
def eigh(op: Op, a: Value, side: str, wants_vectors: bool) -> list[Value]:
    values, vectors = hermitian_eigen(op, a, side, wants_vectors)
    return [values, vectors if wants_vectors else op.full(0, 1)]


def singular(op: Op, a: Value, mode: str) -> list[Value]:
    """U, S and Vh. The mode is LAPACK's: "A" for all of the vectors, "S" for some, and "N" for none."""
    batch, (rows, columns), least = a.shape[:-2], a.shape[-2:], min(a.shape[-2:])
    left, right = (rows, columns) if mode == "A" else (least, least)
    vectors = [Type((*batch, rows, left), a.dtype), Type((*batch, right, columns), a.dtype)]
    _, s, u, vh, info = _lapack("gesdd", a, [a.type, Type((*batch, least), a.dtype.to_real()), *vectors], mode=mode)
    require_success(op, info, "linalg.svd: the algorithm failed to converge, or the input is not finite")
    return [u, s, vh] if least else [identity_like(u), s, identity_like(vh)]


@lowers(aten._linalg_svd)
def svd(op: Op, a: Value, full: bool, wants_vectors: bool, *_: Any) -> list[Value]:
    u, s, vh = singular(op, a, "N" if not wants_vectors else "A" if full else "S")
    return [u, s, vh] if wants_vectors else [op.full(0, 0), s, op.full(0, 2)]


def _eigen(op: Op, a: Value, wants_vectors: bool) -> list[Value]:
    types = [Type(a.shape[:-1], a.dtype)] * (1 if a.dtype.is_complex else 2) + [Type(a.shape, op.dtype)] * 2
    *parts, _, vectors, info = _lapack("geev", a, types, compute_left="N", compute_right="V" if wants_vectors else "N")
    require_success(op, info, "linalg.eig: the algorithm failed to converge, or the input is not finite")
    return [parts[0] if a.dtype.is_complex else make_complex(*parts), vectors]


lowers(aten.linalg_eig)(lambda op, a: _eigen(op, a, True))
lowers(aten._linalg_eigvals)(lambda op, a: _eigen(op, a, False)[0])
