"""Expressions for single elements. Equal ones are one object, and constants are folded as they are made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lingraph.core.values import Value
from lingraph.library_nodes.scalar.formula import Line
from lingraph.library_nodes.scalar.table import SCALARS


@dataclass(eq=False)
class Element:
    """A literal, an element of an array, or a scalar function of other elements."""

    function: str
    dtype: np.dtype
    #: A number; an array and a position in its entries; or the operands.
    arguments: tuple[Any, ...]
    serial: int
    #: What a matrix product takes it for, if that is simpler: there, a known zero times anything counts as zero.
    simpler: Element | None = None

    @property
    def number(self) -> Any:
        """Its value, if it is a literal, and else None."""
        return self.arguments[0] if self.function == "literal" else None

    @property
    def operands(self) -> tuple[Element, ...]:
        return () if self.function in ("literal", "element") else self.arguments

    @property
    def in_products(self) -> Element:
        return self.simpler or self


class Elements:
    """Makes elements."""

    def __init__(self) -> None:
        self._made: dict[Any, Element] = {}

    def __len__(self) -> int:
        return len(self._made)

    def _one(self, function: str, dtype: np.dtype, arguments: tuple[Any, ...], key: Any = None) -> Element:
        return self._made.setdefault(
            (function, dtype, key or arguments), Element(function, dtype, arguments, len(self))
        )

    def literal(self, number: Any, dtype: np.dtype) -> Element:
        number = np.asarray(number).astype(dtype)[()]
        return self._one("literal", dtype, (number,), number.tobytes())

    def read(self, array: Value, position: int, known: Element | None = None) -> Element:
        """An element of an array that is stored. It is still a constant if it was `known` to be one."""
        if known and known.number is not None:
            return known
        element = self._one("element", array.dtype, (array, position))
        if known and known.in_products.number is not None:
            element.simpler = known.simpler
        return element

    def apply(self, function: str, dtype: np.dtype, operands: Sequence[Element], drops_zeros: bool = False) -> Element:
        """The function of the operands. With `drops_zeros`, 0 x = 0 and 0 + x = x, though x may be NaN or -0."""
        simpler = self._without_zeros(function, dtype, [x.in_products for x in operands])
        if simpler and drops_zeros:
            return simpler
        if folded := self._folded(function, dtype, operands):
            return folded
        if function in ("add", "multiply"):
            operands = sorted(operands, key=lambda x: x.serial)
        element = self._one(function, dtype, tuple(operands))
        element.simpler = simpler
        return element

    def _folded(self, function: str, dtype: np.dtype, operands: Sequence[Element]) -> Element | None:
        """A simpler element that has exactly the same value."""
        numbers, scalar = [x.number for x in operands], SCALARS[function]
        if function == "where" and (numbers[0] is not None or operands[1] is operands[2]):
            return operands[1 if numbers[0] else 2]
        if None not in numbers and (function == "cast" or (scalar.ufunc and not scalar.is_costly)):
            with np.errstate(all="ignore"):
                return self.literal(scalar.ufunc(*numbers) if scalar.ufunc else numbers[0], dtype)
        if function == "multiply" and 1 in numbers:
            return operands[1 - numbers.index(1)]
        if function == "negative" and operands[0].function == "negative":
            return operands[0].operands[0]
        return operands[0] if function == "divide" and numbers[1] == 1 else None

    def _without_zeros(self, function: str, dtype: np.dtype, operands: Sequence[Element]) -> Element | None:
        are_zero = [bool(x.number == 0) for x in operands]
        if dtype.kind != "f" or not any(are_zero):
            return None
        match function:
            case "multiply" | "negative" | "cast":
                return self.literal(0, dtype)
            case "divide" if are_zero == [True, False]:
                return self.literal(0, dtype)
            case "where" if all(are_zero[1:]):
                return self.literal(0, dtype)
            case "add":
                return operands[are_zero[0]]
            case "subtract":
                return operands[0] if are_zero[1] else self.apply("negative", dtype, operands[1:])
        return None

    def dot(self, pairs: Iterable[tuple[Element, Element]], dtype: np.dtype) -> Element:
        """The sum of the products of the pairs, without those that have a known zero."""
        total = None
        for pair in pairs:
            a, b = sorted((x.in_products for x in pair), key=lambda x: (x.number != 1, x.serial))
            if a.number == 0 or b.number == 0:
                continue
            if total and a.number != 1 and None in (a.number, b.number):
                total = self._one("plus_product", dtype, (total, a, b))
            else:
                term = self.apply("multiply", dtype, (a, b))
                total = self.apply("add", dtype, (total, term)) if total else term
        return total or self.literal(0, dtype)

    def sum(self, terms: Sequence[Element], drops_zeros: bool) -> Element:
        """Adds them pairwise."""
        if len(terms) == 1:
            return terms[0]
        halves = [self.sum(half, drops_zeros) for half in (terms[: len(terms) // 2], terms[len(terms) // 2 :])]
        return self.apply("add", terms[0].dtype, halves, drops_zeros)


def written_out(results: Iterable[Element]) -> tuple[list[Line], dict[Element, int], list[Value]]:
    """The formula for the results, the number of each element's line in it, and the arrays that it reads."""
    needed, pending = set(), list(results)
    while pending:
        if (element := pending.pop()) not in needed:
            needed.add(element)
            pending += element.operands
    numbers = {element: number for number, element in enumerate(sorted(needed, key=lambda x: x.serial))}
    arrays: dict[Value, str] = {}

    def arguments(element: Element) -> tuple[str, ...]:
        if element.function == "element":
            return arrays.setdefault(element.arguments[0], f"_x{len(arrays)}"), str(element.arguments[1])
        return tuple(f"t{numbers[x]}" for x in element.operands) or (str(element.number.item() * 1),)

    return [Line(x.function, x.dtype, arguments(x)) for x in numbers], numbers, list(arrays)
