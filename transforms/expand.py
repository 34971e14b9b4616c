"""Expanding every library node of a graph."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from lingraph.core.dace_seams import editing
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.library_nodes.expansion import IMPLEMENTATIONS
from lingraph.transforms.adopt import adopt
from lingraph.transforms.guard_bounds import guard_bounds
from lingraph.transforms.optimize import Choices, optimize
from lingraph.transforms.overlapping_writes import serialise_overlapping_writes
from lingraph.transforms.stop_early import stop_early
from lingraph.transforms.stream_arrays import lower_stream_arrays

TARGETS = ("cpu",)


def expand(sdfg: dace.SDFG | DaceProgram, target: str = "cpu", implementation: str | None = None) -> dace.SDFG:
    """A copy of `sdfg` with no library nodes left.

    `implementation` is for the nodes that have none set: "pure", "OpenBLAS" or "MKL".
    """
    check_choice("target", target, TARGETS)
    check_choice("implementation", implementation, (None, *IMPLEMENTATIONS))
    return lower(as_graph(sdfg), implementation, None)


def adopted(sdfg: dace.SDFG) -> dace.SDFG:
    """A validated copy, with lingraph's nodes in the place of DaCe's."""
    result = copy.deepcopy(sdfg)
    with editing(result):
        result.fill_scope_connectors()
        for node, state in library_nodes(result):
            if isinstance(twin := adopt(node, state), Operation):
                twin.validate(state.sdfg, state)
        result.validate()
    return result


def lower(sdfg: dace.SDFG, implementation: str | None, choices: Choices | None) -> dace.SDFG:
    with editing(result := adopted(sdfg)):
        if choices is not None:
            optimize(result, choices)
        guard_bounds(result)
        serialise_overlapping_writes(result)
        while pending := library_nodes(result):
            for node, state in pending:
                _expand_node(adopt(node, state), state, implementation)
        lower_stream_arrays(result)
        stop_early(result)
    return result


def expand_foreign(sdfg: dace.SDFG) -> None:
    """Expands those of DaCe's nodes that have no twin here, as far as they are made of maps and tasklets."""

    def is_open(node: dace.nodes.LibraryNode) -> bool:
        return type(node).__module__.startswith("dace.") and "pure" in node.implementations

    while pending := [(node, state) for node, state in library_nodes(sdfg) if is_open(node)]:
        for node, state in pending:
            if adopt(node, state) is node:
                node.expand(state, "pure")


def _expand_node(node: dace.nodes.LibraryNode, state: dace.SDFGState, default: str | None) -> None:
    if isinstance(node, dace.nodes.UnregisteredLibraryNode):
        raise GraphError(f"the class of node {node.name!r} could not be found when the graph was loaded")
    if not isinstance(node, Operation):
        # Left to its library's default, one of DaCe's nodes may ask for a system BLAS.
        unset = not (node.implementation or node.default_implementation) and type(node).__module__.startswith("dace.")
        node.expand(state, "pure" if unset and "pure" in node.implementations else None)
        return
    chosen = node.implementation or default or "auto"
    if chosen not in IMPLEMENTATIONS:
        raise GraphError(f"{node.describe()} has no implementation {chosen!r}, only {', '.join(IMPLEMENTATIONS)}")
    node.expand(state, chosen)


def library_nodes(sdfg: dace.SDFG) -> list[tuple[dace.nodes.LibraryNode, dace.SDFGState]]:
    return [(node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.LibraryNode)]


def as_graph(graph: Any) -> dace.SDFG:
    if isinstance(graph, DaceProgram):
        return graph.to_sdfg(use_cache=True)  # which also reads its globals afresh
    if not isinstance(graph, dace.SDFG):
        raise TypeError(f"expected a dace.SDFG or a @dace.program, not {type(graph).__name__}")
    return graph


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def checked_sizes(sizes: Mapping[Any, Any], graph: Any) -> dict[str, int]:
    """Values for symbols, by name."""
    for name, size in sizes.items():
        if isinstance(graph, dace.SDFG) and str(name) not in graph.symbols:
            raise ValueError(f"{name} is not one of the symbols of {graph.name}: {', '.join(graph.symbols) or 'none'}")
        if not isinstance(size, numbers.Integral) or int(size) < 0:
            raise ValueError(f"the size {name} must be a whole number, not {size!r}")
    return {str(name): int(size) for name, size in sizes.items()}
