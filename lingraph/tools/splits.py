"""`lingraph.tools.plan`: how a function or graph would be split over workers."""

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
from lingraph.transforms.lift.frame import NotLiftable
from lingraph.transforms.options import Options
from lingraph.transforms.partition.listing import Listing, listing_of
from lingraph.transforms.partition.prepare import prepared
from lingraph.transforms.partition.strategy import checked_workers, strategy_for
from lingraph.transforms.sdfg.expand import adopted, lift_whole


def plan(
    program: Any, /, *args: Any, procs: int, flops: float, bandwidth: float, memory: float = math.inf, **kwargs: Any
) -> Listing:
    """The cheapest way to split `program`, a function or a graph, over `procs` workers.

    `flops` and `bandwidth` are one worker's operations and bytes a second, and `memory` is its bytes. `args` and
    `kwargs` are a function's arguments, or the sizes of a graph's symbols. It needs no cluster or compiler.
    """
    workers = checked_workers(procs, flops, bandwidth, memory)
    if isinstance(program, Program | PythonProgram):
        raise TypeError("plan the graph itself, and not what lg.compile made of it")
    if not isinstance(program, dace.SDFG | DaceProgram):
        lowered = as_jitted(program).lower(*args, **kwargs)
        function = prepared(lowered.trace.function, lowered.options)
    elif args:
        raise TypeError("a graph is planned from the sizes of its symbols, which go by name")
    else:
        function = prepared(_lifted(program, kwargs), Options())
    return listing_of(strategy_for(function, workers, {}))


def _lifted(sdfg: Any, sizes: Mapping[str, int]) -> Function:
    sizes = checked_sizes(sizes, graph := adopted(as_graph(sdfg)))
    require_every_size(sizes, graph)
    with editing(graph):
        graph.specialize(sizes)
        try:
            return lift_whole(graph).function
        except NotLiftable as obstacle:
            raise GraphError(f"{graph.name} can't be split, because of {obstacle}") from None
