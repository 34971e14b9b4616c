"""The C++ of an exported graph: what the code generator gives for `jit`, made to stand alone."""

from __future__ import annotations

import copy
import re
from pathlib import Path
from typing import NamedTuple

import dace

from lingraph.core import dace_seams
from lingraph.core.errors import GraphError
from lingraph.core.sizes import Size
from lingraph.library_nodes.common.environments import INCLUDE_FOLDER, LingraphKernels
from lingraph.runtime import libraries
from lingraph.standalone.amalgamate import amalgamated
from lingraph.standalone.interface import NO_PYTHON, Interface
from lingraph.standalone.workspace import Bounds
from lingraph.transforms.sdfg.expand import lower
from lingraph.transforms.sdfg.planning import operations
from lingraph.transforms.sdfg.thresholds import thresholds

NATIVE = Path(__file__).with_name("native")
#: A header that only some programs need, and what such a program has in its code.
OPTIONAL = {
    "dace/copy.h": r"dace::(Copy|wcr|vec|Reduction)",
    "engines.h": r"lg::(Primitives|Bands|MatrixFunctions)<",
    "cpu/banded.tpp": "lg::Bands<",
    "cpu/functions.tpp": "lg::MatrixFunctions<",
    "cpu/ldl.tpp": r"\)\.ldl\(",
    "lapack/riccati.tpp": r"\)\.(schur|eig|balance|riccati)\(",
}


class Code(NamedTuple):
    """The parts of the source file that depend on the graph."""

    kernels: str
    #: Ends with the function `run`, which takes a pointer to a `State` and then the `parameters`.
    steps: str
    parameters: dict[str, dace.data.Data]
    #: The names that failures can have, as C++ strings. The second is for a call with invalid sizes.
    nodes: list[str]
    #: The bytes that one thread needs for the graph's arrays, and beside those for a kernel.
    temporaries: Size
    scratch: Size
    #: Whether data may call for more than that.
    is_guess: bool
    needs_lapack: bool


def code_of(interface: Interface) -> Code:
    """Lowers the graph, and generates its code. What can't run without Python or keeps a state raises GraphError."""
    sdfg = copy.deepcopy(interface.sdfg)
    for node, _ in operations(sdfg):
        if node.calls_python:
            raise GraphError(f"{node.describe()} has to run in Python at each call, {NO_PYTHON}")
        if node.planned.get("kernel") != "tiles":  # the build knows its processor and its libraries, and chooses
            node.planned = {name: value for name, value in node.planned.items() if name == "layout"}
    for _, name, array in sdfg.arrays_recursive():
        if isinstance(array, dace.data.Stream) or array.lifetime == dace.AllocationLifetime.Persistent:
            raise GraphError(f"{name} is a stream or lasts between calls, and exported code has neither")
    bounds = Bounds({x.name for x in interface.ports if x.role == "size"}, interface.greatest)
    scratch, lowered = bounds.scratch(sdfg), lower(sdfg, interface.options.for_emitted())
    frame, *others = dace_seams.generate(lowered, [*thresholds(lowered)])
    environments = dace.library.get_environments_and_dependencies(frame.environments)
    foreign = [x.__name__ for x in environments if x.__module__ != LingraphKernels.__module__]
    if foreign := foreign + [code.target.title for code in others]:
        raise GraphError(f"the graph needs DaCe's {foreign[0]}, which exported code can't bring along")
    steps = dace_seams.standalone(frame.clean_code, lowered)
    optional = [name for name, sign in OPTIONAL.items() if re.search(sign, steps)]
    folders = NATIVE, INCLUDE_FOLDER, libraries.NATIVE, libraries.DACE_INCLUDE
    headers = ["arithmetic.h", "call.h", "cpu/kernels.h", *optional]
    names = re.findall(r'(?:&__state->lingraph, |\.check\()("[^"]*")', steps)
    return Code(
        "\n".join([*re.findall(r"#include <(?!dace/).*", frame.clean_code), amalgamated(headers, folders)]),
        steps.replace("{&__state->lingraph, ", "{lg::join(__state->lingraph), "),  # a node may run on any thread
        lowered.arglist(),
        [*dict.fromkeys(['""', '"the sizes"', *names])],
        bounds.temporaries(lowered),
        scratch,
        bounds.is_guess,
        "lapack/riccati.tpp" in optional,
    )
