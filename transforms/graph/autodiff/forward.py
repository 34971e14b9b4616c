"""The forward sweep. A node's tangent is the transpose of its `backward`, unless it has a `tangent` of its own."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from lingraph.core.custom import Custom
from lingraph.core.errors import GradientError
from lingraph.core.operation import Operation
from lingraph.core.structure import Blank, Cond, Let, Scan, StructuralOp, Update, View, While, every_step
from lingraph.core.values import (
    ArrayType,
    Function,
    Step,
    Value,
    ancestors,
    apply,
    close_over,
    next_serial,
    substituted,
)
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.autodiff.sweep import Context, Sweep, fitted
from lingraph.transforms.graph.cse import before_gradients
from lingraph.transforms.graph.dce import dce

#: One for each value, or None for a value that doesn't vary.
Tangents = Sequence[Value | None]


class Dual(NamedTuple):
    """A function's steps and those of its tangents, in one open graph."""

    parameters: tuple[Value, ...]
    #: By position among the parameters, the parameters that hold their tangents.
    seeds: dict[int, Value]
    results: tuple[Value, ...]
    tangents: Tangents

    def tangent(self, position: int) -> Value:
        """That of a result, with zeros if it doesn't vary."""
        return self.tangents[position] or zeros(self.results[position])


def dual(function: Function, wrt: Collection[int], context: Context) -> Dual:
    """Differentiates a function: its results, and their tangents in terms of those of the parameters at `wrt`."""
    function = before_gradients(function)
    seeds = {i: Value(function.parameters[i].type) for i in sorted(wrt)}
    sweep = ForwardSweep({function.parameters[i]: seed for i, seed in seeds.items()}, context)
    tangents = [*map(sweep.tangent, function.results)]
    new = iter(substituted([*function.results, *filter(None, tangents)], sweep.better))
    results = tuple(next(new) for _ in function.results)
    return Dual(function.parameters, seeds, results, [next(new) if x else None for x in tangents])


def zeros(like: Value) -> Value:
    """The tangent of a value that doesn't vary."""
    return apply(Blank(like.type))[0] if isinstance(like.operation, Blank) else full(like.shape, 0, like.dtype)


@dataclasses.dataclass(frozen=True)
class Refused(StructuralOp):
    """Stands for a tangent that has no rule. That is an error only if a result needs it."""

    reason: str

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs


def without_refusals(function: Function) -> Function:
    """Drops the refused tangents that no result needs, and raises GradientError for any other."""

    def reasons(function: Function) -> list[str]:
        return [step.operation.reason for step in every_step(function) if isinstance(step.operation, Refused)]

    if reasons(function) and (left := reasons(function := dce(function))):
        raise GradientError(left[0])
    return function


def _without(seed: Value, tangent: Value, step: Step, since: int) -> Value:
    """The transpose of a user's reverse rule, which depends on the gradient `seed` unless that rule is linear."""
    (body,), captured = close_over([Function((seed,), (tangent,))], lambda x: not x.step or x.step.serial < since)
    if (body := dce(body)).users[body.parameters[0]]:
        raise GradientError(
            f"the rule of {step.operation.origin} can't be run forwards, because it isn't plainly linear in its "
            "gradient: that may only be added, and multiplied or solved with other values. Use reverse mode"
        )
    return body(seed, *captured)[0]


