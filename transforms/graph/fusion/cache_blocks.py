"""Runs several passes over a long axis block by block, so that each finds its block in the cache."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.sizes import Size, is_fixed, nominal, range_length, symbols_in, tidy
from lingraph.core.structure import Blank, Scan, Update, View, every_step, is_fallback, is_parallel, reshape, view
from lingraph.core.values import ArrayType, Function, Step, Value, apply, substituted
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.reduce import BODIES, COMBINERS, Reduce
from lingraph.transforms.graph.cost import effort
from lingraph.transforms.graph.fusion.cuts import Cut, cut_of, on_block, resized

#: In bytes: an array that the second-level cache can't hold, a block of which it holds several, and one of a loop's
#: arrays, of which the first-level cache holds several.
LARGE, BLOCK, BLOCK_IN_LOOP = 2 << 20, 60 << 10, 8 << 10
#: Fewer blocks would leave threads idle.
FEWEST_BLOCKS, FEWEST_IN_LOOP = 32, 4
#: Only 1 is known to divide a symbolic length. Each row is then a block, if it has this many bytes.
SMALLEST_ROW = 512
#: The entries that fill a vector, the operations that a loop needs for threads, and what an unknown size counts as.
LANES, LEAST_WORK, UNKNOWN = 8, 1e6, 2**14

#: A value, and the axis along which it is cut.
Operand = tuple[Value, int | None]


def in_cache_blocks(function: Function, hints: Mapping[str, int]) -> Function:
    """f(X) = concatenate(f(block) for each block of X), or the sum of those, where f has several steps or is a loop.

    Each such group of steps becomes a parallel scan over the blocks. What passes inside it is never stored whole.
    """
    for length in _long_sides(function, hints):
        better: dict[Value, Value] = {}
        for cuts in _stages(function, length):
            better |= Group(function, cuts, length, hints).blocked()
        function = Function(function.parameters, substituted(function.results, better)) if better else function

    def inside(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        node = step.operation
        is_left = is_fallback(node) or is_parallel(node)
        return apply(node if is_left else node.map_bodies(lambda body: in_cache_blocks(body, hints)), *inputs)

    return function.rewritten(inside) if any(step.operation.bodies for step in function.steps) else function


def _count(size: Size, hints: Mapping[str, int]) -> float:
    return nominal(size, dict.fromkeys(symbols_in(size), UNKNOWN) | dict(hints))


def _long_sides(function: Function, hints: Mapping[str, int]) -> list[Size]:
    """The sides of the large arrays and of the loops' carries, longest first."""
    arrays = [x for step in function.steps for x in step.inputs if _count(x.type.size, {}) * x.dtype.itemsize >= LARGE]
    arrays += [x for step in function.steps for x in step.inputs if not is_fixed(*x.shape)]
    arrays += [x for step in function.steps for x in step.inputs[: step.operation.carry_count]]
    sides = dict.fromkeys(side for x in arrays for side in x.shape if _count(side, {}) >= FEWEST_BLOCKS)
    return sorted(sides, key=lambda side: -_count(side, hints))


def _stages(function: Function, length: Size) -> list[dict[Step, Cut]]:
    """Groups the steps that work on blocks, by how many other groups must have finished before them."""
    cuts, stage = dict[Step, Cut](), dict[Step, int]()
    groups: dict[int, dict[Step, Cut]] = defaultdict(dict)
    for step in function.steps:
        cut = cut_of(step, length)
        if (
            cut
            and not cut.combine
            and any(function.users[x] for x, i in zip(step.outputs, cut.outputs, strict=True) if i is None)
        ):
            cut = None  # a status that is read
        axes = cut.inputs if cut else [None] * len(step.inputs)
        stage[step] = max(
            (
                stage[x.step] + (x.step in cuts and (axis is None or cuts[x.step].outputs[x.index] != axis))
                for x, axis in zip(step.inputs, axes, strict=True)
                if x.step
            ),
            default=0,
        )
        if cut:
            groups[stage[step]][step] = cuts[step] = cut
    return [*groups.values()]


