"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import abc
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lingraph.core.guards.kinds import STAND_INS
from lingraph.core.guards.origins import original_of
from lingraph.core.layout import Layout
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import Shape, Size, is_fixed, tidy
from lingraph.core.structure import Update, broadcast_to, reshape, view
from lingraph.core.values import BOOL, INDEX, ArrayType, Value, ancestors, apply, next_serial
from lingraph.frontend import fitting, naming, scope, sizes
from lingraph.frontend.cells import Cell, is_awake, shadow_of
from lingraph.frontend.constants import constant, supported
from lingraph.frontend.dispatch import HANDLERS, dispatch
from lingraph.frontend.scope import refusal
from lingraph.library_nodes.elementwise import cast, evaluate, full, iota
from lingraph.library_nodes.scatter import Scatter
from lingraph.runtime.cuda.device import is_gpu_array


@dataclass(eq=False, repr=False)
class Tracer:
    """Like an ndarray, a view of a cell. Its methods and operators are in `methods.py`."""

    cell: Cell
    layout: Layout
    #: Added to the layout's offset, in a view that a traced integer chose.
    shift: Value | None = None
    #: Stands for a Python number, which takes on the precision of the arrays that it meets.
    weak: bool = False
    #: With no dimensions, it is still an array that can be changed, and not a number.
    boxed: bool = False
    #: How many of its first axes stand for Python's lists, as in a list of numbers among the arguments.
    lists: int = 0
    #: For a Python integer, the same as an expression in sizes and the counters of loops, if there is one.
    index: Size | None = field(default=None, init=False)
    born: int = field(default_factory=next_serial, init=False)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...

        __add__ = __sub__ = __rmul__ = __getitem__

    @classmethod
    def of(cls, value: Value, frozen: str = "", weak: bool = False) -> Tracer:
        supported(value.dtype)
        return cls(Cell(value, frozen), Layout.dense(value.shape), weak=weak)

    @property
    def shape(self) -> tuple[Any, ...]:
        """As the user's code sees it, with a traced integer for each symbolic size."""
        return shape if is_fixed(*(shape := self.layout.shape)) else tuple(map(_for_caller, shape))

    @property
    def sizes(self) -> Shape:
        """The shape as the value graph has it."""
        return self.layout.shape

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.sizes, self.dtype)

    @property
    def dtype(self) -> np.dtype:
        return self.cell.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def size(self) -> Any:
        return _for_caller(self.layout.size)

    @property
    def value(self) -> Value:
        if self.cell.trace is not scope.current().trace:
            raise refusal("a traced array from another call was used; return it instead of storing it")
        return self.gather(self.positions()) if self.shift else view(self.cell.value, self.layout)

    def viewed(self, layout: Layout) -> Tracer:
        return replace(self, layout=layout, weak=False, boxed=False, lists=0)

    def ask_for_list(self) -> NoReturn:
        """Has the function traced again with a real list in the place of this argument."""
        self.cell.trace.lists.add(self.cell.value)
        raise refusal("a list of numbers is used as a list")

    def overwrite_cell(self, new: Value) -> None:
        self._check_is_writable()
        self.cell.write(new)

    def _check_is_writable(self) -> None:
        if self.lists:
            self.ask_for_list()
        if self.cell.frozen or self.layout.repeats or sizes.is_sure(self.layout.size - self.cell.type.size - 1):
            what = self.cell.frozen or "a view that repeats elements"
            raise refusal(f"can't write to {what}; write to a .copy() of it")

    def positions(self, extra: Value | None = None) -> Value:
        """Where each element is in the cell."""
        total = full((), self.layout.offset, INDEX)
        terms = [scaled(iota(n, self.ndim - 1 - axis), stride) for axis, (n, stride) in enumerate(self.layout.axes)]
        for term in (*terms, self.shift, extra):
            total = evaluate("add", INDEX, total, term) if term else total
        return total

    def gather(self, positions: Value) -> Value:
        return evaluate("take", self.dtype, _flat(self.cell.value), positions)

    def write(self, new: Value, positions: Value | None = None) -> None:
        """Broadcasts `new` into this view, or into the given positions of its cell."""
        cell = self.cell
        self._check_is_writable()
        positions = positions or (self.shift and self.positions())
        shape = positions.shape if positions else self.sizes
        while new.type.ndim > len(shape) and sizes.equal(new.shape[0], 1):
            new = reshape(new, new.shape[1:])
        if not fitting.stretches_to(new.shape, shape):
            raise ValueError(f"could not broadcast input array from shape {new.shape} into shape {shape}")
        new = cast(fitting.fitted_to_broadcast(new, shape), self.dtype)
        if positions:
            (whole,) = Scatter("scatter")(_flat(cell.value), _flat(positions), _flat(broadcast_to(new, shape)))
            cell.write(reshape(whole, cell.type.shape))
        elif self.layout == Layout.dense(cell.type.shape):
            cell.write(broadcast_to(new, shape))
        else:
            cell.write(*apply(Update(self.layout), cell.value, new))

    def plain(self) -> int | None:
        """Its value, if it is a size that follows from the arguments' shapes. The trace then holds for no other."""
        return None if self.index is None else sizes.value_now(self.index)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if (number := self.plain()) is not None:
            return np.array(number, dtype)
        name = naming.library_call() or naming.compiled_call()
        if name and (not name.startswith("np.") or name.startswith("np.random.")):
            raise refusal(f"{name} can't take a traced array{naming.way_out(name, HANDLERS)}")
        self.blame()
        raise refusal(
            f"a traced array can't become a NumPy array{name and f', as {name} needs'}. Use np.stack to build an array "
            f"from traced parts, and np.zeros_like for one to write into{naming.unconverted()}"
        )

    def __bool__(self) -> bool:
        if self.index is not None and (is_zero := sizes.equal(self.index, 0)) is not None:
            return not is_zero
        self.blame()
        raise refusal(f"can't branch on a traced value here; write an if statement or np.where{naming.unconverted()}")

    def __index__(self) -> int:
        if (number := self.plain()) is not None:
            return number
        self.blame(floats=self.dtype.kind in "iu")
        if self.index is not None:
            raise refusal(
                f"a size that depends on data or on a loop's counter must be known here{naming.unconverted()}"
            )
        raise refusal(
            "a traced value can't become a Python integer here. Pass it as an argument of its own, or compute with it "
            f"as it is{naming.unconverted()}"
        )

    def blame(self, floats: bool = False) -> bool:
        """Its value is needed now. If that follows from integer arguments alone, they are noted, to become static."""
        if not (own := scope.innermost()) or not isinstance(value := self.cell.content, Value):
            return False
        sources = parameters_behind(value) - own.trace.constants.keys()
        if sources <= own.trace.numbers and (floats or all(x.dtype.kind in "iub" for x in sources)):
            own.trace.needed |= sources
        return bool(own.trace.needed)

    def __float__(self) -> float:
        if (number := self.plain()) is not None:
            return float(number)
        self.blame()
        if (name := naming.called()).startswith(("math.", "cmath.")):
            raise refusal(f"{name} can't take a traced value{naming.way_out(name, HANDLERS)}")
        raise refusal(
            f"a traced value can't become a Python number here; compute with it as it is{naming.unconverted()}"
        )

    def __round__(self, digits: int | None = None) -> NoReturn:
        raise refusal("round can't take a traced value here; np.round can")

    def __format__(self, specification: str) -> str:
        if (number := self.plain()) is not None:
            return format(number, specification)
        if specification or (self.weak and self.dtype == INDEX):  # an integer's text may be a key or a name
            self.blame()
            raise refusal("a traced value has no digits yet; format it inside the call of print, or return it")
        return repr(self)

    __int__, __complex__ = __index__, __float__

    def __hash__(self) -> int:
        if (number := self.plain()) is not None:
            return hash(number)
        self.blame()
        raise refusal("a traced value can't be a key of a dict, set or cache; index an array with it instead")

    def __len__(self) -> int:
        return operator.index(self.length())

    def length(self) -> Any:
        """As `len`, with a traced integer for a symbolic size."""
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return counted(self.sizes[0])

    def __iter__(self) -> Iterator[Tracer]:
        return (self[i] for i in range(len(self)))

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        if scope.is_tracing() and (number := self.plain()) is not None:
            return str(number)
        return f"<traced {self.dtype}{list(self.sizes)}>"


