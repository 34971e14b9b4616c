"""Replaces DaCe's own linear algebra nodes by lingraph's, keeping what they were meant to do."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dace
import numpy as np
from dace.libraries import blas, lapack, linalg, standard

from lingraph import library_nodes as ours
from lingraph.core.errors import GraphError, ShapeError
from lingraph.core.operation import Operation
from lingraph.core.sizes import same_size
from lingraph.library_nodes.expansion import IMPLEMENTATIONS
from lingraph.library_nodes.lowering.wiring import containers

GPU_IMPLEMENTATIONS = ("cu", "CUDA", "GPU")


class Adopted(NamedTuple):
    """lingraph's node, and its names for those of the original's connectors that differ."""

    node: Operation
    inputs: Mapping[str, str] = {}
    outputs: Mapping[str, str] = {}


def adopt(node: dace.nodes.LibraryNode, state: dace.SDFGState) -> dace.nodes.LibraryNode:
    """Puts lingraph's equivalent in the place of `node`, if it has one, and returns what stands there."""
    rule = RULES.get(type(node))
    new = rule(node, state) if rule else None
    if new is None:
        return node
    new.node.implementation = _implementation(node)
    new.node.debuginfo, new.node.instrument = node.debuginfo, node.instrument

    state.add_node(new.node)
    for edge in state.in_edges(node):
        state.add_edge(edge.src, edge.src_conn, new.node, new.inputs.get(edge.dst_conn, edge.dst_conn), edge.data)
    for edge in state.out_edges(node):
        state.add_edge(new.node, new.outputs.get(edge.src_conn, edge.src_conn), edge.dst, edge.dst_conn, edge.data)
    try:
        new.node.validate(state.sdfg, state)
    except GraphError as error:
        # DaCe's products, copies and sums also take dtypes that ours don't, such as float16.
        if isinstance(error, ShapeError) or not isinstance(new.node, ours.MatMul | ours.Transpose | ours.Reduce):
            raise
        state.remove_node(new.node)
        return node
    state.remove_node(node)
    if node.implementation == "cuSolverDn" and isinstance(node, lapack.Getrf | lapack.Getrs | lapack.Potrf):
        _read_column_major(new.node, state)
    return new.node


def _implementation(node: dace.nodes.LibraryNode) -> str | None:
    name = node.implementation or ""
    if name.startswith("roc"):
        raise GraphError(
            f"{type(node).__name__} {node.name!r} asks for {name}, and lingraph runs only on NVIDIA's GPUs"
        )
    return name if name in IMPLEMENTATIONS else "cuBLAS" if name.startswith(GPU_IMPLEMENTATIONS) else None


def _read_column_major(node: Operation, state: dace.SDFGState) -> None:
    """With cuSolverDn, DaCe's LAPACK nodes work on the transposes of the matrices that their memlets name."""
    for name, window in node.windows(state).items():
        if len(window.shape) < 2:
            continue
        if not same_size(*window.shape):
            raise GraphError(
                f"{node.describe()}: with cuSolverDn, DaCe's node reads {name} column-major, which fits only a square "
                "matrix or a vector; use lingraph's node, which reads it as it is indexed"
            )
        edge, is_input = window.edge, name in node.inputs
        given = state.sdfg.arrays[edge.data.data]
        array, _ = state.sdfg.add_transient("transposed", window.shape, given.dtype, given.storage, find_new_name=True)
        access, turn = state.add_access(array), ours.Transpose("column_major")
        inner, outer = (state.sdfg.make_array_memlet(array) for _ in range(2))
        state.remove_edge(edge)
        if is_input:
            state.add_edge(edge.src, edge.src_conn, turn, "_inp", edge.data)
            state.add_edge(turn, "_out", access, None, outer)
            state.add_edge(access, None, node, name, inner)
        else:
            state.add_edge(node, name, access, None, inner)
            state.add_edge(access, None, turn, "_inp", outer)
            state.add_edge(turn, "_out", edge.dst, edge.dst_conn, edge.data)


def _unbatched(node: Operation) -> Adopted:
    """Adopts a node without batch dimensions: DaCe's drops those of extent 1, so none of them may become a batch."""
    node.squeeze = True
    return Adopted(node)


def _memlet(state: dace.SDFGState, node: Any, connector: str) -> dace.Memlet | None:
    return next((edge.data for edge in state.in_edges_by_connector(node, connector)), None)


def _has_wcr(state: dace.SDFGState, node: Any) -> bool:
    return any(edge.data.wcr for edge in state.out_edges(node))


