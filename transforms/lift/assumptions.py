"""How an array of a hand-built graph carries what `lg.assume` was told of it."""

import dace

from lingraph.core.errors import GraphError
from lingraph.core.structure import Assume
from lingraph.core.values import Value, apply
from lingraph.transforms.graph.algebra.properties import ASSUMPTIONS

#: The entry of a data descriptor's `location`, which DaCe saves and doesn't look at.
KEY = "lingraph_structure"


def add_assumption(array: dace.data.Data, structure: str) -> None:
    """Records an assumption in a data descriptor, where it is saved with the graph."""
    array.location = {**array.location, KEY: " ".join(dict.fromkeys([*array.location.get(KEY, "").split(), structure]))}


def as_assumed(value: Value, sdfg: dace.SDFG, name: str) -> Value:
    """`value`, which the array `name` holds as the graph starts, with an Assume step for each recorded assumption."""
    for structure in sdfg.arrays[name].location.get(KEY, "").split():
        if structure not in ASSUMPTIONS:
            raise GraphError(f"{name} is assumed to be {structure!r}, which is none of {', '.join(ASSUMPTIONS)}")
        (value,) = apply(Assume(structure, f"the array {name}"), value)
    return value
