"""The reverse sweep. A node's rule is its `backward` method; those of views and control flow are beside this file."""

import functools
import heapq
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from lingraph.core.operation import Operation, attributed
from lingraph.core.values import Function, Step, Value, ancestors, substituted
from lingraph.library_nodes.elementwise import Elementwise, literal_of, operands_of
from lingraph.library_nodes.terms.term import Patch, Term
from lingraph.transforms.graph.cse import before_gradients


@dataclass(frozen=True)
class Context:
    """The settings of one differentiation, which the sweeps over all its bodies share."""

    #: The rules of the operations that are no nodes, by class.
    #: Each takes the sweep, the operation, its step and the gradients of its outputs.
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


def joint(function: Function, wrt: Collection[int], seeded: Collection[int], context: Context) -> Joint:
    """Differentiates a function: its results, and the gradients at `wrt` in terms of seeds for the `seeded` results."""
    function = before_gradients(function)
    sweep = Sweep({function.parameters[i] for i in wrt}, context)
    seeds = {i: Value(function.results[i].type) for i in sorted(seeded)}
    for i, seed in seeds.items():
        sweep.add(function.results[i], Term(seed))
    sweep.run()
    totals = [sweep.take(parameter) for parameter in function.parameters]
    new = iter(substituted([*function.results, *(total.value for total in totals if total)], sweep.better))
    results = tuple(next(new) for _ in function.results)
    return Joint(function.parameters, seeds, results, tuple(next(new) if total else None for total in totals))


class Sweep:
    """The backward pass: visits the steps from the newest to the oldest. Steps that a rule makes are visited next."""

    def __init__(self, inputs: set[Value], context: Context, since: int = -1) -> None:
        """No step that is older than the serial number `since` depends on the `inputs`."""
        self.context, self.since = context, since
        self.active = dict.fromkeys(inputs, True)
        self.terms: dict[Value, list[Term]] = defaultdict(list)
        self.patches: dict[Value, list[Patch]] = defaultdict(list)
        self.queue: list[tuple[int, Step]] = []
        self.queued: set[Step] = set()
        #: Values that the backward steps compute anyway, to be used in the place of the forward ones.
        self.better: dict[Value, Value] = {}

    def is_active(self, value: Value) -> bool:
        """Whether the value can vary smoothly with the inputs that are differentiated."""
        for step in ancestors([value], self._is_settled):
            varies = any(self.active.get(source) for source in step.inputs)
            varies &= not operands_of(step.outputs[0], "stop_gradient")
            self.active |= {output: varies and output.dtype.kind in "fc" for output in step.outputs}
        return self.active.get(value, False)

    def _is_settled(self, value: Value) -> bool:
        return value in self.active or not value.step or value.step.serial < self.since

    def add(self, value: Value, part: Term | Patch) -> None:
        """Adds a part to the gradient of `value`, if that is active."""
        if not self.is_active(value):
            return
        if isinstance(part, Term):
            self.terms[value].append(fitted(part, value))
        else:
            self.patches[value].append(part)
        if value.step and value.step not in self.queued:
            self.queued.add(value.step)
            heapq.heappush(self.queue, (-value.step.serial, value.step))

    def take(self, value: Value) -> Term | None:
        """Removes and gives the gradient that a value has gathered so far."""
        terms, patches = self.terms.pop(value, []), self.patches.pop(value, [])
        if not terms and not patches:
            return None
        total = functools.reduce(operator.add, terms) if terms else Term(value).like(0, value.shape)
        return functools.reduce(lambda total, patch: patch(total), patches, total)

    def run(self) -> None:
        while self.queue:
            _, step = heapq.heappop(self.queue)
            self.queued.remove(step)
            node = step.operation
            mask = self._mask(step.outputs[0]) if isinstance(node, Elementwise) and not node.tables else None
            gradients = [self.take(value) for value in step.outputs]
            if not any(gradients):
                continue
            for target, part in self.parts(step, gradients):
                self.add(target.value, mask.where(part) if mask else part)

    def parts(self, step: Step, gradients: Sequence[Term | None]) -> Iterable[tuple[Term, Any]]:
        """What the step's rule yields for these gradients of its outputs."""
        if not isinstance(node := step.operation, Operation):
            return self.context.rules[type(node)](self, node, step, *gradients)  # type: ignore[no-any-return]
        # A rule may have made a node that is only its simpler steps.
        if type(node).backward is Operation.backward and (lowered := node.lowered(*step.inputs)):
            return [(Term(value), g) for value, g in zip(lowered, gradients, strict=True) if g]
        with as_derivative_of(node):
            return [*node.backward([*map(Term, step.inputs)], [*map(Term, step.outputs)], *gradients)]

    def _mask(self, value: Value) -> Term | None:
        """Where its gradient can be other than 0, if only `where`s use it.

        What they don't choose may have no finite derivative, like sqrt(-1), and 0 times that is not 0.
        """
        masks = [_chosen(term.value) for term in self.terms[value]]
        return functools.reduce(operator.or_, masks) if masks and all(masks) and not self.patches[value] else None


def as_derivative_of(node: Operation) -> AbstractContextManager[None]:
    """The steps that are made inside get the node's implementation, and errors name it."""
    return attributed(origin=f"the gradient of {node.describe()}", implementation=node.implementation)


def _chosen(gradient: Value) -> Any:
    choice, kept, other = operands_of(gradient, "where") or (gradient,) * 3
    if choice is gradient or literal_of(other) != 0:
        return None
    inner = _chosen(kept)
    return Term(choice) & inner if inner else Term(choice)


def fitted(part: Term, value: Value) -> Term:
    """Sums over the axes that the value was broadcast along."""
    padded: Sequence[Any] = (1,) * (len(part.shape) - len(value.shape)) + value.shape
    part = part if value.dtype.kind == "c" else part.real
    total = part.sum([axis for axis, extent in enumerate(padded) if extent == 1]).astype(value.dtype)
    return total.reshape(value.shape)
