"""`lg.backward` on hand-built graphs, against differences of the forward graph run as it is written."""

import dace
import numpy as np
import pytest
from backward_graphs import check
from dace.libraries import standard
from helpers import assert_close, b, dense, dominant, k, n, new_graph, one_node, regular, spd, thorough, unary, wire
from lifted_graphs import MATRICES, add_map, random_graph

import lingraph as lg
from lingraph.core.sizes import symbols_in
from lingraph.library_nodes import (
    Cholesky,
    Getrf,
    Getri,
    Getrs,
    Inv,
    MatMul,
    Potrf,
    Reduce,
    Slogdet,
    Solve,
    Syrk,
    Transpose,
    Trsm,
)
from lingraph.library_nodes.lowering.error_context import scope_variables


@pytest.mark.parametrize("seed", [0, *map(thorough, range(1, 5))])
def test_random_graphs(seed):
    arrays = {name: dense(4, 4, seed=i) for i, name in enumerate(MATRICES[:3])}
    check(random_graph(seed), [*arrays, "v"], [*arrays, "M", "v"], M=regular(4), v=dense(4), s=np.ones(1), **arrays)


@pytest.mark.thorough
def test_reductions_over_symbolic_sizes():
    cases = [
        (Reduce("r", "lambda a, b: a + b", [0, 2], 5), (k,)),
        (Reduce("r", "lambda a, b: a * b", [0, 2], 2), (k,)),
        (Reduce("r", "lambda a, b: max(a, b)", [1], 0.5), (b, n)),
        (Reduce("r", "lambda a, b: min(a, b)"), (1,)),
        (standard.Reduce("r", "lambda a, b: a * b", [2], 1), (b, k)),
        (standard.Reduce("r", "lambda a, b: a + b", [1]), (b, n)),  # adds to what is there
    ]
    sdfg = new_graph(A=(b, k, n), **{f"X{i}": shape for i, (_, shape) in enumerate(cases)})
    state = sdfg.add_state()
    for i, (node, _) in enumerate(cases):
        wire(state, node, {"_in": "A"}, {"_out": f"X{i}"})
    sizes = {b: 2, k: 3, n: 4, 1: 1}
    outputs = {f"X{i}": dense(*map(sizes.get, shape)) for i, (_, shape) in enumerate(cases)}
    check(sdfg, list(outputs), ["A", "X5"], A=dense(2, 3, 4), **outputs)


@pytest.mark.thorough
def test_the_options_of_nodes():
    def z(*shape):
        return shape, "complex128"

    both, flags = {"trans": True, "conjugate": True}, {"transA": True, "conjA": True, "transB": True}
    cases = [
        (MatMul("m", alpha=2j, beta=0.5 - 1j, **flags), {"_a": "A", "_b": "B", "_cin": "v"}, "_c", (b, n, n)),
        (MatMul("m", transA=True, conjB=True), {"_a": "B", "_b": "v"}, "_c", (n,)),
        (MatMul("m"), {"_a": "v", "_b": "A"}, "_c", (b, n)),
        (Syrk("s", **both), {"_a": "A"}, "_c", (b, n, n)),
        (Syrk("s"), {"_a": "B[0:n, 1:n]"}, "_c", (n, n)),
        (Trsm("t", False, right=True, **both), {"_a": "B", "_rhs_in": "A"}, "_rhs_out", (b, n, n)),
        (Trsm("t", right=True), {"_a": "A", "_rhs_in": "v"}, "_rhs_out", (b, n)),
        (Transpose("t", axes=[2, 0, 1], conjugate=True), {"_inp": "A"}, "_out", (n, b, n)),
        (Inv("i", use_getri=False), {"_ain": "A"}, "_aout", (b, n, n)),
        (Solve("s"), {"_ain": "A[0:b, 1:n, 1:n]", "_bin": "v[0:n - 1]"}, "_bout", (b, n - 1)),
    ]
    sdfg = new_graph(A=z(b, n, n), B=z(n, n), v=z(n), **{f"X{i}": z(*case[3]) for i, case in enumerate(cases)})
    state = sdfg.add_state()
    for i, (node, reads, output, _) in enumerate(cases):
        wire(state, node, reads, {output: f"X{i}"})
    sizes = {b: 2, n: 4, n - 1: 3}
    outputs = {f"X{i}": np.zeros([sizes[s] for s in case[3]], complex) for i, case in enumerate(cases)}
    inputs = {
        "A": dominant(2, 4, dtype="complex128"),
        "B": dominant(4, dtype="complex128"),
        "v": dense(4, dtype=complex),
    }
    check(sdfg, list(outputs), list(inputs), **inputs, **outputs)


