"""Sizes that may be symbolic."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import sympy
from dace import symbolic

Size: TypeAlias = Any  # an int, or a SymPy expression in DaCe's symbols
Shape: TypeAlias = tuple[Size, ...]


def as_size(value: Any, constants: Mapping[str, Any] | None = None) -> Size:
    """`value` with the constants put in, as an int where that leaves no symbol."""
    if isinstance(value, symbolic.SymExpr):
        value = value.expr
    if not isinstance(value, sympy.Basic):
        return int(value)
    if constants and (known := {s: int(constants[s.name]) for s in value.free_symbols if s.name in constants}):
        value = value.subs(known)
    return int(value) if value.is_Integer else value


def tidy(size: Size) -> Size:
    """A size in expanded form, as an int if it is a number."""
    return size if type(size) is int else as_size(sympy.expand(size))


def is_fixed(*sizes: Size) -> bool:
    """Whether all the sizes are ints, and so known while compiling."""
    return all(isinstance(size, int) for size in sizes)


def symbols_in(*sizes: Size) -> set[str]:
    """The names of the symbols in the sizes."""
    return {symbol.name for size in sizes for symbol in getattr(size, "free_symbols", ())}


def difference(a: Size, b: Size) -> Size:
    """`a - b`, as an int wherever the symbols cancel."""
    if is_fixed(a, b):
        return a - b
    return 0 if a == b else as_size(sympy.expand(canonical(a) - canonical(b)))


def same_size(a: Size, b: Size) -> bool:
    """Whether two sizes are equal whatever their symbols are."""
    return bool(difference(a, b) == 0)


def least(a: Size, b: Size) -> Size:
    """The smaller of two sizes, which may be symbolic."""
    return a if same_size(a, b) else as_size(sympy.Min(a, b))


def quotient(a: Size, b: Size) -> Size | None:
    """`a / b` if that is whole whatever the symbols are, and else None."""
    if is_fixed(a, b):
        return a // b if b and a % b == 0 else None
    ratio = sympy.expand(sympy.cancel(sympy.S(a) / b)) if b != 0 else sympy.nan
    return as_size(ratio) if ratio.is_integer else None


def same_shape(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal whatever their symbols are."""
    return len(a) == len(b) and all(map(same_size, a, b))


def canonical(size: Size) -> sympy.Expr:
    """Plain SymPy, with one spelling for each symbol and for rounded division.

    DaCe's symbols of one name differ by dtype, and a memlet parsed from text gets the default one.
    """
    size = sympy.sympify(size)
    if size.is_Symbol:
        return sympy.Symbol(size.name, integer=True)
    if not size.args:
        return size
    args = [canonical(arg) for arg in size.args]
    if isinstance(size, symbolic.int_floor):
        return sympy.floor(sympy.expand(args[0] / args[1]))
    if isinstance(size, symbolic.int_ceil | sympy.ceiling):
        top, bottom = args if len(args) == 2 else sympy.fraction(sympy.together(args[0]))
        return sympy.floor(sympy.expand((top + bottom - 1) / bottom))
    return size.func(*args)


def range_length(start: Size, last: Size, step: Size) -> Size:
    """How many indices a DaCe range holds. Its end is inclusive. A symbolic length may be negative, for none."""
    if is_fixed(step) and step < 0:
        start, last, step = last, start, -step
    span = last - start + step
    if is_fixed(span, step):
        return max(span // step, 0)
    return as_size(span if step == 1 else symbolic.int_floor(span, step))


def broadcast(shapes: Iterable[Shape]) -> Shape | None:
    """NumPy's broadcasting, or None. Only a literal 1 stretches."""
    result: list[Size] = []
    for shape in shapes:
        result[:0] = [1] * (len(shape) - len(result))
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and not same_size(size, result[axis]):
                return None
    return tuple(result)


def show(shape: Iterable[Size]) -> str:
    """A shape as text, like a tuple."""
    sizes = [str(size) for size in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def nominal(size: Size, hints: Mapping[str, int] | None = None) -> float:
    """A size to compare others with, where each symbol without a hint counts as a thousand."""
    if not getattr(size, "free_symbols", None):
        return float(size)
    return _nominal(size, tuple(sorted((hints or {}).items())))


@functools.lru_cache(4096)
def _nominal(size: Size, hints: tuple[tuple[str, int], ...]) -> float:
    size = canonical(size)
    return float(size.subs({symbol: dict(hints).get(symbol.name, 1000) for symbol in size.free_symbols}))


def not_negative(extent: Size) -> Size:
    """The extent, or 0 if it is negative, as that of a range is which ends before it starts."""
    return extent if is_fixed(extent) or extent.is_Symbol else sympy.Max(0, extent)


def pieces(count: Size, size: Size) -> Size:
    """How many pieces of `size` hold `count`."""
    return -(-count // size) if is_fixed(count, size) else as_size(symbolic.int_ceil(count, size))
