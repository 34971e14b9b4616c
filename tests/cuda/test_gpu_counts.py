"""Kernels whose threads work together give the right results, and keep to their launches, registers and sectors."""

import numpy as np
import pytest
from cases import Suite, everything
from cuda_double.counting import resources_of
from decompositions import Decompositions, matrices
from helpers import assert_close, b, dense, k, n, regular, spd

import lingraph as lg

la = np.linalg


@pytest.mark.parametrize(("batch", "side", "columns", "dtype"), [((3,), 32, 17, "float64"), ((5,), 11, 2, "complex64")])
def test_teams_run_every_node(batch, side, columns, dtype):
    cases = everything(batch, side, columns, dtype, every_option=side < 32)
    suite = Suite(cases)
    assert "lg::team::getrf" in lg.source(suite.sdfg, "cuda", optimize=False)
    suite.check(cases)


def test_a_team_pivots_reports_and_spreads_nan_as_one_thread_does():
    a, s = np.round(3 * dense(37, 13, 13)), spd(37, 13)  # with ties between pivots
    a[5, :, 2], a[9, 4, 4], a[11, 0, 0], s[20, 6, 6], s[21, 3, 1] = 0, np.nan, np.nan, -1, np.nan

    def f(a, s):
        return *lg.linalg.lu_factor(a), la.inv(a + 40 * np.eye(13) * (a != 0).any(1)[:, None]), la.cholesky(s)

    on_cpu, on_gpu = (lg.jit(f, target=x, on_failure="nan")(a, s) for x in ("cpu", "cuda"))
    for got, expected in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
        assert_close(np.nan_to_num(got), np.nan_to_num(expected))
    with pytest.raises(lg.NotPositiveDefiniteError, match=r"batch index 20 .* order 7"):
        lg.jit(f)(regular(37, 13), s)


def solves(a, s, x):
    return la.solve(a, x), la.inv(a), (la.cholesky(s) ** 2).sum(-1)


@pytest.mark.parametrize("side", [3, 7, 9, 31])
def test_small_matrices_spill_nothing_and_use_what_they_fetch(double, cp, real_toolkit, side):
    f, given = lg.jit(solves), (regular(128, side), spd(128, side), dense(128, side, 1))
    for got, expected in zip(f(*given), solves(*given), strict=True):
        assert_close(got, expected)
    arrays = [*map(cp.asarray, given)]
    with double.setting("count sectors"):
        launches, used, fetched = double.counts(lambda: f(*arrays), "launch", "bytes used", "bytes fetched")
    assert launches == 3
    assert used >= 0.9 * fetched > 0
    assert [x.spilled_bytes for x in resources_of(f.to_sdfg(*given), real_toolkit)] == [0] * 3


def test_a_chain_shares_a_kernel_as_far_as_shared_memory_allows(double, cp, real_toolkit):
    def three(a, x, s):
        return la.slogdet(a)[1], x.mT @ la.solve(a + a @ a.mT, x), la.cholesky(s @ s.mT)

    def f(a, x, s, z):
        return *three(a, x, s), z @ la.inv(z @ z.mT) @ z

    given = regular(9, 24), dense(9, 24, 3), spd(5, 16), regular(3, 32, dtype="complex128")
    compiled, arrays = lg.jit(f, dynamic_axes=False), [*map(cp.asarray, given)]
    for got, expected in zip(compiled(*arrays), f(*given), strict=True):
        assert_close(got.get(), expected)
    chains = lg.jit(three).to_sdfg(*given[:3])
    assert "Primitives" not in lg.source(chains, "cuda")
    assert [x.spilled_bytes for x in resources_of(chains, real_toolkit)] == [0] * 3


def test_strided_reads_are_counted_as_waste(double, cp):
    f, x = lg.jit(lambda x: -x[::4]), cp.asarray(np.ones(4096))
    with double.setting("count sectors"):
        assert double.counts(lambda: f(x), "bytes used", "bytes fetched") == [1024 * (8 + 8), 1024 * (32 + 8)]


