"""Structured matrices are found and never formed, their results are NumPy's, and unstable cases fall back."""

import dace
import numpy as np
import pytest
import scipy.linalg as sla
from differences import assert_gradients, rewritten, weighted
from helpers import assert_close, dense, regular, spd, thorough
from structured_formulas import DEFINITE, GENERAL, N, gram, path, positive, square, thin, tridiagonal

import lingraph as lg

la = np.linalg
FORMULAS = DEFINITE | GENERAL
#: One formula for each rule.
TYPICAL = "tridiagonal", "low rank", "Kronecker", "noisy grid", "block triangular", "saddle point", "permutation"
EVERY = [name if name in TYPICAL else thorough(name) for name in FORMULAS]
DENSE_LU = 2 * N**3 / 3


def likelihood(S, y):
    return (y.conj() @ la.solve(S, y)).real + la.slogdet(S)[1]


def by_cholesky(S, y):
    L = la.cholesky(S)
    return (abs(sla.solve_triangular(L, y, lower=True)) ** 2).sum() + 2 * np.log(np.diag(L).real).sum()


def by_cho_factor(S, y):
    factor = sla.cho_factor(S)
    return (y.conj() @ sla.cho_solve(factor, y)).real + 2 * np.log(np.diag(factor[0]).real).sum()


def parts(S, y):
    inverse = la.inv(S)
    return S @ y, y @ S, np.trace(S), S.sum(0), y @ inverse, np.diag(inverse), inverse[3:9, 50], la.slogdet(S)[0]


def assert_near(got, expected, note=""):
    """To within what the formulas' condition numbers allow."""
    for g, e in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, expected)), strict=True):
        assert np.shape(g) == np.shape(e), note
        assert la.norm(np.ravel(g - e)) <= 2e4 * np.finfo(g.dtype).eps * la.norm(np.ravel(e)), note


def work(f, *args):
    """The operations that f takes, and the rules that it uses."""
    report = lg.jit(f).explain(*args)
    return report.flops, report.rules


@pytest.mark.parametrize("name", EVERY)
def test_a_likelihood_and_its_gradient_use_the_structure(name):
    matrix, rule = FORMULAS[name]
    v, y = dense(N), dense(N, seed=1)

    def loss(v, y):
        return likelihood(matrix(v), y)

    both = lg.value_and_grad(loss, (0, 1))
    value, gradients = rewritten(both)(v, y)
    assert_near(value, loss(v, y))
    assert_gradients(loss, (v, y), gradients)
    flops, rules = work(both, v, y)
    assert rule in rules
    assert flops < DENSE_LU / 2


@pytest.mark.parametrize("name", EVERY)
def test_the_parts_of_a_complex_matrix_and_of_its_inverse(name):
    v, y = (dense(N, dtype="complex128", seed=seed) for seed in (0, 1))

    def f(v, y):
        return parts(FORMULAS[name][0](v), y)

    assert_near(rewritten(f)(v, y), f(v, y))


@pytest.mark.parametrize("use", [by_cholesky, thorough(by_cho_factor)])
@pytest.mark.parametrize("name", ["smoother", "low rank", "Kronecker", thorough("block diagonal"), thorough("arrow")])
def test_a_cholesky_factor_keeps_the_structure(name, use):
    v, y = dense(N), dense(N, seed=1)

    def loss(v, y):
        return use(DEFINITE[name][0](v), y)

    both = lg.value_and_grad(loss, (0, 1))
    value, gradients = rewritten(both)(v, y)
    assert_near(value, loss(v, y))
    assert_gradients(loss, (v, y), gradients)
    assert work(both, v, y)[0] < DENSE_LU / 2


@pytest.mark.parametrize("name", ["low rank", *map(thorough, TYPICAL[::2])])
def test_batches_loops_and_tangents_use_the_structure(name):
    matrix, rule = FORMULAS[name]
    v, y = dense(3, N), dense(N, seed=1)

    def loss(v):
        return likelihood(matrix(v), y)

    def stepped(v):
        S, x = matrix(v[0]), y * v[1]
        for _ in range(40):
            x = np.tanh(la.solve(S, x + y))
        return x

    def slope(v):
        return lg.jvp(loss, (v[0],), (v[1],))[1]

    expected = np.array([*map(loss, v)]), stepped(v), rewritten(lg.grad(loss))(v[0]) @ v[1]
    for f, reference in zip((lg.vmap(loss), stepped, slope), expected, strict=True):
        assert_near(rewritten(f)(v), reference)
        assert rule in work(f, v)[1]


