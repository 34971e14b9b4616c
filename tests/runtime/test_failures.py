"""Matrices that can't be factorised, and graphs that make no sense."""

import pickle

import dace
import numpy as np
import pytest
from dace.sdfg.state import LoopRegion
from helpers import (
    LIBRARY,
    apply,
    assert_close,
    b,
    dense,
    k,
    n,
    new_graph,
    one_node,
    regular,
    spd,
    unary,
    wire,
)

import lingraph as lg
from lingraph.library_nodes import Cholesky, Getrf, Getrs, Inv, MatMul, Potrf, Reduce, Slogdet, Solve, Transpose, Trsm

la = np.linalg
kernels = pytest.mark.parametrize(
    ("size", "actual", "implementation"), [(3, 3, None), (n, 3, "pure"), (n, 60, "pure"), (n, 60, LIBRARY)]
)


@kernels
@pytest.mark.parametrize(
    ("make", "error", "reference"),
    [
        (Inv, lg.SingularMatrixError, la.inv),
        (lambda name: Inv(name, use_getri=False), lg.SingularMatrixError, la.inv),
        (Cholesky, lg.NotPositiveDefiniteError, la.cholesky),
    ],
)
def test_the_first_bad_entry_raises_or_each_becomes_nan(size, actual, implementation, make, error, reference):
    sdfg, good = unary(make("mine"), (b, 7, size, size), implementation), spd(30, 7, actual)
    a, bad = good.copy(), np.zeros((30, 7), bool)
    bad[11, 2] = bad[11, 3] = bad[29, 6] = True
    a[bad, 1] = a[bad, :, 1] = 0
    before, program = a.copy(), lg.compile(sdfg)
    with pytest.raises(error, match=r"'mine'.*batch index \(11, 2\)") as raised:
        apply(program, a)
    assert isinstance(raised.value, la.LinAlgError)
    assert (raised.value.index, raised.value.status) == ((11, 2), 2)
    assert pickle.loads(pickle.dumps(raised.value)).index == (11, 2)
    np.testing.assert_array_equal(a, before)
    assert_close(apply(program, good), reference(good))

    x = apply(lg.compile(sdfg, on_failure="nan"), a)
    assert np.isnan(x[bad]).all()
    assert_close(x[~bad], reference(a[~bad]))


@kernels
def test_nan_spreads_without_raising(size, actual, implementation):
    a = spd(9, actual)
    a[4] = np.diag(np.where(np.arange(actual) == 1, np.nan, 1))
    for node in (Inv("inv"), Cholesky("cholesky")):
        x = apply(lg.compile(unary(node, (b, size, size), implementation)), a)
        assert list(np.isnan(x).any((1, 2))) == [i == 4 for i in range(9)]


@kernels
def test_a_singular_determinant_is_no_failure(size, actual, implementation):
    arrays = {"A": (b, size, size), "sign": (b,), "value": (b,)}
    sdfg = one_node(Slogdet("det"), {"_a": "A"}, {"_sign": "sign", "_logabsdet": "value"}, implementation, **arrays)
    a, sign, value = regular(9, actual), np.ones(9), np.ones(9)
    a[2, 1], a[3], a[4] = 0, a[3] * 1e200, a[4] * 1e-200
    lg.compile(sdfg)(A=a, sign=sign, value=value)
    assert_close(sign, la.slogdet(a)[0])
    assert_close(value, la.slogdet(a)[1])


@kernels
def test_a_triangular_solve_reports_a_zero_on_the_diagonal(size, actual, implementation):
    sdfg = one_node(
        Trsm("t"), {"_a": "A", "_rhs_in": "X"}, {"_rhs_out": "X"}, implementation, A=(size, size), X=(size, size)
    )
    with pytest.raises(lg.SingularMatrixError, match="pivot 3"):
        apply(lg.compile(sdfg), np.diag(np.arange(actual) - 2.0))


