"""The calls of cuda/loops.h: formulas, copies, running sums and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy

from lingraph.core.sizes import Shape, as_size, not_negative, pieces
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import SERIAL, THREAD, Kernels, Stage, function_of, in_whole_warps
from lingraph.library_nodes.cumsum import Cumsum
from lingraph.library_nodes.elementwise import FormulaNode
from lingraph.library_nodes.lowering.formulas import (
    INDICES,
    Loops,
    adjacent_elements,
    batch_loops,
    batch_strides,
    loops_over,
    statements,
    strides_of,
    unrolled_statements,
)
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.scatter import Scatter
from lingraph.library_nodes.unrolled import Unrolled

#: The most elements of an Unrolled node's entry that are all held in registers, on their way in or out.
MOST_STAGED = 96


def each_element(target: Window, sources: Sequence[Shape], lines: Callable[[Loops, str], list[str]]) -> Stage:
    """A stage that runs `lines` for each element of `target`.

    `sources` are the strides of the inputs. `lines` gets the loops and the offset in `_out`.
    """
    if 0 in target.shape:
        return Stage(0, [], [])
    loops, transposes = loops_over(target.shape, [*sources, target.strides])
    (outer, rows, cols), band = loops.lengths(), 4 if transposes else 1
    call = _at_element(THREAD, loops, lines(loops, loops.offset(target.strides)), band)
    return Stage(outer * pieces(rows, band) * band * cols, [call], ["_out"])


def _at_element(number: str, loops: Loops, lines: Sequence[str], band: int = 1) -> str:
    sizes = map(cpp.size, loops.lengths()[1:])
    return cpp.call(f"lg::cuda::at_element<{band}>", number, *sizes, function_of(INDICES, lines))


def unrolled_kernels(node: Unrolled, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernel of an Unrolled node, with one entry of its batch in each thread."""
    loops, rank = batch_loops(node, windows), len(node.batch)
    count, runs = math.prod(loops.lengths()), adjacent_elements(node, windows)
    runs = [run for run in runs if run.name in node.outputs or any(batch_strides(windows[run.name], rank))]
    lengths = [len(run.positions) for run in runs]
    if implementation == SERIAL or count == 1 or max(lengths, default=1) == 1 or sum(lengths) > MOST_STAGED:
        call = _at_element(THREAD, loops, unrolled_statements(node, windows, loops, {}))
        return Kernels([Stage(count, [call], node.outputs, 2 * WARP)])
    before = [f"const lg::cuda::Exchange<{max(lengths)}> _lg_warp({THREAD}, {cpp.size(count)});"]
    after, copies = list[str](), dict[tuple[str, int], str]()
    for number, (name, positions, offset) in enumerate(runs):
        own, start = f"_lg_own{number}", loops.offset(batch_strides(windows[name], rank))
        first = function_of(INDICES, [f"return {cpp.elements(name)} + ({start} + {cpp.size(offset)});"])
        addresses = f"lg::cuda::adjacent({', '.join([*map(cpp.size, loops.lengths()[1:]), first])})"
        before.append(f"{cpp.element_type(windows[name].dtype)} {own}[{len(positions)}];")
        method, lines = ("read", before) if name in node.inputs else ("write", after)
        lines.append(cpp.call(f"_lg_warp.{method}<{len(positions)}>", own, addresses))
        copies |= {(name, position): f"{own}[{k}]" for k, position in enumerate(positions)}
    call = _at_element("_lg_warp.entry()", loops, unrolled_statements(node, windows, loops, copies))
    return Kernels([Stage(in_whole_warps(count), [*before, call, *after], node.outputs, WARP)])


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
    """The kernels of a running sum. If there are too few lines to fill the GPU, each is cut into stretches."""
    source, target = windows["_in"], windows["_out"]
    outer, length, inner = map(not_negative, source.shape)
    if 0 in source.shape:
        return Kernels([])
    parts = as_size(sympy.Max(1, sympy.Min(pieces(length, 64), 1024, pieces(2**15, outer * inner + 1))))
    parts = 1 if implementation == SERIAL else parts
    threads, sums = outer * parts * inner, cpp.elements("_sums")
    stretch = f"lg::cuda::Stretch({', '.join([THREAD, *map(cpp.size, (length, inner, parts))])})"
    terms, totals = (
        cpp.braces([cpp.elements(name), *map(cpp.size, window.strides)])
        for name, window in (("_in", source), ("_out", target))
    )
    add_up, run = (f"{stretch}.{method}<{cpp.element_type(source.dtype)}>" for method in ("add_up", "run"))
    if parts == 1:
        return Kernels([Stage(threads, [cpp.call(run, terms, totals)], ["_out"])])
    stages = [
        Stage(threads, [cpp.call(add_up, terms, sums)], ["_sums"]),
        Stage(threads, [cpp.call(run, terms, totals, sums)], ["_out"]),
    ]
    return Kernels(stages, {"_sums": ArrayType((threads,), source.dtype)})


def scatter_kernels(node: Scatter, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels of a Scatter: one copies the array, and the others put the values into it."""

    def own(name: str) -> str:
        return f"{cpp.elements(name)}[{THREAD} * {cpp.size(windows[name].strides[0])}]"

    size, count = (not_negative(windows[name].shape[0]) for name in ("_out", "_indices"))
    target = cpp.elements("_out"), cpp.size(size), cpp.size(windows["_out"].strides[0])
    kind = f"lg::cuda::Scattered<{cpp.element_type(windows['_out'].dtype)}>"
    scattered = f"{kind}({', '.join([cpp.CONTEXT, *target, own('_indices')])})"
    start, value, claims = f"{own('_out')} = {own('_in')};", own("_values"), cpp.pointer("_claims")
    if implementation == SERIAL or node.add:
        call = f"in_order({value}, {str(node.add).lower()})" if implementation == SERIAL else f"add({value})"
        return Kernels([Stage(size, [start], ["_out"]), Stage(count, [f"{scattered}.{call};"], ["_out"])])
    stages = [
        Stage(size, [start, f"{claims}[{THREAD}] = 0;"], ["_out", "_claims"]),
        Stage(count, [cpp.call(f"{scattered}.claim", claims, THREAD)], ["_claims", "_out"]),
        Stage(count, [cpp.call(f"{scattered}.write_if_last", value, claims, THREAD)], ["_out"]),
    ]
    return Kernels(stages, {"_claims": ArrayType((size,), np.dtype(np.int64))})
