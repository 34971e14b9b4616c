"""The passes that every value graph gets before it is emitted."""

from __future__ import annotations

from lingraph.core.values import Function
from lingraph.transforms.algebra.context import Settings
from lingraph.transforms.algebra.rewrite import rewrite
from lingraph.transforms.fuse import fuse
from lingraph.transforms.prune import prune
from lingraph.transforms.simplify import hoist, share


def improve(function: Function, settings: Settings | None = None) -> Function:
    return fuse(hoist(rewrite(prune(share(function)), settings or Settings())))
