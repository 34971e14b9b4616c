"""The part of the search that opens a value which has escaped: the code does more with it than follow a path.

Its items are all watched. An attribute is watched once code names it, or could read it without naming it.
"""

import abc
import collections.abc
import contextlib
import contextvars
import functools
import gc
import io
import logging
import os
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lingraph.core.guards import files, kinds, watches
from lingraph.core.guards.bytecode import Key, Use, Vocabulary
from lingraph.core.guards.findings import Findings, Route
from lingraph.core.guards.kinds import is_a
from lingraph.core.guards.origins import is_installed, is_library, package_of
from lingraph.core.guards.tables import Table, is_table
from lingraph.core.guards.watches import GENERATORS, NUMBERS, Binding, own_attribute

#: The standard library's modules that have clocks and entropy in them.
VOLATILE = re.compile(r"_?(time|datetime|secrets|uuid|posix)")
#: Where lingraph's and DaCe's compiled functions keep the Python function.
WRAPPED = "_function", "__wrapped__", "f", "_methodobj", "wrapped"


class Escapes(Findings, abc.ABC):
    def __init__(self, contents: bool, is_observed: bool) -> None:
        super().__init__()
        self._contents = contents
        #: Whether it is told of all the code that runs, and whether that code could read any attribute.
        self._is_observed, self._reflects = is_observed, not is_observed
        self._tallies: dict[str, Use] = {}
        #: The attributes that no code has named so far, by name.
        self._unnamed: dict[str, list[Callable[[], None]]] = {}
        self._routes: dict[int, Route] = {}

    @abc.abstractmethod
    def _call(self, function: Any, arguments: Mapping[int | str, Any], route: Route) -> None:
        """A call of `function` in which these arguments are known."""

    def attribute_names(self) -> frozenset[str] | None:
        """The attributes that the code could have used, or None if it could have used any."""
        return None if self._reflects else frozenset(self.names | self._tallies.keys())

    def expose(self, item: Any) -> None:
        """A library's code, which got `item`, could read any of its attributes."""
        if (route := self._routes.get(id(item))) is not None:
            self._escape(item, route._replace(is_exposed=True))
            self._settle()

    def _learn(self, words: Vocabulary) -> None:
        """Watches the attributes that this code could be the first to use."""
        news = {*self._unnamed} if words.reflects and not self._reflects else words.names - self.names
        self._reflects |= words.reflects
        self.names |= words.names
        self.stores |= words.stores
        self.loose_changes |= words.loose_changes
        self._tallies |= words.tallies
        for name in (*news, *words.tallies):
            self._pending += self._unnamed.pop(name, ())

    def _escape(self, item: Any, route: Route) -> None:
        if kinds.is_clock(item):
            self.clocks.append(route)
        elif not kinds.is_inert(item) and self._is_new(item, route):
            self._routes.setdefault(id(item), route)
            self._pending.append(lambda: self._open(item, route))

    def _escape_each(self, items: Iterable[Any], route: Route) -> None:
        for position, item in enumerate(items):
            if type(item) in kinds.STAND_INS:
                self.objects[id(item)] = item
            elif type(item) not in NUMBERS and type(item) is not str:  # long lists of them are common
                self._escape(item, route.to(Key(position)))

    def _open(self, item: Any, route: Route) -> None:
        kind = type(item)
        if kind in weakref.ProxyTypes:
            with contextlib.suppress(ReferenceError):
                self._escape(item.__repr__.__self__, route)
            return
        if item is sys.modules:  # it leads to every global of the process
            self._opaque.append((item, route))
            return
        if kinds.is_routine(item) or is_a(item, types.ModuleType | type):
            self._note_hidden_reads(item, route)
        if is_a(item, types.ModuleType | type):
            self._namespace(item, route)
        elif kind is types.FunctionType and is_library(item):
            # It may be a wrapper around the user's function.
            self._escape_each([watches.Cell(cell).value for cell in item.__closure__ or ()], route)
        elif kind in (types.FunctionType, types.MethodType, functools.partial) or kinds.generator_of(item):
            self._call(item, {}, route)
            owner = item.__func__ if kind is types.MethodType else item
            if type(owner) in (types.FunctionType, functools.partial) and not is_library(getattr(owner, "func", owner)):
                self._attributes(owner, route)
        elif kind in kinds.WRAPPERS:
            for name in kinds.WRAPPERS[kind]:
                self._escape(getattr(item, name), route)
        elif is_a(item, GENERATORS):
            self._generator(item, route)
        elif is_a(item, weakref.ref):
            # A WeakMethod makes a new method at each call, so this asks the plain references in it.
            self._escape(self._watch(Binding(item, None, watches.referent), route).value, route)
            self._escape(getattr(item, "_func_ref", None), route)
        elif kind is contextvars.ContextVar:
            self._escape(self._watch(Binding(item, None, watches.context_value), route).value, route)
        elif is_a(item, logging.Logger | logging.LoggerAdapter) and is_installed(kind):
            self._watch(watches.Reading(item, _levels), route._replace(is_private=True))
        elif kind is kinds.CACHED_FUNCTION:
            self._escape_each(self._watch(watches.Cache(item), route).entries, route._replace(label=f"{route.label}()"))
            self._attributes(item, route)
        elif kind is np.lib.npyio.NpzFile and item.zip and item.zip.filename:
            self._watch(watches.Reading(item.zip.filename, files.stamp), route)
        elif package_of(kind) in ("lingraph", "dace"):
            self._compiled_function(item, route)
        else:
            self._instance(item, route)

    def _note_hidden_reads(self, item: Any, route: Route) -> None:
        """What a function, class or module whose code the search doesn't read may take from outside."""
        if not is_library(item):
            if kinds.is_routine(item) and not is_a(item, types.FunctionType | types.MethodType):
                self._learn(Vocabulary(reflects=True))
            return
        name = getattr(item, "__name__", "")
        if VOLATILE.fullmatch(package_of(item)):
            self.volatile.append(route)
        self.may_read_files |= name in files.READERS
        if name in ("getattr", "vars", "attrgetter", "methodcaller", "dumps", "dump") and route.label != name:
            self._learn(Vocabulary(frozenset([name]), reflects=True))  # under another name
        if item is os.getenv:
            self._escape(os.environ, route._replace(label="os.environ"))

    def _compiled_function(self, item: Any, route: Route) -> None:
        """It matters for the Python function in it, and for the attributes that the user has given it."""
        own = watches.raw_attribute(item, "__dict__", {})
        for name in WRAPPED:
            self._escape(own.get(name), route)
        if "_rules" in own:  # the user's derivatives, which can be replaced
            self._escape(self._watch(Binding(own, "_rules", dict.get), route).value, route)
        if "__wrapped__" in own or "_function" in own:
            self._attributes(item, route, only_public=True)

    def _namespace(self, item: Any, route: Route) -> None:
        if is_library(item) or (is_installed(item) and not self._is_observed):
            return
        is_class = is_a(item, type)
        for name in self._watch(watches.Names(item), route).names:
            self._member(item, (item, name, own_attribute) if is_class else (vars(item), name, dict.get), route)
        if is_class:
            self._escape_each((*item.__bases__, type(item)), route)

    def _member(self, owner: Any, place: tuple[Any, Any, Callable[..., Any]], route: Route) -> None:
        """An attribute of something that has escaped. `place` makes its binding."""
        name = str(place[1])
        is_special, is_theirs = name.startswith("__"), is_installed(owner)
        inner = route.to(name)._replace(
            attribute=route.attribute if is_special else name,
            is_private=route.is_private or (name.startswith("_") and is_theirs),
        )
        # A library's compiled code reads the attributes of its objects unseen, as Python does special methods.
        is_read = is_special or name in self.names or is_library(owner)
        if not is_read and (self._reflects or route.is_exposed):
            # Reflection seldom picks an installed package's function, and one that it does pick is seen to run.
            is_read = not (is_theirs and is_a(owner, type | types.ModuleType) and callable(Binding(*place).value))
        if is_read or (name in self._tallies and not self._tally(Binding(*place), self._tallies[name], inner)):
            self._escape(self._watch(Binding(*place), inner).value, inner)
        else:
            self._unnamed.setdefault(name, []).append(lambda: self._member(owner, place, route))

    def _instance(self, item: Any, route: Route) -> None:
        kind = type(item)
        if is_table(item):
            self._escape_each(self._watch(Table(item), route).stored(), route)
            self._escape(item.attrs, route.to("attrs"))
            if is_library(kind):
                return
        elif kinds.is_foreign_array(item):
            self._foreign(item, route)
            return
        elif not is_a(item, tuple) and any(x not in kinds.TRANSPARENT and kinds.is_native(x) for x in kind.__mro__):
            self._foreign(item, route)
        else:
            self._items(item, route)
        if not kind.__flags__ & kinds.IMMUTABLE_TYPE:
            self._watch(Binding(item, "__class__", getattr), route)
            self._escape(kind, route)
        if kind.__dictoffset__ or is_a(item, threading.local):
            self._attributes(item, route, only_public=is_table(item))
        for base in kind.__mro__:
            for name, member in list(vars(base).items()) if "__slots__" in vars(base) else ():
                if is_a(member, types.MemberDescriptorType):
                    self._member(item, (item, name, getattr), route)

    def _items(self, item: Any, route: Route) -> None:
        if is_a(item, np.ndarray) and item.dtype.hasobject:
            self._watch(watches.Reading(item, lambda array: (array.shape, array.tobytes())), route)
            self._escape_each(item.flat, route)
            self.objects |= {id(element): element for element in item.flat}
        elif is_a(item, np.ndarray):
            self._watch(watches.Elements(item) if self._contents else watches.Reading(item, watches.address), route)
        elif is_a(item, dict):
            for key in self._watch(watches.Keys(item), route).items:
                self._escape(key, route)
                self._escape(self._watch(Binding(item, key, dict.get), route.to(Key(key))).value, route.to(Key(key)))
            self._escape(item.default_factory if is_a(item, collections.defaultdict) else None, route)
        elif is_a(item, list | set | collections.deque):
            self._escape_each(self._watch(watches.Items(item), route).items, route)
        elif is_a(item, tuple | frozenset):
            self._escape_each(item, route)

    def _attributes(self, item: Any, route: Route, only_public: bool = False) -> None:
        read = watches.raw_attribute if kinds.is_routine(type(item).__getattribute__) else getattr
        own = self._watch(Binding(item, "__dict__", read), route).value
        if is_a(own, dict):
            for name in self._watch(watches.Keys(own), route._replace(is_namespace=True)).items:
                if not (only_public and name.startswith("_")) and name not in functools.WRAPPER_ASSIGNMENTS:
                    self._member(item, (own, name, dict.get), route)

    def _foreign(self, item: Any, route: Route) -> None:
        """State that an extension module keeps is known by its pickle."""
        if is_a(item, types.MappingProxyType | collections.abc.MappingView):
            self._escape_each(gc.get_referents(item), route)
        elif is_a(item, io.IOBase) and (item.closed or not item.readable() or item in (sys.stdout, sys.stderr)):
            pass  # printing is no part of the result
        elif kinds.is_routine(item) or _is_descriptor(item) or "__wrapped__" in getattr(item, "__dict__", ()):
            pass  # a compiled function, or a wrapper of one that its attributes hold
        elif not is_a(item, Iterator) and (watch := watches.Reading(item, watches.pickled)).value is not None:
            self._watch(watch, route._replace(is_private=True))
        else:
            self._opaque.append((item, route))
            self.volatile.append(route)


def _levels(log: Any) -> tuple[int, ...]:
    """All of a logger that code branches on. Its handlers change whenever it logs."""
    log = getattr(log, "logger", log)
    return log.level, log.getEffectiveLevel(), log.disabled, log.manager.disable


def _is_descriptor(item: Any) -> bool:
    return hasattr(type(item), "__get__") and not hasattr(type(item), "__set__")
