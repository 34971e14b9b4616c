"""Whole graphs on the GPU, graphs that use both sides, and what the host waits for."""

import dace
import numpy as np
import pytest
import scipy.linalg
from dace.libraries import lapack, linalg
from helpers import apply, assert_close, b, dense, n, new_graph, one_node, regular, spd, unary, wire

import lingraph as lg
from lingraph import library_nodes as nodes

la = np.linalg
M, N = dace.symbol("M"), dace.symbol("N")


def test_one_node_on_the_gpu_with_the_copies_inserted():
    sdfg = new_graph(["T"], A=(n, 2 * n), T=(n, n), X=(n, n), C=(n, n), S=(n, n), r=((1,), "int32"))
    wire(state := sdfg.add_state(), nodes.Inv("inv"), {"_ain": "A[0:n, 0:2*n:2]"}, {"_aout": "T"}, "cuSolverDn")
    wire(state, nodes.Potrf("potrf"), {"_xin": "S"}, {"_xout": "S", "_res": "r"}, "cuSolverDn")
    wire(state := sdfg.add_state_after(state), nodes.Transpose("turn"), {"_inp": "T"}, {"_out": "X"})
    wire(state, nodes.MatMul("add", beta=1), {"_a": "T", "_b": "T"}, {"_c": "C"}, "cuBLAS")
    program, a, (x, c), r = lg.compile(sdfg, "cpu"), dense(5, 10), np.ones((2, 5, 5)), np.zeros(1, np.int32)
    program(A=a, X=x, C=c, S=np.diag([1.0, 1, -1, 1, 1]), r=r)
    inverse = la.inv(a[:, ::2])
    assert_close([x, c], [inverse.T, inverse @ inverse + 1])
    assert r == 3
    with pytest.raises(lg.SingularMatrixError, match="Inv 'inv'"):
        program(A=0 * a, X=x, C=c, S=np.eye(5), r=r)


def test_one_node_on_gpu_arrays_in_a_map(cp):
    sdfg = new_graph(A=(b, 3, 3), X=(b, 3, 3))
    sdfg.arrays["A"].storage = dace.StorageType.GPU_Global
    reads, writes, state = {"_ain": "A[i, 0:3, 0:3]"}, {"_aout": "X[i, 0:3, 0:3]"}, sdfg.add_state()
    wire(state, linalg.Inv("inv"), reads, writes, "cuSolverDn", state.add_map("each", {"i": "0:b"}))
    program, a, x = lg.compile(sdfg, "cpu"), regular(6, 3), np.zeros((6, 3, 3))
    program(A=cp.asarray(a), X=x)
    assert_close(x, la.inv(a))
    with pytest.raises(TypeError, match="X is in GPU memory, but the graph has it on the CPU"):
        program(A=a, X=cp.asarray(x))


def test_a_node_that_asks_for_the_cpu_stays_there():
    sdfg = unary(nodes.Inv("inv"), (n, n), "OpenBLAS")
    assert "lg::lapack<double>" in lg.source(sdfg, "cuda")
    assert_close(apply(lg.compile(sdfg, "cuda"), regular(9)), la.inv(regular(9)))


def test_daces_lapack_nodes_read_column_major_with_cusolver():
    sdfg = new_graph(A=(n, n), S=(n, n), x=(n,), p=((n,), "int32"), r=((3,), "int32"))
    wire(
        state := sdfg.add_state(),
        lapack.Getrf("lu"),
        {"_xin": "A"},
        {"_xout": "A", "_ipiv": "p", "_res": "r[0]"},
        "cuSolverDn",
    )
    wire(state, lapack.Potrf("potrf"), {"_xin": "S"}, {"_xout": "S", "_res": "r[1]"}, "cuSolverDn")
    reads = {"_a": "A", "_rhs_in": "x", "_ipiv": "p"}
    wire(sdfg.add_state_after(state), lapack.Getrs("solve"), reads, {"_rhs_out": "x", "_res": "r[2]"}, "cuSolverDn")
    a, s, x = regular(5), spd(5), dense(5)
    lg.compile(sdfg)(A=a, S=s, x=x, p=np.zeros(5, np.int32), r=np.zeros(3, np.int32))
    assert_close(a.T, scipy.linalg.lu_factor(regular(5).T)[0])
    assert_close(x, la.solve(regular(5).T, dense(5)))
    assert_close(np.triu(s), la.cholesky(spd(5)).T)
    with pytest.raises(lg.GraphError, match="column-major, which fits only a square"):
        lg.compile(
            one_node(
                lapack.Getrf("lu"),
                {"_xin": "A"},
                {"_xout": "A", "_ipiv": "p"},
                "cuSolverDn",
                A=(3, 2),
                p=((2,), "int32"),
            )
        )


