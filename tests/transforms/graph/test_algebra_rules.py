"""Each rewrite fires where it should, keeps the answer, and leaves alone what it must."""

import numpy as np
import pytest
from helpers import dense, dominant, regular, spd, thorough
from tracing import assert_same

import lingraph as lg

la, sla, assume = np.linalg, lg.linalg, lg.assume
N = 48


def arguments(dtype="float64"):
    a, s = regular(N, dtype=dtype) / 2, spd(N, dtype=dtype) / 4
    b, tall, x = (dense(*shape, dtype=dtype) / N**0.5 for shape in ((N, N), (3 * N, N), (N,)))
    return {"a": a, "b": b, "s": s, "d": dominant(N, dtype=dtype), "t": tall, "x": x, "q": la.qr(a)[0], "w": 2 + x.real}


def call(f, given):
    return f(*(given[name] for name in f.__code__.co_varnames[: f.__code__.co_argcount]))


def report(f, dtype="float64"):
    return lg.jit(lambda given: call(f, given)).explain(arguments(dtype))


def kernels(f, dtype="float64"):
    return [row[3] for row in report(f, dtype).after.rows if row[3]]


def H(a):
    return a.conj().mT


def likelihood(s, x):
    factor = la.cholesky(s)
    return np.sum(sla.solve_triangular(factor, x, lower=True) ** 2) + np.log(np.diag(factor)).sum()


def two_solves(s, x):
    factor = la.cholesky(s)
    return x @ la.solve(factor.T, la.solve(factor, x)) + la.slogdet(factor)[1]


