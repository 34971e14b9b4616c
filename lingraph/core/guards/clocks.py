"""Follows the values of clocks and unseeded generators through the user's code, to see whether they only get logged.

Two traces that agree prove nothing: `int(time.time())` and a coin toss often do.
"""

import functools
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from lingraph.core.guards.bytecode import own_accesses
from lingraph.core.guards.findings import Route
from lingraph.core.guards.instructions import Statement, statements

#: A code object and the offset of an instruction in it.
Position = tuple[types.CodeType, int]

_LOGGERS = {"print", "pprint", "write", "debug", "info", "warning", "warn", "error", "critical", "log", "sleep"}
_DATES = {"Timestamp", "datetime64", "to_datetime"}


class Step(NamedTuple):
    """What one statement does with its values."""

    code: types.CodeType
    offsets: range
    line: int
    #: The variables and attributes that it reads, and those that it stores into.
    reads: frozenset[Hashable]
    writes: frozenset[Hashable]
    #: "store", "log", "call" (whose result is dropped), "return", or "decide" for anything else.
    ending: str

    def has(self, position: Position | None) -> bool:
        return position is not None and position[1] in self.offsets and position[0] == self.code


def first_misuse(
    sources: Iterable[Route], lines: Mapping[types.CodeType, Set[int]], callers: Mapping[types.CodeType, Set[Position]]
) -> tuple[Step, str] | None:
    """The statement where a value from one of the sources may reach the result, and that source's label.

    `lines` are those of the user's code that ran, and `callers` the places that called each piece of it.
    """
    steps = [step for code, ran in lines.items() for step in _steps(code) if step.line in ran]
    tainted: dict[Hashable, str] = {}
    pending: list[tuple[Step, str]] = []
    for source in sources:
        if name := source.attribute:  # where it is called isn't known, only what it is called
            tainted |= dict.fromkeys([f".{name}", *((code, name) for code in lines)], source.label)
        else:
            pending += ((step, source.label) for step in steps if step.has(source.start))
    done = set[Step]()
    while pending := pending or [(x, tainted[key]) for x in steps if x not in done for key in x.reads & tainted.keys()]:
        step, label = pending.pop(0)
        if step in done:
            continue
        done.add(step)
        callees = [code for code in lines if any(map(step.has, callers.get(code, ())))]
        if step.ending == "decide" or (step.ending == "call" and not callees):
            return step, label
        if step.ending == "return":
            if any(code not in lines for code, _ in callers[step.code]):
                return step, label
            pending += ((x, label) for x in steps if any(map(x.has, callers[step.code])))
        tainted |= dict.fromkeys(step.writes, label)
        if step.ending == "call":
            tainted |= {_variable(code, name): label for code in callees for name in _parameters(code)}
    return None


def written_clocks(code: types.CodeType) -> Iterator[tuple[str, Position]]:
    """Where the code says `pd.Timestamp("now")` or the like."""
    if "now" in code.co_consts or "today" in code.co_consts:
        for statement in statements(code):
            makers = [x.value for x in statement if x.kind in ("attribute", "global") and x.value in _DATES]
            for each in statement if makers else ():
                if each.kind == "constant" and each.value in ("now", "today"):
                    yield f"{makers[0]}({each.value!r})", (code, each.offset)


@functools.lru_cache(256)
def _steps(code: types.CodeType) -> list[Step]:
    runs, found, resume = list(statements(code)), [], 0
    ends = [*(run[0].offset for run in runs[1:]), len(code.co_code)]
    for run, end in zip(runs, ends, strict=True):
        if run[0].offset < resume:
            continue
        offsets, last = range(run[0].offset, max(end, run[-1].offset + 1)), run[-1]
        reads = {_key(code, x.kind, x.value) for x in run if x.kind in ("local", "global", "attribute")}
        writes = {_key(code, x.kind, x.value) for x in run if x.kind.startswith("set") and x.kind != "set item"}
        for access in own_accesses(code):
            if access.offset in offsets and access.changes is not None and access.use != "write":
                names = [f".{step}" for step in access.changes if isinstance(step, str)]
                writes.add(names[-1] if names else _key(code, access.scope, access.name))
        ending = "log" if _logs(run) else "return" if last.kind == "return" else "decide"
        if ending == "decide" and (last.kind.startswith("set") or last.kind == "POP_TOP"):
            is_kept = writes and ".seed" not in reads
            ending = "store" if is_kept else "call" if last.kind == "POP_TOP" else "decide"
        if last.kind == "jump" and (skipped := [x for x in runs if end <= x[0].offset < last.value]):
            if _fails_an_assertion(skipped[-1]) and skipped[-1][-1].line == last.line:
                ending, resume = "log", last.value
            elif all(map(_logs, skipped)):
                ending = "log"
        writes = set() if ending == "log" else writes
        found.append(Step(code, offsets, last.line, frozenset(reads), frozenset(writes), ending))
    return found


def _logs(run: Statement) -> bool:
    return run[-1].kind == "POP_TOP" and any(x.kind in ("global", "attribute") and x.value in _LOGGERS for x in run[:4])


def _fails_an_assertion(run: Statement) -> bool:
    is_assertion = any(x.kind == "LOAD_ASSERTION_ERROR" or x.value == "AssertionError" for x in run)
    return is_assertion and run[-1].kind == "RAISE_VARARGS"


def _key(code: types.CodeType, kind: str, name: str) -> Hashable:
    return f".{name}" if "attribute" in kind else name if "global" in kind else _variable(code, name)


def _variable(code: types.CodeType, name: str) -> Hashable:
    """A cell is shared with other functions, so it goes by its name alone."""
    return name if name in (*code.co_cellvars, *code.co_freevars) else (code, name)


def _parameters(code: types.CodeType) -> list[str]:
    """With room for `*args` and `**kwargs`, and without `self`."""
    return [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + 2] if name != "self"]
