"""What is known while an SDFG is read: the value in each array, and the meaning of each symbol."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import dace
import numpy as np
import sympy

from lingraph.core.layout import Layout
from lingraph.core.sizes import Shape, Size, as_size, difference, is_fixed, range_length, symbols_in, tidy
from lingraph.core.structure import Blank, Update, broadcast_to, reshape, unview, view
from lingraph.core.values import BOOL, NUMBERS, ArrayType, Value, apply
from lingraph.core.window import Span
from lingraph.library_nodes.elementwise import cast, full


class NotLiftable(Exception):
    """Something has no exact counterpart in the value graph, so it stays as it is."""


def require(condition: Any, what: str) -> None:
    """Raises NotLiftable, naming `what` as the obstacle, unless the condition holds."""
    if not condition:
        raise NotLiftable(what)


class Slot(NamedTuple):
    """An array, or a symbol that is assigned, of one SDFG."""

    sdfg: dace.SDFG
    name: str


class Counter(NamedTuple):
    """The variable of a map or of a counted loop."""

    start: Size
    step: Size
    #: A bound that the variable never passes, though it may stop short of it.
    limit: Size

    @property
    def count(self) -> Size:
        return tidy(range_length(self.start, self.limit, self.step))


class Memory:
    """The value that each slot holds while lifting. A slot that is read before it is written becomes a parameter."""

    def __init__(self) -> None:
        self.values: dict[Hashable, Value] = {}
        self.parameters: dict[Hashable, Value] = {}

    def load(self, slot: Hashable, type_: ArrayType) -> Value:
        """The value in a slot, which becomes a parameter if the slot is still empty."""
        if slot not in self.values:
            self.values[slot] = self.parameters[slot] = Value(type_)
        return self.values[slot]

    @property
    def written(self) -> list[Any]:
        return [slot for slot, value in self.values.items() if value is not self.parameters.get(slot)]

    def number(self, size: Size, dtype: np.dtype) -> Value:
        return full((), size, dtype)

    def read(self, slot: Slot, type_: ArrayType, layout: Layout) -> Value:
        return view(self.load(slot, type_), layout)

    def write(self, slot: Slot, type_: ArrayType, layout: Layout, value: Value) -> None:
        value = cast(value, type_.dtype)
        whole = unview(broadcast_to(value, layout.shape), layout, type_.shape)
        self.values[slot] = whole or apply(Update(layout), self.load(slot, type_), value)[0]


@dataclass
class Tally:
    """How many kernels and loops the graph runs as it is written."""

    count: int = 0


@dataclass
class Doubts:
    """What could not be proven while lifting a whole graph, and so must be checked as it runs."""

    #: Whether an access in a loop or branch can't be shown to be in bounds, so that views are checked as they run.
    unproven: bool = False


@dataclass(frozen=True)
class Frame:
    """The state of lifting one SDFG or body: the values that its arrays hold, and what its symbols stand for."""

    sdfg: dace.SDFG
    memory: Memory
    tally: Tally
    #: The outer slot behind each argument of a nested SDFG.
    aliases: Mapping[str, Slot] = field(default_factory=dict)
    #: The symbols of a nested SDFG, in those of the outermost one.
    symbols: Mapping[str, Size] = field(default_factory=dict)
    #: The variables of the loops around, by which indices can be shown to be in bounds.
    counters: Mapping[str, Counter] = field(default_factory=dict)
    #: The symbols that the blocks being read assign somewhere, which therefore can't be taken for constants.
    assigned: frozenset[str] = frozenset()
    #: Set if the whole graph must be lifted, as for a gradient, even if it then runs slower.
    doubts: Doubts | None = None
    #: For each memlet that surely runs, and may be out of bounds: its name, what must not be negative, and its extent.
    margins: list[tuple[str, Size, Size]] = field(default_factory=list)

    def attempt(self, read: Callable[[], None], otherwise: Callable[[NotLiftable], None]) -> None:
        """Tries the first way of lifting. If all must be lifted, NotLiftable undoes it and the second is tried."""
        before = {
            name: dict(part) for name, part in vars(self.memory).items() if isinstance(part, dict) and self.doubts
        }
        try:
            read()
        except NotLiftable as obstacle:
            if not self.doubts:
                raise
            for name, part in before.items():
                getattr(self.memory, name).clear()
                getattr(self.memory, name).update(part)
            otherwise(obstacle)

    def fill(self, name: str, value: Value) -> None:
        """Puts an array's elements where its strides have them."""
        type_, layout = self.type_of(name), self.layout_of(name)
        self.memory.values[self.slot(name)] = apply(Blank(type_))[0]
        self.memory.write(self.slot(name), type_, layout, reshape(value, layout.shape))

    def contents(self, name: str) -> Value:
        return self.memory.read(self.slot(name), self.type_of(name), self.layout_of(name))

    def zero_transients(self) -> None:
        for name, array in self.sdfg.arrays.items():
            require(array.lifetime != dace.AllocationLifetime.Persistent, f"{name}, which lasts between calls")
            if array.transient and not isinstance(array, dace.data.View) and name not in self.sdfg.constants:
                with contextlib.suppress(NotLiftable):
                    type_ = self.type_of(name)
                    self.memory.values[self.slot(name)] = full(type_.shape, 0, type_.dtype)

    def slot(self, name: str) -> Slot:
        return self.aliases.get(name, Slot(self.sdfg, name))

    def size(self, value: Any) -> Size:
        """A DaCe expression as a size in canonical form, so that equal sizes compare equal."""
        value = as_size(
            dace.symbolic.pystr_to_symbolic(value) if isinstance(value, str) else value, self.sdfg.constants
        )
        if is_fixed(value):
            return value
        for name in symbols_in(value):
            is_data = name in self.sdfg.arrays and name not in self.symbols
            require(not is_data and name not in self.assigned, f"{name}, which is set as the graph runs")
        names = {s: self.symbols.get(s.name, dace.symbol(s.name, dace.int64)) for s in value.free_symbols}
        return as_size(sympy.expand(value.xreplace(names)))

    def check_unused(self, variable: str) -> None:
        """Raises NotLiftable if a map's or loop's variable hides a symbol of the graphs around it."""
        taken = symbols_in(*self.symbols.values()).union(self.symbols, self.counters)
        require(variable not in taken, f"two variables called {variable}")

    def shape(self, sizes: Any) -> Shape:
        return tuple(map(self.size, sizes))

    def layout_of(self, name: str) -> Layout:
        return Layout(self.shape(self.sdfg.arrays[name].shape), self.shape(self.sdfg.arrays[name].strides))

    def type_of(self, name: str) -> ArrayType:
        """An array's type. One that is not in C order counts as the stretch of memory that it lies in."""
        array = self.sdfg.arrays[name]
        require(
            type(array) in (dace.data.Array, dace.data.Scalar) and (self.doubts or name not in self.sdfg.constants),
            f"the array {name}",
        )
        layout = self.layout_of(name)
        require(self.doubts or (layout.is_dense and not any(array.offset)), f"the layout of {name}")
        reach = tidy(1 + sum((extent - 1) * stride for extent, stride in layout.axes))
        return ArrayType(layout.shape if layout.is_dense else (reach,), dtype_of(array.dtype))

    def check_inside(self, span: Span, limit: Size, counters: Mapping[str, Counter], memlet: str) -> None:
        """Checks a memlet's span against its array. One that is in bounds whatever the symbols are needs no test."""
        try:
            self._prove_inside(span, limit, counters)
        except NotLiftable:
            if type(self.memory) is Memory and is_fixed(span.step) and not symbols_in(*span) & counters.keys():
                margin = sympy.Min(span.start, span.last, span.size - 1 - span.start, span.size - 1 - span.last)
                self.margins.append((memlet, margin, span.extent))
            elif self.doubts:
                self.doubts.unproven = True
            else:
                raise

    def _prove_inside(self, span: Span, limit: Size, counters: Mapping[str, Counter]) -> None:
        require(is_fixed(span.step) and not symbols_in(span.extent, span.size) & counters.keys(), "a varying range")
        low, high = (span.start, span.last if is_fixed(span.extent) else limit)[:: 1 if span.step > 0 else -1]
        margins = extreme(low, counters, -1), difference(span.size - 1, extreme(high, counters, 1))
        require(is_fixed(*margins) and min(margins) >= 0, "a range that may leave its array")


