"""What a traced function gives and changes, and how each call makes those changes to its own arguments."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.bounds import upper_bound
from lingraph.core.guards.findings import Findings
from lingraph.core.guards.watches import MISSING
from lingraph.core.layout import Layout
from lingraph.core.sizes import is_fixed
from lingraph.core.structure import Assume
from lingraph.core.values import INDEX, Function, Value
from lingraph.frontend import scope
from lingraph.frontend.call import Call
from lingraph.frontend.callbacks import call_later
from lingraph.frontend.cells import Cell
from lingraph.frontend.checks import exception_for, token
from lingraph.frontend.fitting import padded
from lingraph.frontend.python.lists import Listed, PartialList, is_plain
from lingraph.frontend.python.merge import is_array
from lingraph.frontend.python.messages import MARKER, NO_DIGITS
from lingraph.frontend.python.regions import Unchanged
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, load
from lingraph.frontend.trees import Atom, Path, Static, Tree, flatten, parts_of
from lingraph.library_nodes.elementwise import full
from lingraph.runtime.callbacks import hand_over, with_callbacks
from lingraph.runtime.cuda import device

CHANGING_SIZE = "is a size, and changes"
_IMMUTABLE = str, bytes, enum.Enum, np.dtype, type, slice, range, frozenset, types.NoneType, types.EllipsisType


class Grown(Exception):
    """The function has appended to the lists at these paths."""


class Effects(NamedTuple):
    """What a call does besides giving its results."""

    #: The leaves that the program writes in place, and those that it reads.
    in_place: tuple[int, ...]
    read: tuple[int, ...]
    #: The leaves that get a result of the program once that has succeeded, each with its position.
    copied: tuple[tuple[int, int], ...]
    #: The new parts of each container that changes, by its path.
    stores: Tree
    #: What stands at each leaf of the result and the stores:
    #: a result's position, a `leaf`'s, a `view` of either, the path of a `container`, a result that becomes a Python
    #: `number`, the `corner` of a result up to others, an array that a callback has `handed` over, or a `list` of rows.
    picks: tuple[tuple[str, Any], ...]
    raises: Mapping[str, BaseException]
    callbacks: tuple[Callable[..., None], ...]
    #: The objects that the function reaches by name, by id, and the arrays. None may be written through an argument.
    outside: Mapping[int, Any] = {}
    arrays: tuple[np.ndarray, ...] = ()

    @property
    def is_checked(self) -> bool:
        """Whether the call changes something, which must then not reach the function under two names."""
        return bool(self.in_place or self.copied or self.stores.keys)

    @property
    def description(self) -> str:
        if self.is_checked:
            return "changes an argument or an object"
        return "raises an exception for some data" if self.raises else ""

    def beside(self, search: Findings) -> Effects:
        arrays = tuple(x for x in search.objects.values() if isinstance(x, np.ndarray))
        held = dict(search.objects) if self.stores.keys else {}
        return self._replace(outside=held, arrays=arrays) if self.is_checked else self

    def raising(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, with its callbacks, and raising the user's own exceptions for its checks."""
        run = functools.partial(with_callbacks, self.callbacks, run) if self.callbacks else run
        return functools.partial(self._run, run) if self.raises else run

    def _run(self, run: Callable[..., Any], *args: Any) -> Any:
        try:
            return run(*args)
        except ValueError as failure:
            raise exception_for(failure, self.raises) from None

    def clash(self, leaves: Sequence[Any], containers: Mapping[Path, Any]) -> tuple[int | None, str] | None:
        """What is wrong with a call, after the leaf that it concerns. The trace took two names for two things."""
        written = [*self.in_place, *(leaf for leaf, _ in self.copied)]
        for i in written:
            array, others = leaves[i], (leaves[j] for j in {*self.read, *written} if j != i)
            if any(_share_memory(array, x) for x in (*others, *self.arrays)):
                return (
                    i,
                    "is written to, and shares memory with another array that is used. Pass a copy, or the whole array",
                )
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                return i, "is written to, but it is read-only"
        given = [*map(id, containers.values())]
        for path in self.stores.keys:
            if id(changed := containers[path]) in self.outside or given.count(id(changed)) > 1:  # type: ignore[index]
                return None, f"a {type(changed).__name__} that is changed reaches the function twice; pass a copy"
        return None

    def check(self, call: Call) -> None:
        if found := self.clash(call.leaves, call.containers):
            leaf, problem = found
            raise ValueError(problem if leaf is None else f"{[*call.leaf_names()][leaf].strip('_')} {problem}")


