"""Gives a rewritten value a branch that computes it as the source did."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lingraph.core.structure import Cond, View, either
from lingraph.core.values import Function, Step, Value, ancestors, apply, close_over, substituted
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.transforms.graph.licm import is_recomputed


def or_as_written(condition: Value, fast: Value, written: Value, is_computed: Callable[[Value], bool]) -> Value:
    """`fast` if the condition holds. Otherwise the steps behind `written` run, from what is computed anyway."""

    def is_outside(value: Value) -> bool:
        return value is not written and is_computed(value) and not is_recomputed(value)

    (body,), inputs = close_over([Function((), (written,))], is_outside)
    return either(condition, lambda: [fast], lambda: body(*inputs))[0]


def with_fallbacks(
    results: Sequence[Value], better: Mapping[Value, Value], conditions: Mapping[Value, Value]
) -> dict[Value, Value]:
    """The replacements in `better`, where each that has a condition falls back on the value that it replaces."""
    computed, pending = set(), list(results)
    while pending:
        if (value := pending.pop()) not in computed:
            computed.add(value)
            pending += [better[value]] if value in better else value.step.inputs if value.step else ()
    checked = {x: or_as_written(ok, better[x], x, computed.__contains__) for x, ok in conditions.items()}
    return {**better, **checked}


def without_conditions(function: Function) -> list[Step]:
    """The function's steps, leaving out those that only compute the run-time checks."""
    conditions = {step.inputs[0] for step in function.steps if _is_checked(step)}
    return ancestors(function.results, conditions.__contains__)


def sink(function: Function) -> Function:
    """Moves the last steps of each checked result into its branch, which would otherwise have to copy it."""
    better = dict(_sunk(step, function) for step in function.steps if _is_checked(step))
    return Function(function.parameters, substituted(function.results, better)) if better else function


def _is_checked(step: Step) -> bool:
    node = step.operation
    return isinstance(node, Cond) and node.likely and not node.if_true.steps and len(step.outputs) == 1


def _sunk(branch: Step, function: Function) -> tuple[Value, Value]:
    """A value at or after the branch's result, and its replacement: a branch that holds the steps that lead to it."""
    (condition, *inputs), (result,) = branch.inputs, branch.outputs
    sides = [body(*inputs)[0] for body in branch.operation.bodies.values()]
    moved = {branch}
    for step in reversed(ancestors(sides[:1])):
        # What feeds a kernel is stored either way, and outside the branch it can still leave a loop.
        users = {user for value in step.outputs for user in function.users[value]}
        fuses = all(user is branch or (user and isinstance(user.operation, Elementwise | View)) for user in users)
        if moved >= users and fuses and not step.operation.bodies and step.outputs[0].type.size == result.type.size:
            moved.add(step)
    while user := _rescaling(result, function):
        sides = [apply(user.operation, *(side if x is result else x for x in user.inputs))[0] for side in sides]
        (result,) = user.outputs
    bodies, captured = close_over(
        [Function((), (side,)) for side in sides],
        lambda value: value.step not in moved and bool(function.users.get(value)) and not is_recomputed(value),
    )
    return result, apply(Cond(*bodies, likely=True), condition, *captured)[0]


def _rescaling(value: Value, function: Function) -> Step | None:
    """The value's only user, if that is elementwise with constants, and so can fuse into both arms of the branch."""
    user, *others = function.users[value]
    if not user or others or not isinstance(user.operation, Elementwise) or user.operation.tables:
        return None
    return user if all(x is value or is_recomputed(x) for x in user.inputs) else None
