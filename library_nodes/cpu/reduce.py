"""The call that runs a Reduce node."""

from __future__ import annotations

from typing import TYPE_CHECKING

import dace
import numpy as np
from dace.codegen.targets.cpp import unparse_cr

from lingraph.core.values import BOOL
from lingraph.core.window import Window
from lingraph.library_nodes.cpu import cpp

if TYPE_CHECKING:
    from lingraph.library_nodes.reduce import Reduce

PREBUILT = ("Sum", "Product", "Max", "Min")
ON_TRUTHS = {"Sum": "Or", "Max": "Or", "Product": "And", "Min": "And"}


def reduction_call(node: Reduce, source: Window, target: Window, neutral: int | None) -> str:
    folded = node.folded_axes(source.type)
    kept = [axis for axis in range(len(source.shape)) if axis not in folded]
    loops = (
        cpp.axes(target.shape, [source.strides[axis] for axis in kept], target.strides),
        cpp.axes([source.shape[axis] for axis in folded], [source.strides[axis] for axis in folded], [0] * len(folded)),
    )
    dtype = BOOL if node.kind.startswith("logical") else np.result_type(source.dtype, target.dtype)
    build = _in_order if node.kind == "custom" else _in_any_order
    return build(node, dtype, {source.dtype, target.dtype}, loops, neutral)


def _start(node: Reduce, identity: str | None, if_empty: str | None) -> str:
    return cpp.braces([identity or "std::nullopt", if_empty or "std::nullopt", cpp.flag(node.accumulate)])


def _in_any_order(
    node: Reduce, dtype: np.dtype, given: set[np.dtype], loops: tuple[str, str], neutral: int | None
) -> str:
    operator = node.kind.split("_")[-1].title()
    if dtype == BOOL:
        operator, element = ON_TRUTHS.get(operator, operator), "lg::reduction::Truth"
        values = [None if x is None else f"{element}({cpp.literal(abs(x))} != 0)" for x in (node.identity, neutral)]
    else:
        element = cpp.element_type(dtype)
        values = [None if x is None else cpp.number(x, dtype) for x in (node.identity, neutral)]
    arguments = cpp.SITE, cpp.elements("_in"), cpp.elements("_out"), *loops, _start(node, *values)
    if operator in PREBUILT and given == {dtype}:
        return cpp.call(f"{cpp.primitives(dtype)}::reduce", f"lg::reduction::Common::{operator}", *arguments)
    return cpp.call(f"lg::reduction::reduce<lg::reduction::{operator}, {element}>", *arguments)


def _in_order(node: Reduce, dtype: np.dtype, given: set[np.dtype], loops: tuple[str, str], neutral: int | None) -> str:
    """A user's lambda works on DaCe's types, as a tasklet does."""
    element = dace.dtype_to_typeclass(dtype.type)
    identity = None if node.identity is None else f"{element.ctype}({cpp.parts(node.identity, dtype)})"
    function = unparse_cr(None, node.function, element).replace("[]", "[&]", 1)
    arguments = cpp.SITE, cpp.pointer("_in"), cpp.pointer("_out"), *loops, _start(node, identity, None), function
    return cpp.call(f"lg::reduction::reduce_in_order<{element.ctype}>", *arguments)
