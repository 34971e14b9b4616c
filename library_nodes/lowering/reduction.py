"""What a Reduce node combines its terms in and with, in C++."""

import dace
import numpy as np
from dace.codegen.targets.cpp import unparse_cr

from lingraph.core.values import BOOL
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.reduce import NEUTRAL, Reduce

ON_TRUTHS = {"Sum": "Or", "Max": "Or", "Product": "And", "Min": "And"}


def folding(node: Reduce, source: np.dtype, target: np.dtype) -> tuple[np.dtype, str, str, str | None, str | None]:
    """The dtype in which a Reduce node combines its terms, and in C++ its type, operator, identity and empty result.

    The operator is a struct of pure/operators.h, or the user's lambda.
    """
    neutral = NEUTRAL.get(node.kind)
    dtype = BOOL if node.kind.startswith("logical") else np.result_type(source, target)
    if node.kind == "custom":  # it works on DaCe's types, as a tasklet does
        element = cpp.dace_type(dtype)
        function = unparse_cr(None, node.function, dace.dtype_to_typeclass(dtype.type)).replace("[]", "[&]", 1)
        identity = None if node.identity is None else f"{element}({cpp.parts(node.identity, dtype)})"
        return dtype, element, function, identity, None
    operator = node.kind.split("_")[-1].title()
    if dtype == BOOL:
        operator, element = ON_TRUTHS.get(operator, operator), "lg::reduction::Truth"
        values = [None if x is None else f"{element}({cpp.literal(abs(x))} != 0)" for x in (node.identity, neutral)]
    else:
        element = cpp.element_type(dtype)
        values = [None if x is None else cpp.number(x, dtype) for x in (node.identity, neutral)]
    return dtype, element, operator, values[0], values[1]
