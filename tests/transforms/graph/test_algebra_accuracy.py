"""On badly scaled and ill-conditioned operands, rewrites keep the error of the same order as the source's."""

import random

import numpy as np
import pytest
from helpers import dense, dominant, thorough

import lingraph as lg
from lingraph.core.values import ArrayType, Function, Value
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.options import Options
from lingraph.transforms.partition.prepare import prepared

la = np.linalg
N = 40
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

    pool = [a, a, b, c]  # which products join, so that some have several users

    def matrix():
        m = rng.choice(pool)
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
            lambda: left.T @ left,
            lambda: left @ right @ left.T,
            lambda: left @ right + matrix() - left @ matrix(),
            lambda: (left * w / x) @ (0.1 * right),
        ]
        pool.append(rng.choice(options)())
        return pool[-1]

    m = product(rng.choice([2, 2, 3, 4]))
    ends = [lambda: m @ x] * 2 + [lambda: x @ m, lambda: np.diag(m), lambda: m.sum(1), lambda: m[3:9], lambda: m]
    ends += [lambda: (m * matrix()).sum(0), lambda: np.outer(x, w) @ m]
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
    scales = 10 ** (exponents * rng.uniform(-0.9, 0.9, len(given))) if kind == "scaled" else np.ones(len(given))
    # All in C order, since each mix of orders is compiled anew.
    return {name: (x * scale).astype(dtype, "C") for (name, x), scale in zip(given.items(), scales, strict=True)}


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


@pytest.mark.parametrize("seed", [0, *map(thorough, range(1, 5))])
def test_random_formulas_on_hard_operands(seed):
    worst = worst_excess(seed, 12 if seed else 3, 60)
    assert 0 < worst.max() <= ORDER, worst


def hard_cases():
    """By name: a function, and operands on which its cheapest order fails."""
    a, b, x, tall, wide = dense(N, N), dense(N, N, seed=1), dense(N), dense(10 * N, N), dense(N, 6 * N)
    r, y, ones = dominant(N), dense(10 * N), np.ones((10 * N, 1))
    one_tiny_row = abs(a) * np.where(np.arange(N) == 3, 1e-318, 1)[:, None]
    u, vh = la.qr(tall)[0], la.qr(a)[0]
    flat, small = u * np.logspace(0, -9, N) @ vh, np.outer(vh[-1], wide[0])
    difference, far = np.eye(N) - np.roll(np.eye(N), 1, 0), a + 1e8
    steps = np.tile(difference, (10, 1))
    groups = np.eye(4)[np.arange(10 * N) % 4]
    centred = y - groups @ (groups.T @ y) / (len(y) / 4)
    return {
        "tiny rows": (lambda e, v: e / e.sum(1, keepdims=True) @ v, (one_tiny_row, b[:, :2])),
        "tiny columns": (lambda e, v: e / e.sum(0) @ v, (one_tiny_row.T, b[:, :2])),
        "a tiny row in a chain": (lambda e, b, x: e / e.sum(1, keepdims=True) @ b @ x, (one_tiny_row, b, x)),
        "a slice of tiny rows": (lambda e, b: (e / e.sum(1, keepdims=True) @ b)[2:5], (one_tiny_row, b)),
        "a quotient of vectors": (lambda u, v, x: u[:, None] / v @ x, (x * 1e-310, (2 + abs(x)) * 1e-310, x)),
        "a scale against overflow": (lambda a, b, s, x: a @ b / s @ x, (a * 1e300, b, np.array(1e300), x * 1e30)),
        "a literal scale": (lambda a, b, x: 1e300 * (a @ b) @ x, (a * 1e-300, b, x * 1e-30)),
        "a half": (lambda t, x: 0.5 * t @ x, (np.full((10 * N, N), 6e306), np.ones(N))),
        "two scales": (lambda a, u, v, b: a * u * v @ b, (a * 1e-300, x * 1e200, x * 1e200, b[:, :2])),
        "overflow": (lambda a, b, x: a @ b @ x, (a * 1e-200, b * 1e200, x * 1e200)),
        "underflow in a solve": (lambda r, b, x: inv(r) @ b @ x, (r * 1e-200, b * 1e-200, x * 1e-200)),
        "two small products": (lambda a, v, w: (a @ v).T @ (a @ w), (flat, small, 2 * small)),
        "of two matrices": (lambda a, b, v, w: (a @ v).T @ (b @ w), (flat, 3 * flat, small, 2 * small)),
        "their trace": (lambda a, v, w: ((a @ v) * (a @ w)).sum(), (flat, small, 2 * small)),
        "a solve between them": (
            lambda a, r, v, w: solve(r, a @ v).T @ solve(r, a @ w),
            (vh.T * np.logspace(0, -9, N) @ vh, r, small, 2 * small),
        ),
        "differences": (lambda d, a, x: d @ a @ x, (difference, far, x)),
        "a sum of differences": (lambda d, a: (d @ a).sum(1), (difference, far)),
        "a trace of differences": (lambda d, a, b: np.trace(b @ (d @ a)), (difference, wide + 1e8, wide.T[::-1])),
        "weighted differences": (lambda d, a, b: (d @ a * b).sum(), (steps, far[:, :4], tall[:, :4])),
        "centring": (lambda t, o, y: (t - o @ (o.T @ t) / len(t)).T @ y, (tall + 1e8, ones, y - y.mean())),
        "group means": (lambda t, z, m, y: y @ (t - z @ m), (tall + 1e8, groups, a[:4] + 1e8, centred)),
        "a sum across a bracket": (lambda p, a, d, b: p @ a - d + p @ b, (np.eye(N), far, far, b * 1e-6)),
    }


