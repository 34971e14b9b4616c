"""Derivatives that users give, with `custom_jvp` or `custom_vjp`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lingraph.core.errors import GradientError
from lingraph.core.structure import StructuralOp, every_step, free_symbols
from lingraph.core.values import ArrayType, Function, Op, Step, Value, apply


@dataclass(frozen=True, eq=False)
class Custom(StructuralOp):
    """Passes on the results of a function, and gives them a derivative in the place of their own.

    Its inputs are those results, the function's arguments, the values that the rule needs, and the values that the
    function took from around it. It lasts only as long as a derivative is being traced.
    """

    #: From the arguments' tangents to the results', or if `is_reverse`, from the results' gradients to the arguments'.
    #: It is linear in those, and then takes the values that it needs.
    rule: Function
    is_reverse: bool
    result_count: int
    argument_count: int
    #: The function's name and line.
    origin: str = field(default="", repr=False)

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[: self.result_count]

    @property
    def bodies(self) -> dict[str, Function]:
        """None, because the rule doesn't run here."""
        return {}

    @property
    def free_symbols(self) -> set[str]:
        return free_symbols(*self.rule.steps)

    @property
    def seed_count(self) -> int:
        """How many of the rule's parameters it is linear in."""
        return self.result_count if self.is_reverse else self.argument_count

    def arguments(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs[self.result_count :][: self.argument_count]

    def residuals(self, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs[self.result_count + self.argument_count :][: len(self.rule.parameters) - self.seed_count]

    def refuse_captured(self, varies: Sequence[Any]) -> None:
        """`varies` says for each input whether it is differentiated."""
        if any(varies[self.result_count + self.argument_count + len(self.residuals(varies)) :]):
            raise GradientError(
                f"{self.origin} uses a value that is being differentiated but is none of the arguments that its rule "
                "covers. Pass it as such an argument, or through lg.stop_gradient"
            )


def has_reverse_rule(operation: Op) -> bool:
    """Whether it is or holds a Custom step with a reverse rule, which need not be linear."""
    inner = (step.operation for body in operation.bodies.values() for step in every_step(body))
    return any(isinstance(x, Custom) and x.is_reverse for x in (operation, *inner))


def without_custom_rules(function: Function) -> Function:
    """The function without its Custom steps."""

    def rule(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        if isinstance(step.operation, Custom):
            return inputs[: step.operation.result_count]
        return apply(step.operation.map_bodies(without_custom_rules), *inputs)

    return function.rewritten(rule) if any(isinstance(x.operation, Custom) for x in every_step(function)) else function
