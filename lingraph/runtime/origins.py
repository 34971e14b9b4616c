"""Keeps the user's file names and lines out of the cache key.

A node's origin only ever goes into error messages. So two graphs that differ in no more than their origins share a
build, and a message from that build is translated to the origins of the graph that is running.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any


class Origins:
    """Numbers the distinct origins of a graph, in the order in which they are met."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def number(self, origin: str) -> int | None:
        return self.numbers.setdefault(origin, len(self.numbers)) if origin else None

    def hide(self, attributes: dict[str, Any]) -> None:
        """Replaces the origins in one node's saved attributes, and in its recipe's primitives, by their numbers."""
        if isinstance(origin := attributes.get("origin"), str) and origin:
            attributes["origin"] = self.number(origin)
        if isinstance(recipe := attributes.get("recipe"), str):
            attributes["recipe"] = json.loads(recipe)
            for _, settings, _ in attributes["recipe"][1]:
                self.hide(settings)


def translation(built: Sequence[str], current: Sequence[str]) -> Callable[[str], str]:
    """A function that replaces the origins in a cached build's error message by the current ones.

    It replaces them anywhere in the text, because passes may have added words around them.
    """
    new = dict(zip(built, current, strict=True))
    pattern = "|".join(map(re.escape, sorted(new, key=len, reverse=True)))
    return str if [*built] == [*current] else lambda text: re.sub(pattern, lambda match: new[match[0]], text)
