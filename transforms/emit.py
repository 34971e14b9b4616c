"""Writes a value graph as an SDFG: one state for each step, on arrays that are reused as values die."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import dace
from dace.properties import CodeBlock
from dace.sdfg.state import ConditionalBlock, ControlFlowRegion, LoopRegion

from lingraph.core.layout import Layout
from lingraph.core.operation import Operation
from lingraph.core.structure import Blank, Cond, Scan, Update, View, While
from lingraph.core.values import ArrayType, Function, Step, Value
from lingraph.library_nodes import formula
from lingraph.library_nodes.cpu.cpp import identifier
from lingraph.library_nodes.elementwise import Elementwise
from lingraph.transforms.storage import Place, Storage, column_major, fits_on_stack


class Argument(NamedTuple):
    name: str
    #: None for a number, which is passed by value.
    layout: Layout | None


def emit(function: Function, name: str, arguments: Sequence[Argument]) -> dace.SDFG:
    """The results are `__return_0` and so on. One with no dimensions has shape (1,)."""
    emitter = Emitter(dace.SDFG(identifier(name)))
    sdfg, storage = emitter.sdfg, emitter.storage
    sdfg.arg_names = [argument.name for argument in arguments]
    places = []
    for (label, layout), value in zip(arguments, function.parameters, strict=True):
        if layout is None:
            sdfg.add_scalar(label, dace.dtype_to_typeclass(value.dtype.type))
            storage.whole[label] = Layout.dense(())
            places.append(storage.hold(emitter.copied(Place(label, Layout.dense(())))))  # a scalar has no views
        else:
            places.append(storage.declare(label, value.dtype, layout))
    targets = [storage.declare(f"__return_{i}", v.dtype, Layout.dense(v.shape)) for i, v in enumerate(function.results)]
    emitter.call(function, places, targets)
    return sdfg


class Emitter:
    """Appends states and control flow to an SDFG."""

    def __init__(self, sdfg: dace.SDFG, region: ControlFlowRegion | None = None) -> None:
        self.sdfg, self.storage = sdfg, Storage(sdfg)
        self.blocks = sum(1 for _ in sdfg.all_control_flow_blocks()) + len(sdfg.symbols)  # keeps labels new
        self.region: Any = sdfg if region is None else region
        self.last: Any = self.region.add_state(self.label("start"), is_start_block=True)

    def label(self, name: str) -> str:
        self.blocks += 1
        return f"{identifier(name)}_{self.blocks}"

    def append(self, block: Any) -> Any:
        self.region.add_node(block)
        self.region.add_edge(self.last, block, dace.InterstateEdge())
        self.last = block
        return block

    @contextmanager
    def inside(self, region: ControlFlowRegion) -> Iterator[None]:
        outer = self.region, self.last
        self.region, self.last = region, region.add_state(self.label("start"), is_start_block=True)
        yield
        self.region, self.last = outer

    def run(self, node: Operation, inputs: Sequence[Place], outputs: Sequence[Place | None]) -> None:
        """An output without a place is left unwired."""
        state, node = self.append(dace.SDFGState(self.label(node.name), self.sdfg)), copy.deepcopy(node)
        state.add_node(node)
        for connector, source in zip(node.inputs, inputs, strict=True):
            self.storage.connect(state, node, connector, source, reads=True)
        for connector, target in zip(node.outputs, outputs, strict=True):
            if target:
                self.storage.connect(state, node, connector, target, reads=False)
            else:
                node.remove_out_connector(connector)

    def copy(self, source: Place, target: Place) -> None:
        if source != target and target.layout.size:
            code = formula.write([formula.Line("cast", self.storage.dtype(target), ("_x0",))])
            self.run(Elementwise("copy", code, target.layout.shape), [source], [target])

    def copied(self, source: Place) -> Place:
        target = self.storage.allocate(ArrayType(source.layout.shape, self.storage.dtype(source)), "copy")
        self.copy(source, target)
        return target

    def call(
        self, function: Function, arguments: Sequence[Place], targets: Sequence[Place | None], owned: int = 0
    ) -> list[Place]:
        """Emits a function, which may overwrite its first `owned` arguments.

        A result goes to its target if it has one. The places of the others are returned, held.
        """
        return _Body(self, function, arguments, targets, owned).emit()

    def iterate(
        self, body: Function, carries: Sequence[Place], others: Sequence[Place], slices: Sequence[Place] = ()
    ) -> None:
        """One trip of a loop, which leaves the next carries in the place of the old."""
        results = self.call(body, [*carries, *others], [*[None] * len(carries), *slices], len(carries))
        arrays = {carry.array for carry in carries}
        # A result that lies in a carry's array could be overwritten before its turn.
        safe = [self.copied(r) if r.array in arrays and r != c else r for r, c in zip(results, carries, strict=True)]
        for source, carry in zip([self.storage.hold(place) for place in safe], carries, strict=True):
            self.copy(source, carry)
        for place in (*results, *safe):
            self.storage.release(place)

    def scan(self, scan: Scan, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        if scan.length == 0:
            return
        counter = self.sdfg.find_new_symbol("step")
        loop = LoopRegion(
            self.label("scan"), f"{counter} < {scan.length}", counter, f"{counter} = 0", f"{counter} = {counter} + 1"
        )
        self.sdfg.add_symbol(counter, dace.int64)
        position = dace.symbol(counter, dace.int64)
        position = scan.length - 1 - position if scan.reverse else position

        def slices(places: Sequence[Place]) -> list[Place]:
            return [Place(array, layout.indexed(0, position)) for array, layout in places]

        a, b = scan.carries, scan.carries + scan.sliced
        with self.inside(self.append(loop)):
            self.iterate(scan.body, outputs[:a], [*slices(inputs[a:b]), *inputs[b:]], slices(outputs[a:]))

    def while_loop(self, loop: While, inputs: Sequence[Place], carries: Sequence[Place]) -> None:
        fixed = inputs[len(carries) :]
        again = self.storage.hold(self.storage.allocate(loop.condition.results[0].type, "again"))
        self.call(loop.condition, [*carries, *fixed], [again])
        with self.inside(self.append(LoopRegion(self.label("while"), f"{again.array}[0]"))):
            self.iterate(loop.body, carries, fixed)
            self.call(loop.condition, [*carries, *fixed], [again])
        self.storage.release(again)

    def cond(self, cond: Cond, inputs: Sequence[Place], outputs: Sequence[Place]) -> None:
        choice = self.storage.hold(self.copied(inputs[0]))
        block = self.append(ConditionalBlock(self.label("cond")))
        for condition, function in ((CodeBlock(f"{choice.array}[0]"), cond.if_true), (None, cond.if_false)):
            region = ControlFlowRegion(self.label("branch"), self.sdfg)
            block.add_branch(condition, region)
            with self.inside(region):
                self.call(function, inputs[1:], outputs)
        self.storage.release(choice)


class _Body:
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
        for value, place in zip(function.parameters, arguments, strict=True):
            self._settle(value, place)

    def emit(self) -> list[Place]:
        self._retire(self.function.parameters)
        for step in self.function.steps:
            for value, place in zip(step.outputs, self._step(step), strict=True):
                if place:
                    self._settle(value, place)
            self.uses.subtract(step.inputs)
            self._retire((*step.inputs, *step.outputs))
        kept = []
        for value, target in zip(self.function.results, self.targets, strict=True):
            if target:
                self.emitter.copy(self.places[value], target)
            else:
                kept.append(self.storage.hold(self.places[value]))
        self.uses.subtract(self.function.results)
        self._retire(self.function.results)
        return kept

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
        hint = getattr(value.operation, "name", type(value.operation).__name__.lower())
        place = self.storage.allocate(value.type, identifier(hint), layout)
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
        if place != self.wanted.get(new) and (new in self.wanted or not self._is_spent(old)):
            place = self._fresh(new)
            self.emitter.copy(self.places[old], place)
        return place

    def _step(self, step: Step) -> Sequence[Place | None]:
        operation, emitter = step.operation, self.emitter
        inputs = [self.places[value] for value in step.inputs]
        match operation:
            case View(layout):
                base = inputs[0] if layout.within(inputs[0].layout) else emitter.copied(inputs[0])
                return [Place(base.array, _within(layout, base))]
            case Blank():
                return [self._fresh(step.outputs[0])]
            case Update(layout):
                base = self._successor(step.inputs[0], step.outputs[0])
                emitter.copy(inputs[1], Place(base.array, _within(layout, base)))
                return [base]
            case Scan() | While() | Cond():
                return self._control_flow(step, inputs)
        outputs = [self._output(step, value) for value in step.outputs]
        if any(place and place.layout.size for place in outputs) or operation.can_fail():
            emitter.run(operation, inputs, outputs)
        return outputs

    def _control_flow(self, step: Step, inputs: list[Place]) -> list[Place]:
        operation, emitter = step.operation, self.emitter
        carries = {Scan: getattr(operation, "carries", 0), While: len(step.outputs), Cond: 0}[type(operation)]
        # A carry has an array of its own, because it is read, written and moved as a whole.
        for value in step.outputs[:carries]:
            self.wanted.pop(value, None)
        outputs = [
            self.storage.hold(self._successor(step.inputs[i], value) if i < carries else self._fresh(value))
            for i, value in enumerate(step.outputs)
        ]
        {Scan: emitter.scan, While: emitter.while_loop, Cond: emitter.cond}[type(operation)](operation, inputs, outputs)  # type: ignore[operator]
        self.storage.holders.subtract(place.array for place in outputs)
        return outputs

    def _output(self, step: Step, value: Value) -> Place | None:
        node = step.operation
        connector = node.outputs[value.index]
        if connector in node.optional and not self.uses[value]:
            return None
        if connector in getattr(node, "column_major", ()) and not fits_on_stack(value.type):
            return self._fresh(value, column_major(value.shape))
        for source in step.inputs if value not in self.wanted else ():
            connectors = [name for name, other in zip(node.inputs, step.inputs, strict=True) if other is source]
            fits = source.type == value.type and all(node.may_overwrite(connector, name) for name in connectors)
            place = self.places[source]
            if fits and self._is_spent(source, len(connectors)) and place.layout == self.storage.whole[place.array]:
                return place
        return self._fresh(value)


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
