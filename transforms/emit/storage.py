"""The arrays of an SDFG that is being emitted, and the memlets that reach into them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.core.layout import Layout, is_backwards
from lingraph.core.sizes import is_fixed, not_negative
from lingraph.core.values import ArrayType

LARGEST_ON_STACK = 2048


class Place(NamedTuple):
    """Where a value is. The layout counts elements from the start of the array's memory."""

    array: str
    layout: Layout


def fits_on_stack(type_: ArrayType) -> bool:
    """Whether an array has a fixed size of at most LARGEST_ON_STACK bytes."""
    return is_fixed(*type_.shape) and type_.size * type_.dtype.itemsize <= LARGEST_ON_STACK


def column_major(shape: tuple[int, ...]) -> Layout:
    """The layout that stores each matrix column by column."""
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    return Layout.dense([shape[axis] for axis in order]).permuted(order)


class Storage:
    """Hands out temporaries, and the same one again once nothing holds it."""

    def __init__(self, sdfg: dace.SDFG, checked: bool = False) -> None:
        """Views are in bounds by construction, unless they are to be `checked` as the graph runs."""
        self.sdfg, self.checked = sdfg, checked
        self.whole: dict[str, Layout] = {}
        self.holders: Counter[str] = Counter()
        self.free: dict[tuple[np.dtype, Layout, bool], list[str]] = defaultdict(list)

    def declare(self, name: str, dtype: np.dtype, layout: Layout, **options: Any) -> Place:
        shape = layout.shape or (1,)
        # DaCe's strides are those of C order where they say nothing.
        strides = [s or math.prod(shape[axis + 1 :]) for axis, s in enumerate(layout.strides or (1,))]
        element = dace.dtype_to_typeclass(dtype.type)
        name, _ = self.sdfg.add_array(
            name,
            shape,
            element,
            strides=strides,
            total_size=max(layout.size, 1) if is_fixed(layout.size) else math.prod(map(not_negative, layout.shape)),
            **options,
        )
        self.whole[name] = layout
        return Place(name, layout)

    def allocate(self, type_: ArrayType, hint: str, layout: Layout | None = None, on_gpu: bool = False) -> Place:
        """A temporary for a value: a free one of the same dtype and layout, or else a new one."""
        layout = layout or Layout.dense(type_.shape)
        if reusable := self.free[type_.dtype, layout, on_gpu]:
            return Place(reusable.pop(), layout)
        return self._new(type_, hint, layout, on_gpu)

    def signal(self, type_: ArrayType, hint: str) -> Place:
        """A temporary for control flow to read. It is never reused, because on a GPU each write to it is waited for."""
        return self.hold(self._new(type_, hint, Layout.dense(type_.shape)))

    def _new(self, type_: ArrayType, hint: str, layout: Layout, on_gpu: bool = False) -> Place:
        storage = dace.StorageType.Register if fits_on_stack(type_) else dace.StorageType.CPU_Heap
        storage = dace.StorageType.GPU_Global if on_gpu else storage
        options = {"transient": True, "storage": storage, "lifetime": dace.AllocationLifetime.SDFG}
        options["find_new_name"] = True
        return self.declare(f"{hint}_{len(self.whole)}", type_.dtype, layout, **options)

    def adopt(self, name: str, layout: Layout) -> Place:
        """The place of an array that the SDFG has already. It is never handed out as a temporary."""
        self.whole[name] = layout
        return self.hold(Place(name, layout))

    def dtype(self, place: Place) -> np.dtype:
        dtype: np.dtype = self.sdfg.arrays[place.array].dtype.as_numpy_dtype()
        return dtype

    def is_on_gpu(self, place: Place) -> bool:
        return bool(self.sdfg.arrays[place.array].storage == dace.StorageType.GPU_Global)

    def hold(self, place: Place) -> Place:
        """Counts one more holder of the place's array."""
        self.holders[place.array] += 1
        return place

    def release(self, place: Place) -> None:
        """Counts one holder fewer. A temporary that has none left can be handed out again."""
        self.holders[place.array] -= 1
        if not self.holders[place.array] and self.sdfg.arrays[place.array].transient:
            self.free[self.dtype(place), self.whole[place.array], self.is_on_gpu(place)].append(place.array)

    def access(self, state: dace.SDFGState, array: str, reads: bool) -> Any:
        node = state.add_access(array)
        node.setzero = reads and self.whole[array].size == 0  # or DaCe warns that nothing wrote it
        return node

    def connect(self, state: dace.SDFGState, node: dace.nodes.Node, connector: str, place: Place, reads: bool) -> None:
        """Wires a connector to a place: straight to its array, or through views of it."""

        def link(outer: Any, inner: Any, memlet: dace.Memlet, inner_connector: str) -> None:
            ends = [(outer, None), (inner, inner_connector)][:: 1 if reads else -1]
            state.add_edge(*ends[0], *ends[1], memlet)

        def through(outer: Any, memlet: dace.Memlet, shape: tuple[int, ...], strides: list[int]) -> Any:
            access = state.add_access(self._view(place, shape, strides))
            link(outer, access, memlet, "views")
            return access

        access, layout = self.access(state, place.array, reads), place.layout
        memlet = dace.Memlet.from_array(place.array, self.sdfg.arrays[place.array])
        is_number = self.whole[place.array].shape in ((), (1,)) and layout.shape in ((), (1,))
        if layout != self.whole[place.array] and not is_number:
            axes = layout.axes or [(1, 0)]
            low = layout.offset + sum(stride * (extent - 1) for extent, stride in axes if is_backwards(stride))
            forwards = [-stride if is_backwards(stride) else stride for _, stride in axes]
            if low != 0 or self.checked:
                reach = sum(stride * (extent - 1) for (extent, _), stride in zip(axes, forwards, strict=True))
                access = through(access, memlet, (self.whole[place.array].size,), [1])
                memlet = dace.Memlet(data=access.data, subset=dace.subsets.Range([(low, low + reach, 1)]))
                memlet.allow_oob = not self.checked
            access = through(access, memlet, layout.shape or (1,), forwards)
            ranges = [(extent - 1, 0, -1) if is_backwards(stride) else (0, extent - 1, 1) for extent, stride in axes]
            memlet = dace.Memlet(data=access.data, subset=dace.subsets.Range(ranges))
        link(access, node, memlet, connector)

    def _view(self, place: Place, shape: tuple[int, ...], strides: list[int]) -> str:
        array = self.sdfg.arrays[place.array]
        name, options = f"{place.array.strip('_')}_view{len(self.sdfg.arrays)}", {"total_size": array.total_size}
        return str(
            self.sdfg.add_view(name, shape, array.dtype, array.storage, strides, find_new_name=True, **options)[0]
        )