def test_factors_in_place_in_column_major_order_with_a_status():
    sdfg = new_graph(["P"], P=((n,), "int32"), info=((1,), "int32"), x=(n,), Y=(n, n))
    sdfg.add_array("A", (n, n), dace.float64, strides=(1, n + 1), total_size=n * (n + 1))
    wire(first := sdfg.add_state(), Getrf("f"), {"_xin": "A"}, {"_xout": "A", "_ipiv": "P", "_res": "info"})
    second = sdfg.add_state_after(first)
    wire(second, Getrs("s", trans=True), {"_a": "A", "_rhs_in": "x", "_ipiv": "P"}, {"_rhs_out": "x"})
    wire(second, Getri("i"), {"_xin": "A", "_ipiv": "P"}, {"_xout": "Y"})
    check(sdfg, ["A", "x", "Y"], ["A", "x"], A=regular(4), x=dense(4), Y=dense(4, 4), info=np.ones(1, "int32"))


def test_cholesky_is_symmetric_and_potrf_passes_the_other_triangle_on():
    check(unary(Cholesky("c", False), (b, n, n)), ["X"], ["A"], symmetric=[0], A=spd(2, 4), X=dense(2, 4, 4))
    graph, gradient = one_node(Potrf("p"), {"_xin": "A"}, {"_xout": "X"}, A=(n, n), X=(n, n)), np.zeros((3, 3))
    lg.compile(lg.backward(graph, "X", "A"))(A=spd(3), X=np.zeros((3, 3)), grad_X=np.eye(3, k=1), grad_A=gradient)
    assert_close(gradient, np.eye(3, k=1))


def test_nodes_in_a_map():
    sdfg = new_graph(A=(b, 3, 3), v=(3,), X=(b, 3), s=(b,), d=(b,))
    state = sdfg.add_state()
    wire(
        state,
        Solve("s"),
        {"_ain": "A[i, 0:3, 0:3]", "_bin": "v[0:3]"},
        {"_bout": "X[i, 0:3]"},
        scope=state.add_map("m", {"i": "0:b"}),
    )
    wire(
        state,
        Slogdet("d"),
        {"_a": "A[i, 0:3, 0:3]"},
        {"_sign": "s[i]", "_logabsdet": "d[i]"},
        scope=state.add_map("m", {"i": "0:b:2"}),
    )
    check(sdfg, ["X", "d"], ["A", "v"], A=regular(5, 3), v=dense(3), X=dense(5, 3), s=dense(5), d=dense(5))


@pytest.mark.thorough
def test_tasklets():
    sdfg = new_graph(A=(n, n), v=(n,), X=(n, n), w=(n,), P=(n,), c=(2 * n,), where=((n,), "int64"))
    sdfg.add_scalar("alpha", dace.float64)
    state = sdfg.add_state()
    code = "t\nif p > 0:\n    out = sqrt(p) * t + max(p, q, 0.3)\nelse:\n    out += atan2(p, q) - abs(q) ** 1.5"
    state.add_mapped_tasklet(
        "m",
        {"i": "0:n", "j": "0:n"},
        {"p": dace.Memlet("A[i, j]"), "q": dace.Memlet("v[j]"), "a": dace.Memlet("alpha[0]")},
        f"t = a * (1 + i % 2)\nout = {code}",
        {"out": dace.Memlet("X[i, j]")},
        external_edges=True,
    )
    add_map(state, "1 + x", "P[i]", "lambda a, b: a * b", x="A[i, j]")
    add_map(state, "t[at] * t[0]", "w[i]", ranges={"i": "0:n"}, t="v[0:n]", at="where[i]")
    add_map(state, "x * y", "c[i + j]", "lambda a, b: a + b", x="v[i]", y="A[0, j]")
    add_map(state := sdfg.add_state_after(state), "x * y", "X[i, j]", "lambda a, b: a + b", x="c[i + j]", y="w[j]")
    arrays = {"A": dense(4, 4), "v": dense(4), "P": dense(4, seed=1), "c": dense(8), "alpha": np.float64(0.7)}
    check(sdfg, ["X", "P"], list(arrays), X=dense(4, 4), w=dense(4), where=np.array([3, 0, 3, 1]), **arrays)


@dace.program
def recurrences(A: dace.float64[n, n], x: dace.float64[n], y: dace.float64[n]):
    for i in range(1, n):
        if x[i] > 0:
            y[i] = np.tanh(y[i - 1] * x[i])
        else:
            y[i] += x[i - 1]
    for i in range(n - 1, -1, -2):
        for j in range(i):
            y[i] -= A[i, j] * y[j]


@dace.program
def substitution(A: dace.float64[n, n], x: dace.float64[n], y: dace.float64[n]):
    y[0] = x[0]
    for i in range(1, n):
        y[i] = (x[i] - A[i, :i] @ y[:i]) / A[i, i]


