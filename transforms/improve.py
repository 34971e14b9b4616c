"""The passes that every value graph gets before it is emitted."""

from __future__ import annotations

from lingraph.core.values import Function
from lingraph.transforms.fuse import fuse
from lingraph.transforms.prune import prune
from lingraph.transforms.simplify import hoist, share


def improve(function: Function) -> Function:
    return fuse(hoist(prune(share(function))))
