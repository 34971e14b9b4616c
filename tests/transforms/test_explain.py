"""Rewrites of hand-built graphs, sizes that are unknown, and the report."""

import dace
import numpy as np
import pytest
import sympy
from helpers import assert_close, dense, k, n, new_graph, regular, spd, unary, wire
from lifted_graphs import kinds, optimized

import lingraph as lg
from lingraph.core.values import ArrayType
from lingraph.library_nodes import Cholesky, Inv, MatMul, Reduce, Solve, Syrk, Transpose

m = dace.symbol("m", dace.int64)


def inverse_times(rhs):
    sdfg = new_graph("T", A=(n, n), T=(n, n), B=rhs, X=rhs)
    wire(first := sdfg.add_state(), Inv("inv"), {"_ain": "A"}, {"_aout": "T"})
    wire(sdfg.add_state_after(first), MatMul("product"), {"_a": "T", "_b": "B"}, {"_c": "X"})
    return sdfg


def test_an_inverse_becomes_a_solve_at_any_size():
    sdfg = inverse_times((n, k))
    assert kinds(optimized(sdfg)) == ["Getrf", "Getrs"]
    size, columns = sympy.symbols("n k", integer=True)
    assert lg.explain(sdfg).flops == 2 * size**3 / 3 + 2 * size**2 * columns
    assert lg.explain(sdfg, n=30, k=2).flops == 18_000 + 3600
    assert lg.explain(sdfg, n=30, k=2).before.flops == 54_000 + 3600


def test_a_promise_on_an_array_is_used_saved_and_verified(tmp_path):
    sdfg = inverse_times((n,))
    lg.assume(sdfg.arrays["A"], "spd")
    sdfg.save(str(tmp_path / "g.sdfg"))
    sdfg = lg.load(tmp_path / "g.sdfg")
    assert kinds(optimized(sdfg)) == ["Potrf", "Potrs"]
    program, x = lg.compile(sdfg, check_assumptions=True), np.zeros(5)
    program(A=spd(5), B=dense(5), X=x)
    assert_close(x, np.linalg.solve(spd(5), dense(5)))
    with pytest.raises(ValueError, match="the array A, assumed to be spd: it is not"):
        program(A=spd(5) + np.eye(5, k=1), B=dense(5), X=x)


def test_a_promise_ends_when_the_array_is_written():
    sdfg = inverse_times((n,))
    lg.assume(sdfg.arrays["A"], "spd")
    before = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
    tasklet = before.add_tasklet("change", {}, {"out": None}, "out = 5;", dace.Language.CPP)
    before.add_edge(tasklet, "out", before.add_write("A"), None, dace.Memlet("A[0, 1]"))
    assert "Potrf" not in kinds(optimized(sdfg))


def test_a_promise_ends_when_the_graph_returns_to_its_start():
    sdfg = inverse_times((n,))
    lg.assume(sdfg.arrays["A"], "diagonal")
    sdfg.add_edge(last := sdfg.sink_nodes()[0], change := sdfg.add_state(), dace.InterstateEdge("A[0, 1] == 0"))
    sdfg.add_edge(last, sdfg.add_state(), dace.InterstateEdge("A[0, 1] != 0"))
    change.add_edge(
        change.add_tasklet("t", {}, {"out": None}, "out = 5"),
        "out",
        change.add_write("A"),
        None,
        dace.Memlet("A[0, 1]"),
    )
    start = sdfg.start_block
    sdfg.add_edge(change, start, dace.InterstateEdge())
    sdfg.start_block = sdfg.node_id(start)
    lg.compile(sdfg)(A=np.eye(3), B=np.ones(3), X=(x := np.zeros(3)))
    assert_close(x, [-4.0, 1, 1])


def test_a_chain_is_reordered_only_with_hints_unless_it_always_wins():
    @dace.program
    def chain(A: dace.float64[m, n], B: dace.float64[n, k], C: dace.float64[k, m]):
        return A @ B @ C

    @dace.program
    def square(A: dace.float64[n, n], B: dace.float64[n, n], x: dace.float64[n]):
        return A @ B @ x

    assert "chain order" not in lg.explain(chain).rules
    assert "chain order" not in lg.explain(chain, m=100, n=100, k=2).rules
    assert "chain order" in lg.explain(chain, m=100, n=2, k=100).rules
    assert "chain order" in lg.explain(square).rules
    a, b, c = dense(5, 3), dense(3, 4), dense(4, 5)
    assert_close(lg.compile(chain, size_hints={"m": 100, "n": 2, "k": 100})(a, b, c), a @ b @ c)