def _product(node: Any, state: dace.SDFGState) -> Adopted | None:
    addend = _memlet(state, node, "_c") or _memlet(state, node, "_cin")
    if getattr(node, "accumulator_type", None):
        return None
    beta = 0 if _has_wcr(state, node) and not addend else node.beta
    return Adopted(ours.MatMul(node.name, None, node.alpha, beta, node.transA, node.transB), {"_c": "_cin"})


def _covers(state: dace.SDFGState, node: Any, connector: str, *lengths: Any) -> bool:
    """Whether the lengths that a node was given, if any, are those of its memlet."""
    if all(length is None for length in lengths):
        return True
    memlet = _memlet(state, node, connector)
    return memlet is not None and None not in lengths and same_size(math.prod(lengths), memlet.subset.num_elements())


def _gemv(node: Any, state: dace.SDFGState) -> Adopted | None:
    if not _covers(state, node, "_A", node.m, node.n):
        return None
    new = ours.MatMul(node.name, alpha=node.alpha, beta=node.beta, transA=node.transA)
    return Adopted(new, {"_A": "_a", "_x": "_b", "_y": "_cin"}, {"_y": "_c"})


def _dot(node: Any, state: dace.SDFGState) -> Adopted | None:
    if node.accumulator_type or not _covers(state, node, "_x", node.n):
        return None
    return Adopted(ours.MatMul(node.name, conjA=node.conjugate), {"_x": "_a", "_y": "_b"}, {"_result": "_c"})


def _tensor_transpose(node: Any, state: dace.SDFGState) -> Adopted | None:
    if node.alpha != 1 or node.beta != 0:
        return None
    return Adopted(ours.Transpose(node.name, axes=node.axes), {"_inp_tensor": "_inp"}, {"_out_tensor": "_out"})


def _reduce(node: Any, state: dace.SDFGState) -> Adopted | None:
    edges = [edge for edge in state.out_edges(node) if not edge.data.is_empty()]
    if len(edges) != 1:
        return None
    identity = None if node.identity == "None" else node.identity
    new = ours.Reduce(node.name, node.wcr, node.axes, identity)
    # Without an identity, DaCe's node starts from what the output holds.
    new.accumulate = identity is None and not _has_wcr(state, node) and _holds_values(state, edges[0])
    # DaCe's front end starts max and min from the ends of the finite range.
    dtype = state.sdfg.arrays[edges[0].data.data].dtype.as_numpy_dtype()
    if dtype.kind == "b" and new.kind == "sum":
        raise GraphError(f"{new.describe()} sums into bool, which can't count; convert with astype first")
    sign = {"max": -1, "min": 1}.get(new.kind)
    if sign and dtype.kind == "f" and new.identity == sign * float(np.finfo(dtype).max):
        new.identity = sign * math.inf
    return Adopted(new)


def _holds_values(state: dace.SDFGState, edge: Any) -> bool:
    """Whether anything but this edge can have filled the array that it writes."""
    chain = list(containers(state, edge, is_input=False))
    root = chain[-1]
    if root.viewed or not (root.array.transient or root.name.startswith("__return")):
        return True
    for container in chain:
        accesses = [(s, n) for s in container.sdfg.states() for n in s.data_nodes() if n.data == container.name]
        writes = [e for s, n in accesses for e in s.in_edges(n) if not e.data.is_empty()]
        if len(writes) > 1 or any(node.setzero for _, node in accesses):
            return True
    return False


RULES: dict[type, Callable[[Any, dace.SDFGState], Adopted | None]] = {
    linalg.Inv: lambda node, _: _unbatched(ours.Inv(node.name, node.overwrite, node.use_getri)),
    linalg.Solve: lambda node, _: _unbatched(ours.Solve(node.name)),
    linalg.Cholesky: lambda node, _: _unbatched(ours.Cholesky(node.name, node.lower)),
    linalg.Transpose: lambda node, _: _unbatched(ours.Transpose(node.name)),
    linalg.TensorTranspose: _tensor_transpose,
    lapack.Getrf: lambda node, _: _unbatched(ours.Getrf(node.name)),
    lapack.Getri: lambda node, _: _unbatched(ours.Getri(node.name)),
    lapack.Getrs: lambda node, _: _unbatched(ours.Getrs(node.name)),
    lapack.Potrf: lambda node, _: _unbatched(ours.Potrf(node.name, node.lower)),
    blas.MatMul: _product,
    blas.Gemm: _product,
    blas.BatchedMatMul: _product,
    blas.Gemv: _gemv,
    blas.Dot: _dot,
    standard.Reduce: _reduce,
}