STAND_INS.add(Tracer)


def counted(expression: Size) -> Any:
    """A traced Python integer for the expression, or a plain one if there is no symbol in it."""
    if is_fixed(expression := tidy(expression)):
        return expression
    number = Tracer.of(full((), expression, INDEX), weak=True)
    number.index = expression
    return number


def _for_caller(size: Size) -> Any:
    """Code that isn't converted may ask whether a size is an int, so it gets one if there is one."""
    if is_fixed(size):
        return size
    frame = next(x for x in scope.frames(sys._getframe()) if x.f_globals is not globals())
    takes_traced = scope.package_of_frame(frame) == "lingraph" or original_of(frame.f_code)
    return counted(size) if takes_traced or (number := sizes.value_now(size)) is None else number


def parameters_behind(*values: Value) -> set[Value]:
    return {x for x in (*values, *(x for step in ancestors(values) for x in step.inputs)) if not x.step}


def _flat(value: Value) -> Value:
    return reshape(value, (value.type.size,))


def scaled(index: Value, stride: Size) -> Value:
    return evaluate("multiply", INDEX, index, full((), stride, INDEX))


def as_tracer(item: Any) -> Tracer:
    """A tracer for anything that NumPy would take as an array."""
    if isinstance(item := load(item), Tracer):
        return item
    if isinstance(item, list | tuple) and holds_a_tracer(item):
        return Tracer.of(dispatch(np.stack, item).value)
    if is_gpu_array(item):
        raise scope.refusal("an array in GPU memory can't be watched for changes; pass it as an argument")
    if isinstance(item, np.ma.MaskedArray) or (array := np.asarray(item)).dtype.kind not in "biufc":
        raise refusal(f"a {type(item).__name__} is not a dense array of numbers")
    return Tracer.of(constant(array), "an array from outside the function", type(item) in (bool, int, float, complex))


