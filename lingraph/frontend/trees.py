"""Nested tuples, lists, dicts and simple objects of arrays."""

from __future__ import annotations

import enum
import functools
import numbers
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lingraph.core.guards.guard import exact
from lingraph.core.guards.kinds import is_native
from lingraph.core.guards.origins import is_library
from lingraph.core.guards.watches import GENERATORS, MISSING
from lingraph.core.values import BOOL, NUMBERS
from lingraph.frontend.tracer import Deferred, Tracer
from lingraph.runtime.cuda.device import is_gpu_array

T = TypeVar("T")
#: The keys that lead to a part of a tree.
Path = tuple[Hashable, ...]
_NEVER_ARRAYS = (
    str,
    bytes,
    enum.Enum,
    types.ModuleType,
    np.dtype,
    slice,
    types.EllipsisType,
    set,
    frozenset,
    *GENERATORS,
)


class Static:
    """A part that isn't traced, such as a string, a function or None. It belongs to the tree, and is no leaf."""

    def __init__(self, item: Any, key: Hashable = None) -> None:
        self.item, self._key = item, key or exact(item)

    @classmethod
    def by_content(cls, item: Any) -> Static:
        """For a number, or a small array whose values count, and not its identity."""
        if not isinstance(item, np.ndarray):
            return cls(item)
        frozen = item.copy()
        frozen.flags.writeable = False
        return cls(frozen, (item.dtype, item.shape, item.tobytes()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Tree(NamedTuple):
    """The nesting of containers, without their leaves. The `kind` is a class, a `Static`, or None for a leaf."""

    kind: Any
    keys: tuple[Hashable, ...] = ()
    children: tuple[Tree, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The containers put together again around these leaves."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        if isinstance(self.kind, Static):
            return self.kind.item
        return assemble(self.kind, {key: x._build(leaves) for key, x in zip(self.keys, self.children, strict=True)})

    def walk(self, path: Path = ()) -> Iterator[tuple[Path, Tree]]:
        """Itself and all the trees in it, each with its path."""
        yield path, self
        for key, child in zip(self.keys, self.children, strict=True):
            yield from child.walk((*path, key))

    @property
    def has_objects(self) -> bool:
        return any(isinstance(x.kind, type) and not issubclass(x.kind, tuple | list | dict) for _, x in self.walk())

    def paths(self) -> list[Path]:
        """The path of each leaf."""
        return [path for path, tree in self.walk() if tree.kind is None]

    def leaves_of(self, item: Any) -> list[Any]:
        """The parts of `item` that stand where this tree has leaves. Raises ValueError if its containers differ."""
        if self.kind is None:
            return [item]
        if isinstance(self.kind, Static) and self.kind == Static(item):
            return []
        parts = parts_of(item)
        if isinstance(item, tuple | list) and isinstance(self.kind, type) and issubclass(self.kind, tuple | list):
            parts = dict(zip(self.keys, item, strict=True)) if len(item) == len(self.keys) else None
        if parts is None or isinstance(self.kind, Static) or set(parts) != set(self.keys):
            raise ValueError(f"expected {self.build(iter(lambda: ..., None))}".replace("Ellipsis", "array"))
        return [
            leaf for key, child in zip(self.keys, self.children, strict=True) for leaf in child.leaves_of(parts[key])
        ]


#: An array of another library has one of these, in its class or as an attribute of its own.
_ARRAY_PROTOCOLS = "__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__"


def _by_class(function: Callable[[type], T]) -> Callable[[type], T]:
    return functools.lru_cache(1024)(function)


@_by_class
def is_simple(kind: type) -> bool:
    """Whether an object of this class is no more than its attributes, as one of a dataclass is."""
    if kind is types.SimpleNamespace:
        return True
    is_special = any(hasattr(kind, name) for name in (*_ARRAY_PROTOCOLS, "__next__", "__del__"))
    bases = kind.__mro__[:-1]
    return not (is_special or is_library(kind) or issubclass(kind, enum.Enum) or any(map(is_native, bases)))


@_by_class
def _slots(kind: type) -> list[str]:
    members = (pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def has_slots(kind: type) -> bool:
    return bool(_slots(kind)) or not kind.__dictoffset__


def attributes_of(item: Any) -> dict[Hashable, Any]:
    """What the object itself holds, in its dict and its slots."""
    slots = {name: value for name in _slots(type(item)) if (value := getattr(item, name, MISSING)) is not MISSING}
    return {**(object.__getattribute__(item, "__dict__") if type(item).__dictoffset__ else {}), **slots}


def parts_of(item: Any) -> dict[Hashable, Any] | None:
    """What a container or simple object holds, by position, key or name. None for anything else."""
    if isinstance(item, tuple | list):
        return dict(zip(getattr(item, "_fields", None) or range(len(item)), item, strict=True))
    if isinstance(item, dict):
        return dict(item)
    attributes = attributes_of(item) if is_simple(type(item)) else None
    return None if attributes and any(name in attributes for name in _ARRAY_PROTOCOLS) else attributes


def assemble(kind: Any, parts: dict[Hashable, Any]) -> Any:
    """The reverse of `parts_of`. No `__init__` runs."""
    if issubclass(kind, dict):
        return parts
    if issubclass(kind, tuple | list):
        return kind(*parts.values()) if hasattr(kind, "_fields") else kind(parts.values())
    made = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    store(made, parts)
    return made


def store(owner: Any, parts: Mapping[Hashable, Any]) -> None:
    """Sets items of a dict or attributes of an object, past any property. MISSING deletes one."""
    for key, part in parts.items():
        if not isinstance(owner, dict) and key in _slots(type(owner)):
            object.__delattr__(owner, key) if part is MISSING else object.__setattr__(owner, key, part)
        elif part is MISSING:
            del (owner if isinstance(owner, dict) else vars(owner))[key]
        else:
            (owner if isinstance(owner, dict) else vars(owner))[key] = part


def as_argument(item: Any) -> Any:
    """Turns a whole argument into an array if it is a list of numbers, or of such lists of one length."""
    level = [item]
    while level and all(type(x) is list and len(x) == len(level[0]) for x in level):
        level = [part for x in level for part in x]
    is_array = type(item) is list and level and all(isinstance(x, numbers.Number) for x in level)
    return np.array(item) if is_array else item


def is_leaf(item: Any, is_attribute: bool) -> bool:
    """An attribute is traced only if it can be as it is. Anything else is taken for an array if it could be one."""
    if type(item) in (bool, int, float, complex) or isinstance(item, Tracer | Deferred) or is_gpu_array(item):
        return True
    if is_attribute:
        return (type(item) is np.ndarray or isinstance(item, np.generic)) and item.dtype in (*NUMBERS, BOOL)
    return not (item is None or item is MISSING or isinstance(item, _NEVER_ARRAYS) or callable(item))


class _Cycle(Exception):
    pass


def flatten(item: Any, rule: Callable[[Path, Any], Any] | None = None) -> tuple[list[Any], Tree]:
    """The arrays and numbers in nested containers, and the tree that puts them together again.

    `rule` gives what stands for each part: itself, a `Static`, an `Atom`, or `SKIPPED` to leave it out.
    """
    leaves: list[Any] = []
    within: set[int] = set()

    def walk(node: Any, path: Path, is_attribute: bool) -> Tree | None:
        node = rule(path, node) if rule else node
        if isinstance(node, Static) or node is SKIPPED:
            return None if node is SKIPPED else Tree(node)
        if isinstance(node, Atom) or (parts := parts_of(node)) is None:
            if not isinstance(node, Atom) and not is_leaf(node, is_attribute):
                return Tree(Static(node))
            leaves.append(node.item if isinstance(node, Atom) else node)
            return Tree(None)
        if id(node) in within:
            raise _Cycle(id(node))
        within.add(id(node))
        count, is_attribute = len(leaves), is_attribute or not isinstance(node, tuple | list | dict)
        try:
            found = {key: tree for key, part in parts.items() if (tree := walk(part, (*path, key), is_attribute))}
        except _Cycle as cycle:  # what holds itself can't be copied
            if cycle.args != (id(node),):
                raise
            del leaves[count:]
            return Tree(Static(node))
        finally:
            within.remove(id(node))
        return Tree(type(node), tuple(found), tuple(found.values()))

    return leaves, walk(item, (), False) or Tree(None)


class Atom(NamedTuple):
    """Makes `flatten` take its item for a leaf."""

    item: Any


SKIPPED: Any = object()


def tree_map(function: Callable[[Any], Any], item: Any) -> Any:
    """The same nesting as `item`, with `function` applied to each leaf."""
    leaves, tree = flatten(item)
    return tree.build(map(function, leaves))
