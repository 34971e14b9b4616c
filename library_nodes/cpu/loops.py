"""The calls that run a formula over an array."""

from collections.abc import Mapping

from lingraph.core.values import BOOL
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.elementwise import FormulaNode, MapReduce
from lingraph.library_nodes.lowering.formulas import INDICES, Loops, loops_over, reduction_parts, statements, strides_of
from lingraph.library_nodes.scalar import formula


def elementwise_call(node: FormulaNode, windows: dict[str, Window]) -> str:
    """The C++ that evaluates a formula for each element."""
    shape = windows["_out"].shape
    if 0 in shape:
        return ""
    loops, transposes = loops_over(shape, [*strides_of(node, windows, shape).values(), windows["_out"].strides])
    body = _body(node, windows, loops, f"{cpp.pointer('_out')}[{loops.offset(windows['_out'].strides)}] =")
    kernel = f"lg::each_element<{_bool(transposes)}, {_bool(not node.can_fail())}>"
    return cpp.call(kernel, cpp.CONTEXT, *loops.extents(), _cost(node), body)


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


def _body(node: FormulaNode, windows: Mapping[str, Window], loops: Loops, last: str) -> str:
    lines = "".join(f"\n    {line}" for line in statements(node, windows, loops, last))
    parameters = ", ".join(f"lg::Index {index}" for index in INDICES)
    return f"[=, &{cpp.CONTEXT}]({parameters}) LG_INLINE_LAMBDA {{{lines}\n}}"


def _bool(value: bool) -> str:
    return str(value).lower()


def _cost(node: FormulaNode) -> str:
    return f"{formula.cost(node.lines):.1f}"