def holds_a_tracer(item: Any) -> bool:
    """Whether it is one, or a list or tuple with one in it at any depth."""
    item = load(item)
    return any(map(holds_a_tracer, item)) if isinstance(item, list | tuple) else isinstance(item, Tracer)


def is_traced(key: Any) -> bool:
    """Whether there is a traced value in an index."""
    if isinstance(key, slice):
        return is_traced([key.start, key.stop, key.step])
    return any(map(is_traced, key)) if isinstance(key, list | tuple) else isinstance(peek(key), Tracer)


def in_place(array: Any) -> Tracer:
    """A tracer through which the array itself is read and written, where `as_tracer` would give a copy."""
    if isinstance(array, Tracer):
        return array
    if found := type(array) is np.ndarray and shadow_of(array):
        return Tracer(*found, boxed=True)
    return as_tracer(array)


class Deferred(abc.ABC):
    """What a variable holds if its value can't be told before it is used."""

    @abc.abstractmethod
    def resolve(self) -> Any: ...


def peek(item: Any) -> Any:
    """What an object stands for now. An ordinary array into which traced values were written is a traced array."""
    if isinstance(item, np.ndarray):
        return awake_view(item) if is_awake(item) else item
    return peek(item.resolve()) if isinstance(item, Deferred) else item


def awake_view(array: np.ndarray) -> Tracer:
    if not (found := type(array) is np.ndarray and shadow_of(array)):
        raise refusal(f"traced values were written to the memory of this {type(array).__name__}; use a .copy()")
    return Tracer(*found, boxed=True)


def load(item: Any) -> Any:
    """As `peek`, for code that may use all of a list. Converted code passes everything that it reads through this."""
    if type(item) is list and (own := scope.innermost()) and (partial := own.trace.partial_lists.get(id(item))):
        return partial.resolve()
    return peek(item)


def value_of(item: Any, dtype: np.dtype | None = None) -> Value:
    """Converted to `dtype`. As in NumPy, a Python integer must fit it."""
    if dtype is not None and type(item) in (int, float, complex):
        return full((), item, supported(dtype))
    value = (tracer := as_tracer(item)).value
    if dtype is None:
        return value
    converted = cast(value, supported(dtype))
    if tracer.weak and tracer.dtype == INDEX != dtype and dtype.kind in "iu":
        return evaluate("exact", dtype, converted, value, origin=f"arithmetic at {scope.user_line()}")
    return converted


def call(node: Operation, *operands: Value) -> list[Tracer]:
    """Applies a library node, which then knows the user's line."""
    site = node.can_fail() and scope.catcher_of(np.linalg.LinAlgError)
    note = f" (compiled code can't catch, so the try at {site} has no effect)" if site else ""
    if isinstance(node, MatrixOperation) and not is_fixed(*(size for x in operands for size in x.shape)):
        operands = tuple(fitting.operands_for(node, operands))
    outputs = node.replace(origin=f"{node.name} at {scope.user_line()}{note}")(*operands)
    results = [Tracer.of(reshape(x, tuple(map(sizes.simplified, x.shape)))) for x in outputs]
    return [keep(results[0]), *results[1:]] if site else results


def keep(item: Any) -> Any:
    """Has a result computed even if nothing uses it, since the user is waiting to see whether that raises."""
    value = item.cell.content if isinstance(item, Tracer) and item.layout.size != 0 else None
    if isinstance(value, Value) and value.step and value.step.operation.can_fail() and not value.step.operation.bodies:
        corner = view(value, Layout.dense(())) if is_fixed(*value.shape) else value  # which may be empty
        scope.current().checks.append(dispatch(np.all, Tracer.of(evaluate("equal", BOOL, corner, corner))).value)
    return item


def with_plain_sizes(item: Any) -> Any:
    """The item, with their values in the place of the sizes that have one."""
    if type(item) is tuple:
        return tuple(map(with_plain_sizes, item)) if holds_a_tracer(item) else item
    return number if isinstance(item, Tracer) and (number := item.plain()) is not None else item


def known(item: Any, what: str) -> np.ndarray:
    """Numbers that decide a shape, and so must be known while tracing."""
    if holds_a_tracer(item := with_plain_sizes(tuple(item) if type(item) is list else item)):
        as_tracer(item).blame(floats=True)
        raise refusal(f"{what} decides a shape, and can't depend on data; pass it as an argument of its own")
    return np.asarray(item)
