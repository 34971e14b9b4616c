"""Turns an ordinary array into a value of the graph."""

from typing import Any

import numpy as np

from lingraph.core.sizes import Size
from lingraph.core.structure import Assume, Diagonals, Pattern, reshape
from lingraph.core.values import BOOL, INDEX, NUMBERS, ArrayType, Value, apply
from lingraph.frontend import scope
from lingraph.frontend.scope import refusal
from lingraph.library_nodes.elementwise import band, cast, evaluate, full, iota

#: From this side on, a constant is searched for bands and selections.
LARGE = 17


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
    if array.size >= LARGE and not scope.current().trace.constants_vary and (formula := _indexed(array)):
        return formula
    constants = scope.current().trace.constants
    type_ = ArrayType(array.shape, array.dtype)
    value = next((v for v, known in constants.items() if v.type == type_ and known.tobytes() == content), Value(type_))
    constants[value] = array
    for structure in _structures(array):
        (value,) = apply(Assume(structure), value)
    if offsets := () if scope.current().trace.constants_vary else _diagonals(array):
        (value,) = apply(Diagonals(offsets=offsets), value)
    entries = "" if scope.current().trace.constants_vary else _pattern(array)
    return apply(Pattern(entries=entries), value)[0] if entries else value


def _indexed(array: np.ndarray) -> Value | None:
    """A formula for 0, 1, 2, …, and for a matrix that has a single 1 in each row and isn't a band."""
    if array.dtype == INDEX and array.size in array.shape and np.array_equal(array.ravel(), np.arange(array.size)):
        return reshape(iota(array.size), array.shape)
    if (
        array.ndim == 2
        and array.dtype.kind == "f"
        and min(array.shape) >= LARGE
        and np.count_nonzero(array) == len(array)
    ):
        indices = array.argmax(1)
        if array.tobytes() == (indices[:, None] == np.arange(array.shape[1])).astype(array.dtype).tobytes():
            return None if _diagonals(array) else one_hot(constant(indices), array.shape[1], array.dtype)
    return None


def one_hot(indices: Value, count: Size, dtype: np.dtype) -> Value:
    """The rows of the identity matrix at these indices."""
    return cast(evaluate("equal", BOOL, reshape(indices, (*indices.shape, 1)), iota(count)), dtype)


def _diagonals(array: np.ndarray) -> tuple[int, ...]:
    """The offsets of the diagonals that aren't zero, if a large matrix has few."""
    side = min(array.shape) if array.ndim == 2 else 0
    if side < LARGE or np.count_nonzero(array) > side * side / 4:
        return ()
    rows, columns = array.nonzero()
    offsets = np.unique(columns - rows).tolist()
    return tuple(offsets) if len(offsets) <= side / 4 else ()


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
