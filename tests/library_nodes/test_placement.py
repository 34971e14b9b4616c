"""Nodes work wherever a graph puts them, and with whatever their memlets share."""

import dace
import numpy as np
import pytest
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion
from helpers import BACK_ENDS, LIBRARY, apply, assert_close, b, dense, n, new_graph, one_node, regular, spd, unary, wire

import lingraph as lg
from lingraph.library_nodes import Cholesky, Getrf, Getri, Inv, MatMul, Reduce, Slogdet, Solve, Transpose

la = np.linalg
kernels = pytest.mark.parametrize(("size", "implementation"), [(4, None), (n, "pure"), (n, LIBRARY)])


@kernels
def test_in_a_map(size, implementation):
    sdfg = new_graph(A=(b, size, size), X=(b, size, size), D=(2, b))
    state, matrix = sdfg.add_state(), f"[i, 0:{size}, 0:{size}]"
    wire(
        state,
        Inv("inv"),
        {"_ain": f"A{matrix}"},
        {"_aout": f"X{matrix}"},
        implementation,
        state.add_map("m", {"i": "0:b"}),
    )
    writes = {"_sign": "D[0, i]", "_logabsdet": "D[1, i]"}
    wire(state, Slogdet("det"), {"_a": f"A{matrix}"}, writes, implementation, state.add_map("m", {"i": "0:b"}))
    program, a, d = lg.compile(sdfg), regular(300, 4), np.zeros((2, 300))
    assert_close(apply(program, a, D=d), la.inv(a))
    assert_close(d, np.array(la.slogdet(a)))
    a[[123, 250]] = 0
    with pytest.raises(lg.SingularMatrixError, match="Inv 'inv' at i = 123"):
        apply(program, a, D=d)


@kernels
def test_in_a_nested_graph_in_a_map(size, implementation):
    sdfg = new_graph(A=(b, size, size), X=(b, size, size))
    state, matrix = sdfg.add_state(), f"[i, 0:{size}, 0:{size}]"
    scope = state.add_map("m", {"i": "0:b"})
    nested = state.add_nested_sdfg(unary(Inv("inv"), (size, size), implementation), {"A"}, {"X"})
    state.add_memlet_path(state.add_read("A"), scope[0], nested, dst_conn="A", memlet=dace.Memlet(f"A{matrix}"))
    state.add_memlet_path(nested, scope[1], state.add_write("X"), src_conn="X", memlet=dace.Memlet(f"X{matrix}"))
    nested.integrate_into_parent()
    assert_close(apply(lg.compile(sdfg), regular(9, 4)), la.inv(regular(9, 4)))


@pytest.mark.parametrize("implementation", BACK_ENDS)
def test_in_a_branch_in_a_loop_with_growing_sizes(implementation):
    sdfg = new_graph(A=(n, n), X=(n, n))
    loop = LoopRegion("grow", "i < n", "i", "i = 0", "i = i + 1")
    sdfg.add_node(loop, is_start_block=True)
    branch, even = ConditionalBlock("branch"), ControlFlowRegion("even")
    loop.add_node(branch, is_start_block=True)
    branch.add_branch(dace.properties.CodeBlock("i % 2 == 0"), even)
    wire(
        even.add_state(),
        Solve("solve"),
        {"_ain": "A[0:i, 0:i]", "_bin": "A[i, 0:i]"},
        {"_bout": "X[0:i, i]"},
        implementation,
    )
    a, expected = spd(7), np.full((7, 7), 7.0)
    for i in (2, 4, 6):
        expected[:i, i] = la.solve(a[:i, :i], a[i, :i])
    assert_close(apply(lg.compile(sdfg), a), expected)


@pytest.mark.parametrize("implementation", BACK_ENDS)
@pytest.mark.parametrize("size", [3, 50])
def test_memlets_that_overlap(size, implementation):
    first, shifted = f"A[0:20, 0:{size}, 0:{size}]", f"A[1:21, 1:{size + 1}, 0:{size}]"
    steps = [
        (Inv("inv"), {"_ain": first}, {"_aout": shifted}, la.inv),
        (Inv("inv", use_getri=False), {"_ain": first}, {"_aout": first}, la.inv),
        (Transpose("t"), {"_inp": first}, {"_out": first}, lambda a: a.mT.copy()),
        (MatMul("square"), {"_a": first, "_b": first}, {"_c": first}, lambda a: a @ a),
        (Solve("solve"), {"_ain": first, "_bin": first}, {"_bout": first}, lambda a: la.solve(a, a)),
        (Cholesky("cholesky"), {"_a": first}, {"_b": shifted}, la.cholesky),
    ]
    for node, reads, writes, reference in steps:
        a = dense(21, size + 1, size)
        a[:20, :size] = spd(20, size) if isinstance(node, Cholesky) else regular(20, size)
        expected = a.copy()
        expected[np.s_[1:, 1:] if shifted in writes.values() else np.s_[:20, :size]] = reference(a[:20, :size])
        lg.compile(one_node(node, reads, writes, implementation, A=a.shape))(A=a)
        assert_close(a, expected, node.describe())


