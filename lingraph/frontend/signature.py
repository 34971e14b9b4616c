"""The symbols in the shapes of a trace's arguments, and the conditions under which the trace holds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import dace
import sympy

from lingraph.core.sizes import Shape, Size, is_fixed, tidy

#: A longer axis is never symbolic.
LONGEST = 2**31 - 1


class Signature:
    """The arguments' shapes, with a symbol for each group of axes that varies together."""

    def __init__(self, shapes: Sequence[Shape] = (), groups: Mapping[tuple[int, int], Hashable] = {}) -> None:
        """`groups` names the group of each axis that varies, by the argument's position and the axis."""
        #: The group that each symbol stands for.
        self.groups = {dace.symbol(f"lg_size{i}", dace.int64): x for i, x in enumerate(dict.fromkeys(groups.values()))}
        symbols = {place: next(x for x in self.groups if self.groups[x] == group) for place, group in groups.items()}
        self.shapes = [
            tuple(symbols.get((i, axis), n) for axis, n in enumerate(shape)) for i, shape in enumerate(shapes)
        ]
        #: Each symbol's value in the call that is traced, and its least and greatest value in any call.
        self.examples: dict[Any, int] = {symbol: shapes[i][axis] for (i, axis), symbol in symbols.items()}
        self.limits: dict[Any, tuple[Size, Size]] = dict.fromkeys(self.examples, (0, LONGEST))
        #: Further expressions in the symbols, which must not be negative.
        self.margins: list[Size] = []
        #: Typical values by name, also of the sizes that depend on data.
        self.hints = {symbol.name: max(value, 1) for symbol, value in self.examples.items()}
        #: The greatest value of each of those that has one.
        self.greatest: dict[str, Size] = {}
        #: The user's line that last narrowed the calls that it admits.
        self.site = ""

    def example(self, size: Size) -> int:
        return _at(size, self.examples)

    def admit(self, margin: Size, site: str) -> bool:
        """If `margin >= 0` in the call that is traced, makes that a condition and gives True."""
        if is_fixed(margin):
            return bool(margin >= 0)
        if not margin.free_symbols <= self.examples.keys() or self.example(margin) < 0:
            return False
        symbol, self.site = min(margin.free_symbols, key=str), site
        slope, (first, last) = tidy(margin.coeff(symbol)), self.limits[symbol]
        if not is_fixed(slope, rest := tidy(margin - slope * symbol)):
            self.margins += [margin] * (margin not in self.margins)
        elif slope > 0:
            self.limits[symbol] = max(first, -(rest // slope)), last
        else:
            self.limits[symbol] = first, min(last, rest // -slope)
        return True

    @property
    def pinned(self) -> set[Hashable]:
        """The groups that can have only one size."""
        return {self.groups[symbol] for symbol, (first, last) in self.limits.items() if first == last}

    @property
    def conditions(self) -> tuple[Size, ...]:
        """All that must not be negative, except what holds for any axis."""
        least = (symbol - first for symbol, (first, _) in self.limits.items() if first > 0)
        return *least, *(last - symbol for symbol, (_, last) in self.limits.items() if last < LONGEST), *self.margins

    def admits(self, shapes: Iterable[Shape]) -> bool:
        """Whether the trace holds for arguments of these shapes."""
        values: dict[Any, int] = {}
        for own, given in zip(self.shapes, shapes, strict=True):
            if any(n != (x if is_fixed(x) else values.setdefault(x, n)) for x, n in zip(own, given, strict=True)):
                return False
        is_within = all(first <= values[symbol] <= last for symbol, (first, last) in self.limits.items())
        return is_within and all(_at(margin, values) >= 0 for margin in self.margins)


def _at(size: Size, values: Mapping[Any, int]) -> int:
    return int(sympy.S(size).xreplace({symbol: sympy.Integer(value) for symbol, value in values.items()}))
