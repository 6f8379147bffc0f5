"""canter.load(): a .canter file's functions, on NumPy or DLPack arrays."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from canter import _native
from canter._deploy import arrays, structure
from canter._native import Error


def _nesting(function: _native.Function) -> tuple[structure.Structure, structure.Structure, structure.Structure]:
    """The structures of the positional arguments, the keyword arguments and the results."""
    if function.structure:
        described = json.loads(function.structure)
        return described["arguments"], described["keywords"], described["results"]
    count = len(function.results)
    results = {"tuple": list(range(count))} if count > 1 else 0 if count else None
    return {"tuple": list(range(len(function.parameters)))}, {"dict": []}, results


class EntryPoint:
    """A function of a loaded program, for every size that it was compiled for. It returns NumPy arrays."""

    def __init__(self, instance: _native.Instance, variants: Sequence[_native.Function]) -> None:
        self._instance = instance
        self._first = variants[0]
        self._nestings = {function: _nesting(function)[2] for function in variants}
        self._fixed = {function.parameters: function for function in reversed(variants)}
        self._arguments, self._keywords, _ = _nesting(self._first)

    def __repr__(self) -> str:
        return " or ".join(function.signature for function in self._nestings)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        name = self._first.name
        if len(arguments) != (count := len(self._arguments["tuple"])):
            raise Error(f"{self!r} needs {count} argument{'s' * (count != 1)}, but was given {len(arguments)}")
        leaves: list[Any] = [None] * len(self._first.parameters)
        structure.take_apart(self._arguments, arguments, leaves, f"{name}'s arguments")
        structure.take_apart(self._keywords, keywords, leaves, f"{name}'s keyword arguments")
        given = [arrays.as_array(leaf, spec.dtype) for leaf, spec in zip(leaves, self._first.parameters, strict=True)]
        specs = tuple(map(arrays.spec_of, given))
        function = self._fixed.get(specs) or self._instance.program.find(name, specs)
        result_specs = function.results_for(specs)
        inputs = [arrays.to_buffer(array, spec.dtype) for array, spec in zip(given, specs, strict=True)]
        outputs = list(map(arrays.new_buffer, result_specs))
        addresses = list(map(arrays.address_of, inputs + outputs))
        if function.has_lengths:
            self._instance.call_with_specs(function, [*specs, *result_specs], addresses)
        else:
            self._instance.call(function, addresses[: len(inputs)], addresses[len(inputs) :])
        results = [arrays.from_buffer(x, spec.dtype) for x, spec in zip(outputs, result_specs, strict=True)]
        return structure.assemble(self._nestings[function], results)


class State(Mapping[str, np.ndarray]):
    """A loaded program's variables by name. Reading one gives a copy, and a mutable one can be assigned to."""

    def __init__(self, instance: _native.Instance) -> None:
        self._instance = instance
        self._variables = instance.program.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __contains__(self, name: object) -> bool:
        return name in self._variables

    def __getitem__(self, name: str) -> np.ndarray:
        spec = self._variables[name].spec
        buffer = arrays.new_buffer(spec)
        self._instance.read(name, spec, arrays.address_of(buffer))
        return arrays.from_buffer(buffer, spec.dtype)

    def __setitem__(self, name: str, value: Any) -> None:
        array = arrays.as_array(value, self._variables[name].spec.dtype)
        spec = arrays.spec_of(array)
        buffer = arrays.to_buffer(array, spec.dtype)
        self._instance.write(name, spec, arrays.address_of(buffer))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes every mutable variable to a safetensors file, whole or not at all."""
        self._instance.save(path)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Reads every mutable variable from a safetensors file. If the file is refused, none changes."""
        self._instance.restore(path)


class LoadedProgram:
    """The functions are `functions[name]`, and also attributes. They share `state`, which is this object's own."""

    def __init__(self, program: _native.Program) -> None:
        instance = _native.Instance(program)
        self.state = State(instance)
        self.functions: Mapping[str, EntryPoint] = {
            name: EntryPoint(instance, [function for function in program.functions if function.name == name])
            for name in dict.fromkeys(function.name for function in program.functions)
        }

    def __getattr__(self, name: str) -> EntryPoint:
        functions: Mapping[str, EntryPoint] = vars(self).get("functions", {})
        if name not in functions:
            raise AttributeError(f"the program has no function {name!r}; it has {', '.join(functions)}")
        return functions[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.functions]


def load(path: str | os.PathLike[str], *, device: str = "cpu", cpu: str | None = None) -> LoadedProgram:
    """Opens a .canter file. It holds machine code, so trust it as you would a shared library.

    `device` may be "vulkan" or "vulkan:N". `cpu` names the variant to run, in place of the best that this machine can.
    """
    return LoadedProgram(_native.load(path, {"device": device, "cpu": cpu}))