@dace.program
def relaxation(A: dace.float64[n, n], x: dace.float64[n], y: dace.float64[n]):
    size = 1.0
    while size > 0.01:
        y[:] = np.maximum(np.linalg.solve(A, y), -1) + x * size
        size = size * 0.3 / (1 + x[0] ** 2)
    for i in dace.map[0:n]:
        if x[i] < 0:
            y[i] = y[i] * np.sum(A[i])


@pytest.mark.parametrize("checkpoint", [False, thorough(True)])
@pytest.mark.parametrize("program", [recurrences, substitution, thorough(relaxation)], ids=lambda p: p.f.__name__)
def test_python_programs(program, checkpoint):
    arrays = {"A": dominant(7), "x": dense(7), "y": dense(7, seed=1)}
    check(program, ["y"], list(arrays), checkpoint=checkpoint, **arrays)


N = dace.symbol("N")  # of DaCe's default dtype


@dace.program
def squashed(row: dace.float64[N], weight: dace.float64[N]):
    for j in range(1, N):
        row[j] = np.tanh(row[j - 1]) * weight[j]


@dace.program
def array_code(A: dace.float64[N, N], x: dace.float64[N], y: dace.float64[N], count: dace.int64):
    y[:] = np.where(x > 0, x * np.arange(N), y % 0.7)
    y[x > 0.5] = 0
    y[x < 0] *= x[0]
    for _ in range(count):
        y[0:3] += np.array([1.0, 2, 4]) * y[1]
    for i in range(N):
        squashed(A[:, i], y)


@pytest.mark.thorough
def test_array_code_and_calls_on_slices():
    arrays = {"A": dense(5, 5), "x": dense(5), "y": dense(5, seed=1)}
    check(array_code.to_sdfg(simplify=False), ["A", "y"], list(arrays), count=2, **arrays)


def test_an_index_counts_only_where_its_code_runs():
    sdfg = new_graph(x=(n,), y=(n,))
    code = "t[i + 1] * math.erf(t[i]) * (i / 2) if i < n - 1 and t[i + 1] > 0 else math.pi"
    add_map(sdfg.add_state(), code, "y[i]", ranges={"i": "0:n"}, t="x[0:n]")
    check(sdfg, ["y"], ["x"], x=dense(9), y=dense(9))


@dace.program
def stepwise(x: dace.float64[n], at: dace.int64[n], y: dace.float64[n]):
    for i in range(1, n):
        if x[i] > 0:
            y[i] = np.tanh(y[i - 1] * x[i])
    for i in dace.map[0:n]:
        y[at[i]] += x[i] * x[at[i]]
    j = 1
    while j < n:
        y[j] = y[j - 1] * x[j]
        j += 1


def test_a_trip_that_touches_one_element_does_no_more_in_the_gradient():
    backward = check(stepwise, ["y"], ["x", "y"], x=dense(6), y=dense(6, seed=1), at=np.array([1, 1, 0, 5, 3, 2]))
    for node, state in backward.all_nodes_recursive():
        if isinstance(node, dace.nodes.LibraryNode) and scope_variables(state, node):
            sizes = [edge.data.subset.num_elements() for edge in state.out_edges(node)]
            assert sizes == [1] or type(node).__name__ == "Scatter", (node, sizes)


def test_a_loop_that_does_not_run_needs_no_tape():
    arrays = {"A": dense(1, 1), "x": dense(1), "y": dense(1)}
    backward = lg.backward(recurrences, "y", "x")
    sizes = [array.total_size for _, _, array in backward.arrays_recursive() if type(array) is dace.data.Array]
    assert all(dace.symbolic.evaluate(size, {"n": 0}) >= 0 for size in sizes if symbols_in(size) == {"n"})
    lg.compile(backward)(**arrays, grad_y=np.ones(1), grad_x=(gradient := np.ones(1)))
    assert gradient == 0


def test_indices_from_data():
    @dace.program
    def sparse(
        starts: dace.int32[4], columns: dace.int32[n], values: dace.float64[n], x: dace.float64[3], y: dace.float64[3]
    ):
        for i in range(3):
            for j in range(starts[i], starts[i + 1]):
                y[i] += values[j] * x[columns[j]]

    pattern = {"starts": np.array([0, 2, 2, 5], "int32"), "columns": np.array([0, 2, 0, 1, 2], "int32")}
    arrays = {"values": dense(5), "x": dense(3), "y": dense(3)}
    program = lg.compile(check(sparse, ["y"], ["values", "x"], **arrays, **pattern))
    pattern["columns"][1] = 3
    with pytest.raises((ValueError, IndexError), match=r"outside its array|out of bounds"):
        program(**arrays, **pattern, **{f"grad_{name}": a.copy() for name, a in arrays.items()})