def test_one_graph_serves_every_size():
    def f(U, d, y):
        n = len(d)
        band = np.diag(d + 5) + np.diag(y[1:] / 4, 1) - np.eye(n, k=-1)
        return likelihood(band, y) + likelihood(np.diag(positive(d)) + U @ U.T, y)

    sized = rewritten(lg.value_and_grad(f, (0, 1, 2)), dynamic_axes={"U": {0: "n"}, "d": {0: "n"}, "y": {0: "n"}})
    for n in 200, 77, 3, 2:
        args = dense(n, 4), dense(n), dense(n, seed=1)
        value, gradients = sized(*args)
        assert_near(value, f(*args))
        assert_gradients(f, args, gradients)
    assert sized.cache_info().misses == 1


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_the_compiled_formulas(dtype):
    def f(v, y):
        matrices = (FORMULAS[name][0](v).astype(v.dtype) for name in TYPICAL)
        return tuple(x for S in matrices for x in (la.solve(S, y), la.slogdet(S)[1]))

    v, y = dense(N, dtype=dtype), dense(N, dtype=dtype, seed=1)
    assert_near(lg.jit(f)(v, y), f(v.astype(np.result_type(dtype, float)), y))


OTHERS = {
    "inverse of an inverse": lambda a, x, i: la.inv(la.inv(a)) @ x,
    "scaled solve": lambda a, x, i: la.solve(x[0] * a, x) + la.solve(x[1] * a, x) + la.solve(a, x),
    "permutation": lambda a, x, i: la.solve(P := np.eye(N)[i], x) * la.det(P),
    "structured product": lambda a, x, i: (Z := (i[:, None] % 30 == np.arange(30)) * 1.0) @ (Z.T @ a),
    "band LU": lambda a, x, i: la.solve(lg.assume(np.triu(np.tril(a + 3, 1), -1), "tridiagonal"), x),
    "Kronecker factors": lambda a, x, i: la.det(np.kron(a[:10, :10] + np.eye(10), a[:12, 9:21] + np.eye(12))),
    "inversion lemma": lambda a, x, i: la.solve(la.inv(gram(a)) + gram(thin(x)), x),
}


@pytest.mark.parametrize("rule", OTHERS)
def test_other_formulas(rule):
    f, args = OTHERS[rule], (regular(N) / 2, dense(N), np.random.default_rng(0).permutation(N))
    assert rule in work(f, *args)[1]
    assert_near(rewritten(f)(*args), f(*args))


def test_a_band_survives_lu_factor_and_a_write_through_flat():
    def f(v, y):
        S = tridiagonal(v)
        S.flat[:: N + 1] += 0.5
        return sla.lu_solve(sla.lu_factor(S), y), S.flat[:: N + 1]

    args = dense(N), dense(N, seed=1)
    assert "band LU" in work(f, *args)[1]
    assert_near(rewritten(f)(*args), f(*args))


def test_a_band_can_be_promised_and_the_promise_checked():
    def f(a, y):
        return likelihood(lg.assume(a, "banded", lower=2, upper=1), y)

    a, y = np.triu(np.tril(dense(N, N), 1), -2) + 4 * np.eye(N), dense(N)
    assert work(f, a, y)[0] < DENSE_LU / 50
    checked = rewritten(f, check_assumptions=True)
    assert_near(checked(a, y), likelihood(a, y))
    with pytest.raises(ValueError, match="banded"):
        checked(a.T, y)


def test_a_band_can_be_promised_in_an_sdfg():
    Tridiagonal = lg.assume(dace.float64[N, N], "tridiagonal")

    @dace.program
    def f(a: Tridiagonal, y: dace.float64[N]):
        return np.linalg.solve(a, y)

    saved = dace.SDFG.from_json(f.to_sdfg().to_json())
    assert "band LU" in lg.explain(saved).rules


def tiny_diagonal(v):
    return np.diag(np.where(np.arange(N) < 3, 1e-18, positive(v))) + gram(np.eye(N, 3) + thin(v) / 50)


def zero_on_the_diagonal(v):
    return np.diag(np.where(np.arange(N) < 3, 0, positive(v))) + gram(np.eye(N, 3) + thin(v) / 50)


def singular_leading_block(v):
    A = thin(v)[3:].T
    return np.block([[np.diag(np.where(np.arange(N - 3) < 2, 0, positive(v[3:]))), A.T], [A, np.zeros((3, 3))]])


def unsymmetric_grid(v):
    return np.kron(square(v, 12), square(v, 10)) + np.eye(N)


