"""Turns a Python loop whose trips are independent into operations on a batch, as `vmap` would."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from lingraph.core.custom import has_reverse_rule
from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, nominal, symbols_in
from lingraph.core.structure import Assume, Blank, Cond, Scan, Update, View, While, every_step, free_symbols, view
from lingraph.core.values import Function, Op, Step, Value, apply, close_over
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.transforms.graph.batching import Batch, batched
from lingraph.transforms.graph.loops.localize import Localized, localized

#: A batch may make temporaries of this many bytes, or of twice the loop's largest input or output.
LARGEST_BATCH = 32 << 20
#: In bytes, the largest matrix that a batch keeps in vector lanes, and what each of a symbolic number of trips may add.
LARGEST_TILE = 2048
LIGHT = Elementwise, View, Assume, Update, Blank


def vectorize(function: Function, differentiated: bool = False) -> Function:
    """for i: y[i] = f(x[i]) becomes y = vmap(f)(x). With `differentiated`, a gradient will be taken of the result.

    What a loop only sums up or compares is computed as a batch too, and is then combined in the order as written.
    """
    if not any(_is_candidate(step.operation) for step in every_step(function)):
        return function
    return function.rewritten(Vectorizer(differentiated).outer)


def _is_candidate(operation: Op) -> bool:
    if not isinstance(operation, Scan) or not operation.is_traced or operation.keeps or has_reverse_rule(operation):
        return False
    if is_fixed(operation.length):
        return bool(operation.length > 1)
    return operation.surely_runs or not operation.can_fail()


@dataclasses.dataclass
class Vectorizer:
    """The rewriting rules, from the outermost loop inwards."""

    differentiated: bool

    def outer(self, step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        """A loop that must run in order stays as it is written, because its parts would be copied for nothing."""
        if _is_candidate(step.operation):
            local = self._localized(step, inputs)
            if outputs := self._fissioned(local.operation, local.inputs):
                return local.finish(outputs)
        return apply(step.operation.map_bodies(lambda body: vectorize(body, self.differentiated)), *inputs)

    def _inner(self, step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        """The rule inside a loop that may turn out to be independent."""
        if not (isinstance(step.operation, While | Cond) or _is_candidate(step.operation)):
            return self.outer(step, inputs)
        local = self._localized(step, inputs)
        return local.finish(self._fissioned(local.operation, local.inputs) or apply(local.operation, *local.inputs))

    def _localized(self, step: Step, inputs: tuple[Value, ...]) -> Localized:
        operation = step.operation.map_bodies(lambda body: body.rewritten(self._inner))
        assert isinstance(operation, Scan | While | Cond)
        return localized(operation, inputs)

    def _fissioned(self, loop: Op, inputs: Sequence[Value]) -> list[Value] | None:
        """Loop fission: what depends on no carry is done for all trips at once, and a loop does the rest, if any."""
        if not isinstance(loop, Scan) or loop.counter in symbols_in(*_shapes_in(loop.body)):
            return None
        body, a, b = loop.body, loop.carries, loop.carries + loop.sliced
        ordered = _reached(body, body.parameters[:a])
        counted = (x for step in body.steps if loop.counter in free_symbols(step) for x in step.outputs)
        free = _reached(body, [*body.parameters[a:b], *counted]) - ordered
        # Of a carry that no trip reads, only the last value counts.
        late = [i for i, x in enumerate(body.results) if x in ordered or (i < a and _is_read(loop, i))]
        early, carries = [i for i in range(len(body.results)) if i not in late], [i for i in late if i < a]
        rest = Function(tuple(body.parameters[i] for i in carries), tuple(body.results[i] for i in late))
        (rest,), taken = close_over([rest], lambda value: value in free or not value.step)
        handed = [x for x in taken if x in free]
        arrays = (x.step.inputs[0] if x.step and isinstance(x.operation, View) else x for x in inputs)
        allowed = LARGEST_BATCH if is_fixed(loop.length) else LARGEST_TILE * _at_large_sizes(loop.length)
        room = max(allowed, 2 * _largest([*arrays, *apply(loop, *inputs)]))
        stored = _largest([*handed, *(body.results[i] for i in early if i < a)])
        if _at_large_sizes(loop.length) * stored > room or (late and not _pays(body, free, ordered)):
            return None

        first = Function(body.parameters[a:], (*handed, *(body.results[i] for i in early)))
        stacks = self._at_once(dataclasses.replace(loop, body=first, carries=0), inputs[a:], room)
        given = dict(zip(body.parameters, inputs, strict=True)) | dict(zip(handed, stacks, strict=False))
        inner = dict(zip(taken, rest.parameters[len(carries) :], strict=True))
        order = [*handed, *(x for x in taken if x not in free)]
        rest = Function((*rest.parameters[: len(carries)], *map(inner.__getitem__, order)), rest.results)
        second = dataclasses.replace(loop, body=rest, carries=len(carries), sliced=len(handed))
        outputs = dict(zip(late, apply(second, *(inputs[i] for i in carries), *(given[x] for x in order)), strict=True))
        last = 0 if loop.reverse else loop.length - 1
        for i, stack in zip(early, stacks[len(handed) :], strict=True):
            outputs[i] = view(stack, Layout.dense(stack.shape).indexed(0, last)) if i < a else stack
        return [outputs[i] for i in sorted(outputs)]

    def _at_once(self, loop: Scan, inputs: Sequence[Value], room: float) -> Sequence[Value]:
        """The stacks that a loop without carries gives. It stays a loop if a temporary would outgrow `room` bytes."""
        if loop.counter not in free_symbols(*loop.body.steps):
            parameters = tuple(Value(x.type) for x in inputs)
            batch = Function(parameters, tuple(batched(loop.body, parameters, Batch(loop.length, self.differentiated))))
            if _largest(x for s in every_step(batch) if not isinstance(s.operation, View) for x in s.outputs) <= room:
                return batch(*inputs)
        return apply(loop, *inputs)


def _is_read(loop: Scan, carry: int) -> bool:
    """Whether a carry's first value may matter."""
    return bool(loop.body.users[loop.body.parameters[carry]]) or not loop.surely_runs


def _pays(body: Function, free: set[Value], ordered: set[Value]) -> bool:
    """Whether to split a loop that has to stay. That hides each half from the algebra of the other.

    So the rest must be elementwise, or the part that leaves must be on small matrices, which gain from vector lanes.
    """
    heavy = [x for step in body.steps if not isinstance(step.operation, LIGHT) for x in step.outputs]
    leaving = [y for x in heavy if x in free and x.step for y in (x, *x.step.inputs)]
    is_small = _largest(leaving) <= LARGEST_TILE and any(isinstance(x.operation, Primitive) for x in leaving)
    return bool(leaving) and (is_small or ordered.isdisjoint(heavy))


def _shapes_in(body: Function) -> list[Size]:
    return [size for step in body.steps for value in step.outputs for size in value.shape]


def _reached(function: Function, sources: Iterable[Value]) -> set[Value]:
    """The sources, and all that depends on them."""
    reached = set(sources)
    for step in function.steps:
        reached.update(() if reached.isdisjoint(step.inputs) else step.outputs)
    return reached


def _largest(values: Iterable[Value]) -> float:
    return max((_at_large_sizes(x.type.size) * x.dtype.itemsize for x in values), default=0)


def _at_large_sizes(size: Size) -> float:
    """Memory must not run out at any size, whichever was seen first."""
    return nominal(size, dict.fromkeys(symbols_in(size), 2**20))
