"""Test matrices, and short ways to build graphs."""

import os

import dace
import numpy as np
import pytest

b, k, n = (dace.symbol(name, dace.int64) for name in "bkn")
INEXACT = ["float32", "float64", "complex64", "complex128"]
ON_GPU = os.environ.get("LINGRAPH_TESTS_GPU", "")
LIBRARY = "cuSolverDn" if ON_GPU else "OpenBLAS"
BACK_ENDS = ["pure", LIBRARY]


def dense(*shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind in "iub":
        return rng.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape).astype(dtype)
    a = rng.standard_normal(shape)
    return np.asarray(a + 1j * rng.standard_normal(shape) if kind == "c" else a).astype(dtype)


def dominant(*shape, dtype="float64"):
    """Square matrices whose triangles are well conditioned too."""
    size = shape[-1]
    return dense(*shape, size, dtype=dtype) / (4 * max(size, 1) ** 0.5) + 2 * np.eye(size, dtype=dtype)


def regular(*shape, dtype="float64"):
    """Well conditioned, and in need of pivoting."""
    order = np.random.default_rng(shape).random(shape).argsort(-1)
    return np.take_along_axis(dominant(*shape, dtype=dtype), order[..., None], -2)


def spd(*shape, dtype="float64"):
    a = regular(*shape, dtype=dtype)
    return a @ a.conj().mT


def assert_close(got, expected, note=""):
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, note
    if got.dtype.kind in "iub":
        np.testing.assert_array_equal(got, expected, err_msg=note)
    else:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(got, expected, rtol=0, atol=200 * np.finfo(got.dtype).eps * scale, err_msg=note)


def new_graph(transients=(), **arrays):
    """Each array is a shape, or a shape and a dtype."""
    sdfg = dace.SDFG("test")
    for name, spec in arrays.items():
        shape, dtype = spec if isinstance(spec[-1], str) else (spec, "float64")
        sdfg.add_array(name, shape, dace.dtype_to_typeclass(np.dtype(dtype).type), transient=name in transients)
    return sdfg


def wire(state, node, reads, writes, implementation=None, scope=None):
    """`reads` and `writes` map connectors to memlets, and `scope` is a map's entry and exit."""
    node.implementation = implementation or node.implementation
    entry, leave = ([end] for end in scope) if scope else ([], [])
    state.add_node(node)
    for connector, memlet in reads.items():
        memlet = dace.Memlet(memlet) if isinstance(memlet, str) else memlet  # noqa: PLW2901
        if scope:
            state.add_memlet_path(state.add_read(memlet.data), *entry, node, dst_conn=connector, memlet=memlet)
        else:
            state.add_edge(state.add_read(memlet.data), None, node, connector, memlet)
    for connector, memlet in writes.items():
        memlet = dace.Memlet(memlet) if isinstance(memlet, str) else memlet  # noqa: PLW2901
        if scope:
            state.add_memlet_path(node, *leave, state.add_write(memlet.data), src_conn=connector, memlet=memlet)
        else:
            state.add_edge(node, connector, state.add_write(memlet.data), None, memlet)


def one_node(node, reads, writes, implementation=None, transients=(), **arrays):
    sdfg = new_graph(transients, **arrays)
    wire(sdfg.add_state(), node, reads, writes, implementation)
    return sdfg


def unary(node, shape, implementation=None, dtype="float64"):
    """A node with one input, A, and one output of the same shape, X."""
    (source,), (target,) = node.in_connectors, node.out_connectors
    return one_node(node, {source: "A"}, {target: "X"}, implementation, A=(shape, dtype), X=(shape, dtype))


def apply(program, a, **more):
    x = np.full(np.shape(a), 7, np.asarray(a).dtype)
    program(A=a, X=x, **more)
    return x


def thorough(*values):
    """A variation that `make test` leaves to `make test-thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)
