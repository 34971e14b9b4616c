"""Checks on what users pass to the functions that take a graph."""

import numbers
from collections.abc import Mapping
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from lingraph.core.dace_seams import parsed


def as_graph(graph: Any) -> dace.SDFG:
    """The SDFG for a user's argument, which may be an SDFG or a `dace.program`."""
    if isinstance(graph, DaceProgram):
        return parsed(graph, {})[0]
    if not isinstance(graph, dace.SDFG):
        raise TypeError(f"expected a dace.SDFG or a @dace.program, not {type(graph).__name__}")
    return graph


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raises ValueError unless the option `name` has one of the `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def checked_sizes(sizes: Mapping[Any, Any], graph: Any) -> dict[str, int]:
    """The user's values for symbols, by name, after checking them."""
    for name, size in sizes.items():
        if isinstance(graph, dace.SDFG) and str(name) not in graph.symbols:
            raise ValueError(f"{name} is not one of the symbols of {graph.name}: {', '.join(graph.symbols) or 'none'}")
        if not isinstance(size, numbers.Integral) or int(size) < 0:
            raise ValueError(f"the size {name} must be a whole number, not {size!r}")
    return {str(name): int(size) for name, size in sizes.items()}


def require_every_size(sizes: Mapping[str, int], sdfg: dace.SDFG) -> None:
    """Raises ValueError unless `sizes` has a value for each free symbol of the graph."""
    if missing := sorted(sdfg.free_symbols - sizes.keys() - sdfg.constants.keys()):
        raise ValueError(f"{sdfg.name} needs a size for {', '.join(missing)}")
