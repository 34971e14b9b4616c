"""The inverse from LU factors."""

from __future__ import annotations

from typing import Any

from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.expansion import library_node


@library_node
class Getri(Fallible):
    """The inverse of A, given Getrf's factors and pivots of A."""

    inputs, outputs = ("_xin", "_ipiv"), ("_xout", "_res")
    kernel = "getri"

    def __init__(self, name: str, n: Any = None, *args: Any, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.check = check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "nn", "11"
