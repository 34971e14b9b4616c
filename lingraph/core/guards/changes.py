"""Which of the watched state a trace has changed, as opposed to another thread, and how to put that back."""

import functools
import random
import sys
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.guards.bytecode import DRAWS
from lingraph.core.guards.findings import Findings, Route
from lingraph.core.guards.watches import Binding, Cache, Cell, Keys, Names, Stream, Watch, public_names, raw_attribute


class Change(NamedTuple):
    watch: Watch
    route: Route
    #: Whether it is one of the two generators that the whole process shares.
    is_global: bool = False

    @property
    def label(self) -> str:
        if isinstance(self.watch, Keys) and self.watch.is_filled():
            return self.route.entry(self.watch.added()[0]).label
        return self.route.label

    @property
    def is_lasting(self) -> bool:
        """Whether it only adds to a function's cache or imports a module, which there is no need to undo."""
        return isinstance(self.watch, Cache) or self.watch.owner is sys.modules

    @property
    def is_private(self) -> bool:
        """Whether it is an installed package's own affair."""
        return self.route.is_private and not isinstance(self.watch, Stream | Cache)


def global_streams() -> list[Change]:
    """Libraries such as scipy.stats draw from the global generators, which the search can't see."""
    shared = {"np.random": np.random.random.__self__, "random": random.random.__self__}  # type: ignore[attr-defined]
    return [Change(Stream(generator), Route(name), is_global=True) for name, generator in shared.items()]


def could_have_made(found: Findings, change: Change) -> bool:
    """Whether the code that ran assigns to that name, or changes that object in place."""
    watch = change.watch
    if change.is_lasting or id(watch.owner) in found.written:
        return True
    if isinstance(watch, Stream):
        return False  # `may_draw_from` and a second trace decide
    is_container = (
        not isinstance(watch, Binding | Keys)
        or change.route.label.endswith("]")
        or (isinstance(watch, Keys) and not change.route.is_namespace)
    )
    if is_container and any(hasattr(type(watch.owner), name) for name in found.loose_changes):
        return True
    if isinstance(watch, Cell):
        return change.route.label in found.stores
    if isinstance(watch, Binding) and watch.key in found.stores:
        return True
    if isinstance(watch, Keys | Names):
        before, now = (
            (watch.items, watch.owner) if isinstance(watch, Keys) else (watch.names, public_names(watch.owner))
        )
        if found.stores & ({*before} ^ {*now}):
            return True
    return is_cached_property(found, change) or any(_has_namespace(x, watch.owner) for x in found.written.values())


def may_draw_from(found: Findings, change: Change) -> bool:
    """Whether the code draws from a generator that can't be told, which is seldom one of the global ones."""
    return not change.is_global and bool(found.loose_changes & DRAWS)


def is_cached_property(found: Findings, change: Change) -> bool:
    """Whether it only filled a `functools.cached_property`, which gives the same whenever it is first read."""
    watch = change.watch
    if not watch.is_filled():
        return False
    names = watch.added() if isinstance(watch, Keys) else [getattr(watch, "key", "")]
    kind = next((type(x) for x in found.objects.values() if _has_namespace(x, watch.owner)), None)
    return all(isinstance(getattr(kind, str(name), None), functools.cached_property) for name in names)


def _has_namespace(item: Any, namespace: Any) -> bool:
    return bool(type(item).__dictoffset__) and raw_attribute(item, "__dict__", None) is namespace
