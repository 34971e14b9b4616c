"""Decides where each value of a function lies, and which steps work in place."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.structure import Assume, Blank, Scan, Update, View, While
from lingraph.core.values import Function, Op, Step, Value
from lingraph.library_nodes.common.cpp import identifier
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.library_nodes.scatter import Scatter
from lingraph.transforms.emit.storage import Place, Storage, column_major, fits_on_stack


class Emitter(Protocol):
    """What buffer assignment needs of the emitter."""

    storage: Storage

    def run(self, node: Operation, inputs: Sequence[Place], outputs: Sequence[Place | None]) -> None: ...
    def control_flow(self, operation: Op, inputs: Sequence[Place], outputs: Sequence[Place]) -> None: ...
    def copy(self, source: Place, target: Place) -> None: ...
    def copied(self, source: Place) -> Place: ...


def carried_in_place(operation: Op) -> dict[int, int]:
    """The outputs of control flow that start out as an input and are changed in place, and that input."""
    if isinstance(operation, Scan | While):
        return {i: i for i in range(operation.carry_count)}
    carried: dict[int, int] = {}
    for branch in operation.bodies.values():
        for i, value in enumerate(branch.results):
            origin = _before_updates(value)
            source = None if origin.step else branch.parameters.index(origin) + operation.own_inputs
            if source is not None and source not in carried.values() and not fits_on_stack(value.type):
                carried.setdefault(i, source)
    return carried


def _before_updates(value: Value) -> Value:
    while value.step:
        sources = {0: 0} if isinstance(value.operation, Update) else carried_in_place(value.step.operation)
        if value.index not in sources:
            break
        value = value.step.inputs[sources[value.index]]
    return value


class BufferAssignment:
    """Gives each value of one function a place, for as long as it is needed."""

    def __init__(
        self,
        emitter: Emitter,
        function: Function,
        arguments: Sequence[Place],
        targets: Sequence[Place | None],
        owned: int,
    ) -> None:
        self.emitter, self.storage, self.function, self.targets = emitter, emitter.storage, function, targets
        self.uses = Counter([*(value for step in function.steps for value in step.inputs), *function.results])
        self.places: dict[Value, Place] = {}
        #: How many of this function's values are in each array that it may overwrite.
        self.residents: Counter[str] = Counter()
        self.own = {place.array for place in arguments[:owned]}
        self.wanted = _wanted(function, targets, self.uses)
        #: The step whose result the Update at hand writes, if that hasn't been computed.
        self._deferred: Step | None = None
        for value, place in zip(function.parameters, arguments, strict=True):
            self._settle(value, place)

    def emit(self) -> list[Place]:
        """Emits the function's steps, and gives the places of its results."""
        self._retire(self.function.parameters)
        steps = sorted(self.function.steps, key=_turn)
        for step, following in itertools.pairwise([*steps, None]):
            assert step
            if following and self._can_write_into(step, following):
                self._deferred = step
                continue
            for value, place in zip(step.outputs, self._step(step), strict=True):
                if place:
                    self._settle(value, place)
            used, self._deferred = [*step.inputs, *(self._deferred.inputs if self._deferred else ())], None
            self.uses.subtract(used)
            self._retire((*used, *step.outputs))
        kept = []
        for value, target in zip(self.function.results, self.targets, strict=True):
            if target:
                self.emitter.copy(self.places[value], target)
            else:
                kept.append(self.storage.hold(self.places[value]))
        self.uses.subtract(self.function.results)
        self._retire(self.function.results)
        return kept

    def _can_write_into(self, step: Step, update: Step) -> bool:
        """Whether an elementwise step can put its result where the next step would copy it to."""
        node, value = step.operation, step.outputs[0]
        if not isinstance(node, Elementwise) or not isinstance(update.operation, Update) or node.can_fail():
            return False
        base, part = update.inputs
        fits = part is value and self.uses[value] == 1 and value.shape == update.operation.layout.shape
        if not fits or value.dtype != base.dtype or _is_for_gpu(value) or self.storage.is_on_gpu(self.places[base]):
            return False
        return value.type.size != 0 and all(self.places[x].array != self.places[base].array for x in step.inputs)

    def _settle(self, value: Value, place: Place) -> None:
        self.places[value] = self.storage.hold(place)
        self.residents[place.array] += 1

    def _retire(self, values: Sequence[Value]) -> None:
        for value in values:
            if not self.uses[value] and (place := self.places.pop(value, None)):
                self.residents[place.array] -= 1
                self.storage.release(place)

    def _fresh(self, value: Value, layout: Layout | None = None) -> Place:
        if value in self.wanted:
            return self.wanted[value]
        hint = node.name if isinstance(node := value.operation, Operation) else type(node).__name__.lower()
        place = self.storage.allocate(value.type, identifier(hint), layout, _is_for_gpu(value))
        self.own.add(place.array)
        return place

    def _is_spent(self, value: Value, uses: int = 1) -> bool:
        """Whether this step, with its `uses` of the value, is the last to need the array that holds it."""
        array, layout = self.places[value]
        alone = array in self.own and self.residents[array] == 1 and self.uses[value] == uses
        return alone and layout.is_dense and layout.size == self.storage.whole[array].size

    def _successor(self, old: Value, new: Value) -> Place:
        """A place for `new` that starts out holding `old`."""
        place = self.places[old]
        self._evacuate(old)
        if place != self.wanted.get(new) and (new in self.wanted or not self._is_spent(old)):
            place = self._fresh(new)
            self.emitter.copy(self.places[old], place)
        return place

    def _evacuate(self, whole: Value) -> None:
        """Copies out the small views of an array that are still needed, so that it can be overwritten in place."""
        array = self.places[whole].array
        if array not in self.own or self.uses[whole] > 1 or fits_on_stack(whole.type):
            return
        views = [value for value, place in self.places.items() if place.array == array and value is not whole]
        if 2 * sum(nominal(value.type.size) for value in views) <= nominal(whole.type.size):
            for value in views:
                old = self.places[value]
                self._settle(value, self.emitter.copied(old))
                self.residents[array] -= 1
                self.storage.release(old)

    def _step(self, step: Step) -> Sequence[Place | None]:
        operation, emitter = step.operation, self.emitter
        if isinstance(operation, Update):
            return [self._update(step, operation.layout)]
        if isinstance(operation, Scatter):
            self._evacuate(step.inputs[0])
        inputs = [self.places[value] for value in step.inputs]
        match operation:
            case View(layout):
                base = inputs[0] if layout.within(inputs[0].layout) else emitter.copied(inputs[0])
                return [Place(base.array, _within(layout, base))]
            case Assume():
                return inputs
            case Blank():
                return [self._fresh(step.outputs[0])]
        if not isinstance(operation, Operation):
            return self._control_flow(step)
        outputs = [self._output(operation, step, value) for value in step.outputs]
        if any(place and place.layout.size for place in outputs) or operation.can_fail():
            emitter.run(operation, inputs, outputs)
        return outputs

    def _update(self, step: Step, layout: Layout) -> Place:
        base = self._successor(step.inputs[0], step.outputs[0])
        target = Place(base.array, _within(layout, base))
        if self._deferred and isinstance(node := self._deferred.operation, Operation):
            self.emitter.run(node, [self.places[x] for x in self._deferred.inputs], [target])
        else:
            self.emitter.copy(self.places[step.inputs[1]], target)
        return base

    def _control_flow(self, step: Step) -> list[Place]:
        operation, emitter, carried = step.operation, self.emitter, carried_in_place(step.operation)
        # A carry has an array of its own, because it is read, written and moved as a whole.
        for i in carried:
            self.wanted.pop(step.outputs[i], None)
        outputs = [
            self.storage.hold(self._successor(step.inputs[carried[i]], value) if i in carried else self._fresh(value))
            for i, value in enumerate(step.outputs)
        ]
        emitter.control_flow(operation, [self.places[value] for value in step.inputs], outputs)
        self.storage.holders.subtract(place.array for place in outputs)
        return outputs

    def _output(self, node: Operation, step: Step, value: Value) -> Place | None:
        connector = node.outputs[value.index]
        used = [name for name, output in zip(node.outputs, step.outputs, strict=True) if self.uses[output]]
        if connector not in used and connector in node.optional_outputs(used):
            return None
        if connector in node.column_major and node.configuration.layout != "rows" and not fits_on_stack(value.type):
            return self._fresh(value, column_major(value.shape))
        for source in step.inputs if value not in self.wanted else ():
            connectors = [name for name, other in zip(node.inputs, step.inputs, strict=True) if other is source]
            fits = source.type == value.type and all(node.may_overwrite(connector, name) for name in connectors)
            place = self.places[source]
            fits &= self.storage.is_on_gpu(place) == _is_for_gpu(value)
            if fits and self._is_spent(source, len(connectors)) and place.layout == self.storage.whole[place.array]:
                return place
        return self._fresh(value)