@pytest.mark.parametrize(
    "f", [la.solve, lambda a, x: la.inv(a), lambda a, x: la.cholesky(a)], ids=["solve", "inv", "chol"]
)
def test_one_large_matrix_takes_three_launches_and_copies_nothing(double, cp, f):
    compiled, a, x = lg.jit(lambda a, x: f(a, x)), cp.asarray(spd(70)), cp.asarray(dense(70, 3))
    assert_close(compiled(a, x).get(), f(spd(70), dense(70, 3)))
    assert double.counts(lambda: compiled(a, x), "launch", "memset", "copy", "wait") == [3, 1, 0, 1]


def one_filter(F, H, ys):
    noise = np.eye(4) * (1 + ys[0, 0] ** 2)

    def step(carry, y):
        x, P = carry
        x, P = F @ x, F @ P @ F.T + noise
        K = P @ H.T @ la.inv(H @ P @ H.T + np.eye(2))
        return (x + K @ (y - H @ x), P - K @ H @ P), x

    return lg.scan(step, (np.zeros(4), np.eye(4)), ys)[1]


def mapped_filters(F, H, series):
    return lg.vmap(lambda ys: one_filter(F, H, ys))(series)


def python_loops(F, H, series):
    ends = []
    for ys in series:
        x = np.zeros(4)
        for t in range(len(ys)):
            x = np.tanh(F @ x + ys[t] @ H)
        ends.append(x)
    return np.array(ends)


def loops_of_their_own_length(F, H, series):
    ends = []
    for ys in series:
        x = ys[0] @ H
        while x @ x > 1e-4:
            x = F @ x
        ends.append(x)
    return np.array(ends)


def gradient_of_filters(F, H, series):
    return lg.grad(lambda ys: (mapped_filters(F, H, ys) ** 2).sum())(series)


@pytest.mark.parametrize("f", [mapped_filters, python_loops, loops_of_their_own_length, gradient_of_filters])
def test_a_batch_of_loops_takes_as_many_launches_at_any_length(double, cp, f):
    compiled, launches = lg.jit(f, dynamic_axes={2: {0: "count", 1: "length"}}), []
    for count, length in (75, 7), (90, 19):
        given = regular(4) / 4, dense(2, 4), dense(count, length, 2)
        arrays = [*map(cp.asarray, given)]
        assert_close(compiled(*arrays).get(), lg.jit(f, target="cpu", dynamic_axes=False)(*given))
        launches += double.counts(lambda arrays=arrays: compiled(*arrays), "launch")
    assert launches[0] == launches[1] <= 24


def test_a_failure_in_a_batch_of_loops_names_its_entry_and_trip():
    a = regular(12, 300, 3)
    a[7, 200] = a[7, 250] = 0
    f = lg.jit(lambda a: lg.scan(lambda x, m: (la.solve(m, x), None), np.ones((300, 3, 1)), a)[0])
    with pytest.raises(lg.SingularMatrixError, match="step = 7: the matrix at batch index 200 "):
        f(a)


def test_batched_decompositions_take_few_calls(double):
    graph, routines = (
        Decompositions((b,), n, k, "float64"),
        ("syevBatched", "gesvdjBatched", "gesvdp", "gesvd", "geqrf"),
    )

    def calls(a):
        return double.counts(lambda: graph.check(a), *(f"cusolverDnD{name}" for name in routines))

    assert calls(matrices(24, 20, "float64")) == [2, 3, 0, 0, 0]
    assert calls(matrices(37, 64, "float64")[::4]) == [2, 0, 0, 0, 0]
    assert calls(dense(1, 140, 130))[2:4] == [2, 1]
    assert calls(np.ones((1, 130, 140)))[2:4] == [2, 3]  # the polar decomposition would perturb it
    with double.setting("workspace of each", 200 << 20):
        assert calls(dense(9, 17, 17))[0] == 2 * 3


def test_an_svd_that_the_library_gives_up_on_is_done_again(double):
    with double.setting("unconverged"):
        assert_close(lg.jit(lambda a: la.svdvals(a))(dense(3, 20, 25)), la.svdvals(dense(3, 20, 25)))
