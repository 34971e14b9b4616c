"""Orders the steps that are ready so that few bytes are alive at once."""

from collections import Counter
from collections.abc import Mapping, Sequence

import networkx as nx

from lingraph.core.sizes import nominal
from lingraph.core.structure import Assume, View, usual_bodies
from lingraph.core.values import Function, Step, Value, replay

#: Steps are reordered only to save this fraction and these bytes, because it changes which failure comes first.
WORTHWHILE_SHARE, WORTHWHILE_BYTES = 0.1, 1 << 20
#: Only this many ready steps, the latest, are compared, which keeps the time linear in wide graphs.
MOST_COMPARED = 16


def base_of(value: Value) -> Value:
    """The value that owns the memory behind a view."""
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
        """The change in live bytes that running the step would make."""
        if isinstance(step.operation, View | Assume):
            return 0
        return sum(self.size(x) for x in step.outputs if self.uses[x]) - sum(map(self.size, self._dying(step)))

    def run(self, step: Step) -> float:
        """Accounts for running a step, and gives the bytes that are alive during it."""
        node, first = step.operation, step.outputs[0]
        dying = self._dying(step)
        in_place = any(
            x in dying and x.step and x.type == first.type for x in map(step.inputs.__getitem__, node.reusable_inputs())
        )
        inside = max((peak(body, body.steps, self.hints) for body in usual_bodies(node)), default=0)
        during = (
            self.alive + sum(self.size(x) for x in step.outputs if self.uses[x]) - in_place * self.size(first) + inside
        )
        self.alive += self.growth(step)
        self.uses.subtract(map(base_of, step.inputs))
        return during


def peak(function: Function, order: Sequence[Step], hints: Mapping[str, int]) -> float:
    """The most bytes that are live at once if the steps run in this order."""
    return max(map(Memory(function, hints).run, order), default=0)


def scheduled(function: Function, hints: Mapping[str, int]) -> Function:
    """The function with its steps reordered, if that lowers the peak of memory by enough."""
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
    """An order that always runs next the ready step that frees the most memory."""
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
    """An order with each step as late as it can be, which finishes one branch before it starts the next."""
    reads = [(function, function.results), *((step, step.inputs) for step in function.steps)]
    graph = nx.DiGraph([(user, x.step) for user, values in reads for x in values if x.step])
    return [*nx.dfs_postorder_nodes(graph, function)][:-1]
