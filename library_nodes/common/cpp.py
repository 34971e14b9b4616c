"""Spelling sizes, numbers, text and operands in C++."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import dace
import numpy as np
import sympy

from lingraph.core.sizes import Size
from lingraph.core.values import BOOL

CONTEXT = "_lg_context"
#: C++'s keywords, what generated code uses without a namespace, and names that may be macros.
RESERVED = re.compile(
    r"align(as|of)|(and|or|xor|not)(_eq)?|asm|auto|bit(and|or)|bool|break|case|catch|char|class|co_(await|return|yield)"
    r"|compl|concept|const(eval|expr|init)?|continue|decltype|default|delete|do|double|else|enum|explicit|export|extern"
    r"|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|nullptr|operator|private|protected"
    r"|public|register|requires|return|short|(un)?signed|sizeof|static(_assert)?|struct|switch|template|this|throw|true"
    r"|thread_local|try|type(def|id|name|of)|union|using|virtual|void|volatile|while|\w+_cast|(u?int|size|w?char)\d*_t"
    r"|[Mm](in|ax)|abs|int_(floor|ceil)|dim3|(thread|block|grid)(Idx|Dim)|(lg|cuda|cublas|cusolver)[_A-Z]\w*|True|False|None"
    r"|in|is|as|def|del|from|pass|with|lambda|global|import|errno|linux|unix|std(in|out|err)|math_errhandling|(sa|si|st|sched|sigev)_\w+|[A-Z][A-Z0-9_]{2,}|[LP]_[ct]\w+"
)


def identifier(text: str) -> str:
    """`text` as a C++ identifier, with underscores for what can't be in one."""
    return re.sub(r"\W|^(?=\d|$)", "_", text, flags=re.ASCII)


def array_names(wanted: Iterable[str]) -> list[str]:
    """Distinct names for arguments, each as near to the wanted one as C++, its headers and DaCe allow."""
    names: dict[str, None] = {}
    for position, text in enumerate(wanted):
        name = identifier(text).strip("_") if text.isascii() else ""
        name = re.sub("_+", "_", name if name[:1].isalpha() else f"arg{position}")
        name = f"arg_{name}" if RESERVED.fullmatch(name) else name
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)


def string(text: str) -> str:
    """`text` as a C++ string literal, with everything but letters, digits and spaces escaped."""
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if bytes([b]).isalnum() or b in b" _,'" else f"\\{b:03o}" for b in encoded) + '"'


def pointer(connector: str) -> str:
    """A tasklet's name for a node's connector. It differs, because DaCe refuses a name that an array also has."""
    return f"_lg{connector}"


def elements(connector: str) -> str:
    """A connector's pointer, cast to lingraph's element type."""
    return f"lg::elements({pointer(connector)})"


def dace_type(dtype: np.dtype) -> str:
    """DaCe's C++ type for a dtype."""
    return str(dace.dtype_to_typeclass(dtype.type).ctype)


def element_type(dtype: np.dtype) -> str:
    """The C++ type that lingraph's kernels use for a dtype."""
    if dtype.kind == "c":
        return f"lg::Complex{8 * dtype.itemsize}"
    return dace_type(np.dtype(np.uint8) if dtype == BOOL else dtype)


def primitives(dtype: np.dtype, kind: str = "Primitives") -> str:
    """A C++ class that has the CPU's kernels for large matrices of this dtype."""
    return f"lg::{kind}<{element_type(dtype)}>"


def size(value: Size) -> str:
    """A size as a C++ expression in 64 bits, whatever the dtype of its symbols."""
    if isinstance(value, int | sympy.Integer):
        return str(value)
    if (value.is_Add or value.is_Mul) and all(part.is_integer for part in value.args):
        return "(" + (" + " if value.is_Add else " * ").join(map(size, value.args)) + ")"
    if value.is_Pow and value.exp.is_Integer and value.exp > 0:
        return "(" + " * ".join([size(value.base)] * int(value.exp)) + ")"
    if isinstance(value, sympy.Min | sympy.Max):  # which have the type of their first argument
        return f"{value.func.__name__}({', '.join(f'lg::Index({size(x)})' for x in value.args)})"
    from dace.codegen.common import sym2cpp  # noqa: PLC0415 - slow to import

    return f"lg::Index({sym2cpp(value)})"


def extent(value: Size) -> str:
    """A size as a C++ expression, in which a symbolic one that is negative counts as 0."""
    return size(value) if isinstance(value, int) else f"lg::length({size(value)})"


def braces(items: Iterable[str]) -> str:
    """A C++ initializer list."""
    return "{" + ", ".join(items) + "}"


def extents(values: Iterable[Size]) -> str:
    return braces(map(extent, values))


def axis(length: Size, source_stride: Size, target_stride: Size) -> str:
    """The initializer of one loop: its length, and its strides in the source and the target."""
    return braces([extent(length), size(source_stride), size(target_stride)])


def axes(lengths: Iterable[Size], source_strides: Iterable[Size], target_strides: Iterable[Size]) -> str:
    return braces(axis(*loop) for loop in zip(lengths, source_strides, target_strides, strict=True))


def flag(name: str, value: bool) -> str:
    """A boolean that the small kernels read at compile time, labelled with its name for whoever reads the code."""
    return f"/*{name}=*/lg::Flag<{str(bool(value)).lower()}>{{}}"


def _in_floating_point(value: sympy.Expr) -> str:
    """A symbolic expression as floating-point C++, so that 1 / n is no integer division."""
    names = {symbol: sympy.Symbol(f"lg::inexact({symbol.name})") for symbol in value.free_symbols}
    value = value.xreplace(names | {sympy.I: sympy.Symbol("dace::complex128(0, 1)")})
    value = value.replace(dace.symbolic.int_floor, lambda a, b: sympy.floor(a / b))
    return str(sympy.cxxcode(sympy.nfloat(value, 17)))


def literal(value: Any) -> str:
    """A Python number, or an expression in symbols, as C++."""
    if isinstance(value, sympy.Basic):
        return _in_floating_point(value)
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return f"{value}ULL" if value >= 2**63 else f"({value + 1}LL - 1)" if value == -(2**63) else f"{value}LL"
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "HUGE_VAL" if value > 0 else "-HUGE_VAL"


def parts(value: Any, dtype: np.dtype) -> str:
    """The C++ arguments that construct `value`: its real part, and its imaginary part if it has one."""
    if isinstance(value, sympy.Basic) and dtype.kind in "iu":
        return size(value)
    if isinstance(value, complex):
        return f"{literal(value.real)}, {literal(value.imag)}"
    return literal(value)


def number(value: Any, dtype: np.dtype) -> str:
    """A value as a C++ expression of the kernels' type for `dtype`."""
    text = f"lg::Complex128{{{parts(value, dtype)}}}" if isinstance(value, complex) else parts(value, dtype)
    return f"lg::splat<{element_type(dtype)}>({text})"


def options(values: Mapping[str, Any], dtype: np.dtype) -> list[str]:
    """A primitive's flags and numbers, as labelled arguments. NumPy's integers stand for counts."""

    def option(name: str, x: Any) -> str:
        if isinstance(x, bool):
            return flag(name, x)
        return f"/*{name}=*/{x if isinstance(x, np.integer) else number(x, dtype)}"

    return [option(*pair) for pair in values.items()]


def call(function: str, *arguments: str) -> str:
    """A C++ statement that calls `function`."""
    return f"{function}({', '.join(arguments)});"
