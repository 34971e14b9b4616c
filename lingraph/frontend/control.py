"""Loops and branches that stay loops and branches. Outside a traced function they run in Python."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from lingraph.core.sizes import Shape, Size, is_fixed, symbols_in
from lingraph.core.structure import Cond, Scan, While, reshape
from lingraph.core.values import BOOL, ArrayType, Function, Value, apply, close_over, next_serial
from lingraph.frontend import scope, sizes
from lingraph.frontend.callbacks import Unordered, in_order, threading_token
from lingraph.frontend.cells import Cell
from lingraph.frontend.checks import tied, token
from lingraph.frontend.counters import affine, as_extent
from lingraph.frontend.fitting import agree, fitted, simplest, with_trips_known
from lingraph.frontend.jit import jit
from lingraph.frontend.numpy.ufuncs import result_type
from lingraph.frontend.python.effects import trace_body
from lingraph.frontend.python.runtime import call
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, value_of
from lingraph.frontend.trees import Tree, flatten


class Bodies:
    """Traces functions apart from the one that they are written in."""

    def __init__(
        self,
        name: str,
        reports_checks: bool = False,
        no_draws: str = "",
        is_inlined: bool = False,
        is_deferred: bool = False,
    ) -> None:
        """A body's checks are tied to its results. With `reports_checks`, they give a last result of their own.

        That result also stands for the body's callbacks, and `report` passes it on. `name` is what runs the bodies.
        A body that `is_inlined` leaves its sizes to the caller, and gives their values after all else. One that
        `is_deferred` runs at some later time, so its callbacks are ordered only among themselves.
        """
        self._outer = Cell(token([])) if is_deferred else scope.current().order
        self.start, self._name, self._no_draws = next_serial(), name, no_draws
        self._reports_checks, self.has_checks, self._has_callbacks = reports_checks, False, False
        self._is_inlined = is_inlined
        #: The symbols of those sizes, each with its range.
        self.sizes: list[tuple[Any, tuple[Size, Size]]] = []

    def report(self, result: Value) -> None:
        scope.current().checks.append(result)
        if self._has_callbacks:
            self._outer.set(result)

    def trace(self, function: Callable[..., Sequence[Any]], like: Sequence[Tracer]) -> tuple[Function, list[Tracer]]:
        """Traces a body for arguments `like` these. It also gives the results as tracers, for their types."""
        first_count = scope.current().trace.counts
        with scope.entered() as own:
            parameters = tuple(Value(x.type) for x in like)
            frozen = f"an argument of the function that {self._name} runs"
            arguments = [Tracer.of(p, frozen, x.weak) for p, x in zip(parameters, like, strict=True)]
            own.is_repeated |= not self._reports_checks
            own.no_draws = self._no_draws or own.no_draws
            order = own.order = Cell(self._outer.value) if self._reports_checks and self._outer else None
            results = [as_tracer(result) for result in function(*arguments)]
            if order and order.value is not self._outer.value:
                own.checks.append(order.value)
                self._has_callbacks = True
            if own.checks and self._reports_checks:
                results.append(Tracer.of(token(own.checks)))
            elif own.checks:
                results = [Tracer.of(tied(x.value, own.checks), weak=x.weak) for x in results]
            self.has_checks = bool(own.checks)
            values = tuple(result.value for result in results)
            if self._is_inlined:
                self.sizes = [(x, own.ranges[x]) for x in own.ranges if x.name in own.counts]
                return Function(parameters, (*values, *own.counts.values())), results
            if symbols_in(*(size for x in values for size in x.shape)) & own.counts.keys():
                raise refusal(f"the function that {self._name} runs gives an array whose shape depends on data")
            values = own.bound(values)
        own.trace.counts = first_count  # a second trace must give the same graph
        return Function(parameters, values), [Tracer.of(x, weak=y.weak) for x, y in zip(values, results, strict=True)]

    def trace_pure(
        self,
        function: Callable[..., Sequence[Any]],
        like: Sequence[Tracer],
        own: Callable[..., Any],
        operands: Sequence[Any] = (),
        is_branch: bool = False,
    ) -> tuple[Function, list[Tracer]]:
        """As `trace`, but refuses the side effects of the user's function `own`, which gets these `operands`."""

        def identity(traced: tuple[Function, list[Tracer]]) -> Hashable:
            (body,), captured = self.close(traced[0])
            return body.key, *captured

        return trace_body(own, dict(enumerate(operands)), lambda: self.trace(function, like), identity, is_branch)

    def close(self, *bodies: Function) -> tuple[list[Function], list[Value]]:
        return close_over(bodies, lambda value: value.step is None or value.step.serial < self.start)


