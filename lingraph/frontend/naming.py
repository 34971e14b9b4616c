"""What a refusal calls the function that it refuses, and what it suggests in its place."""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import linecache
import sys
from collections.abc import Container
from types import FrameType
from typing import Any

import numpy as np

from lingraph.core.guards.origins import is_library_package
from lingraph.frontend.scope import frames, package_of_frame

#: lingraph's own versions of SciPy's functions.
OWN = {"scipy.special.logsumexp": "lg.logsumexp"} | {
    f"scipy.linalg.{name}": f"lg.linalg.{name}"
    for name in ("solve_triangular", "cho_factor", "cho_solve", "lu_factor", "lu_solve")
}
#: Where NumPy has functions with the names of these modules'.
COUNTERPARTS = {"scipy.linalg": np.linalg, "scipy.special": np, "math": np, "cmath": np}
PACKAGES = "numpy", "scipy", "pandas"
#: Where a ufunc may live. SciPy's don't say so themselves.
UFUNC_MODULES = "numpy", "scipy.special", "numpy.strings"


def public_name(function: Any) -> str:
    """Such as `np.add.outer` or `scipy.special.expit`."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{public_name(owner)}.{function.__name__}"
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):
        module = next((x for x in UFUNC_MODULES if getattr(sys.modules.get(x), name, None) is function), module)
    return _dotted(module, name)


def _dotted(module: str, name: str) -> str:
    parts = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join(["np" if part == "numpy" else part for part in parts] + [name])


def subject(function: Any) -> str:
    """Its name, after that of the library function which the user called, if that is what calls it."""
    name, outer = public_name(function), library_call()
    return f"{outer} calls {name}, which" if outer and outer != name else name


def _library_frames() -> tuple[list[FrameType], FrameType | None]:
    """The frames below the user's innermost one, outermost first, and that one."""
    stack = list(frames(sys._getframe(1)))
    below = list(itertools.takewhile(lambda frame: is_library_package(package_of_frame(frame)), stack))
    return below[::-1], next(iter(stack[len(below) :]), None)


def library_call() -> str:
    """The name of the Python function of NumPy, SciPy or pandas that is running for the user's code, or ""."""
    below, _ = _library_frames()
    if package_of_frame(below[0]) in PACKAGES and (name := called()):
        return name
    if (frame := next((frame for frame in below if package_of_frame(frame) in PACKAGES), None)) is None:
        return ""
    # SciPy's decorators may refuse an argument before the function that they wrap has started.
    wrapped = next(filter(inspect.isfunction, map(frame.f_locals.get, ("f", "func"))), None)
    return public_name(wrapped) if wrapped else _dotted(frame.f_globals["__name__"], frame.f_code.co_qualname)


def called() -> str:
    """What the user's innermost frame is calling, as its source has it, but with imported names in full. Or ""."""
    if (frame := _library_frames()[1]) is None:
        return ""
    top, bottom, left, right = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    lines = [line.encode() for line in linecache.getlines(frame.f_code.co_filename)[(top or 1) - 1 : bottom]]
    with contextlib.suppress(SyntaxError, IndexError, UnicodeDecodeError):
        lines[-1] = lines[-1][:right]
        call = ast.parse(f"({b''.join(lines)[left:].decode()})", mode="eval").body
        if isinstance(call, ast.Call):
            first, dot, rest = ast.unparse(call.func).partition(".")
            root = frame.f_locals.get(first, frame.f_globals.get(first))
            if inspect.ismodule(root):
                first = root.__name__.replace("numpy", "np")
            elif inspect.isroutine(root):
                first = public_name(root)
            return first + dot + rest
    return ""


def way_out(name: str, traceable: Container[Any]) -> str:
    """The end of a refusal: what can be traced in the place of the function of this name."""
    module, _, last = name.rpartition(".")
    if name in OWN:
        return f"; call {OWN[name]} instead"
    if (function := getattr(COUNTERPARTS.get(module), last, None)) in traceable:
        return f"; {public_name(function)} can, though its conventions may differ"
    return ". Compute it outside the function, or with the functions that docs/jit.md lists"
