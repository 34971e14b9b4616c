"""Takes composites apart, shares common steps, and moves what doesn't change out of loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

from lingraph.core.sizes import is_fixed
from lingraph.core.structure import Blank, Scan, View, While, bodies_of, view
from lingraph.core.values import Function, Step, Value, apply, close_over
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.elementwise import is_made_up


def simplify(function: Function) -> Function:
    """Solves and determinants of one matrix come to share its factorisation, as a common step."""
    seen: dict[Hashable, Sequence[Value]] = {}

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        operation = step.operation
        key = operation.key(), inputs
        if key not in seen:
            if isinstance(operation, Composite):
                seen[key] = _decomposed(operation, inputs)(*inputs, rule=rule)
            elif isinstance(operation, View):
                seen[key] = (view(inputs[0], operation.layout),)
            elif bodies := bodies_of(operation):
                inner = dataclasses.replace(operation, **{name: simplify(body) for name, body in bodies.items()})
                inner, invariants = _hoisted(inner)
                seen[key] = apply(inner, *invariants(*inputs, rule=rule)) if invariants else apply(inner, *inputs)
            else:
                seen[key] = apply(operation, *inputs)
        return seen[key]

    return function.rewritten(rule)


def can_fail(function: Function) -> bool:
    return any(_can_fail(step) for step in function.steps)


def _can_fail(step: Step) -> bool:
    operation = step.operation
    if isinstance(operation, While):  # it might never end
        return True
    return operation.can_fail() if hasattr(operation, "can_fail") else any(map(can_fail, bodies_of(operation).values()))


def _decomposed(node: Composite, inputs: tuple[Value, ...]) -> Function:
    parameters = tuple(Value(value.type) for value in inputs)
    function = Function(parameters, node.decompose(*parameters))
    for step in function.steps:
        step.operation.origin = step.operation.origin or node.describe()
        step.operation.implementation = node.implementation
    return function


def _hoisted(loop: Any) -> tuple[Any, Function | None]:
    """A loop without its invariant steps, and the function from its old inputs to its new ones."""
    if not isinstance(loop, Scan | While):
        return loop, None
    bodies = bodies_of(loop)
    changing = loop.carries + loop.sliced if isinstance(loop, Scan) else len(loop.body.results)
    # A loop that may not run at all keeps the steps that could raise.
    surely_runs = isinstance(loop, Scan) and is_fixed(loop.length) and loop.length > 0
    fixed = tuple(Value(value.type) for value in loop.body.parameters[changing:])
    invariant, opened = set(fixed), []
    for body in bodies.values():
        own = body.parameters[:changing]
        opened.append(Function(own, body(*own, *fixed)))
        for step in opened[-1].steps:
            if invariant.issuperset(step.inputs) and (surely_runs or not _can_fail(step)):
                invariant.update(step.outputs)
    closed, captured = close_over(opened, lambda value: value in invariant and not _stays_inside(value))
    first = tuple(Value(value.type) for value in loop.body.parameters[:changing])
    if isinstance(loop, Scan):
        sliced = (Value(dataclasses.replace(v.type, shape=(loop.length, *v.shape))) for v in first[loop.carries :])
        first = (*first[: loop.carries], *sliced)
    changes: dict[str, Any] = dict(zip(bodies, closed, strict=True))
    return dataclasses.replace(loop, **changes), Function(first + fixed, (*first, *captured))


def _stays_inside(value: Value) -> bool:
    return isinstance(value.operation, Blank) or is_made_up(value)