def like(a: Tracer, shape: Shape) -> Tracer:
    """A tracer for a new parameter with this shape and the dtype of `a`."""
    return Tracer.of(Value(ArrayType(shape, a.dtype)))


def common_length(arrays: Sequence[Tracer], *others: Size) -> Size | None:
    """The length that the arrays share with these other lengths, or None if they don't."""
    lengths = [*(affine(x.length()) for x in arrays), *others]
    return simplest(*lengths) if lengths and all(agree((x,), (lengths[0],)) for x in lengths) else None


def _leaves(tree: Tree, item: Any, what: str) -> list[Any]:
    try:
        return tree.leaves_of(item)
    except ValueError as error:
        raise refusal(f"{what} has another structure: {error}") from None


def _trace_loop(
    bodies: Bodies,
    own: Callable[..., Any],
    body: Callable[..., Sequence[Any]],
    carries: list[Tracer],
    others: Sequence[Tracer],
) -> Function:
    """Traces a loop's `body`, which calls the user's `own`. A Python number as a carry takes the body's dtype."""
    while True:
        function, results = bodies.trace_pure(body, [*carries, *others], own)
        changed = False
        for i, (old, new) in enumerate(zip(carries, results, strict=False)):
            dtype = result_type(old, new)
            if old.weak and (dtype != old.dtype or not new.weak):
                carries[i], changed = Tracer.of(value_of(old, dtype), weak=new.weak), True
        if not changed:
            break
    for i, (old, new) in enumerate(zip(carries, results, strict=False)):
        if (
            not agree(old.sizes, new.sizes)
            or not all(map(sizes.equal, old.sizes, new.sizes))
            or (old.dtype != new.dtype and not (new.weak and result_type(old, new) == old.dtype))
        ):
            raise refusal(f"carry {i} goes in as {old} and comes out as {new}; it must keep its shape and dtype")
    kept = (
        reshape(value_of(Tracer.of(value), old.dtype), old.sizes)
        for value, old in zip(function.results, carries, strict=False)
    )
    return Function(function.parameters, (*kept, *function.results[len(carries) :]))


def _final(outputs: Sequence[Value], carries: Sequence[Tracer]) -> list[Tracer]:
    """The carries after the loop. One that stayed a Python number on every trip still counts as one."""
    return [Tracer.of(value, weak=carry.weak) for value, carry in zip(outputs, carries, strict=False)]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    Gives the last carry and the stacked `y`. `init` is the first carry. `length` is the number of trips, and is needed
    if `xs` is None. `reverse` goes from the last `x` to the first.
    """
    arrays, x_tree = flatten(xs)
    given = [] if length is None else [as_extent(length)]
    if scope.is_tracing():
        count = common_length([*map(as_tracer, arrays)], *given)
    else:
        count = lengths.pop() if len(lengths := {*map(len, arrays), *given}) == 1 else None
    if count is None or (is_fixed(count) and count < 0):
        raise ValueError("scan needs a length, or arrays that all have one length")
    if is_fixed(count) and count >= 2**63:
        raise ValueError(f"scan can't count to {count}, which needs more than 64 bits")
    if not scope.is_tracing():
        return _scan_in_python(f, init, arrays, x_tree, count, reverse)
    try:
        return _scan(f, init, arrays, x_tree, count, reverse)
    except Unordered:

        def step(carry: Any, x: Any) -> Any:
            (new, y), token = in_order(functools.partial(call, f), carry[1], carry[0], x)
            return (new, token), y

        def run(token: Tracer) -> tuple[Any, Tracer]:
            (last, token), ys = _scan(step, (init, token), arrays, x_tree, count, reverse)
            return (last, ys), token

        return threading_token(run)  # type: ignore[no-any-return]


def _scan(
    f: Callable[..., Any], init: Any, arrays: list[Any], x_tree: Tree, count: Size, reverse: bool
) -> tuple[Any, Any]:
    arrays = [Tracer.of(fitted(a.value, (count, *a.sizes[1:]))) for a in map(as_tracer, arrays)]
    leaves, carry_tree = flatten(init)
    carries, y_trees = [as_tracer(leaf) for leaf in leaves], []

    def body(*arguments: Tracer) -> list[Any]:
        result = call(f, carry_tree.build(arguments), x_tree.build(arguments[len(carries) :]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise refusal("scan's function must return a pair: the carry, and an output or None")
        ys, y_tree = flatten(result[1])
        y_trees.append(y_tree)
        return [*_leaves(carry_tree, result[0], "the carry that scan's function returns"), *ys]

    bodies = Bodies("scan")
    first_inside = [like(a, a.sizes[1:]) for a in arrays]
    (closed,), captured = bodies.close(_trace_loop(bodies, f, body, carries, first_inside))
    operation = with_trips_known(Scan(closed, count, len(carries), len(arrays), reverse))
    outputs = apply(operation, *(a.value for a in (*carries, *arrays)), *captured)
    return carry_tree.build(_final(outputs, carries)), y_trees[-1].build(map(Tracer.of, outputs[len(carries) :]))


def _scan_in_python(
    f: Callable[..., Any], carry: Any, arrays: list[Any], x_tree: Tree, count: int, reverse: bool
) -> tuple[Any, Any]:
    if count == 0:  # only tracing can tell the outputs' shapes
        return jit(lambda carry, xs: scan(f, carry, xs, 0))(carry, x_tree.build(arrays))  # type: ignore[no-any-return]
    rows: list[Any] = [None] * count
    for i in range(count)[:: -1 if reverse else 1]:
        carry, y = f(carry, x_tree.build(a[i] for a in arrays))
        leaves, y_tree = flatten(y)
        rows[i] = [np.array(leaf) for leaf in leaves]
    return carry, y_tree.build(np.stack(column) for column in zip(*rows, strict=True))


def _truth(item: Any, what: str) -> Value:
    if as_tracer(item).size != 1:
        raise refusal(f"{what} must be a single truth value, not {as_tracer(item)}; use .any() or .all()")
    return reshape(value_of(item, BOOL), ())


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Starts from `init_val`, and runs `value = body_fun(value)` while `cond_fun(value)` holds. Gives the last."""
    if not scope.is_tracing():
        while cond_fun(init_val):
            init_val = body_fun(init_val)
        return init_val
    try:
        return _while_loop(cond_fun, body_fun, init_val)
    except Unordered:
        test, step = (
            (lambda x: call(cond_fun, x[0])),
            (lambda x: in_order(functools.partial(call, body_fun), x[1], x[0])),
        )
        return threading_token(lambda token: _while_loop(test, step, (init_val, token)))


