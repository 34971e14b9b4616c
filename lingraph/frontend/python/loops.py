"""`for` and `while`. The first trips run as they are written, and show whether the loop should stay a loop."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from lingraph.core.errors import TracingError
from lingraph.frontend import scope, sizes
from lingraph.frontend.python.branches import branch, negation, truth
from lingraph.frontend.python.lists import PartialList, extend
from lingraph.frontend.python.merge import is_array, is_same
from lingraph.frontend.python.regions import Region, region
from lingraph.frontend.python.roll import Roll
from lingraph.frontend.python.sequences import Walk, walk_of
from lingraph.frontend.tracer import Tracer, load

#: A body takes an item, and tells whether the loop stops. That may be traced.
Body = Callable[[Any], Any]

#: A loop unrolls if it has no more trips, or no more operations in all, than these.
FEW_TRIPS, FEW_OPERATIONS = 2, 64
#: After this many trips without a traced operation, a loop counts as plain Python until it has one.
QUIET_TRIPS = 4
#: A first trip that differs from the others is left outside the loop. After this many attempts, the loop unrolls.
ATTEMPTS = 2


def loop(items: Iterable[Any], body: Body) -> None:
    if not scope.is_tracing():
        _unroll(items, body)
        return
    own = scope.current()
    was_repeated, own.is_repeated = own.is_repeated, True
    try:
        if not (walk := walk_of(items)):
            _unroll(items, body)
        elif isinstance(length := walk.length(), Tracer) and not _is_known(length):
            Roll(walk, body, 0, _where()).run(could_unroll=False, may_lose_track=True)
        else:
            _run(walk, body, 0, ATTEMPTS)
    finally:
        own.is_repeated = was_repeated


def _is_known(length: Tracer) -> bool:
    """Whether the call that is traced tells how many trips there are."""
    return length.index is not None and sizes.is_of_arguments(length.index)


def _is_long(walk: Walk, position: int) -> bool:
    """Whether more than a few trips are left. A symbolic number of them counts as many."""
    return isinstance(length := walk.length(), Tracer) or length - position > FEW_TRIPS


def collect(items: Iterable[Any], make: Callable[[tuple[Any]], list[Any]]) -> Any:
    """A list comprehension. `make` gives its part for one item."""
    made: list[Any] = []

    def body(item: Any) -> bool:
        extend(made, make((item,)))
        return False

    body.site = make.__code__  # type: ignore[attr-defined]
    loop(items, body)
    return load(made)


def finds(wanted: bool, items: Iterable[Any], make: Callable[[tuple[Any]], list[Any]]) -> Any:
    """`any` of a generator expression, or with `wanted` False, `all`. It stops at the item that decides."""
    found = [False]

    def body(item: Any) -> Any:
        for test in map(truth, PartialList(make((item,))).resolve()):
            found[0] = test if wanted else negation(test)
        return found[0]

    body.site = make.__code__  # type: ignore[attr-defined]
    loop(items, body)
    return found[0] if wanted else negation(found[0])


def kept(test: Any, make: Callable[[], list[Any]], is_summed: bool) -> Any:
    """The items of a comprehension that its `if` lets through."""
    if not isinstance(test, Tracer):
        return make() if test else []
    if is_summed:
        return [branch(test, lambda: functools.reduce(operator.add, make(), 0), lambda: 0)]
    made: list[Any] = []
    branch(test, lambda: extend(made, make()), lambda: None)
    return made


def _site(body: Body) -> int:
    """Tells one loop in the user's code from the others."""
    return id(getattr(body, "site", body.__code__))


def _where() -> str:
    return f"the loop at {scope.user_line()}"


def _unroll(items: Iterable[Any], body: Body, stop: Any = False) -> None:
    for item in items:
        stop = branch(negation(stop), functools.partial(body, item), lambda: True)
        if stop is True:
            break


def _run(walk: Walk, body: Body, position: int, attempts: int) -> None:
    """Runs the trips from `position` on."""
    trace, stop = scope.current().trace, False
    is_busy = _site(body) not in trace.quiet_loops
    while stop is False and walk.has(position):
        length, operations = walk.length(), trace.operations
        attempts *= _site(body) not in trace.obstacles or length is None
        if (
            attempts
            and (is_busy or isinstance(length, Tracer))
            and (length is None or (trace.may_roll and _is_long(walk, position)))
        ):
            try:
                trips, stop = _attempt(walk, body, position, is_last=attempts == 1)
            except _Obstacle as obstacle:
                trips, stop, attempts = 1, body(walk.item(position)), attempts - 1
                if not attempts and length is None and isinstance(stop, Tracer):
                    raise obstacle.__cause__ from None  # type: ignore[misc]
                trace.obstacles.update({} if attempts else {_site(body): str(obstacle)})
        else:
            trips, stop = 1, body(walk.item(position))
        position, is_busy = position + trips, trace.operations > operations
    if isinstance(stop, Tracer) and walk.length() is None:
        branch(negation(stop), functools.partial(_run, walk, body, position, max(attempts, 1)), lambda: None)
    elif isinstance(stop, Tracer) and attempts and trace.may_roll and _is_long(walk, position):
        branch(negation(stop), functools.partial(_run, walk, body, position, attempts), lambda: None)
    elif isinstance(stop, Tracer):
        _unroll(map(walk.item, range(position, walk.length())), body, stop)


