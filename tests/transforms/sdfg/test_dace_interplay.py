"""DaCe's own nodes and programs under lingraph, and lingraph's nodes under DaCe alone."""

import dace
import numpy as np
import pytest
import scipy.linalg
from dace.libraries import blas, lapack, linalg, standard
from helpers import apply, assert_close, b, dense, k, n, new_graph, one_node, regular, spd, unary, wire

import lingraph as lg
from lingraph import library_nodes as nodes

la = np.linalg
WEIGHTS = np.array([1.0, 2, 3])


def library_nodes(sdfg):
    return [type(node).__name__ for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.LibraryNode)]


def test_a_python_program():
    @dace.program
    def f(A: dace.float64[n, n], B: dace.float64[n, k], s: dace.float64):
        X = np.linalg.solve(A, B) + np.linalg.inv(A.T) @ B
        return X * s, np.linalg.cholesky(A @ A.T), A @ B[:, 0], B[:, 0] @ B[:, 1], np.sum(X, axis=1)

    program, a, y = lg.compile(f), regular(5), dense(5, 3)
    x = la.solve(a, y) + la.inv(a.T) @ y
    first, second = program(a, y, 2.0), program(a, y, s=3.0)
    for got, expected in zip(
        first, (2 * x, la.cholesky(a @ a.T), a @ y[:, 0], [y[:, 0] @ y[:, 1]], x.sum(1)), strict=True
    ):
        assert_close(got, expected)
    assert_close(second[0], 3 * x)
    assert_close(program(a, y, 4.0)[0], 4 * x)
    with pytest.raises(la.LinAlgError):
        program(np.ones((5, 5)), y, 1.0)
    with pytest.raises(TypeError, match="multiple values"):
        program(a, y, 1.0, A=a)


def test_a_python_program_without_annotations():
    @dace.program
    def f(A, power: dace.compiletime, shift=1.0):
        return (A @ WEIGHTS) ** power + shift

    program = lg.compile(f)
    for a, power in [(dense(2, 3), 2), (dense(3, 2).T, 2), (dense(40, 3), 3)]:
        assert_close(program(a, power), (a @ WEIGHTS) ** power + 1)


def test_what_dace_gets_wrong():
    @dace.program
    def f(A: dace.float64[n, 3], B: dace.float64[1, 3, 4], C: dace.float64[5, 4, 4], D: dace.float32[k]):
        return np.max(A, axis=0), B @ C, np.sum(D), np.floor(A / 49.0), np.einsum("bij,bjk->bik", C, C)

    a, y, c = np.full((64, 3), 49.0), dense(1, 3, 4), dense(5, 4, 4)
    a[20, 0], a[:, 1] = np.nan, -np.inf
    got = lg.compile(f)(a, y, c, np.ones(2**25, np.float32))
    for result, expected in zip(got, (a.max(0), y @ c, [2.0**25], np.floor(a / 49), c @ c), strict=True):
        assert_close(result, expected)


def test_daces_lapack_nodes():
    arrays = {"A": (n, n), "X": (n, n), "Y": (n, n), "p": ((n,), "int32"), "info": ((1,), "int32")}
    sdfg = new_graph(["info"], **arrays)
    steps = [
        (lapack.Getrf("f"), {"_xin": "A"}, {"_xout": "A", "_ipiv": "p"}),
        (lapack.Getrs("s"), {"_a": "A", "_rhs_in": "X", "_ipiv": "p"}, {"_rhs_out": "X"}),
        (lapack.Getri("i"), {"_xin": "A", "_ipiv": "p"}, {"_xout": "A"}),
        (lapack.Potrf("p", lower=False), {"_xin": "Y"}, {"_xout": "Y"}),
    ]
    state = sdfg.add_state()
    for node, reads, writes in steps:
        wire(state := sdfg.add_state_after(state), node, reads, writes | {"_res": "info"}, "MKL")
    a, y, pivots = regular(6), spd(6), np.zeros(6, np.int32)
    assert_close(apply(lg.compile(sdfg), a, Y=y, p=pivots), la.solve(regular(6), np.full((6, 6), 7.0)))
    assert_close(a, la.inv(regular(6)))
    assert_close(pivots, scipy.linalg.lu_factor(regular(6))[1] + 1)
    assert_close(np.triu(y), la.cholesky(spd(6), upper=True))