@kernels
def test_lapacks_routines_in_place(size, implementation):
    sdfg = new_graph(["p"], A=(size, size), p=((size,), "int32"))
    first = sdfg.add_state()
    wire(first, Getrf("lu"), {"_xin": "A"}, {"_xout": "A", "_ipiv": "p"}, implementation)
    wire(sdfg.add_state_after(first), Getri("inv"), {"_xin": "A", "_ipiv": "p"}, {"_xout": "A"}, implementation)
    a = regular(4)
    lg.compile(sdfg)(A=a)
    assert_close(a, la.inv(regular(4)))


def test_overlap_through_a_view():
    sdfg = new_graph(A=(900,))
    sdfg.add_view("V", (30, 30), dace.float64)
    sdfg.add_view("W", (30, 30), dace.float64)
    state, node = sdfg.add_state(), Transpose("t")
    source, target = state.add_access("V"), state.add_access("W")
    state.add_edge(state.add_read("A"), None, source, "views", dace.Memlet("A"))
    state.add_edge(source, None, node, "_inp", dace.Memlet("V"))
    state.add_edge(node, "_out", target, None, dace.Memlet("W"))
    state.add_edge(target, "views", state.add_write("A"), None, dace.Memlet("A"))
    a = dense(900)
    lg.compile(sdfg)(A=a)
    assert_close(a, dense(900).reshape(30, 30).T.ravel())


@pytest.mark.parametrize("size", [3, n])
def test_write_conflicts_are_resolved_across_a_map(size):
    sdfg = new_graph(A=(b, size, size), X=(size, 2 * size))
    state, matrix = sdfg.add_state(), f"A[i, 0:{size}, 0:{size}]"
    total = dace.Memlet(f"X[0:{size}, 1:{2 * size}:2]", wcr="lambda x, y: x + y")
    wire(state, MatMul("mm"), {"_a": matrix, "_b": matrix}, {"_c": total}, scope=state.add_map("m", {"i": "0:b"}))
    a, x, expected = np.round(dense(50_000, 3, 3)), np.ones((3, 6)), np.ones((3, 6))
    expected[:, 1::2] += (a @ a).sum(0)
    lg.compile(sdfg)(A=a, X=x)
    assert_close(x, expected)


@pytest.mark.parametrize("size", [3, 30])
def test_a_product_adds_to_its_output(size):
    scale = dace.symbol("scale", dace.float64)
    sdfg = one_node(
        MatMul("mm", alpha=scale, beta=-1), {"_a": "A", "_b": "X"}, {"_c": "X"}, A=(size, size), X=(size, size)
    )
    sdfg.add_symbol("scale", dace.float64)
    a = dense(size, size)
    assert_close(apply(lg.compile(sdfg), a, scale=0.5), 0.5 * a @ np.full_like(a, 7) - 7)


def test_scalars_and_constants_as_operands():
    sdfg = new_graph(X=(1,))
    sdfg.add_scalar("s", dace.float64)
    sdfg.add_scalar("total", dace.float64, transient=True)
    sdfg.add_array("C", (3,), dace.float64, transient=True)
    sdfg.add_constant("C", np.array([1.0, 2, 4]))
    first = sdfg.add_state()
    wire(first, Reduce("sum", "lambda a, b: a + b"), {"_in": "C"}, {"_out": "total"})
    wire(sdfg.add_state_after(first), MatMul("mm"), {"_a": "s", "_b": "total"}, {"_c": "X"})
    x = np.zeros(1)
    lg.compile(sdfg)(s=3.0, X=x)
    assert x[0] == 21


