"""What a traced function gives and changes, and how each call makes those changes to its own arguments."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.guards.findings import Findings
from lingraph.core.guards.watches import MISSING
from lingraph.core.structure import Assume
from lingraph.core.values import Function, Value
from lingraph.frontend import scope
from lingraph.frontend.call import PLACES, Call
from lingraph.frontend.checks import exception_for, token
from lingraph.frontend.python.merge import is_array
from lingraph.frontend.python.regions import Unchanged
from lingraph.frontend.python.sequences import PartialList
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, load
from lingraph.frontend.trees import Atom, Path, Static, Tree, flatten, parts_of, store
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
    #: What stands at each leaf of the result and the stores, if not simply the program's results in turn:
    #: a result's position, a `leaf`'s, the path of a `container`, or a result that becomes a Python `number`.
    picks: tuple[tuple[str, Any], ...] | None
    raises: Mapping[str, BaseException]
    #: What the function reaches by name, by id. It must not be written through an argument.
    outside: Mapping[int, Any] = {}

    @property
    def is_simple(self) -> bool:
        """Whether the program does it all."""
        return self.picks is None and not self.outside

    @property
    def description(self) -> str:
        if self.in_place or self.copied or self.stores.keys:
            return "changes an argument or an object"
        return "raises an exception for some data" if self.raises else ""

    def beside(self, search: Findings) -> Effects:
        is_pure = not (self.in_place or self.copied or self.stores.keys)
        held = {key: x for key, x in search.objects.items() if isinstance(x, np.ndarray) or self.stores.keys}
        return self if is_pure else self._replace(outside=held)

    def raising(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, raising the user's own exceptions for its checks."""
        return functools.partial(self._run, run) if self.raises else run

    def _run(self, run: Callable[..., Any], *args: Any) -> Any:
        try:
            return run(*args)
        except ValueError as failure:
            raise exception_for(failure, self.raises) from None

    def check(self, call: Call) -> None:
        """Refuses a call in which something that is changed has two names, since the trace took them for two things."""
        written = [*self.in_place, *(leaf for leaf, _ in self.copied)]
        outside = [x for x in self.outside.values() if isinstance(x, np.ndarray)] if written else []
        for i in written:
            array, others = call.leaves[i], [call.leaves[j] for j in {*self.read, *written} - {i}]
            if any(device.overlap(array, x) and device.overlap(array, x, np.shares_memory) for x in others + outside):
                name = [*call.leaf_names()][i].strip("_")
                raise ValueError(
                    f"{name} is written to, and shares memory with another array that is used; pass a copy"
                )
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                raise ValueError(f"{[*call.leaf_names()][i].strip('_')} is written to, but it is read-only")
        for changed in (call.containers[path] for path in self.stores.keys):  # type: ignore[index]
            if id(changed) in self.outside or sum(x is changed for x in call.containers.values()) > 1:
                raise ValueError(f"a {type(changed).__name__} that is changed reaches the function twice; pass a copy")

    def apply(self, tree: Tree, results: Sequence[Any], call: Call) -> Any:
        """Makes the changes, and gives the function's result."""
        sources: dict[str, Any] = {
            "result": results,
            "number": results,
            "leaf": call.leaves,
            "container": call.containers,
        }
        picks = self.picks if self.picks is not None else [("result", i) for i in range(len(results))]
        leaves = (sources[kind][key].item() if kind == "number" else sources[kind][key] for kind, key in picks)
        result, stores = tree.build(leaves), self.stores.build(leaves)
        for leaf, position in self.copied:
            array = call.leaves[leaf]
            array[...] = (
                device.to_host(results[position]) if isinstance(array, np.ndarray) and array.ndim else results[position]
            )
        for path, parts in stores.items():
            if path == (PLACES,):
                for label, value in parts.items():
                    dict(call.needs.places)[label].assign(value)
            elif isinstance(owner := call.containers[path], list):
                owner[len(owner) * (path in call.needs.logs) :] = parts
            else:
                store(owner, parts)
        return result


