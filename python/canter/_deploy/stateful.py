"""Runs torch.export on a module, a method or a plain function, with every tensor that it reaches as state."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from canter._deploy.reachable import Path, Reachable, spell
from canter._native import Error
from canter._torch.private_export import pytree, record_every_frame

_RESULTS = torch.Tensor | bool | int | float | torch.SymInt | torch.SymFloat | torch.SymBool | None


def _kind(values: Mapping[Path, Any], path: Path) -> str:
    x = values.get(path)
    return f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else repr(x) if path in values else "nothing"


class _Stateful(torch.nn.Module):
    """Registers the tensors that no module has, and turns an assignment to a tensor's place into a write to it."""

    def __init__(self, name: str, function: Callable[..., Any], found: Reachable) -> None:
        super().__init__()
        self._name, self._function = name, lambda: function  # A bare module would be registered twice.
        children = {child for module in found.modules.values() for child in module.children()}
        for path, module in found.modules.items():
            if module not in children:
                self.add_module(self._free_name(path), module)
        self._registered = {id(x): key for key, x in (*self.named_parameters(), *self.named_buffers())}
        for path, x in found.tensors.items():
            if id(x) not in self._registered:
                self._registered[id(x)] = key = self._free_name(path)
                self.register_buffer(key, x.detach())

    def _free_name(self, path: Path) -> str:
        name = re.sub(r"\W|^(?=\d)", "_", spell(path)) or "self"
        while hasattr(self, name):
            name += "_"
        return name

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        record_every_frame()
        function = self._function()
        traced = dict(self.named_parameters(remove_duplicate=False)) | dict(self.named_buffers(remove_duplicate=False))
        before = Reachable(function, lambda x: traced[self._registered[id(x)]] if id(x) in self._registered else x)
        try:
            results = function(*arguments, **keywords)
            after = Reachable(function)
        finally:
            before.restore()
        self._check_results(results)
        kept = [path for path in before.changes(after) if self._can_keep(path, before, after)]
        if kept:
            # A result or a new value may be one of the old tensors, which are about to be overwritten.
            results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
            for old, new in [(before.values[path], after.values[path].clone()) for path in kept]:
                old.copy_(new)
        return results

    def _check_results(self, results: Any) -> None:
        for path, x in pytree.tree_flatten_with_path(results)[0]:
            if not isinstance(x, _RESULTS):
                raise Error(
                    f"{self._name} returns a {type(x).__name__} as result{pytree.keystr(path)}; "
                    "export a function that returns only tensors, and keeps any cache in a variable"
                )

    def _can_keep(self, path: Path, before: Reachable, after: Reachable) -> bool:
        """Whether a change can become a write to the state. If not, it must be one that nothing could notice."""
        old, kinds = before.values.get(path), (_kind(before.values, path), _kind(after.values, path))
        twins = [other for other, x in before.tensors.items() if x is old]
        parted = [other for other in twins if after.values.get(other) is not after.values.get(path)]
        if twins and kinds[0] == kinds[1] and not parted:
            return True
        if before.is_write_only(path):
            return False
        if twins and kinds[0] == kinds[1]:
            raise Error(
                f"{self._name} assigns to {spell(path)}, which starts as the same tensor as {spell(parted[0])}; "
                "give each a tensor of its own"
            )
        raise Error(
            f"{self._name} changes {spell(path)} from {kinds[0]} to {kinds[1]}; "
            "state must be a tensor that exists before the export, and keeps its shape and dtype"
        )


def export(
    name: str, function: Callable[..., Any], found: Reachable, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> ExportedProgram:
    with torch.no_grad():
        return torch.export.export(_Stateful(name, function, found), tuple(arguments), dict(keywords), strict=False)
