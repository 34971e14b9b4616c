"""Finds all the mutable state that a function could read.

The search starts from the variables in the function's bytecode. Where the code only follows a path, such as
`self.model.noise`, it watches that path. Any other use of a value is an escape, and watches all that the value holds.
"""

from __future__ import annotations

import builtins
import collections.abc
import contextlib
import contextvars
import functools
import gc
import importlib.util
import inspect
import io
import logging
import os
import random
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lingraph.core.guards import watches
from lingraph.core.guards.bytecode import Access, Key, accesses, attribute_names
from lingraph.core.guards.origins import is_installed, is_library, package_of
from lingraph.core.guards.watches import GENERATORS, MISSING, NUMBERS, Binding, Watch, own_attribute

#: Values that never change, and objects whose state no result depends on.
INERT = (
    *(*NUMBERS, str, bytes, range, types.NoneType, types.EllipsisType, np.dtype, np.ufunc, np.finfo, np.iinfo),
    *(re.Pattern, logging.Logger, logging.LoggerAdapter, type(threading.Lock()), type(threading.RLock())),
    *(types.CodeType, types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.GenericAlias, types.UnionType),
)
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
#: With these, code can read variables that its bytecode doesn't name.
REFLECTION = {"globals", "eval", "exec"}
#: What comes from these may differ at each call, though no state that can be watched has changed.
VOLATILE = re.compile(r"_?(time|datetime|random|secrets|uuid|posix)|numpy\.random.*")
FILE_READERS = re.compile(r"open|load.*|.*read.*|(gen)?from(file|txt|regex)|memmap|.*Path")
IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class statement sets

W = TypeVar("W", bound=Watch)


class Route(NamedTuple):
    """How the search came to an object."""

    #: An expression for it, such as `self.model.noise`.
    label: str
    #: The file and line of the user's code that starts the route.
    site: str = ""
    #: If it lies under an attribute that only an escape led to, that attribute's name.
    attribute: str | None = None
    #: Whether it is private to an installed package, which may keep caches there.
    is_private: bool = False
    #: Whether it is the dict of an object's attributes.
    is_namespace: bool = False

    def entry(self, key: Hashable) -> Route:
        return self.to(str(key) if self.is_namespace else Key(key))

    def to(self, step: str | Key) -> Route:
        return self._replace(label=self.label + (f"[{step.value!r}]" if isinstance(step, Key) else f".{step}"))


