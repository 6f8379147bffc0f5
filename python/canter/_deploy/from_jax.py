"""Exporting JAX functions, and the pytrees that they share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from canter._deploy import arrays, pieces, symbolic
from canter._jax import PLATFORM, hooks
from canter._native import Error, Spec


def _abstract(value: Any) -> jax.ShapeDtypeStruct:
    """The value's type on any device, as JAX would take it."""
    if not hasattr(value, "dtype"):
        value = np.asarray(value)
    return jax.ShapeDtypeStruct(value.shape, jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True))


def _make_leaf(name: str, value: Any, mutable: bool) -> pieces.Leaf:
    is_zeros = isinstance(value, jax.ShapeDtypeStruct)
    if jax.dtypes.issubdtype(_abstract(value).dtype, jax.dtypes.prng_key):
        value = jax.eval_shape(jax.random.key_data, value) if is_zeros else jax.random.key_data(value)
    stored = _abstract(value)
    spec = Spec(arrays.dtype_name(stored.dtype), stored.shape)
    if is_zeros:
        return pieces.Leaf(name, spec, mutable)
    buffer = arrays.to_buffer(np.asarray(value, stored.dtype), spec.dtype)
    return pieces.Leaf(name, spec, mutable, arrays.address_of(buffer), buffer)


class SharedTree:
    """A named pytree of state. An exported function reads `value`, and if it is mutable, may assign to it."""

    def __init__(self, name: str, initial: Any, mutable: bool) -> None:
        self.name, self.mutable = name, mutable
        flat, tree = jax.tree.flatten_with_path(initial)
        self._tree: Any = tree
        self.leaves = [_make_leaf(pieces.leaf_name(name, path), value, mutable) for path, value in flat]
        self.types = [_abstract(value) for _, value in flat]
        self._current: list[Any] | None = None
        self._trace: object = None

    @property
    def value(self) -> Any:
        return self._tree.unflatten(self._in_use())

    @value.setter
    def value(self, tree: Any) -> None:
        self._in_use()
        if not self.mutable:
            raise Error(f"{self.name} is a constant; declare it with variable() to assign to it")
        if jax.extend.core.get_opaque_trace_state() != self._trace:
            raise Error(f"{self.name} is assigned inside jit, grad, vmap or control flow; return the value from there")
        values, found = jax.tree.flatten(tree)
        if self._tree != found:
            raise Error(f"{self.name} has the structure {self._tree}, but is assigned {found}")
        self._current = list(map(self._checked, values, self.types, self.leaves))

    @staticmethod
    def _checked(value: Any, wanted: jax.ShapeDtypeStruct, leaf: pieces.Leaf) -> Any:
        if jax.typeof(value).weak_type and jnp.result_type(value, wanted.dtype) == wanted.dtype:
            value = jnp.asarray(value, wanted.dtype)
        if (found := _abstract(value)) != wanted:
            raise Error(f"{leaf.name} is {leaf.spec}, but is assigned {found.dtype}{list(found.shape)}")
        return value

    def _in_use(self) -> list[Any]:
        if self._current is None:
            raise Error(f"{self.name} has a value only inside the functions that its exporter is given")
        return self._current

    def begin(self, values: Sequence[Any]) -> None:
        self._current, self._trace = list(values), jax.extend.core.get_opaque_trace_state()

    def end(self) -> list[Any]:
        values, self._current = self._in_use(), None
        return values


def lower(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any], state: Sequence[SharedTree]
) -> pieces.Lowered:
    flat, call_tree = jax.tree.flatten_with_path((arguments, keywords))
    leaves = [leaf for tree in state for leaf in tree.leaves]
    writes: list[pieces.Leaf] = []
    returned: list[Any] = []

    def main(before: list[list[Any]], inputs: list[Any]) -> tuple[Any, list[Any]]:
        for tree, values in zip(state, before, strict=True):
            tree.begin(values)
        try:
            positional, named = jax.tree.unflatten(call_tree, inputs)
            returned[:] = [function(*positional, **named)]
        finally:
            after = [value for tree in state for value in tree.end()]
        changed = [i for i, old in enumerate(value for values in before for value in values) if after[i] is not old]
        writes[:] = [leaves[i] for i in changed]
        return returned[0], [after[i] for i in changed]

    jax.devices()  # JAX finds the plugin, and its rules, when it first looks for devices.
    jitted = jax.jit(main, keep_unused=True)
    types = [tree.types for tree in state], [_abstract(x) for _, x in flat]
    shapes = symbolic.shapes_option(jax.tree.leaves(types))
    if shapes is None:
        text = hooks.lower_whole(jitted.trace(*types), PLATFORM)
    else:
        text = jax.export.export(jitted, platforms=["cpu"])(*types).mlir_module()
    return pieces.Lowered(
        text=text,
        shapes=shapes,
        reads=leaves,
        writes=writes,
        parameter_names=pieces.parameter_names(function, [path for path, _ in flat]),
        result_count=len(jax.tree.leaves(returned)),
        structure=pieces.describe_call(jax.tree.flatten_with_path, arguments, keywords, returned[0]),
    )
