"""The tensors and other values that a Python function can reach, through its object, its closure and its globals.

A module may keep state anywhere: in a plain attribute, in a list, or in a cache object. torch.export sees changes only
to buffers, and would silently freeze the rest.
"""

import dis
import functools
import sys
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np
import torch

Path = tuple[Any, ...]  # The attribute names, keys and indices that lead to a value.

_REGISTERS = ("_parameters", "_buffers", "_modules")
_OUTSIDE = "<outside>"  # Keeps the variables that a method names apart from the attributes of its object.
_BOOKKEEPING = {*vars(torch.nn.Module()), "_flat_weight_refs"} - {*_REGISTERS}
_OPAQUE_PACKAGES = {*sys.stdlib_module_names, "torch", "numpy", "jax", "jaxlib", "canter"}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")
_MISSING = object()


def spell(path: Path) -> str:
    return ".".join(str(key) for key in path if key not in (*_REGISTERS, _OUTSIDE))


def _names(code: types.CodeType, kinds: tuple[str, ...]) -> Iterator[str]:
    """The names that the instructions of those kinds use."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _names(instruction.argval, kinds)
        elif instruction.opname in kinds and isinstance(instruction.argval, str):
            yield instruction.argval


def _is_library(function: Any) -> bool:
    return (function.__module__ or "").partition(".")[0] in _OPAQUE_PACKAGES


class _Variables(MutableMapping[str, Any]):
    """The variables outside a function that it names."""

    def __init__(self, function: types.FunctionType) -> None:
        self._cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self._globals = function.__globals__
        named = () if _is_library(function) else _names(function.__code__, ("LOAD_GLOBAL", "STORE_GLOBAL"))
        self._names = dict.fromkeys([*self._cells, *filter(self._is_own, named)])

    def _is_own(self, name: str) -> bool:
        """The functions that its file imports are not followed."""
        return getattr(self._globals.get(name), "__globals__", self._globals) is self._globals

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents if name in self._cells else self._globals[name]
        except ValueError:
            raise KeyError(name) from None

    def __setitem__(self, name: str, value: Any) -> None:
        if name in self._cells:
            self._cells[name].cell_contents = value
        else:
            self._globals[name] = value

    def __delitem__(self, name: str) -> None:
        if name in self._cells:
            del self._cells[name].cell_contents
        else:
            del self._globals[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Fields(MutableMapping[str, Any]):
    """The attributes of an object that has __slots__."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, name: str) -> Any:
        return getattr(self._x, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._x, name, value)  # The class may be frozen.

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._x, name)

    def __iter__(self) -> Iterator[str]:
        members = (member for base in type(self._x).__mro__ for member in vars(base).items())
        return (name for name, it in members if isinstance(it, types.MemberDescriptorType) and hasattr(self._x, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _slots(x: Any) -> Any:
    """What an object holds, as a list or a mapping that can be assigned to. None if it is not looked into."""
    if isinstance(x, dict | list | deque):
        return x
    if isinstance(x, types.FunctionType):
        return _Variables(x)
    is_plain = isinstance(x, torch.nn.Module | types.SimpleNamespace) or not _is_library(type(x))
    if not is_plain or isinstance(x, type | types.ModuleType):
        return None
    return vars(x) if hasattr(x, "__dict__") else _Fields(x)


def _contents(slots: Any) -> list[tuple[Any, Any]]:
    if isinstance(slots, dict):
        return list(dict.items(slots))  # A subclass may load its items lazily.
    return list(enumerate(slots) if isinstance(slots, list | deque) else slots.items())


class Reachable:
    """A snapshot of all that a function reaches. With `replace`, each tensor is also swapped for another."""

    def __init__(self, function: object, replace: Callable[[torch.Tensor], torch.Tensor] = lambda x: x) -> None:
        self.values: dict[Path, Any] = {}  # Tensors, numbers, strings and None.
        self.modules: dict[Path, torch.nn.Module] = {}
        self._replace = replace
        self._seen: dict[int, Any] = {}
        self._saved: list[tuple[Any, Any]] = []
        self._visit((), function)

    @property
    def tensors(self) -> dict[Path, torch.Tensor]:
        return {path: x for path, x in self.values.items() if isinstance(x, torch.Tensor)}

    def _visit(self, path: Path, x: Any) -> Any:
        """Returns what should take the place of `x`."""
        if isinstance(x, torch.Tensor | bool | int | float | complex | str | None):
            self.values[path] = self._replace(x) if isinstance(x, torch.Tensor) else x
            return self.values[path]
        if isinstance(x, np.ndarray | np.generic):  # It is compiled in, as a number is.
            self.values[path] = f"NumPy data with checksum {zlib.crc32(x.tobytes()):08x}"
            return x
        if isinstance(x, tuple):
            items = [self._visit((*path, place), item) for place, item in enumerate(x)]
            is_same = all(new is old for new, old in zip(items, x, strict=True))
            return x if is_same else getattr(x, "_make", type(x))(items)
        if id(x) not in self._seen:
            self._seen[id(x)] = x
            self._enter(path, x)
        return x

    def _enter(self, path: Path, x: Any) -> None:
        if isinstance(x, types.FunctionType) and hasattr(x, "__wrapped__"):  # A decorator is no part of a name.
            self._visit((*path, _OUTSIDE), x.__wrapped__)
        if isinstance(x, types.MethodType):
            self._visit(path, x.__self__)
            self._visit((*path, _OUTSIDE), x.__func__)
        elif isinstance(x, functools.partial):
            self._visit((*path, _OUTSIDE), x.func)
            self._visit(path, x.args)
            self._visit(path, x.keywords)
        elif (slots := _slots(x)) is not None:
            is_module = isinstance(x, torch.nn.Module)
            contents = _contents(slots)
            self._saved.append((slots, contents))
            if is_module:
                self.modules[path] = x
            for key, old in contents:
                if not (is_module and key in _BOOKKEEPING) and (new := self._visit((*path, key), old)) is not old:
                    slots[key] = new
            if is_module and not _is_library(type(x)):
                self._visit((*path, _OUTSIDE), type(x).forward)

    def restore(self) -> None:
        """Puts back everything as it was before the snapshot."""
        for slots, contents in reversed(self._saved):
            if isinstance(slots, list | deque):
                slots.clear()
                slots.extend(value for _, value in contents)
                continue
            current = dict(_contents(slots))
            for key in current.keys() - dict(contents).keys():
                del slots[key]
            for key, value in contents:
                if current.get(key, _MISSING) is not value:
                    slots[key] = value

    def changes(self, later: "Reachable") -> list[Path]:
        def differs(path: Path) -> bool:
            old, new = self.values.get(path, _MISSING), later.values.get(path, _MISSING)
            return old is not new and (isinstance(old, torch.Tensor) or isinstance(new, torch.Tensor) or old != new)

        return list(filter(differs, self.values | later.values))

    def is_write_only(self, path: Path) -> bool:
        """Whether it is an attribute that the code here assigns to but never reads, such as one kept for debugging."""
        classes = {base for x in self._seen.values() for base in type(x).__mro__}
        members = [getattr(member, "fget", member) for base in classes for member in vars(base).values()]
        reached = Reachable([*members, *self._seen.values()])._seen.values()
        codes = [x.__code__ for x in reached if isinstance(x, types.FunctionType)]
        is_assigned = any(path[-1] in _names(code, ("STORE_ATTR",)) for code in codes)
        return is_assigned and not any(path[-1] in _names(code, _LOADS) for code in codes)
