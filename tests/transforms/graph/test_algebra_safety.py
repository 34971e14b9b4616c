"""Rewrites keep the result of random formulas, and the error on ill-conditioned ones."""

import random

import mpmath
import numpy as np
import pytest
from helpers import dense, dominant, spd, thorough

import lingraph as lg
from lingraph.transforms.graph.algebra import search

la = np.linalg
SEEDS = [0, *map(thorough, range(1, 8))]


def formula(rng, n, given, depth):
    """Well-conditioned n×n matrices of norm about 1 go in, and those that are inverted stay so."""
    pool = []

    def regular():
        name = rng.choice("asldqg")
        if name == "g":
            t = given["t"]
            return t.conj().mT @ rng.choice([t, t * given["w"][:1], np.diag(given["w"]) @ t]) + np.eye(n)
        m = given[name]
        m = {"s": lambda: lg.assume(m, "spd"), "l": lambda: np.tril(m), "d": lambda: np.diag(m)}.get(name, lambda: m)()
        return flip(lg.assume(m, "orthogonal") if name == "q" else m)

    def flip(m):
        return rng.choice([m, m, m.mT, m.conj(), m.conj().mT])

    def matrix(depth):
        if not depth:
            return rng.choice(pool) if pool and rng.random() < 0.3 else regular()
        a, x = matrix(depth - 1), given["x"]
        options = [
            lambda: a @ matrix(depth - 1),
            lambda: matrix(0) @ a,
            lambda: a @ la.inv(regular()),
            lambda: la.solve(regular(), a),
            lambda: a @ la.inv(regular()) @ a.conj().mT,
            lambda: a.mT @ a,
            lambda: a - matrix(depth - 1),
            lambda: np.eye(n) + a * x[0],
            lambda: -a / 2 + np.outer(x, x.conj()) @ matrix(0),
            lambda: a * x @ a.mT,
            lambda: np.triu(a) @ np.tril(matrix(0)).mT,
        ]
        pool.append(flip(rng.choice(options)()))
        return pool[-1]

    m, x = matrix(depth), given["x"]
    ends = [
        lambda: m,
        lambda: m @ x,
        lambda: x @ m,
        lambda: np.diagonal(m, 0, -2, -1),
        lambda: la.trace(m),
        lambda: m[..., 3, 1:9:2],
        lambda: m.sum(rng.choice([None, -1, -2])),
        lambda: la.slogdet(r := regular())[0] * la.det(r) ** 0.01,
    ]
    return [end() for end in rng.sample(ends, rng.choice([1, 1, 2]))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(seed):
    n, dtype = (40, 9)[seed % 8 == 7], ["float64", "complex128"][seed % 2]
    half = dominant(n, dtype=dtype) / 2
    given = {"a": dominant(*[2] * (seed % 4 == 2), n, dtype=dtype) / 2, "s": spd(n, dtype=dtype) / 4, "l": half}
    given |= {"d": np.diag(half), "q": la.qr(dense(n, n, dtype=dtype))[0], "w": 1 + np.cos(np.arange(2.0 * n)) / 2}
    given |= {"t": dense(2 * n, n, dtype=dtype) / n**0.5 / 3, "x": dense(n, dtype=dtype) / n**0.5}

    def formulas(copies):
        return [y for i, own in enumerate(copies) for y in formula(random.Random(100 * seed + i), n, own, 3)]

    copies = [given] * 6
    rewritten, written = lg.jit(formulas), lg.jit(formulas, optimize=False)
    references = [formulas(copies), *[written(copies)] * (seed < 2)]
    for reference in references:
        for got, expected in zip(rewritten(copies), reference, strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-11 * max(1, np.abs(expected).max()))
    assert rewritten.explain(copies).flops <= written.explain(copies).flops


def graded(rows, cols, condition, seed):
    u, v = (la.qr(dense(size, cols, seed=seed + i))[0] for i, size in enumerate((rows, cols)))
    return u * np.geomspace(1, 1 / condition, cols) @ v.T


def precise_inverse(a):
    """Gauss-Jordan elimination on mpmath's numbers."""
    work = np.hstack([a, np.eye(len(a), dtype=object)])
    for k in range(len(a)):
        pivot = k + np.argmax(abs(work[k:, k]))
        work[[k, pivot]] = work[[pivot, k]]
        row = work[k] / work[k, k]
        work = work - np.outer(work[:, k], row)
        work[k] = row
    return work[:, len(a) :]


def joseph(inv, p, h, r, y):
    gain = p @ h.T @ inv(h @ p @ h.T + r)
    rest = np.eye(len(p), dtype=int) - gain @ h
    return gain @ y, rest @ p, rest @ p @ rest.T + gain @ r @ gain.T


ILL_CONDITIONED = [
    lambda inv, x, s, a, y: (inv(x.T @ x) @ x.T @ y, np.diag(x @ inv(x.T @ x) @ x.T)),
    lambda inv, x, s, a, y: (inv(x.T @ inv(s) @ x) @ x.T @ inv(s) @ y,),
    lambda inv, x, s, a, y: (
        inv(a) @ s @ y,
        y @ inv(a) @ x,
        np.trace(inv(s) @ a),
        (np.eye(len(a), dtype=int) - a @ s) @ y,
    ),
    lambda inv, x, s, a, y: joseph(inv, s, x.T, s[: x.shape[1], : x.shape[1]], y[: x.shape[1]]),
]


@pytest.mark.thorough
def test_the_error_on_ill_conditioned_input_stays_of_the_same_order():
    half = graded(34, 34, 1e4, 2)
    args = graded(34, 24, 1e4, 0), (half @ half.T + (half @ half.T).T) / 2, graded(34, 34, 1e9, 4), dense(34)

    def results(inv, copies, promise):
        return [y for f, (x, s, a, y) in zip(ILL_CONDITIONED, copies, strict=True) for y in f(inv, x, promise(s), a, y)]

    copies = [args] * len(ILL_CONDITIONED)
    rewritten = lg.jit(lambda copies: results(la.inv, copies, lambda s: lg.assume(s, "spd")))(copies)
    with mpmath.workdps(40):
        precise = [[np.vectorize(mpmath.mpf, [object])(a) for a in args]] * len(copies)
        exact = [np.array(y, float) for y in results(precise_inverse, precise, lambda s: s)]
    for number, (new, old, true) in enumerate(zip(rewritten, results(la.inv, copies, lambda s: s), exact, strict=True)):
        assert la.norm(new - true) <= 10 * la.norm(old - true) + 1e-15 * la.norm(true), number


@pytest.mark.thorough
def test_the_search_is_bounded(monkeypatch):
    def f(a, b, x):
        for _ in dict.fromkeys(range(200)):  # a loop over a dict unrolls
            b = la.inv(a) @ b @ a
            x = b @ x + x
        return x

    versions, original = [], search._version
    monkeypatch.setattr(search, "_version", lambda *args: versions.append(1) or original(*args))
    assert lg.jit(f).explain(dense(50, 50), dense(50, 50), dense(50)).flops > 0
    assert len(versions) <= 4
