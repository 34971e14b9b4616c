"""What a Reduce node combines its terms in and with, in C++."""

from typing import NamedTuple

import dace
import numpy as np
from dace.codegen.targets.cpp import unparse_cr

from lingraph.core.values import BOOL
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.reduce import NEUTRAL, Reduce

ON_TRUTHS = {"Sum": "Or", "Max": "Or", "Product": "And", "Min": "And"}


class Folding(NamedTuple):
    """How a reduction combines its terms, spelled in C++."""

    dtype: np.dtype
    element: str
    #: A struct of pure/operators.h, or the user's lambda.
    operator: str
    identity: str | None
    if_empty: str | None


def folding(node: Reduce, source: np.dtype, target: np.dtype) -> Folding:
    """The dtype, operator and identity with which a Reduce node combines its terms."""
    neutral = NEUTRAL.get(node.kind)
    dtype = BOOL if node.kind.startswith("logical") else np.result_type(source, target)
    if node.kind == "custom":  # it works on DaCe's types, as a tasklet does
        element = cpp.dace_type(dtype)
        function = unparse_cr(None, node.function, dace.dtype_to_typeclass(dtype.type)).replace("[]", "[&]", 1)
        identity = None if node.identity is None else f"{element}({cpp.parts(node.identity, dtype)})"
        return Folding(dtype, element, function, identity, None)
    operator = node.kind.split("_")[-1].title()
    if dtype == BOOL:
        operator, element = ON_TRUTHS.get(operator, operator), "lg::reduction::Truth"
        values = [None if x is None else f"{element}({cpp.literal(abs(x))} != 0)" for x in (node.identity, neutral)]
    else:
        element = cpp.element_type(dtype)
        values = [None if x is None else cpp.number(x, dtype) for x in (node.identity, neutral)]
    return Folding(dtype, element, operator, *values)
