"""Orders the steps that are ready so that few bytes are alive at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from lingraph.core.sizes import nominal
from lingraph.core.structure import Assume, Update, View, bodies_of
from lingraph.core.values import Function, Step, Value, replay

#: The order as it is written stays, with its order of failures, unless another saves this share and these bytes.
WORTHWHILE_SHARE, WORTHWHILE_BYTES = 0.1, 1 << 20
#: Of the steps that became ready last. It keeps the time linear in wide graphs.
MOST_COMPARED = 16


def base_of(value: Value) -> Value:
    """The value whose memory it is in."""
    while value.step and isinstance(value.operation, View | Assume):
        value = value.step.inputs[0]
    return value


class Memory:
    """The bytes that are alive as steps run, without the arguments'."""

    def __init__(self, function: Function, hints: Mapping[str, int]) -> None:
        self.hints, self.alive = hints, 0.0
        self.uses = Counter(base_of(x) for step in function.steps for x in step.inputs)
        self.uses.update(map(base_of, function.results))

    def size(self, value: Value) -> float:
        owns = value.step and base_of(value) is value
        return max(nominal(value.type.size, self.hints), 0) * value.dtype.itemsize if owns else 0

    def _dying(self, step: Step) -> list[Value]:
        return [x for x, count in Counter(map(base_of, step.inputs)).items() if self.uses[x] == count]

    def growth(self, step: Step) -> float:
        if isinstance(step.operation, View | Assume):
            return 0
        return sum(self.size(x) for x in step.outputs if self.uses[x]) - sum(map(self.size, self._dying(step)))

    def run(self, step: Step) -> float:
        """Gives the bytes that are alive during it."""
        node, first = step.operation, step.outputs[0]
        sources = {0: isinstance(node, Update)}
        if hasattr(node, "may_overwrite"):
            sources = {i: node.may_overwrite(node.outputs[0], name) for i, name in enumerate(node.inputs)}
        dying = self._dying(step)
        in_place = any(
            x in dying and x.step and x.type == first.type and sources.get(i) for i, x in enumerate(step.inputs)
        )
        bodies = [node.if_true] if getattr(node, "likely", False) else bodies_of(node).values()
        inside = max((peak(body, body.steps, self.hints) for body in bodies), default=0)
        during = (
            self.alive + sum(self.size(x) for x in step.outputs if self.uses[x]) - in_place * self.size(first) + inside
        )
        self.alive += self.growth(step)
        self.uses.subtract(map(base_of, step.inputs))
        return during


def peak(function: Function, order: Sequence[Step], hints: Mapping[str, int]) -> float:
    return max(map(Memory(function, hints).run, order), default=0)


def scheduled(function: Function, hints: Mapping[str, int]) -> Function:
    before = peak(function, function.steps, hints)
    if before < WORTHWHILE_BYTES:
        return function
    orders = [(peak(function, order, hints), order) for order in (_greedy(function, hints), _depth_first(function))]
    after, order = min(orders, key=lambda pair: pair[0])
    if before - after < max(WORTHWHILE_BYTES, WORTHWHILE_SHARE * before):
        return function
    new = replay(order, {value: value for value in function.parameters})
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _greedy(function: Function, hints: Mapping[str, int]) -> list[Step]:
    """Of the ready steps, always the one that frees the most."""
    memory, order = Memory(function, hints), []
    waiting = {step: {x.step for x in step.inputs if x.step} for step in function.steps}
    ready = [step for step, sources in waiting.items() if not sources]
    while ready:
        step = min(ready[-MOST_COMPARED:], key=lambda step: (memory.growth(step), step.serial))
        ready.remove(step)
        order.append(step)
        memory.run(step)
        for user in dict.fromkeys(user for x in step.outputs for user in function.users[x] if user):
            waiting[user].discard(step)
            ready += [user] * (not waiting[user])
    return order


def _depth_first(function: Function) -> list[Step]:
    """Each step as late as it can be, which finishes one branch before it starts the next."""
    order: dict[Step, None] = {}
    pending = [value.step for value in reversed(function.results) if value.step]
    while pending:
        if missing := [x.step for x in pending[-1].inputs if x.step and x.step not in order]:
            pending += reversed(missing)
        else:
            order[pending.pop()] = None
    return list(order)
