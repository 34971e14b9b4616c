"""Registers a node with DaCe, and decides what it expands into."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

import dace
from dace.transformation.transformation import ExpandTransformation

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.window import Window
from lingraph.library_nodes import staging
from lingraph.library_nodes.base import Composite, Fallible, Primitive
from lingraph.library_nodes.chain import Link, chain_of
from lingraph.library_nodes.cpu.environments import LingraphKernels, LingraphLapack
from lingraph.library_nodes.cpu.large import ENGINES, large_call
from lingraph.library_nodes.cpu.small import is_batched, is_small, small_call
from lingraph.library_nodes.cpu.tasklet import kernel_tasklet
from lingraph.library_nodes.nest import Nest
from lingraph.library_nodes.wiring import is_observed

IMPLEMENTATIONS = tuple(ENGINES)

Node = TypeVar("Node", bound=type[Operation])


def library_node(cls: Node) -> Node:
    """Makes `cls` a DaCe library node that has every implementation."""
    cls.implementations, cls.default_implementation = {}, "auto"
    for name in IMPLEMENTATIONS:
        # DaCe wants a class for each pair of node and implementation, and finds it again by its path.
        title = f"Expand{cls.__name__}{name.title()}"
        members = {"implementation": name, "__module__": cls.__module__, "__qualname__": f"{cls.__name__}.{title}"}
        members["environments"] = [LingraphKernels if name == "pure" else LingraphLapack]  # type: ignore[assignment]
        cls.implementations[name] = dace.library.expansion(type(title, (_Expansion,), members))
        setattr(cls, title, cls.implementations[name])
    dace.library.node(cls)
    return cls


class _Expansion(ExpandTransformation):
    implementation: ClassVar[str]

    @classmethod
    def expansion(cls, node: Operation, state: dace.SDFGState, sdfg: dace.SDFG, **kwargs: Any) -> dace.nodes.CodeNode:
        return _expand(node, state, cls.implementation)

    @staticmethod
    def postprocessing(sdfg: dace.SDFG, state: dace.SDFGState, expansion: dace.nodes.CodeNode) -> None:
        # Two connectors may be one array, which DaCe would otherwise declare __restrict__.
        if isinstance(expansion, dace.nodes.NestedSDFG):
            for array in expansion.sdfg.arrays.values():
                if isinstance(array, dace.data.Array) and not array.transient:
                    array.may_alias = True


def _expand(node: Operation, state: dace.SDFGState, implementation: str) -> dace.nodes.CodeNode:
    windows = node.windows(state)
    chain = chain_of(node, windows) if isinstance(node, MatrixOperation) else []
    small = bool(chain) and implementation in ("auto", "pure") and is_small(chain)
    # One small matrix is read whole before anything is written.
    to_copy = [] if small and not is_batched(chain) else staging.in_the_way(node, state, windows)
    if to_copy or staging.combined(node, windows):
        return staging.staged(node, state, windows, to_copy, implementation)
    if not chain:
        return kernel_tasklet(node, state, windows, node.cpu_call(windows))

    observed = "_res" in windows and is_observed(state, windows["_res"])
    causes = [_cause(link.primitive, observed) for link in chain]
    if small:
        return kernel_tasklet(node, state, windows, small_call(chain, windows, node.outputs, causes))
    if isinstance(node, Composite):
        return _nested(node, state, windows, chain, implementation)
    return kernel_tasklet(node, state, windows, large_call(chain[0], windows, implementation), causes[0])


def _cause(primitive: Primitive, observed: bool) -> str:
    return primitive.failure if isinstance(primitive, Fallible) and primitive.check and not observed else "none"


def _nested(
    node: Composite, state: dace.SDFGState, windows: dict[str, Window], chain: list[Link], implementation: str
) -> dace.nodes.NestedSDFG:
    nest = Nest(node, state, windows)
    for link in chain:
        arrays = {connector: name for connector, name in link.arrays.items() if connector != "_res"}
        for connector, name in arrays.items():
            if name not in nest.memlets:
                nest.add_temporary(name, link.types[connector], connector in link.primitive.column_major)
        link.primitive.squeeze = node.squeeze
        nest.run(link.primitive, arrays, implementation)
    return nest.close()
