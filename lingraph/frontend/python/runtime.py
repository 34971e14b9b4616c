"""What converted code calls. On plain values, each of these does what Python would."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.kinds import is_a
from lingraph.core.guards.origins import is_installed, is_library, original_of, package_of
from lingraph.core.values import BOOL, Value
from lingraph.frontend import naming, scope
from lingraph.frontend.cells import known_shadow
from lingraph.frontend.numpy.constructors import concatenated
from lingraph.frontend.python import sequences
from lingraph.frontend.python.branches import both, branch, either, negation, truth
from lingraph.frontend.python.convert import convert
from lingraph.frontend.python.lists import addend, assigned, entries
from lingraph.frontend.python.loops import collect, finds, kept, loop
from lingraph.frontend.python.merge import Maybe, is_array, is_same
from lingraph.frontend.python.messages import NAMES, percent, shown
from lingraph.frontend.python.overloads import overload_for
from lingraph.frontend.python.reach import EVERY_NAME, has_outdated, is_outdated, may_be_traced, reachable
from lingraph.frontend.python.sequences import ENDLESS, item_of
from lingraph.frontend.python.source import RUNTIME
from lingraph.frontend.tracer import Tracer, holds_a_tracer, in_place, is_traced, keep, load, peek, with_plain_sizes

__all__ = [
    "ENDLESS",
    "TracingError",
    "addend",
    "assigned",
    "both",
    "branch",
    "collect",
    "either",
    "entries",
    "finds",
    "keep",
    "kept",
    "load",
    "loop",
    "negation",
    "peek",
    "percent",
    "shown",
    "truth",
    "with_plain_sizes",
]

#: Each code object that was met, with its conversion, by id. Equal code from another function won't do for the guards.
_conversions: dict[int, tuple[types.CodeType, types.CodeType | None]] = {}
#: The packages that compute with the arrays in whatever they are given.
_NUMERICAL = {"numpy", "scipy", "pandas", "_pickle"}
_HIGHER_ORDER = map, functools.reduce, itertools.starmap


# Calls


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function of the user's, converted."""
    if package_of(function) in _NUMERICAL:
        return load(bind(function, *args, **kwargs)())
    return load(functools.partial(converted(function), *map(peek, args), **kwargs)())


