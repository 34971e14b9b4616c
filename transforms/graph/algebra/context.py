"""What the rules know of the function that they rewrite."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from lingraph.core.sizes import Size, nominal, symbols_in
from lingraph.core.structure import View
from lingraph.core.values import Function, Step, Value, ancestors
from lingraph.library_nodes.terms.term import unflipped
from lingraph.transforms.graph import cost
from lingraph.transforms.options import Options


@dataclass(frozen=True)
class Loop:
    """The loop that a function is the body of."""

    #: The positions of the parameters that stay the same. What follows from those alone runs only once.
    invariant: frozenset[int] = frozenset()
    trips: float = 1
    surely_runs: bool = True
    #: The positions of the parameters that have an LU factorisation outside.
    factorised: frozenset[int] = frozenset()


class Context:
    """The function that is being rewritten, with the size hints and the enclosing loop by which costs are judged."""

    def __init__(self, function: Function, options: Options, loop: Loop) -> None:
        self.function, self.hints, self.loop = function, options.hints, loop
        self.users, self.checks, self.sizes_vary = function.users, options.fallbacks, options.sizes_vary
        self.is_on_cpu = options.target in ("cpu", "")
        self._invariant = {value: i in loop.invariant for i, value in enumerate(function.parameters)}

    def uses(self, value: Value) -> int:
        """How many steps use the value, including those that use its transpose or conjugate."""

        def flips(user: Step | None) -> bool:
            result = user.outputs[0] if user else value
            return result is not value and result.type.ndim > 1 and unflipped(result)[0] is unflipped(value)[0]

        users = self.users[value]
        if value.type.ndim < 2:
            return len(users)
        return sum(self.uses(user.outputs[0]) if user and flips(user) else 1 for user in users)

    def size(self, size: Size) -> float:
        """A size as a number, with hints or a default in the place of symbols."""
        return nominal(size, self.hints)

    def is_invariant(self, value: Value) -> bool:
        """Whether the value is the same in every trip of the enclosing loop."""
        for step in ancestors([value], self._invariant.__contains__):
            self._invariant |= dict.fromkeys(step.outputs, all(self._invariant[source] for source in step.inputs))
        return self._invariant[value]

    def weight(self, values: Iterable[Value]) -> float:
        """The factor on the cost of work on these values: 1 / trips if licm will move it out of the loop, else 1."""
        return 1 / self.loop.trips if self.loop.trips > 1 and all(map(self.is_invariant, values)) else 1

    def effort(self, steps: Iterable[Step]) -> float:
        """The estimated cost of the steps at typical sizes."""
        return sum(
            self.size(cost.effort(s)) * self.weight(s.inputs) for s in steps if not isinstance(s.operation, View)
        )

    def is_quicker(self, new: list[Step], old: list[Step]) -> bool:
        """Whether `new` costs at least 2% less than `old` at typical sizes."""
        return self.effort(new) < 0.98 * self.effort(old)

    def is_never_more(self, new: list[Step], old: list[Step]) -> bool:
        """Whether `new` has no more operations than `old`, whatever the sizes without a hint are."""
        counts = [cost.total(steps, cost.flops) for steps in (new, old)]
        is_known = symbols_in(*counts) <= self.hints.keys()
        return is_known or cost.never_more(counts[0], counts[1], self.hints)
