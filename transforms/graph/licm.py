"""Loop-invariant code motion."""

import dataclasses

from lingraph.core.structure import Assume, Blank, Scan, While, every_step, free_symbols
from lingraph.core.values import Function, Op, Value, close_over
from lingraph.library_nodes.elementwise import is_rematerializable
from lingraph.transforms.graph.canonicalize import Mode, canonicalize


def licm(function: Function) -> Function:
    """Moves invariant steps out of loops. A step that leaves a loop is shared with an equal one outside it.

    The algebra has run by now, so steps are equal even if only one of them has an assumption on its operand.
    """
    return canonicalize(function, Mode(cse=True, licm=_split_loop))


def drop_assumptions(function: Function) -> Function:
    """Removes the Assume steps, which only the algebra reads, and which would keep steps from fusing."""
    has_any = any(isinstance(step.operation, Assume) for step in every_step(function))
    how = Mode(cse=True, licm=_split_loop, drops_assumptions=True, lowers=lambda node: False)
    return canonicalize(function, how) if has_any else function


def _split_loop(loop: Scan | While) -> tuple[Op, Function]:
    """A loop without its invariant steps, and the function from its old inputs to its new ones."""
    bodies = loop.bodies
    changing = loop.carries + loop.sliced if isinstance(loop, Scan) else len(loop.body.results)
    # A loop that may not run at all keeps the steps that could raise.
    surely_runs = isinstance(loop, Scan) and loop.surely_runs
    fixed = tuple(Value(value.type) for value in loop.body.parameters[changing:])
    invariant, opened = set(fixed), []
    for body in bodies.values():
        own = body.parameters[:changing]
        opened.append(Function(own, body(*own, *fixed)))
        for step in opened[-1].steps:
            moves = isinstance(loop, Scan) and loop.counter and loop.counter in free_symbols(step)
            if invariant.issuperset(step.inputs) and not moves and (surely_runs or not step.operation.can_fail()):
                invariant.update(step.outputs)
    closed, captured = close_over(opened, lambda value: value in invariant and not is_recomputed(value))
    first = tuple(Value(value.type) for value in loop.body.parameters[:changing])
    if isinstance(loop, Scan):
        sliced = (Value(dataclasses.replace(v.type, shape=(loop.length, *v.shape))) for v in first[loop.carries :])
        first = (*first[: loop.carries], *sliced)
    return loop.with_bodies(closed), Function(first + fixed, (*first, *captured))


def is_recomputed(value: Value) -> bool:
    """Whether a value is cheaper to compute again inside a body than to pass into it."""
    return isinstance(value.operation, Blank) or is_rematerializable(value)