def bind(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Gives what takes no arguments, and makes this call."""
    if not callable(function):
        return function
    if not scope.is_tracing():
        return functools.partial(function, *args, **kwargs)
    if function is len and len(args) == 1 and (partial := scope.current().trace.partial_lists.get(id(args[0]))):
        return partial.length
    args, kwargs = tuple(map(load, args)), {name: load(x) for name, x in kwargs.items()}
    given = (*args, *kwargs.values())
    if type(function) is functools.partial:
        return bind(function.func, *function.args, *args, **(function.keywords | kwargs))
    if overload := overload_for(function, given):
        function = overload
    elif any(function is x for x in _HIGHER_ORDER) and args:
        args = functools.partial(_applied, args[0]), *args[1:]
    elif function is copy.deepcopy and len(given) == 1 and has_outdated():
        args += ({id(x): copy.copy(load(x)) for x in reachable(given, EVERY_NAME) if is_outdated(x)},)
    elif not is_library(function):
        function = converted(function) if _is_worth_converting(function, given) else function
    elif package_of(function) in _NUMERICAL:
        if has_outdated() and any(map(is_outdated, reachable(given, EVERY_NAME))):
            raise scope.refusal(f"{naming.public_name(function)} can't take a container with a traced array in it")
        args, kwargs = with_plain_sizes(args), {name: with_plain_sizes(x) for name, x in kwargs.items()}
    return functools.partial(function, *args, **kwargs)


def _applied(function: Any, /, *args: Any) -> Any:
    return load(bind(function, *args)())


def bind_walk(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `bind`, for what a loop goes over."""
    walk = sequences.bind_walk(function, *map(load, args), **kwargs) if scope.is_tracing() else None
    return (lambda: walk) if walk else bind(function, *args, **kwargs)


def _is_worth_converting(function: Any, given: tuple[Any, ...]) -> bool:
    """Work on plain values is many times faster as it is written."""
    if may_be_traced([*given, function]):
        return True
    own, names = scope.current(), getattr(getattr(function, "__code__", None), "co_names", ())
    may_show = (own.is_conditional or own.is_repeated) and not NAMES.isdisjoint(names)
    return not is_installed(function) and (own.trace.has_places or may_show or "random" in names)


def converted(function: Any) -> Any:
    """The function, method, class or callable object with its Python code converted, where there is source for it."""
    kind = type(function)
    if kind is types.FunctionType:
        return _converted_function(function)
    if kind is types.MethodType:
        return types.MethodType(converted(function.__func__), function.__self__)
    if kind is functools.partial:
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if is_a(function, type) and kind.__call__ is type.__call__ and is_a(function.__init__, types.FunctionType):
        return functools.partial(_constructed, function)
    return _method(function, "__call__") or function


def _converted_function(function: types.FunctionType) -> types.FunctionType:
    code = function.__code__
    if original_of(code) or is_library(function):
        return function
    if id(code) not in _conversions:
        _conversions[id(code)] = code, convert(code, function.__globals__)
    if (new := _conversions[id(code)][1]) is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = types.CellType(sys.modules[__name__])
    closure = tuple(cells[name] for name in new.co_freevars)
    made = types.FunctionType(new, function.__globals__, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
    return made


def _constructed(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = kind.__new__(kind, *args, **kwargs)
    if isinstance(made, kind):
        converted(made.__init__)(*args, **kwargs)
    return made


def _method(item: Any, name: str) -> Any:
    """The special method, converted and bound, if it is written in Python and is no library's."""
    found = inspect.getattr_static(type(item), name, None)
    return (
        converted(types.MethodType(found, item)) if is_a(found, types.FunctionType) and not is_library(found) else None
    )


# Attributes and items


def _fresh(item: Any) -> Any:
    return peek(item) if isinstance(item, np.ndarray) else item


def owner(item: Any) -> Any:
    """What has the attributes of `item`."""
    if type(item := peek(item)) is list and scope.is_tracing() and id(item) in scope.current().trace.partial_lists:
        return _Appendable(item)
    return item if is_library(item) and type(item) is not types.SimpleNamespace else _Attributes(item)


class _Appendable:
    def __init__(self, items: list[Any]) -> None:
        self._items, self.append, self.extend = items, items.append, items.extend

    def __getattr__(self, name: str) -> Any:
        return getattr(load(self._items), name)


class _Attributes:
    """Converts properties, and gives traced arrays in the place of outdated ones."""

    def __init__(self, item: Any) -> None:
        object.__setattr__(self, "item", item)

    def __getattribute__(self, name: str) -> Any:
        item = object.__getattribute__(self, "item")
        found = _property(item, name)
        return _fresh(bind(found.fget, item)() if found and found.fget else getattr(item, name))

    def __setattr__(self, name: str, value: Any) -> None:
        item = object.__getattribute__(self, "item")
        found = _property(item, name)
        bind(found.fset, item, value)() if found and found.fset else setattr(item, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "item"), name)


def _property(item: Any, name: str) -> property | None:
    kind: Any = type(item)
    is_plain = kind.__getattribute__ is object.__getattribute__ and kind.__setattr__ is object.__setattr__
    found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return found if is_plain and type(found) is property and not hasattr(kind, "__getattr__") else None


def indexed(item: Any) -> Any:
    """What has the items of `item`."""
    item = peek(item)
    is_ours = isinstance(item, np.ndarray | list | tuple | range | dict) or item is np.r_ or item is np.c_
    return _Items(item) if scope.is_tracing() and (is_ours or not is_library(item)) else item


class _Items:
    """Lets a traced integer index, and a traced value be written to, what Python and NumPy hold."""

    def __init__(self, item: Any) -> None:
        self._item = item

    def __getitem__(self, key: Any) -> Any:
        item = self._item
        if (item is np.r_ or item is np.c_) and holds_a_tracer(key):
            return concatenated(item, key)
        if type(item) in (np.ndarray, list, tuple, range):
            return _fresh(item_of(item, key))
        return _fresh((_method(item, "__getitem__") or functools.partial(operator.getitem, item))(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if (partial := scope.current().trace.partial_lists.get(id(self._item))) and not partial.is_ordinary():
            partial.store(key, value)
            return
        item = load(self._item)
        if type(item) is list and isinstance(key, Tracer) and key.plain() is None and not key.blame():
            raise scope.refusal("a traced integer can't choose which item of a list is set; make the list an array")
        if type(item) is np.ndarray and not item.dtype.hasobject:
            is_shared = bool((shadow := known_shadow(item)) and shadow.aliases)
            item = in_place(item) if is_shared or holds_a_tracer(value) or is_traced(key) else item
        (_method(item, "__setitem__") or functools.partial(operator.setitem, item))(key, value)

    def __delitem__(self, key: Any) -> None:
        del load(self._item)[key]


# Operators and statements


def identical(a: Any, b: Any) -> Any:
    """`a is b`."""
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Maybe) and one.absent is None and other is None:
            scope.current().trace.doubtful_reads += 1
            return negation(one.flag)
    if any(isinstance(x, Maybe) and x.absent is not None for x in (a, b)):
        return identical(*(x.resolve() if isinstance(x, Maybe) and x.absent is not None else x for x in (a, b)))
    a, b = peek(a), peek(b)
    if a is b or a is None or b is None or not scope.is_tracing():
        return a is b
    if any(isinstance(x, Tracer) and x.plain() is not None for x in (a, b)):
        return with_plain_sizes(a) is with_plain_sizes(b)
    for one, other in ((a, b), (b, a)):
        if isinstance(one, Tracer) and one.weak and one.dtype == BOOL and isinstance(other, bool):
            return truth(one) if other else negation(truth(one))
    if all(isinstance(x, Tracer) and isinstance(x.cell.content, Value) and not x.cell.content.step for x in (a, b)):
        scope.current().trace.compares_arguments = True
    is_copy = any(watch.owner is a or watch.owner is b for watch, _ in scope.current().trace.seals)
    if is_copy or (is_array(a) and is_array(b) and in_place(a).cell in in_place(b).cell.aliases):
        raise scope.refusal("whether these are the same object depends on data; compare a flag or an index instead")
    return is_array(a) and is_same(a, b)


def compared_shapes(a: Any, b: Any, is_equal: bool) -> Any:
    """`a == b` or `a != b`. Python would ask at once whether each pair of sizes is equal."""
    if type(a) is type(b) is tuple and len(a) == len(b) and holds_a_tracer((a, b)):
        found = truth(functools.reduce(operator.and_, map(operator.eq, a, b)))
        return found if is_equal else negation(found)
    return a == b if is_equal else a != b


def contains(item: Any, container: Any) -> Any:
    """`item in container`."""
    if isinstance(container, Tracer) or (isinstance(item, Tracer) and isinstance(container, np.ndarray)):
        return truth((item == container).any())
    is_number = isinstance(item, Tracer) and not item.shape
    if is_number and type(container) in (tuple, list, set, frozenset) and not item.blame():
        return truth(functools.reduce(operator.or_, (item == x for x in container if x is not None), False))
    return item in container


@contextlib.contextmanager
def trying(caught: Callable[[], Any]) -> Iterator[None]:
    """The body of a `try` whose handlers take the exceptions that `caught` gives."""
    handlers = scope.current().trace.handlers if scope.is_tracing() else []
    handlers.append((scope.user_line(), caught))
    try:
        yield
    finally:
        handlers.pop()
