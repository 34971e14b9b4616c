"""`lingraph.tools.plan`: how a function or graph would be split over workers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import dace
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph, checked_sizes, require_every_size
from lingraph.core.dace_seams import editing
from lingraph.core.errors import GraphError
from lingraph.core.values import Function
from lingraph.frontend.on_demand import as_jitted
from lingraph.runtime.compile import PythonProgram
from lingraph.runtime.program import Program
from lingraph.transforms.expand import adopted
from lingraph.transforms.lift.frame import Barrier
from lingraph.transforms.lift.whole import lift_whole
from lingraph.transforms.splitting.listing import Listing, listing_of
from lingraph.transforms.splitting.prepare import prepared
from lingraph.transforms.splitting.strategy import checked_workers, strategy_for


def plan(
    program: Any, /, *args: Any, procs: int, flops: float, bandwidth: float, memory: float = math.inf, **kwargs: Any
) -> Listing:
    """The cheapest strategy for `procs` workers, each with these operations and bytes a second, and bytes of memory.

    A function takes its arguments, and a graph the sizes of its symbols. It needs no cluster and no compiler.
    """
    workers = checked_workers(procs, flops, bandwidth, memory)
    if isinstance(program, Program | PythonProgram):
        raise TypeError("plan the graph itself, and not what lg.compile made of it")
    if not isinstance(program, dace.SDFG | DaceProgram):
        jitted = as_jitted(program)
        function = prepared(jitted._graph(jitted._outline(args, kwargs))[0].function, jitted._options.optimize)
    elif args:
        raise TypeError("a graph is planned from the sizes of its symbols, which go by name")
    else:
        function = prepared(_lifted(program, kwargs))
    return listing_of(strategy_for(function, workers, {}))


def _lifted(sdfg: Any, sizes: Mapping[str, int]) -> Function:
    sizes = checked_sizes(sizes, graph := adopted(as_graph(sdfg)))
    require_every_size(sizes, graph)
    with editing(graph):
        graph.specialize(sizes)
        try:
            return lift_whole(graph).function
        except Barrier as barrier:
            raise GraphError(f"{graph.name} can't be split, because of {barrier}") from None