@kernels
@pytest.mark.parametrize("on_failure", ["raise", "nan"])
def test_pivots_that_no_factorisation_gives(size, actual, implementation, on_failure):
    arrays = {"A": (b, size, size), "X": (b, size, size), "p": ((b, size), "int32")}
    sdfg = one_node(Getrs("s"), {"_a": "A", "_rhs_in": "A", "_ipiv": "p"}, {"_rhs_out": "X"}, implementation, **arrays)
    program = lg.compile(sdfg, on_failure=on_failure)
    for wrong in (0, -(2**31), actual + 1):
        pivots = np.full((20, actual), actual, np.int32)
        pivots[13, 0] = wrong
        with pytest.raises(ValueError, match="count from 1"):
            apply(program, spd(20, actual), p=pivots)


def factorisation(transients, implementation=None, size=2):
    arrays = {"A": (size, size), "X": (size, size), "info": ((1,), "int32"), "seen": ((1,), "int32")}
    return one_node(Potrf("potrf"), {"_xin": "A"}, {"_xout": "X", "_res": "info"}, implementation, transients, **arrays)


@kernels
def test_a_status_that_is_returned_is_not_raised(size, actual, implementation):
    a, info = np.eye(actual), np.zeros(1, np.int32)
    a[-1, -1] = -1
    apply(lg.compile(factorisation(["seen"], implementation, size)), a, info=info)
    assert info[0] == actual


def test_a_status_that_nothing_reads_is_raised():
    with pytest.raises(lg.NotPositiveDefiniteError):
        apply(lg.compile(factorisation(["info", "seen"])), -np.eye(2))


def test_a_status_that_a_branch_reads_is_not_raised():
    sdfg, seen = factorisation(["info"]), np.zeros(1, np.int32)
    first, failed = sdfg.start_state, sdfg.add_state()
    sdfg.add_edge(first, failed, dace.InterstateEdge("info[0] > 0"))
    failed.add_edge(
        failed.add_tasklet("mark", {}, {"x"}, "x = 1"), "x", failed.add_write("seen"), None, dace.Memlet("seen")
    )
    apply(lg.compile(sdfg), -np.eye(2), seen=seen)
    assert seen[0] == 1


@pytest.mark.parametrize("in_a_map", [False, True])
def test_a_failure_ends_a_loop_that_would_never_converge(in_a_map):
    sdfg = new_graph(["T"], A=(2, n, n), X=(2, n, n), T=(n, n))
    loop = LoopRegion("until", "not (X[0, 0, 0] < 1)")
    sdfg.add_node(loop, is_start_block=True)
    state, matrix = loop.add_state(), "[i, 0:n, 0:n]" * in_a_map
    scope = state.add_map("m", {"i": "0:2"}) if in_a_map else None
    wire(state, Inv("inv"), {"_ain": f"A{matrix}"}, {"_aout": f"X{matrix}"}, scope=scope)
    with pytest.raises(lg.SingularMatrixError):
        apply(lg.compile(sdfg), np.zeros((2, 3, 3)))


@pytest.mark.parametrize("subset", ["0:4, 0:4", "0:k, 0:k", "0:n:k - 2, 0:n:k - 2"])
def test_a_memlet_outside_its_array_is_refused_at_the_call(subset):
    sdfg = one_node(Inv("inv"), {"_ain": f"A[{subset}]"}, {"_aout": f"X[{subset}]"}, A=(n, n), X=(n, n))
    sdfg.add_symbol("k", dace.int64)
    with pytest.raises(ValueError, match=r"memlet.* outside its array"):
        apply(lg.compile(sdfg), np.eye(1), k=2)


def test_an_output_with_a_wcr_is_kept_in_bounds():
    total = dace.Memlet("X[k:k + 2, 0:2]", wcr="lambda a, b: a + b")
    sdfg = one_node(MatMul("mm"), {"_a": "A", "_b": "A"}, {"_c": total}, A=(2, 2), X=(2, 2))
    sdfg.add_symbol("k", dace.int64)
    with pytest.raises(ValueError, match=r"MatMul 'mm'.* outside its array"):
        apply(lg.compile(sdfg), np.eye(2), k=1)


