"""A formula as C++ for one element, and the loops that find that element."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from lingraph.core.layout import merged, unravel
from lingraph.core.properties import as_number
from lingraph.core.sizes import Shape, Size, difference, is_fixed, not_negative
from lingraph.core.values import BOOL
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.elementwise import FormulaNode, MapReduce
from lingraph.library_nodes.reduce import COMBINERS, NEUTRAL
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.scalar.table import SCALARS
from lingraph.library_nodes.unrolled import Unrolled

INDICES = "_lg_o", "_lg_i", "_lg_j"
#: The element of an input that the loop has loaded already.
STAGED = "_lg_staged"


class Loops:
    """Three nested loops, each of which runs over a stretch of the axes of `shape`."""

    def __init__(self, shape: Shape, cuts: tuple[int, int]) -> None:
        self.shape = shape
        self.stretches = slice(cuts[0]), slice(*cuts), slice(cuts[1], None)

    def lengths(self) -> list[Size]:
        """The number of trips of each loop."""
        return [math.prod(map(not_negative, self.shape[stretch])) for stretch in self.stretches]

    def extents(self) -> list[str]:
        """The number of trips of each loop, in C++."""
        parts = (self.shape[stretch] for stretch in self.stretches)
        return [f"lg::Fixed<{math.prod(p)}>{{}}" if is_fixed(*p) else " * ".join(map(cpp.extent, p)) for p in parts]

    def steps(self, strides: Sequence[Size]) -> list[Size]:
        """An operand's stride in each of the inner two loops that `loops_over` gave, or 0 in a loop of one trip."""
        runs = (merged(zip(self.shape[stretch], strides[stretch], strict=True)) for stretch in self.stretches[1:])
        return [run[0][1] if run else 0 for run in runs]

    def offset(self, strides: Sequence[Size]) -> str:
        """The C++ offset of the element at INDICES, in an operand with these strides."""
        terms = []
        for index, stretch in zip(INDICES, self.stretches, strict=True):
            runs = merged(zip(self.shape[stretch], strides[stretch], strict=True))
            for position, (extent, stride) in enumerate(runs):
                inner = math.prod(extent for extent, _ in runs[position + 1 :])
                digit = index + f" / {cpp.size(inner)}" * (inner != 1) + f" % {cpp.size(extent)}" * (position > 0)
                terms += [digit + f" * {cpp.size(stride)}" * (stride != 1)] * (stride != 0)
        return " + ".join(terms) or "0"


def loops_over(shape: Shape, strides: Sequence[Shape]) -> tuple[Loops, bool]:
    """Splits `shape` into three loops, such that every operand has one stride in each of the inner two.

    It also gives whether any operand is transposed in those two.
    """
    inner = _last_run(shape, strides, len(shape))
    transposes = inner > 0 and any(steps[inner - 1] == 1 and steps[-1] not in (0, 1) for steps in strides)
    return Loops(shape, (_last_run(shape, strides, inner), inner)), transposes


def _last_run(shape: Shape, strides: Sequence[Shape], end: int) -> int:
    """Where the longest stretch of axes before `end` begins that every operand walks with one stride."""
    fits = (
        b for b in range(end + 1) if all(len(merged(zip(shape[b:end], s[b:end], strict=True))) <= 1 for s in strides)
    )
    return next(fits)


def reduction_parts(node: MapReduce, windows: Mapping[str, Window]) -> tuple[Loops, str, str, str]:
    """A MapReduce's loops, of which the middle one is reduced, and in C++ its result, neutral element and operator."""
    first, strides, element = node.axes[0], windows["_out"].strides, cpp.dace_type(windows["_out"].dtype)
    loops = Loops(node.domain(*(windows[name].type for name in node.inputs)), (first, node.axes[-1] + 1))
    result = f"{cpp.pointer('_out')}[{loops.offset(strides[:first] + (0,) * len(node.axes) + strides[first:])}]"
    body = f"return {element}(lg::fn::{COMBINERS[node.kind]}(a, b));"
    operator = f"[]({element} a, {element} b) LG_INLINE_LAMBDA {{ {body} }}"
    return loops, result, f"{element}({NEUTRAL.get(node.kind, 0)})", operator


def strides_of(node: FormulaNode, windows: Mapping[str, Window], shape: Shape) -> dict[str, Shape]:
    """The strides over `shape` of each broadcast input, and of each iota, which is indexed like an array."""
    strides = {name: windows[name].stretched(shape).strides for name in node.inputs if name not in node.tables}
    for line in node.lines:
        if line.function == "iota":
            strides[line.arguments[0]] = tuple(int(axis == int(line.arguments[0])) for axis in range(-len(shape), 0))
    return strides


