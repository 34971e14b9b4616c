"""The calls of cuda/reduce.h. A reduction takes one kernel, or two if it has few results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sympy
from dace.symbolic import int_floor

from lingraph.core.sizes import Shape, Size, as_size, is_fixed, pieces
from lingraph.core.values import ArrayType
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import SERIAL, THREAD, Kernels, Stage, function_of, in_whole_warps
from lingraph.library_nodes.elementwise import MapReduce
from lingraph.library_nodes.lowering.formulas import INDICES, Loops, reduction_parts, statements, strides_of
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.lowering.reduction import folding
from lingraph.library_nodes.reduce import Reduce, is_ordered

#: About as many threads as keep a large card busy, the fewest terms that pay for one, and the most partial results.
BUSY, FEWEST_TERMS, MOST_PARTS = 2**17, 8, 8192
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

    def sizes(self) -> str:
        return cpp.braces(map(cpp.size, self.loops.lengths()))

    def endings(self) -> tuple[str, str]:
        finish = function_of([OUTER, INNER], [self.finish], f"{self.element} _lg_total")
        return finish, function_of([OUTER, INNER], [self.if_empty])


def map_reduce_kernels(node: MapReduce, windows: dict[str, Window], implementation: str) -> Kernels:
    """The kernels that reduce a formula's values without storing them."""
    if 0 in windows["_out"].shape:
        return Kernels([])
    loops, target, neutral, operator = reduction_parts(node, windows)
    dtype, term = windows["_out"].dtype, statements(node, windows, loops, "return")
    finish, empty = f"{target} = _lg_total;", f"{target} = {neutral};"
    fold = Fold(loops, dtype, cpp.dace_type(dtype), operator, term, cpp.pointer, finish, empty)
    serial = implementation == SERIAL or is_ordered(node.kind, dtype)
    return _kernels(fold, strides_of(node, windows, loops.shape).values(), serial)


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
    is_custom, in_order = node.kind == "custom", is_ordered(node.kind, dtype)
    view, convert = (cpp.pointer, "static_cast") if is_custom else (cpp.elements, "lg::reduction::convert")
    stored = (cpp.dace_type if is_custom else cpp.element_type)(target.dtype)
    strides = tuple(source.strides[axis] for axis in order)
    term = "0" if 0 in source.shape else loops.offset(strides)
    result = f"{view('_out')}[{loops.offset([kept.get(axis, 0) for axis in order])}]"
    start = f"{convert}<{element}>({result})" if node.accumulate else identity
    refusal = f'{cpp.CONTEXT}.refuse("an empty reduction needs an identity");'
    empty = f"{result} = {convert}<{stored}>({start or if_empty});" if start or if_empty else refusal
    operator = operator if is_custom else f"lg::reduction::{operator}{{}}"
    total = f"{operator}({start}, _lg_total)" if start and not in_order else "_lg_total"
    fold = Fold(
        loops,
        dtype,
        element,
        operator,
        [f"return {convert}<{element}>({view('_in')}[{term}]);"],
        view,
        f"{result} = {convert}<{stored}>({total});",
        empty,
    )
    return _in_order(fold, start) if in_order else _kernels(fold, [strides], implementation == SERIAL)


def _in_order(fold: Fold, start: str | None) -> Kernels:
    """A thread for each result, which takes its terms one after another."""
    outer, _, inner = fold.loops.lengths()
    first = str(int(not start)), function_of([OUTER, INNER], [f"return {start or f'{fold.element}{{}}'};"])
    arguments = THREAD, fold.sizes(), *first, fold.operator, function_of(INDICES, fold.term), *fold.endings()
    return Kernels(
        [Stage(outer * inner, [cpp.call(f"lg::cuda::reduce_in_order<{fold.element}>", *arguments)], ["_out"])]
    )


def _kernels(fold: Fold, strides: Iterable[Shape], serial: bool) -> Kernels:
    (outer, count, inner), term = fold.loops.lengths(), function_of(INDICES, fold.term)
    along = fold.loops.stretches[1]
    lanes = _lanes(count) if not serial and any(1 in steps[along] for steps in strides) else 1
    # Symbolic lanes count as a warp, since with fewer there is one part anyway, and SymPy is slow on nested minima.
    parts = 1 if serial else _parts(outer * inner, count, inner, lanes if is_fixed(lanes) else WARP)

    def stage(kernel: str, teams: Size, lanes: Size, written: str, *arguments: str) -> Stage:
        call = cpp.call(f"lg::cuda::{kernel}<{fold.element}>", THREAD, cpp.size(lanes), fold.sizes(), *arguments)
        return Stage(teams if lanes == 1 else in_whole_warps(teams * lanes), [call], [written])

    if parts == 1:
        return Kernels([stage("reduce_fully", outer * inner, lanes, "_out", fold.operator, term, *fold.endings())])
    partial, both = fold.view("_partial"), (cpp.size(parts), fold.operator)
    stages = [
        stage("reduce_partly", outer * parts * inner, lanes, "_partial", *both, term, partial),
        stage("reduce_rest", outer * inner, _lanes(parts), "_out", *both, partial, *fold.endings()),
    ]
    return Kernels(stages, {"_partial": ArrayType((outer * parts * inner,), fold.dtype)})


def _lanes(count: Size) -> Size:
    """How many threads read one result's terms side by side."""
    if is_fixed(count):
        return min(1 << max(int(count) - 1, 0).bit_length(), WARP)
    return as_size(1 + (WARP - 1) * sympy.Min(1, int_floor(count, FEWEST_TERMS + 1)))  # one, or a warp


def _parts(results: Size, count: Size, inner: Size, lanes: int) -> Size:
    """Among how many teams each result's terms are dealt."""
    if is_fixed(count) and count <= 2 * WARP:
        return 1
    # A few results side by side don't fill a sector of memory, but the terms that follow them do.
    least = 8 if lanes == 1 and is_fixed(inner) and 1 < inner < 4 else 1
    wanted = sympy.Max(least, pieces(BUSY, results * lanes + 1))
    return as_size(sympy.Max(1, sympy.Min(pieces(count, FEWEST_TERMS * lanes), wanted, MOST_PARTS)))
