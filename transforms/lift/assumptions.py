"""How an array of a hand-built graph carries what `lg.assume` was told of it."""

import re

import dace

from lingraph.core.errors import GraphError
from lingraph.core.structure import Assume, Diagonals
from lingraph.core.values import Value, apply
from lingraph.transforms.graph.algebra.properties import ASSUMPTIONS

#: The entry of a data descriptor's `location`, which DaCe saves and doesn't look at.
KEY = "lingraph_structure"


def assumption(structure: str, origin: str) -> Assume | None:
    """The operation for a key of ASSUMPTIONS or for "banded:LOWER:UPPER", and None for any other text."""
    if widths := re.fullmatch(r"banded:(\d{1,9}):(\d{1,9})", structure):
        return Diagonals(origin=origin, offsets=range(-int(widths[1]), int(widths[2]) + 1))
    return Assume(structure, origin) if structure in ASSUMPTIONS else None


def add_assumption(array: dace.data.Data, structure: str) -> None:
    """Records an assumption in a data descriptor, where it is saved with the graph."""
    array.location = {**array.location, KEY: " ".join(dict.fromkeys([*array.location.get(KEY, "").split(), structure]))}


def as_assumed(value: Value, sdfg: dace.SDFG, name: str) -> Value:
    """`value`, which the array `name` holds as the graph starts, with an Assume step for each recorded assumption."""
    for structure in sdfg.arrays[name].location.get(KEY, "").split():
        if not (found := assumption(structure, f"the array {name}")):
            raise GraphError(f"{name} is assumed to be {structure!r}, which is none of {', '.join(ASSUMPTIONS)}")
        (value,) = apply(found, value)
    return value
