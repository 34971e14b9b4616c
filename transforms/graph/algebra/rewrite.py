"""Runs the rules over a function and the bodies in it."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

from lingraph.core.structure import Scan, While, is_fallback
from lingraph.core.values import Function, Op, Step, Value, apply, substituted
from lingraph.library_nodes.base import Primitive
from lingraph.transforms.graph.algebra import rules
from lingraph.transforms.graph.algebra.context import Context, Loop
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.fallback import sink
from lingraph.transforms.graph.algebra.likelihood import cholesky_likelihood
from lingraph.transforms.graph.algebra.properties import NOTHING, Is
from lingraph.transforms.graph.algebra.search import plan_chains
from lingraph.transforms.graph.cse import cse
from lingraph.transforms.options import Options

Rule = Callable[[Value, Facts], Value | None]

BEFORE_ORDERING: tuple[Rule, ...] = (cholesky_likelihood, rules.shared_determinant, rules.slice_before_elementwise)
AFTER_ORDERING: tuple[Rule, ...] = (rules.common_factor, rules.outer_product, rules.scale_and_add)
MOST_ROUNDS = 8
#: How many trips a while loop is taken to make.
WHILE_TRIPS = 20


def rewrite(
    function: Function, options: Options, fired: Counter[str], given: Sequence[Is] = (), loop: Loop | None = None
) -> Function:
    """The function with its linear algebra rewritten: first in its bodies, and then by rules, ordering and rules.

    Each rule that applies is counted in `fired`. `given` is the structure of the parameters, and `loop` the loop whose
    body the function is.
    """

    def facts_of(function: Function) -> Facts:
        return Facts(Context(function, options, loop or Loop()), given)

    if any(step.operation.bodies for step in function.steps):
        facts = facts_of(function)
        function = function.rewritten(lambda step, inputs: apply(_with_bodies(step, facts, options, fired), *inputs))
    if any(isinstance(step.operation, Primitive) for step in function.steps):
        function, chosen, _ = plan_chains(facts_of(applied(function, BEFORE_ORDERING, facts_of, fired)))
        fired.update(chosen)
        function = sink(applied(function, AFTER_ORDERING, facts_of, fired))
    return function


def applied(
    function: Function, rules: Sequence[Rule], facts_of: Callable[[Function], Facts], fired: Counter[str]
) -> Function:
    """The function after each of the rules in turn has been applied until it no longer matches."""
    for rule in rules:
        for _ in range(MOST_ROUNDS):
            if not (better := _matches(rule, facts_of(function))):
                break
            fired[rule.__name__.replace("_", " ")] += len(better)
            function = cse(Function(function.parameters, substituted(function.results, better)))
    return function


def _matches(rule: Rule, facts: Facts) -> dict[Value, Value]:
    """The replacements that a rule finds. It goes from the last step back, to see a whole sum before its parts."""
    better: dict[Value, Value] = {}
    needed = set(facts.context.function.results)
    for step in reversed(facts.context.function.steps):
        for value in (output for output in step.outputs if output in needed):
            if new := rule(value, facts):
                better[value] = new
            pending = [new] if new else list(step.inputs)
            while pending:
                needed.add(source := pending.pop())
                pending += source.step.inputs if source.step and not facts.context.users[source] else ()
    return better


def _with_bodies(step: Step, facts: Facts, options: Options, fired: Counter[str]) -> Op:
    operation = step.operation
    if not operation.bodies or is_fallback(operation):
        return operation
    given, loop = known_inside(step, facts), loop_of(step, facts)
    return operation.map_bodies(lambda body: rewrite(body, options, fired, given, loop))


def loop_of(step: Step, facts: Facts) -> Loop:
    """What a step's bodies need to know of it. A branch counts as a loop of one trip."""
    operation, loop = step.operation, Loop()
    if isinstance(operation, Scan):
        fixed = range(operation.carries + operation.sliced, len(step.inputs))
        loop = Loop(frozenset(fixed), facts.context.size(operation.length), operation.surely_runs)
    elif isinstance(operation, While):
        loop = Loop(frozenset(range(len(step.outputs), len(step.inputs))), WHILE_TRIPS, surely_runs=False)
    factorised = (i for i in loop.invariant if facts.solvers.has_lu(step.inputs[i]))
    return dataclasses.replace(loop, factorised=frozenset(factorised))


def known_inside(step: Step, facts: Facts) -> list[Is]:
    """The structure of the parameters of a step's bodies. A carry has none, since rounding can wear it away."""
    operation = step.operation
    pairs = zip(step.inputs[operation.own_inputs :], next(iter(operation.bodies.values())).parameters, strict=True)
    carries = operation.carry_count
    return [facts.of(x) if i >= carries and inner.type.ndim > 1 else NOTHING for i, (x, inner) in enumerate(pairs)]
