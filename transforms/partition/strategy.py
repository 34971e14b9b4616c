"""Chooses how to split each step, so that computing, combining and moving blocks takes the least time."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sympy import divisors

from lingraph.core.sizes import Shape, nominal, pieces, show
from lingraph.core.structure import Update, View
from lingraph.core.values import Function, Step, Value
from lingraph.transforms.graph import cost
from lingraph.transforms.graph.licm import is_recomputed
from lingraph.transforms.partition.control import space_of
from lingraph.transforms.partition.operands import Span
from lingraph.transforms.partition.spaces import Space
from lingraph.transforms.planner.solver import Table, minimise
from lingraph.transforms.planner.summary import name_of

#: The seconds that a scheduler takes for a task.
TASK = 3e-4
#: A block has at most these bytes, and this share of a worker's memory.
LARGEST_BLOCK, BLOCK_SHARE = 128 << 20, 1 / 16
#: The share of a machine's memory that one step's arrays may fill if there is no other way.
FULL = 0.8
#: Only this many of a step's dimensions, the longest, are tried for cutting.
MOST_CUT = 3
#: For a while loop.
TRIPS = {"trips": 10}


class Workers(NamedTuple):
    """A cluster's workers, each of which runs one task at a time. Rates are one worker's, for each second."""

    number: int
    flops: float
    bandwidth: float
    #: The bytes of one process, and how many workers share it.
    memory: float = math.inf
    sharing: int = 1


def checked_workers(count: int, flops: float, bandwidth: float, memory: float = math.inf) -> Workers:
    """`Workers` from a user's numbers, or a ValueError if one isn't positive."""
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"the number of workers must be a positive whole number, not {count!r}")
    for name, rate in (("flops", flops), ("bandwidth", bandwidth), ("memory", memory)):
        if not isinstance(rate, numbers.Real) or not float(rate) > 0:
            raise ValueError(f"{name} must be a positive number, not {rate!r}")
    return Workers(int(count), float(flops), float(bandwidth), float(memory))


class Split(NamedTuple):
    """The blocks that one step is cut into, and the seconds that it then takes."""

    space: Space
    #: The size of its blocks along each dimension.
    sizes: Shape
    computing: float
    combining: float
    #: The seconds that it takes to bring its operands into these blocks.
    moving: float

    @property
    def cut(self) -> list[int]:
        return [i for i, size in enumerate(self.sizes) if size != self.space.extents[i]]


class Strategy(NamedTuple):
    """A split for each step of a function, and the predicted time."""

    function: Function
    workers: Workers
    splits: list[Split]
    seconds: float
    #: The seconds if each step were split along its first axis only. Infinite if that doesn't fit in memory.
    first_axis_seconds: float
    is_exact: bool


def spans_of(space: Space, sizes: Shape, order: Sequence[int]) -> tuple[Span, ...]:
    """The span of each dimension, for blocks of these `sizes`. `order` lists the cut ones, by the axes of the grid."""
    pairs = enumerate(zip(space.extents, sizes, strict=True))
    return tuple(Span(0, extent, size, order.index(i) if i in order else None) for i, (extent, size) in pairs)


def strategy_for(function: Function, workers: Workers, chunks: Mapping[Value, Shape]) -> Strategy:
    """The cheapest split of each step over the workers.

    `chunks` has the blocks' shape for the arguments that are split already. Others come as each step needs them.
    """
    spaces = [*map(space_of, _stored_steps(function))]
    values = (*function.results, *(operand.base for space in spaces for operand in space.operands))
    largest = max((_bytes(x) for x in values if not is_recomputed(x)), default=0)
    block = min(LARGEST_BLOCK, BLOCK_SHARE * workers.memory / workers.sharing)
    blocks = workers.number * max(math.ceil(largest / block / workers.number), 1)
    given = {pair for value, shape in chunks.items() for pair in zip(value.shape, shape, strict=True)}
    choices = [_Choices(x, [*dict.fromkeys(_block_sizes(x, blocks, given))], workers, function) for x in spaces]
    number = {space.step: i for i, space in enumerate(spaces)}
    moves: list[tuple[int, Table]] = []
    for i, user in enumerate(choices):
        for operand, needed in zip(user.space.operands, user.needed, strict=True):
            if is_recomputed(base := operand.base):
                continue
            if base.step:
                made = choices[number[base.step]].made[base.index]
                moves.append((i, Table((number[base.step], i), user.moving(base, made, needed))))
            elif base in chunks:
                moves.append((i, Table((i,), user.moving(base, np.array([chunks[base]], float), needed)[0])))
            else:
                moves.append((i, Table((i,), user.received(base, needed) / workers.bandwidth)))
    tables = [*(Table((i,), x.computing + x.combining) for i, x in enumerate(choices)), *(table for _, table in moves)]
    solution = minimise([len(x.options) for x in choices], tables)
    first_axis = sum(float(costs[(0,) * len(vertices)]) for vertices, costs in tables)
    if first_axis < solution.cost:  # the heuristic may miss even that
        solution = solution._replace(options=[0] * len(spaces), cost=first_axis)
    moving, chosen = [0.0] * len(spaces), solution.options
    for i, (vertices, costs) in moves:
        moving[i] += costs[tuple(chosen[v] for v in vertices)]
    splits = [
        Split(x.space, x.options[j], x.computing[j], x.combining[j], seconds)
        for x, j, seconds in zip(choices, chosen, moving, strict=True)
    ]
    return Strategy(function, workers, splits, solution.cost, first_axis, solution.is_exact)


def _stored_steps(function: Function) -> Iterator[Step]:
    for step in function.steps:
        value = step.outputs[0]
        users = function.users[value]
        if isinstance(step.operation, View):
            is_stored = not all(user and not isinstance(user.operation, View) for user in users)
        else:
            is_stored = not is_recomputed(value) or None in users
        if is_stored:
            yield step


def _bytes(value: Value) -> float:
    return float(value.type.size * value.dtype.itemsize)


@functools.cache
def _grids(blocks: int, rank: int) -> list[tuple[int, ...]]:
    """The grids of this rank with exactly so many blocks, and those with fewer that cut only one axis."""
    return [x for x in itertools.product(divisors(blocks), repeat=rank) if math.prod(x) in (blocks, max(x, default=1))]


def _block_sizes(space: Space, blocks: int, given: set[tuple[int, int]]) -> Iterator[Shape]:
    """The block sizes to try for a step, starting with the one that cuts only the first axis.

    `given` are extents that arguments have, and the size of their chunks.
    """
    extents, grains = space.extents, space.grains

    def sizes(counts: Mapping[int, int]) -> Shape:
        cut = {i: min(grains[i] * pieces(extents[i], count * grains[i]), extents[i]) for i, count in counts.items()}
        return tuple(cut.get(i, extent) for i, extent in enumerate(extents))

    yield sizes(dict.fromkeys([*grains][:1], blocks))
    longest = sorted(grains, key=extents.__getitem__, reverse=True)[:MOST_CUT]
    yield from (sizes(dict(zip(longest, counts, strict=True))) for counts in _grids(blocks, len(longest)))
    alike = {
        i: sorted(size for extent, size in given if extent == extents[i] and size % grains[i] == 0) for i in longest
    }
    yield from itertools.product(*([extent, *alike.get(i, ())] for i, extent in enumerate(extents)))


class _Choices:
    """A step's options, with an entry for each in every array."""

    def __init__(self, space: Space, options: list[Shape], workers: Workers, function: Function) -> None:
        self.space, self.options, self.workers, step = space, options, workers, space.step
        cuts = [[i for i, size in enumerate(sizes) if size != space.extents[i]] for sizes in options]
        spans = [spans_of(space, sizes, cut) for sizes, cut in zip(options, cuts, strict=True)]
        #: The shape of a block of each operand's array, and of each output.
        self.needed, self.made = (
            [np.array([[span.size for span in x] for x in array], float) for array in zip(*map(of, spans), strict=True)]
            for of in (space.needs, space.gives)
        )
        self.tasks = np.array([math.prod(span.blocks for span in x) for x in spans], float)
        self.waves = np.ceil(self.tasks / workers.number)
        share = np.array([math.prod(x[i].size / x[i].stop for i in cut) for x, cut in zip(spans, cuts, strict=True)])
        used = [x for x in step.outputs if function.users[x]]
        result = self._filled([self.made[x.index] for x in used], used)
        effort = nominal(cost.effort(step), TRIPS)
        # Tasks are shared with neighbours, but fewer are better.
        self.computing = self.waves * share * effort / workers.flops + (self.tasks - 1) * TASK / 10
        self.computing += self._crowding(result + self._filled(self.needed, [x.base for x in space.operands]))
        parts = np.array([math.prod(x[i].blocks for i in space.reduced) for x in spans], float)
        rounds = np.ceil(np.log2(np.minimum(parts, workers.number))) * np.ceil(self.tasks / parts / workers.number)
        self.combining = (parts > 1) * (rounds * result / workers.bandwidth + self.tasks * TASK)

    def _filled(self, shapes: Sequence[np.ndarray], values: Sequence[Value]) -> np.ndarray:
        blocks = (shape.prod(1) * value.dtype.itemsize for shape, value in zip(shapes, values, strict=True))
        return sum(blocks, np.zeros(len(self.options)))

    def _crowding(self, filled: np.ndarray) -> np.ndarray:
        """A cost for each option, which is infinite if it takes too much memory."""
        space, (_, _, _, memory, sharing) = self.space, self.workers
        if filled.min() > FULL * memory:
            how = "even in its smallest blocks" if len(filled) > 1 else "and can't be split"
            node, shapes = space.step.operation, " and ".join(show(x.layout.shape) for x in space.operands)
            name = "a write to a part of an array" if isinstance(node, Update) else name_of(node)
            raise MemoryError(
                f"{name}, on shapes {shapes}, needs {filled.min():,.0f} bytes on one worker, {how}, "
                f"but a worker can spare only {FULL:.0%} of its {memory:,.0f}"
            )
        return np.where(
            filled > max(4 * BLOCK_SHARE * memory / sharing, min(1.5 * filled.min(), FULL * memory)), np.inf, 0
        )

    def received(self, value: Value, needed: np.ndarray) -> np.ndarray:
        """The bytes of `value` that the busiest worker needs."""
        return np.minimum(self.waves * needed.prod(1) * value.dtype.itemsize, _bytes(value))  # type: ignore[no-any-return]

    def moving(self, value: Value, made: np.ndarray, needed: np.ndarray) -> np.ndarray:
        """The seconds to move `value`, for each shape of blocks that it may be made in and each option of this step."""
        count, (made, wanted) = self.workers.number, (np.maximum(x, 1) for x in (made[:, None], needed[None]))
        blocks = np.ceil(np.maximum(value.shape, 1) / made).prod(-1)
        # A task can run where one of the blocks is that it needs, if there are enough of these.
        missing = 1 - (np.minimum(made, wanted) / wanted).prod(-1) * (blocks >= self.tasks)
        received = self.received(value, needed)
        sent = np.minimum(received * np.minimum(self.tasks, count), _bytes(value)) / np.minimum(blocks, count)
        is_same = (made == wanted).all(-1)
        seconds = np.minimum(missing, 1 - 1 / count) * np.maximum(received, sent) / self.workers.bandwidth
        return seconds + TASK * np.where(is_same, self.tasks * (blocks != self.tasks), blocks + self.tasks)  # type: ignore[no-any-return]
