"""Cholesky factorisation, as LAPACK has it."""

from __future__ import annotations

from typing import Any

from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible, flag
from lingraph.library_nodes.expansion import library_node


@library_node
class Potrf(Fallible):
    """Replaces one triangle of a positive definite matrix by its factor: A = L Lᴴ, or A = Uᴴ U."""

    inputs, outputs = ("_xin",), ("_xout", "_res")
    overwrites = {"_xout": "_xin"}
    kernel, failure = "potrf", "indefinite"

    lower = flag("Read and write the lower triangle", True)
    clean = flag("Zero the other triangle instead of keeping the input's")

    def __init__(
        self,
        name: str,
        lower: bool = True,
        n: Any = None,
        *args: Any,
        clean: bool = False,
        check: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, *args, **kwargs)
        self.lower, self.clean, self.check = lower, clean, check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn", "11"

    def options(self) -> tuple[Any, ...]:
        return not self.lower, self.clean
