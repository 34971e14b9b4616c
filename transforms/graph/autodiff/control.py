"""The derivatives of loops and branches."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import dace

from lingraph.core.errors import GradientError
from lingraph.core.structure import Blank, Cond, Let, Opaque, Scan, While, every_step
from lingraph.core.values import INDEX, ArrayType, Function, Step, Value, apply, close_over
from lingraph.library_nodes.callback import Callback
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Gradients, Term
from lingraph.transforms.graph.autodiff.checkpoint import in_blocks
from lingraph.transforms.graph.autodiff.sweep import Joint, Sweep, joint
from lingraph.transforms.graph.autodiff.tape import split


def _zeros(like: Value) -> Value:
    return full(like.shape, 0, like.dtype)


def _value(gradient: Term | None, like: Value) -> Value:
    return gradient.value if gradient else _zeros(like)


def _blank(like: Value) -> Value:
    """Under `vmap`, both arms of the backward pass may run, so an index or a count must never be garbage."""
    return apply(Blank(like.type))[0] if like.dtype.kind in "fc" else _zeros(like)


def _refuse_draws(loop: Scan | While, how: str) -> None:
    for step in every_step(loop.body):
        if isinstance(step.operation, Callback) and step.operation.is_draw:
            raise GradientError(
                f"{step.operation.describe()} is in a loop that the gradient runs again, {how}, and would give other "
                "numbers then. Draw all the numbers before the loop"
            )


def _seeded(gradients: Sequence[Term | None]) -> set[int]:
    return {i for i, gradient in enumerate(gradients) if gradient}


def _adding(sweep: Sweep, body: Function, wrt: Sequence[int], seeded: set[int], summed: Sequence[int]) -> Joint:
    """Differentiates a body such that the gradients of the `summed` parameters add, in place, to totals passed in."""
    longer = Function(body.parameters, (*body.results, *(body.parameters[i] for i in summed)))
    whole = joint(longer, wrt, {*seeded, *range(len(body.results), len(longer.results))}, sweep.context)
    return whole._replace(results=whole.results[: len(body.results)])


def _varying(sweep: Sweep, scan: Scan, active: set[int]) -> set[int]:
    """`active`, plus the carries that come to depend on those inputs in any trip."""
    while True:
        inner = Sweep({scan.body.parameters[i] for i in active}, sweep.context)
        more = {i for i in range(scan.carries) if inner.is_active(scan.body.results[i])}
        if more <= active:
            return active
        active = active | more


def scan(sweep: Sweep, loop: Scan, step: Step, *gradients: Term | None) -> Gradients:
    """For (cᵢ₊₁, yᵢ) = f(cᵢ, xᵢ): (c̄ᵢ, x̄ᵢ) = vjp(f)(c̄ᵢ₊₁, ȳᵢ), as a scan in the other direction.

    The forward scan stacks what that needs. The gradient of a fixed input is summed over the trips.
    """
    if sweep.context.checkpoint and not loop.keeps:
        _refuse_draws(loop, "because of checkpoint=True")
        outputs, is_as_cheap = in_blocks(loop, step.inputs, sweep.context.names)
        sweep.better |= dict(zip(step.outputs, outputs, strict=True)) if is_as_cheap else {}
        yield from ((Term(value), g) for value, g in zip(outputs, gradients, strict=True) if g)
        return

    a, b, count = loop.carries, loop.carries + loop.sliced, len(step.outputs)
    active = sorted(_varying(sweep, loop, {i for i, value in enumerate(step.inputs) if sweep.is_active(value)}))
    seeded, summed = _seeded(gradients), [i for i in active if i >= b]
    while True:  # a carry's gradient is a seed of the trip before
        body = _adding(sweep, loop.body, active, seeded, summed)
        if (reached := {i for i in range(a) if body.gradients[i]}) <= seeded:
            break
        seeded |= reached

    # The backward loop carries the gradients of the carries, and the totals of those of the fixed inputs.
    carried = {i: body.seeds[i] for i in sorted(seeded) if i < a}
    carried |= {i: body.seeds[k] for k, i in enumerate(summed, count) if body.gradients[i] is not body.seeds[k]}
    targets = [*carried, *(i for i in range(a, b) if body.gradients[i])]
    results = [body.gradients[i] or _zeros(body.parameters[i]) for i in targets]
    forward = body if loop.keeps != "carries" else body._replace(results=())
    ranges = {dace.symbol(loop.counter, dace.int64): (loop.first, loop.first + loop.length - 1)} if loop.counter else {}
    backward, needed = split(forward, results, body.parameters[a:], body.parameters[b:], [loop.counter], ranges)

    fixed = dict(zip(body.parameters[b:], step.inputs[b:], strict=True))
    stacks = dict(zip(body.parameters[a:b], step.inputs[a:b], strict=True))
    stacks |= {body.seeds[i]: g.value for i, g in enumerate(gradients) if g and i >= a}
    tape = [v for v in needed if v not in (*fixed, *stacks, *carried.values(), *body.results[a:])]
    taping = dataclasses.replace(loop, body=Function(body.parameters, (*body.results, *tape)))
    outputs = apply(taping, *step.inputs)
    sweep.better |= dict(zip(step.outputs, outputs, strict=False))
    stacks = dict(zip(taping.body.results[a:], outputs[a:], strict=True)) | stacks

    inner = dict(zip(needed, backward.parameters, strict=True))
    sliced, same = [v for v in needed if v in stacks and v not in fixed], [v for v in needed if v in fixed]
    parameters = tuple(inner.get(v) or Value(v.type) for v in (*carried.values(), *sliced, *same))
    changes: Any = {"carries": len(carried), "sliced": len(sliced), "reverse": not loop.reverse, "keeps": ""}
    undoing = dataclasses.replace(loop, body=Function(parameters, backward.results), parallel=False, **changes)
    first = [_value(gradients[i] if i < a else sweep.take(step.inputs[i]), step.inputs[i]) for i in carried]
    totals = apply(undoing, *first, *(stacks[v] for v in sliced), *(fixed[v] for v in same))
    yield from ((Term(step.inputs[i]), Term(total)) for i, total in zip(targets, totals, strict=True))


def once(sweep: Sweep, operation: Cond | Let, step: Step, *gradients: Term | None) -> Gradients:
    """For a Cond or a Let, which runs one body f once: x̄ = vjp(f)(ȳ), in a second Cond or Let that picks the same f."""
    count, bodies = len(step.outputs), operation.bodies
    own, operands = step.inputs[: operation.own_inputs], step.inputs[operation.own_inputs :]
    active = [i for i, value in enumerate(operands) if sweep.is_active(value)]
    so_far = {i: total for i in active if sweep.terms[operands[i]] and (total := sweep.take(operands[i]))}
    joints = [_adding(sweep, body, active, _seeded(gradients), list(so_far)) for body in bodies.values()]
    seeds = {i: g.value for i, g in enumerate((*gradients, *so_far.values())) if g}
    reached = [i for i in active if any(body.gradients[i] for body in joints)]
    symbols = operation.bound_symbols
    halves = [split(j, [j.gradients[i] or _zeros(operands[i]) for i in reached], (), (), symbols) for j in joints]

    # Each body leaves the other's part of the tape blank.
    tape = [value for _, needed in halves for value in needed if value.step]
    taping = (
        Function(body.parameters, (*body.results, *(v if v in needed else _blank(v) for v in tape)))
        for body, (_, needed) in zip(joints, halves, strict=True)
    )
    outputs = apply(operation.with_bodies(taping), *step.inputs)
    sweep.better |= dict(zip(step.outputs, outputs, strict=False))

    outer = dict(zip(tape, outputs[count:], strict=True))
    for body in joints:
        outer |= dict(zip(body.parameters, operands, strict=True)) | {body.seeds[k]: v for k, v in seeds.items()}
    opened = [Function((), backward(*(outer[value] for value in needed))) for backward, needed in halves]
    undoing, captured = close_over(opened, set(outer.values()).__contains__)
    totals = apply(operation.with_bodies(undoing), *own, *captured)
    yield from ((Term(operands[i]), Term(total)) for i, total in zip(reached, totals, strict=True))


def while_loop(sweep: Sweep, loop: While, step: Step, *gradients: Term | None) -> Gradients:
    """Counts the trips, and differentiates a scan of that length, whose tape then has just the size that is needed."""
    _refuse_draws(loop, "because data decides its length")
    carries, trips = len(step.outputs), Value(ArrayType((), INDEX))
    condition, body = (
        Function((trips, *function.parameters), (*first, *function.results))
        for function, first in ((loop.condition, ()), (loop.body, ((Term(trips) + 1).value,)))
    )
    count, *outputs = apply(loop.with_bodies([condition, body]), full((), 0, INDEX), *step.inputs)
    sweep.better |= dict(zip(step.outputs, outputs, strict=True))

    name, parameters = next(sweep.context.names), tuple(Value(value.type) for value in step.inputs)
    counted = Function(parameters, apply(Scan(loop.body, dace.symbol(name, dace.int64), carries, 0), *parameters))
    again = apply(Let((name,), counted), count, *step.inputs)
    yield from ((Term(value), g) for value, g in zip(again, gradients, strict=True) if g)


def opaque(sweep: Sweep, operation: Opaque, step: Step, *gradients: Term | None) -> Gradients:
    """Refuses, naming the node: lingraph can run it but knows no derivative."""
    raise GradientError(operation.description)
