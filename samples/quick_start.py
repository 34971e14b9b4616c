"""Builds a graph with one Solve node by hand, compiles it, and times it beside NumPy."""

import timeit

import dace
import numpy as np

import lingraph as lg
from lingraph.library_nodes import Solve

batch = dace.symbol("batch", dace.int64)
sdfg = dace.SDFG("many_systems")
sdfg.add_array("A", (batch, 4, 4), dace.float64)
sdfg.add_array("B", (batch, 4, 1), dace.float64)
sdfg.add_array("X", (batch, 4, 1), dace.float64)

state, solve = sdfg.add_state(), Solve("solve")
state.add_edge(state.add_read("A"), None, solve, "_ain", dace.Memlet("A"))
state.add_edge(state.add_read("B"), None, solve, "_bin", dace.Memlet("B"))
state.add_edge(solve, "_bout", state.add_write("X"), None, dace.Memlet("X"))

program = lg.compile(sdfg)

rng = np.random.default_rng(0)
a, b = rng.standard_normal((100_000, 4, 4)), rng.standard_normal((100_000, 4, 1))
x = np.empty_like(b)
program(A=a, B=b, X=x)

np.testing.assert_allclose(a @ x, b, atol=1e-8)
print(f"solved {len(a)} systems; the largest residual is {abs(a @ x - b).max():.1e}")

ours, theirs = (
    min(timeit.repeat(f, number=1)) for f in (lambda: program(A=a, B=b, X=x), lambda: np.linalg.solve(a, b))
)
print(f"lingraph {ours * 1e3:.2f} ms, NumPy {theirs * 1e3:.2f} ms: {theirs / ours:.0f} times as fast")