# rule: (where it fires, where it must not)
RULES = {
    "inverse to solve": (lambda a, x: la.inv(a) @ x + x @ la.inv(a), lambda a, b: (la.inv(a), la.inv(a) @ b)),
    "chain order": (lambda a, b, x: a @ b @ H(a) @ x, lambda a, b, x: (a @ b, a @ b @ x)),
    "diagonal solve": (
        lambda x, b: (la.solve(np.diag(x + 2), b), b @ la.inv(np.diag(x + 2) + np.eye(N)), la.det(np.diag(x + 1))),
        lambda x, b: la.solve(np.diag(x + 2) + np.diag(x[1:], 1), b),
    ),
    "triangular solve": (
        lambda d, b: (la.solve(np.tril(d), b), b @ la.inv(H(np.triu(d))), la.inv(np.tril(d).T), la.slogdet(np.triu(d))),
        lambda d, b: la.solve(np.tril(d, 1), b),
    ),
    "Cholesky solve": (
        lambda s, b: (la.solve((s := assume(s, "spd")).T, b), b @ la.inv(s), la.inv(s), la.slogdet(s), la.det(s)),
        lambda s, b: la.solve(assume(-s, "hermitian"), b),
    ),
    "Cholesky, or else LU": (
        lambda t, x: (la.solve(g := H(t) @ t, x), la.inv(g), la.slogdet(g)),
        lambda a, b, x: la.solve(H(a) @ (a + b / 9), x),
    ),
    "orthogonal inverse": (
        lambda q, x: la.solve(assume(q, "orthogonal"), x),
        lambda q, x: la.solve(2 * assume(q, "orthogonal"), x),
    ),
    "Gram matrix": (lambda t: (H(t) @ t, t @ t.T, t.T @ t.conj(), t.conj() @ t.T), lambda a: a @ a),
    "symmetric product": (
        lambda t, s: (t @ assume(s, "hermitian") @ H(t), 0.5 * t.T * t[:, 0] @ t),
        lambda t, b: t @ b @ H(t),
    ),
    "triangular product": (
        lambda a, b: (
            np.tril(a) @ b,
            b @ np.triu(a),
            np.tril(a) @ np.tril(b),
            np.tril(a) @ np.triu(b, 1),
            np.tril(a).T @ b,
        ),
        lambda a, b: np.tril(a, 1) @ b,
    ),
    "diagonal scaling": (
        lambda x, b: (np.diag(x) @ b, H(b) @ H(np.diag(x)), np.diag(x) @ np.diag(x)),
        lambda x, b: np.diag(x[1:], 1) @ b,
    ),
    "identity factor": (
        lambda a: (np.eye(N, dtype=a.dtype) @ a, la.solve(a, np.eye(N))),
        lambda a: np.eye(N)[::-1] @ a,
    ),
    "zero factor": (lambda a: np.zeros_like(a) @ a, lambda a, b: (0 * b) @ a),
    "quadratic form": (
        lambda t, s: t @ la.inv(assume(s, "spd")) @ H(t),
        lambda t, s: t @ la.inv(assume(s, "spd")) @ H(t + 1),
    ),
    "distribute over a sum": (
        lambda a, b, x: ((np.eye(N) - np.outer(x, x + 1)) @ a, x @ H(2 * (a @ b) + b)),
        lambda a, b, x: (a - b) @ x,
    ),
    "common factor": (
        lambda a, b, d: (a @ b + d - a @ d, la.solve(a, b) + la.solve(a, d)),
        lambda a, b, x: a @ x[:, None] + b @ x[:, None],
    ),
    "scale and add": (lambda a, b: (2 * (a @ b) - 3 * b, -(b @ a)), lambda a, b: (a @ b, 2 * (a @ b) + b)),
    "outer product": (lambda x: x[:, None] @ x[None], lambda a: a[:, :2] @ a[:2]),
    "diagonal of a product": (
        lambda t, a, b: (np.diag(t @ la.inv(H(t) @ t) @ H(t)), np.diag(H(a) @ la.solve(a, b))),
        lambda a, b: (a @ b, np.diag(a @ b)),
    ),
    "trace of a product": (
        lambda t, a: (np.trace(t @ a @ t.T), np.trace(la.inv(a) @ H(a))),
        lambda a, b: np.trace(a @ b, 1),
    ),
    "slice of a product": (
        lambda a, b, x: ((a @ b)[2, 3], (b @ a)[::-5, 1:9:2].T, la.inv(a)[:, 3], (np.diag(x) @ b @ b)[3:5]),
        lambda a, b: (a @ b).ravel()[N - 1 : N + 2],
    ),
    "shared determinant": (
        lambda a, x: (la.solve(a, x), la.slogdet(-2 * a)[1], la.slogdet(a / 3)[1]),
        lambda a, x: (la.solve(a, x), la.slogdet(x[0] * a)[1]),
    ),
    "sum of a product": (
        lambda a, b, t: ((a @ b).sum(), (t @ a).sum(0), (t @ b).mean(1)),
        lambda a, b: (a @ b).prod(0),
    ),
    "slice before elementwise": (
        lambda a, b, x: np.diag(np.exp(np.eye(N) - a @ b + x)),
        lambda a, b: (c := 1 - a @ b, np.diag(c)),
    ),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_fires_only_where_it_should(rule, dtype):
    fires, stays = RULES[rule]
    assert rule in report(fires, dtype).rules
    assert rule not in report(stays, dtype).rules


@pytest.mark.parametrize("dtype", ["float64", thorough("complex128")])
def test_the_rules_keep_the_answer(dtype):
    given = arguments(dtype)
    # Each gets arrays of its own, or they would share their products.
    results = lg.jit(lambda copies: [call(f, own) for (f, _), own in zip(RULES.values(), copies, strict=True)])(
        [given] * len(RULES)
    )
    for (rule, (f, _)), result in zip(RULES.items(), results, strict=True):
        assert_same(result, call(f, given), rule)


@pytest.mark.parametrize("f", [likelihood, two_solves])
def test_a_likelihoods_gradient_takes_one_symmetric_inverse(f):
    s, x = spd(N), dense(N)
    gradient = lg.jit(lg.grad(f))
    explained = gradient.explain(spd(300), dense(300))
    assert "cholesky likelihood" in explained.rules
    assert explained.flops < 1.1 * 300**3
    assert_same(gradient(s, x), la.inv(s) / 2 - np.outer(la.solve(s, x), la.solve(s, x)))


def test_other_uses_of_a_factor_keep_the_general_gradient():
    def f(s, x):
        return x @ sla.solve_triangular(la.cholesky(s), x, lower=True)

    assert "cholesky likelihood" not in lg.jit(lg.grad(f)).explain(spd(N), dense(N)).rules


def test_a_rank_one_gradient_stays_an_outer_product():
    loss = lg.grad(lambda a, b, x: np.sum((la.inv(a) @ b @ x) ** 2) + (a @ b).sum(), (0, 1))
    assert lg.jit(loss).explain(regular(300), dense(300, 300), dense(300)).flops < 0.75 * 300**3


STRUCTURES = [
    (lambda t: H(t) @ t, "semidefinite"),
    (lambda t: t.T @ t, "symmetric"),
    (lambda t, s: t @ assume(s, "spd") @ H(t), "semidefinite"),
    (lambda t, s: H(t) @ t + assume(s, "spd"), "definite"),
    (lambda t, w: H(t) @ t + np.exp(w[0]) * np.eye(N), "definite"),
    (lambda t, w: H(t) @ t + w[0] * np.eye(N), "likely definite"),
    (lambda a, w: a @ np.diag(w) @ H(a), "likely definite"),
    (lambda a, x: a @ np.diag(x) @ H(a), ""),
    (lambda s: 2 * assume(s, "spd"), "definite"),
    (lambda s: -2 * assume(s, "spd"), "hermitian"),
    (lambda s: 2j * assume(s, "spd"), ""),
    (lambda s: np.exp(assume(s, "spd")), ""),
    (lambda s: np.exp(assume(s, "symmetric")), "symmetric"),
    (lambda s, x: assume(s, "spd") + x, ""),
    (lambda s: assume(s, "spd")[1:, :-1] + 0j, ""),
    (lambda a: a + H(a), "hermitian"),
    (lambda a: a - H(a), ""),
    (lambda s: la.cholesky(s).T * 2, "upper"),
    (lambda d: np.tril(d) + 1, ""),
    (lambda d: d * np.tri(N), "lower"),
    (lambda q: assume(q, "orthogonal") @ q, "orthogonal"),
]


@pytest.mark.parametrize(("f", "structure"), STRUCTURES)
def test_the_structure_of_complex_matrices(f, structure):
    assert report(f, "complex128").before.rows[-1][2] == structure


def test_one_factorisation_serves_all_and_leaves_loops():
    def f(a, b, x):
        loop = lg.while_loop(lambda y: abs(y).max() > 1, lambda y: la.inv(a.T) @ y, x)
        return la.solve(a, x) + la.solve(a.T, x) * la.det(a.T) + la.inv(a) @ x + lg.scan(
            lambda y, _: (la.solve(a, y), y), x, b
        )[0], loop

    assert kernels(f).count("getrf") == 1
    assert kernels(lambda s, x: (la.cholesky(s := assume(s, "spd")), la.solve(s, x), la.slogdet(s))).count("potrf") == 1

    def g(s, x):
        s = assume(s, "spd")
        return lg.while_loop(lambda y: abs(y).max() > 1, lambda y: la.solve(s, y), x)

    assert next(row for row in report(g).after.rows if row[3] == "potrf")[0][0] != " "


def test_a_product_that_a_loop_reuses_is_kept():
    def f(a, b, t):
        return lg.scan(lambda y, x: (a @ b @ (y + x), None), t[0], t)[0]

    assert kernels(f) == ["gemm", f"{3 * N} trips", "gemv"]


def test_cholesky_falls_back_to_lu():
    def f(a, w, y):
        s = a * w @ a.T
        return la.solve(s, y), la.slogdet(s), la.inv(s), y.T @ la.inv(s) @ y, np.diag(a @ la.solve(s, a.T))

    compiled, a, y = lg.jit(f), regular(2, N)[0] / 2, dense(N, 40)
    for w in (np.ones(N), np.resize([1.0, -1.0], N), np.r_[np.ones(N - 1), -1]):
        assert_same(compiled(a, w, y), f(a, w, y))
    assert np.isnan(compiled(a, np.full(N, np.nan), y)[0]).all()


def test_a_singular_matrix_raises_whatever_the_solver():
    x, repeated = dense(N), np.round(4 * dense(3 * N, N))
    repeated[:, 1], x[5] = repeated[:, 0], 0
    cases = [
        (lambda t, x: la.inv(t.T @ t) @ x, "inv"),
        (lambda t, x: la.solve(np.diag(x), t[0]), "solve.*pivot 6"),
        (lambda t, x: la.inv(np.tril(t[:N] * x + 9 * np.diag(x))), "inv.*pivot 6"),
    ]
    for f, message in cases:
        with pytest.raises(lg.SingularMatrixError, match=message) as caught:
            lg.jit(f)(repeated, x)
        assert "test_algebra_rules.py" in str(caught.value)
    assert np.isnan(lg.jit(cases[1][0], on_failure="nan")(repeated, x)).all()
    assert lg.jit(lambda x: la.slogdet(np.diag(x)))(x) == (0, -np.inf)


def test_a_residual_is_computed_as_it_is_written():
    def refined(a, b):
        x = la.solve(a, b)
        return x + la.solve(a, b - a @ x)

    assert not {"chain order", "common factor", "distribute over a sum"} & set(report(refined).rules)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, a: (z := t @ a).T @ z,
        lambda t, a: np.diag((z := t @ a).T @ z),
        lambda t, a: (t.T @ t, t.T @ (t[:, :5] - t @ a[:, :5])),
        lambda t, x, w: (t - np.outer(np.ones(3 * N), x)) @ w,
        lambda t, x: (t - np.broadcast_to(x, t.shape)).T @ t[:, 0],
    ],
    ids=["Gram matrix", "its diagonal", "residual", "centring", "broadcast"],
)
def test_what_is_well_conditioned_only_as_it_is_written_stays(f):
    assert f"{3 * N}×" in " ".join(row[1] for row in report(f).after.rows)  # Z, or the difference, is computed
    assert "distribute over a sum" not in report(f).rules