class _Obstacle(Exception):
    """Why a loop couldn't be rolled. All is as it was before the attempt."""


def _attempt(walk: Walk, body: Body, first: int, is_last: bool) -> tuple[int, Any]:
    """Runs a few trips. Gives their number and whether the loop stops, or rolls the whole rest in their place."""
    trace, length = scope.current().trace, walk.length()
    operations, partial_lists, seals = trace.operations, dict(trace.partial_lists), len(trace.seals)
    limits, margins = dict(trace.signature.limits), list(trace.signature.margins)
    with region(body, walk) as trial:
        trial.is_kept = True
        trips, stop, is_worth_rolling = trial.run(lambda: _first_trips(walk, body, first))
        if not is_worth_rolling or walk.length() != length:
            trace.quiet_loops.update([_site(body)] if trace.operations == operations else [])
            return trips, stop
        trial.take_stock()
        if trial.is_final:
            if length is None and isinstance(stop, Tracer):
                raise scope.refusal(f"{_where()} ends as data decides, but {trial.obstacle}")
            trace.obstacles[_site(body)] = f"{_where()} can't stay a loop: {trial.obstacle}"
            return trips, stop
        trial.is_kept = False
    work = (trace.operations - operations) // trips
    asleep = [shadow for shadow in trial.arrays if not shadow.content]
    try:
        trace.operations, trace.has_rolled = operations, True
        trace.signature.limits, trace.signature.margins = limits, margins  # the loop may have no trip at all
        if stop is False and length is not None and trips == 1 and (period := _period(trial)) > 1:
            return _in_groups(walk, body, first, period), False
        roll = Roll(walk, body, first, _where())
        roll.state.learn(trial, stop, trips)
        could_unroll = (
            type(length) is int and length - first <= 256 and (length - first) * work < scope.LONGEST_TRACE / 2
        )
        roll.run(could_unroll, may_lose_track=is_last)
    except Exception as error:
        if (
            trace.signature.pinned
            or trace.needed
            or trace.lists
            or (trace.wants_late_generators and not trace.makes_generators_late)
        ):
            raise
        trace.operations, trace.partial_lists = operations, partial_lists
        del trace.seals[seals:]
        for shadow in asleep:
            shadow.content = None
        cause = str(error) if isinstance(error, TracingError) else f"In {_where()}, {type(error).__name__}: {error}"
        raise _Obstacle(cause) from error
    return 0, True


def _first_trips(walk: Walk, body: Body, first: int) -> tuple[int, Any, bool]:
    """Gives how many it ran, whether the loop stops, and whether it should be rolled."""
    trace, trips = scope.current().trace, 0
    operations = trace.operations
    while True:
        stop, trips = body(walk.item(first + trips)), trips + 1
        work, length = trace.operations - operations, walk.length()
        if stop is not True and isinstance(length, Tracer):
            return trips, stop, True
        if stop is True or not walk.has(first + trips) or (not work and trips == QUIET_TRIPS):
            return trips, stop, False
        expected = work * trace.may_roll if length is None else work * (length - first) / trips
        if isinstance(stop, Tracer) or expected > FEW_OPERATIONS:
            return trips, stop, True


def _period(trial: Region) -> int:
    """After how many trips the variables are back with their own arrays, if the body writes to and swaps them."""
    moves = [(slot.get(), end.item) for slot, end in trial.slots.values() if is_array(slot.get()) and end.is_settled]
    sources = [next((i for i, (old, _) in enumerate(moves) if is_same(old, new)), None) for _, new in moves]
    return len(moves) if (trial.cells or trial.arrays) and len(moves) == len({*sources} - {None}) else 1


def _in_groups(walk: Walk, body: Body, first: int, size: int) -> int:
    """Runs as many whole groups of trips as there are, as one loop. Gives the number of those trips."""
    groups = (walk.length() - first) // size

    def group(number: Any) -> bool:
        for offset in range(size):
            if body(walk.item(first + size * number + offset)) is not False:
                raise scope.refusal(f"{_where()} swaps arrays and may stop early")
        return False

    roll = Roll(Walk(lambda: groups, lambda number: number), group, 0, _where())
    roll.run(could_unroll=False, may_lose_track=True)
    return operator.index(groups * size)
