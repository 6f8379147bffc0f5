"""How JAX's primitives become StableHLO for Canter, where its rules for an unknown platform are missing or slow."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from jax import lax
from jax._src import checkify, core, debugging
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax import lax as lax_internal
from jax._src.lax import linalg
from jax._src.lax.control_flow import conditionals

# Up to these orders, a factorisation is compiled inline, where it fuses with its neighbours and into native loops.
# On a GPU it stays on the device.
_LARGEST_INLINE_ON_CPU, _LARGEST_INLINE_ON_GPU = 8, 64
_ALWAYS_LAPACK = (
    linalg.eig_p,
    linalg.eigh_p,
    linalg.geqp3_p,
    linalg.geqrf_p,
    linalg.hessenberg_p,
    linalg.householder_product_p,
    linalg.ormqr_p,
    linalg.schur_p,
    linalg.svd_p,
    linalg.tridiagonal_p,
    linalg.tridiagonal_solve_p,
)


def install(platform: str, *, is_gpu: bool) -> None:
    tables: Any = mlir._platform_specific_lowerings
    tables[platform] = _Rules(tables[platform])
    for primitive in (*_ALWAYS_LAPACK, debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p):
        mlir.register_lowering(primitive, _cpu_rule(primitive), platform=platform)
    order = _LARGEST_INLINE_ON_GPU if is_gpu else _LARGEST_INLINE_ON_CPU
    for primitive in (linalg.cholesky_p, linalg.triangular_solve_p, linalg.lu_p):
        mlir.register_lowering(primitive, functools.partial(_lapack_if_large, primitive, order), platform=platform)
    mlir.register_lowering(lax_internal.ragged_dot_general_p, _lower_ragged_dot, platform=platform)
    # Newer versions of JAX write special functions with these, as an op that is past Canter's version of StableHLO.
    for name, rule in {"fmuladd_p": _lower_multiply_add, "fma_p": _refuse_fma}.items():
        if hasattr(lax_internal, name):
            mlir.register_lowering(getattr(lax_internal, name), rule, platform=platform)
    _adapt_parameter(conditionals.platform_index_p, "platforms", platform, _share_cpu_branch)
    _adapt_parameter(conditionals.cond_p, "branches_platforms", platform, _share_cpu_branch)
    _adapt_parameter(_export.call_exported_p, "exported", platform, _adopt_cpu_export)


class _Rules(collections.UserDict[core.Primitive, Any]):
    """A platform's rules, and the CPU's for spsolve, whose module is too slow to import for its sake."""

    def __contains__(self, primitive: object) -> bool:
        return primitive in self.data or getattr(primitive, "name", None) == "spsolve"

    def __missing__(self, primitive: core.Primitive) -> Any:
        if primitive not in self:
            raise KeyError(primitive)
        return mlir._platform_specific_lowerings["cpu"][primitive]


def _cpu_rule(primitive: core.Primitive) -> Any:
    return mlir._platform_specific_lowerings["cpu"][primitive].rule


def _lapack_if_large(primitive: core.Primitive, order: int, ctx: Any, *operands: Any, **parameters: Any) -> Any:
    small = all(isinstance(size, int) and size <= order for size in ctx.avals_in[0].shape[-2:])
    # The inline rules are traced Python, whose loops do not type-check on a mesh.
    small &= ctx.avals_in[0].sharding.mesh.empty
    rule: Any = mlir._lowerings[primitive].rule if small else _cpu_rule(primitive)
    return rule(ctx, *operands, **parameters)


def _lower_ragged_dot(ctx: Any, *operands: Any, **parameters: Any) -> Any:
    """JAX's own rule multiplies every row by every group's matrix. As a composite, the compiler can do better."""
    numbers = parameters["ragged_dot_dimension_numbers"]
    contracting, batching = numbers.dot_dimension_numbers
    lists = (*batching, *contracting, numbers.lhs_ragged_dimensions, numbers.rhs_group_dimensions)

    def dense(*arrays: Any, **_attributes: Any) -> Any:
        return lax_internal._ragged_dot_general_impl(*arrays, **parameters)

    def composite(*arrays: Any) -> Any:
        return lax.composite(dense, "canter.ragged_dot")(*arrays, ragged_dot_dimension_numbers=lists)

    # A composite cannot take symbolic sizes, or the index of a platform.
    return mlir.lower_fun(dense if ctx.dim_var_values else composite, multiple_results=False)(ctx, *operands)


def _lower_multiply_add(ctx: Any, *operands: Any) -> Any:
    return mlir.lower_fun(lambda a, b, c: lax.add(lax.mul(a, b), c), multiple_results=False)(ctx, *operands)


def _refuse_fma(_ctx: Any, *_operands: Any) -> Any:
    raise NotImplementedError("Canter has no jax.lax.fma, which must round only once; jax.lax.fmuladd works")


def _adapt_parameter(primitive: core.Primitive, name: str, platform: str, adapt: Callable[..., Any]) -> None:
    """Has `adapt(value, platform, all the platforms of the lowering)` replace a parameter of the common rule."""
    entry: Any = mlir._lowerings[primitive]

    def rule(ctx: Any, *operands: Any, **parameters: Any) -> Any:
        targets = ctx.module_context.platforms
        if platform in targets and parameters.get(name) is not None:
            parameters[name] = adapt(parameters[name], platform, targets)
        return entry.rule(ctx, *operands, **parameters)

    mlir._lowerings[primitive] = dataclasses.replace(entry, rule=rule)


def _share_cpu_branch(branches: Any, platform: str, _targets: Any) -> Any:
    """Where platform_dependent has no branch for the platform and no default, it takes the CPU's."""
    if any(names is None or platform in names for names in branches):
        return branches
    return tuple((*names, platform) if "cpu" in names else names for names in branches)


def _adopt_cpu_export(exported: Any, platform: str, targets: Any) -> Any:
    """What JAX exports for the CPU is StableHLO with calls to LAPACK, and Canter runs both."""
    if platform in exported.platforms or "cpu" not in exported.platforms or len(targets) > 1:
        return exported
    renamed = tuple(platform if name == "cpu" else name for name in exported.platforms)
    return dataclasses.replace(exported, platforms=renamed)