def test_scales_keep_a_long_product_in_range():
    def f(a, x):
        p = a / 1e7
        for _ in range(6):
            p = p @ a / 1e7
        return p @ x

    a, x = (1e7 * regular(N) / 2).astype("float32"), dense(N, 2, dtype="float32")
    assert_same(lg.jit(f)(a, x), f(a, x))


def test_nan_marks_a_failure_and_nothing_else():
    def f(a, x):
        s = a + a.T
        return la.cholesky(s), la.inv(np.diag(x * (x > 0))), (la.solve(s, x), la.slogdet(s))

    a, x = np.diag(np.resize([1.0, -1], N)) + dense(N, N) / N, dense(N)
    *failed, rest = lg.jit(f, on_failure="nan")(a, x)
    assert np.isnan(failed).all()
    assert_same(rest, (la.solve(a + a.T, x), la.slogdet(a + a.T)))


def kernel_matrix(t):
    squares = (t * t).sum(1)
    near = np.exp(-(squares[:, None] + squares - 2 * t @ t.T))
    return near + np.exp(-((t[:, None, :3] - t[:, :3]) ** 2).sum(2)) + np.eye(len(t))


def complement(s):
    s = assume(s, "spd")
    return s[:8, :8] - s[:8, 8:] @ la.solve(s[8:, 8:], s[8:, :8])