class Search:
    """The results are in its attributes. Without `contents`, only the address of an array is watched."""

    def __init__(self, function: Any, arguments: Mapping[int | str, Any], contents: bool = True) -> None:
        """`arguments` are those that the function gets as they are, by position or name."""
        self.watches: dict[Hashable, tuple[Watch, Route]] = {}
        #: Counters and logs that the code adds to, and generators that it draws from.
        self.write_only: dict[Hashable, tuple[Watch, Route]] = {}
        #: Whatever a clock or fresh entropy comes from.
        self.volatile: list[Route] = []
        self.may_read_files = False
        #: The objects that it met, by id. Holding it keeps the ids of temporaries apart.
        self.objects: dict[int, Any] = {}
        self._opaque: list[tuple[Any, Route]] = []
        self._contents, self._names, self._seen = contents, set[str](), set[Hashable]()
        # A queue in the place of recursion, so that no structure is too deep.
        self._pending: collections.deque[Callable[[], None]] = collections.deque()
        self._call(function, arguments, Route(getattr(function, "__name__", "self")))
        while self._pending:
            self._pending.popleft()()

    def opaque(self) -> Iterator[tuple[Any, Route]]:
        """The objects whose state can't be watched, unless they lie in an attribute that no code names."""
        for item, route in self._opaque:
            if not route.is_private and (route.attribute is None or route.attribute in self._names):
                yield item, route

    def _watch(self, watch: W, route: Route) -> W:
        self.watches.setdefault(watch.place, (watch, route))
        return watch

    def _is_new(self, item: Any, route: Route, *details: Hashable) -> bool:
        self.objects[id(item)] = item
        key = id(item), route.attribute is None, route.is_private, details
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    # Code

    def _call(self, function: Any, arguments: Mapping[int | str, Any], route: Route) -> None:
        """A call of `function` in which these arguments are known."""
        if generator := _generator_of(function):
            self._draw(generator, route)
        elif isinstance(function, types.MethodType):
            self._call(function.__func__, _prepended([function.__self__], arguments), route)
        elif type(function) is functools.partial:
            self._watch(watches.Keys(function.keywords), route.to("keywords"))
            for name in function.keywords:
                self._watch(Binding(function.keywords, name, dict.get), route.to("keywords").to(Key(name)))
            self._call(function.func, dict[Any, Any](function.keywords) | _prepended(function.args, arguments), route)
        elif isinstance(function, types.FunctionType) and not is_library(function):
            self.objects |= {id(value): value for value in arguments.values()}
            if self._is_new(function, route, "call", *((key, id(value)) for key, value in arguments.items())):
                self._pending.append(lambda: self._read_code(function, arguments, route))
        elif isinstance(method := inspect.getattr_static(type(function), "__call__", None), types.FunctionType) and (
            not is_library(method)
        ):
            self._follow(function, ("__call__",), route, arguments)
        else:
            self._escape(function, route)
            for value in arguments.values():
                self._escape(value, route._replace(label="an argument"))

    def _read_code(self, function: types.FunctionType, arguments: Mapping[int | str, Any], outer: Route) -> None:
        code, installed = function.__code__, is_installed(function)
        self._names |= attribute_names(code)
        self._watch(Binding(function, "__code__", getattr), outer)
        if function.__defaults__:
            self._watch(Binding(function, "__defaults__", getattr), outer)
            self._escape(function.__defaults__, outer.to("__defaults__"))
        for name in ("__kwdefaults__", "__dict__"):
            if getattr(function, name):
                self._escape(self._watch(Binding(function, name, getattr), outer).value, outer.to(name))
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        positions = dict[int | str, str](enumerate(names[: code.co_argcount]))
        known = {str(positions.get(key, key)): value for key, value in arguments.items()}
        for name, value in known.items():
            # super() and locals() use parameters without loading them, and *args hides their names.
            if name not in names or {"super", "locals", "vars"} & {*code.co_names}:
                self._escape(value, outer._replace(label=name))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for access in accesses(code):
            site = outer.site if installed else f"{os.path.basename(code.co_filename)}, line {access.line}"
            route = outer._replace(label=access.name, site=site)
            if access.scope == "local" and access.name in known:
                self._follow(known[access.name], access.path, route, is_write=access.kind == "write")
            elif access.scope == "local" and access.name in cells:
                self._variable(watches.Cell(cells[access.name]), access, route)
            elif access.scope == "module":
                name = importlib.util.resolve_name(access.name, function.__globals__.get("__package__") or "__main__")
                self._variable(Binding(sys.modules, name, dict.get), access, route._replace(is_private=installed))
            elif access.scope == "global":
                variable = Binding(function.__globals__, access.name, dict.get)
                self._variable(variable, access, route._replace(is_private=installed))
                if variable.value is MISSING:
                    self.may_read_files |= access.name == "open"
                    if access.name in REFLECTION and not installed:
                        self._opaque.append((getattr(builtins, access.name), route))

    def _variable(self, variable: Binding, access: Access, route: Route) -> None:
        value = variable.value
        if access.kind == "tally" and type(value) in (int, float, list, dict):
            for watch in _tally_watches(variable):
                self.write_only.setdefault(watch.place, (watch, route))
            return
        self._watch(variable, route)
        if access.path or access.kind != "write":
            self._follow(value, access.path, route, is_write=access.kind == "write")

    # Paths

    def _follow(
        self,
        item: Any,
        path: Sequence[str | Key],
        route: Route,
        arguments: Mapping[int | str, Any] | None = None,
        is_write: bool = False,
    ) -> None:
        """Watches each link of the path. What is at its end escapes, unless it is only overwritten."""
        for at, step in enumerate(path):
            if isinstance(step, Key) and type(item) is dict:
                item = self._watch(Binding(item, step.value, dict.get), route.to(step)).value
            elif isinstance(item, GENERATORS) and isinstance(step, str) and _is_draw(item, step):
                self._draw(item, route)
                return
            elif isinstance(step, Key) or not _has_plain_attributes(item):
                break
            else:
                found, is_in_class = self._attribute(item, step, route.to(step))
                if found is MISSING and not is_write and not isinstance(item, types.ModuleType):
                    break  # a metaclass or __getattr__ may supply it
                if is_in_class and hasattr(type(found), "__get__"):
                    is_last = at == len(path) - 1 or not isinstance(found, types.FunctionType)
                    if is_last and self._descriptor(item, found, route.to(step), arguments or {}):
                        return
                    break
                item = found
            route = route.to(step)
        else:
            if is_write:
                return
        self._escape(item, route)
        for value in (arguments or {}).values():
            self._escape(value, route._replace(label="an argument"))

    def _attribute(self, item: Any, name: str, route: Route) -> tuple[Any, bool]:
        """Watches each namespace in which Python looks for it. Gives what is there, and whether a class holds it."""
        if isinstance(item, types.ModuleType):
            if name not in vars(item):
                getattr(item, name, None)  # some packages import their parts on demand
            return self._watch(Binding(vars(item), name, dict.get), route).value, False
        classes = [kind for kind in (item if isinstance(item, type) else type(item)).__mro__ if kind is not object]
        holder = next((kind for kind in classes if name in vars(kind)), None)
        shared = vars(holder)[name] if holder else MISSING
        if not isinstance(item, type):
            self.objects[id(item)] = item
            self._watch(Binding(item, "__class__", getattr), route)
            if isinstance(shared, types.MemberDescriptorType):
                return self._watch(Binding(item, name, getattr), route).value, False
            if not inspect.isdatadescriptor(shared) and hasattr(item, "__dict__"):
                own = self._watch(Binding(item, "__dict__", getattr), route).value
                if (found := self._watch(Binding(own, name, dict.get), route).value) is not MISSING:
                    return found, False
        for kind in classes[: classes.index(holder) + 1] if holder else classes:
            if not is_library(kind):
                self._watch(Binding(kind, name, own_attribute), route)
        return shared, True

    def _descriptor(self, item: Any, found: Any, route: Route, arguments: Mapping[int | str, Any]) -> bool:
        """Follows a method or property of `item`. False for any other descriptor."""
        kind, instance = (item, []) if isinstance(item, type) else (type(item), [item])
        receivers = {types.FunctionType: instance, property: instance, functools.cached_property: instance}
        receivers |= {staticmethod: [], classmethod: [kind]}
        if type(found) not in receivers:
            return False
        for function in [getattr(found, name) for name in WRAPPERS.get(type(found), ())] or [found]:
            if function is not None:
                self._call(function, _prepended(receivers[type(found)], arguments), route)
        return True

    def _draw(self, generator: Any, route: Route) -> None:
        if isinstance(generator, random.SystemRandom):
            self.volatile.append(route)
        else:
            self.write_only.setdefault((watch := watches.Stream(generator)).place, (watch, route))

    # Escapes

    def _escape(self, item: Any, route: Route) -> None:
        if not _is_inert(item) and self._is_new(item, route):
            self._pending.append(lambda: self._open(item, route))

    def _escape_each(self, items: Iterable[Any], route: Route) -> None:
        for position, item in enumerate(items):
            if type(item) not in NUMBERS:  # long lists of them are common
                self._escape(item, route.to(Key(position)))

    def _open(self, item: Any, route: Route) -> None:
        """Watches all that can be reached from `item`."""
        if type(item) in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self._escape(item.__repr__.__self__, route)
            return
        if item is sys.modules:  # it leads to every global of the process
            self._opaque.append((item, route))
            return
        if (callable(item) or isinstance(item, types.ModuleType)) and is_library(item):
            self._note_library(item, route)
        if isinstance(item, types.ModuleType | type):
            self._namespace(item, route)
        elif isinstance(item, types.FunctionType) and is_library(item):
            # It may be a wrapper around the user's function.
            self._escape_each((watches.Cell(cell).value for cell in item.__closure__ or ()), route)
        elif type(item) in (types.FunctionType, types.MethodType, functools.partial) or _generator_of(item):
            self._call(item, {}, route)
        elif type(item) in WRAPPERS:
            for name in WRAPPERS[type(item)]:
                self._escape(getattr(item, name), route)
        elif isinstance(item, random.SystemRandom):
            self.volatile.append(route)
        elif isinstance(item, GENERATORS):
            self._watch(watches.Stream(item), route)
        elif isinstance(item, weakref.ref | contextvars.ContextVar):
            read = item if isinstance(item, weakref.ref) else functools.partial(item.get, MISSING)
            self._escape(self._watch(Binding(read, None, lambda read, *_: read()), route).value, route)
        elif package_of(type(item)) in ("lingraph", "dace"):
            # Compiled functions matter only for the Python functions in them.
            for name in ("_function", "f", "_methodobj", "wrapped"):
                self._escape(getattr(item, "__dict__", {}).get(name), route)
        else:
            self._instance(item, route)

    def _note_library(self, item: Any, route: Route) -> None:
        """A library's code isn't read, so this knows what it takes from outside."""
        name = getattr(item, "__name__", type(item).__name__)
        module = name if isinstance(item, types.ModuleType) else getattr(item, "__module__", None) or ""
        if VOLATILE.fullmatch(module):
            self.volatile.append(route)
        self.may_read_files |= bool(FILE_READERS.fullmatch(name))
        if item is os.getenv:
            self._escape(os.environ, route._replace(label="os.environ"))

    def _namespace(self, item: type | types.ModuleType, route: Route) -> None:
        if is_installed(item):
            return
        self._watch(watches.Names(item), route)
        for name in watches.public_names(item):
            binding = (
                Binding(item, name, own_attribute) if isinstance(item, type) else Binding(vars(item), name, dict.get)
            )
            self._member(item, binding, route)
        if isinstance(item, type):
            self._escape_each((*item.__bases__, type(item)), route)

    def _member(self, owner: Any, binding: Binding, route: Route) -> None:
        """An attribute of something that has escaped."""
        name = str(binding.key)
        is_private = route.is_private or (name.startswith("_") and is_installed(owner))
        inner = route.to(name)._replace(attribute=route.attribute if name.startswith("__") else name)
        inner = inner._replace(is_private=is_private)
        self._escape(self._watch(binding, inner).value, inner)

    def _instance(self, item: Any, route: Route) -> None:
        kind = type(item)
        self.may_read_files |= isinstance(item, os.PathLike)
        if _is_foreign_array(item) or not all(base in TRANSPARENT or not _is_native(base) for base in kind.__mro__):
            self._foreign(item, route)
            if _is_foreign_array(item):
                return
        elif isinstance(item, np.ndarray) and item.dtype.hasobject:
            self._watch(watches.Reading(item, lambda array: (array.shape, array.tobytes())), route)
            self._escape_each(item.flat, route)
            self.objects |= {id(element): element for element in item.flat}
        elif isinstance(item, np.ndarray):
            self._watch(watches.Elements(item) if self._contents else watches.Reading(item, watches.address), route)
        elif isinstance(item, dict):
            self._watch(watches.Keys(item), route)
            for key in list(item):
                self._escape(key, route)
                self._escape(self._watch(Binding(item, key, dict.get), route.to(Key(key))).value, route.to(Key(key)))
            self._escape(getattr(item, "default_factory", None) if kind is collections.defaultdict else None, route)
        elif isinstance(item, list | set | collections.deque):
            self._escape_each(self._watch(watches.Items(item), route).items, route)
        elif isinstance(item, tuple | frozenset):
            self._escape_each(item, route)
        if not kind.__flags__ & IMMUTABLE_TYPE:
            self._watch(Binding(item, "__class__", getattr), route)
            self._escape(kind, route)
        if kind.__dictoffset__ or isinstance(item, threading.local):
            own = self._watch(Binding(item, "__dict__", getattr), route).value
            self._watch(watches.Keys(own), route._replace(is_namespace=True))
            for name in list(own):
                self._member(item, Binding(own, name, dict.get), route)
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._member(item, Binding(item, name, getattr), route)

    def _foreign(self, item: Any, route: Route) -> None:
        """State that an extension module keeps is known by its pickle."""
        if isinstance(item, types.MappingProxyType | collections.abc.MappingView):
            self._escape_each(gc.get_referents(item), route)
        elif isinstance(item, io.IOBase) and (item.closed or item.writable()):
            pass  # printing is no part of the result
        elif inspect.isroutine(item) or "__wrapped__" in getattr(item, "__dict__", ()):
            pass  # a compiled function, or a cache of one that its attributes hold
        elif not isinstance(item, Iterator) and (watch := watches.Reading(item, watches.pickled)).value is not None:
            self._watch(watch, route._replace(is_private=True))
        else:
            self._opaque.append((item, route))
            self.volatile.append(route)


