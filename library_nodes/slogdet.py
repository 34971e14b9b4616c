"""Determinants."""

from __future__ import annotations

from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Composite, Primitive
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrf import Getrf


@library_node
class Slogdet(Composite):
    """The sign and the logarithm of the absolute value of the determinant: 0 and -inf if singular."""

    inputs, outputs = ("_a",), ("_sign", "_logabsdet")

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "11", "11"

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        lu, pivots, _ = Getrf("getrf", check=False)(*inputs)
        return LuSlogdet("slogdet")(lu, pivots)


@library_node
class LuSlogdet(Primitive):
    """Slogdet, given Getrf's factors and pivots."""

    inputs, outputs = ("_a", "_ipiv"), ("_sign", "_logabsdet")
    kernel = "lu_slogdet"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "n1", "11", "11"