class ForwardSweep:
    """Finds tangents as they are asked for, from the oldest step to the newest."""

    def __init__(self, seeds: dict[Value, Value], context: Context) -> None:
        self.context = context
        self.tangents: dict[Value, Value | None] = dict(seeds)
        #: The outputs of the loops and branches that also carry tangents, to be used in the place of the old ones.
        self.better: dict[Value, Value] = {}

    def tangent(self, value: Value) -> Value | None:
        for step in ancestors([value], self.tangents.__contains__):
            given = [*map(self.tangents.get, step.inputs)]
            self.tangents |= dict.fromkeys(step.outputs)
            if any(given) and any(x.dtype.kind in "fc" for x in step.outputs):
                self.tangents.update(zip(step.outputs, self._pushed(step, given), strict=True))
        return self.tangents.get(value)

    def _pushed(self, step: Step, given: Tangents) -> Tangents:
        """The tangents of a step's outputs, from those of its inputs."""
        filled = (tangent or zeros(x) for x, tangent in zip(step.inputs, given, strict=True))
        try:
            if isinstance(operation := step.operation, Custom):
                operation.refuse_captured(given)
            match operation:
                case View() | Update():
                    return apply(operation, *filled)
                case Scan() | While():
                    return self._loop(operation, step, given)
                case Cond() | Let():
                    return self._once(operation, step, given)
                case Custom(is_reverse=False):
                    return operation.rule(*operation.arguments([*filled]), *operation.residuals(step.inputs))
                case Operation():
                    terms = ([x and Term(x) for x in values] for values in (step.inputs, step.outputs, given))
                    if own := operation.tangent(*terms):
                        return [x and x.value for x in own]
            return [self._transposed(step, x) if x.dtype.kind in "fc" else None for x in step.outputs]
        except GradientError as error:
            return [apply(Refused(str(error)), x)[0] if x.dtype.kind in "fc" else None for x in step.outputs]

    def _transposed(self, step: Step, output: Value) -> Value | None:
        """The reverse rule is linear in the output's gradient. Its own reverse rule therefore gives the tangent."""
        seed = Value(output.type)
        sweep = Sweep({seed}, self.context, since := next_serial())
        for target, part in [*sweep.parts(step, [Term(seed) if x is output else None for x in step.outputs])]:
            if tangent := self.tangent(target.value):
                term = part if isinstance(part, Term) else part(target.like(0, target.shape))
                sweep.add(fitted(term, target.value).value, Term(tangent))
        sweep.run()
        total = sweep.take(seed)
        if total and isinstance(step.operation, Custom):
            return _without(seed, total.value, step, since)
        return total.value if total else None

    def _loop(self, loop: Scan | While, step: Step, given: Tangents) -> Tangents:
        """For cᵢ₊₁ = f(cᵢ, xᵢ): ċᵢ₊₁ = jvp(f)(ċᵢ, ẋᵢ). The tangents are further carries, so there is no tape."""
        a, active = loop.carry_count, {i for i, tangent in enumerate(given) if tangent}
        while True:  # a carry varies from the start if it does after any trip
            body = dual(loop.body, active, self.context)
            if (reached := {i for i in range(a) if body.tangents[i]}) <= active:
                break
            active |= reached

        def paired(values: Sequence[Value], tangents: dict[int, Value]) -> tuple[Value, ...]:
            """Each value followed by any tangent of it, which keeps the carries, slices and others together."""
            return tuple(x for i, value in enumerate(values) for x in (value, tangents.get(i)) if x)

        varying = {i: body.tangent(i) for i, tangent in enumerate(body.tangents) if tangent or (i < a and i in active)}
        bodies = [Function(paired(body.parameters, body.seeds), paired(body.results, varying))]
        if isinstance(loop, While):
            unused = {i: Value(seed.type) for i, seed in body.seeds.items()}
            bodies.insert(0, Function(paired(loop.condition.parameters, unused), loop.condition.results))
            changes: dict[str, Any] = {}
        else:
            carries, both = (end + sum(i < end for i in active) for end in (a, a + loop.sliced))
            changes = {"carries": carries, "sliced": both - carries}
        first = {i: given[i] or zeros(step.inputs[i]) for i in active}
        outputs = iter(apply(loop.with_bodies(bodies, **changes), *paired(step.inputs, first)))
        tangents = []
        for i, old in enumerate(step.outputs):
            self.better[old] = next(outputs)
            tangents.append(next(outputs) if i in varying else None)
        return tangents

    def _once(self, operation: Cond | Let, step: Step, given: Tangents) -> Tangents:
        """For a Cond or a Let, which runs one body f once: ẏ = jvp(f)(ẋ), in that same body."""
        active = {i: tangent for i, tangent in enumerate(given[operation.own_inputs :]) if tangent}
        duals, count = [dual(body, active, self.context) for body in operation.bodies.values()], len(step.outputs)
        varying = [i for i in range(count) if any(x.tangents[i] for x in duals)]
        bodies = (Function((*x.parameters, *x.seeds.values()), (*x.results, *map(x.tangent, varying))) for x in duals)
        outputs = apply(operation.with_bodies(bodies), *step.inputs, *active.values())
        self.better |= dict(zip(step.outputs, outputs, strict=False))
        return [*map(dict(zip(varying, outputs[count:], strict=True)).get, range(count))]
