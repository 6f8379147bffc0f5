"""Exporting from PyTorch. The tensors that a function reaches are the state, shared where they are the same tensor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from canter._deploy import arrays, pieces, stateful
from canter._deploy.reachable import Reachable, spell
from canter._native import Error, Spec
from canter._torch.exported import identity_of, import_program
from canter._torch.private_export import pytree
from canter._torch.strides import span


def is_torch(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """A plain function is PyTorch's if it is given tensors, or if it takes nothing and reaches some."""
    if isinstance(getattr(function, "__self__", function), torch.nn.Module | ExportedProgram):
        return True
    given = pytree.tree_leaves((arguments, keywords))
    if given:
        return any(isinstance(x, torch.Tensor) for x in given)
    found = Reachable(function)
    return bool(found.tensors or found.modules)


def _leaf_for(function: str, name: str, original: Any, tensor: Any, state: dict[str, pieces.Leaf]) -> pieces.Leaf:
    """`original` is the module's own tensor, if it has one, and `tensor` is its value, contiguous."""
    identity = name if original is None else identity_of(original)
    if leaf := next((leaf for leaf in state.values() if leaf.identity == identity), None):
        return leaf
    while name in state:
        name = f"{function}.{name}"
    spec = Spec(arrays.dtype_name(tensor.dtype), tuple(tensor.shape))
    address = tensor.data_ptr() if tensor.reshape(-1).view(torch.uint8).any() else 0
    state[name] = pieces.Leaf(name, spec, False, address, (original, tensor), identity)
    if original is not None:
        size = span(original.shape, original.stride()) * original.itemsize
        state[name].memory = range(original.data_ptr(), original.data_ptr() + size)
    return state[name]


def _check_apart(written: Iterable[pieces.Leaf], state: Iterable[pieces.Leaf]) -> None:
    """Each variable has memory of its own in the file, so a write to one would not show in a view of it."""
    for leaf in written:
        for other in state:
            start, stop = max(leaf.memory.start, other.memory.start), min(leaf.memory.stop, other.memory.stop)
            if other is not leaf and start < stop:
                raise Error(f"{leaf.name} is written to, and shares memory with {other.name}; clone one of them")


def _call_of(program: ExportedProgram) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """How its arguments nest. The numbers that torch.export has compiled in are not passed again."""
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    marks = [None if hasattr(argument, "value") else 0 for argument in inputs]
    arguments, keywords = pytree.tree_unflatten(marks, program.call_spec.in_spec)
    while arguments and arguments[-1] is None:
        arguments = arguments[:-1]
    return arguments, {key: value for key, value in keywords.items() if value is not None}


def _given(arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[Any, Any]:
    return {path: x for path, x in pytree.tree_flatten_with_path((arguments, keywords))[0] if x is not None}


def lower(
    name: str,
    function: Callable[..., Any] | ExportedProgram,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    state: dict[str, pieces.Leaf],
) -> pieces.Lowered:
    """Adds to `state` what it does not have yet, unless the function is refused."""
    if isinstance(function, ExportedProgram):
        if arguments or keywords:
            raise Error(f"{name} is an ExportedProgram, which has its own examples; give it no arguments")
        program, labels = function, {}
        arguments, keywords = _call_of(program)
        declared = program.module_call_graph[0].signature.forward_arg_names or []
        names = pieces.names_from(declared, list(_given(arguments, keywords)))
    else:
        given = _given(arguments, keywords)
        names = pieces.parameter_names(getattr(function, "forward", function), list(given))
        for parameter, value in zip(names, given.values(), strict=True):
            if not isinstance(value, torch.Tensor):
                raise Error(f"{name}'s argument {parameter} is not a tensor; pass it in a function of your own instead")
        found = Reachable(function)
        program = stateful.export(name, function, found, arguments, keywords)
        labels = {identity_of(x): spell(path) for path, x in reversed(found.tensors.items())}

    imported = import_program(program)
    grown, leaves = dict(state), {}
    for key, value in imported.state.items():
        original = program.state_dict.get(key, program.constants.get(key))
        label = key if original is None else labels.get(identity_of(original), key)
        leaves[key] = _leaf_for(name, label, original, value, grown)
    writes = [leaves[key] for key in imported.mutated]
    for leaf in writes:
        if list(leaves.values()).count(leaf) > 1:
            raise Error(f"{name} writes to {leaf.name}, which it also has under another name")
    _check_apart({*writes, *(leaf for leaf in state.values() if leaf.mutable)}, grown.values())
    state |= grown
    for leaf in writes:
        leaf.mutable = True

    outputs = [spec for spec in program.graph_signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    marks = [None if getattr(spec.arg, "value", 0) is None else 0 for spec in outputs]
    results = pytree.tree_unflatten(marks, program.call_spec.out_spec)
    return pieces.Lowered(
        text=imported.text,
        shapes=imported.shapes,
        reads=list(leaves.values()),
        writes=writes,
        parameter_names=names,
        result_count=marks.count(0),
        structure=pieces.describe_call(pytree.tree_flatten_with_path, arguments, keywords, results),
    )
