"""A call of a Python function of the user's from compiled code."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dace.properties import Property
from dace.symbolic import deserialize_symbolic, serialize_symbolic

from lingraph.core.errors import GradientError
from lingraph.core.operation import Operation
from lingraph.core.sizes import symbols_in, tidy
from lingraph.core.values import BOOL, NUMBERS, ArrayType
from lingraph.library_nodes.base import flag
from lingraph.library_nodes.expansion import library_node


@library_node
class Callback(Operation):
    """Calls the function that has this `number` among those of the running call. The graph itself holds no function.

    Its first input and output are a token, which passes from each callback to the next and so keeps them in order.
    """

    dtypes, drops_unit_dimensions, calls_python = (*NUMBERS, BOOL), False, True

    number = Property(dtype=int, default=0, category="Semantics", desc="Which of the call's functions it is")
    operands = Property(dtype=int, default=0, category="Semantics", desc="How many arrays it takes")
    results = Property(dtype=str, default="[]", category="Semantics", desc="The shape and dtype of each, as JSON")
    is_draw = flag("It gives other numbers each time that it runs")

    def __init__(
        self, name: str, number: int, operands: int, results: Sequence[ArrayType], is_draw: bool = False, **kwargs: Any
    ) -> None:
        self.operands, self.results = (
            operands,
            json.dumps([(x.shape, x.dtype.name) for x in results], default=serialize_symbolic),
        )
        super().__init__(name, **kwargs)
        self.number, self.is_draw = number, is_draw

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return "_after", *(f"_x{i}" for i in range(self.operands))

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return "_done", *(f"_y{i}" for i in range(len(json.loads(self.results))))

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        return inputs[0], *self._types()

    def _types(self) -> Iterator[ArrayType]:
        for shape, dtype in json.loads(self.results):
            yield ArrayType(
                tuple(tidy(deserialize_symbolic(x)) if isinstance(x, str) else x for x in shape), np.dtype(dtype)
            )

    @property
    def free_symbols(self) -> set[str]:
        return symbols_in(*(size for x in self._types() for size in x.shape)).union(super().free_symbols)

    def can_fail(self) -> bool:
        return True

    def attributes(self) -> dict[str, Any]:
        return {"function": self.name}

    def routine(self, *inputs: ArrayType) -> str:
        return f"callback to {self.name}"

    def backward(self, inputs: Any, outputs: Any, *gradients: Any) -> Any:
        raise GradientError(
            f"{self.describe()} is a callback, which has no derivative. Give it one with lg.custom_jvp or "
            "lg.custom_vjp, or pass its arguments through lg.stop_gradient"
        )
