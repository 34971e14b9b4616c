"""Lifting a graph into the value graph and emitting it again keeps its result."""

import dace
import numpy as np
import pytest
from dace.sdfg.state import LoopRegion
from helpers import assert_close, b, dense, n, new_graph, regular, thorough, unary, wire
from lifted_graphs import add_map, kinds, optimized, random_graph

import lingraph as lg
from lingraph.library_nodes import Inv, MatMul, Slogdet
from lingraph.transforms.options import Options
from lingraph.transforms.sdfg.expand import library_nodes
from lingraph.transforms.sdfg.optimize import optimize

la = np.linalg


@pytest.mark.parametrize("seed", [*range(3), *map(thorough, range(3, 8))])
def test_a_random_graph(seed):
    sdfg = random_graph(seed)
    rewritten = optimized(sdfg, always=True)
    assert "Tasklet" not in kinds(rewritten)
    programs = [lg.compile(graph, optimize=False) for graph in (sdfg, rewritten)]
    for size in [4] if seed % 2 else [2, 9]:
        results = []
        for program in programs:
            arrays = {name: dense(size, size, seed=ord(name)) for name in "ABC"} | {
                "v": dense(size),
                "s": np.full(1, seed / 7),
            }
            program(M=regular(size), **arrays)
            results.append(arrays)
        for name, expected in results[0].items():
            np.testing.assert_allclose(results[1][name], expected, atol=1e-10, err_msg=name)


def test_a_python_program_is_fused_and_shares_a_factorisation():
    @dace.program
    def f(A: dace.float64[n, n], B: dace.float64[n, n], s: dace.float64):
        X = np.linalg.solve(A, B.T) + s * np.linalg.inv(A)
        return np.sum(np.exp(X) * X - 1, axis=0)

    assert kinds(optimized(f.to_sdfg())) == ["Getrf", "Getri", "Getrs", "MapReduce"]
    program = lg.compile(f)
    for size in (0, 1, 70):
        a, y = regular(size), dense(size, size)
        x = la.solve(a, y.T) + 2 * la.inv(a)
        assert_close(program(a, y, 2.0), (np.exp(x) * x - 1).sum(0))
    with pytest.raises(lg.SingularMatrixError, match="Solve 'solve'"):
        program(0 * a, y, 2.0)


def test_a_factorisation_leaves_a_loop():
    @dace.program
    def f(A: dace.float64[9, 9], Y: dace.float64[20, 9], X: dace.float64[20, 9]):
        for i in range(20):
            X[i] = np.linalg.solve(A, Y[i])

    (state,) = (state for node, state in library_nodes(optimized(f.to_sdfg())) if type(node).__name__ == "Getrf")
    assert not isinstance(state.parent_graph, LoopRegion)
    x = np.zeros((20, 9))
    lg.compile(f)(regular(9), dense(20, 9), x)
    assert_close(x, la.solve(regular(9), dense(20, 9).T).T)


def test_a_while_loop_with_a_branch():
    @dace.program
    def f(A: dace.float64[n], total: dace.float64[1]):
        while total[0] > 1:
            if total[0] > 10:
                A[:] = A * 0.25 + 0.001
            else:
                A[:] = A * 0.5
            total[0] = np.sum(A * A)

    rewritten = optimized(f.to_sdfg(), always=True)
    assert "Tasklet" not in kinds(rewritten)
    results = [(np.arange(9.0), np.full(1, 99.0)) for _ in range(2)]
    lg.compile(rewritten, optimize=False)(*results[0])
    f.f(*results[1])
    assert_close(results[0][0], results[1][0])


def test_small_batched_nodes_become_one():
    sdfg = new_graph(["T"], A=(b, 3, 3), T=(b, 3, 3), X=(b, 3, 3), sign=(b,), value=(b,))
    first = sdfg.add_state()
    wire(first, MatMul("square"), {"_a": "A", "_b": "A"}, {"_c": "T"})
    second = sdfg.add_state_after(first)
    wire(second, Inv("inv"), {"_ain": "T"}, {"_aout": "X"})
    wire(second, Slogdet("det"), {"_a": "T"}, {"_sign": "sign", "_logabsdet": "value"})
    assert kinds(optimized(sdfg)) == ["Fused"]
    a, x, value = regular(21, 3), np.zeros((21, 3, 3)), np.zeros(21)
    lg.compile(sdfg)(A=a, X=x, sign=np.zeros(21), value=value)
    assert_close(x, la.inv(a @ a))
    assert_close(value, la.slogdet(a @ a)[1])


