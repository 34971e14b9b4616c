"""The calls that run a formula over an array."""

from collections.abc import Mapping

from lingraph.core.sizes import Shape, is_fixed
from lingraph.core.values import BOOL
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.elementwise import FormulaNode, MapReduce
from lingraph.library_nodes.lowering.formulas import (
    INDICES,
    STAGED,
    Loops,
    loops_over,
    reduction_parts,
    statements,
    strides_of,
)
from lingraph.library_nodes.scalar import formula

#: An operand is staged if its stride is a power of two from this one up, and if both sides fill a tile.
SMALLEST_STAGED_STRIDE, TILE = 256, 64


def elementwise_call(node: FormulaNode, windows: dict[str, Window]) -> str:
    """The C++ that evaluates a formula for each element."""
    shape = windows["_out"].shape
    if 0 in shape:
        return ""
    strides = strides_of(node, windows, shape) | {"_out": windows["_out"].strides}
    loops, transposes = loops_over(shape, [*strides.values()])
    store = f"{cpp.pointer('_out')}[{loops.offset(strides['_out'])}] ="
    head = cpp.CONTEXT, *loops.extents(), _cost(node)
    if transposes and not node.can_fail() and (name := _to_stage(windows, strides, loops)):
        rank, element = loops.stretches[0].stop, cpp.dace_type(windows[name].dtype)
        start = loops.offset((*strides[name][:rank], *[0] * (len(shape) - rank)))
        source = f"[=](lg::Index {INDICES[0]}) {{ return {cpp.pointer(name)} + {start}; }}"
        stride, body = cpp.size(loops.steps(strides[name])[1]), _body(node, windows, loops, store, staged=name)
        return cpp.call(f"lg::each_element_staged<{element}>", *head, source, stride, body)
    kernel = f"lg::each_element<{_bool(transposes)}, {_bool(not node.can_fail())}>"
    return cpp.call(kernel, *head, _body(node, windows, loops, store))


def _to_stage(windows: Mapping[str, Window], strides: Mapping[str, Shape], loops: Loops) -> str | None:
    """The input that pure/staged.h should transpose, if it is the only operand that doesn't run along the rows."""
    names = [name for name, own in strides.items() if loops.steps(own)[1] not in (0, 1)]
    if len(names) != 1 or (name := names[0]) == "_out":
        return None
    (down, across), sides, dtype = loops.steps(strides[name]), loops.lengths()[1:], windows[name].dtype
    if down != 1 or not is_fixed(across, *sides) or dtype.kind not in "fiu" or dtype.itemsize < 4:
        return None
    return name if across >= SMALLEST_STAGED_STRIDE and int(across).bit_count() == 1 and min(sides) >= TILE else None


def map_reduce_call(node: MapReduce, windows: dict[str, Window]) -> str:
    """The C++ that reduces a formula's values without storing them."""
    if 0 in windows["_out"].shape:
        return ""
    loops, target, neutral, operator = reduction_parts(node, windows)
    total = element = cpp.dace_type(windows["_out"].dtype)
    if windows["_out"].dtype == BOOL:  # the vectoriser gives up on totals that are bools
        total, sign = "int32_t", "&" if node.kind in ("logical_and", "product", "min") else "|"
        operator = f"[]({total} a, {total} b) LG_INLINE_LAMBDA {{ return a {sign} b; }}"
    store = f"[=](lg::Index _lg_o, lg::Index _lg_j, {element} _lg_total) LG_INLINE_LAMBDA {{ {target} = _lg_total; }}"
    functions = operator, _body(node, windows, loops, "return"), store
    return cpp.call(f"lg::map_reduce<{total}>", cpp.CONTEXT, *loops.extents(), _cost(node), neutral, *functions)


def _body(node: FormulaNode, windows: Mapping[str, Window], loops: Loops, last: str, staged: str = "") -> str:
    """A lambda of the indices, and of the element of the `staged` input if there is one."""
    lines = "".join(f"\n    {line}" for line in statements(node, windows, loops, last, staged))
    parameters = ", ".join([*(f"lg::Index {index}" for index in INDICES), *[f"auto {STAGED}"] * bool(staged)])
    return f"[=, &{cpp.CONTEXT}]({parameters}) LG_INLINE_LAMBDA {{{lines}\n}}"


def _bool(value: bool) -> str:
    return str(value).lower()


def _cost(node: FormulaNode) -> str:
    return f"{formula.cost(node.lines):.1f}"
