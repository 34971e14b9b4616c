"""Runs several passes over a long axis block by block, so that each finds its block in the cache."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.sizes import Size, is_fixed, nominal, symbols_in
from lingraph.core.structure import Scan, View, every_step, is_fallback, is_parallel
from lingraph.core.values import Function, Step, Value, apply, substituted
from lingraph.transforms.graph.cost import effort
from lingraph.transforms.graph.fusion.blockwise import Blockwise, Operand
from lingraph.transforms.graph.fusion.cuts import Cut, cut_of, resized

#: In bytes: an array that the second-level cache can't hold, a block of which it holds several, and one of a loop's
#: arrays, of which the first-level cache holds several.
LARGE, BLOCK, BLOCK_IN_LOOP = 2 << 20, 60 << 10, 8 << 10
#: Fewer blocks would leave threads idle.
FEWEST_BLOCKS, FEWEST_IN_LOOP = 32, 4
#: Only 1 is known to divide a symbolic length. Each row is then a block, if it has this many bytes.
SMALLEST_ROW = 512
#: The entries that fill a vector, the operations that a loop needs for threads, and what an unknown size counts as.
LANES, LEAST_WORK, UNKNOWN = 8, 1e6, 2**14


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
class Group(Blockwise):
    """Steps that can all run on the same block, and the choice of its height."""

    hints: Mapping[str, int]

    def blocked(self) -> dict[Value, Value]:
        """The new value of each output, or nothing if blocks would not pay."""
        if not (height := self._height()):
            return {}
        pays = self._loops or self._saves_traffic(height, has_rest=self._split(height)[1] != 0)
        return self.in_blocks(height) if pays else {}

    @functools.cached_property
    def _loops(self) -> list[Step]:
        loops = (step for step in self.cuts if isinstance(step.operation, Scan))
        return [step for step in loops if _count(effort(step), self.hints) >= LEAST_WORK]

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
