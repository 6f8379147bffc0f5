"""What the frameworks hand to the exporter."""

import dataclasses
import inspect
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from canter._deploy import structure
from canter._native import Spec


@dataclasses.dataclass(eq=False)
class Leaf:
    """One array of the state. It starts as the bytes at `address`, which `owner` keeps alive; 0 means zeros."""

    name: str
    spec: Spec
    mutable: bool
    address: int = 0
    owner: object = None
    identity: object = None  # Equal for the tensors of PyTorch modules that are one and the same.
    memory: range = range(0)  # The addresses that such a tensor spans.


@dataclasses.dataclass
class Lowered:
    """StableHLO whose @main takes `reads` and then the arguments, and returns the results and then `writes`."""

    text: str
    reads: Sequence[Leaf]
    writes: Sequence[Leaf]
    parameter_names: Sequence[str]
    result_count: int
    structure: str
    shapes: str | None = None  # As `canter compile --shapes` takes them, if any size varies.


def describe_call(
    flatten_with_path: structure.FlattenWithPath, arguments: Sequence[Any], keywords: Mapping[str, Any], results: Any
) -> str:
    numbers = itertools.count()
    return json.dumps(
        {
            "arguments": structure.describe(arguments, flatten_with_path, numbers),
            "keywords": structure.describe(keywords, flatten_with_path, numbers),
            "results": structure.describe(results, flatten_with_path, itertools.count()),
        }
    )


def leaf_name(root: str, path: Sequence[Any]) -> str:
    return ".".join([root, *(str(structure.key_of(entry)) for entry in path)])


def parameter_names(function: Callable[..., Any], paths: Sequence[Sequence[Any]]) -> list[str]:
    """A name for each array, from its path in (arguments, keywords)."""
    try:
        declared = inspect.signature(function).parameters.values()
        names = [parameter.name for parameter in declared if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    except ValueError:
        names = []
    return names_from(names, paths)


def names_from(names: Sequence[str], paths: Sequence[Sequence[Any]]) -> list[str]:
    """The same, given the names of the positional parameters."""

    def root(key: int | str) -> str:
        return key if isinstance(key, str) else names[key] if key < len(names) else f"argument{key}"

    return [leaf_name(root(structure.key_of(path[1])), path[2:]) for path in paths]
