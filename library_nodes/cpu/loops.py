"""The calls that run a formula over an array."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import dace
import numpy as np

from lingraph.core.layout import merged
from lingraph.core.properties import as_number
from lingraph.core.sizes import Shape, Size, is_fixed
from lingraph.core.window import Window
from lingraph.library_nodes import formula
from lingraph.library_nodes.cpu import cpp

if TYPE_CHECKING:
    from lingraph.library_nodes.elementwise import FormulaNode, MapReduce

INDICES = "_lg_o", "_lg_i", "_lg_j"


class Loops:
    """Three nested loops, each of which runs over a stretch of the axes of `shape`."""

    def __init__(self, shape: Shape, cuts: tuple[int, int]) -> None:
        self.shape = shape
        self.stretches = slice(cuts[0]), slice(*cuts), slice(cuts[1], None)

    def extents(self) -> list[str]:
        parts = (self.shape[stretch] for stretch in self.stretches)
        return [f"lg::Fixed<{math.prod(p)}>{{}}" if is_fixed(*p) else " * ".join(map(cpp.extent, p)) for p in parts]

    def offset(self, strides: Sequence[Size]) -> str:
        terms = []
        for index, stretch in zip(INDICES, self.stretches, strict=True):
            runs = merged(zip(self.shape[stretch], strides[stretch], strict=True))
            for position, (extent, stride) in enumerate(runs):
                inner = math.prod(extent for extent, _ in runs[position + 1 :])
                digit = index + f" / {cpp.size(inner)}" * (inner != 1) + f" % {cpp.size(extent)}" * (position > 0)
                terms += [digit + f" * {cpp.size(stride)}" * (stride != 1)] * (stride != 0)
        return " + ".join(terms) or "0"


def elementwise_call(node: FormulaNode, windows: dict[str, Window]) -> str:
    shape = windows["_out"].shape
    if 0 in shape:
        return ""
    strides = _strides(node, windows, shape) | {"_out": windows["_out"].strides}
    inner = _last_run(shape, list(strides.values()), len(shape))
    loops = Loops(shape, (_last_run(shape, list(strides.values()), inner), inner))
    arrays = (steps for name, steps in strides.items() if name in windows)
    transposes = inner > 0 and any(steps[inner - 1] == 1 and steps[-1] not in (0, 1) for steps in arrays)
    body = _body(node, windows, loops, strides, f"{cpp.pointer('_out')}[{loops.offset(strides['_out'])}] =")
    kernel = f"lg::each_element<{_bool(transposes)}, {_bool(not node.can_fail())}>"
    return cpp.call(kernel, cpp.SITE, *loops.extents(), _cost(node), body)


def map_reduce_call(node: MapReduce, windows: dict[str, Window], combiner: str, if_empty: int) -> str:
    shape = node.domain(*(windows[name].type for name in node.inputs))
    if 0 in windows["_out"].shape:
        return ""
    loops, target = Loops(shape, (node.axes[0], node.axes[-1] + 1)), windows["_out"].strides
    target = target[: node.axes[0]] + (0,) * len(node.axes) + target[node.axes[0] :]
    element = _type(windows["_out"].dtype)
    combine = f"[]({element} a, {element} b) LG_INLINE_LAMBDA {{ return {element}(lg::fn::{combiner}(a, b)); }}"
    result = f"[=](lg::Index _lg_o, lg::Index _lg_j, {element} _lg_total) LG_INLINE_LAMBDA "
    result += f"{{ {cpp.pointer('_out')}[{loops.offset(target)}] = _lg_total; }}"
    term = _body(node, windows, loops, _strides(node, windows, shape), "return")
    return cpp.call(
        f"lg::map_reduce<{element}>",
        cpp.SITE,
        *loops.extents(),
        _cost(node),
        f"{element}({if_empty})",
        combine,
        term,
        result,
    )


def _strides(node: FormulaNode, windows: Mapping[str, Window], shape: Shape) -> dict[str, Shape]:
    """Of each input that is broadcast, and of each iota, which walks like an array."""
    strides = {name: windows[name].stretched(shape).strides for name in node.inputs if name not in node.tables}
    for line in node.lines:
        if line.function == "iota":
            strides[line.arguments[0]] = tuple(int(axis == int(line.arguments[0])) for axis in range(-len(shape), 0))
    return strides


def _last_run(shape: Shape, strides: list[Shape], end: int) -> int:
    """Where the longest stretch of axes before `end` begins that every operand walks with one stride."""
    fits = (
        b for b in range(end + 1) if all(len(merged(zip(shape[b:end], s[b:end], strict=True))) <= 1 for s in strides)
    )
    return next(fits)


def _body(
    node: FormulaNode, windows: Mapping[str, Window], loops: Loops, strides: Mapping[str, Shape], last: str
) -> str:
    def operand(name: str) -> str:
        return f"{cpp.pointer(name)}[{loops.offset(strides[name])}]" if name in windows else f"_lg_{name}"

    def expression(line: formula.Line) -> str:
        first, text = line.arguments[0], ", ".join(line.arguments)
        match line.function:
            case "literal":
                number = complex(text) if line.dtype.kind == "c" else as_number(text)
                return f"{_type(line.dtype)}({cpp.parts(number, line.dtype)})"
            case "iota":
                return loops.offset(strides[first])
            case "take":
                return f"{cpp.pointer(first)}[{operand(line.arguments[1])} * {cpp.size(windows[first].strides[0])}]"
        function = f"cast<{_type(line.dtype)}>" if line.function == "cast" else line.function
        site = [cpp.SITE] if line.function in formula.CHECKS else []
        return f"lg::fn::{function}({', '.join([*site, *map(operand, line.arguments)])})"

    lines = [f"const {_type(line.dtype)} _lg_t{i} = {expression(line)};" for i, line in enumerate(node.lines)]
    statements = "".join(f"\n    {line}" for line in [*lines, f"{last} _lg_t{len(lines) - 1};"])
    parameters = ", ".join(f"lg::Index {index}" for index in INDICES)
    return f"[=, &{cpp.SITE}]({parameters}) LG_INLINE_LAMBDA {{{statements}\n}}"


def _type(dtype: np.dtype) -> str:
    return str(dace.dtype_to_typeclass(dtype.type).ctype)


def _bool(value: bool) -> str:
    return str(value).lower()


def _cost(node: FormulaNode) -> str:
    return f"{formula.cost(node.lines):.1f}"
