"""The kernels for band matrices, through SciPy's functions."""

import numpy as np
import pytest
import scipy.linalg as sla
from differences import check_gradients, rewritten
from helpers import assert_close, dense, thorough

import lingraph as lg
from lingraph.frontend.tracer import Tracer
from lingraph.library_nodes.banded import Gbtrf, Gbtri

la = np.linalg
WIDTHS = [(1, 1), (0, 2), (2, 0), (3, 1), (9, 9)]
ANY_SIZE = {0: {0: "b", 2: "n"}, 1: {0: "b", 1: "n", 2: "k"}}
DTYPES = ["float64", *map(thorough, ("complex128", "float32", "complex64"))]


def whole(ab, lower):
    rows, columns = np.indices((ab.shape[-1],) * 2)
    diagonals = ab.shape[-2] - 1 - lower + rows - columns
    return np.where((diagonals >= 0) & (diagonals < ab.shape[-2]), ab[..., diagonals % ab.shape[-2], columns], 0)


def band_of_the_inverse(ab, lower):
    lu, pivots, _ = Gbtrf("gbtrf", lower)(ab.mT.value)
    return Tracer.of(Gbtri("gbtri", lower)(lu, pivots)[0])[..., lower:].mT


@pytest.mark.parametrize("dtype", DTYPES)
def test_lu_pivots_alone_and_in_lanes(dtype):
    def solves(ab, b):
        bands = [ab[:, : lower + upper + 1] for lower, upper in WIDTHS]
        both = [lg.vjp(lambda b, x=x, w=w: sla.solve_banded(w, x, b), b) for x, w in zip(bands, WIDTHS, strict=True)]
        return [
            (y, back(b)[0], band_of_the_inverse(x, w[0])) for (y, back), x, w in zip(both, bands, WIDTHS, strict=True)
        ]

    compiled, eps = lg.jit(solves, dynamic_axes=ANY_SIZE), np.finfo(dtype).eps
    for count, n, k in (1, 40, 1), (2, 25, 9), (19, 12, 2), (19, 3, 11), (2, 2, 2), (19, 1, 2):
        ab, b = dense(count, 19, n, dtype=dtype), dense(count, n, k, dtype=dtype)
        for (lower, upper), (x, adjoint, inverse) in zip(WIDTHS, compiled(ab, b), strict=True):
            a = whole(ab[:, : lower + upper + 1], lower)
            for matrix, solution in (a, x), (a.conj().mT, adjoint):
                assert (
                    la.matrix_norm(matrix @ solution - b) < 30 * eps * la.matrix_norm(a) * la.matrix_norm(solution)
                ).all()
            exact = la.inv(a.astype(complex)).mT
            errors = la.matrix_norm(whole(inverse, lower) - exact * (a != 0))
            assert (errors < 30 * eps * la.cond(a) * la.matrix_norm(exact)).all(), (lower, upper, n)


def definite(ab, lower):
    return np.concatenate([abs(ab[..., :1, :]) + 12, ab[..., 1:, :]], -2)[..., :: 1 if lower else -1, :]


def by_cholesky(ab, b):
    factors = [(sla.cholesky_banded(definite(ab, lower), lower=lower), lower) for lower in (False, True)]
    solutions = [sla.solveh_banded(definite(ab, lower), b, lower=lower) for lower in (False, True)]
    return [x for x, _ in factors], solutions + [sla.cho_solve_banded(x, b) for x in factors]


@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky_alone_and_in_lanes(dtype):
    compiled = lg.jit(by_cholesky, dynamic_axes=ANY_SIZE)
    for count, n, k in (1, 40, 1), (19, 5, 9):
        ab, b = dense(count, 3, n, dtype=dtype), dense(count, n, k, dtype=dtype)
        for got, *expected in zip(compiled(ab, b), *map(by_cholesky, ab, b), strict=True):
            assert_close(np.swapaxes(got, 0, 1), expected)
    ab[7, 1:] *= 100
    with pytest.raises(la.LinAlgError, match="batch index 7 is not positive definite"):
        compiled(ab, b)


def test_failures():
    solve = lg.jit(lambda ab, b: sla.solve_banded((1, 1), ab, b))
    assert_close(solve(np.full((3, 4), 1e-310), np.full(4, 1e-310)), [0, 1, 0, 1][::-1] - np.array([0, 0, 1, -1]))
    with pytest.raises(lg.SingularMatrixError, match=r"solve_banded at test_banded.*pivot 1 is"):
        solve(np.zeros((3, 4)), np.ones(4))
    with pytest.raises(ValueError, match="infs or NaNs"):
        solve(np.full((3, 4), np.nan), np.ones(4))
    with pytest.raises(ValueError, match=r"l\+u\+1 \(3\) does not equal"):
        solve(np.ones((2, 4)), np.ones(4))
    with pytest.raises(ValueError, match="not compatible"):
        solve(np.ones((3, 4)), np.ones(5))


def in_a_loop(ab, b):
    for _ in range(9):
        b = np.tanh(sla.solve_banded((1, 1), ab + np.array([[0], [4], [0]]), b))
    return b


@pytest.mark.parametrize(("dtype", "order"), [("complex128", 1), ("float64", 2)])
def test_derivatives(dtype, order):
    functions = [
        lambda ab, b: (sla.solve_banded((1, 1), ab, b), sla.solve_banded((0, 2), ab + 3, b[:, 0])),
        lambda ab, b: [sla.solveh_banded(definite(ab, lower), b, lower=lower) for lower in (False, True)],
        lambda ab, b: sla.cho_solve_banded((definite(ab, True) / 9, True), b),
        in_a_loop,
    ]
    check_gradients(functions, dense(3, 6, dtype=dtype), dense(6, 2, dtype=dtype), order=order, jit=rewritten)