def huge_and_tiny_factors(v):
    return np.kron(1e-300 * square(v, 12), 1e300 * square(v, 10))


def zero_main_diagonal(v):
    return np.diag(positive(v[1:]), 1) + np.diag(positive(v[1:]), -1)


@pytest.mark.parametrize(
    "matrix",
    [
        *(tiny_diagonal, zero_on_the_diagonal, singular_leading_block),
        *(unsymmetric_grid, huge_and_tiny_factors, zero_main_diagonal),
    ],
)
def test_a_regular_matrix_that_its_algorithm_fails_on_is_solved(matrix):
    def f(v, y):
        S = matrix(v)
        return la.solve(S, y), *la.slogdet(S), np.diag(la.inv(S)) + 1

    v, y = dense(N), dense(N, seed=1)
    assert_near(rewritten(f)(v, y), f(v, y))


@pytest.mark.parametrize(
    "matrix",
    [
        lambda v: tridiagonal(v) * (np.arange(N) != 7),
        lambda v: np.kron(square(v, 12) * (np.arange(12) != 7), square(v, 10)),
        lambda v: np.diag(v * (np.arange(N) != 7)) + gram(thin(v) * (np.arange(N) != 7)[:, None]),
        lambda v: sla.block_diag(square(v, 60), 0 * square(v, 60)),
    ],
)
def test_a_singular_matrix_raises_in_a_solve_and_not_in_a_determinant(matrix):
    v = dense(N)
    assert rewritten(lambda v: tuple(la.slogdet(matrix(v))))(v) == (0, -np.inf)
    with pytest.raises(la.LinAlgError):
        rewritten(lambda v: la.solve(matrix(v), v))(v)


@pytest.mark.parametrize(
    "matrix",
    [
        lambda v: path(N) - np.diag(positive(v)),
        lambda v: np.kron(gram(square(v, 12)) - 4 * np.eye(12), gram(square(v, 10))),
        lambda v: np.diag(positive(v)) - gram(thin(v)),
    ],
)
def test_an_indefinite_matrix_has_no_cholesky_factor(matrix):
    with pytest.raises(la.LinAlgError):
        rewritten(lambda v: by_cholesky(matrix(v), v))(dense(N))


def test_two_negative_factors_make_a_definite_matrix():
    def f(a, b, y):
        return by_cholesky(np.kron(a, b), y)

    args = -spd(12), -spd(10), dense(N)
    assert_near(rewritten(f)(*args), f(*args))


def test_a_structured_result_is_written_out():
    def f(v):
        S, K = tridiagonal(v), np.kron(gram(square(v, 12)), gram(square(v, 10)))
        return S, la.inv(S), S @ S, la.inv(K), la.cholesky(K), la.cholesky(np.diag(positive(v)) + gram(thin(v)))

    v = dense(N)
    assert_near(rewritten(f)(v), f(v))
    assert_gradients(lambda v: weighted(f(v)), [v], [rewritten(lg.grad(lambda v: weighted(f(v))))(v)])


def test_the_trace_of_a_definite_inverse_takes_half_of_the_inverse():
    def f(s):
        return np.trace(la.inv(lg.assume(s, "spd")))

    s = spd(N)
    assert work(f, s)[0] < 0.72 * N**3
    assert_near(rewritten(f)(s), f(s))


def test_a_product_plus_its_transpose_is_one_product():
    def f(a, b):
        return a.T @ b + b.T @ a

    a, b = dense(300, N), dense(300, N, seed=1)
    assert work(f, a, b)[0] < 1.05 * 2 * 300 * N**2
    assert_close(rewritten(f)(a, b), f(a, b))
    assert lg.jit(f).explain(a, b).before.rows[-1][2] == "symmetric"


@pytest.mark.parametrize("dtype", ["float64", thorough("complex128")])
def test_a_symmetric_indefinite_matrix_takes_half_the_work_of_lu(dtype):
    n = 500
    solve = lg.jit(lambda a, b: la.solve(a + a.conj().T, b))
    a, b = dense(n, n, dtype=dtype), dense(n, 2, dtype=dtype)
    report = solve.explain(a, b)
    assert "symmetric, or else LU" in report.rules
    assert report.flops < 0.6 * report.before.flops
    zero_pivot, twins = a.copy(), a.copy()
    zero_pivot[0, 0] = 0
    for x in a, zero_pivot:
        assert_near(solve(x, b), la.solve(x + x.conj().T, b))
    twins[:, 1], twins[1] = twins[:, 0], twins[0]
    twins[:2, :2] = 64
    with pytest.raises(la.LinAlgError):
        solve(twins, b)
