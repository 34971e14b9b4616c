"""On badly scaled and ill-conditioned operands, rewrites keep the error of the same order as the source's."""

import random

import numpy as np
import pytest
from helpers import thorough

import lingraph as lg

la = np.linalg
N, WIDE = 40, 120
#: How many times the source's error counts as the same order.
ORDER = 100


def precise_solve(a, b):
    """Gauss-Jordan elimination, since LAPACK has no extended precision."""
    work = np.column_stack([a, b])
    for k in range(len(a)):
        pivot = k + np.argmax(abs(work[k:, k]))
        work[[k, pivot]] = work[[pivot, k]]
        row = work[k] / work[k, k]
        work = work - np.outer(work[:, k], row)
        work[k] = row
    return work[:, len(a) :].reshape(b.shape)


def solve(a, b):
    return precise_solve(a, b) if a.dtype in (np.longdouble, np.clongdouble) else la.solve(a, b)


def inv(a):
    return precise_solve(a, np.eye(len(a))) if a.dtype in (np.longdouble, np.clongdouble) else la.inv(a)


def extended(a):
    return a.astype(np.result_type(a, np.longdouble))


def excess(got, written, exact):
    """The error of a result over that of the source. 0 where the source has no digit right, and so nothing to keep."""
    precision, size = np.finfo(written.dtype), abs(exact).max()
    allowed = abs(written - exact).max() + precision.eps * size + precision.smallest_subnormal
    return float(np.nan_to_num(abs(got - exact).max() / allowed, nan=np.inf)) if allowed < size / ORDER else 0.0


def formula(rng, given):
    """A product of random factors in a random order, and what is wanted of it."""
    a, b, c, r, x, w = (given[name] for name in "abcrxw")

    def matrix():
        m = rng.choice([a, a, b, c])
        return rng.choice([m, m.T])

    def product(count):
        if count == 1:
            options = [matrix] * 4 + [lambda: inv(r), lambda: np.outer(x, w), lambda: np.diag(w)]
            return rng.choice(options)()
        cut = rng.randrange(1, count)
        left, right = product(cut), product(count - cut)
        options = [lambda: left @ right] * 5 + [
            lambda: left.T @ right,
            lambda: left / w @ right,
            lambda: left / w[:, None] @ right,
            lambda: left @ (right * w),
            lambda: left * x[0] @ right,
            lambda: left @ (right / x[1]),
            lambda: solve(r, left @ right),
            lambda: matrix() - left @ right,
            lambda: np.eye(N, dtype=a.dtype) - left @ right,
        ]
        return rng.choice(options)()

    m = product(rng.choice([2, 2, 3, 4]))
    ends = [lambda: m @ x] * 2 + [lambda: x @ m, lambda: np.diag(m), lambda: m.sum(1), lambda: m[3:9], lambda: m]
    return rng.choice(ends)()


def operands(rng, dtype):
    """Each is hard in one of several ways. All share singular vectors, so that their products cancel."""
    precision = np.finfo(dtype)
    digits, exponents = precision.precision, np.log10(precision.max)

    def normal(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)

    basis, spectrum = la.qr(rng.normal(size=(N, N)))[0], np.logspace(0, -0.55 * digits, N)
    offset, grades = 10 ** (0.5 * digits), 10 ** (exponents * rng.uniform(-0.4, 0.4, N))
    matrices = {
        "scaled": [lambda: normal(N, N)],
        "graded": [lambda: normal(N, N), lambda: normal(N, N) * grades, lambda: (normal(N, N) / grades).T],
        "ill-conditioned": [lambda: basis * spectrum @ basis.T, lambda: np.outer(basis[:, -1], normal(N))],
        "exact": [
            lambda: normal(N, N) + offset,
            lambda: np.eye(N) - np.roll(np.eye(N), 1, 0),
            lambda: np.eye(N)[rng.permutation(N)],
        ],
    }
    kind = rng.choice(list(matrices))
    given = {name: rng.choice(matrices[kind])() for name in "abc"}
    given["r"] = basis * spectrum**0.5 @ basis.T if kind == "ill-conditioned" else normal(N, N) / N + np.eye(N)
    given["x"] = basis[:, -1] if kind == "ill-conditioned" and rng.random() < 0.5 else normal(N)
    given["w"] = grades if kind == "graded" else rng.uniform(1, 2, N)
    scales = 10 ** (exponents * rng.uniform(-1.03, 0.97, len(given))) if kind == "scaled" else np.ones(len(given))
    return {name: (x * scale).astype(dtype) for (name, x), scale in zip(given.items(), scales, strict=True)}


def worst_excess(seed, count, trials):
    """For each of some random formulas, the worst over many sets of operands."""
    dtype, rng = ["float64", "float32", "complex128"][seed % 3], np.random.default_rng(seed)

    def formulas(copies):
        return [formula(random.Random(1000 * seed + i), own) for i, own in enumerate(copies)]

    rewritten, worst = lg.jit(formulas), np.zeros(count)
    for _ in range(trials):
        given = operands(rng, dtype)
        with np.errstate(all="ignore"):
            exact = formulas([{name: extended(x) for name, x in given.items()}] * count)
            results = zip(rewritten([given] * count), formulas([given] * count), exact, strict=True)
            worst = np.maximum(worst, [excess(*each) for each in results])
    return worst


@pytest.mark.parametrize("seed", [0, *map(thorough, range(1, 9))])
def test_random_formulas_on_hard_operands(seed):
    worst = worst_excess(seed, 12, 100)
    assert 0 < worst.max() <= ORDER, worst
