"""Straight-line code for one element, as elementwise nodes hold it.

Each line is like `t2: float64 = multiply(_x0, t1)`, and the last gives the result. `_x0` is the
element of an input. Each function is an entry of `table.py`.
Its operands already have the dtypes that it computes in.
"""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lingraph.core.errors import GraphError
from lingraph.core.values import BOOL, NUMBERS
from lingraph.library_nodes.scalar.table import SCALARS

_LINE = re.compile(r"t(\d+): (\w+) = (\w+)\((.*)\)")
_OPERAND = re.compile(r"_x\d+|t\d+")


class Line(NamedTuple):
    """One assignment in a formula: a scalar function, the dtype of its result, and its arguments."""

    function: str
    dtype: np.dtype
    arguments: tuple[str, ...]

    @property
    def operands(self) -> tuple[str, ...]:
        return self.arguments[: {"literal": 0, "iota": 0, "element": 1}.get(self.function)]


def write(lines: Iterable[Line]) -> str:
    """The text of a formula, as a node's `code` holds it."""
    return "\n".join(
        f"t{i}: {line.dtype} = {line.function}({', '.join(line.arguments)})" for i, line in enumerate(lines)
    )


def brief(lines: Iterable[Line]) -> str:
    """A formula on one line and without its dtypes, for the printer."""
    return "[" + "; ".join(f"t{i} = {x.function}({', '.join(x.arguments)})" for i, x in enumerate(lines)) + "]"


@functools.lru_cache(4096)
def read(code: str) -> tuple[Line, ...]:
    """Parses and checks the text of a formula."""
    lines = []
    dtypes = {dtype.name: dtype for dtype in (*NUMBERS, BOOL)}
    for number, text in enumerate(code.split("\n")):
        match = _LINE.fullmatch(text)
        if not match or int(match[1]) != number or match[2] not in dtypes or match[3] not in SCALARS:
            raise GraphError(f"{text!r} is not line {number} of a formula")
        lines.append(Line(match[3], dtypes[match[2]], tuple(match[4].split(", "))))
        if not all(_OPERAND.fullmatch(x) and (x[0] == "_" or int(x[1:]) < number) for x in lines[-1].operands):
            raise GraphError(f"{text!r} uses something that is neither an input nor an earlier line")
    return tuple(lines)


@functools.lru_cache(4096)
def inputs(code: str) -> tuple[str, ...]:
    """The inputs that a formula names, in the order of their numbers."""
    names = {name for line in read(code) for name in line.operands if name.startswith("_")}
    return tuple(sorted(names, key=lambda name: int(name[2:])))


def cost(lines: Iterable[Line]) -> float:
    """A rough count of the cycles that a formula takes for each element."""
    return 0.5 + sum(
        (3 if SCALARS[line.function].is_costly else 0.1) * (8 if line.dtype.kind == "c" else 1) for line in lines
    )