def _while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    leaves, tree = flatten(init_val)
    carries, bodies = [as_tracer(leaf) for leaf in leaves], Bodies("while_loop")
    body = _trace_loop(
        bodies,
        body_fun,
        lambda *xs: _leaves(tree, call(body_fun, tree.build(xs)), "what the body returns"),
        carries,
        [],
    )
    condition, _ = bodies.trace_pure(
        lambda *xs: [Tracer.of(_truth(call(cond_fun, tree.build(xs)), "the condition"))], carries, cond_fun
    )
    closed, captured = bodies.close(condition, body)
    return tree.build(
        _final(apply(While(closed[0], closed[1]), *(carry.value for carry in carries), *captured), carries)
    )


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and else `false_fun(*operands)`. Only that one runs."""
    if not isinstance(pred, Tracer):
        chosen = true_fun if pred else false_fun
        return call(chosen, *operands) if scope.is_tracing() else chosen(*operands)
    try:
        return _cond(pred, true_fun, false_fun, operands)
    except Unordered:
        yes, no = (functools.partial(in_order, functools.partial(call, arm)) for arm in (true_fun, false_fun))
        return threading_token(lambda token: _cond(pred, yes, no, (token, *operands)))


def _cond(pred: Tracer, true_fun: Callable[..., Any], false_fun: Callable[..., Any], operands: Sequence[Any]) -> Any:
    choice, bodies, trees = _truth(pred, "the condition"), Bodies("cond"), []

    def first() -> list[Any]:
        leaves, tree = flatten(call(true_fun, *operands))
        trees.append(tree)
        return leaves

    def second() -> list[Any]:
        return _leaves(trees[0], call(false_fun, *operands), "what the second branch returns")

    _, yes = bodies.trace_pure(first, [], true_fun, operands, is_branch=True)
    _, no = bodies.trace_pure(second, [], false_fun, operands, is_branch=True)
    for a, b in zip(yes, no, strict=True):
        if (
            a.ndim != b.ndim
            or not all(map(sizes.equal, a.sizes, b.sizes))
            or not (a.dtype == b.dtype or a.weak or b.weak)
        ):
            raise refusal(f"one branch gives {a} and the other {b}; they must agree in shape and dtype")
    dtypes = list(map(result_type, yes, no))
    shapes = [x.sizes for x in yes]
    arms = (map(reshape, map(value_of, results, dtypes), shapes) for results in (yes, no))
    closed, captured = bodies.close(*(Function((), tuple(arm)) for arm in arms))
    outputs = zip(apply(Cond(*closed), choice, *captured), yes, no, strict=True)
    return trees[0].build(Tracer.of(value, weak=a.weak and b.weak) for value, a, b in outputs)