def test_both_sides_of_a_barrier_are_rewritten():
    sdfg = new_graph("TUV", **dict.fromkeys("ATUVX", (n, n)))
    state = sdfg.add_state()
    for code, source, target in [
        ("p + 1", "A", "T"),
        ("p * 2", "T", "U"),
        ("fmod(p, 1.0)", "U", "X"),
        ("p - 3", "X", "V"),
        ("p * p", "V", "X"),
    ]:
        add_map(state := sdfg.add_state_after(state), code, f"{target}[i, j]", p=f"{source}[i, j]")
    assert kinds(optimized(sdfg)).count("Tasklet") == 1
    x = np.zeros((5, 5))
    lg.compile(sdfg)(A=dense(5, 5), X=x)
    assert_close(x, (np.fmod(2 * (dense(5, 5) + 1), 1) - 3) ** 2)


@pytest.mark.parametrize(
    ("code", "target", "source"),
    [
        ("p + 1", "A[i, j]", "A[j, i]"),
        ("p", "X[i, 0]", "A[i, j]"),
        ("p + i / 2", "X[i, j]", "A[i, j]"),
        ("p", "X[i, j]", "A[i + 1, j]"),
    ],
)
def test_what_might_change_its_meaning_is_left(code, target, source):
    sdfg = new_graph(A=(n, n), X=(n, n))
    add_map(sdfg.add_state(), code, target, p=source)
    before = sdfg.start_state
    optimize(sdfg, Options(), always=True)
    assert sdfg.start_state is before


def test_a_graph_that_would_gain_nothing_is_left():
    assert kinds(optimized(unary(Inv("inv"), (n, n)))) == ["Inv"]


@dace.program
def trips_overlap(A: dace.float64[64, 64], x: dace.float64[192]):
    for i in range(64):
        x[i : i + 128 : 2] = A[:, i] * 2 + 1


@dace.program
def loops_nest(A: dace.float64[64, 64], x: dace.float64[192]):
    for i in range(64):
        for j in range(64):
            x[i] += A[i, j] * A[j, i]
    x[:] = x * 2 + 1


@dace.program
def branch_uses_the_variable(A: dace.float64[64, 64], x: dace.float64[192]):
    for i in range(64):
        if x[0] > 0:
            A[i] = A[i] * 2 + 1


@dace.program
def leaves_early(A: dace.float64[64, 64], x: dace.float64[192]):
    for _ in range(5):
        if x[0] > 3:
            break
        x[:] = x * 2 + 1


@pytest.mark.parametrize("f", [trips_overlap, loops_nest, branch_uses_the_variable, leaves_early], ids=lambda f: f.name)
def test_loops_that_are_lifted_only_in_part(f):
    got, expected = ((dense(64, 64), np.ones(192)) for _ in range(2))
    lg.compile(optimized(f.to_sdfg(), always=True), optimize=False)(*got)
    f.f(*expected)
    for pair in zip(got, expected, strict=True):
        assert_close(*pair)


def test_an_inner_variable_does_not_capture_an_outer_one():
    def looped(sdfg, trips):
        loop = LoopRegion("loop", f"i < {trips}", "i", "i = 0", "i = i + 1")
        sdfg.add_node(loop, is_start_block=True)
        return loop.add_state()

    inner, outer = new_graph(X=(3, 2)), new_graph(X=(3, 2))
    inner.add_symbol("k", dace.int64)
    add_map(looped(inner, 3), "100 * k + j", "X[i, j]", ranges={"j": "0:2"})
    state, x = looped(outer, 2), np.zeros((3, 2))
    state.add_edge(
        state.add_nested_sdfg(inner, {}, {"X": None}, {"k": "i"}), "X", state.add_write("X"), None, dace.Memlet("X")
    )
    lg.compile(optimized(outer, always=True), optimize=False)(X=x)
    assert x.tolist() == [[100, 101]] * 3


def test_a_size_that_is_set_as_the_graph_runs():
    sdfg = new_graph("T", k=((1,), "int64"), T=(n,), total=(1,))
    first = sdfg.add_state()
    second = sdfg.add_state_after(first, assignments={"n": "k[0]"})
    add_map(second, "i * 0.5", "T[i]", ranges={"i": "0:n"})
    add_map(sdfg.add_state_after(second), "p", "total[0]", "lambda a, b: a + b", {"i": "0:n"}, p="T[i]")
    total = np.zeros(1)
    lg.compile(optimized(sdfg, always=True), optimize=False)(k=np.array([5]), total=total)
    assert total[0] == 5
