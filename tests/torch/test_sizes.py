"""The algebra of symbolic sizes, beside Python's integers."""

import itertools
import operator
import random

import pytest
import torch
from canter._torch import sizes
from canter._torch.buckets import bucket, shapes_option
from canter._torch.hlo import Type
from canter._torch.sizes import SymbolicSizeError, bounds, evaluate, symbol

A, B = symbol("a", 2, 9), symbol("b", 0, 5)
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(2, 10), range(6))]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, sizes.minimum, sizes.maximum]


def formula(chance, depth):
    """A size, and its value at each point as Python works it out."""
    if depth == 0:
        leaf = chance.choice([A, A, B, -3, 1, 2, 3, 4])
        return leaf, [point.get(str(leaf), leaf) for point in POINTS]
    (x, xs), (y, ys) = formula(chance, depth - 1), formula(chance, chance.randrange(depth))
    function = chance.choice(OPERATORS if bounds(y)[0] > 0 else OPERATORS[:3])
    return function(x, y), list(map(function, xs, ys))


def test_formulas_keep_their_values_and_no_comparison_guesses():
    chance, decided = random.Random(0), 0
    for _ in range(400):
        (x, xs), (y, ys) = formula(chance, 3), formula(chance, 1)
        assert [evaluate(x, point) for point in POINTS] == xs
        assert eval(str(x), dict(POINTS[-2])) == xs[-2]
        assert bounds(x)[0] <= min(xs) <= max(xs) <= bounds(x)[1]
        for compare in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
            try:
                answer = compare(x, y)
            except SymbolicSizeError:
                continue
            decided += 1
            assert set(map(compare, xs, ys)) == {answer}
    assert decided > 1000


def test_what_the_rules_rely_on():
    n, m = symbol("n", 2, 2**31 - 1), symbol("m", 2, 2**31 - 1)
    assert (n * m * 64 // (m * 64), n + 1 - n, n * m * 4 % m) == (n, 1, 0)
    assert n * m > m > 1
    assert ((n - 1) // 2 + 1) // 2 == (n + 1) // 4
    for use in (int, float, range, lambda n: n == m, lambda n: n == 2.0, lambda n: n > 7, lambda n: bool(n - 2)):
        with pytest.raises(SymbolicSizeError):
            use(n)


def test_buckets_and_their_spelling():
    n = symbol("n", 0, 300)
    [factor] = sizes.symbols_in([n]).values()
    expected = {1: (1, 1), 2: (2, 16), 16: (2, 16), 17: (17, 32), 256: (129, 256), 257: (257, 300)}
    assert {size: bucket(factor, size) for size in expected} == expected
    types = [Type((n + 1, n, n), torch.int64), Type((), torch.float32)]
    assert shapes_option(types, {"n": (2, 16)}) == "[n+1]x[n=2..16]x[n]xi64,f32"
