"""`if`, `and`, `or` and `not` on traced values. Both arms are traced, and what they change is merged."""

from __future__ import annotations

import dis
import itertools
import operator
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.core.guards.origins import is_library_package, original_of
from lingraph.core.structure import Cond, View, reshape
from lingraph.core.values import BOOL, Function, Value, ancestors, apply
from lingraph.frontend import scope, sizes
from lingraph.frontend.cells import Cell, Stale
from lingraph.frontend.checks import require, token
from lingraph.frontend.python.lists import Listed, Lost, PartialList, Stretch, is_plain
from lingraph.frontend.python.merge import Maybe, Merge, Snapshot, is_same, link, snapshot
from lingraph.frontend.python.messages import without_markers
from lingraph.frontend.python.regions import Region, Slot, region, seal, wake
from lingraph.frontend.tracer import Tracer, load, value_of
from lingraph.library_nodes.elementwise import Elementwise, evaluate

#: Arms of no more scalar steps than this both run, and `where` chooses.
CHEAP = 12
#: Each level of a recursion through a traced branch may double the graph.
DEEPEST_RECURSION = 7


def truth(item: Any) -> Any:
    """`bool(item)`, which is a traced Python truth value if it depends on data."""
    if isinstance(item, Maybe) and item.absent is None:
        scope.current().trace.doubtful_reads += 1
        return both(item.flag, lambda: truth(item.wrapped))
    if type(item) is list and scope.is_tracing() and (partial := scope.current().trace.partial_lists.get(id(item))):
        return (bool(item) and is_plain(item[-1:])) or truth(partial.length())
    if not isinstance(item := load(item), Tracer):
        return bool(item)
    if isinstance(item, Listed):
        return truth(item.length())
    if (is_single := sizes.equal(item.layout.size, 1)) is False:
        bool(np.empty(0 if sizes.equal(item.layout.size, 0) else 2))  # raises NumPy's error
        return False
    item = item if is_single and not item.ndim else item.reshape(())
    if item.index is not None:
        return operator.ne(item, 0)
    if item.weak and item.dtype == BOOL and item.cell.content in scope.current().trace.numbers:
        return bool(item)  # a flag among the arguments becomes static
    return Tracer.of(reshape(value_of(item, BOOL), ()), weak=True)


def negation(test: Any) -> Any:
    return Tracer.of(evaluate("logical_not", BOOL, test.value), weak=True) if isinstance(test, Tracer) else not test