A = dense(4, 4, 4)
ADOPTED = {
    "gemm": (
        blas.Gemm("x", transA=True, alpha=2, beta=3),
        {"_a": "A[0, 0:4, 0:4]", "_b": "A[1, 0:4, 0:4]", "_c": "X"},
        {"_c": "X"},
        2 * A[0].T @ A[1] + 21,
    ),
    "gemv": (
        blas.Gemv("x", transA=True, beta=1),
        {"_A": "A[0, 0:4, 0:4]", "_x": "A[1, 0:4, 2]", "_y": "X[0:4, 1]"},
        {"_y": "X[0:4, 1]"},
        7 + np.outer(A[0].T @ A[1, :, 2], [0, 1, 0, 0]),
    ),
    "a slice is a matrix": (
        linalg.Solve("x"),
        {"_ain": "A[0, 0:4, 0:4]", "_bin": "A[0:4, 0:4, 2]"},
        {"_bout": "X"},
        la.solve(A[0], A[:, :, 2]),
    ),
    "transpose": (linalg.Transpose("x"), {"_inp": "A[0:4, 1, 0:4]"}, {"_out": "X"}, A[:, 1].T),
    "no identity adds to the output": (
        standard.Reduce("x", "lambda a, b: a + b", [1]),
        {None: "A"},
        {None: "X"},
        7 + A.sum(1),
    ),
}


@pytest.mark.parametrize("name", ADOPTED)
def test_adopted_nodes_keep_their_meaning(name):
    node, reads, writes, expected = ADOPTED[name]
    x = np.full((4, 4), 7.0)
    lg.compile(one_node(node, reads, writes, A=A.shape, X=x.shape))(A=A, X=x)
    assert_close(x, expected)


def test_a_node_with_no_twin_expands_as_in_dace():
    sdfg = unary(linalg.TensorTranspose("x", [1, 0], alpha=2), (4, 4))
    assert_close(apply(lg.compile(sdfg), A[0]), 2 * A[0].T)


@pytest.mark.parametrize("size", [4, n])
def test_a_bias_is_broadcast(size):
    sdfg = one_node(
        blas.Gemm("x", beta=1),
        {"_a": "A", "_b": "A", "_c": "V"},
        {"_c": "X"},
        A=(size, size),
        V=(size,),
        X=(size, size),
    )
    assert_close(apply(lg.compile(sdfg), A[0], V=A[1, 0]), A[0] @ A[0] + A[1, 0])


@pytest.mark.parametrize(
    ("node", "parts"),
    [
        (nodes.Inv("x"), ["Getrf", "Getri"]),
        (nodes.Inv("x", use_getri=False), ["Getrf", "EyeLike", "Getrs"]),
        (nodes.Cholesky("x"), ["Potrf"]),
    ],
)
def test_composites_expand_into_primitives(node, parts):
    sdfg = unary(node, (n, n))
    node.expand(sdfg.start_state)
    sdfg.validate()
    assert library_nodes(sdfg) == parts
    assert_close(apply(lg.compile(sdfg), np.diag([1.0, 4])), np.diag([1, 2 if parts == ["Potrf"] else 0.25]))


@pytest.mark.parametrize(("implementation", "engine"), [(None, "automatic"), ("pure", "pure"), ("MKL", "lapack")])
def test_expand_makes_a_copy(implementation, engine):
    sdfg = unary(linalg.Inv("x"), (n, n))
    before, expanded = sdfg.to_json(), lg.expand(sdfg, implementation=implementation)
    expanded.validate()
    assert not library_nodes(expanded)
    assert f"lg::{engine}<double>" in expanded.generate_code()[0].clean_code
    assert_close(apply(lg.compile(expanded), regular(5)), la.inv(regular(5)))
    lg.compile(sdfg)
    assert sdfg.to_json() == before


@pytest.mark.thorough
def test_dace_alone_compiles_the_nodes_and_gives_nan_for_a_failure(tmp_path):
    sdfg = new_graph(A=(b, n, n), X=(b, n, n), Y=(b, 2, 2), total=(b,))
    state = sdfg.add_state()
    wire(state, nodes.Inv("inv"), {"_ain": "A"}, {"_aout": "X"}, "OpenBLAS")
    wire(state, nodes.Cholesky("small"), {"_a": "A[0:b, 0:2, 0:2]"}, {"_b": "Y"})
    wire(state, nodes.Reduce("sum", "lambda a, b: a + b", [1, 2], 0), {None: "A"}, {None: "total"})
    sdfg.save(str(tmp_path / "graph.sdfg"))
    loaded = dace.SDFG.from_file(str(tmp_path / "graph.sdfg"))
    loaded.build_folder = str(tmp_path / "build")
    a, y, total = spd(3, 5), np.zeros((3, 2, 2)), np.zeros(3)
    a[2] = 0
    x = apply(loaded.compile(), a, Y=y, total=total, n=5, b=3)
    assert_close(x[:2], la.inv(a[:2]))
    assert_close(y[:2], la.cholesky(a[:2, :2, :2]))
    assert_close(total, a.sum((1, 2)))
    assert np.isnan(x[2]).all()
    assert np.isnan(y[2]).all()


