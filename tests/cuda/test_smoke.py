"""Every library routine and every kind of kernel, once. On a card these run first, to say which of them is at fault."""

import numpy as np
import pytest
from cases import Case, Suite, everything
from decompositions import Decompositions, matrices
from helpers import INEXACT, assert_close, b, dense, k, n, regular, spd

import lingraph as lg
from lingraph import library_nodes as nodes

la = np.linalg
SINGLE = ["Dn getrf", "Dn getrs", "Dn potrf", "Dn potrs", "gemm", "gemv", "dot", "trsm", "trsv", "syrk", "geam"]
BATCHED = ["getrfBatched", "getrsBatched", "Dn potrfBatched", "trsmBatched", "gemmStridedBatched", "gemmBatched"]
DECOMPOSING = ["Dn geqrf", "Dn orgqr", "Dn syevd", "Dn gesvd", "Dn gesvdp"]


@pytest.fixture
def check_using(pytestconfig, request):
    """Runs a check. Only the double can also tell that the check reached each of the routines."""

    def check(routines, dtype, run):
        if pytestconfig.getoption("gpu") == "card":
            run()
            return
        precision = "SDCZ"[INEXACT.index(dtype)]
        names = [f"cusolverDn{precision}{x[3:]}" if x.startswith("Dn") else f"cublas{precision}{x}" for x in routines]
        counts = request.getfixturevalue("double").counts(run, *names)
        assert [name for name, count in zip(names, counts, strict=True) if not count] == []

    return check


@pytest.mark.parametrize("dtype", INEXACT)
def test_solves_and_products(check_using, dtype):
    def cases(count, size, columns):
        a, c = dense(count, size, columns, dtype=dtype), dense(5, 1, columns, size, dtype=dtype)
        return [
            *everything((count,), size, columns, dtype, every_option=False),
            Case(nodes.MatMul("crossed"), {"_a": a, "_b": c}, {"_c": a @ c}),
            Case(nodes.Transpose("turn"), {"_inp": a}, {"_out": a.mT}),
            Case(nodes.Transpose("adjoint", conjugate=True), {"_inp": a}, {"_out": a.conj().mT}),
        ]

    suite = Suite(cases(2, 3, 4), "cuBLAS", symbols={2: b, 3: n, 4: k})
    check_using(SINGLE + ["herk"] * ("complex" in dtype), dtype, lambda: suite.check(cases(1, 20, 6)))
    check_using(BATCHED, dtype, lambda: suite.check(cases(7, 20, 6)))
    suite.check(cases(2, 150, 5))  # too few and large for a batched routine


@pytest.mark.parametrize("dtype", INEXACT)
def test_decompositions(check_using, dtype):
    graph = Decompositions((b,), n, k, dtype, "pure")
    check_using(DECOMPOSING, dtype, lambda: graph.check(dense(1, 140, 130, dtype=dtype)))
    check_using(["Dn syevBatched", "Dn gesvdjBatched"], dtype, lambda: graph.check(matrices(30, 20, dtype)))
    graph.check(matrices(35, 18, dtype))  # a block for each
    graph.check(matrices(5, 4, dtype))  # one in each thread


def scatter(a, x, i):
    y = x.copy()
    y[i] = x[: len(i)]
    return y


KERNELS = {
    "tiles": lambda a, x, i: la.solve(a, la.cholesky(a @ a.mT)),
    "teams": lambda a, x, i: la.solve(x[:1200].reshape(3, 20, 20) + 20 * np.eye(20), x[:20]),
    "formulas and copies": lambda a, x, i: [np.exp(x[:2500].reshape(50, 50).T) + x[i[:50]], x[::-2].copy()],
    "reductions": lambda a, x, i: [(x * x).sum(), a.max(0), np.cumsum(x)],
    "scatters": scatter,
    "a loop in one thread": lambda a, x, i: lg.scan(lambda c, m: (la.solve(m, c) + 1, c), np.eye(5), a[:20])[1],
    "a loop on the host": lambda a, x, i: lg.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x),
    "integer products": lambda a, x, i: i[:2500].reshape(50, 50) @ i[:50],
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_kind_of_kernel(kind):
    arguments = regular(300, 5), dense(70_001), np.random.default_rng(0).integers(0, 900, 5000)
    got, expected = (
        x if isinstance(x, list) else [x] for x in (lg.jit(KERNELS[kind])(*arguments), KERNELS[kind](*arguments))
    )
    for result, reference in zip(got, expected, strict=True):
        assert_close(result, reference)


def test_atomic_sums():
    i = np.random.default_rng(0).integers(0, 900, 5000)
    assert_close(lg.grad(lambda x: x[i].sum())(dense(900)), np.bincount(i, minlength=900))


def test_a_failure_reaches_the_host(cp):
    s = spd(300, 3)
    s[[7, 200]] = 0
    with pytest.raises(lg.NotPositiveDefiniteError, match="batch index 7"):
        lg.jit(lambda s: la.cholesky(s))(cp.asarray(s))