def _prepended(first: Sequence[Any], arguments: Mapping[int | str, Any]) -> dict[int | str, Any]:
    moved = {key + len(first) if isinstance(key, int) else key: value for key, value in arguments.items()}
    return {**dict(enumerate(first)), **moved}


def _tally_watches(variable: Binding) -> list[Watch]:
    value = variable.value
    if isinstance(value, dict):
        return [Binding(value, key, dict.get) for key in value]
    return [watches.Items(value) if isinstance(value, list) else variable]


def _is_inert(item: Any) -> bool:
    """A subclass that a user wrote, such as an enumeration of numbers, may have attributes too."""
    return type(item) is object or (issubclass(type(item), INERT) and is_installed(type(item)))


def _generator_of(method: Any) -> Any:
    """The random generator that it is a method of, if any."""
    owner = getattr(method, "__self__", None) if inspect.isroutine(method) else None
    return owner if isinstance(owner, GENERATORS) else None


def _is_draw(generator: Any, name: str) -> bool:
    return "state" not in name and inspect.isroutine(getattr(generator, name, None))


def _is_native(kind: type) -> bool:
    """Whether an extension module defines it, so that it may have state outside its attributes."""
    return bool(kind.__flags__ & IMMUTABLE_TYPE) or inspect.isbuiltin(vars(kind).get("__new__"))


def _is_foreign_array(item: Any) -> bool:
    """A pandas frame, sparse matrix or tensor, whose attributes hold caches that change when it is only read."""
    kind = type(item)
    is_array = hasattr(kind, "__array__") or hasattr(kind, "toarray")
    return is_array and not isinstance(item, np.ndarray) and is_installed(kind)


def _has_plain_attributes(item: Any) -> bool:
    """Whether reading one of its attributes runs no code but that of a descriptor."""
    if isinstance(item, types.ModuleType):
        return True
    if isinstance(item, type):
        return not is_library(item) and type(item).__getattribute__ is type.__getattribute__
    if type(item) is types.SimpleNamespace:
        return True
    own = [kind for kind in type(item).__mro__ if kind is not object]
    return (
        not is_library(type(item))
        and not _is_foreign_array(item)
        and not any(_is_native(kind) or "__getattribute__" in vars(kind) for kind in own)
    )