def coefficient(size: Size, name: str) -> Size:
    """How much `size` grows with a symbol, in which it must be linear."""
    symbol = next((s for s in getattr(size, "free_symbols", ()) if s.name == name), None)
    if symbol is None:
        return 0
    rate = as_size(sympy.expand(size).coeff(symbol, 1))
    require(name not in symbols_in(rate, as_size(sympy.expand(size - rate * symbol))), "an index that is not linear")
    return rate


def at(size: Size, name: str, value: Size) -> Size:
    """`size` with `value` in the place of the symbol `name`."""
    if name not in symbols_in(size):
        return size
    return as_size(sympy.expand(size.xreplace({s: value for s in size.free_symbols if s.name == name})))


def extreme(size: Size, counters: Mapping[str, Counter], sign: int) -> Size:
    """The largest value that `size` takes over the counters' ranges, or with a `sign` of -1 the least."""
    for name, (start, step, limit) in reversed(list(counters.items())):
        rate = coefficient(size, name) * step
        require(is_fixed(rate), "an index with a symbolic factor")
        size = at(size, name, limit if rate * sign > 0 else start)
    return size


def spread(layout: Layout, counters: Mapping[str, Counter]) -> Layout:
    """The layout at every value of the counters, with a leading axis for each."""
    axes, offset = [], layout.offset
    for name, counter in counters.items():
        require(name not in symbols_in(*layout.shape, *layout.strides), "a shape that varies")
        axes.append((counter.count, coefficient(offset, name) * counter.step))
        offset = at(offset, name, counter.start)
    require(not symbols_in(offset, *(size for axis in axes for size in axis)) & counters.keys(), "a range that varies")
    return Layout.of_axes([*axes, *layout.axes], offset)


def dtype_of(typeclass: dace.typeclass) -> np.dtype:
    """The NumPy dtype of a DaCe type. Raises NotLiftable unless it is a plain number or bool."""
    require(
        type(typeclass) is dace.typeclass and typeclass.as_numpy_dtype() in (*NUMBERS, BOOL), f"the type {typeclass}"
    )
    dtype: np.dtype = typeclass.as_numpy_dtype()
    return dtype
