"""Fuses the steps that share a split into tasks."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lingraph.core.values import ArrayType, Function, Step, Value
from lingraph.transforms.graph.licm import is_recomputed
from lingraph.transforms.partition.blocks import Block
from lingraph.transforms.partition.operands import Span
from lingraph.transforms.partition.spaces import Space, rematerialized
from lingraph.transforms.partition.strategy import Split, Strategy, spans_of

Spans = tuple[Span, ...]


class Placed(NamedTuple):
    """A step on a grid of tasks."""

    space: Space
    spans: Spans
    grid: tuple[int, ...]

    @property
    def reduced(self) -> list[int]:
        """The axes of the grid along which it gives partial results."""
        return [axis for i in sorted(self.space.reduced) if (axis := self.spans[i].grid) is not None]


class Result(NamedTuple):
    """A value that a task gives, and the blocks that it comes in."""

    value: Value
    spans: Spans
    maker: Placed


class Kernel(NamedTuple):
    """The function that a task runs for one block."""

    #: From the position in the grid and the blocks of the `inputs`, to blocks of the task's results.
    function: Function
    inputs: list[tuple[Value, Spans]]
    batches: list[Sequence[Span]]


@dataclass
class Task:
    """Steps that run together, once for each position in a grid."""

    grid: tuple[int, ...]
    steps: list[Placed] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    def alike(self, position: Sequence[int]) -> tuple[int, ...]:
        """A position whose blocks have the same lengths. Only the last may be shorter."""
        return tuple(i if i == count - 1 else 0 for i, count in zip(position, self.grid, strict=True))

    def kernel(self, position: Sequence[int]) -> Kernel:
        block, made, inputs = Block(position), dict[Value, Value](), dict[tuple[Value, Spans], Value]()

        def fetch(value: Value, spans: Spans) -> Value:
            if is_recomputed(value):
                return rematerialized(value, block, spans)
            if value in made:
                return made[value]
            return inputs.setdefault((value, spans), Value(ArrayType(block.shape(spans), value.dtype)))

        for space, spans, _ in self.steps:
            made.update(zip(space.step.outputs, space.run(block, spans, fetch), strict=True))
        results = tuple(made[result.value] for result in self.results)
        return Kernel(Function((*block.coordinates, *inputs.values()), results), [*inputs], block.batches)


def tasks_of(strategy: Strategy) -> list[Task]:
    """Groups a strategy's steps into tasks, in an order in which they can run."""
    placed: dict[Step, Placed] = {}
    #: The steps that each one reads, and whether it needs only their block at its own position.
    sources: dict[Step, list[tuple[Value, bool]]] = {}
    stages: dict[Step | None, int] = {}
    for split in strategy.splits:
        step = split.space.step
        ways = ((way, [*_sources(way, placed)]) for way in _placements(split))
        placed[step], sources[step] = max(ways, key=lambda pair: sum(is_local for _, is_local in pair[1]))
        stages[step] = max((stages[value.step] + (not is_local) for value, is_local in sources[step]), default=0)
    users: dict[Step | None, list[tuple[Step, Value, bool]]] = defaultdict(list)
    for step in reversed(placed):
        # It waits for its users, if that spares storing its result.
        if users[step] and all(is_local for _, _, is_local in users[step]):
            stages[step] = min(stages[user] for user, _, _ in users[step])
        for value, is_local in sources[step]:
            users[value.step].append((step, value, is_local))
    tasks: dict[tuple[int, tuple[int, ...]], Task] = {}
    for step, way in placed.items():
        task = tasks.setdefault((stages[step], way.grid), Task(way.grid))
        task.steps.append(way)
        leaving = {
            *strategy.function.results,
            *(value for user, value, _ in users[step] if stages[user] != stages[step]),
        }
        outputs = zip(step.outputs, way.space.gives(way.spans), strict=True)
        task.results += (Result(value, spans, way) for value, spans in outputs if value in leaving)
    return [tasks[key] for key in sorted(tasks)]


def _placements(split: Split) -> Iterator[Placed]:
    for order in itertools.permutations(split.cut):
        spans = spans_of(split.space, split.sizes, order)
        yield Placed(split.space, spans, tuple(spans[i].blocks for i in order))


def _sources(user: Placed, placed: dict[Step, Placed]) -> Iterator[tuple[Value, bool]]:
    for operand, needed in zip(user.space.operands, user.space.needs(user.spans), strict=True):
        if (value := operand.base).step and not is_recomputed(value):
            maker = placed[value.step]
            is_same = maker.grid == user.grid and maker.space.gives(maker.spans)[value.index] == needed
            yield value, is_same and not maker.reduced
