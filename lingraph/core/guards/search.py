"""Finds all the mutable state that a function could read.

The search starts from the variables in the function's bytecode. Where the code only follows a path, such as
`self.model.noise`, it watches that path. Any other use of a value is an escape.

An observed search reads a function only when it is told that its code is about to run. Any other reads them all.
"""

import builtins
import functools
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lingraph.core.guards import kinds, watches
from lingraph.core.guards.bytecode import Access, Key, Use, Vocabulary, accesses, vocabulary
from lingraph.core.guards.escapes import Escapes
from lingraph.core.guards.findings import Route
from lingraph.core.guards.instructions import inner_code
from lingraph.core.guards.kinds import is_a
from lingraph.core.guards.origins import is_installed_package, is_library, package_in
from lingraph.core.guards.tables import Table, columns_read, is_table
from lingraph.core.guards.watches import GENERATORS, MISSING, Binding, own_attribute

Arguments = Mapping[int | str, Any]

#: With these, code can read variables that its bytecode doesn't name.
UNWATCHABLE = {"globals", "eval", "exec", "__import__"}
NAMESPACES = types.ModuleType, types.FunctionType, type


class Search(Escapes):
    """The results are in its attributes. Without `contents`, only the address of an array is watched."""

    def __init__(self, function: Any, arguments: Arguments, contents: bool = True, is_observed: bool = False) -> None:
        """`arguments` are those that the function gets as they are, by position or name."""
        super().__init__(contents, is_observed)
        #: The code that has run, and the readings that wait for code to run, by the code's id.
        self._running: dict[int, types.CodeType] = {}
        self._waiting: dict[int, list[Callable[[], None]]] = {}
        self._call(function, arguments, Route(getattr(function, "__name__", "self")))
        self._settle()

    def expects(self, code: types.CodeType) -> bool:
        """Whether it has met a function with this code, or code that makes one."""
        return id(code) in self._waiting

    def release(self, code: types.CodeType) -> None:
        """This code is about to run, so the functions that have it are read next."""
        self._running[id(code)] = code
        self._pending += self._waiting.pop(id(code), ())

    def enter(self, code: types.CodeType, namespace: dict[str, Any], site: str) -> None:
        """This code, which is no library's, is about to run with these globals, for the user's line at `site`."""
        self.release(code)
        for inner in inner_code(code):
            self._waiting.setdefault(id(inner), [])
        self._settle()
        # The function itself may be out of reach, as when compiled code or a library holds it.
        self._learn(Vocabulary(frozenset([code.co_name])))
        self._read_code(code, namespace, {}, {}, Route(code.co_name, site))
        self._settle()

    def enter_library(self, code: types.CodeType) -> None:
        self._learn(Vocabulary(frozenset(x for x in (*code.co_names, *code.co_consts) if isinstance(x, str))))
        self._settle()

    def add_module(self, name: str, site: str) -> None:
        """The code has asked for this module by its name."""
        self._escape(self._watch(Binding(sys.modules, name, dict.get), Route(name, site)).value, Route(name, site))
        self._settle()

    def stop_observing(self) -> None:
        """Some code runs unseen, so any might."""
        self._is_observed = False
        self._learn(Vocabulary(reflects=True))
        while self._waiting:
            self._pending += self._waiting.popitem()[1]
        self._settle()

    # Code

    def _call(self, function: Any, arguments: Arguments, route: Route) -> None:
        if generator := kinds.generator_of(function):
            self._draw(generator, function.__name__, route)
        elif type(function) is types.MethodType:
            self._call(function.__func__, _prepended([function.__self__], arguments), route)
        elif type(function) is functools.partial:
            for name in self._watch(watches.Keys(function.keywords), route.to("keywords")).items:
                self._watch(Binding(function.keywords, name, dict.get), route.to("keywords").to(Key(name)))
            self._call(function.func, dict[Any, Any](function.keywords) | _prepended(function.args, arguments), route)
        elif type(function) is types.FunctionType and not is_library(function):
            self.objects |= {id(value): value for value in arguments.values()}
            if self._is_new(function, route, "call", *((key, id(value)) for key, value in arguments.items())):
                is_due = not self._is_observed or id(function.__code__) in self._running
                queue = self._pending if is_due else self._waiting.setdefault(id(function.__code__), [])
                queue.append(lambda: self._read_function(function, arguments, route))
        elif is_a(method := inspect.getattr_static(type(function), "__call__", None), types.FunctionType) and (
            not is_library(method)
        ):
            self._follow(function, ("__call__",), route, arguments)
        else:
            self._escape(function, route)
            self._escape_arguments(arguments, route)

    def _escape_arguments(self, arguments: Arguments, route: Route) -> None:
        for value in arguments.values():
            self._escape(value, route._replace(label="an argument"))

    def _read_function(self, function: types.FunctionType, arguments: Arguments, outer: Route) -> None:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._watch(Binding(function, "__code__", getattr), outer)
        if function.__defaults__:
            defaults = self._watch(Binding(function, "__defaults__", getattr), outer).value
            for name, value in zip(names[: code.co_argcount][::-1], defaults[::-1], strict=False):
                self._escape(value, outer._replace(label=name, attribute=name if kinds.is_clock(value) else None))
        if function.__kwdefaults__:
            defaults = self._watch(Binding(function, "__kwdefaults__", getattr), outer).value
            self._escape(defaults, outer.to("__kwdefaults__"))
        positions = dict[int | str, str](enumerate(names[: code.co_argcount]))
        known = {str(positions.get(key, key)): value for key, value in arguments.items()}
        for name, value in known.items():
            # super() and locals() use parameters without loading them, and *args hides their names.
            if name not in names or {"super", "locals", "vars"} & {*code.co_names}:
                self._escape(value, outer._replace(label=name if name in names else "an argument"))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._read_code(code, function.__globals__, cells, known, outer)

    def _read_code(
        self,
        code: types.CodeType,
        namespace: dict[str, Any],
        cells: Mapping[str, types.CellType],
        known: Mapping[str, Any],
        outer: Route,
    ) -> None:
        installed = is_installed_package(package_in(namespace))
        self._learn_all(code)
        for access in accesses(code):
            site = outer.site if installed else f"{os.path.basename(code.co_filename)}, line {access.line}"
            route = Route(access.name, site, (access.code, access.offset), is_private=outer.is_private and installed)
            if not self._is_observed:  # this code may never run
                route = route._replace(attribute=outer.attribute)
            if access.scope == "local" and access.name in known:
                self._note_change(known[access.name], access)
                self._follow(known[access.name], access.path, route, use=access.use)
            elif access.scope == "local" and access.name in cells:
                self._variable(watches.Cell(cells[access.name]), access, route)
            elif access.scope == "module":
                name = importlib.util.resolve_name(access.name, namespace.get("__package__") or "__main__")
                self._variable(Binding(sys.modules, name, dict.get), access, route._replace(is_private=installed))
            elif access.scope == "global":
                variable = Binding(namespace, access.name, dict.get)
                self._variable(variable, access, route._replace(is_private=installed))
                if variable.value is MISSING and not installed:
                    if access.name in UNWATCHABLE:
                        self._opaque.append((getattr(builtins, access.name), route))
                    elif access.name == "input":
                        self.clocks.append(route)

    def _learn_all(self, code: types.CodeType) -> None:
        """Nested code too, unless the search will be told when that runs."""
        self._learn(vocabulary(code))
        for inner in () if self._is_observed else inner_code(code):
            self._learn_all(inner)

    def _variable(self, variable: Binding, access: Access, route: Route) -> None:
        self._note_change(variable.value, access)
        if not access.path and self._tally(variable, access.use, route):
            return
        value = self._watch(variable, route).value
        if access.path or access.use != "write":
            self._follow(value, access.path, route, use=access.use)

    def _note_change(self, root: Any, access: Access) -> None:
        if access.changes is not None:
            self.note_write(kinds.peek(root, access.changes))

    def _draw(self, generator: Any, method: str, route: Route) -> None:
        self._generator(generator, route)
        self.names.add(method)
        if method not in ("get_state", "getstate"):
            self.note_write(generator)
        if method == "seed" and route.start:
            code, offset = route.start
            line = next(line for start, end, line in code.co_lines() if start <= offset < end)
            self.seeds.add((code, line or 0, watches.Stream(generator).place))

    # Paths

    def _follow(
        self, item: Any, path: Sequence[str | Key], route: Route, arguments: Arguments | None = None, use: Use = "read"
    ) -> None:
        """Watches each link of the path. What is at its end escapes, unless it is only overwritten or added to."""
        for at, step in enumerate(path):
            is_last = at == len(path) - 1
            if self._ends_at(item, step, route):
                return
            if isinstance(step, Key) and type(item) is dict:
                binding = Binding(item, step.value, dict.get)
            elif isinstance(step, Key) or not kinds.has_plain_attributes(item):
                break
            else:
                binding, is_in_class = self._attribute(item, step, route.to(step))
                found = binding.value
                if found is MISSING and use != "write" and not is_a(item, types.ModuleType):
                    break  # a metaclass or __getattr__ may supply it
                if is_in_class and hasattr(type(found), "__get__"):
                    self._watch(binding, route.to(step))
                    is_called = is_last or type(found) is not types.FunctionType
                    if is_called and self._descriptor(item, found, route.to(step), arguments or {}):
                        return
                    break
            route = route.to(step)
            # An object's own count is a part of its state, where a variable's may be meant to count traces.
            is_state = type(binding.value) is int and isinstance(step, str) and not is_a(item, NAMESPACES)
            if is_last and not is_state and self._tally(binding, use, route):
                return
            item = self._watch(binding, route).value
        else:
            if use == "write":
                return
        self._escape(item, route)
        self._escape_arguments(arguments or {}, route)

    def _ends_at(self, item: Any, step: str | Key, route: Route) -> bool:
        """Deals with a step that reads only a known part of a library's object. False for any other."""
        if is_a(item, GENERATORS) and isinstance(step, str) and kinds.is_routine(getattr(item, step, None)):
            self._draw(item, step, route)
        elif step in kinds.NOW and kinds.is_date(item):
            self.clocks.append(route.to(step))
        elif is_table(item) and (positions := columns_read(item, step)) is not None:
            self._escape_each(self._watch(Table(item, positions), route).stored(), route)
        else:
            return False
        return True

    def _attribute(self, item: Any, name: str, route: Route) -> tuple[Binding, bool]:
        """Watches the namespaces that lack it. Gives its binding where it is, and whether that is in a class."""
        if is_a(item, types.ModuleType):
            if name not in vars(item):
                getattr(item, name, None)  # some packages import their parts on demand
            return Binding(vars(item), name, dict.get), False
        classes = (item if is_a(item, type) else type(item)).__mro__
        holder = next((kind for kind in classes if name in vars(kind)), object)
        shared = Binding(holder, name, own_attribute)
        if not is_a(item, type):
            self.objects[id(item)] = item
            self._watch(Binding(item, "__class__", getattr), route)
            if is_a(shared.value, types.MemberDescriptorType):
                return Binding(item, name, getattr), False
            if not hasattr(type(shared.value), "__set__") and hasattr(item, "__dict__"):
                own = Binding(self._watch(Binding(item, "__dict__", getattr), route).value, name, dict.get)
                if own.value is not MISSING:
                    return own, False
                self._watch(own, route)
        for kind in classes[: classes.index(holder)]:
            if not is_library(kind):
                self._watch(Binding(kind, name, own_attribute), route)
        return shared, True

    def _descriptor(self, item: Any, found: Any, route: Route, arguments: Arguments) -> bool:
        """Follows a method or property of `item`. False for any other descriptor."""
        kind, instance = (item, []) if is_a(item, type) else (type(item), [item])
        receivers = {types.FunctionType: instance, property: instance, functools.cached_property: instance}
        receivers |= {staticmethod: [], classmethod: [kind]}
        if type(found) not in receivers:
            return False
        for function in [getattr(found, name) for name in kinds.WRAPPERS.get(type(found), ())] or [found]:
            if function is not None:
                self._call(function, _prepended(receivers[type(found)], arguments), route)
        return True


def _prepended(first: Sequence[Any], arguments: Arguments) -> dict[int | str, Any]:
    moved = {key + len(first) if isinstance(key, int) else key: value for key, value in arguments.items()}
    return {**dict(enumerate(first)), **moved}
