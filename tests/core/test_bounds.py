"""Bounds on sizes, against the values that they really take."""

import itertools
import random

import dace
import sympy
from dace.symbolic import int_floor

from lingraph.core.bounds import UNBOUNDED, lower_bound, upper_bound

n, i, j = (dace.symbol(name, dace.int64) for name in "nij")
RANGES = {n: (1, 5), i: (0, n - 1), j: (0, i)}


def expression(rng, depth):
    if not depth:
        return rng.choice([n, i, j, sympy.Integer(rng.randrange(4))])
    a, b = expression(rng, depth - 1), expression(rng, depth - 1)
    return rng.choice([a + b, a - b, 2 * a - b, a * n, sympy.Min(a, b), sympy.Max(a, b), int_floor(n + j, 2) - a])


def test_no_value_lies_outside_its_bounds():
    rng, found = random.Random(0), 0
    points = [x for x in itertools.product(range(1, 6), range(5), range(5)) if x[2] <= x[1] < x[0]]
    for size in (expression(rng, 2) for _ in range(60)):
        values = [size.xreplace(dict(zip((n, i, j), map(sympy.Integer, x), strict=True))) for x in points]
        low, high = lower_bound(size, RANGES), upper_bound(size, RANGES)
        assert low is None or low <= min(values), size
        assert high is None or high >= max(values), size
        found += low is not None and high is not None
    assert found > 40


def test_bounds_are_tight_and_keep_the_other_symbols():
    assert lower_bound(n - 1 - j, RANGES) == 0
    assert upper_bound(j + 2, {i: RANGES[i], j: RANGES[j]}) == n + 1
    assert upper_bound(int_floor(i + 2, 2), {i: RANGES[i]}) == int_floor(n + 1, 2)
    assert upper_bound(n, {n: (0, UNBOUNDED)}) is None
