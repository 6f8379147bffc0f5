"""Draws from the distributions beyond the uniform and the normal."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from canter._torch import arrays
from canter._torch.arrays import reduce
from canter._torch.hlo import Shape, Value
from canter._torch.lowering import RULES, Op, aten, lowers
from canter._torch.ops.loops import Body, repeat, while_any
from canter._torch.ops.reductions import sort


def _draw(op: Op, target: Any, shape: Shape, dtype: torch.dtype) -> Value:
    return RULES[target](Op(op.lowering, op.node, torch.empty(shape, dtype=dtype, device="meta")))


def _uniform(op: Op, shape: Shape, dtype: torch.dtype = torch.float64) -> Value:
    """Neither 0 nor 1, so that it has a logarithm."""
    return _draw(op, aten.rand.default, shape, dtype).maximum(torch.finfo(dtype).eps / 4)


def _drawing_while(op: Op, test: Callable[..., Value], body: Body, start: Sequence[Value]) -> list[Value]:
    """A loop whose body draws numbers. The generator's state goes round with the rest."""
    lowering = op.lowering
    _uniform(op, ())  # There is no state before the first draw.

    def trip(generator: Value, *state: Value) -> list[Any]:
        lowering.generator = generator
        following = body(*state)
        return [lowering.generator, *following]

    assert lowering.generator is not None
    lowering.generator, *results = while_any(lambda _, *state: test(*state), trip, [lowering.generator, *start])
    return results


def _gamma(op: Op, alpha: Value) -> Value:
    """Marsaglia and Tsang's rejection method, which needs alpha >= 1. A smaller one is raised by 1, and made up for."""
    d = (alpha < 1).where(alpha + 1, alpha) - 1 / 3
    c = (d * 9).apply("rsqrt")

    def attempt(pending: Value, kept: Value) -> list[Value]:
        x = _draw(op, aten.randn.default, alpha.shape, alpha.dtype)
        root = x * c + 1
        v = root * root * root
        accepted = _uniform(op, alpha.shape).apply("log") < x * x / 2 + d * (1 - v + v.apply("log"))
        return [pending & ~((root > 0) & accepted), pending.where(d * v, kept)]

    _, drawn = _drawing_while(op, lambda pending, _: pending, attempt, [(d > 0) & (d < math.inf), d])
    return (alpha < 1).where(drawn * _uniform(op, alpha.shape) ** (1 / alpha), drawn)


def _binomial(op: Op, count: Value, probability: Value) -> Value:
    """How many of `count` uniform numbers are below `probability`. Each trip draws their median, and settles half."""

    def halve(count: Value, probability: Value, below: Value) -> list[Value]:
        rank = ((count + 1) / 2).apply("floor")
        left, right = _gamma(op, rank), _gamma(op, count + 1 - rank)
        median = left / (left + right)
        is_below = median < probability
        return [
            is_below.where(count - rank, rank - 1).maximum(0),
            is_below.where((probability - median) / (1 - median), probability / median),
            below + (is_below & (count > 0)).where(rank, 0),
        ]

    start = op.builder.align((count < math.inf).where(count.apply("floor"), 0), probability, 0)
    return _drawing_while(op, lambda count, *_: count > 0, halve, start)[2]


@lowers(aten.binomial)
def binomial(op: Op, count: Value, probability: Value, *_: Any) -> Value:
    return _binomial(op, count.to(torch.float64), probability.to(torch.float64))


@lowers(aten.poisson)
def poisson(op: Op, rate: Value, *_: Any) -> Value:
    """Counts arrivals until the time `rate`, most of them on each trip. The last trip keeps a binomial share."""
    op.require(rate >= 0, RuntimeError, "invalid Poisson rate, expected rate to be non-negative")

    def advance(time: Value, arrived: Value, doubtful: Value, share: Value) -> list[Value]:
        count = (time * 7 / 8).apply("floor").maximum(1)
        taken = _gamma(op, count)
        overshoots = (time > 0) & (taken >= time)
        return [
            (time - taken).maximum(0),
            arrived + (taken < time).where(count, 0),
            overshoots.where(count - 1, doubtful),
            overshoots.where(time / taken, share),
        ]

    rate = rate.to(torch.float64)
    start = op.builder.align((rate < math.inf).where(rate, 0), (rate < math.inf).where(0.0 * rate, rate), 0, 0)
    arrived, doubtful, share = _drawing_while(op, lambda time, *_: time > 0, advance, start)[1:]
    return arrived + _binomial(op, doubtful, share)