@dataclass
class Group:
    """Steps that can all run on the same block."""

    function: Function
    cuts: dict[Step, Cut]
    length: Size
    hints: Mapping[str, int]

    def blocked(self) -> dict[Value, Value]:
        """The new value of each output, or nothing if blocks would not pay."""
        failures = {x for cut in self.cuts.values() for x in cut.failures}
        if len(failures) > 1 or not (height := self._height()):
            return {}
        count = range_length(0, self.length - height, height) if height > 1 else self.length
        rest = tidy(self.length - count * height)
        if not self._loops and not self._saves_traffic(height, has_rest=rest != 0):
            return {}
        parts = [(0, count, height), *[(count, 1, rest)] * (rest != 0)]
        stacks = [self._scan(*part, height, counts_entries=True in failures) for part in parts]
        return {
            value: self._joined(value, axis, [*zip(parts, own, strict=True)], height)
            for (value, axis), *own in zip(self._outputs, *stacks, strict=True)
        }

    @functools.cached_property
    def _loops(self) -> list[Step]:
        loops = (step for step in self.cuts if isinstance(step.operation, Scan))
        return [step for step in loops if _count(effort(step), self.hints) >= LEAST_WORK]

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

    @functools.cached_property
    def _reads(self) -> Counter[Operand]:
        """How often each array is read block by block, itself or through a view."""

        def base(value: Value, axis: int | None) -> Operand:
            step = value.step
            is_view = step in self.cuts and isinstance(value.operation, View)
            return base(step.inputs[0], self.cuts[step].inputs[0]) if step and is_view else (value, axis)

        read = (x for step, cut in self._computing for x in dict.fromkeys(map(base, step.inputs, cut.inputs)))
        return Counter(x for x in read if x[1] is not None)

    def _row(self, value: Value, axis: int | None) -> float:
        """The bytes of one index along the axis."""
        return _count(math.prod(resized(value.shape, axis, 1)), self.hints) * value.dtype.itemsize

    def _ideal_in_loops(self) -> float:
        bodies = (body for loop in self._loops for body in loop.operation.bodies.values())
        inner = (x for body in bodies for step in every_step(body) for x in step.outputs)
        row = max((self._row(x, x.shape.index(self.length)) for x in inner if self.length in x.shape), default=8)
        ideal = min(max(BLOCK_IN_LOOP / row, 2 * LANES), _count(self.length, self.hints) / FEWEST_IN_LOOP)
        # In a smaller block, each trip would wait for the one before.
        return ideal if ideal >= LANES and ideal * row >= BLOCK_IN_LOOP / 4 else 0

    def _ideal_in_passes(self) -> float:
        rows = [self._row(x, axis) for x, axis in (*self._reads, *self._stored) if axis is not None]
        partial = max((self._row(x, None) for x, axis in self._outputs if axis is None), default=0)
        has_matrices = any(isinstance(step.operation, MatrixOperation) for step in self.cuts)
        if not rows:
            return 0
        if not is_fixed(self.length) and max(rows) >= max(SMALLEST_ROW, 4 * partial) and not has_matrices:
            return 1
        ideal = max(BLOCK, 4 * partial) / max(rows)
        ideal = max(ideal, 2 * LANES if has_matrices and ideal >= 2 else 1)
        return ideal if _count(self.length, self.hints) >= FEWEST_BLOCKS * ideal else 0

    def _height(self) -> int:
        """The rows in a block, or 0 if there would be too few blocks. If it can, it divides the length."""
        if not (ideal := self._ideal_in_loops() if self._loops else self._ideal_in_passes()):
            return 0
        near = range(math.ceil(ideal / 2), int(2 * ideal) + 1) if is_fixed(self.length) else ()
        filled = {h: h / (math.ceil(h / LANES) * LANES) if ideal >= LANES else 1 for h in near if self.length % h == 0}
        fitting = [h for h, share in filled.items() if share >= 0.75]
        rounded = round(ideal / LANES) * LANES if ideal >= LANES else round(ideal)
        return min(fitting, key=lambda h: abs(math.log(h / ideal)) - 8 * filled[h], default=rounded)

    def _saves_traffic(self, height: int, has_rest: bool) -> bool:
        """Whether blocks take a fifth off the bytes that pass to and from memory."""
        length = max(_count(self.length, self.hints), 0 if has_rest else _count(self.length, {}))
        written = [x for x in self._stored if x[1] is not None]
        before = [self._row(*x) for x in (*self._reads.elements(), *written)]
        after = [self._row(*x) for x in self._reads if x[0].step not in self.cuts]
        for value, axis in self._outputs:
            is_copied = axis != 0 or has_rest
            after.append(self._row(value, axis) * (2 / height if axis is None else 3 if is_copied else 1))
        return max(before) * length >= LARGE and sum(after) <= 0.8 * sum(before)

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
        loop = Scan(body, count, 0, len(sliced), first=first, parallel=True, block=spacing * counts_entries)
        return apply(
            loop, *(view(x, self._blocks(x, axis, (first, count, height), spacing)) for x, axis in sliced), *whole
        )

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
