"""Builds SDFGs for the tests of lifting, and looks at what becomes of them."""

import copy
import random

import dace
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion
from helpers import n, new_graph, wire

from lingraph.library_nodes import MatMul, Reduce, Solve, Transpose
from lingraph.transforms.options import Options
from lingraph.transforms.sdfg.adopt import adopt
from lingraph.transforms.sdfg.expand import library_nodes
from lingraph.transforms.sdfg.optimize import optimize

MATRICES = "ABCTU"


def optimized(sdfg, always=False):
    sdfg = copy.deepcopy(sdfg)
    for node, state in library_nodes(sdfg):
        adopt(node, state)
    optimize(sdfg, Options(), always)
    sdfg.validate()
    return sdfg


def kinds(sdfg):
    wanted = dace.nodes.LibraryNode | dace.nodes.Tasklet
    return sorted(type(node).__name__ for node, _ in sdfg.all_nodes_recursive() if isinstance(node, wanted))


def add_map(state, code, target, wcr=None, ranges=None, **sources):
    reads = {name: dace.Memlet(memlet) for name, memlet in sources.items()}
    writes = {"out": dace.Memlet(target, wcr=wcr)}
    state.add_mapped_tasklet(
        "m", ranges or {"i": "0:n", "j": "0:n"}, reads, f"out = {code}", writes, external_edges=True
    )


def add_step(rng, region, depth):
    """Appends a random block that keeps every array's values near 1. M is well conditioned, and never written."""
    x, y, z = rng.sample(MATRICES, 3)
    choice = rng.randrange(10 if depth > 1 else 13)
    last = region.sink_nodes()[0]
    if choice >= 10:
        name = f"k{region.sdfg.cfg_list.__len__()}_{rng.randrange(10**6)}"
        if choice == 12:
            block, body = ConditionalBlock(name), ControlFlowRegion(f"{name}_body")
            region.add_node(block)
            block.add_branch(dace.properties.CodeBlock("s[0] > 0.3"), body)
        else:
            block = body = LoopRegion(name, f"{name} < n", name, f"{name} = 0", f"{name} = {name} + 1")
            region.add_node(block)
        region.add_edge(last, block, dace.InterstateEdge())
        state = body.add_state(is_start_block=True)
        if choice == 11:
            add_map(
                state,
                f"tanh(p + {name}) * q",
                f"{z}[{name}, j]",
                ranges={"j": "0:n"},
                p=f"{x}[j, n - 1 - {name}]",
                q=f"{y}[0 + j, j]",
            )
        for _ in range(0 if choice == 11 else 2):
            add_step(rng, body, depth + 1)
        return
    state = region.add_state_after(last)
    match choice:
        case 0:
            add_map(state, "tanh(p * q - 0.1 * i)", f"{z}[i, j]", p=f"{x}[i, j]", q=f"{y}[j, i]")
        case 1:
            add_map(state, "p / 2 if p > q else -q / (1 + n)", f"{x}[i, j]", p=f"{x}[i, j]", q="v[j]")
        case 2:
            add_map(state, "sin(p) / (n * n)", "v[j]", "lambda a, b: a + b", p=f"{x}[i, j]")
        case 3:
            add_map(state, "cos(p)", f"{z}[i, j - 1]", ranges={"i": "0:n:2", "j": "1:n"}, p=f"{x}[n - 1 - i, j]")
        case 4:
            wire(state, Solve("solve"), {"_ain": "M", "_bin": x}, {"_bout": rng.choice([x, z])})
        case 5:
            wire(
                state,
                MatMul("product", alpha=0.01, transA=True),
                {"_a": f"{x}[0:n, 1:n]", "_b": y},
                {"_c": f"{rng.choice([y, z])}[0:n - 1, 0:n]"},
            )
        case 6:
            wire(state, Transpose("flip"), {"_inp": x}, {"_out": rng.choice([x, z])})
        case 7:
            state.add_nedge(state.add_read(x), state.add_write(z), dace.Memlet(f"{x}[1:n, 0:n] -> [0:n - 1, 0:n]"))
        case 8:
            wire(state, Reduce("sum", "lambda a, b: a + b", None, 0), {"_in": "v"}, {"_out": "s"})
        case 9:
            inner = new_graph(P=(n, n), Q=(n, n))
            add_map(inner.add_state(), "p * 0.5 + 0.1", "Q[i, j]", p="P[j, i]")
            nested = state.add_nested_sdfg(inner, {"P": None}, {"Q": None})
            state.add_edge(state.add_read(x), None, nested, "P", dace.Memlet(x))
            state.add_edge(nested, "Q", state.add_write(z), None, dace.Memlet(z))


def random_graph(seed):
    rng = random.Random(seed)
    sdfg = new_graph("TU", **dict.fromkeys(MATRICES + "M", (n, n)), v=(n,), s=(1,))
    state = sdfg.add_state()
    for name in "TU":
        add_map(state, "p + 1", f"{name}[i, j]", p="M[i, j]")
    for _ in range(7):
        add_step(rng, sdfg, 0)
    if seed % 2:
        sdfg.specialize({"n": 4})
    return sdfg