@dace.program
def with_exits(x: dace.float64[n], y: dace.float64[n]):
    for i in range(n):
        if x[i] < -1:
            continue
        for j in range(i):
            if x[j] > 1:
                break
            y[i] += x[i] * x[j]
        y[i] = y[i] * x[i]
    k = 0
    while x[k] < 5:
        y[k] = y[k] * y[k]
        k += 1
        if k == n:
            break
    for i in range(n):
        if y[i] > 40:
            return
        y[i] += x[i] * y[0]
    y[0] = y[0] * x[1]


@pytest.mark.thorough
@pytest.mark.parametrize("x", [[0.5, -2, 0.7, 1.5, 0.3, 0.9], [0.5, 0.2, 7, 1.5, -3, 2]])
def test_break_continue_and_return_in_both_modes(x):
    check(with_exits, ["y"], ["x", "y"], both_modes=True, x=np.array(x), y=dense(6), n=6)


def test_a_loop_made_of_jumps():
    sdfg = new_graph(A=(n, n))
    start, guard, body, end = (sdfg.add_state() for _ in range(4))
    add_map(body, "sin(p) * (1 + t)", "A[i, j]", p="A[i, j]")
    sdfg.add_edge(start, guard, dace.InterstateEdge(assignments={"t": "0"}))
    sdfg.add_edge(guard, body, dace.InterstateEdge("t < 3"))
    sdfg.add_edge(body, guard, dace.InterstateEdge(assignments={"t": "t + 1"}))
    sdfg.add_edge(guard, end, dace.InterstateEdge("t >= 3"))
    check(sdfg, ["A"], ["A"], A=dense(3, 3))


@pytest.mark.parametrize("program", [thorough(recurrences), None], ids=["loops", "nodes"])
def test_a_backward_graph_is_saved_and_differentiated_again(program, tmp_path):
    reads = {"_ain": "A", "_bin": "x"}
    sdfg = program or one_node(Solve("s"), reads, {"_bout": "y"}, A=(n, n), x=(n,), y=(n,))
    lg.backward(sdfg, "y", ["A", "x"]).save(str(tmp_path / "backward.sdfg"))
    arrays = {"A": dominant(4), "x": dense(4), "y": dense(4, seed=1), "grad_y": dense(4, seed=2)}
    first = lg.load(tmp_path / "backward.sdfg")
    first.replace_dict({"grad_A": "dA", "grad_x": "dx"})
    check(first, ["dA", "dx"], ["A", "x", "grad_y"], dA=dense(4, 4), dx=dense(4), **arrays)


def with_cpp(lifetime=dace.AllocationLifetime.Scope):
    sdfg = new_graph(["T"], A=(n,), B=(n,), T=(n,), X=(n,))
    sdfg.arrays["T"].lifetime = lifetime
    state = sdfg.add_state("prepare")
    memlets = {"p": dace.Memlet("B[i]")}, "out = std::erf(p);", {"out": dace.Memlet("T[i]")}
    state.add_mapped_tasklet("special", {"i": "0:n"}, *memlets, language=dace.Language.CPP, external_edges=True)
    add_map(sdfg.add_state_after(state), "p * p * q", "X[i]", ranges={"i": "0:n"}, p="A[i]", q="T[i]")
    return sdfg


def test_a_cpp_tasklet_off_the_gradients_path_stays():
    check(with_cpp(), ["X"], ["A"], A=dense(3), B=dense(3, seed=1), X=dense(3))


@pytest.mark.parametrize(
    ("sdfg", "outputs", "inputs", "message"),
    [
        (with_cpp, "X", "B", "special.*'prepare'.*CPP code"),
        (lambda: with_cpp(dace.AllocationLifetime.Persistent), "X", "A", "T, which lasts between calls"),
        (with_cpp, "T", "A", "'T' is not one of the arrays.*A, B, X"),
        (with_cpp, "X", [], "at least one"),
        (lambda: unary(Transpose("t"), (n, n), dtype="int32"), "X", "A", "X holds int32"),
        (lambda: unary(Reduce("odd", "lambda a, b: a + b * b", []), (n,)), "X", "A", r"Reduce 'odd'.*a \+ b \* b"),
    ],
)
def test_refusals(sdfg, outputs, inputs, message):
    with pytest.raises(lg.GradientError, match=message):
        lg.backward(sdfg(), outputs, inputs)


def test_a_memlet_outside_its_array_still_raises():
    sdfg = one_node(Transpose("t"), {"_inp": "A[0:2, 0:k]"}, {"_out": "X"}, A=(n, n), X=(k, 2))
    program = lg.compile(lg.backward(sdfg, "X", "A"))
    with pytest.raises(ValueError, match=r"A\[0:2, 0:k\] reaches outside its array"):
        program(A=dense(4, 4), X=dense(5, 2), grad_X=dense(5, 2), grad_A=dense(4, 4))