# A function, and kernels that it must use.
FORMULAS = [
    (lambda t: la.solve(kernel_matrix(t), t[:, 0]), {"potrs"}),
    (lambda t: la.solve(np.tanh(t[:, :1] - t[:, 0]) + np.eye(len(t)), t[:, 0]), {"getrs"}),
    (lambda s: complement(s), {"trsm", "syrk"}),
    (lambda t, s: (t @ la.inv(assume(s, "spd")) * t).sum(1), {"trsm"}),
    (lambda t, s: np.einsum("ij,jk,ik->i", t, la.inv(assume(s, "spd")), t), {"trsm"}),
    (lambda t, a: ((t @ a * t).sum(0), (t * (t @ a.T)).sum()), set()),
    (lambda a, w: a / w @ a.T, {"gemmt"}),
    (lambda d, x: (la.solve(s := np.tril(-d) @ np.tril(-d).T, x), la.slogdet(s)), {"potrs"}),
]


def test_formulas_that_are_spelled_otherwise():
    given = arguments()
    results = lg.jit(lambda copies: [call(f, own) for (f, _), own in zip(FORMULAS, copies, strict=True)])(
        [given] * len(FORMULAS)
    )
    for number, ((f, expected), result) in enumerate(zip(FORMULAS, results, strict=True)):
        assert expected <= set(kernels(f)), number
        assert_same(result, call(f, given), str(number))


