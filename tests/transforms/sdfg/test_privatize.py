"""The threads of a map never share its temporaries."""

import re

import dace
import numpy as np
import pytest
from helpers import assert_close, b, dense, new_graph, regular
from temporaries import inverses_of_squares

import lingraph as lg
from lingraph.library_nodes import Inv, MatMul

Lifetime = dace.AllocationLifetime


def add_inverse_of_square(state, source, temporary, target):
    """for i in map: temporary = source[i] @ source[i]; target[i] = inv(temporary)"""
    entry, leave = state.add_map("each", {"i": "0:b"})
    product, inverse, between = MatMul("square"), Inv("inv"), state.add_access(temporary)
    side = state.sdfg.arrays[temporary].shape[0]
    for connector in ("_a", "_b"):
        memlet = dace.Memlet(f"{source}[i, 0:{side}, 0:{side}]")
        state.add_memlet_path(state.add_read(source), entry, product, dst_conn=connector, memlet=memlet)
    state.add_edge(product, "_c", between, None, dace.Memlet(temporary))
    state.add_edge(between, None, inverse, "_ain", dace.Memlet(temporary))
    memlet = dace.Memlet(f"{target}[i, 0:{side}, 0:{side}]")
    state.add_memlet_path(inverse, leave, state.add_write(target), src_conn="_aout", memlet=memlet)


def add_step(state, source, target, code="y = x"):
    """A map with one tasklet. An access node for T stands inside it."""
    entry, leave = state.add_map("each", {"i": "0:b"})
    tasklet, reads, writes = state.add_tasklet("step", {"x"}, {"y"}, code), dace.Memlet(source), dace.Memlet(target)
    read, write = state.add_read(reads.data), state.add_write(writes.data)
    if reads.data == "T":
        state.add_nedge(entry, read, dace.Memlet())
    state.add_memlet_path(read, *[entry] * (reads.data != "T"), tasklet, dst_conn="x", memlet=reads)
    state.add_memlet_path(tasklet, *[leave] * (writes.data != "T"), write, src_conn="y", memlet=writes)
    if writes.data == "T":
        state.add_nedge(write, leave, dace.Memlet())


def test_a_temporary_that_dace_would_allocate_outside_its_maps():
    """It is in two maps of one state or of two, or outlives its one map, or is used at the top level too."""
    cases = {"T": (3, 2), "U": (5, 2), "V": (3, 1), "W": (3, 1)}
    arrays = {name: (side, side) for name, (side, _) in cases.items()}
    for name, (side, maps) in cases.items():
        arrays |= {f"{kind}{name}{number}": (b, side, side) for kind in "AX" for number in range(maps)}
    sdfg = new_graph(cases, first=(3, 3), **arrays)
    sdfg.arrays["V"].lifetime = Lifetime.SDFG
    states = [before := sdfg.add_state(), middle := sdfg.add_state_after(before), sdfg.add_state_after(middle)]
    before.add_nedge(before.add_read("AW0"), kept := before.add_access("W"), dace.Memlet("AW0[0, 0:3, 0:3]"))
    before.add_nedge(kept, before.add_write("first"), dace.Memlet("W"))
    uses = [(name, number) for name, (_, maps) in cases.items() for number in range(maps)]
    for name, number in uses:
        add_inverse_of_square(states[1 + number * (name == "U")], f"A{name}{number}", name, f"X{name}{number}")

    given = {f"A{name}{number}": regular(2000, cases[name][0]) + number / 9 for name, number in uses}
    results = {f"X{name[1:]}": np.zeros_like(a) for name, a in given.items()}
    lg.compile(sdfg, optimize=False)(first=(first := np.zeros((3, 3))), **given, **results)
    for name, a in given.items():
        assert_close(results[f"X{name[1:]}"], np.linalg.inv(a @ a), name)
    assert_close(first, given["AW0"][0])
    # Threads need not collide in a run, so also see that each parallel loop declares its own.
    loops = lg.source(sdfg, optimize=False).split("#pragma omp parallel for")[1:]
    assert sum(bool(re.match(r"[^{]*\{\s*double [TUVW]\w*\[", loop)) for loop in loops) == len(uses)


def test_a_scalar_between_the_tasklets_of_two_maps():
    sdfg = new_graph(A=(b,), X=(b,), Y=(b,))
    sdfg.add_scalar("t", dace.float64, transient=True)
    state = sdfg.add_state()
    for target, factor in (("X", 2), ("Y", 3)):
        entry, leave = state.add_map("each", {"i": "0:b"})
        first, second = (state.add_tasklet("scale", {"x"}, {"y"}, f"y = {factor} * x") for _ in range(2))
        state.add_memlet_path(state.add_read("A"), entry, first, dst_conn="x", memlet=dace.Memlet("A[i]"))
        state.add_edge(first, "y", between := state.add_access("t"), None, dace.Memlet("t"))
        state.add_edge(between, None, second, "x", dace.Memlet("t"))
        state.add_memlet_path(second, leave, state.add_write(target), src_conn="y", memlet=dace.Memlet(f"{target}[i]"))
    a, (x, y) = dense(100_000), np.zeros((2, 100_000))
    lg.compile(sdfg, optimize=False)(A=a, X=x, Y=y)
    assert_close([x, y], [4 * a, 9 * a])


def test_inner_maps_share_a_temporary_within_an_outer_maps_iteration():
    @dace.program
    def reversed_rows(A: dace.float64[b, 6], X: dace.float64[b, 6], Y: dace.float64[b, 6]):
        for i in dace.map[0:b]:
            row = np.empty(6, np.float64)
            for j in dace.map[0:6]:
                row[j] = 2 * A[i, j]
            for j in dace.map[0:6]:
                X[i, j] = row[5 - j]
            Y[i] = row

    a, (x, y) = dense(500, 6), np.zeros((2, 500, 6))
    lg.compile(reversed_rows, optimize=False)(a, x, y)
    assert_close([x, y], [2 * a[:, ::-1], 2 * a])


def test_a_temporary_that_passes_values_between_maps_stays_shared():
    sdfg = new_graph(["T"], A=(8,), T=(8,), X=(8,))
    add_step(first := sdfg.add_state(), "A[i]", "T[i]", "y = 2 * x")
    add_step(sdfg.add_state_after(first), "T[b - 1 - i]", "X[i]")
    sdfg.add_symbol("b", dace.int64)
    lg.compile(sdfg, optimize=False)(A=dense(8), X=(x := np.zeros(8)), b=8)
    assert_close(x, 2 * dense(8)[::-1])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_temporary_that_is_both_scratch_and_shared_is_refused(target):
    sdfg = new_graph(["T"], A=(b,), T=(2,), X=(b,))
    add_step(first := sdfg.add_state(), "A[i]", "T[0]")
    add_step(sdfg.add_state_after(first), "T[0]", "X[i]")
    with pytest.raises(lg.GraphError, match="map 'each' all write the same elements of T"):
        lg.source(sdfg, target)


def test_a_python_programs_temporary_in_a_map():
    a, x = regular(200, 5), np.zeros((200, 5, 5))
    lg.compile(inverses_of_squares)(a, x)
    assert_close(x, np.linalg.inv(a @ a))
