"""A function's instructions and statements, in one form for all versions of Python."""

import dis
import functools
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_SKIPPED = {"EXTENDED_ARG", "NOP", "RESUME", "PRECALL", "PUSH_NULL", "TO_BOOL", "NOT_TAKEN"}
_KINDS = {
    "constant": "LOAD_CONST|LOAD_SMALL_INT|KW_NAMES",
    "local": "LOAD_FAST.*|LOAD_.*DEREF",
    "global": "LOAD_(GLOBAL|NAME|FROM_DICT_OR_GLOBALS)",
    "attribute": "LOAD_(ATTR|METHOD|SUPER_ATTR)",
    "set local": "(STORE|DELETE)_(FAST|NAME)",
    "set cell": "(STORE|DELETE)_DEREF",
    "set global": "(STORE|DELETE)_GLOBAL",
    "set attribute": "(STORE|DELETE)_ATTR",
    "set item": "STORE_SUBSCR",
    "[]": "BINARY_SUBSCR",
    "call": "CALL(_KW|_FUNCTION_EX)?",
    "jump": ".*JUMP.*|FOR_ITER",
    "return": "RETURN_(VALUE|CONST)|YIELD_VALUE",
}
_ENDS = "jump", "return", "POP_TOP", "RAISE_VARARGS", "RERAISE"


class Instruction(NamedTuple):
    #: A key of `_KINDS`, the sign of a binary operator, or else Python's own name.
    kind: str
    value: Any
    #: By how much the stack grows.
    growth: int
    offset: int
    line: int


Statement = tuple[Instruction, ...]


@functools.lru_cache(4096)
def instructions(code: types.CodeType) -> tuple[Instruction, ...]:
    found, carried = [], 0
    for each in dis.get_instructions(code):
        name, value, line = each.opname, each.argval, (each.positions and each.positions.lineno) or 0
        carried += dis.stack_effect(each.opcode, each.arg, jump=False)
        if name in _SKIPPED:
            continue
        if "FAST" in name and isinstance(value, tuple):  # two instructions in one
            for verb, variable in zip(re.findall("LOAD|STORE", name), value, strict=True):
                growth = 1 if verb == "LOAD" else -1
                found.append(Instruction(_kind(f"{verb}_FAST"), variable, growth, each.offset, line))
                carried -= growth
            continue
        kind = each.argrepr if name == "BINARY_OP" else _kind(name)
        if name.startswith("LOAD_FAST") and value in (*code.co_cellvars, *code.co_freevars):
            kind = "LOAD_CLOSURE"  # the cell itself, which only builds a closure
        value = code.co_consts[each.arg or 0] if name == "KW_NAMES" else value
        found.append(Instruction(kind, value, carried, each.offset, line))
        carried = 0
    return tuple(found)


@functools.cache
def _kind(name: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), name)


def statements(code: types.CodeType) -> Iterator[Statement]:
    """Runs of instructions, each up to where its value is stored, dropped, returned or branched on."""
    run, start = instructions(code), 0
    for at, each in enumerate(run[:-1]):
        # `a, b = ...` stores more than once, and `:=` stores a copy.
        is_stored = each.kind.startswith("set") and not run[at + 1].kind.startswith("set")
        if each.kind in _ENDS or (is_stored and (run[at - 1].kind, run[at - 1].value) != ("COPY", 1)):
            yield run[start : at + 1]
            start = at + 1
    yield run[start:]


def consumer(run: Sequence[Instruction], at: int) -> tuple[int, int]:
    """Which instruction from `at` on takes the value that tops the stack there, and how many values lie on it then."""
    above = 0
    while at < len(run) - 1 and run[at].kind not in _ENDS and above + run[at].growth > 0:
        if run[at].kind == "COPY" and run[at].value == above + 1:
            break
        above += run[at].growth
        at += 1
    return at, above


def inner_code(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
