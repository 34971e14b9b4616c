"""Turns an ordinary array into a value of the graph."""

from typing import Any

import numpy as np

from lingraph.core.structure import Assume, Pattern
from lingraph.core.values import BOOL, NUMBERS, ArrayType, Value, apply
from lingraph.frontend import scope
from lingraph.frontend.scope import refusal
from lingraph.library_nodes.elementwise import band, evaluate, full


def supported(dtype: Any) -> np.dtype:
    result: np.dtype = np.dtype(dtype)
    if result not in (*NUMBERS, BOOL):
        raise refusal(f"dtype {result} is not supported; use float32, float64, complex, an integer or bool")
    return result


def constant(array: np.ndarray) -> Value:
    """Constant and identity arrays become formulas. Others are passed in, so no source holds their data."""
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    first, content = array.flat[0] if array.size else supported(array.dtype).type(0), array.tobytes()
    if content == first.tobytes() * array.size:
        return full(array.shape, first, supported(array.dtype))
    if array.shape == (len(array),) * 2 and content == np.diag(np.full(len(array), first)).tobytes():
        diagonal = band("equal", *array.shape)
        return evaluate(
            "where", array.dtype, diagonal, full((), first, supported(array.dtype)), full((), 0, array.dtype)
        )
    constants = scope.current().trace.constants
    type_ = ArrayType(array.shape, array.dtype)
    value = next((v for v, known in constants.items() if v.type == type_ and known.tobytes() == content), Value(type_))
    constants[value] = array
    for structure in _structures(array):
        (value,) = apply(Assume(structure), value)
    entries = "" if scope.current().trace.constants_vary else _pattern(array)
    return apply(Pattern(entries=entries), value)[0] if entries else value


def _pattern(array: np.ndarray) -> str:
    """The entries for a Pattern, if the array holds small matrices with enough zeros."""
    if array.ndim < 2 or array.size > Pattern.LARGEST or array.dtype.kind not in "fi":
        return ""
    is_zero = (array == 0) & ~np.signbit(array)
    return "".join(np.select([is_zero, array == 1], ["0", "1"], ".").flat) if is_zero.mean() >= 0.25 else ""


def _structures(array: np.ndarray) -> list[str]:
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or array.dtype.kind not in "fc":
        return []
    holds = {"lower": not np.triu(array, 1).any(), "upper": not np.tril(array, -1).any()}
    holds["hermitian"] = np.array_equal(array, array.conj().mT)
    return [structure for structure, is_so in holds.items() if is_so]
