"""The pass that replaces dense work on a matrix by work on its form, where that is quicker."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import networkx as nx

from lingraph.core.sizes import nominal
from lingraph.core.structure import Scan, View, every_step, is_fallback
from lingraph.core.values import Function, Step, Value, ancestors, apply, close_over, substituted
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.algebra.context import Context, Loop
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.fallback import with_fallbacks
from lingraph.transforms.graph.algebra.likelihood import cholesky_likelihood
from lingraph.transforms.graph.algebra.properties import Is
from lingraph.transforms.graph.algebra.rewrite import applied, known_inside, loop_of
from lingraph.transforms.graph.cse import cse
from lingraph.transforms.graph.dce import dce
from lingraph.transforms.graph.forms.answers import Answer, answer
from lingraph.transforms.graph.forms.known import SMALLEST, Known
from lingraph.transforms.graph.forms.reader import read
from lingraph.transforms.graph.forms.verify import Checked
from lingraph.transforms.graph.licm import is_recomputed
from lingraph.transforms.options import Options

#: The share of its cost that a function must lose, since the algebra has yet to improve the dense steps.
LEAST_GAIN = 0.1
#: With more groups of connected matrices than this, all are rewritten or none.
MOST_GROUPS = 6


def use_forms(
    function: Function, options: Options, fired: Counter[str], given: Sequence[Is] = (), loop: Loop | None = None
) -> Function:
    """The function with its structured matrices unformed, or the same object if none gains.

    The arguments are as for the algebra's `rewrite`.
    """

    def facts_of(function: Function) -> Facts:
        return Facts(Context(function, options, loop or Loop()), given)

    sides = (x.shape[-2:] for step in every_step(function) for x in step.inputs if x.type.ndim > 1)
    if not any(min(nominal(side, options.hints) for side in pair) >= SMALLEST for pair in sides):
        return function
    known, better = read(facts_of(function)), dict[Value, Value]()
    for step in function.steps:
        if step.operation.bodies and not is_fallback(step.operation):
            better.update(zip(step.outputs, _with_bodies(step, known, options, fired), strict=False))
    if better:
        function = dce(Function(function.parameters, substituted(function.results, better)))
        known = read(facts_of(function))
    if known.factors:  # the gradient of a factor is dense, but that of a likelihood need not be
        known = read(facts_of(applied(function, [cholesky_likelihood], facts_of, Counter())))
    new, rules = _cheapest(known, lambda function: facts_of(function).context.effort(function.steps))
    fired.update(rules)
    return new if rules else function


def _with_bodies(step: Step, known: Known, options: Options, fired: Counter[str]) -> Sequence[Value]:
    """New outputs, if a body gains. What makes a structured input moves into it, and licm moves the work out."""
    node, users = step.operation, known.context.users
    count = node.carry_count + (node.sliced if isinstance(node, Scan) else 0)
    changing, fixed = step.inputs[: node.own_inputs + count], step.inputs[node.own_inputs + count :]

    def is_outside(value: Value) -> bool:
        is_free = isinstance(value.operation, View) or is_recomputed(value)
        return bool(users.get(value)) and not is_free and not known.is_structured(value)

    if any(known.is_structured(each.outputs[0]) for each in ancestors(fixed, is_outside)):
        opened = [Function(x.parameters[:count], x(*x.parameters[:count], *fixed)) for x in node.bodies.values()]
        bodies, captured = close_over(opened, is_outside)
        step = Step(node.with_bodies(map(cse, bodies)), (*changing, *captured))
    old, given, loop = [*step.operation.bodies.values()], known_inside(step, known.facts), loop_of(step, known.facts)
    new = [use_forms(body, options, fired, given, loop) for body in old]
    return () if new == old else apply(step.operation.with_bodies(new), *step.inputs)


def _cheapest(known: Known, effort: Callable[[Function], float]) -> tuple[Function, list[str]]:
    """Tries each group of connected matrices in turn, and keeps those that gain. Gives the rules that were used too."""
    function, answers = known.context.function, functools.cache(lambda value: _answer(value, known))
    wanted = {*_needed(function, answers)}
    groups = [group for group in _groups(known) if not wanted.isdisjoint(group)] if wanted else []
    best, rules, chosen = function, list[str](), set[Value]()
    for group in groups if len(groups) <= MOST_GROUPS else [set().union(*groups)]:
        allowed = chosen | group
        found = _needed(function, lambda value, allowed=allowed: answers(value) if value in allowed else None)  # type: ignore[misc]
        if effort(new := _rewritten(function, found)) < (1 - LEAST_GAIN) * effort(best):
            best, rules, chosen = new, [*dict.fromkeys(x.rule or "structured product" for x in found.values())], allowed
    return best, rules


def _groups(known: Known) -> list[set[Value]]:
    """The outputs of the steps that structured values connect. A sum is connected with what lies behind its terms."""
    graph, steps = nx.Graph(), known.context.function.steps
    graph.add_nodes_from(steps)
    for step in steps:
        sources = [x for x in step.inputs if isinstance(step.operation, Reduce) or known.is_structured(x)]
        graph.add_edges_from((step, x.step) for x in sources if x.step)
    return [{x for step in group for x in step.outputs} for group in nx.connected_components(graph)]


def _answer(value: Value, known: Known) -> Answer | None:
    """Without fallbacks, what needs a check is left as it is."""
    found = answer(value, known)
    if found and not known.context.checks and _checks(found.term.value, known.context.function):
        return None
    return found and found._replace(term=found.term.broadcast_to(value.shape))


def _own_steps(value: Value, function: Function) -> list[Step]:
    return ancestors([value], lambda x: bool(function.users.get(x)))


def _checks(value: Value, function: Function) -> list[Step]:
    return [step for step in _own_steps(value, function) if isinstance(step.operation, Checked)]


def _needed(function: Function, answers: Callable[[Value], Answer | None]) -> dict[Value, Answer]:
    """The answers for the values that are still computed, once all their users have theirs."""
    found, seen, pending = {}, set(), [*function.results]
    while pending:
        if (value := pending.pop()) not in seen and value.step:
            seen.add(value)
            if function.users.get(value) and (new := answers(value)):
                found[value] = new
            pending += [found[value].term.value] if value in found else value.step.inputs
    return found


def _rewritten(function: Function, found: dict[Value, Answer]) -> Function:
    better, conditions = {value: x.term.value for value, x in found.items()}, {}
    for value in found:
        if checks := _checks(better[value], function):
            conditions[value] = functools.reduce(Term.__and__, (Term(step.inputs[1]) for step in checks)).value
            better |= {step.outputs[0]: step.inputs[0] for step in checks}
    better = with_fallbacks(function.results, better, conditions)
    return dce(cse(Function(function.parameters, substituted(function.results, better))))
