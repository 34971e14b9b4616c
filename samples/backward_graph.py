"""The backward graph of a reduction that is built by hand, drawn as text and with Graphviz.

Given a folder, it also saves the graph there, as an SDFG and as DOT (`dot -Tsvg -O backward.dot` renders that).
"""

import sys
from pathlib import Path

import dace
import graphviz
import numpy as np

import lingraph as lg


def row_maxima():
    sdfg, (m, n) = dace.SDFG("row_maxima"), (dace.symbol(name, dace.int64) for name in "mn")
    sdfg.add_array("A", (m, n), dace.float64)
    sdfg.add_array("top", (m,), dace.float64)
    state, node = sdfg.add_state(), lg.library_nodes.Reduce("max", "lambda a, b: max(a, b)", [1])
    state.add_edge(state.add_read("A"), None, node, "_in", dace.Memlet("A"))
    state.add_edge(node, "_out", state.add_write("top"), None, dace.Memlet("top"))
    return sdfg


def steps(sdfg):
    """For each node, the arrays that it reads, what it does, and the arrays that it writes."""
    for node, state in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.LibraryNode):
            reads, writes = (
                [(dace.sdfg.utils.get_last_view_node(state, end) or end).data for end in ends]
                for ends in (state.predecessors(node), state.successors(node))
            )
            functions = dict.fromkeys(line.function for line in getattr(node, "lines", ()))
            yield reads, f"{type(node).__name__} {' '.join([getattr(node, 'kind', ''), *functions]).strip()}", writes


def drawing(sdfg):
    picture, latest = graphviz.Digraph(), {}

    def array(name, key):
        picture.node(key, graphviz.escape(name))
        latest[name] = key
        return key

    for number, (reads, label, writes) in enumerate(steps(sdfg)):
        picture.node(step := f"step{number}", graphviz.escape(label), shape="box")
        picture.edges((latest.get(name) or array(name, f"input{len(latest)}"), step) for name in reads)
        picture.edges((step, array(name, f"{step}_{i}")) for i, name in enumerate(writes))
    return picture


if __name__ == "__main__":
    backward = lg.backward(row_maxima(), outputs=["top"], inputs=["A"])
    for reads, label, writes in steps(backward):
        print(f"{', '.join(reads)} ──▶ [{label}] ──▶ {', '.join(writes)}")
    picture = drawing(backward)
    for folder in map(Path, sys.argv[1:2]):
        backward.save(str(folder / "backward.sdfg"))
        picture.save(folder / "backward.dot")

    a, top, gradient = np.array([[7.0, 1, 7], [2, 5, 3]]), np.empty(2), np.empty((2, 3))
    lg.compile(backward)(A=a, top=top, grad_top=np.array([1.0, 10]), grad_A=gradient)
    np.testing.assert_array_equal(gradient, [[0.5, 0, 0.5], [0, 10, 0]])
    print(f"\nTies share the gradient:\n{gradient}")
