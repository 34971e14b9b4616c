"""Turns steps that can work on blocks of an axis into a parallel scan over those blocks."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, range_length, tidy
from lingraph.core.structure import Blank, Scan, Update, View, reshape, view
from lingraph.core.values import ArrayType, Function, Step, Value, apply
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.reduce import BODIES, COMBINERS, Reduce
from lingraph.transforms.graph.fusion.cuts import Cut, on_block, resized

#: A value, and the axis along which it is cut.
Operand = tuple[Value, int | None]


@dataclass
class Blockwise:
    """Steps of a function that can all run on the same block of an axis of this length."""

    function: Function
    cuts: dict[Step, Cut]
    length: Size

    def in_blocks(self, height: int) -> dict[Value, Value]:
        """The new value of each output, or nothing if a failure could no longer name its entry."""
        failures = {x for cut in self.cuts.values() for x in cut.failures}
        if len(failures) > 1:
            return {}
        count, rest = self._split(height)
        parts = [(0, count, height), *[(count, 1, rest)] * (rest != 0)]
        stacks = [self._scan(*part, height, counts_entries=True in failures) for part in parts]
        return {
            value: self._joined(value, axis, [*zip(parts, own, strict=True)], height)
            for (value, axis), *own in zip(self._outputs, *stacks, strict=True)
        }

    def _split(self, height: int) -> tuple[Size, Size]:
        """The number of whole blocks, and of the rows that are left."""
        count = range_length(0, self.length - height, height) if height > 1 else self.length
        return count, tidy(self.length - count * height)

    @functools.cached_property
    def _outputs(self) -> list[Operand]:
        """What is needed outside. The views of it are made again there."""

        def is_needed(value: Value) -> bool:
            return any(
                user not in self.cuts or (user and isinstance(user.operation, View) and is_needed(user.outputs[0]))
                for user in self.function.users[value]
            )

        return [(x, axis) for x, axis in self._stored if is_needed(x)]

    @functools.cached_property
    def _computing(self) -> list[tuple[Step, Cut]]:
        return [(step, cut) for step, cut in self.cuts.items() if not isinstance(step.operation, View)]

    @functools.cached_property
    def _stored(self) -> list[Operand]:
        return [x for step, cut in self._computing for x in zip(step.outputs, cut.outputs, strict=True)]

    def _blocks(self, value: Value, axis: int, part: tuple[Size, Size, Size], spacing: int) -> Layout:
        """The view that stacks some blocks of a value: the number of the first, how many they are, and their height."""
        (first, count, height), whole = part, Layout.dense(value.shape)
        block = whole.sliced(axis, first * spacing, height)
        return Layout.of_axes([(count, spacing * whole.strides[axis]), *block.axes], block.offset)

    def _scan(self, first: Size, count: Size, height: Size, spacing: int, counts_entries: bool) -> Sequence[Value]:
        """Each output's stack, for `count` blocks from the one numbered `first`."""
        inner: dict[Value, Value] = {}
        given: dict[Operand, Value] = {}
        for step, cut in self.cuts.items():
            operands = [
                inner.get(x) or given.setdefault((x, axis), Value(ArrayType(resized(x.shape, axis, height), x.dtype)))
                for x, axis in zip(step.inputs, cut.inputs, strict=True)
            ]
            inner.update(zip(step.outputs, on_block(step, cut, self.length, height, operands), strict=True))
        results = tuple(inner[value] for value, _ in self._outputs)
        users = Function(tuple(given.values()), results).users
        sliced = [(x, axis) for (x, axis), block in given.items() if axis is not None and users[block]]
        whole = [x for (x, axis), block in given.items() if axis is None and users[block]]
        body = Function((*(given[x] for x in sliced), *(given[x, None] for x in whole)), results)
        loop = Scan(
            self._adapted(body, len(sliced)),
            count,
            0,
            len(sliced),
            first=first,
            parallel=True,
            block=spacing * counts_entries,
        )
        return apply(
            loop, *(view(x, self._blocks(x, axis, (first, count, height), spacing)) for x, axis in sliced), *whole
        )

    def _adapted(self, body: Function, sliced: int) -> Function:
        """What runs for each block. The first few parameters are blocks, and the others are shared."""
        return body

    def _joined(
        self, value: Value, axis: int | None, stacks: Sequence[tuple[tuple[Size, Size, Size], Value]], spacing: int
    ) -> Value:
        """An output, from the stacks of its blocks."""
        if axis is None:
            assert value.step
            kind = self.cuts[value.step].combine
            totals = [Reduce(kind, f"lambda a, b: {BODIES[kind]}", [0])(stack)[0] for _, stack in stacks]
            return evaluate(COMBINERS[kind], value.dtype, *totals) if totals[1:] else totals[0]
        if axis == 0 and len(stacks) == 1:
            return reshape(stacks[0][1], value.shape)
        (whole,) = apply(Blank(value.type))
        for part, stack in stacks:
            (whole,) = apply(Update(self._blocks(value, axis, part, spacing)), whole, stack)
        return whole
