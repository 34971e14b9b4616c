"""What `profile` and `tune` work on: a graph as it will run, and its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import dace

from lingraph.core.arguments import as_graph, check_choice, checked_sizes
from lingraph.frontend.jit import Jitted
from lingraph.frontend.on_demand import OnDemand, as_jitted
from lingraph.runtime.binding import Signature
from lingraph.tools.specimens import example_arguments
from lingraph.transforms.expand import TARGETS, planned
from lingraph.transforms.optimize import Choices


class Subject(NamedTuple):
    #: Optimised and planned, with a state for each node wherever it could be lifted.
    sdfg: dace.SDFG
    target: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    sizes: dict[str, int]


def subject_of(program: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], target: str | None) -> Subject:
    """A graph takes its arguments, or only the sizes of its symbols, and then gets made-up arrays."""
    check_choice("target", target, (None, *TARGETS))
    if isinstance(program, Jitted | OnDemand):
        program = as_jitted(program)
        call = program._describe(args, dict(kwargs))
        traced, _ = program._graph(call := call._replace(target=target or call.target))
        return Subject(program._emitted(traced, call), call.target, (*call.leaves, *traced.constants), {}, {})
    sdfg, target = as_graph(program), target or "cpu"
    if not args and not kwargs.keys() & sdfg.arrays.keys():
        kwargs = example_arguments(sdfg, checked_sizes(kwargs, sdfg), target == "cuda")
    values = Signature(sdfg, target).bind(args, kwargs, []).values
    sizes = {name: int(values[name]) for name in sdfg.free_symbols & values.keys() if values[name].dtype.kind in "iu"}
    return Subject(
        planned(sdfg, Choices(tuple(sizes.items()), always=True, target=target)), target, args, dict(kwargs), sizes
    )