def test_a_temporary_that_is_too_large():
    sdfg = new_graph(["T"], A=(2, 2), X=(2, 2), T=(k, 2, 2))
    first = sdfg.add_state()
    wire(first, Inv("inv"), {"_ain": "A"}, {"_aout": "T[0, 0:2, 0:2]"})
    wire(sdfg.add_state_after(first), Inv("inv"), {"_ain": "T[0, 0:2, 0:2]"}, {"_aout": "X"})
    program = lg.compile(sdfg)
    with pytest.raises(MemoryError):
        apply(program, regular(2), k=2**50)
    assert_close(apply(program, regular(2), k=1), regular(2))


def solver(reads=None, **arrays):
    arrays = {"A": (4, 4), "B": (4,), "X": (4,)} | arrays
    return one_node(Solve("mine"), reads or {"_ain": "A", "_bin": "B"}, {"_bout": "X"}, **arrays)


MALFORMED = {
    r"_ain has shape \(4, 5\).*square": lambda: solver(A=(4, 5)),
    r"_ain has shape \(n, k\)": lambda: solver(A=(n, k)),
    r"_bin has shape \(3,\).*n = 4": lambda: solver(B=(3,)),
    r"_bout has shape \(4, 2\), but the result has \(4,\)": lambda: solver(X=(4, 2)),
    r"\(2,\) of _ain and \(3,\) of _bin": lambda: solver(A=(2, 4, 4), B=(3, 4, 2)),
    "_bin is float32, but must be float64": lambda: solver(B=((4,), "float32")),
    "_bout is float32": lambda: solver(X=((4,), "float32")),
    "_ain is int64": lambda: solver(A=((4, 4), "int64")),
    "nothing is wired to _bin": lambda: solver({"_ain": "A"}),
    "wired to _b, but the connectors are _ain, _bin": lambda: solver({"_ain": "A", "_b": "B"}),
    "outside the array": lambda: solver({"_ain": "A[1:5, 0:4]", "_bin": "B"}),
    "no implementation 'rocSOLVER'": lambda: unary(Inv("mine"), (2, 2), "rocSOLVER"),
    "_ipiv is int64": lambda: one_node(
        Getrf("mine"), {"_xin": "A"}, {"_xout": "A", "_ipiv": "p"}, A=(2, 2), p=((2,), "int64")
    ),
    r"axes \[0, 0\]": lambda: unary(Transpose("mine", axes=[0, 0]), (2, 2)),
    r"axes \[2\]": lambda: unary(Reduce("mine", "lambda a, b: a + b", [2]), (2, 2)),
    "two arguments": lambda: unary(Reduce("mine", "lambda a: a", []), (2, 2)),
    "identity is inf": lambda: unary(Reduce("mine", "lambda a, b: min(a, b)", [], np.inf), (2,), dtype="int32"),
    "alpha is 1j": lambda: one_node(MatMul("mine", alpha=1j), {"_a": "A", "_b": "A"}, {"_c": "A"}, A=(2, 2)),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_node_is_refused_by_name(message):
    with pytest.raises(lg.GraphError, match=f"'mine'.*{message}"):
        lg.compile(MALFORMED[message]())


def test_what_dace_refuses_is_a_graph_error_too():
    sdfg = solver()
    sdfg.start_state.add_access("A")
    with pytest.raises(lg.GraphError, match="Isolated"):
        lg.compile(sdfg)


def test_a_result_in_a_scalar_argument_would_be_lost():
    sdfg = new_graph(A=(3,))
    sdfg.add_scalar("s", dace.float64)
    wire(sdfg.add_state(), Reduce("sum", "lambda a, b: a + b"), {"_in": "A"}, {"_out": "s"})
    with pytest.raises(lg.GraphError, match="scalar s"):
        lg.compile(sdfg)


@pytest.mark.parametrize("shape", [(2, 2), (n, n)])
def test_a_label_stays_text(shape):
    label = 'a "b" */ \\ \n}; <script>é ////__DACE:0 %s $x ??/'
    with pytest.raises(lg.SingularMatrixError) as raised:
        apply(lg.compile(unary(Inv(label), shape)), np.zeros((2, 2)))
    assert raised.value.node == f"Inv {label!r}"


@pytest.mark.parametrize("options", [{"target": "gpu"}, {"on_failure": "ignore"}])
def test_unknown_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lg.compile(solver(), **options)
    with pytest.raises(TypeError, match="SDFG"):
        lg.compile(dense(2))