def _is_for_gpu(value: Value) -> bool:
    return isinstance(value.operation, Operation) and value.operation.planned.get("side") == "gpu"


def _turn(step: Step) -> tuple[int, int]:
    """The sort key of a step. Views come as early as they can, so that an update knows what is still needed."""
    source: Step | None = step
    while source and isinstance(source.operation, View):
        source = source.inputs[0].step
    return source.serial if source else -1, step.serial


def _within(layout: Layout, base: Place) -> Layout:
    joined = layout.within(base.layout)
    assert joined is not None
    return joined


def _wanted(function: Function, targets: Sequence[Place | None], uses: Mapping[Value, int]) -> dict[Value, Place]:
    """The values that can be computed straight into a target, and that target."""
    wanted: dict[Value, Place] = {}
    for value, target in zip(function.results, targets, strict=True):
        while target and target.layout.is_dense and value.step and value not in wanted:
            wanted[value], operation = target, value.operation
            reshapes = isinstance(operation, View) and operation.layout == Layout.dense(value.shape)
            if not (reshapes or isinstance(operation, Update)):
                break
            value = value.step.inputs[0]  # noqa: PLW2901
            if value.type.size != target.layout.size or uses[value] > 1:
                break
            target = Place(target.array, Layout.dense(value.shape, target.layout.offset))  # noqa: PLW2901
    return wanted