def test_slices_that_are_empty_or_out_of_bounds():
    @dace.program
    def f(A: dace.float64[n], M: dace.float64[b, 2, 2], X: dace.float64[n]):
        for i in range(n):
            X[i] = np.sum(A[i + 2 : n])
        for j in range(3):
            M[j] = np.linalg.inv(M[j])

    program, a, m, x = lg.compile(f), np.arange(4.0), regular(3, 2), np.ones(4)
    program(a, m, x)
    assert list(x) == [5, 3, 0, 0]
    with pytest.raises(ValueError, match=r"j = 2.*M\[j.* outside its array"):
        program(a, m[:2], x)
    m[1] = 0
    with pytest.raises(lg.SingularMatrixError, match="at j = 1: the matrix is"):
        program(a, m, x)


def test_a_failure_ends_a_loop_inside_a_map():
    @dace.program
    def f(A: dace.float64[b, 2, 2], X: dace.float64[b, 2, 2]):
        for i in dace.map[0:b]:
            error = 1.0
            while not error < 1e-6:
                X[i] = np.linalg.inv(A[i])
                error = X[i, 0, 0] * 0

    program, a = lg.compile(f), regular(5, 2)
    assert_close(apply(program, a), la.inv(a))
    a[3] = 0
    with pytest.raises(lg.SingularMatrixError):
        apply(program, a)


def test_what_a_program_takes_from_outside_stays_current():
    class Model:
        weights, scale = None, None

        @dace.method
        def f(self, A: dace.float64[3]):
            return A * self.weights * self.scale

    model = Model()
    model.weights, model.scale = np.ones(3), 2.0
    program = lg.compile(model.f)
    for change, expected in [({}, 2), ({"weights": np.full(3, 5.0)}, 10), ({"scale": 3.0}, 15)]:
        vars(model).update(change)
        assert list(program(np.ones(3))) == [expected] * 3


def test_counting_truths_in_bool_is_refused():
    @dace.program
    def f(A: dace.float64[n]):
        return np.sum(A > 0)

    with pytest.raises(lg.GraphError, match="astype"):
        lg.compile(f)


@pytest.mark.parametrize("optimize", [True, False])
def test_overlapping_sums_in_a_map_dont_race(optimize):
    sdfg = new_graph(a=(n,), c=(2 * n - 1,))
    reads, write = (
        {"x": dace.Memlet("a[i]"), "y": dace.Memlet("a[j]")},
        dace.Memlet("c[i + j]", wcr="lambda a, b: a + b"),
    )
    sdfg.add_state().add_mapped_tasklet(
        "m", {"i": "0:n", "j": "0:n"}, reads, "z = x * y", {"z": write}, external_edges=True
    )
    a, c = dense(2000, dtype="int64").astype(float), np.zeros(3999)
    lg.compile(sdfg, optimize=optimize)(a=a, c=c)
    np.testing.assert_array_equal(c, np.convolve(a, a))


TURNED = np.array([[1.0, 2], [3, 4]])


def test_a_global_that_is_replaced_by_a_view_of_itself(monkeypatch):
    @dace.program
    def doubled():
        return 2 * TURNED

    program = lg.compile(doubled)
    assert program()[0, 1] == 4
    monkeypatch.setitem(globals(), "TURNED", TURNED.T)
    assert program()[0, 1] == 6


@pytest.mark.filterwarnings("error:.*unused symbol")
def test_a_traced_graph_in_blocks_is_simplified_and_compiled_again():
    def iterated(a, x):
        for _ in range(4):
            x = la.solve(a, x)
            x = x / (x * x).sum(1, keepdims=True)
        return x

    a, x = regular(20_003, 3), dense(20_003, 3, 1)
    sdfg = lg.jit(iterated, dynamic_axes={"a": {0: "count"}, "x": {0: "count"}}).to_sdfg(a, x)
    lg.expand(sdfg)
    sdfg = lg.jit(iterated).to_sdfg(a, x)
    sdfg.simplify(skip={"ArrayElimination"})
    assert_close(lg.compile(sdfg)(a=a, x=x), [iterated(a, x)])