class Outcome:
    """Makes the `arguments` that the function is traced with, and afterwards finds what it has done to them."""

    def __init__(self, call: Call, stand_ins: list[Tracer]) -> None:
        self._call, self._stand_ins, self._parameters = call, stand_ins, [x.value for x in stand_ins]
        self.arguments = call.tree.build(stand_ins)
        self._containers: dict[Path, Unchanged] = {}
        parts: dict[Path, Any] = {(): self.arguments}
        for path, tree in call.tree.walk():
            if isinstance(tree.kind, type):
                parts |= {(*path, key): part for key, part in (parts_of(parts[path]) or {}).items()}
                self._containers |= {path: Unchanged(parts[path])} if path in call.containers else {}
        for path in call.needs.logs & self._containers.keys():
            problem = f"{_label(path)} grows at each call, so it can only be appended to. Keep a window in an array"
            scope.current().trace.partial_lists[id(parts[path])] = PartialList(parts[path], problem)

    @property
    def copies(self) -> list[Any]:
        """The lists, dicts and objects among the `arguments`."""
        return [watch.owner for watch in self._containers.values()]

    def of(self, result: Any) -> tuple[tuple[Value, ...], Tree, Effects]:
        """The graph's results, the tree of the function's result, and the effects."""
        stores = {path: self._stored(path, watch) for path, watch in self._containers.items() if not watch.holds()}
        if grown := [path for path in stores if path not in self._call.needs.logs and self._has_grown(path)]:
            raise Grown(*grown)
        finals = [x.cell.value for x in self._stand_ins]
        written = [i for i, value in enumerate(finals) if _unassumed(value) is not self._parameters[i]]
        (leaves, tree), (stored, stores_tree) = (flatten(x, self._rule) for x in (result, stores))
        for _, part in (*tree.walk(), *stores_tree.walk()):
            self._check_static(part)
        values, picks = self._picks(leaves, stored, written)

        own = scope.current()
        values += [token(own.checks)] if own.checks else []
        whole = Function((), (*values, *(finals[i] for i in written)))
        # A failing call leaves objects as they were, so their arrays are written last.
        paths = self._call.tree.paths()
        copied = [i for i in written if len(paths[i]) > 1 and whole.can_fail()]
        in_place = [i for i in written if i not in copied]
        read = [i for i, x in enumerate(self._parameters) if whole.users[x] and self._call.kinds[i].layout]
        is_direct = not copied and not stores and picks == [("result", i) for i in range(len(picks))]
        effects = Effects(
            tuple(in_place),
            tuple(read),
            tuple((leaf, position) for position, leaf in enumerate(copied, len(values))),
            stores_tree,
            None if is_direct else tuple(picks),
            own.trace.raises if own.checks else {},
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
        if (partial := scope.current().trace.partial_lists.get(id(watch.owner))) and not partial.is_readable:
            raise refusal(partial.problem)
        return list(watch.owner) if isinstance(watch.owner, list) else changed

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
        if not isinstance(tree.kind, Static) or (item := tree.kind.item) is MISSING or isinstance(item, _IMMUTABLE):
            return
        is_known = id(item) in scope.searches.get()[0][1].objects or isinstance(item, np.ufunc | type(np.sum))
        if not is_known and not _is_placeholder(item):
            raise refusal(f"a {type(item).__name__} that the function makes can't leave it; return arrays instead")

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
            elif stored and is_array(leaf) and id(leaf) in made:  # two names for one array stay so
                picks.append(("result", made[id(leaf)]))
            else:
                made[id(leaf)], tracer = len(values), as_tracer(leaf)
                picks.append(("number" if is_stored and tracer.weak else "result", len(values)))
                values.append(tracer.value)
        return values, picks


def _is_placeholder(item: Any) -> bool:
    """Whether it is an array of None, which some classes keep for a value that they don't have yet."""
    return type(item) is np.ndarray and item.dtype.hasobject and all(x is None for x in item.flat)


def _unassumed(value: Value) -> Value:
    return _unassumed(value.step.inputs[0]) if value.step and isinstance(value.operation, Assume) else value


def _label(path: Path) -> str:
    return ".".join(map(str, path[1:])) or f"argument {path[0]}"
