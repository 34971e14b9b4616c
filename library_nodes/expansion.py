"""Registers a node with DaCe. `lowering/expand.py` decides what it expands into."""

import functools
import importlib
from typing import Any, ClassVar, TypeVar

import dace
from dace.transformation.transformation import ExpandTransformation

from lingraph.core.operation import EVERY_BACKEND, Operation
from lingraph.library_nodes.common.environments import LingraphKernels, LingraphLapack

#: The implementations that run where their arrays are, those that are for the CPU, and those for the GPU.
ANY_DEVICE, CPU_LIBRARIES, GPU_LIBRARIES = ("auto", "pure"), ("OpenBLAS", "MKL"), ("cuSolverDn", "cuBLAS")
IMPLEMENTATIONS = (*ANY_DEVICE, *CPU_LIBRARIES, *GPU_LIBRARIES)

Node = TypeVar("Node", bound=type[Operation])


def library_node(cls: Node) -> Node:
    """A class decorator that makes `cls` a DaCe library node with every implementation."""
    cls.implementations, cls.default_implementation = {}, "auto"
    for name in IMPLEMENTATIONS:
        # DaCe wants a class for each pair of node and implementation, and finds it again by its path.
        title = f"Expand{cls.__name__}{name.title()}"
        members = {"implementation": name, "__module__": cls.__module__, "__qualname__": f"{cls.__name__}.{title}"}
        members["environments"] = [LingraphKernels if name in ("pure", *GPU_LIBRARIES) else LingraphLapack]  # type: ignore[assignment]
        cls.implementations[name] = dace.library.expansion(type(title, (_Expansion,), members))
        setattr(cls, title, cls.implementations[name])
    dace.library.node(cls)
    return cls


@functools.singledispatch
def expand(node: Operation, state: dace.SDFGState, implementation: str) -> dace.nodes.CodeNode:
    """The tasklet or nested graph that replaces a node. The lowering registers itself here, so no node imports it."""
    raise TypeError(f"{type(node).__name__} is not one of lingraph's nodes")


class _Expansion(ExpandTransformation):
    implementation: ClassVar[str]

    @classmethod
    def expansion(cls, node: Operation, state: dace.SDFGState, sdfg: dace.SDFG, **kwargs: Any) -> dace.nodes.CodeNode:
        for backend in EVERY_BACKEND:  # each registers itself
            importlib.import_module(f"lingraph.library_nodes.{backend}.backend")
        return expand(node, state, cls.implementation)

    @staticmethod
    def postprocessing(sdfg: dace.SDFG, state: dace.SDFGState, expansion: dace.nodes.CodeNode) -> None:
        # Two connectors may be one array, which DaCe would otherwise declare __restrict__.
        if isinstance(expansion, dace.nodes.NestedSDFG):
            for array in expansion.sdfg.arrays.values():
                if isinstance(array, dace.data.Array) and not array.transient:
                    array.may_alias = True
