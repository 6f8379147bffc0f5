"""canter.Exporter: functions and the state that they share, compiled into one file."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from canter._deploy.manifest import write_file
from canter._deploy.pieces import Leaf, Lowered
from canter._native import Error

if TYPE_CHECKING:
    from canter._deploy.from_jax import SharedTree


def _is_torch(function: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    if "torch" not in sys.modules:
        return False
    from canter._deploy import from_torch

    return from_torch.is_torch(function, arguments, keywords)


def _listed(names: Sequence[str] | str) -> list[str]:
    return names.split(",") if isinstance(names, str) else list(names)


class Exporter:
    """Gathers functions of JAX or PyTorch, and their state, for save() to compile."""

    def __init__(self) -> None:
        self._trees: list[SharedTree] = []
        self._leaves: dict[str, Leaf] = {}
        self._functions: list[tuple[str, Lowered]] = []

    def constant(self, name: str, value: Any) -> "SharedTree":
        """Declares a pytree of arrays, which JAX functions read as the result's `value`. The file holds it once."""
        return self._add_tree(name, value, mutable=False)

    def variable(self, name: str, value: Any) -> "SharedTree":
        """Like constant(), but functions may assign to it. A jax.ShapeDtypeStruct stands for zeros."""
        return self._add_tree(name, value, mutable=True)

    def function(self, name: str, function: Any, /, *arguments: Any, **keywords: Any) -> None:
        """Adds an entry point for arguments like these. Adding a name again compiles it for other sizes too.

        `function` is a JAX function; a PyTorch module, method or function, whose tensors join the state; or a
        torch.export.ExportedProgram, which needs no arguments.
        """
        if _is_torch(function, arguments, keywords):
            from canter._deploy import from_torch

            lowered = from_torch.lower(name, function, arguments, keywords, self._leaves)
        else:
            from canter._deploy import from_jax

            lowered = from_jax.lower(function, arguments, keywords, self._trees)
        if any(name == other and lowered.parameter_names != it.parameter_names for other, it in self._functions):
            raise Error(f"{name} was added before with other parameters; only their sizes and types may differ")
        self._functions.append((name, lowered))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] | str = (),
        cpus: Sequence[str] | str = (),
        gpus: Sequence[str] | str = (),
        weights: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        int8_activations: bool = False,
        half_products: bool = False,
    ) -> None:
        """Compiles every function and writes the file, whole or not at all. The options are `canter compile`'s.

        With `weights`, the state's initial values go into that safetensors file, which must stay beside the program.
        The two files change together: after a kill, the program loads as the old pair or as the new one.
        """
        if not self._functions:
            raise Error("there is nothing to export; add a function first")
        if threads is not None and not 1 <= threads <= 1024:
            raise Error(f"threads is {threads}; it must be from 1 to 1024")
        write_file(
            path,
            self._leaves.values(),
            self._functions,
            weights,
            targets=_listed(targets),
            cpus=_listed(cpus),
            gpus=_listed(gpus),
            threads=threads or 0,
            int8_activations=bool(int8_activations),
            half_products=bool(half_products),
        )

    def _add_tree(self, name: str, value: Any, mutable: bool) -> "SharedTree":
        from canter._deploy.from_jax import SharedTree

        tree = SharedTree(name, value, mutable)
        leaves = dict(self._leaves)
        for leaf in tree.leaves:
            if leaves.setdefault(leaf.name, leaf) is not leaf:
                raise Error(f"two arrays of the state have the name {leaf.name}")
        self._leaves = leaves
        self._trees.append(tree)
        return tree