@pytest.mark.parametrize("implementation", [None, "OpenBLAS"])
def test_structured_kernels_at_sizes_that_are_not_the_hinted_ones(implementation):
    Lower, Spd = (lg.assume(dace.complex128[n, n], structure) for structure in ("lower", "spd"))

    @dace.program
    def formulas(
        L: Lower,
        S: Spd,
        X: dace.complex128[k, n],
    ):
        return (
            X @ L,
            L @ X.T,
            np.linalg.inv(S),
            X @ np.linalg.inv(L) @ np.linalg.inv(L).T @ X.T,
            L @ L,
            (X * X[0]) @ X.T,
        )

    sdfg = optimized(formulas.to_sdfg())
    assert {"StructuredMatMul", "Trtri", "Syrk"} <= set(kinds(sdfg))
    program = lg.compile(lg.expand(sdfg, implementation=implementation))
    for size, rows in ((1, 2), (7, 0), (33, 9), (301, 270)):
        s, x = spd(size, dtype="complex128") / 4, dense(rows or 1, size, dtype="complex128")
        args = np.linalg.cholesky(s), s, x
        for got, expected in zip(program(*args), formulas.f(*args), strict=True):
            assert_close(got, expected, str(size))


def test_a_node_with_an_implementation_stays():
    sdfg = inverse_times((n,))
    next(node for node in sdfg.start_block.nodes() if isinstance(node, Inv)).implementation = "OpenBLAS"
    assert "inverse to solve" not in lg.explain(sdfg).rules


def test_loops_count_every_trip():
    @dace.program
    def triangle(A: dace.float64[n, n], x: dace.float64[n]):
        for i in range(n):
            for j in range(i):
                x[i] -= A[i, j] * x[j]

    assert lg.explain(triangle, n=10).flops == 2 * 45
    loop = lg.jit(lambda a, x: lg.while_loop(lambda x: x[0] > 1, lambda x: a @ x, x)).explain(dense(4, 4), dense(4))
    assert loop.flops == 32 * sympy.Symbol("trips", integer=True)


def test_each_node_has_its_cost_as_an_expression():
    size, columns = sympy.symbols("n k", integer=True)
    square, wide = (ArrayType((n, side), np.dtype(float)) for side in (n, k))
    assert Solve("s").flops(square, wide) == 2 * size**3 / 3 + 2 * size**2 * columns
    assert Cholesky("c").flops(ArrayType((5, n, n), np.dtype(complex))) == 20 * size**3 / 3
    assert Syrk("s").flops(wide) == size * (size + 1) * columns
    assert Reduce("r", "lambda a, b: a + b").flops(wide) == size * columns
    assert Transpose("t").flops(wide) == 0


def test_the_report_as_text_and_html():
    f = lg.jit(lambda a, x: np.linalg.inv(a) @ x)
    report = f.explain(regular(30), dense(30))
    assert (report.flops, report.bytes) == (18_000 + 1800, 3 * 7200 + 2 * 240 + 2 * 120)
    text = " ".join(str(report).split())
    assert "Rules: chain order, inverse to solve" in text
    assert "t3 = getrs(t1, x, t2) 30×1 getrs 1,800 7,800" in text
    assert lg.jit(f.__wrapped__, optimize=False).explain(regular(30), dense(30)).flops == 54_000 + 1800
    assert report._repr_html_().startswith("<pre>As written")


@pytest.mark.parametrize(
    ("sizes", "message"), [({"z": 3}, "z is not one of the symbols"), ({"n": 2.5}, "whole number")]
)
def test_bad_sizes(sizes, message):
    for call in (lambda g: lg.explain(g, **sizes), lambda g: lg.compile(g, size_hints=sizes)):
        with pytest.raises(ValueError, match=message):
            call(unary(Inv("inv"), (n, n)))
