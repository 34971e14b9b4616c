"""Spelling names, types, arrays and comments in C."""

import ctypes
import re
import textwrap
from collections.abc import Iterable

import numpy as np
import sympy
from sympy.printing.precedence import PRECEDENCE

from lingraph.core.sizes import Size
from lingraph.library_nodes.common import cpp

#: What C, or the exported source, has a use for beside the names that C++ reserves.
TAKEN = {"restrict", "complex", "imaginary", "I", "NULL", "main", "steps", "std", "dace", "lg", "range", "setjmp"}
#: The system's headers, which one of ours by the same name would hide.
HEADERS = re.compile(
    r"alloca|arm_neon|assert|ctype|endian|errno|features|fenv|float|\w*intrin|inttypes|libintl|limits|locale|math|omp"
    r"|pthread|sched|semaphore|signal|std(arg|atomic|bool|def|int|io|lib)|strings?|threads|unistd|wchar|wctype"
)


def names(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Distinct identifiers that are as near to the wanted ones as C and C++ allow."""
    first = [*taken]
    safe = cpp.array_names([*first, *(f"{x}_arg" if x.strip("_") in TAKEN else x for x in wanted)])
    return safe[len(first) :]


def function_name(wanted: str) -> str:
    """An identifier that the C library doesn't define either."""
    name = re.sub("_+", "_", cpp.identifier(wanted)).strip("_")
    name = name if name[:1].isalpha() else f"function_{name}".strip("_")
    is_taken = (
        name in TAKEN or cpp.RESERVED.fullmatch(name) or HEADERS.fullmatch(name) or hasattr(ctypes.CDLL(None), name)
    )
    return f"{name}_function".replace("lg_", "") if is_taken else name


def comment(text: str) -> str:
    """Text that stays within one line of a comment, in C, C++ or CMake."""
    return re.sub(r"[^\w .,:;<>()'=+-]", "_", text, flags=re.ASCII)


def formula(size: Size) -> str:
    """A size in common notation, for a comment."""
    return re.sub(r"\b(Min|Max)\(", lambda found: found[0].lower(), _Formula().doprint(size)).replace("*/", "* /")


def condition(size: Size) -> str:
    """That a size is not negative, with no minus sign on either side."""
    right = -sum(x for x in sympy.Add.make_args(size) if x.could_extract_minus_sign())
    return f"{formula(size + right)} >= {formula(right)}"


class _Formula(sympy.StrPrinter):
    """Prints DaCe's int_floor(a, b) as floor(a / b), and int_ceil likewise."""

    def _print_int_floor(self, quotient: sympy.Function) -> str:
        parts = (self.parenthesize(x, PRECEDENCE["Mul"]) for x in quotient.args)
        return f"{quotient.func.__name__.removeprefix('int_')}({' / '.join(parts)})"

    _print_int_ceil = _print_int_floor


def element(dtype: np.dtype) -> str:
    """The type that a pointer to such numbers points to."""
    if dtype.kind in "fc":
        return "float" if dtype.char in "fF" else "double"
    return "bool" if dtype.kind == "b" else f"{dtype.name}_t"


def numbers(array: np.ndarray) -> np.ndarray:
    """An array as C sees it: flat, and with complex numbers as their parts."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(flat.real.dtype)


def definition(name: str, array: np.ndarray, qualifiers: str = "static const") -> str:
    """Defines an array that has exactly these values. C has no empty one."""
    flat = numbers(array)
    values = ", ".join(map(_literal, flat.tolist() or [0]))
    lines = textwrap.fill(values, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"{qualifiers} {element(array.dtype)} {name}[{max(flat.size, 1)}] = {{\n{lines}}};"


def _literal(number: float) -> str:
    return cpp.literal(number) if isinstance(number, float) or abs(number) >= 2**31 else str(int(number))
