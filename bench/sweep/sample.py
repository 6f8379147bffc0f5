"""The programs of a seed: each is a member of a family, plain or under a transformation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sweep import arrays, indexing, products  # noqa: F401
from sweep.dice import FAMILIES, Dice, Program

FORMS = ("plain", "plain", "grad", "grad", "vmap", "loop")


@dataclass
class Sample:
    function: Callable[..., Any]
    arguments: tuple[np.ndarray, ...]
    title: str


def is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def under_grad(program: Program) -> Program | None:
    wanted = tuple(i for i, x in enumerate(program.arguments) if is_inexact(x))
    results = jax.tree.leaves(jax.eval_shape(program.function, *program.arguments))
    if not program.differentiable or not wanted or not all(map(is_inexact, results)):
        return None

    def loss(*arguments: Array) -> Any:
        return sum((y * y.conj()).real.sum() for y in jax.tree.leaves(program.function(*arguments)))

    return replace(program, function=jax.grad(loss, wanted))


def stacked(x: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.roll(x, i) for i in range(count)])


def under_vmap(program: Program, count: int, all_arguments: bool) -> Program:
    axes = [0 if i == 0 or all_arguments else None for i in range(len(program.arguments))]
    arguments = tuple(x if axis is None else stacked(x, count) for x, axis in zip(program.arguments, axes, strict=True))
    return replace(program, function=jax.vmap(program.function, axes), arguments=arguments)


def in_a_loop(program: Program, count: int) -> Program:
    def run(firsts: Array, *others: Array) -> Any:
        return lax.map(lambda first: program.function(first, *others), firsts)

    return replace(program, function=run, arguments=(stacked(program.arguments[0], count), *program.arguments[1:]))


def type_name(x: np.ndarray) -> str:
    return f"{x.dtype.name}[{','.join(map(str, x.shape))}]"


def sample(seed: int, number: int, size: int) -> Sample:
    """The families take turns, so that any few hundred programs cover them all."""
    name = list(FAMILIES)[number % len(FAMILIES)]
    dice = Dice(f"{seed}/{number}", size)
    form, count, all_arguments = dice.pick(FORMS), dice.pick((2, 3, 8)), dice.pick((False, True))
    if form in ("vmap", "loop"):
        dice.size //= count
    program = FAMILIES[name](dice)
    if form == "grad":
        gradient = under_grad(program)
        form, program = ("grad", gradient) if gradient else ("plain", program)
    elif form == "vmap":
        program = under_vmap(program, count, all_arguments)
    elif form == "loop":
        program = in_a_loop(program, count)
    types = " ".join(map(type_name, program.arguments))
    return Sample(program.function, program.arguments, f"{form} {name}({program.note}) {types}")
