"""Lets threads share the independent trips of a loop that could not become a batch."""

import dataclasses
from collections.abc import Sequence

from lingraph.core.sizes import nominal
from lingraph.core.structure import Scan, While, every_step
from lingraph.core.values import Function, Step, Value, apply
from lingraph.transforms.graph.cost import effort

#: In operations: the least work that pays for waking threads, and a kernel that keeps them busy by itself.
LEAST_WORK, LARGEST_KERNEL = 2e5, 2e7
FEWEST_TRIPS = 4


def parallelize(function: Function) -> Function:
    """Marks the outermost traced loops that have no carries as parallel."""
    if not any(isinstance(step.operation, Scan) and step.operation.is_traced for step in every_step(function)):
        return function
    return function.rewritten(_marked)


def _marked(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
    loop = step.operation
    if isinstance(loop, Scan) and loop.is_traced and not loop.carries:
        # Ctrl-C can't reach a thread, so each must come to an end, and without Python.
        ends = all(x.operation.is_bounded for x in every_step(loop.body) if isinstance(x.operation, While))
        largest = max((nominal(effort(x)) for x in every_step(loop.body) if not x.operation.bodies), default=0)
        ends &= not any(x.operation.calls_python for x in every_step(loop.body))
        if (
            ends
            and nominal(loop.length) >= FEWEST_TRIPS
            and nominal(effort(step)) >= LEAST_WORK
            and largest <= LARGEST_KERNEL
        ):
            return apply(dataclasses.replace(loop, parallel=True), *inputs)
    return apply(loop.map_bodies(parallelize), *inputs)
