"""Random numbers. They follow PyTorch's distributions and its seed, but are not eager PyTorch's numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from canter._torch.arrays import flatten, widen
from canter._torch.errors import UnsupportedError
from canter._torch.hlo import Operand, Type, Value
from canter._torch.lowering import Op, aten, lowers
from canter._torch.ops.reductions import sort
from canter._torch.private import FakeTensorMode, run_and_save_rng_state, run_with_rng_state


def _state(op: Op) -> Value:
    lowering = op.lowering
    if lowering.depth > 1:
        raise UnsupportedError("it draws random numbers inside a branch or a loop")
    if op.node.kwargs.get("generator") is not None:
        raise UnsupportedError("it has a generator of its own")
    if lowering.generator is None:
        lowering.generator = lowering.seed = op.builder.parameter((2,), torch.uint64)
    return lowering.generator


def _bits(op: Op, dtype: torch.dtype) -> Value:
    state = _state(op)
    types = [state.type, Type(tuple(map(int, op.shape)), dtype)]
    attributes = "rng_algorithm = #stablehlo<rng_algorithm PHILOX>"
    op.lowering.generator, bits = op.builder.ops("rng_bit_generator", [state], types, attributes)
    return bits


def _uniform(op: Op, dtype: torch.dtype) -> Value:
    """In [0, 1), with no more digits than the type holds, so that none rounds up to 1."""
    if dtype.is_complex:
        raise UnsupportedError("it draws complex numbers")
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    word, wide = (torch.uint64, dtype) if dtype == torch.float64 else (torch.uint32, torch.float32)
    return (_bits(op, word) >> (8 * word.itemsize - digits)).to(wide) * 2.0**-digits


def _fine_uniform(op: Op) -> Value:
    return _uniform(op, torch.promote_types(op.dtype, torch.float32))


@lowers(aten.randn, aten.randn_like)
def standard_normal(op: Op, *_: Any) -> Value:
    radius = ((1 - _fine_uniform(op)).apply("log") * -2).apply("sqrt")
    return radius * (_fine_uniform(op) * math.tau).apply("cosine")


@lowers(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, aten.normal.float_float)
def normal(op: Op, mean: Operand, deviation: Operand, *_: Any) -> Value:
    x = standard_normal(op)
    return x * op.builder.value(deviation, x.dtype) + op.builder.value(mean, x.dtype)


def _bernoulli(op: Op, probability: Operand) -> Value:
    x = _fine_uniform(op)
    return x < op.builder.value(probability, x.dtype)


def _integers(op: Op, low: int, high: int) -> Value:
    return (_bits(op, torch.uint64) % (high - low)).to(torch.int64) + low


lowers(aten.rand, aten.rand_like)(lambda op, *_: _uniform(op, op.dtype))
lowers(aten.uniform)(lambda op, _, low, high, *__: _uniform(op, op.dtype) * (high - low) + low)
lowers(aten.normal_functional)(lambda op, _, *arguments: normal(op, *arguments))
lowers(aten.exponential)(lambda op, _, rate, *__: (-_fine_uniform(op).maximum(2.0**-54)).apply("log_plus_one") / -rate)
lowers(aten.bernoulli.default)(lambda op, probability, *_: _bernoulli(op, probability))
lowers(aten.bernoulli.p, aten.bernoulli.Tensor)(lambda op, _, probability, *__: _bernoulli(op, probability))
lowers(aten.randint.default)(lambda op, high, *_: _integers(op, 0, high))
lowers(aten.randint.low)(lambda op, low, high, *_: _integers(op, low, high))
lowers(aten.randint_like.default)(lambda op, _, high, *__: _integers(op, 0, high))
lowers(aten.randint_like.low_dtype)(lambda op, _, low, high, *__: _integers(op, low, high))
lowers(aten.randperm)(lambda op, *_: sort(_bits(op, torch.uint64), 0, False)[1])


def _draw(op: Op, target: Any, arguments: Sequence[Any]) -> Any:
    """Lowers the random op that a node wraps. Such a node does not record its results' types."""
    with FakeTensorMode():
        examples = [torch.empty(x.shape, dtype=x.dtype) if isinstance(x, Value) else x for x in arguments]
        results = target(*examples, **op.node.kwargs)
    return op.lowering.apply(Op(op.lowering, op.node, results), target, arguments, op.node.kwargs)


@lowers(run_and_save_rng_state)
def draw_and_save(op: Op, target: Any, *arguments: Any) -> list[Any]:
    """Activation checkpointing draws the same numbers again in the backward pass, from the state that this saves."""
    saved = flatten(_state(op).bitcast(torch.uint8))
    return [saved.pad(0, {0: (0, len(torch.get_rng_state()) - saved.size)}), _draw(op, target, arguments)]


@lowers(run_with_rng_state)
def draw_again(op: Op, saved: Value, target: Any, *arguments: Any) -> Any:
    current = _state(op)
    op.lowering.generator = saved.slice(0, 0, 16).reshape((2, 8)).bitcast(torch.uint64)
    drawn = _draw(op, target, arguments)
    op.lowering.generator = current
    return drawn


@lowers(aten.native_dropout)
def dropout(op: Op, x: Value, probability: float, training: bool | None) -> list[Value]:
    if training is False:
        return [x, op.full(True, 1)]
    kept = _bernoulli(op, 1 - probability)
    x = widen(x)
    return [x * kept.to(x.dtype) * (0 if probability == 1 else 1 / (1 - probability)), kept]
