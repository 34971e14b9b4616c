"""A graph with several states and a loop: factorise in float32, then refine the solution in float64."""

import dace
import numpy as np
from dace.sdfg.state import LoopRegion

import lingraph as lg
from lingraph.library_nodes import Getrf, Getrs, MatMul, Reduce

n = dace.symbol("n", dace.int64)


def add_node(state: dace.SDFGState, node: dace.nodes.Node, reads: dict[str, str], writes: dict[str, str]) -> None:
    for connector, name in reads.items():
        state.add_edge(state.add_read(name), None, node, connector, dace.Memlet(name))
    for connector, name in writes.items():
        state.add_edge(node, connector, state.add_write(name), None, dace.Memlet(name))


def add_map(state: dace.SDFGState, indices: str, code: str, target: str, **sources: str) -> None:
    """`code` sets `out` from the named sources, for each element."""
    at = f"[{', '.join(indices)}]"
    reads = {connector: dace.Memlet(name + at) for connector, name in sources.items()}
    state.add_mapped_tasklet(
        target, dict.fromkeys(indices, "0:n"), reads, code, {"out": dace.Memlet(target + at)}, external_edges=True
    )


def refinement() -> dace.SDFG:
    sdfg = dace.SDFG("refinement")
    for name, shape in {"A": (n, n), "b": (n,), "x": (n,), "error": (1,)}.items():
        sdfg.add_array(name, shape, dace.float64)
    sdfg.add_transient("LU", (n, n), dace.float32)
    sdfg.add_transient("pivots", (n,), dace.int32)
    sdfg.add_transient("residual", (n,), dace.float64)
    sdfg.add_transient("step", (n,), dace.float32)
    sdfg.add_symbol("tolerance", dace.float64)

    start = sdfg.add_state("start")
    add_map(start, "ij", "out = a", "LU", a="A")
    add_map(start, "i", "out = 0", "x")
    add_map(start, "i", "out = r", "step", r="b")
    factorise = sdfg.add_state_after(start, "factorise")
    add_node(factorise, Getrf("factorise"), {"_xin": "LU"}, {"_xout": "LU", "_ipiv": "pivots"})

    loop = LoopRegion("refine", "sweeps < 20 and error[0] > tolerance", inverted=True)  # tested after the body
    sdfg.add_node(loop)
    sdfg.add_edge(factorise, loop, dace.InterstateEdge(assignments={"sweeps": "0"}))
    state = loop.add_state("correct")
    add_node(state, Getrs("correct"), {"_a": "LU", "_ipiv": "pivots", "_rhs_in": "step"}, {"_rhs_out": "step"})
    state = loop.add_state_after(state, "update")
    add_map(state, "i", "out = old + change", "x", old="x", change="step")
    state = loop.add_state_after(state, "residual")
    add_node(state, MatMul("residual", alpha=-1, beta=1), {"_a": "A", "_b": "x", "_cin": "b"}, {"_c": "residual"})
    state = loop.add_state_after(state, "measure", assignments={"sweeps": "sweeps + 1"})
    add_node(
        state, Reduce("largest", "lambda a, r: max(a, abs(r))", identity=0), {"_in": "residual"}, {"_out": "error"}
    )
    add_map(state, "i", "out = r", "step", r="residual")
    return sdfg


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((1000, 1000)), rng.standard_normal(1000)
    program, x, error = lg.compile(refinement()), np.empty_like(b), np.empty(1)
    for tolerance in (1.0, 1e-11):
        program(A=a, b=b, x=x, error=error, tolerance=tolerance)
        print(f"tolerance {tolerance:.0e}: the largest residual is {error[0]:.1e}")
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-9)
