"""Runs the rules over a function and the bodies in it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from lingraph.core.sizes import is_fixed
from lingraph.core.structure import Scan, While, bodies_of, carries_of, own_inputs
from lingraph.core.values import Function, Step, Value, apply, substituted
from lingraph.library_nodes.base import Primitive
from lingraph.transforms.algebra import rules
from lingraph.transforms.algebra.context import Context, Loop, Settings
from lingraph.transforms.algebra.facts import Facts
from lingraph.transforms.algebra.fallback import sink
from lingraph.transforms.algebra.likelihood import cholesky_likelihood
from lingraph.transforms.algebra.properties import NOTHING, Is
from lingraph.transforms.algebra.search import plan_chains
from lingraph.transforms.simplify import share

Rule = Callable[[Value, Facts], Value | None]

BEFORE_ORDERING: tuple[Rule, ...] = (cholesky_likelihood, rules.shared_determinant, rules.slice_before_elementwise)
AFTER_ORDERING: tuple[Rule, ...] = (rules.common_factor, rules.outer_product, rules.scale_and_add)
MOST_ROUNDS = 8
#: How many trips a while loop is taken to make.
WHILE_TRIPS = 20


def rewrite(function: Function, settings: Settings, given: Sequence[Is] = (), loop: Loop | None = None) -> Function:
    """`given` is what is known of the parameters."""

    def facts_of(function: Function) -> Facts:
        return Facts(Context(function, settings, loop or Loop()), given)

    def applied(function: Function, rules: Sequence[Rule]) -> Function:
        for rule in rules:
            for _ in range(MOST_ROUNDS):
                if not (better := _matches(rule, facts_of(function))):
                    break
                settings.fired[rule.__name__.replace("_", " ")] += len(better)
                function = share(Function(function.parameters, substituted(function.results, better)))
        return function

    if any(bodies_of(step.operation) for step in function.steps):
        facts = facts_of(function)
        function = function.rewritten(lambda step, inputs: apply(_with_bodies(step, facts, settings), *inputs))
    if any(isinstance(step.operation, Primitive) for step in function.steps):
        function, fired, _ = plan_chains(facts_of(applied(function, BEFORE_ORDERING)))
        settings.fired.update(fired)
        function = sink(applied(function, AFTER_ORDERING))
    return function


def _matches(rule: Rule, facts: Facts) -> dict[Value, Value]:
    """From the last step back, so that a rule sees the whole of a sum before any part of it."""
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


def _with_bodies(step: Step, facts: Facts, settings: Settings) -> Any:
    operation = step.operation
    if not (bodies := bodies_of(operation)) or getattr(operation, "likely", False):
        return operation
    loop, given = Loop(), known_inside(step, facts)
    if isinstance(operation, Scan):
        fixed = range(operation.carries + operation.sliced, len(step.inputs))
        runs = is_fixed(operation.length) and operation.length > 0
        loop = Loop(frozenset(fixed), facts.context.size(operation.length), runs)
    elif isinstance(operation, While):
        loop = Loop(frozenset(range(len(step.outputs), len(step.inputs))), WHILE_TRIPS, surely_runs=False)
    factorised = (i for i in loop.invariant if facts.solvers.has_lu(step.inputs[i]))
    loop = dataclasses.replace(loop, factorised=frozenset(factorised))
    return dataclasses.replace(operation, **{name: rewrite(f, settings, given, loop) for name, f in bodies.items()})


def known_inside(step: Step, facts: Facts) -> list[Is]:
    """Of the parameters of its bodies. Rounding can wear a carry's structure away, trip by trip."""
    operation = step.operation
    pairs = zip(step.inputs[own_inputs(operation) :], next(iter(bodies_of(operation).values())).parameters, strict=True)
    carries = carries_of(operation)
    return [facts.of(x) if i >= carries and inner.type.ndim > 1 else NOTHING for i, (x, inner) in enumerate(pairs)]
