"""Gives a tracer ndarray's operators and methods, each of which calls the NumPy function that does the same."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lingraph.frontend import naming, sizes
from lingraph.frontend.dispatch import dispatch
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.numbers import operate
from lingraph.frontend.numpy.protocols import array_function, array_ufunc, dispatch_quickly, dispatch_with_out
from lingraph.frontend.numpy.ufuncs import COMPARISONS
from lingraph.frontend.scope import refusal, user_line
from lingraph.frontend.tracer import Tracer, value_of

ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
OTHER_OPERATORS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
METHODS = (
    *("sum", "prod", "min", "max", "mean", "var", "std", "argmin", "argmax", "any", "all", "cumsum", "trace"),
    *("astype", "clip", "copy", "diagonal", "dot", "ravel", "squeeze", "swapaxes", "take"),
    *("argsort", "argpartition", "compress", "nonzero", "cumprod", "repeat", "round", "searchsorted"),
)
ATTRIBUTES = {"T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag}


def _arithmetic(name: str, ufunc: np.ufunc) -> dict[str, Callable[..., Any]]:
    def in_place(self: Tracer, other: Any) -> Any:
        if self.lists:
            self.ask_for_list()
        # A number is replaced, and not changed.
        return ufunc(self, other, out=self) if self.ndim or self.boxed else operate(ufunc, self, other)

    return {
        f"__{name}__": _operator(ufunc),
        f"__r{name}__": lambda a, b: _operator(ufunc)(b, a),
        f"__i{name}__": in_place,
    }


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if _is_for_python(ufunc, operands):
            return NotImplemented
        if lists := [x for x in operands if isinstance(x, Tracer) and x.lists]:
            _check_is_arithmetic(ufunc, lists[0], operands)
        return operate(ufunc, *operands)

    return apply


def _is_for_python(ufunc: np.ufunc, operands: tuple[Any, ...]) -> bool:
    """Whether an integer repeats a sequence, or a size meets what is no number. Neither is arithmetic."""
    if not any(type(x) in (list, tuple, str, type(None)) for x in operands):
        return False
    number = next(x for x in operands if isinstance(x, Tracer))
    is_integer = not number.ndim and not number.boxed and number.dtype.kind in "iu"
    return number.index is not None or (is_integer and ufunc is np.multiply)


def _check_is_arithmetic(ufunc: np.ufunc, listed: Tracer, operands: tuple[Any, ...]) -> None:
    """Python joins, repeats and compares lists. Beside a list of the function's own, that must be what is meant."""
    is_joined = ufunc in (np.add, *COMPARISONS) and all(type(x) is list or getattr(x, "lists", 0) for x in operands)
    has_count = any(type(x) is int or (isinstance(x, Tracer) and x.weak and x.dtype.kind == "i") for x in operands)
    is_argument = type(listed) is Tracer
    if (is_joined and list in map(type, operands)) or (not is_argument and (is_joined or has_count)):
        listed.ask_for_list()
    if is_joined or (ufunc is np.multiply and has_count):
        message = "a list among the arguments counts as an array here, unlike in Python; pass an array or a tuple"
        warnings.warn(f"{user_line()}: {message}", RuntimeWarning, stacklevel=3)


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: dispatch_with_out(function, *args, **kwargs)


def _spread(function: Any) -> Callable[..., Any]:
    """Wraps `function` as a method that takes either a tuple or its items one by one."""
    return lambda self, *items, **kwargs: dispatch_quickly(
        function, self, *(items if len(items) < 2 else [items]), **kwargs
    )


def _conjugate(self: Tracer) -> Any:
    return dispatch(np.conjugate, self) if self.dtype.kind == "c" else self


def _item(self: Any, *position: Any) -> Tracer:
    if not position and sizes.equal(self.layout.size, 1) is False:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    element = self[position] if position[1:] else self.ravel()[position[0]] if position else self.reshape(())
    return Tracer.of(value_of(element, np.dtype(type(self.dtype.type().item()))), weak=True)


def _in_order(function: Any) -> Callable[..., None]:
    """The method that does in place what `function` does to a copy."""
    return lambda self, *args, **kwargs: self.write(function(self, *args, **kwargs).value)


class Flat:
    """What `a.flat` gives: the elements in C order, whatever their layout."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return operator.index(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        yield from self._array.flatten()

    def _diagonal(self, key: Any) -> Tracer | None:
        """The view for `a.flat[:: n + 1]` of an n×n matrix. Written through, it keeps the matrix's structure."""
        sizes = self._array.sizes
        is_plain = type(key) is slice and key.start is key.stop is None and type(key.step) is int
        return shapes.diagonal(self._array) if is_plain and sizes == (key.step - 1,) * 2 else None

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key] if (diagonal := self._diagonal(key)) is None else diagonal.copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._diagonal(key) is not None and np.ndim(value) <= 1:
            np.fill_diagonal(self._array, value)
        else:
            elements = self._array.flatten()
            elements[key] = value
            self._array[...] = elements.reshape(self._array.shape)


def _missing(self: Tracer, name: str) -> Any:
    if not name.startswith("_") and hasattr(list, name) and self.lists:
        self.ask_for_list()
    if name.startswith("_") or name in ("data", "base") or not hasattr(np.ndarray, name):
        raise AttributeError(name)
    raise refusal(f"ndarray.{name} can't be traced{naming.way_out(name, ())}")


def install() -> None:
    """Gives Tracer the methods, attributes and operators of an ndarray."""
    members: dict[str, Any] = {name: _method(getattr(np, name)) for name in METHODS}
    members |= {name: property(_method(function)) for name, function in ATTRIBUTES.items()}
    members |= {f"__{name}__": _operator(ufunc) for name, ufunc in OTHER_OPERATORS.items()}
    for name, ufunc in ARITHMETIC.items():
        members |= _arithmetic(name, ufunc)
    members |= {
        "reshape": _spread(np.reshape),
        "transpose": _spread(np.transpose),
        "conj": _conjugate,
        "conjugate": _conjugate,
    }
    members |= {
        "flatten": lambda self, *order: self.ravel(*order).copy(),
        "item": _item,
        "sort": _in_order(np.sort),
        "partition": _in_order(np.partition),
        "flat": property(Flat),
        "itemsize": property(lambda self: self.dtype.itemsize),
        "nbytes": property(lambda self: self.size * self.dtype.itemsize),
        "device": "cpu",
        "to_device": lambda self, device: self,
        "__array_namespace__": lambda self, api_version=None: np,
        "tolist": lambda self: [row.tolist() for row in self] if self.ndim else _item(self),
        "fill": lambda self, x: self.__setitem__(..., x),
    }
    members |= {
        "__getitem__": _method(operator.getitem),
        "__setitem__": _method(operator.setitem),
        "__getattr__": _missing,
        "__array_ufunc__": array_ufunc,
        "__array_function__": array_function,
    }
    members |= {"__divmod__": lambda a, b: (a // b, a % b), "__rdivmod__": lambda b, a: (a // b, a % b)}
    members |= {"__copy__": members["copy"], "__deepcopy__": lambda self, memo: self.copy()}
    for name, member in members.items():
        setattr(Tracer, name, member)