def test_a_slice_of_a_product_sees_only_its_own_nan():
    a, b = dense(N, N), dense(N, N, seed=1)
    a[0, 0] = b[1, 1] = np.nan
    assert_same(lg.jit(lambda a, b: (a @ b)[1:3, :3])(a, b), (a @ b)[1:3, :3])


def test_batches_of_small_matrices():
    def f(a, s, x):
        s = assume(s, "spd")
        return (
            x @ la.inv(a),
            a @ la.inv(s) @ a.mT,
            la.slogdet(s),
            la.inv(np.tril(s)),
            la.solve(a.mT, 2 * la.solve(a, s) - s),
            la.solve(s, a @ s + a),  # the sum must not overwrite the tile that is also a factor
        )

    args = regular(20, 3), spd(20, 3), dense(1, 3)
    assert_same(lg.jit(f)(*args), f(*args))


def test_a_promise_makes_the_gradient_keep_it():
    b = dense(3, 3)
    expected = {"symmetric": (b + b.T) / 2, "lower": np.tril(b), "diagonal": np.diag(np.diag(b)), "orthogonal": b}
    gradients = lg.jit(lambda a: {s: lg.grad(lambda a, s=s: np.sum(assume(a, s) * b))(a) for s in expected})(np.eye(3))
    assert_same(gradients, expected)


def test_promises_can_be_verified():
    s, q = spd(4, dtype="complex128"), la.qr(dense(4, 4, dtype="complex128"))[0]
    flat = s[:, :2] @ H(s[:, :2])
    cases = {
        "spd": (s, flat - s / 99),
        "psd": (flat, flat - s / 99),
        "symmetric": (s + s.T, s),
        "hermitian": (s, 1j * s),
    }
    cases |= {
        "lower": (np.tril(s), s),
        "upper": (np.triu(s), s),
        "diagonal": (s * np.eye(4), s),
        "orthogonal": (q, 2 * q),
    }
    f = lg.jit(lambda arrays: [assume(a, structure) + 1 for structure, a in arrays.items()], check_assumptions=True)
    true = {structure: pair[0] for structure, pair in cases.items()}
    assert_same(f(true), [a + 1 for a in true.values()])
    for structure, (_, false) in cases.items():
        with pytest.raises(ValueError, match=rf"test_algebra_rules.py, line \d+, assumed to be {structure}: it is not"):
            f(true | {structure: false})


@pytest.mark.parametrize(("shape", "structure"), [((3,), "lower"), ((3, 4), "spd"), ((3, 3), "banded")])
def test_a_promise_that_makes_no_sense(shape, structure):
    with pytest.raises(ValueError, match=structure):
        assume(np.ones(shape), structure)
