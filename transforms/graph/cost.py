"""Counts the operations and bytes of a value graph, and compares graphs whose sizes may be unknown."""

import itertools
import random
from collections.abc import Callable, Iterable, Mapping

import sympy

from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, canonical, is_fixed, nominal
from lingraph.core.structure import Cond, Scan, Update, While
from lingraph.core.values import Step
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.elementwise import Elementwise, is_rematerializable
from lingraph.library_nodes.terms.term import compact

#: How many operations moving an element is worth, and starting a kernel.
PER_ELEMENT, PER_STEP = 8, 50
#: What stands for the number of trips of a while loop.
TRIPS = sympy.Symbol("trips", integer=True)


def flops(step: Step) -> Size:
    """A step's floating-point operations. A real multiply-add is two, and a complex one eight."""
    if isinstance(step.operation, Operation):
        return step.operation.flops(*(value.type for value in step.inputs))
    return _inside(step, flops)


def traffic(step: Step) -> Size:
    """The bytes of a step's operands, as if each were read or written once."""
    if isinstance(step.operation, Update):
        return 2 * step.operation.layout.size * step.inputs[0].dtype.itemsize
    if not isinstance(step.operation, Operation):
        return _inside(step, traffic)
    results = (value for name, value in zip(step.operation.outputs, step.outputs, strict=True) if name != "_res")
    return sum(value.type.size * value.dtype.itemsize for value in {*map(compact, step.inputs), *results})


def effort(step: Step) -> Size:
    """A step's estimated time, in operations.

    An elementwise step will mostly be fused with others, but is stored if it feeds a primitive.
    """
    if not isinstance(step.operation, Operation):
        return _inside(step, effort)
    if is_rematerializable(step.outputs[0]):
        return 0
    elements = traffic(step) // step.outputs[0].dtype.itemsize
    if isinstance(step.operation, Elementwise):
        return flops(step) + PER_ELEMENT * elements // 4 + PER_STEP
    stored = (
        x.type.size
        for x in step.inputs
        if isinstance(x.operation, Elementwise) and isinstance(step.operation, Primitive)
    )
    return flops(step) + PER_ELEMENT * (elements + sum(stored)) + PER_STEP


def total(steps: Iterable[Step], measure: Callable[[Step], Size]) -> Size:
    """The sum of a measure over the steps, which may be symbolic."""
    counts = [measure(step) for step in steps]
    return sum(counts) if is_fixed(*counts) else sympy.Add(*map(canonical, counts))


def _inside(step: Step, measure: Callable[[Step], Size]) -> Size:
    """Measures a step's bodies: a loop's for every trip, and a branch's likely arm, or else its costlier one."""
    operation = step.operation
    bodies = [total(body.steps, measure) for body in operation.bodies.values()]
    if isinstance(operation, Cond):
        return bodies[0] if operation.likely else max(bodies, key=nominal)
    if isinstance(operation, Scan) and operation.counter:
        counter, first = canonical(sympy.Symbol(operation.counter)), canonical(operation.first)
        return sympy.expand(sympy.summation(bodies[0], (counter, first, first + canonical(operation.length) - 1)))
    trips = canonical(operation.length) if isinstance(operation, Scan) else TRIPS if isinstance(operation, While) else 1
    return trips * sum(bodies)


def never_more(new: Size, old: Size, hints: Mapping[str, int]) -> bool:
    """Whether a count is at most another, at the hinted sizes and on a grid of values for each other symbol."""
    saving = canonical(old) - canonical(new)
    saving = saving.subs({symbol: hints[symbol.name] for symbol in saving.free_symbols if symbol.name in hints})
    symbols, values = sorted(saving.free_symbols, key=str), (3, 1000, 1_000_000)
    points: Iterable[Iterable[int]] = itertools.product(values, repeat=len(symbols))
    if len(symbols) > 5:
        rng = random.Random(0)
        points = (rng.choices(values, k=len(symbols)) for _ in range(300))
    return all(saving.xreplace(dict(zip(symbols, map(sympy.Integer, point), strict=True))) >= 0 for point in points)