@pytest.mark.parametrize("how", ["moved by DaCe", "expanded", "saved"])
def test_a_graph_that_is_on_the_gpu_already(how, tmp_path):
    @dace.program
    def fit(A: dace.float64[N, N], x: dace.float64[N]):
        return (A + 1) @ (x * 2) - x.sum()

    sdfg = fit.to_sdfg()
    if how == "moved by DaCe":
        sdfg.apply_gpu_transformations()
    else:
        (sdfg := lg.expand(sdfg, "cuda")).validate()
    if how == "saved":
        sdfg.save(tmp_path / "fit.sdfg")
        sdfg = lg.load(tmp_path / "fit.sdfg")
    a, x = regular(20), dense(20)
    assert_close(lg.compile(sdfg, "cuda" if how == "saved" else "cpu")(A=a, x=x), (a + 1) @ (x * 2) - x.sum())


def test_maps_tasklets_and_conditions_as_they_are_written():
    @dace.program
    def mixed(
        A: dace.float64[M, N], B: dace.float64[2, M, 1, 2], at: dace.int64[M], h: dace.float64[4], s: dace.float64
    ):
        for i, j in dace.map[0:M, 0:N]:
            A[i, j] = A[i, j] * s + j
        for i, j, k, m in dace.map[0:2, 1:M:2, 0:1, 0:2]:
            B[i, j, k, m] = i + 2 * j + m / 4
        for i in dace.map[0:M]:
            h[at[i]] += 1
        total = A[0, 0] + s
        while total < 10:
            total = total * 2
        if h[0] > total:
            A[1:3, 0] = A[3:5, 1]
        return total

    program = lg.compile(mixed, optimize=False)
    for rows, cols in [(140_000, 2), (5, 40)]:
        given = np.ones((rows, cols)), np.zeros((2, rows, 1, 2)), np.arange(rows) % 4, np.zeros(4)
        a, expected, at, h = (x.copy() for x in given)
        assert program(*given, 0.75) == 12
        a = a * 0.75 + np.arange(cols)
        a[1:3, 0] = a[3:5, 1] if rows > 48 else a[1:3, 0]
        expected[:, 1::2] = np.arange(2)[:, None, None, None] + 2 * np.arange(1, rows, 2)[:, None, None] + [0, 0.25]
        for got, reference in zip(given, (a, expected, at, np.bincount(at) + h), strict=True):
            assert_close(got, reference)


def test_a_map_with_too_many_rows_for_a_grid():
    sdfg = new_graph(A=((n, b), "int32"))
    sdfg.add_state().add_mapped_tasklet(
        "fill", {"i": "0:n", "j": "0:b"}, {}, "a = i - j", {"a": dace.Memlet("A[i, j]")}, external_edges=True
    )
    lg.compile(sdfg, optimize=False)(A=(a := np.zeros((66_000, 2), np.int32)))
    assert_close(a, np.arange(66_000)[:, None] - np.arange(2))


def kalman_filter(F, H, ys):
    def step(carry, y):
        x, P = carry
        x, P = F @ x, F @ P @ F.T + np.eye(4)
        K = la.solve(H @ P @ H.T + np.eye(2), H @ P).T
        e = y - H @ x
        return (x + K @ e, P - K @ H @ P), e @ e

    return lg.scan(step, (np.zeros(4), np.eye(4)), ys)[1].sum()


@pytest.fixture(scope="module")
def filters(cp):
    """The filter, its gradient, and their arguments."""
    return (
        lg.jit(kalman_filter),
        lg.grad(kalman_filter),
        [*map(cp.asarray, (regular(4) / 3, dense(2, 4), dense(3000, 2)))],
    )


