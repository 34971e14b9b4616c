"""Gives a loop or branch only the parts of arrays that it uses, so that what it depends on shows in its inputs.

A loop that reads `a[i]` and writes `b[i]` then walks along `a` and stacks its results, and has no counter or carry.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lingraph.core.layout import Layout
from lingraph.core.structure import Cond, Scan, Update, View, While, broadcast_to, free_symbols, view
from lingraph.core.values import INDEX, ArrayType, Function, Op, Step, Value, ancestors, apply, close_over, next_serial
from lingraph.library_nodes.elementwise import Elementwise, expression_of, full, iota
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.graph.loops.footprints import Trips, footprints

#: The content of each part of an array.
Parts = dict[Layout, Value]


@dataclasses.dataclass
class Split:
    """An input that the bodies change by Updates alone, and the parts that take its place."""

    array: Value
    #: Its position among the bodies' parameters.
    parameter: int
    #: The part that holds each view.
    homes: dict[Layout, Layout]

    @property
    def parts(self) -> list[Layout]:
        return [*dict.fromkeys(self.homes.values())]

    def step(self, operation: View | Update, parts: Parts, *new: Value) -> Value | Parts:
        """What a View of the array gives, or what its parts hold after an Update."""
        if not (home := self.homes.get(layout := operation.layout)):
            return view(self.array, layout)
        local = Layout.dense(home.shape) if home == layout else layout.moved(-home.offset)
        return parts | {home: _updated(parts[home], local, *new)} if new else view(parts[home], local)


class Localized(NamedTuple):
    """A loop or branch that takes and gives parts of arrays."""

    operation: Op
    inputs: tuple[Value, ...]
    #: Turns its outputs into those of the original.
    finish: Callable[[Sequence[Value]], list[Value]]


def localized(operation: Scan | While | Cond, inputs: Sequence[Value]) -> Localized:
    trips = Trips(operation.counter, operation.first, operation.length) if isinstance(operation, Scan) else Trips()
    own, operands = inputs[: operation.own_inputs], inputs[operation.own_inputs :]
    splits, start = _splits(operation, operands, trips), next_serial()
    changing = operation.carry_count + (operation.sliced if isinstance(operation, Scan) else 0)
    is_loop, taken = not isinstance(operation, Cond), {split.parameter for split in splits.values()}

    # A part that stays where it is becomes a carry. One that moves is read from the array, and stacked.
    keys = [(i, part) for i, split in splits.items() for part in split.parts]
    carried = [(i, part) for i, part in keys if is_loop and not trips.moves(part)]
    stacked = [key for key in keys if key not in carried]
    carries = {key: Value(ArrayType(key[1].shape, splits[key[0]].array.dtype)) for key in carried}
    first = {i: {x: carries.get((i, x)) or view(s.array, x) for x in s.parts} for i, s in splits.items()}
    kept = {i: Value(x.type) for i, x in enumerate(_body(operation).parameters[:changing]) if i not in taken}
    arguments = [kept.get(i, x) for i, x in enumerate(operands)]
    others = [i for i in range(len(_body(operation).results)) if i not in splits]

    opened = []
    for name, body in operation.bodies.items():
        ends = _opened(body, arguments, splits, first)
        if name != "condition":
            parts = {(i, part): ends[i][part] for i, part in keys}
            ends = [*map(parts.get, carried), *(ends[i] for i in others), *map(parts.get, stacked)]
        opened.append(Function((*carries.values(), *kept.values()), tuple(ends)))
    bodies, slices, captured = _closed(opened, start, trips)
    changes = {}
    if isinstance(operation, Scan):
        changes = {"carries": len(carried) + operation.carries - len(splits), "sliced": operation.sliced + len(slices)}
    firsts = [*(view(splits[i].array, part) for i, part in carried), *(operands[i] for i in kept)]

    def finish(outputs: Sequence[Value]) -> list[Value]:
        given = dict(zip([*carried, *others, *stacked], outputs, strict=True))
        results = {i: given[i] for i in others} | {i: split.array for i, split in splits.items()}
        for i, part in keys:
            results[i] = _updated(results[i], (trips.moves(part) and trips.stacked(part)) or part, given[i, part])
        return [results[i] for i in sorted(results)]

    return Localized(operation.with_bodies(bodies, **changes), (*own, *firsts, *slices, *captured), finish)


def _body(operation: Scan | While | Cond) -> Function:
    return operation.if_true if isinstance(operation, Cond) else operation.body


def _splits(operation: Scan | While | Cond, operands: Sequence[Value], trips: Trips) -> dict[int, Split]:
    """The arrays that can be split, by their positions among the results."""
    splits: dict[int, Split] = {}
    bodies, is_loop = operation.bodies, not isinstance(operation, Cond)
    for result in range(operation.carry_count if is_loop else len(_body(operation).results)):
        origin = _versions(_body(operation).results[result])[-1]
        position = None if origin.step else _body(operation).parameters.index(origin)
        if (
            position is None
            or (is_loop and position != result)
            or any(x.parameter == position for x in splits.values())
        ):
            continue
        uses = [_uses(body, position, None if name == "condition" else result) for name, body in bodies.items()]
        accesses: list[Any] = [step.operation for found in uses for step in found or ()]
        read, written = ([x.layout for x in accesses if isinstance(x, kind)] for kind in (View, Update))
        if None not in uses and written and (homes := footprints(read, written, trips, origin.type.size)):
            splits[result] = Split(operands[position], position, homes)
    return splits


def _versions(value: Value) -> list[Value]:
    """The value, and the arrays that Updates made it from."""
    versions = [value]
    while (step := versions[-1].step) and isinstance(step.operation, Update):
        versions.append(step.inputs[0])
    return versions


def _uses(body: Function, parameter: int, result: int | None) -> list[Step] | None:
    """The Updates from the parameter to the result, and the Views of each version. None if it has any other use."""
    versions = _versions(body.parameters[parameter] if result is None else body.results[result])
    users = [user for value in versions for user in body.users[value]]
    views = [x for x in users if x and isinstance(x.operation, View)]
    updates = [value.step for value in versions if value.step]
    is_only = len(users) == len(views) + len(updates) + (result is not None)
    return [*views, *updates] if is_only and versions[-1] is body.parameters[parameter] else None


def _opened(body: Function, arguments: Sequence[Value], splits: dict[int, Split], first: dict[int, Parts]) -> list[Any]:
    """The body's results for these arguments, with the parts in the place of each array that is split."""
    new: dict[Value, Any] = dict(zip(body.parameters, arguments, strict=True))
    owners = {body.parameters[split.parameter]: split for split in splits.values()}
    new |= {body.parameters[split.parameter]: first[i] for i, split in splits.items()}
    for step in body.steps:
        inputs = [new[x] for x in step.inputs]
        if isinstance(step.operation, View | Update) and (split := owners.get(step.inputs[0])):
            new[step.outputs[0]] = split.step(step.operation, *inputs)
            owners |= {step.outputs[0]: split} if isinstance(step.operation, Update) else {}
        else:
            new.update(zip(step.outputs, apply(step.operation, *inputs), strict=True))
    return [new[x] for x in body.results]