@lowers(aten._standard_gamma)
def standard_gamma(op: Op, alpha: Value, *_: Any) -> Value:
    return _gamma(op, alpha.to(torch.float64)).maximum(torch.finfo(op.dtype).tiny)


@lowers(aten._sample_dirichlet)
def dirichlet(op: Op, alpha: Value, *_: Any) -> Value:
    parts, limits = _gamma(op, alpha.to(torch.float64)).maximum(torch.finfo(torch.float64).tiny), torch.finfo(op.dtype)
    return (parts / reduce(parts, "add", [parts.rank - 1], keep=True)).maximum(limits.tiny).minimum(1 - limits.eps / 2)


def _working(op: Op) -> torch.dtype:
    return torch.promote_types(op.dtype, torch.float32)


@lowers(aten.cauchy)
def cauchy(op: Op, _: Value, median: float, sigma: float, *__: Any) -> Value:
    return ((_uniform(op, op.shape, _working(op)) - 0.5) * math.pi).apply("tan") * sigma + median


@lowers(aten.log_normal)
def log_normal(op: Op, _: Value, mean: float, deviation: float, *__: Any) -> Value:
    return (_draw(op, aten.randn.default, op.shape, _working(op)) * deviation + mean).apply("exponential")


@lowers(aten.geometric)
def geometric(op: Op, _: Value, probability: float, *__: Any) -> Value:
    return (_uniform(op, op.shape, _working(op)).apply("log") / math.log1p(-probability)).apply("ceil")


def _with_replacement(op: Op, weights: Value, count: int) -> Value:
    """Each draw is a point on the weights laid end to end, whose place a binary search finds."""
    axis, length = weights.rank - 1, weights.shape[-1]
    # Sums that round in another order must not leave room for a category of no weight.
    ends = arrays.scan((weights > 0).where(arrays.scan(weights, "add", axis), 0), "maximum", axis)
    points = _uniform(op, (*weights.shape[:-1], count)) * ends.slice(axis, length - 1, length)

    def narrow(_: Value, low: Value, high: Value) -> list[Value]:
        middle = low + (high - low) / 2
        is_past = arrays.take_along(ends, axis, middle) < points
        return [is_past.where(middle + 1, low), is_past.where(high, middle)]

    bounds = [op.builder.value(end, torch.int32).expand(points.shape) for end in (0, length - 1)]
    return repeat(length.bit_length(), narrow, bounds)[1]


@lowers(aten.multinomial)
def multinomial(op: Op, weights: Value, count: int, replacement: bool, *_: Any) -> Value:
    """Without replacement, the categories race: each finishes after an exponential time, at the rate of its weight."""
    weights, axis = arrays.widen(weights), weights.rank - 1
    is_valid = (weights >= 0) & (weights < math.inf)
    op.require(is_valid, RuntimeError, "probability tensor contains either `inf`, `nan` or element < 0")
    has_weight = reduce(weights, "maximum", [axis]) > 0
    op.require(has_weight, RuntimeError, "invalid multinomial distribution (sum of probabilities <= 0)")
    if replacement and count > 1:
        return _with_replacement(op, weights.to(torch.float64), count)
    times = -(-_uniform(op, weights.shape, weights.dtype)).apply("log_plus_one")
    speeds = weights.apply("log") - times.apply("log")
    if count == 1:
        return RULES[aten.argmax.default](op, speeds, axis, True)
    return sort(speeds, axis, True)[1].slice(axis, 0, count)
