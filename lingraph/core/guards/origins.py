"""Whose code a function, class or module is: the user's, an installed package's, or a trusted library's."""

import functools
import os
import sys
import sysconfig
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

#: The search doesn't read their code. What their functions give depends on the arguments alone, but for the few
#: exceptions that it knows.
LIBRARIES = {"lingraph", "numpy", "scipy", "dace", "pandas"}


class Original(NamedTuple):
    """The last constant of code that was converted for tracing. The search reads the user's code in its place."""

    code: types.CodeType
    #: Whether it is only a piece of that function, such as the body of a loop.
    is_part: bool


def original_of(code: types.CodeType) -> Original | None:
    """What this code was converted from, if it was."""
    return last if code.co_consts and type(last := code.co_consts[-1]) is Original else None


def package_of(item: Any) -> str:
    """The top-level package that defines a function, class or module, or else its class."""
    kind = type(item)
    if kind is types.FunctionType:
        return package_in(item.__globals__)  # functools.wraps overwrites __module__
    if issubclass(kind, types.ModuleType):
        name = item.__name__
    elif issubclass(kind, type) or (_is_function_class(kind) and getattr(item, "__module__", None)):
        name = item.__module__
    else:
        name = kind.__module__
    return str(name).partition(".")[0]


def package_in(namespace: Mapping[str, Any]) -> str:
    """The top-level package of the code that has these globals."""
    return str(namespace.get("__name__")).partition(".")[0]


def _is_function_class(kind: type) -> bool:
    is_descriptor = hasattr(kind, "__get__") and not hasattr(kind, "__set__")
    return is_descriptor or issubclass(kind, types.BuiltinFunctionType | types.MethodType)


def is_library(item: Any) -> bool:
    return is_library_package(package_of(item))


def is_installed(item: Any) -> bool:
    return is_installed_package(package_of(item))


def is_library_package(package: str) -> bool:
    """A user's module may have the name of one in the standard library."""
    return package in LIBRARIES or (package in sys.stdlib_module_names and is_installed_package(package))


@functools.cache
def is_installed_package(package: str) -> bool:
    if package in LIBRARIES or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and package in sys.stdlib_module_names
    return package != "__main__" and (is_standard or bool({"site-packages", "dist-packages"} & {*file.split(os.sep)}))