def _closed(bodies: Sequence[Function], start: int, trips: Trips) -> tuple[list[Function], list[Value], list[Value]]:
    """Moves the views of outer arrays and the expressions in counters out of the bodies.

    Gives the bodies, the stacks of those that differ from trip to trip, and the others.
    """
    moved: set[Value] = set()
    slices: dict[Value, Value] = {}

    def is_outer(value: Value) -> bool:
        return value in moved or (value.step.serial < start if value.step else value not in bodies[0].parameters)

    for step in ancestors((x for body in bodies for x in body.results), is_outer):
        value, symbols = step.outputs[0], free_symbols(step)
        is_free = isinstance(step.operation, View) or (isinstance(step.operation, Elementwise) and not step.inputs)
        if is_free and all(map(is_outer, step.inputs)) and (step.inputs or symbols):
            if trips.counter not in symbols:
                moved.add(value)
            elif stack := _stack(value, trips):
                slices[value] = stack
    longer = [Function((*body.parameters, *slices), body.results) for body in bodies]
    closed, captured = close_over(longer, lambda value: value in slices or is_outer(value))
    return closed, [*slices.values()], captured


def _stack(value: Value, trips: Trips) -> Value | None:
    """What the value is on each trip."""
    if value.step and isinstance(value.operation, View):
        layout = trips.stacked(value.operation.layout)
        return view(value.step.inputs[0], layout) if layout else None
    if value.type != ArrayType((), INDEX) or not (line := trips.line(expression_of(value))):
        return None
    start, slope = (Term(full((), x, INDEX)) for x in line)
    return (Term(iota(trips.length)) * slope + start).value


def _updated(array: Value, layout: Layout, new: Value) -> Value:
    if layout.is_dense and layout.size == array.type.size and layout.offset == 0:
        return view(broadcast_to(new, layout.shape), Layout.dense(array.shape))
    return apply(Update(layout), array, new)[0]
