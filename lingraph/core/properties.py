"""A DaCe property for numbers, which keeps their type through a saved file."""

import contextlib
import numbers
from typing import Any

import numpy as np
import sympy
from dace import symbolic
from dace.properties import Property

from lingraph.core.errors import GraphError


class NumberProperty(Property):
    """Holds an int, float or complex, or an expression in symbols."""

    @property
    def dtype(self) -> None:
        return None

    def __set__(self, node: Any, value: Any) -> None:
        super().__set__(node, None if value is None else as_number(value))

    def to_json(self, value: Any) -> str | None:
        if isinstance(value, sympy.Basic):
            return str(symbolic.serialize_symbolic(value))
        return None if value is None else repr(value)

    def from_json(self, text: str | None, context: Any = None) -> Any:
        return symbolic.deserialize_symbolic(text) if text and "$" in text else text


def as_number(value: Any) -> Any:
    """A Python number or a symbolic expression, from a number, an expression or its text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        value = {"True": "1", "False": "0"}.get(value, value)
        for parse in (int, float, complex):
            with contextlib.suppress(ValueError):
                return as_number(parse(value))
        value = symbolic.pystr_to_symbolic(value)
    if isinstance(value, sympy.Expr):
        if value.free_symbols:
            return value
        return int(value) if value.is_Integer else float(value) if value.is_extended_real else complex(value)
    if not isinstance(value, numbers.Complex):
        raise TypeError(f"expected a number or an expression in symbols, not {value!r}")
    return int(value) if isinstance(value, bool) else value if value.imag else value.real


def check_fits(name: str, value: Any, dtype: np.dtype) -> None:
    """Refuses a number that `dtype` could hold only by changing it beyond rounding."""
    if value is None or dtype.kind in "cb":
        return
    whole = dtype.kind in "iu"
    if isinstance(value, sympy.Basic):
        kinds = {symbol.dtype.as_numpy_dtype().kind for symbol in value.free_symbols if hasattr(symbol, "dtype")}
        if "c" in kinds or value.has(sympy.I) or (whole and ("f" in kinds or not value.is_integer)):
            raise GraphError(f"{name} is {value}, which {dtype} may not hold")
    elif value.imag or (
        whole and not (np.iinfo(dtype).min <= value.real <= np.iinfo(dtype).max and value.real % 1 == 0)
    ):
        raise GraphError(f"{name} is {value}, which {dtype} can't hold")
