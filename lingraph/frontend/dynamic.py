"""Chooses the axes whose sizes are symbolic: those that are declared, and those that have been seen at two sizes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from lingraph.core.sizes import Shape, is_fixed
from lingraph.core.structure import every_step
from lingraph.core.values import Function
from lingraph.frontend import sizes
from lingraph.frontend.call import Call, DynamicAxes
from lingraph.frontend.signature import LONGEST, Signature
from lingraph.frontend.trees import Path
from lingraph.library_nodes.base import Primitive

#: Up to these sides, matrices run on tiles, which need fixed sizes: one matrix, and a batch of them.
SMALL = Primitive.largest_on_stack
#: An axis of an argument, with its group. That is a declared name, or the two sizes that the axis was seen at.
Groups = dict[tuple[Path, int], Hashable]


def checked_axes(dynamic_axes: Any) -> DynamicAxes | None:
    """`jit`'s argument, as triples of an argument, an axis and a name. None stands for False."""
    if dynamic_axes is False:
        return None
    given = {} if dynamic_axes is None else dynamic_axes
    is_valid = isinstance(given, Mapping) and all(
        isinstance(key, int | str) and isinstance(axes, Mapping) and all(isinstance(x, str) for x in axes.values())
        for key, axes in given.items()
    )
    if not is_valid:
        raise TypeError(f'dynamic_axes must be False, or a dict like {{0: {{0: "n"}}}}, not {dynamic_axes!r}')
    return tuple((key, operator.index(axis), name) for key, axes in given.items() for axis, name in axes.items())


def groups_for(call: Call, first: list[Shape] | None = None) -> Groups:
    """The axes that are symbolic in a trace of this call. `first` are the shapes of an earlier call like it."""
    if call.source.dynamic_axes is None:
        return {}
    groups: Groups = {}
    for path, old, new in zip(call.tree.paths(), first or call.shapes, call.shapes, strict=True):
        groups |= {(path, axis): pair for axis, pair in enumerate(zip(old, new, strict=True)) if pair[0] != pair[1]}
    groups |= declared(call)
    shapes = dict(zip(call.tree.paths(), call.shapes, strict=True))
    return {} if call.views else {(x, axis): group for (x, axis), group in groups.items() if shapes[x][axis] <= LONGEST}


def declared(call: Call) -> Groups:
    """The name of each declared axis. Raises ValueError if one name has two sizes."""
    groups: Groups = {}
    seen: dict[str, tuple[int, str]] = {}
    for key, axis, name in call.source.dynamic_axes or ():
        for path, shape, label in _arrays_of(call, key):
            if not -len(shape) <= axis < len(shape):
                raise ValueError(f"dynamic_axes names axis {axis} of {label}, which has the shape {shape}")
            size, source = seen.setdefault(name, (shape[axis], label))
            if size != shape[axis]:
                raise ValueError(f"the size {name!r} is {size} in {source}, but {shape[axis]} in {label}")
            groups[path, axis % len(shape)] = name
    return groups


def _arrays_of(call: Call, key: int | str) -> Iterator[tuple[Path, Shape, str]]:
    """The path, shape and name of each array in an argument, which may be passed by position or by name."""
    names = call.source.parameter_names()
    position = names.index(key) if key in names else key + len(call.args) if isinstance(key, int) and key < 0 else key
    keys = {position, *(names[position : position + 1] if isinstance(position, int) else ())}
    if len(keys) == 1 and keys.isdisjoint([*range(len(call.args)), *call.kwargs, *call.source.keyword_names()]):
        raise ValueError(f"dynamic_axes names the argument {key!r}, which the function doesn't get")
    for path, shape, label in zip(call.tree.paths(), call.shapes, call.leaf_names(), strict=True):
        if path[0] in keys and (shape or len(path) == 1):
            yield path, shape, label


def signature_of(call: Call) -> Signature:
    groups, paths = dict(call.needs.groups), enumerate(call.tree.paths())
    places = ((i, path, axis) for i, path in paths for axis in range(len(call.shapes[i])))
    return Signature(call.shapes, {(i, axis): groups[path, axis] for i, path, axis in places if (path, axis) in groups})


def keep_small_sides_fixed(function: Function, signature: Signature) -> None:
    """Pins each undeclared size that is the side of small matrices. A trace for large ones admits no small ones."""
    if not signature.groups:
        return
    sides = [(size, SMALL[0]) for shape in signature.shapes for size in shape[1:]]
    shapes = {value.shape for step in every_step(function) for value in step.outputs}
    sides += [(x[-1], SMALL[len(x) > 2]) for x in (*signature.shapes, *shapes) if len(x) > 1 and x[-1] == x[-2]]
    for side, small in sides:
        if not is_fixed(side) and isinstance(signature.groups.get(side), tuple) and not sizes.is_sure(side - small - 1):
            sizes.value_now(side)
            signature.site = ""