@pytest.mark.parametrize("part", [0, *map(thorough, range(1, 3))])
def test_operands_on_which_the_cheapest_order_fails(part):
    cases = dict(list(hard_cases().items())[part::3])
    compiled = lg.jit(lambda given: {name: f(*given[name]) for name, (f, _) in cases.items()})
    results = compiled({name: args for name, (_, args) in cases.items()})
    excesses = {name: excess(results[name], f(*args), f(*map(extended, args))) for name, (f, args) in cases.items()}
    assert {name: x for name, x in excesses.items() if x > ORDER} == {}
    for name, (f, args) in cases.items():
        exact = f(*map(extended, args))
        assert abs(f(*args) - exact).max() < 1e-4 * abs(exact).max(), f"NumPy has no digits to keep in {name}"


@pytest.mark.thorough
def test_gradients_and_batches_fall_back_too():
    def f(d, a, x, e, v):
        differences = lg.vmap(lambda a: d @ a @ x)(a)
        by_x = lg.grad(lambda x: (d @ a[1] @ x) @ v[:, 0])(x)
        by_v = lg.grad(lambda v: (e / e.sum(1, keepdims=True) @ v).sum())(v)
        return differences, by_x, by_v

    def by_hand(d, a, x, e, v):
        return d @ a @ x, v[:, 0] @ (d @ a[1]), (e / e.sum(1, keepdims=True)).T @ np.ones_like(v)

    batch = dense(2, N, N) + np.array([0, 1e8])[:, None, None]
    args = np.eye(N) - np.roll(np.eye(N), 1, 0), batch, dense(N), abs(dense(N, N)) * 1e-315, dense(N, 2)
    for each in zip(lg.jit(f)(*args), by_hand(*args), by_hand(*map(extended, args)), strict=True):
        assert 0 < excess(*each) <= ORDER


def test_ordinary_operands_and_zeros_do_not_fall_back():
    """As written, the product of the first two would take 8 TB."""
    u, v, x = dense(10**6, 2), dense(10**6, 2, seed=1), dense(10**6)
    f = lg.jit(lambda u, v, x: u @ v.T @ x)
    for vector in (x, 0 * x):
        np.testing.assert_allclose(f(u, v, vector), u @ (v.T @ vector), rtol=0, atol=1e-8)


def test_a_check_costs_no_pass_over_a_large_result_nor_memory_for_its_fallback():
    n = 500
    report = lg.jit(lg.grad(lambda a, b: np.sum((la.inv(a) @ b) ** 2))).explain(dominant(n), dense(n))
    assert "with a fallback" in [row[3] for row in report.after.rows]
    assert report.bytes < 5.1 * 8 * n * n  # LU's operand and factors, two solves and the result
    assert report.peak_memory < 2.1 * 8 * n * n


def test_a_chain_that_is_split_among_workers_has_no_fallback():
    a, b, x = (Term(Value(ArrayType((1000, cols), np.dtype(float)))) for cols in (1000, 1000, 1))
    function = prepared(Function((a.value, b.value, x.value), ((a @ b @ x).value,)), Options())
    assert [step.outputs[0].shape for step in function.steps] == [(1000, 1000), (1000, 1)]


def test_differences_that_wrap_or_vanish_are_not_antisymmetric():
    def f(u, i, p, b):
        unsigned, signed, real = (x[:, None] - x for x in (u, i, p))
        slopes = np.tanh((b[0][:, None] - b[0]) / real)
        return [b @ m.T for m in (np.fmax(slopes, -2), abs(unsigned) * 1.0, signed * (b[0][:, None] - b[0]))]

    args = np.array([3, 0, 2], np.uint8), np.array([-128, 0, 5], np.int8), np.array([1.0, 1, 2]), dense(3, 3)
    with np.errstate(all="ignore"):
        expected = f(*args)
    np.testing.assert_allclose(lg.jit(f)(*args), expected, rtol=1e-12)


def test_a_scale_that_undoes_another_stays_in_the_determinant():
    r = np.eye(N) + dense(N, N) / 1e3
    got = lg.jit(lambda a: (la.slogdet(2.0**1000 * a)[1], la.solve(a, a[0])))(r / 2.0**1000)[0]
    assert abs(got - la.slogdet(r)[1]) < 1e-13
