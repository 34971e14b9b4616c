"""Nested tuples, lists and dicts of arrays."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np


class Tree(NamedTuple):
    """The nesting of containers, without their leaves. A leaf has no `kind`."""

    kind: Any
    keys: tuple[Hashable, ...] = ()
    children: tuple[Tree, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The containers put together again around these leaves."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        parts = [child._build(leaves) for child in self.children]
        if self.kind is type(None):
            return None
        if issubclass(self.kind, dict):
            return dict(zip(self.keys, parts, strict=True))
        return self.kind(*parts) if hasattr(self.kind, "_fields") else self.kind(parts)

    def paths(self) -> Iterator[tuple[Hashable, ...]]:
        """The keys that lead to each leaf. A named tuple's are its fields."""
        if self.kind is None:
            yield ()
        for key, child in zip(getattr(self.kind, "_fields", self.keys), self.children, strict=True):
            yield from ((key, *path) for path in child.paths())

    def leaves_of(self, item: Any) -> list[Any]:
        """The parts of `item` that stand where this tree has leaves. Raises ValueError if its containers differ."""
        if self.kind is None:
            return [item]
        parts = _parts(item)
        if parts is None or set(parts) != set(self.keys) or isinstance(item, dict) != issubclass(self.kind, dict):
            raise ValueError(f"expected {self.build(iter(lambda: ..., None))}".replace("Ellipsis", "array"))
        return [
            leaf for key, child in zip(self.keys, self.children, strict=True) for leaf in child.leaves_of(parts[key])
        ]


def _parts(item: Any) -> dict[Hashable, Any] | None:
    if isinstance(item, tuple | list):
        return dict(enumerate(item))
    return item if isinstance(item, dict) else {} if item is None else None


def as_argument(item: Any) -> Any:
    """Turns a whole argument into an array if it is a list of numbers, or of such lists of one length."""
    level = [item]
    while level and all(type(x) is list and len(x) == len(level[0]) for x in level):
        level = [part for x in level for part in x]
    is_array = type(item) is list and level and all(isinstance(x, numbers.Number) for x in level)
    return np.array(item) if is_array else item


def flatten(item: Any) -> tuple[list[Any], Tree]:
    """The leaves of nested tuples, lists and dicts, and the tree that puts them together again."""
    leaves: list[Any] = []

    def walk(node: Any) -> Tree:
        parts = _parts(node)
        if parts is None:
            leaves.append(node)
            return Tree(None)
        return Tree(type(node), tuple(parts), tuple(map(walk, parts.values())))

    return leaves, walk(item)


def tree_map(function: Callable[[Any], Any], item: Any) -> Any:
    """The same nesting as `item`, with `function` applied to each leaf."""
    leaves, tree = flatten(item)
    return tree.build(map(function, leaves))