def statements(
    node: FormulaNode, windows: Mapping[str, Window], loops: Loops, last: str, staged: str = ""
) -> list[str]:
    """The C++ statements that compute the element at INDICES. The final one is `last` followed by its value."""
    strides = strides_of(node, windows, loops.shape)

    def operand(name: str) -> str:
        if name == staged:
            return STAGED
        return _load(name, windows[name], loops.offset(strides[name])) if name in windows else f"_lg_{name}"

    def expression(line: formula.Line) -> str:
        first = line.arguments[0]
        match line.function:
            case "iota":
                return loops.offset(strides[first])
            case "take":
                return f"{cpp.pointer(first)}[{operand(line.arguments[1])} * {cpp.size(windows[first].strides[0])}]"
        return _applied(line, [*map(operand, line.operands)])

    return [*_definitions(node.lines, expression), f"{last} _lg_t{len(node.lines) - 1};"]


def offset_in_entry(window: Window, rank: int, position: int) -> Size:
    """How far the element at a position in C order lies from the start of its entry, in a batch of `rank` axes."""
    return sum(
        i * stride for i, stride in zip(unravel(position, window.shape[rank:]), window.strides[rank:], strict=True)
    )


def batch_strides(window: Window, rank: int) -> Shape:
    """The strides of the first `rank` axes, with 0 for one that is broadcast."""
    return tuple(
        0 if extent == 1 else stride for extent, stride in zip(window.shape[:rank], window.strides, strict=False)
    )


def batch_loops(node: Unrolled, windows: Mapping[str, Window]) -> Loops:
    return loops_over(node.domain, [batch_strides(window, len(node.batch)) for window in windows.values()])[0]


class Run(NamedTuple):
    """Elements of an entry that lie next to each other in memory: their connector, positions and first offset."""

    name: str
    positions: list[int]
    offset: Size


def adjacent_elements(node: Unrolled, windows: Mapping[str, Window]) -> list[Run]:
    """The elements of an entry that the node writes or reads, in runs."""
    used = {name: {*range(x.size)} for name, x in zip(node.outputs, node.elements, strict=True)}
    for name, position in (line.arguments for line in node.lines if line.function == "element"):
        used.setdefault(name, set()).add(int(position))
    runs: list[Run] = []
    for name, positions in used.items():
        offsets = [(offset_in_entry(windows[name], len(node.batch), i), i) for i in sorted(positions)]
        for offset, i in sorted(offsets) if all(isinstance(x, int) for x, _ in offsets) else offsets:
            if runs and runs[-1].name == name and difference(offset, runs[-1].offset) == len(runs[-1].positions):
                runs[-1].positions.append(i)
            else:
                runs.append(Run(name, [i], offset))
    return runs


def unrolled_statements(
    node: Unrolled, windows: Mapping[str, Window], loops: Loops, copies: Mapping[tuple[str, int], str]
) -> list[str]:
    """The C++ statements for the entry at INDICES. `copies` stand for some elements, by connector and position."""
    rank = len(node.batch)

    def index(name: str, position: int) -> str:
        start, offset = loops.offset(batch_strides(windows[name], rank)), offset_in_entry(windows[name], rank, position)
        return f"{start} + {cpp.size(offset)}".removeprefix("0 + ")

    def expression(line: formula.Line) -> str:
        if line.function != "element":
            return _applied(line, [f"_lg_{name}" for name in line.operands])
        name, position = line.arguments[0], int(line.arguments[1])
        return copies.get((name, position)) or _load(name, windows[name], index(name, position))

    stores = (
        f"{copies.get((name, position)) or f'{cpp.pointer(name)}[{index(name, position)}]'} = _lg_t{number};"
        for name, numbers in zip(node.outputs, node.elements, strict=True)
        for position, number in enumerate(numbers.flat)
    )
    return [*_definitions(node.lines, expression), *stores]


def _definitions(lines: Sequence[formula.Line], expression: Callable[[formula.Line], str]) -> list[str]:
    return [f"const {cpp.dace_type(line.dtype)} _lg_t{i} = {expression(line)};" for i, line in enumerate(lines)]


def _load(name: str, window: Window, index: str) -> str:
    """g++ vectorises no loop that computes with a bool that it has loaded as one."""
    return f"({cpp.elements(name)}[{index}] != 0)" if window.dtype == BOOL else f"{cpp.pointer(name)}[{index}]"


def _applied(line: formula.Line, operands: list[str]) -> str:
    """A literal, or a scalar function of these C++ expressions."""
    if line.function == "literal":
        text = ", ".join(line.arguments)
        number = complex(text) if line.dtype.kind == "c" else as_number(text)
        return f"{cpp.dace_type(line.dtype)}({cpp.parts(number, line.dtype)})"
    if (scalar := SCALARS[line.function]).kernel:
        return scalar.kernel.format(*operands)
    function = f"cast<{cpp.dace_type(line.dtype)}>" if line.function == "cast" else line.function
    return f"lg::fn::{function}({', '.join([cpp.CONTEXT] * scalar.checks + operands)})"