def test_sizes_that_are_equal_only_after_rounding():
    half = dace.symbolic.pystr_to_symbolic("(n + 1) // 2")
    sdfg = one_node(Inv("inv"), {"_ain": "A[0:n:2, 0:n:2]"}, {"_aout": "X"}, A=(n, n), X=(half, half))
    program = lg.compile(sdfg)
    for size in (5, 6):
        x = np.zeros((3, 3))
        program(A=spd(size), X=x)
        assert_close(x, la.inv(spd(size)[::2, ::2]))


@pytest.mark.parametrize("size", [3, 40])
def test_specialised_symbols_are_fixed_sizes(size):
    sdfg = unary(Inv("inv"), (b, n, n))
    sdfg.specialize({"n": size})
    assert_close(apply(lg.compile(sdfg), regular(5, size), n=size), la.inv(regular(5, size)))
    assert ("lg::small::" in lg.expand(sdfg).generate_code()[0].clean_code) == (size == 3)
    with pytest.raises(ValueError, match="n is specialised"):
        apply(lg.compile(sdfg), regular(5, size), n=2)


def test_an_array_of_streams():
    """Odd and even numbers each have a stream, negative ones are dropped, and the odd ones come out first."""
    sdfg = new_graph(A=((6,), "int64"), X=((4,), "int64"))
    sdfg.add_stream("S", dace.int64, shape=(2,), transient=True)
    first, in_order = sdfg.add_state(), dace.ScheduleType.Sequential
    reads, writes = {"v": dace.Memlet("A[i]")}, {"s": dace.Memlet("S[i % 2]", dynamic=True)}
    first.add_mapped_tasklet("deal", {"i": "0:6"}, reads, "if v >= 0: s = v", writes, in_order, external_edges=True)
    second = sdfg.add_state_after(first)
    reads, writes = {"s": dace.Memlet("S[1 - i // 2]")}, {"x": dace.Memlet("X[i]")}
    second.add_mapped_tasklet("take", {"i": "0:4"}, reads, "x = s * s", writes, in_order, external_edges=True)
    x = np.zeros(4, np.int64)
    lg.compile(sdfg)(A=np.array([0, 1, -2, -3, 4, 5]), X=x)
    assert list(x) == [1, 25, 0, 16]

    second.add_nedge(second.add_read("S"), second.add_write("A"), dace.Memlet("S[0]"))
    with pytest.raises(lg.GraphError, match="S is an array of streams"):
        lg.compile(sdfg)


@pytest.mark.parametrize("implementation", BACK_ENDS)
@pytest.mark.parametrize("target", ["X[0:3, 0:3, 1]", "B[0:3, 0:3, 1]"])
def test_an_index_into_the_last_axis_gives_a_matrix(target, implementation):
    """It would also fit as a batch of columns."""
    a, y = regular(3), dense(3, 3, 2)
    for node, reads, expected in [
        (Solve("s"), {"_ain": "A", "_bin": "B[0:3, 0:3, 1]"}, la.solve(a, y[..., 1])),
        (MatMul("m"), {"_a": "A", "_b": "B[0:3, 0:3, 1]"}, a @ y[..., 1]),
    ]:
        arrays = {"A": a, "B": y.copy(), "X": np.zeros_like(y)}
        shapes = {name: array.shape for name, array in arrays.items()}
        lg.compile(one_node(node, reads, {node.outputs[0]: target}, implementation, **shapes))(**arrays)
        assert_close(arrays[target[0]][..., 1], expected)


def test_an_arrays_own_dimension_of_size_one_stays():
    a, y, x = regular(3), dense(3, 3, 1), np.zeros((3, 3, 1))
    sdfg = one_node(Solve("s"), {"_ain": "A", "_bin": "B"}, {"_bout": "X"}, A=a.shape, B=y.shape, X=y.shape)
    lg.compile(sdfg)(A=a, B=y, X=x)
    assert_close(x, la.solve(a, y))


@pytest.mark.parametrize("implementation", BACK_ENDS)
def test_factors_of_a_product(implementation):
    z = dace.symbol("z", dace.complex64)
    for alpha, value in [(1 / (n - 1), 1 / 29), (n / 4, 7.5), (2 * z, 1j), (0, 0)]:
        sdfg = one_node(
            MatMul("m", alpha=alpha),
            {"_a": "A", "_b": "A"},
            {"_c": "X"},
            implementation,
            A=((n, n), "complex128"),
            X=((n, n), "complex128"),
        )
        sdfg.add_symbol("z", z.dtype)
        a = dense(30, 30, dtype="complex128")
        a[3, 4] = np.nan
        assert_close(apply(lg.compile(sdfg), a, z=0.5j), value * (a @ a))
