"""Kernels with one thread for each element, and those that walk along or into a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy

from lingraph.core.sizes import Shape, as_size, not_negative, pieces
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import SERIAL, THREAD, Kernels, Stage
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import FormulaNode
from lingraph.library_nodes.lowering.formulas import (
    INDICES,
    Loops,
    batch_loops,
    loops_over,
    statements,
    strides_of,
    unrolled_statements,
)
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.unrolled import Unrolled


def each_element(target: Window, sources: Sequence[Shape], lines: Callable[[Loops, str], list[str]]) -> Stage:
    """A stage that runs `lines` for each element of `target`.

    `sources` are the strides of the inputs. `lines` gets the loops and the offset in `_out`.
    """
    if 0 in target.shape:
        return Stage(0, [], [])
    loops, transposes = loops_over(target.shape, [*sources, target.strides])
    (outer, rows, cols), band = loops.lengths(), 4 if transposes else 1
    body = lines(loops, loops.offset(target.strides))
    if transposes:
        body = [f"if ({INDICES[1]} < {cpp.size(rows)}) {{", *body, "}"]
    return Stage(outer * pieces(rows, band) * band * cols, [*_indices(loops, band), *body], ["_out"])


def _indices(loops: Loops, band: int = 1) -> list[str]:
    """The C++ that finds the thread's INDICES."""
    _, rows, cols = map(cpp.size, loops.lengths())
    return [
        f"const auto _lg_at = lg::cuda::locate<{band}>({THREAD}, {rows}, {cols});",
        "const lg::Index {} = _lg_at.outer, {} = _lg_at.row, {} = _lg_at.column;".format(*INDICES),
    ]


def unrolled_kernels(node: Unrolled, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernel of an Unrolled node, with one entry of its batch in each thread."""
    lines = unrolled_statements(node, windows, loops := batch_loops(node, windows), {})
    return Kernels([Stage(math.prod(loops.lengths()), [*_indices(loops), *lines], node.outputs, 2 * WARP)])


def elementwise_kernels(node: FormulaNode, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernel that evaluates a formula for each element."""

    def lines(loops: Loops, offset: str) -> list[str]:
        return statements(node, windows, loops, f"{cpp.pointer('_out')}[{offset}] =")

    sources = list(strides_of(node, windows, windows["_out"].shape).values())
    return Kernels([each_element(windows["_out"], sources, lines)], is_guard=node.is_guard)


def copy_kernels(strides: Shape, target: Window, conjugate: bool) -> Kernels:
    """The kernel that copies an array with these `strides` into `target`, and may conjugate it."""

    def lines(loops: Loops, offset: str) -> list[str]:
        source = f"{cpp.pointer('_inp')}[{loops.offset(strides)}]"
        return [f"{cpp.pointer('_out')}[{offset}] = {f'lg::fn::conjugate({source})' if conjugate else source};"]

    return Kernels([each_element(target, [strides], lines)])


def cumsum_kernels(node: Cumsum, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels of a running sum. If there are too few lines to fill the GPU, each is cut into stretches.

    A stretch starts from the sum of those before it.
    """
    source, target, serial = windows["_in"], windows["_out"], implementation == SERIAL
    outer, length, inner = map(not_negative, source.shape)
    if 0 in source.shape:
        return Kernels([])
    parts = (
        1 if serial else as_size(sympy.Max(1, sympy.Min(pieces(length, 64), 1024, pieces(2**15, outer * inner + 1))))
    )
    span, element = cpp.size(pieces(length, parts)), cpp.element_type(source.dtype)
    lines = [
        f"const lg::Index _lg_part = {THREAD} / {cpp.size(inner)} % {cpp.size(parts)}, _lg_first = _lg_part * {span};",
        f"const lg::Index _lg_count = std::min<lg::Index>({span}, {cpp.size(length)} - _lg_first);",
        f"const lg::Index _lg_o = {THREAD} / {cpp.size(inner * parts)}, _lg_j = {THREAD} % {cpp.size(inner)};",
    ]

    def stretch(name: str, window: Window) -> tuple[str, str]:
        a, b, c = map(cpp.size, window.strides)
        return f"{cpp.elements(name)} + (_lg_o * {a} + _lg_first * {b} + _lg_j * {c})", b

    def total(start: str, step: str, count: str) -> str:
        return f"lg::cuda::strided_sum<{element}>({start}, {step}, {count})"

    sums, threads = cpp.elements("_sums"), outer * parts * inner
    earlier = total(f"{sums} + ({THREAD} - _lg_part * {cpp.size(inner)})", cpp.size(inner), "_lg_part")
    before = f"{element}{{}}" if parts == 1 else f"_lg_count > 0 ? {earlier} : {element}{{}}"
    running = cpp.call(
        "lg::cuda::running_sum", *stretch("_in", source), *stretch("_out", target), "_lg_count", "_lg_part", before
    )
    last = Stage(threads, [*lines, running], ["_out"])
    if parts == 1:
        return Kernels([last])
    first = Stage(threads, [*lines, f"{sums}[{THREAD}] = {total(*stretch('_in', source), '_lg_count')};"], ["_sums"])
    return Kernels([first, last], {"_sums": ArrayType((threads,), source.dtype)})


def scatter_kernels(node: Scatter, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels of a Scatter. Where an index repeats, its threads first find out which of them is the last."""
    add, serial = node.add, implementation == SERIAL

    def at(name: str, index: str = THREAD) -> str:
        return f"{cpp.elements(name)}[{index} * {cpp.size(windows[name].strides[0])}]"

    size, count = (not_negative(windows[name].shape[0]) for name in ("_out", "_indices"))
    index = f"const lg::Index _lg_to = {at('_indices')};"
    inside = f'if ({cpp.CONTEXT}.require(_lg_to >= 0 && _lg_to < {cpp.size(size)}, "an index is out of bounds"))'
    target, value, start = at("_out", "_lg_to"), at("_values"), [f"{at('_out')} = {at('_in')};"]
    if add or serial:
        write = (
            f"lg::cuda::add_atomically(&{target}, {value});"
            if not serial
            else f"{target} = {f'{target} + ' * add}{value};"
        )
        return Kernels([Stage(size, start, ["_out"]), Stage(count, [index, inside, write], ["_out"])])
    last = f"reinterpret_cast<unsigned long long*>({cpp.pointer('_last')})"
    stages = [
        Stage(size, [*start, f"{cpp.pointer('_last')}[{THREAD}] = 0;"], ["_out", "_last"]),
        Stage(count, [index, inside, f"atomicMax({last} + _lg_to, (unsigned long long){THREAD});"], ["_last"]),
        Stage(count, [index, inside, f"if ({cpp.pointer('_last')}[_lg_to] == {THREAD}) {target} = {value};"], ["_out"]),
    ]
    return Kernels(stages, {"_last": ArrayType((size,), np.dtype(np.int64))})
