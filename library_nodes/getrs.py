"""Solving with LU factors."""

from __future__ import annotations

from typing import Any

from lingraph.core.matrix_operation import right_hand_side
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node


@library_node
class Getrs(Fallible):
    """Solves A X = B, given Getrf's factors and pivots of A.

    As in LAPACK, a zero pivot is Getrf's to report: here it counts only with `check=True`.
    """

    inputs, outputs = ("_a", "_rhs_in", "_ipiv"), ("_rhs_out", "_res")
    overwrites = {"_rhs_out": "_rhs_in"}
    kernel = "getrs"

    trans = flag("Solve with the transpose of A")
    conjugate = flag("Solve with the conjugate of A")

    def __init__(
        self,
        name: str,
        n: Any = None,
        *args: Any,
        trans: bool = False,
        conjugate: bool = False,
        check: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, *args, **kwargs)
        self.trans, self.conjugate, self.check = trans, conjugate, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        x = right_hand_side(inputs[1])
        return "nn", x, "n1", x, "11"

    def options(self) -> tuple[Any, ...]:
        return self.trans, self.conjugate, self.check
