"""Reductions in up to three kernels, each of which folds what the one before left. The order depends only on sizes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sympy

from lingraph.core.sizes import Size, as_size, is_fixed, pieces
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import SERIAL, THREAD, Kernels, Stage
from lingraph.library_nodes.elementwise import MapReduce
from lingraph.library_nodes.lowering.formulas import INDICES, Loops, reduction_parts, statements
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.lowering.reduction import folding
from lingraph.library_nodes.reduce import Reduce

#: About as many threads as keep a large card busy, and the most terms that one should fold in a later kernel.
BUSY, FEW = 2**17, 256
OUTER, TERM, INNER = INDICES


class Fold(NamedTuple):
    """A reduction as the GPU's kernels need it, for both Reduce and MapReduce."""

    loops: Loops
    #: The dtype of the partial results, and its C++ type.
    dtype: np.dtype
    element: str
    operator: str
    #: The body of a function that returns the term at INDICES.
    term: Sequence[str]
    #: Gives the element of that type that a pointer of DaCe's is read as.
    view: Callable[[str], str]
    #: Statements that store `_lg_total`, and those for when there are no terms.
    finish: str
    if_empty: str


def map_reduce_kernels(node: MapReduce, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels that reduce a formula's values without storing them."""
    if 0 in windows["_out"].shape:
        return Kernels([])
    loops, target, neutral, operator = reduction_parts(node, windows)
    dtype, term = windows["_out"].dtype, statements(node, windows, loops, "return")
    finish, empty = f"{target} = _lg_total;", f"{target} = {neutral};"
    fold = Fold(loops, dtype, cpp.dace_type(dtype), operator, term, cpp.pointer, finish, empty)
    return _kernels(fold, implementation == SERIAL)


def reduce_kernels(node: Reduce, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels of a Reduce node."""
    source, target = windows["_in"], windows["_out"]
    if 0 in target.shape:
        return Kernels([])
    folded, rank = node.folded_axes(source.type), len(source.shape)
    kept = dict(zip((axis for axis in range(rank) if axis not in folded), target.strides, strict=True))
    before = [axis for axis in kept if axis < max(folded, default=0)]
    order = [*before, *folded, *(axis for axis in kept if axis not in before)]
    loops = Loops(tuple(source.shape[axis] for axis in order), (len(before), len(before) + len(folded)))
    dtype, element, operator, identity, if_empty = folding(node, source.dtype, target.dtype)
    in_order = node.kind == "custom"
    view, convert = (cpp.pointer, "static_cast") if in_order else (cpp.elements, "lg::reduction::convert")
    stored = (cpp.dace_type if in_order else cpp.element_type)(target.dtype)
    term = "0" if 0 in source.shape else loops.offset([source.strides[axis] for axis in order])
    result = f"{view('_out')}[{loops.offset([kept.get(axis, 0) for axis in order])}]"
    start = f"{convert}<{element}>({result})" if node.accumulate else identity
    refusal = f'{cpp.CONTEXT}.refuse("an empty reduction needs an identity");'
    empty = f"{result} = {convert}<{stored}>({start or if_empty});" if start or if_empty else refusal
    total = f"_lg_combine({start}, _lg_total)" if start and not in_order else "_lg_total"
    fold = Fold(
        loops,
        dtype,
        element,
        operator if in_order else f"lg::reduction::{operator}{{}}",
        [f"return {convert}<{element}>({view('_in')}[{term}]);"],
        view,
        f"{result} = {convert}<{stored}>({total});",
        empty,
    )
    return _in_order(fold, start) if in_order else _kernels(fold, implementation == SERIAL)


def _in_order(fold: Fold, start: str | None) -> Kernels:
    """Reduces each result's terms one by one in one thread, because a user's function need not be associative."""
    count = cpp.size(fold.loops.lengths()[1])
    lines = [
        f"{fold.element} _lg_total = {start or '_lg_term(0)'};",
        f"for (lg::Index _lg_k = {int(not start)}; _lg_k < {count}; ++_lg_k)",
        f"    _lg_total = {fold.element}(_lg_combine(_lg_total, _lg_term(_lg_k)));",
    ]
    return Kernels([_last_stage(fold, fold.term, lines)])


def _kernels(fold: Fold, serial: bool) -> Kernels:
    (outer, count, inner), term = fold.loops.lengths(), fold.term
    stages, scratch = [], {}

    def total(first: str, step: Size) -> str:
        return f"lg::cuda::fold<{fold.element}>(_lg_combine, _lg_term, {first}, {cpp.size(count)}, {cpp.size(step)})"

    for level, parts in enumerate([] if serial else _partial_counts(outer * inner, count, inner)):
        name, threads = f"_partial{level}", outer * parts * inner
        store = f"if (_lg_part < {cpp.size(count)}) {fold.view(name)}[{THREAD}] = {total('_lg_part', parts)};"
        stages.append(Stage(threads, [*_opening(fold, term, parts), store], [name]))
        scratch[name] = ArrayType((threads,), fold.dtype)
        position = f"({OUTER} * {cpp.size(parts)} + {TERM}) * {cpp.size(inner)} + {INNER}"
        term, count = [f"return {fold.element}({fold.view(name)}[{position}]);"], parts
    return Kernels([*stages, _last_stage(fold, term, [f"const {fold.element} _lg_total = {total('0', 1)};"])], scratch)


def _partial_counts(results: Size, count: Size, inner: Size) -> list[Size]:
    """How many partial results are left for each result, after each kernel but the last."""
    if is_fixed(count) and count <= 2 * WARP:
        return []
    # Along adjacent terms, a whole warp reads side by side.
    least = WARP if is_fixed(inner) and inner < 4 else 1
    first = as_size(sympy.Max(1, sympy.Min(pieces(count, 8), sympy.Max(least, pieces(BUSY, results + 1)))))
    if is_fixed(first, count) and count <= WARP * FEW:
        first = min(first, FEW)
    return [] if first == 1 else [first] if is_fixed(first) and first <= FEW else [first, pieces(first, FEW)]


def _opening(fold: Fold, term: Sequence[str], parts: Size) -> list[str]:
    inner, body = cpp.size(fold.loops.lengths()[2]), textwrap.indent("\n".join(term), "    ")
    return [
        f"const lg::Index {INNER} = {THREAD} % {inner}, _lg_part = {THREAD} / {inner} % {cpp.size(parts)};",
        f"const lg::Index {OUTER} = {THREAD} / {inner} / {cpp.size(parts)};",
        f"const auto _lg_combine = {fold.operator};",
        f"const auto _lg_term = [&](lg::Index {TERM}) LG_INLINE_LAMBDA {{\n{body}\n}};",
    ]


def _last_stage(fold: Fold, term: Sequence[str], totalling: Sequence[str]) -> Stage:
    outer, count, inner = fold.loops.lengths()
    lines = [*totalling, fold.finish]
    if count == 0 or not is_fixed(count):
        lines = [f"if ({cpp.size(count)} == 0) {{ {fold.if_empty} }} else {{", *lines, "}"]
    return Stage(outer * inner, [*_opening(fold, term, 1), *lines], ["_out"])
