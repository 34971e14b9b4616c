"""LU factorisation."""

from __future__ import annotations

from typing import Any

import sympy

from lingraph.core.sizes import Size, as_size, same_size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.expansion import library_node


@library_node
class Getrf(Fallible):
    """Factorises an m×n matrix as P L U. `_ipiv` holds the row swaps, counted from 1 as in LAPACK.

    `n` is accepted as in DaCe, and as there, the size comes from the memlet.
    """

    inputs, outputs = ("_xin",), ("_xout", "_ipiv", "_res")
    overwrites = {"_xout": "_xin"}
    kernel, column_major = "getrf", ("_xout",)

    def __init__(self, name: str, n: Any = None, *args: Any, check: bool = True, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.check = check

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "mn", "mn", "p1", "11"

    def derived_sizes(self, sizes: dict[str, Size]) -> dict[str, Size]:
        m, n = sizes["m"], sizes["n"]
        return {"p": m if same_size(m, n) else as_size(sympy.Min(m, n))}