def test_a_small_scan_and_its_gradient(filters):
    value, gradient, given = filters
    (F, H, ys), direction = (x.get() for x in given), dense(4, 4)
    assert_close(value(*given).get(), kalman_filter(F, H, ys))
    slope = kalman_filter(F + 1e-30j * direction, H, ys).imag / 1e-30  # the complex step
    assert_close((gradient(*given).get() * direction).sum(), slope)


def test_a_small_scan_is_one_kernel(double, filters):
    *functions, given = filters
    for f, most in zip(functions, (4, 12), strict=True):
        f(*given)
        launches, waits = double.counts(lambda f=f: f(*given), "launch", "wait")
        assert launches <= most
        assert waits == 1


@pytest.fixture(scope="module")
def inverse_in_three_nodes():
    sdfg = new_graph(["L", "T"], A=(n, n), L=(n, n), T=(n, n), X=(n, n))
    wire(state := sdfg.add_state(), nodes.Cholesky("cholesky"), {"_a": "A"}, {"_b": "L"})
    wire(state := sdfg.add_state_after(state), nodes.Inv("inv"), {"_ain": "L"}, {"_aout": "T"})
    wire(sdfg.add_state_after(state), nodes.Syrk("gram", trans=True), {"_a": "T"}, {"_c": "X"})
    return lg.compile(sdfg, optimize=False)


def test_later_calls_reuse_temporaries(inverse_in_three_nodes, cp):
    for a in (spd(50), spd(50) + np.eye(50)):
        inverse_in_three_nodes(A=cp.asarray(a), X=(x := cp.empty((50, 50))))
        assert_close(x.get(), la.inv(a))


def test_later_calls_make_nothing_and_wait_once(double, inverse_in_three_nodes, cp):
    a, x = cp.asarray(spd(50)), cp.empty((50, 50))
    inverse_in_three_nodes(A=a, X=x)
    names = "cublasCreate", "cusolverDnCreate", "copy", "wait"
    assert double.counts(lambda: inverse_in_three_nodes(A=a, X=x), *names) == [0, 0, 0, 1]


@pytest.fixture(scope="module")
def halve():
    return lg.jit(lambda x: lg.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x))


def test_a_large_loop(halve, cp):
    assert_close(halve(cp.asarray(np.full(5000, 8.0))).get(), np.ones(5000))


def test_a_large_loop_waits_only_for_its_condition(double, halve, cp):
    halve(x := cp.asarray(np.full(5000, 8.0)))
    assert double.counts(lambda: halve(x), "wait") == [4 + 1]


def test_the_first_node_to_fail_is_the_one_reported():
    def both(a, s):
        first = la.inv(a)
        return first, la.cholesky(s + 0 * np.isnan(first))

    f = lg.jit(both, optimize=False)
    for size in (3, 33):
        a, s = regular(2, 300, size), spd(2, 300, size)
        a[1, 7:] = s[0, 2] = 0
        with pytest.raises(lg.SingularMatrixError, match=r"inv at test_gpu_graphs.py, line \d+.*index \(1, 7\)"):
            f(a, s)
        with pytest.raises(lg.NotPositiveDefiniteError, match=r"index \(0, 2\)"):
            f(regular(2, 300, size), s)


def test_many_complex_scalars_reach_a_kernel():
    sdfg, names = new_graph(X=((40,), "complex128")), "abcdefg"
    for name in names:
        sdfg.add_scalar(name, dace.complex128)
    reads, code = {f"_{name}": dace.Memlet(f"{name}[0]") for name in names}, "x = _a + _b * _c + _d * _e + _f * _g"
    sdfg.add_state().add_mapped_tasklet(
        "sum", {"i": "0:40"}, reads, code, {"x": dace.Memlet("X[i]")}, external_edges=True
    )
    z = dense(7, dtype="complex128")
    lg.compile(sdfg, optimize=False)(X=(x := np.zeros(40, complex)), **dict(zip(names, z, strict=True)))
    assert_close(x, np.full(40, z[0] + z[1::2] @ z[2::2]))
