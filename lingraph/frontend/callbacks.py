"""`lingraph.callback`, and the token that keeps callbacks in the order in which they were written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.values import ArrayType
from lingraph.frontend import scope
from lingraph.frontend.cells import Cell
from lingraph.frontend.constants import supported
from lingraph.frontend.tracer import Tracer, load
from lingraph.frontend.trees import Atom, Tree, flatten
from lingraph.library_nodes.callback import Callback


class Unordered(TracingError):
    """A callback is in a body that has no token yet. What runs that body traces it again with one."""


def callback(fn: Callable[..., Any], like: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `fn(*args, **kwargs)` in Python each time that the compiled code comes here, and gives its result.

    `like` has the structure, shapes and dtypes of that result, or is None if there is none. `fn` gets copies of the
    traced arrays. Outside a traced function, this is a plain call.
    """
    if not callable(fn):
        raise TypeError(f"callback takes a function, not {type(fn).__name__}")
    if not scope.is_tracing():
        return fn(*args, **kwargs)
    return call_later(getattr(fn, "__name__", type(fn).__name__), lambda _, *a, **k: fn(*a, **k), like, args, kwargs)


class Invocation(NamedTuple):
    """What the compiled code calls for one callback."""

    function: Callable[..., Any]
    #: Where the user wrote it.
    origin: str
    #: The arguments, with a `Slot` for each traced one.
    arguments: Tree
    parts: list[Any]
    operands: int
    results: Tree | None
    ranks: list[int]

    def __call__(self, memory: dict[Any, Any], *arrays: np.ndarray) -> None:
        args, kwargs = self.arguments.build(x.read(arrays) if type(x) is Slot else x for x in self.parts)
        result = self.function(memory, *args, **kwargs)
        try:
            leaves = self.results.leaves_of(result) if self.results else []
        except ValueError as error:
            raise TypeError(f"{self.origin} gave a result of another structure than `like`: {error}") from None
        for leaf, target, rank in zip(map(np.asarray, leaves), arrays[self.operands :], self.ranks, strict=True):
            shape = target.shape if rank else ()
            if leaf.shape != shape or not np.can_cast(leaf.dtype, target.dtype, "same_kind"):
                raise TypeError(f"{self.origin} gave {leaf.dtype}{[*leaf.shape]}, not {target.dtype}{[*shape]}")
            target[...] = leaf


class Slot(NamedTuple):
    """Which operand an argument is, and the traced array that it was."""

    position: int
    ndim: int
    weak: bool

    def read(self, arrays: Sequence[np.ndarray]) -> Any:
        array = arrays[self.position]
        return array.copy() if self.ndim else array.item() if self.weak else array.reshape(())[()]


def call_later(
    name: str,
    function: Callable[..., Any],
    like: Any,
    args: Sequence[Any] = (),
    kwargs: dict[str, Any] | None = None,
    is_draw: bool = False,
) -> Any:
    """As `callback`, for a `function` that first takes a dict which lasts for one call of the compiled code."""
    own, order = scope.current(), order_cell()
    if reason := own.trace.no_callbacks or (is_draw and own.no_draws):
        raise scope.refusal(f"{name} has to run in Python at each call, {reason}")
    scope.count_operation()
    parts, arguments = flatten((tuple(args), kwargs or {}), _as_it_is_now)
    traced = {id(x): x for x in parts if isinstance(x, Tracer)}
    slots = {key: Slot(position, x.ndim, x.weak) for position, (key, x) in enumerate(traced.items())}
    outlines, results = flatten(like, lambda _, part: load(part))
    types = [
        ArrayType(
            x.sizes if isinstance(x, Tracer) else np.shape(x),
            supported(getattr(x, "dtype", None) or np.asarray(x).dtype),
        )
        for x in outlines
    ]
    node = Callback(name, len(own.trace.callbacks), len(traced), types, is_draw)
    node.origin = f"{name} at {scope.user_line()}"
    parts = [slots.get(id(x), x) for x in parts]
    own.trace.callbacks.append(
        Invocation(
            function,
            node.origin,
            arguments,
            parts,
            len(traced),
            None if like is None else results,
            [x.ndim for x in types],
        )
    )
    done, *outputs = node(order.value, *(x.value for x in traced.values()))
    order.set(done)
    are_weak = (type(x) in (bool, int, float, complex) or getattr(x, "weak", False) for x in outlines)
    return results.build(Tracer.of(value, weak=weak) for value, weak in zip(outputs, are_weak, strict=True))


def _as_it_is_now(path: Any, part: Any) -> Any:
    """The trace may go on to change an array. An object with nothing traced in it is passed on itself."""
    part = load(part)
    if type(part) is np.ndarray:
        return part.copy()
    is_kept = not isinstance(part, Tracer | tuple | list | dict)
    return Atom(part) if is_kept and not any(isinstance(load(x), Tracer) for x in flatten(part)[0]) else part


def order_cell() -> Cell:
    """The cell of the token that the last callback gave."""
    if (cell := scope.current().order) is None:
        raise Unordered(
            f"{scope.user_line()}: a callback can't run in the condition of lg.while_loop; use a while loop"
        )
    assert isinstance(cell, Cell)
    return cell


def in_order(function: Callable[..., Any], token: Tracer, *args: Any) -> tuple[Any, Tracer]:
    """Calls a body whose callbacks come after `token`. Gives its result, and the token after them."""
    scope.current().order = cell = Cell(token.value)
    return function(*args), Tracer.of(cell.value)


def threading_token(run: Callable[[Tracer], tuple[Any, Tracer]]) -> Any:
    """Runs a loop or branch that takes the current token, and gives its result and the next token."""
    result, token = run(Tracer.of(order_cell().value))
    order_cell().set(token.value)
    return result
