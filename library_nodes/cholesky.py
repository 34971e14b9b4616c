"""Cholesky factorisation, as NumPy has it."""

from typing import Any

from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Composite, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.potrf import Potrf


@library_node
class Cholesky(Composite):
    """The triangular factor of a positive definite matrix, of which only that triangle is read.

    `name` labels the node. `lower` gives L in A = L Lᴴ, and otherwise U in A = Uᴴ U.
    """

    inputs, outputs = ("_a",), ("_b",)
    overwrites = {"_b": "_a"}

    lower = flag("Give L in A = L Lᴴ, not U in A = Uᴴ U", True)

    def __init__(self, name: str, lower: bool = True, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.lower = lower

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        return Potrf("potrf", self.lower, clean=True)(*inputs)[:1]
