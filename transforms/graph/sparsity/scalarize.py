"""Finds the runs of steps that gain from known zeros, and makes each one Unrolled node."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, is_fixed, quotient
from lingraph.core.structure import Assume, Pattern, Update, View, every_step, is_fallback, reshape
from lingraph.core.values import Function, Step, Value, apply, substituted
from lingraph.library_nodes import MatMul, Syrk
from lingraph.library_nodes.elementwise import literal_of
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.unrolled import Unrolled
from lingraph.transforms.graph.sparsity.entries import Entry, Reading, each, positions, zeros_in
from lingraph.transforms.graph.sparsity.scalars import Elements, written_out

#: A first axis of this length is a batch, however small the array.
SMALLEST_BATCH = 32
#: Limits on the time to compile: the lines of one node and of all, and the elements that are looked at.
LONGEST_NODE, MOST_LINES, MOST_ELEMENTS = 2500, 8000, 60_000


class Run(NamedTuple):
    """Steps with equal runs can be one node. No path leaves a run and comes back to it."""

    batch: Shape
    level: int


def scalarize(function: Function) -> Function:
    """Writes out the work on small arrays that have known zeros or ones, and leaves out what those make needless."""
    nodes = [step.operation for step in every_step(function)]
    has_zeros = any(isinstance(x, Pattern | Update) for x in nodes)
    has_uses = any(isinstance(x, MatMul | Syrk) or (isinstance(x, Pattern) and x.is_basis) for x in nodes)
    return Scalarizer(function, Elements(), {}).result() if has_zeros and has_uses else function


def _small_after(shape: Shape) -> int:
    """How many axes an array has before those of an entry that is small enough."""
    least = int(bool(shape) and (not is_fixed(shape[0]) or shape[0] >= SMALLEST_BATCH))
    return next(rank for rank in range(least, len(shape) + 1) if _is_small(shape[rank:]) or rank == len(shape))


def _is_small(shape: Shape) -> bool:
    return is_fixed(*shape) and 0 < math.prod(shape) <= Pattern.LARGEST


class Scalarizer:
    """Follows the elements through one function, and through the bodies in it."""

    def __init__(self, function: Function, make: Elements, given: Mapping[Value, Entry]) -> None:
        """`given` is what is known of the parameters."""
        self.function, self.make, self.entries = function, make, dict(given)
        shapes = {value.shape for step in function.steps for value in step.outputs}
        self.batches = {shape[: _small_after(shape)] for shape in shapes}
        #: The steps that can be written out, and for every step the first level that can use its outputs.
        self.runs: dict[Step, Run] = {}
        self.levels: dict[Step | None, int] = {}
        self.lengths: dict[Run, int] = {}
        self.better: dict[Value, Value] = {}
        self._padded: dict[tuple[Value, int], Value] = {}

    def result(self) -> Function:
        for step in self.function.steps:
            self._visit(step)
        graph = nx.Graph()
        graph.add_nodes_from(self.runs)
        graph.add_edges_from((a, x.step) for a, run in self.runs.items() for x in a.inputs if self._is_in(x, run))
        lines = 0
        for steps in nx.connected_components(graph):
            if lines < MOST_LINES and any(self.entries[step.outputs[0]].gains for step in steps):
                lines += self._write_out(steps)
        return Function(self.function.parameters, substituted(self.function.results, self.better))

    def _is_in(self, value: Value, run: Run) -> bool:
        return value.step is not None and self.runs.get(value.step) == run

    def _visit(self, step: Step) -> None:
        value, node = step.outputs[0], step.operation
        self.levels[step] = max((self.levels.get(x.step, 0) for x in step.inputs), default=0)
        if node.bodies and not is_fallback(node):
            self._enter(step)
        if node.bodies or any(x.dtype.kind == "c" or 0 in x.shape for x in (value, *step.inputs)):
            return
        batch = max((x for x in self.batches if value.shape[: len(x)] == x), key=len)
        if not _is_small(value.shape[len(batch) :]) or len(self.make) > MOST_ELEMENTS:
            return
        own = [self.runs[x.step].level for x in step.inputs if x.step in self.runs and self.runs[x.step].batch == batch]
        others = [
            self.levels.get(x.step, 0)
            for x in step.inputs
            if x.step not in self.runs or self.runs[x.step].batch != batch
        ]
        run = Run(batch, max(own + others, default=0))
        while self.lengths.get(run, 0) > LONGEST_NODE:
            run = Run(batch, run.level + 1)
        before, stays = len(self.make), isinstance(node, View | Assume) and not self._is_in(step.inputs[0], run)
        entry = None if stays else Reading(step, batch, self.make, lambda x, n: self._operand(x, n, run)).entry()
        if entry and not all(map(self._is_constant, step.inputs)):
            self.runs[step], self.levels[step] = run, run.level + 1
            self.lengths[run] = self.lengths.get(run, 0) + len(self.make) - before
        if entry := entry or self._passed_on(step, len(batch)):
            self.entries[value] = entry._replace(is_tangent=entry.is_tangent and bool(zeros_in(entry.elements).any()))

    def _is_constant(self, value: Value) -> bool:
        """Whether it follows from literals alone, and so needs no place in a run."""
        entry = self.entries.get(value)
        return bool(
            entry and value.step not in self.runs and all(x and x.number is not None for x in entry.elements.flat)
        )

    def _passed_on(self, step: Step, rank: int) -> Entry | None:
        """The constants in the output of a view or an assumption that is not written out."""
        node, value = step.operation, step.outputs[0]
        if isinstance(node, Pattern) and len(node.entries) == value.type.size:
            elements = [None if x == "." else self.make.literal(int(x), value.dtype) for x in node.entries]
            return Entry(np.array(elements).reshape(value.shape), node.is_basis)
        if not isinstance(node, View | Assume) or not (base := self.entries.get(step.inputs[0])):
            return None
        layout, size = node.layout if isinstance(node, View) else Layout.dense(value.shape), base.elements.size
        found = positions(layout, rank)
        if found is None or any(quotient(stride, size) is None for stride in layout.strides[:rank]):
            return None
        return Entry(np.asarray(base.elements.ravel()[found % size], object), base.is_tangent)

    def _operand(self, value: Value, ndim: int, run: Run) -> Entry | None:
        """An input's entry as the run sees it: what the run itself computed, or else what it reads."""
        shape = (1,) * (ndim - value.type.ndim) + value.shape
        core, entry = shape[len(run.batch) :], self.entries.get(value)
        if not _is_small(core) or (run.batch and self._is_in(value, run) and shape != value.shape):
            return None
        if entry and self._is_in(value, run):
            return Entry(entry.elements.reshape(core), entry.is_tangent)
        known = np.full((), None)
        if (number := literal_of(value)) is not None:
            known = np.full((), self.make.literal(number, value.dtype))
        elif entry and math.prod(entry.elements.shape[: max(entry.elements.ndim - len(core), 0)]) == 1:
            known = entry.elements.reshape(entry.elements.shape[max(entry.elements.ndim - len(core), 0) :])
        stored = self._padded.setdefault((value, ndim), reshape(value, shape)) if run.batch else value
        elements = each(lambda i, x: self.make.read(stored, i, x), np.arange(math.prod(core)).reshape(core), known)
        return Entry(elements, bool(entry and entry.is_tangent))

    def _enter(self, step: Step) -> None:
        """Rewrites the step's bodies. They know the constants in all its inputs except the carries."""
        node, inputs = step.operation, step.inputs[step.operation.own_inputs :]

        def rewritten(body: Function) -> Function:
            pairs = [*zip(body.parameters, map(self.entries.get, inputs), strict=True)][node.carry_count :]
            given = {x: entry for x, entry in pairs if entry and entry.elements.ndim <= x.type.ndim}
            return Scalarizer(body, self.make, given).result()

        self.better.update(zip(step.outputs, apply(node.map_bodies(rewritten), *step.inputs), strict=True))

    def _write_out(self, steps: set[Step]) -> int:
        """Replaces connected steps of one run by a node, and gives its number of lines."""
        users, outputs = self.function.users, []
        for step in sorted(steps, key=lambda step: -step.serial):
            if not steps.issuperset(users[value := step.outputs[0]]):
                if isinstance(step.operation, View) and step.operation.layout.repeats:
                    steps.remove(step)  # a broadcast is not stored
                else:
                    outputs.append(value)
        entries = [self.entries[value].elements for value in outputs]
        lines, numbers, arrays = written_out(x for entry in entries for x in entry.flat)
        results = [each(numbers.__getitem__, entry) for entry in entries]
        node = Unrolled("unrolled", formula.write(lines), self.runs[next(iter(steps))].batch, results)
        self.better.update(zip(outputs, node(*arrays), strict=True))
        return len(lines)
