"""What kind of state an object has. These look at its real class, since `isinstance` would run its own code."""

import collections
import datetime
import functools
import inspect
import re
import threading
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from lingraph.core.guards.bytecode import Key
from lingraph.core.guards.origins import is_installed, is_library, package_of
from lingraph.core.guards.watches import GENERATORS, MISSING, NUMBERS

#: Values that never change, and objects whose state no result depends on.
INERT = (
    *(*NUMBERS, str, bytes, range, types.NoneType, types.EllipsisType, np.dtype, np.ufunc, np.finfo, np.iinfo),
    *(re.Pattern, type(threading.Lock()), type(threading.RLock())),
    *(types.CodeType, types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.GenericAlias, types.UnionType, datetime.date, datetime.timedelta),
    type(np.sum),  # most of NumPy's functions
    type(vars(inspect.Attribute)["name"]),  # a field of any named tuple
)
#: The classes whose objects stand for arrays during a trace, and hold none of the user's state.
STAND_INS: set[type] = set()
#: The attributes in which built-in wrappers keep what they wrap.
WRAPPERS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    memoryview: ("obj",),
}
#: Built-in classes with no state but their items and attributes.
TRANSPARENT = (
    *(object, tuple, frozenset, list, set, dict, np.ndarray, types.SimpleNamespace, threading.local),
    *(int, float, complex, str, bytes, collections.deque, collections.OrderedDict, collections.defaultdict),
)
CACHED_FUNCTION = type(functools.cache(len))
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets
NOW = "now", "utcnow", "today"
#: Functions that give something else at each call, though no state that can be watched has changed.
_CLOCKS = re.compile(
    r"time\.((.*time|perf_counter|monotonic)(_ns)?)(?<!mktime)(?<!strptime)|uuid\.uuid[1467]"
    r"|posix\.(urandom|getrandom|times|l?stat|access)|builtins\.input"
)


def is_a(item: Any, kinds: Any) -> bool:
    return issubclass(type(item), kinds)


def is_inert(item: Any) -> bool:
    """A subclass that a user wrote, such as an enumeration of numbers, may have attributes too."""
    kind = type(item)
    is_factorisation = kind.__name__ == "SuperLU" and is_native(kind)
    return kind is object or is_factorisation or (issubclass(kind, INERT) and is_installed(kind))


def is_routine(item: Any) -> bool:
    """Cython's functions count."""
    return is_a(item, types.FunctionType | types.BuiltinFunctionType | types.MethodType) or (
        type(item).__name__ in ("cython_function_or_method", "fused_cython_function")
    )


def is_clock(item: Any) -> bool:
    if not is_routine(item):
        return False
    name = getattr(item, "__name__", "")
    return is_installed(item) and (name in NOW or bool(_CLOCKS.fullmatch(f"{package_of(item)}.{name}")))


def is_date(item: Any) -> bool:
    """A date or time, or the class of one."""
    return issubclass(item if is_a(item, type) else type(item), datetime.date)


def generator_of(method: Any) -> Any:
    """The random generator that it is a method of, if any."""
    if method is np.random.seed:  # unlike its neighbours, a plain function
        method = np.random.random
    owner = getattr(method, "__self__", None) if is_routine(method) else None
    return owner if is_a(owner, GENERATORS) else None


def is_native(kind: type) -> bool:
    """Whether an extension module defines it, so that it may have state outside its attributes."""
    return bool(kind.__flags__ & IMMUTABLE_TYPE) or inspect.isbuiltin(vars(kind).get("__new__"))


def is_foreign_array(item: Any) -> bool:
    """A pandas object, sparse matrix or tensor, whose attributes hold caches that change when it is only read."""
    kind = type(item)
    is_array = hasattr(kind, "__array__") or hasattr(kind, "toarray")
    return is_array and not is_a(item, np.ndarray) and is_installed(kind)


def has_plain_attributes(item: Any) -> bool:
    """Whether reading one of its attributes runs no code but that of a descriptor."""
    if is_a(item, types.ModuleType) or type(item) is types.SimpleNamespace:
        return True
    if is_a(item, type):
        return (
            not is_library(item)
            and inspect.getattr_static(type(item), "__getattribute__") is vars(type)["__getattribute__"]
        )
    own = [kind for kind in type(item).__mro__ if kind is not object]
    return (
        not is_library(type(item))
        and not is_foreign_array(item)
        and not any(is_native(kind) or "__getattribute__" in vars(kind) for kind in own)
    )


def peek(item: Any, path: Iterable[str | Key]) -> Any:
    """What lies at the end of the path, as far as that can be told without running code. Else MISSING."""
    for step in path:
        if isinstance(step, Key):
            if is_a(item, list | tuple) and isinstance(step.value, int) and -len(item) <= step.value < len(item):
                item = item[step.value]
            elif is_a(item, dict):
                item = dict.get(item, step.value, MISSING)
        elif is_a(found := inspect.getattr_static(item, step, MISSING), types.MemberDescriptorType):
            item = getattr(item, step, MISSING)
        else:
            item = found
    return item
