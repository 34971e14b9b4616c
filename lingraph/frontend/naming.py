"""What a refusal calls the function that it refuses, and what it suggests in its place."""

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

from lingraph.core.guards.origins import is_installed_package, is_library_package, original_of
from lingraph.frontend.scope import frames, package_of_frame

#: lingraph's own versions of SciPy's functions.
OWN = {"scipy.special.logsumexp": "lg.logsumexp"} | {
    f"scipy.linalg.{name}": f"lg.linalg.{name}"
    for name in ("solve_triangular", "cho_factor", "cho_solve", "lu_factor", "lu_solve")
}
#: Where NumPy has functions with the names of these modules'.
COUNTERPARTS = {"scipy.linalg": np.linalg, "scipy.special": np, "math": np, "cmath": np}
#: Where a ufunc may live. SciPy's don't say so themselves.
UFUNC_MODULES = "numpy", "scipy.special", "numpy.strings"


def public_name(function: Any) -> str:
    """Such as `np.add.outer` or `scipy.special.expit`."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{public_name(owner)}.{function.__name__}"
    name, module = function.__name__, getattr(function, "__module__", None) or ""
    if isinstance(function, np.ufunc):
        module = next((x for x in UFUNC_MODULES if getattr(sys.modules.get(x), name, None) is function), module)
    if isinstance(function, type) and getattr(sys.modules.get(top := module.partition(".")[0]), name, None) is function:
        module = top
    return _dotted(module, name)


def _dotted(module: str, name: str) -> str:
    parts = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join(["np" if part == "numpy" else part for part in parts] + [name])


def with_caller(function: Any) -> str:
    """Its name, after that of the library function which the user called, if that is what calls it."""
    name, outer = public_name(function), library_call()
    return f"{outer} calls {name}, which" if outer and outer != name else name


def _library_frames() -> tuple[list[FrameType], FrameType | None]:
    """The frames below the user's innermost one, outermost first, and that one."""
    stack = list(frames(sys._getframe(1)))
    # An installed package's code counts as the user's if it is what lingraph was given to trace.
    above = itertools.dropwhile(lambda frame: is_library_package(package_of_frame(frame)), stack)
    traced = itertools.takewhile(lambda frame: frame.f_globals.get("__name__") != "lingraph.frontend.tracing", above)
    has_own = any(not is_installed_package(package_of_frame(frame)) for frame in traced)
    is_theirs = is_installed_package if has_own else is_library_package
    below = list(itertools.takewhile(lambda frame: is_theirs(package_of_frame(frame)), stack))
    return below[::-1], next(iter(stack[len(below) :]), None)


def _is_package(frame: FrameType) -> bool:
    return (package := package_of_frame(frame)) != "lingraph" and package not in sys.stdlib_module_names


def library_call() -> str:
    """The name of the Python function of an installed package that is running for the user's code, or ""."""
    below, _ = _library_frames()
    if _is_package(below[0]) and (name := called()):
        return name
    if (frame := next(filter(_is_package, below), None)) is None:
        return ""
    if "self" in frame.f_locals and "<locals>" in frame.f_code.co_qualname:  # an operator behind a decorator
        return f"{public_name(type(frame.f_locals['self']))}'s operator"
    # SciPy's decorators may refuse an argument before the function that they wrap has started.
    wrapped = next(filter(inspect.isfunction, map(frame.f_locals.get, ("f", "func"))), None)
    return public_name(wrapped) if wrapped else _dotted(frame.f_globals["__name__"], frame.f_code.co_qualname)


def compiled_call() -> str:
    """The name of the compiled function or method that the user's code calls, unless it makes or fills an array."""
    below, _ = _library_frames()
    name = called() if below[0].f_code.co_name == "__array__" else ""
    is_numpys = name.startswith("np.") and not name.startswith("np.random.")
    return "" if is_numpys or hasattr(np.ndarray, name.rpartition(".")[2]) else name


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


def unconverted() -> str:
    """The end of a refusal that conversion would have spared, if the user's innermost frame wasn't converted."""
    frame = next((x for x in frames(sys._getframe(1)) if not is_library_package(package_of_frame(x))), None)
    if frame is None or original_of(frame.f_code):
        return ""
    return (
        f". Plain Python works only in functions with a source file that are called by name, "
        f"which {frame.f_code.co_name} is not"
    )


def way_out(name: str, traceable: Container[Any]) -> str:
    """The end of a refusal: what can be traced in the place of the function of this name."""
    module, _, last = name.rpartition(".")
    if name in OWN:
        return f" here; call {OWN[name]} instead{unconverted()}"
    if (function := getattr(COUNTERPARTS.get(module), last, None)) in traceable:
        return f"; {public_name(function)} can, though its conventions may differ"
    return ". Compute it outside the function, through lg.callback, or with the functions that docs/functions.md lists"
