"""The reverse sweep. A node's rule is its `backward` method; those of views and control flow are beside this file."""

from __future__ import annotations

import functools
import heapq
import operator
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lingraph.core.operation import Operation
from lingraph.core.values import Function, Step, Value, next_serial, steps_behind, substituted
from lingraph.library_nodes.elementwise import Elementwise, literal_of, operands_of
from lingraph.library_nodes.term import Patch, Term
from lingraph.transforms.simplify import before_gradients


@dataclass(frozen=True)
class Options:
    #: The rules of the operations that are no nodes, by class. Each takes the sweep, a step and its gradients.
    rules: Any
    #: Whether loops store only about √steps of their trips at a time.
    checkpoint: bool
    #: Names for new symbols.
    names: Iterator[str]


class Joint(NamedTuple):
    """A function's forward and backward steps, in one open graph."""

    parameters: tuple[Value, ...]
    #: By position among the results, the parameters that hold their gradients.
    seeds: dict[int, Value]
    results: tuple[Value, ...]
    #: For each parameter. None where no seed reaches it.
    gradients: tuple[Value | None, ...]


def joint(function: Function, wrt: Collection[int], seeded: Collection[int], options: Options) -> Joint:
    function = before_gradients(function)
    sweep = Sweep({function.parameters[i] for i in wrt}, options)
    seeds = {i: Value(function.results[i].type) for i in sorted(seeded)}
    for i, seed in seeds.items():
        sweep.add(function.results[i], Term(seed))
    sweep.run()
    totals = [sweep.take(parameter) for parameter in function.parameters]
    new = iter(substituted([*function.results, *(total.value for total in totals if total)], sweep.better))
    results = tuple(next(new) for _ in function.results)
    return Joint(function.parameters, seeds, results, tuple(next(new) if total else None for total in totals))


class Sweep:
    """Visits steps from the youngest to the oldest. A rule may make steps, which are then the youngest."""

    def __init__(self, inputs: set[Value], options: Options) -> None:
        self.options = options
        self.active = dict.fromkeys(inputs, True)
        self.terms: dict[Value, list[Term]] = defaultdict(list)
        self.patches: dict[Value, list[Patch]] = defaultdict(list)
        self.queue: list[tuple[int, Step]] = []
        self.queued: set[Step] = set()
        #: Values that the backward steps compute anyway, to be used in the place of the forward ones.
        self.better: dict[Value, Value] = {}

    def is_active(self, value: Value) -> bool:
        """Whether it can vary smoothly with the inputs."""
        for step in steps_behind([value], self.active.__contains__):
            varies = any(self.active.get(source) for source in step.inputs)
            varies &= not operands_of(step.outputs[0], "stop_gradient")
            self.active |= {output: varies and output.dtype.kind in "fc" for output in step.outputs}
        return self.active.get(value, False)

    def add(self, value: Value, part: Term | Patch) -> None:
        if not self.is_active(value):
            return
        if isinstance(part, Term):
            self.terms[value].append(_fitted(part, value))
        else:
            self.patches[value].append(part)
        if value.step and value.step not in self.queued:
            self.queued.add(value.step)
            heapq.heappush(self.queue, (-value.step.serial, value.step))

    def take(self, value: Value) -> Term | None:
        """The gradient that a value has gathered, which it then no longer holds."""
        terms, patches = self.terms.pop(value, []), self.patches.pop(value, [])
        if not terms and not patches:
            return None
        total = functools.reduce(operator.add, terms) if terms else Term(value).like(0, value.shape)
        return functools.reduce(lambda total, patch: patch(total), patches, total)

    def run(self) -> None:
        while self.queue:
            _, step = heapq.heappop(self.queue)
            self.queued.remove(step)
            node, start = step.operation, next_serial()
            mask = self._mask(step.outputs[0]) if isinstance(node, Elementwise) and not node.tables else None
            gradients = [self.take(value) for value in step.outputs]
            if not any(gradients):
                continue
            if isinstance(node, Operation):
                parts = node.backward([*map(Term, step.inputs)], [*map(Term, step.outputs)], *gradients)
            else:
                parts = self.options.rules[type(node)](self, step, *gradients)
            for target, part in parts:
                if isinstance(node, Operation) and isinstance(part, Term):
                    _attribute([target.value, part.value], node, start)
                self.add(target.value, mask.where(part) if mask else part)

    def _mask(self, value: Value) -> Term | None:
        """Where its gradient can be other than 0, if only `where`s use it.

        What they don't choose may have no finite derivative, like sqrt(-1), and 0 times that is not 0.
        """
        masks = [_chosen(term.value) for term in self.terms[value]]
        return functools.reduce(operator.or_, masks) if masks and all(masks) and not self.patches[value] else None


def _chosen(gradient: Value) -> Any:
    choice, kept, other = operands_of(gradient, "where") or (gradient,) * 3
    if choice is gradient or literal_of(other) != 0:
        return None
    inner = _chosen(kept)
    return Term(choice) & inner if inner else Term(choice)


def _fitted(part: Term, value: Value) -> Term:
    """Sums over the axes that the value was broadcast along."""
    padded: Sequence[Any] = (1,) * (len(part.shape) - len(value.shape)) + value.shape
    part = part if value.dtype.kind == "c" else part.real
    total = part.sum([axis for axis, extent in enumerate(padded) if extent == 1]).astype(value.dtype)
    return total.reshape(value.shape)


def _attribute(values: Sequence[Value], node: Operation, start: int) -> None:
    """Tells the steps of a rule whose they are, for their errors and their back end."""
    for step in steps_behind(values, lambda value: not value.step or value.step.serial < start):
        if isinstance(new := step.operation, Operation) and not isinstance(new, Elementwise):
            new.origin = new.origin or f"the gradient of {node.describe()}"
            new.implementation = new.implementation or node.implementation
