"""Chooses which products to look inside, by the cost of the whole function that comes of it.

A product that has several users is better computed once, unless all of them can do without it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from lingraph.core.values import Function, Value, substituted
from lingraph.library_nodes import Getri
from lingraph.library_nodes.det import LuDet
from lingraph.library_nodes.slogdet import LuSlogdet
from lingraph.transforms.graph import cost
from lingraph.transforms.graph.algebra.factors import Chain
from lingraph.transforms.graph.algebra.facts import Facts
from lingraph.transforms.graph.algebra.fallback import with_fallbacks, without_conditions
from lingraph.transforms.graph.algebra.order import Planner
from lingraph.transforms.graph.algebra.requests import Request, leaves, request
from lingraph.transforms.graph.cse import cse

#: The search ends when the functions that it has tried have this many steps together.
BUDGET = 4000
#: A shared product is worth a try with this many operations, or with a thousand times that over all trips of its loop.
SMALLEST_TRIED = 20_000


class Version(NamedTuple):
    """The function as it is rewritten if the products in `opened` are expanded into their users' chains."""

    function: Function
    fired: list[str]
    opened: frozenset[Value]


def plan_chains(facts: Facts) -> Version:
    """The cheapest version found by a greedy search over which products to expand."""
    context, steps = facts.context, facts.context.function.steps
    everything = facts.reader(lambda value: True)
    products = [step.outputs[0] for step in steps if everything.inside(step.outputs[0])]
    products = _not_squared(products, facts)
    written = best = _version(facts, frozenset())
    single = frozenset(value for value in products if context.uses(value) == 1)
    repeats = max(1, context.loop.trips / 1000)
    large = [x for x in products if x.step and context.size(cost.flops(x.step)) * repeats >= SMALLEST_TRIED]
    tried, tries = {best.opened}, max(3, BUDGET // max(len(steps), 1))

    def improves(opened: frozenset[Value]) -> bool:
        nonlocal best
        if opened in tried or len(tried) >= tries:
            return False
        tried.add(opened)
        new = _version(facts, opened)
        functions = new.function, best.function
        # A check outweighs the work at the smallest sizes, but not by enough to give up the gain at all others.
        is_better = context.is_quicker(*(f.steps for f in functions))
        best = new if is_better and context.is_never_more(*map(without_conditions, functions)) else best
        return best is new

    # Try large single-use products one by one only if opening them all didn't help, as with an unknown size.
    doubtful = [value for value in large if value not in single] if improves(single) else large
    improves(single.union(large, (value for value in products if isinstance(value.operation, Getri))))
    while any([improves(best.opened ^ {value}) for value in doubtful]):  # noqa: C419 - each gets its turn
        pass
    # A solve for an inverse needs no check, so it can gain where the other small products together don't.
    improves(best.opened.union(value for value in single if isinstance(value.operation, Getri)))
    if best is not written:
        before, after = (sum(isinstance(s.operation, Getri) for s in v.function.steps) for v in (written, best))
        best.fired.extend(["chain order", *["inverse to solve"] * (before - after)])
    return best


def _not_squared(products: list[Value], facts: Facts) -> list[Value]:
    """The products, less each Z that is used as in Zᵀ Z: it may be far better conditioned than its factors."""
    reader, squared = facts.reader(lambda value: facts.context.uses(value) == 1), set[Value]()
    for value in products:
        counts = Counter(factor.matrix for factor in (reader.inside(value) or Chain(())).factors)
        squared.update(x for x, count in counts.items() if count > 1 and not isinstance(x.operation, Getri))
    return [value for value in products if value not in squared]


def _version(facts: Facts, opened: Collection[Value]) -> Version:
    function, reader = facts.context.function, facts.reader(opened.__contains__)
    planner = Planner(facts, reader)
    for step in function.steps:
        reader.inside(step.outputs[0])

    requests: dict[Value, Request] = {}
    pending, needed = list(function.results), set()
    while pending:
        if (value := pending.pop()) not in needed and value.step:
            needed.add(value)
            if facts.context.users[value] and (found := request(value, reader)):
                requests[value] = found
            pending += leaves(requests[value].chain.factors) if value in requests else value.step.inputs

    better: dict[Value, Value] = {}
    conditions: dict[Value, Value] = {}
    for step in function.steps:
        if found := requests.get(value := step.outputs[0]):
            chain, kind, rule, finish = found
            term, condition = planner.compute(chain, kind)
            if condition and not facts.context.checks:
                continue
            conditions |= {value: condition.value} if condition else {}
            better[value] = finish(term).reshape(value.shape).value
            planner.fired += [rule] * bool(rule)
        elif isinstance(node := step.operation, LuDet | LuSlogdet) and (inverse := facts.solvers.inverse_in(step)):
            solver = facts.solvers[inverse.matrix]
            first, *rest = solver.using(lambda solver: solver.determinant(node))
            better |= zip(step.outputs, (x.value for x in (first.flipped(False, inverse.conj), *rest)), strict=True)
            planner.fired += [solver.rule] * (inverse.matrix in facts.solvers.replaced)
    better = with_fallbacks(function.results, better, conditions) if conditions else better
    new = cse(Function(function.parameters, substituted(function.results, better)))
    return Version(new, planner.fired, frozenset(opened))