def both(first: Any, second: Callable[[], Any]) -> Any:
    return branch(truth(first), second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return branch(truth(first), lambda: first, second)


def branch(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Gives what the chosen arm does. `test` comes from `truth`."""
    if not isinstance(test, Tracer):
        return if_true() if test else if_false()
    scope.count_operation()
    choice, arms = test.value, [Arm(if_true)]
    if arms[0].error:
        _fail_if(choice, arms[0])
        return if_false()
    arms.append(Arm(if_false))
    if arms[1].error:
        _fail_if(negation(test).value, arms[1])
        return if_true()
    if wake([shadow for arm in arms for shadow in arm.region.arrays]):
        return branch(test, if_true, if_false)
    return _join(choice, arms)


class Arm:
    """One arm, traced and taken back. It has a `result`, or the `error` that it always raises."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.error: BaseException | None = None
        arms, code = scope.current().trace.open_arms, getattr(function, "__code__", None)
        if code and original_of(code) and arms.count(id(code)) >= DEEPEST_RECURSION:
            raise scope.refusal("the depth of this recursion depends on data; write it as a while loop")
        with region(function) as self.region:
            self.region.scope.is_conditional = True
            arms.append(id(code))
            try:
                self.result = self.region.snapshot(self.region.run(function))
            except (Exception, SystemExit) as error:
                if not _is_raised_on_purpose(error):
                    raise
                self.error = error
                return
            finally:
                arms.pop()
            self.region.take_stock()
        if self.region.obstacle:
            raise scope.refusal(f"this branch depends on data, but {self.region.obstacle}")


def _is_raised_on_purpose(error: BaseException) -> bool:
    """Whether a `raise` or `assert` of the user's raised it."""
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last and last.tb_next:
        last = last.tb_next
    if not last or isinstance(error, TracingError) or is_library_package(scope.package_of_frame(frame)):
        return False
    return frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _fail_if(taken: Value, arm: Arm) -> None:
    assert arm.error
    if checks := arm.region.scope.checks:  # they come first
        bodies, captured = arm.region.close(Function((), (token(checks),)), Function((), (token([]),)))
        scope.current().checks += apply(Cond(*bodies), taken, *captured)
    arm.error.args = tuple(map(without_markers, arm.error.args))
    vars(arm.error).update({name: without_markers(x) for name, x in vars(arm.error).items()})
    require(evaluate("logical_not", BOOL, taken), arm.error.with_traceback(None))


def _join(choice: Value, arms: Sequence[Arm]) -> Any:
    where, regions = f"the branch at {scope.user_line()}", [arm.region for arm in arms]
    may_pad = not scope.current().could_unroll  # which might decide the branch
    result = Merge([arm.result for arm in arms], "the value", where, may_pad)
    merges, slots = [result], {place: slot for each in regions for place, (slot, _) in each.slots.items()}
    receivers, appended = [], {}
    for slot in slots.values():
        ends = [each.end_of(slot) for each in regions]
        if slot.is_list and (len({len(end.item) for end in ends}) > 1 or not all(is_plain(x.item) for x in ends)):
            appended[slot] = _appended(slot, ends, regions, where)
        else:
            merges.append(Merge(ends, slot.label, where, may_pad))
            receivers.append(slot)
    additions = [x for entries in appended.values() for x in entries if isinstance(x, Merge)]
    columns = [column for merge in (*merges, *additions) for column in merge.columns]
    cells = _changed_cells(regions)
    pairs = [*((x.value(0), x.value(1)) for x in columns), *cells.values()]
    if has_checks := any(each.scope.checks for each in regions):
        pairs.append((token(regions[0].scope.checks), token(regions[1].scope.checks)))

    outputs = iter(_choose(choice, pairs, regions))
    for column, value in zip(columns, outputs, strict=False):
        column.tracer.cell.content = value
    for cell, value in zip(cells, outputs, strict=False):
        cell.set(value)
    if has_checks:
        scope.current().checks += outputs
    link(columns)
    for slot, merge in zip(receivers, merges[1:], strict=True):
        slot.receive(merge)
    for slot, entries in appended.items():
        slot.set((*slot.get(), *(x.item if isinstance(x, Merge) else x for x in entries)))
        PartialList.mark(slot.watch.owner)
    for merge in merges:
        seal(merge, regions, where)
    return result.item


def _appended(slot: Slot, ends: Sequence[Snapshot], regions: Sequence[Region], where: str) -> list[Merge | Lost]:
    """A stretch for what each arm has appended. Its flags are false if the other arm runs."""
    before, entries = slot.get(), list[Merge | Lost]()
    if type(slot.watch.owner) is not list or not all(is_same(end.item[: len(before)], before) for end in ends):
        raise scope.refusal(f"{where} changes the length of {slot.label} in another way than by appending to a list")
    for arm, (end, each) in enumerate(zip(ends, regions, strict=True)):
        if not (new := [*(end.parts or {}).values()][len(before) :]):
            continue
        stretch = Stretch.of([x.as_it_was() for x in new])
        if not stretch or not (stretch := stretch.leaving(each.ranges)):
            return [Lost(slot.label, where)]
        taken = snapshot(stretch.flagged(), each.scope.start, lambda _: False, {})
        sources = [cell for x in new for cell in x.cells()]
        entries.append(merge := Merge([taken if i == arm else None for i in range(2)], slot.label, where))
        for column, cell in itertools.product(merge.columns, sources):
            column.tracer.cell.link(cell)
    return entries


def _changed_cells(regions: Sequence[Region]) -> dict[Cell, tuple[Value, Value]]:
    """The two values of each. A cell that one arm leaves stale is stale from here on."""
    pairs = {}
    for cell in regions[0].cells | regions[1].cells:
        yes, no = (each.cells.get(cell) or cell.content or cell.value for each in regions)
        if isinstance(yes, Stale) or isinstance(no, Stale):
            cell.set(yes if isinstance(yes, Stale) else no)
        else:
            pairs[cell] = yes, no
    return pairs


def _choose(choice: Value, pairs: Sequence[tuple[Value, Value]], regions: Sequence[Region]) -> Sequence[Value]:
    if not pairs:
        return ()
    first, (yes, no) = regions[0], map(scope.Scope.bound, (x.scope for x in regions), zip(*pairs, strict=True))
    steps = ancestors([*yes, *no], lambda value: value.step is None or value.step.serial < first.scope.start)
    is_scalar = all(x.type.size == 1 for x in (*yes, *(step.outputs[0] for step in steps)))
    work = [step for step in steps if step.inputs and not isinstance(step.operation, View)]
    is_harmless = all(isinstance(step.operation, Elementwise) and not step.operation.can_fail() for step in work)
    if is_scalar and is_harmless and len(work) <= CHEAP:
        return [evaluate("where", a.dtype, choice, a, b) for a, b in zip(yes, no, strict=True)]
    bodies, captured = first.close(Function((), yes), Function((), no))
    return apply(Cond(*bodies), choice, *captured)