def _share_memory(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray and a.base is None and b.base is None:
        return a is b
    are_arrays = hasattr(a, "strides") and hasattr(b, "strides")
    return are_arrays and device.overlap(a, b) and device.overlap(a, b, np.shares_memory)


class Outcome:
    """Makes the `arguments` that the function is traced with, and afterwards finds what it has done to them."""

    def __init__(self, call: Call, parameters: Sequence[Value]) -> None:
        self._call, self._parameters, self._stand_ins = call, parameters, _stand_ins(call, parameters)
        self.arguments = call.tree.build(self._stand_ins)
        self._start = token([])
        scope.current().order = self._order = Cell(self._start)
        self._containers: dict[Path, Unchanged] = {}
        parts: dict[Path, Any] = {(): self.arguments}
        for path, tree in call.tree.walk():
            if isinstance(tree.kind, type):
                parts |= {(*path, key): part for key, part in (parts_of(parts[path]) or {}).items()}
                self._containers |= {path: Unchanged(parts[path])} if path in call.containers else {}
        for path in call.needs.logs & self._containers.keys():
            problem = f"{_label(path)} grows at each call, so it can only be appended to. Keep a window in an array"
            scope.current().trace.partial_lists[id(parts[path])] = PartialList(parts[path], problem, None)

    @property
    def copies(self) -> list[Any]:
        """The lists, dicts and objects among the `arguments`."""
        return [watch.owner for watch in self._containers.values()]

    def of(self, result: Any) -> tuple[tuple[Value, ...], Tree, Effects]:
        """The graph's results, the tree of the function's result, and the effects."""
        stores = {path: self._stored(path, watch) for path, watch in self._containers.items() if not watch.holds()}
        if grown := [path for path in stores if path not in self._call.needs.logs and self._has_grown(path)]:
            raise Grown(*grown)
        finals = dict(enumerate(x.cell.value for x in self._stand_ins))
        views = {leaf for leaf, *_ in self._call.views}
        written = [i for i, x in finals.items() if _unassumed(x) is not self._parameters[i] and i not in views]
        (leaves, tree), (stored, stores_tree) = (flatten(x, self._rule) for x in (result, stores))
        for _, part in (*tree.walk(), *stores_tree.walk()):
            self._check_static(part)
        values, picks = self._picks(leaves, stored, written)

        own = scope.current()
        has_callbacks = self._order.value is not self._start
        own.checks += [self._order.value] * has_callbacks
        values += [token(own.checks)] if own.checks else []
        whole = Function((), own.bound([*values, *(finals[i] for i in written)]))
        values, finals = [*whole.results[: len(values)]], dict(zip(written, whole.results[len(values) :], strict=True))
        # A failing call leaves objects as they were, so their arrays are written last.
        paths = self._call.tree.paths()
        copied = [i for i in written if len(paths[i]) > 1 and whole.can_fail()]
        in_place = [i for i in written if i not in copied]
        read = [i for i, x in enumerate(self._parameters) if whole.users[x] and self._call.kinds[i].is_array]
        effects = Effects(
            tuple(in_place),
            tuple(read),
            tuple((leaf, position) for position, leaf in enumerate(copied, len(values))),
            stores_tree,
            tuple(picks),
            own.trace.raises if own.checks else {},
            tuple(own.trace.callbacks) * has_callbacks,
        )
        return (*values, *(finals[i] for i in (*copied, *in_place))), tree, effects

    def _stored(self, path: Path, watch: Unchanged) -> Any:
        changed = watch.changed()
        for key, part in changed.items():
            if (*path, key) in self._call.needs.static and type(watch.parts.get(key)) in (int, float):
                raise refusal(
                    f"{_label((*path, key))} {CHANGING_SIZE} to {part}, so each call would be compiled anew. "
                    "Keep the size fixed, and select with np.where"
                )
        if not isinstance(watch.owner, list):
            return changed
        return list(watch.owner) if is_plain(watch.owner) else PartialList(watch.owner).resolve()

    def _has_grown(self, path: Path) -> bool:
        watch = self._containers[path]
        return type(watch.owner) is list and min(watch.changed()) >= len(watch.parts)  # type: ignore[type-var,operator]

    def _rule(self, _: Path, part: Any) -> Any:
        if _is_placeholder(part):
            return Static(part)
        return Atom(part) if self._path_of(part) else load(part)

    def _path_of(self, part: Any) -> Path | None:
        return next((path for path, watch in self._containers.items() if watch.owner is part), None)

    def _check_static(self, tree: Tree) -> None:
        if isinstance(tree.kind, Static) and type(tree.kind.item) is str and MARKER.search(tree.kind.item):
            raise refusal(NO_DIGITS)
        if not isinstance(tree.kind, Static) or (item := tree.kind.item) is MISSING or isinstance(item, _IMMUTABLE):
            return
        is_known = id(item) in scope.searches.get()[0][1].objects or isinstance(item, np.ufunc | type(np.sum))
        if not is_known and not _is_placeholder(item):
            raise refusal(f"a {type(item).__name__} that the function makes can't leave it; return arrays instead")

    def _whole_of(self, part: Any, stored: list[Any]) -> Tracer | None:
        """The array that an object goes on to hold, if `part` is a view of it. A later write to one must reach both."""
        if not isinstance(part, Tracer) or not is_array(part) or part.shift or any(x.on_gpu for x in self._call.kinds):
            return None
        attributes = (x for watch in self._containers.values() for x in (parts_of(watch.owner) or {}).values())
        for whole in (x for x in (*attributes, *stored) if isinstance(x, Tracer) and x.cell is part.cell):
            if whole.layout == Layout.dense(whole.cell.type.shape) != part.layout and whole.ndim:
                if not is_fixed(part.layout.offset, *part.sizes, *part.layout.strides):
                    raise refusal("an object can't keep a view whose shape changes; store a .copy()")
                return whole
        return None

    def _picks(
        self, leaves: list[Any], stored: list[Any], written: list[int]
    ) -> tuple[list[Value], list[tuple[str, Any]]]:
        values: list[Value] = []
        picks: list[tuple[str, Any]] = []
        given = {id(x): i for i, x in enumerate(self._stand_ins)}
        made: dict[int, int] = {}
        for position, leaf in enumerate([*leaves, *stored]):
            is_stored = position >= len(leaves)
            if path := self._path_of(leaf):
                picks.append(("container", path))
            elif id(leaf) in given and (is_stored or given[id(leaf)] in written):
                picks.append(("leaf", given[id(leaf)]))
            elif is_stored and (whole := self._whole_of(leaf, stored)) is not None:
                if id(whole) not in given and id(whole) not in made:
                    made[id(whole)] = len(values)
                    values.append(whole.value)
                base = ("leaf", given[id(whole)]) if id(whole) in given else ("result", made[id(whole)])
                picks.append(("view", (base, leaf.layout)))
            elif stored and is_array(leaf) and id(leaf) in made:  # two names for one array stay so
                picks.append(("result", made[id(leaf)]))
            elif isinstance(leaf, Listed):
                picks.append(("list", (leaf.current().tree, [_given(x.value, values) for x in leaf.stretch.stacks])))
            else:
                kind, key = _given((tracer := as_tracer(leaf)).value, values)
                made |= {id(leaf): key} if kind == "result" else {}
                picks.append(("number" if is_stored and tracer.weak else kind, key))
        return values, picks


def _given(value: Value, results: list[Value]) -> tuple[str, Any]:
    """Adds what is needed of the value to the graph's results, and gives the pick that makes it from those."""
    own, position = scope.current(), len(results)
    room = tuple(upper_bound(size, own.ranges) for size in value.shape)
    varying = [axis for axis, size in enumerate(value.shape) if size != room[axis]]
    # The greatest shape of an array that varies along two axes may be far too large.
    if None in room or (varying[1:] and not own.trace.no_callbacks):
        call_later("a result whose size data decides", hand_over, None, [Tracer.of(value)])
        return "handed", -sum(x.function is hand_over for x in own.trace.callbacks)
    results += [padded(value, room), *(full((), size, INDEX) for size in value.shape if varying)]
    return ("corner", range(position, len(results))) if varying else ("result", position)


def _stand_ins(call: Call, parameters: Sequence[Value]) -> list[Tracer]:
    made, given = [], dict[Any, Any](enumerate(call.args)) | call.kwargs
    for parameter, kind, path in zip(parameters, call.kinds, call.tree.paths(), strict=True):
        tracer = Tracer.of(
            parameter, "" if kind.is_writable else "an argument that is no NumPy array", kind.form == "weak"
        )
        tracer.boxed, tracer.lists = kind.is_array, tracer.ndim * (len(path) == 1 and type(given[path[0]]) is list)
        made.append(tracer)
    for leaf, whole, layout in call.views:
        made[leaf] = Tracer(made[whole].cell, layout, boxed=True)
    return made


def _is_placeholder(item: Any) -> bool:
    """Whether it is an array of None, which some classes keep for a value that they don't have yet."""
    return type(item) is np.ndarray and item.dtype.hasobject and all(x is None for x in item.flat)


def _unassumed(value: Value) -> Value:
    return _unassumed(value.step.inputs[0]) if value.step and isinstance(value.operation, Assume) else value


def _label(path: Path) -> str:
    return ".".join(map(str, path[1:])) or f"argument {path[0]}"
