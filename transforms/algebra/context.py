"""What the rules know of the function that they rewrite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from lingraph.core.sizes import Size, nominal
from lingraph.core.structure import View
from lingraph.core.values import Function, Step, Value, steps_behind
from lingraph.library_nodes.term import unflipped
from lingraph.transforms import cost


@dataclass(frozen=True)
class Settings:
    #: Typical values of symbols. Without one, a rewrite must win whatever the symbol is.
    hints: Mapping[str, int] = field(default_factory=dict)
    #: How often each rule fired, by name.
    fired: Counter[str] = field(default_factory=Counter)
    target: str = "cpu"
    #: Whether a rewrite may be checked as it runs. If not, one that needs a check is not done.
    checks: bool = True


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
    def __init__(self, function: Function, settings: Settings, loop: Loop) -> None:
        self.function, self.hints, self.loop = function, settings.hints, loop
        self.users, self.checks = function.users, settings.checks
        self._invariant = {value: i in loop.invariant for i, value in enumerate(function.parameters)}

    def uses(self, value: Value) -> int:
        """Each use of its transpose or conjugate counts."""

        def flips(user: Step | None) -> bool:
            result = user.outputs[0] if user else value
            return result is not value and result.type.ndim > 1 and unflipped(result)[0] is unflipped(value)[0]

        users = self.users[value]
        if value.type.ndim < 2:
            return len(users)
        return sum(self.uses(user.outputs[0]) if user and flips(user) else 1 for user in users)

    def size(self, size: Size) -> float:
        return nominal(size, self.hints)

    def is_invariant(self, value: Value) -> bool:
        for step in steps_behind([value], self._invariant.__contains__):
            self._invariant |= dict.fromkeys(step.outputs, all(self._invariant[source] for source in step.inputs))
        return self._invariant[value]

    def weight(self, values: Iterable[Value]) -> float:
        """How much work on these values counts."""
        return 1 / self.loop.trips if self.loop.trips > 1 and all(map(self.is_invariant, values)) else 1

    def effort(self, steps: Iterable[Step]) -> float:
        return sum(
            self.size(cost.effort(s)) * self.weight(s.inputs) for s in steps if not isinstance(s.operation, View)
        )

    def is_better(self, new: list[Step], old: list[Step]) -> bool:
        """Clearly quicker at the typical sizes, and with no more operations at any."""
        return self.is_quicker(new, old) and self.is_never_more(new, old)

    def is_quicker(self, new: list[Step], old: list[Step]) -> bool:
        return self.effort(new) < 0.98 * self.effort(old)

    def is_never_more(self, new: list[Step], old: list[Step]) -> bool:
        counts = [cost.total(steps, cost.flops) for steps in (new, old)]
        is_known = all(s.name in self.hints for count in counts for s in getattr(count, "free_symbols", ()))
        return is_known or cost.never_more(counts[0], counts[1], self.hints)
