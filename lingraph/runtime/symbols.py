"""Works out the values of symbols from the shapes of arguments."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import sympy

from lingraph.core.sizes import Size, canonical, symbols_in


class Equation(NamedTuple):
    """A symbolic size, and the value that an argument gives it."""

    size: Size
    actual: int
    #: The argument that gives it.
    source: str


def evaluate(size: Size, values: Mapping[str, Any]) -> int:
    """A size as an int, given the values of its symbols."""
    if isinstance(size, int):
        return size
    return int(values[size.name]) if size.is_Symbol else _evaluate(size, _known(size, values))


def infer(equations: list[Equation], values: dict[str, Any], sources: dict[str, str]) -> None:
    """Adds to `values` each symbol that an equation fixes, and to `sources` the argument it came from."""
    pending = [equation for equation in equations if not isinstance(equation.size, int)]
    pending.sort(key=lambda equation: not equation.size.is_Symbol)
    progress = True
    while progress:
        progress = False
        for size, actual, source in pending:
            unknown = symbols_in(size) - values.keys()
            if (
                len(unknown) == 1
                and (value := actual if size.is_Symbol else _solve(size, _known(size, values), actual)) is not None
            ):
                name = unknown.pop()
                values[name], sources[name], progress = value, source, True


def _known(size: Size, values: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
    return tuple((name, int(values[name])) for name in sorted(symbols_in(size)) if name in values)


def _substitute(size: Size, known: tuple[tuple[str, int], ...]) -> sympy.Expr:
    return canonical(size).subs({sympy.Symbol(name, integer=True): value for name, value in known})


@functools.lru_cache(1024)
def _evaluate(size: Size, known: tuple[tuple[str, int], ...]) -> int:
    return int(_substitute(size, known))


@functools.lru_cache(1024)
def _solve(size: Size, known: tuple[tuple[str, int], ...], actual: int) -> int | None:
    """The one non-negative value of the unknown symbol at which `size` is `actual`.

    Rounding, as in n // 2, hides it.
    """
    rest = _substitute(size, known)
    if not rest.free_symbols or not rest.is_polynomial():
        return None
    roots = [root for root in sympy.Poly(rest - actual).ground_roots() if root.is_Integer and root >= 0]
    return int(roots[0]) if len(roots) == 1 else None
