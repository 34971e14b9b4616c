"""Which variables a function's bytecode uses, and which of their attributes and items."""

from __future__ import annotations

import dis
import functools
import itertools
import re
import types
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

_VARIABLE = re.compile(r"LOAD_(FAST|DEREF|CLASSDEREF|GLOBAL|NAME|FROM_DICT_OR)")
_ASSIGNMENT = re.compile(r"(STORE|DELETE)_(GLOBAL|DEREF)")
_CONSTANTS = "LOAD_CONST", "LOAD_SMALL_INT"


class Key(NamedTuple):
    """A subscript in a path. An attribute is a plain string."""

    value: Hashable


class Access(NamedTuple):
    """A use such as `config.sizes["rows"]`. Nothing is known of what the code does with the value at its end."""

    scope: Literal["local", "global", "module"]
    name: str
    path: tuple[str | Key, ...]
    #: A tally adds to a counter or a list without using what is in it.
    kind: Literal["read", "write", "tally"]
    line: int


@functools.lru_cache(4096)
def accesses(code: types.CodeType) -> tuple[Access, ...]:
    """Those of nested functions and classes too. A module's name starts with dots if its import is relative."""
    instructions = [x for x in dis.get_instructions(code) if x.opname not in ("EXTENDED_ARG", "NOP")]
    found = list(_own_accesses(code, instructions))
    for inner in (constant for constant in code.co_consts if isinstance(constant, types.CodeType)):
        found += (x for x in accesses(inner) if x.scope != "local" or x.name in inner.co_freevars)
    for alias, imported in _imports(instructions):
        uses = [x for x in found if x.scope == "local" and x.name == alias]
        found += (x._replace(scope="module", name=imported.name, path=imported.path + x.path) for x in uses)
    return tuple(found)


@functools.lru_cache(4096)
def attribute_names(code: types.CodeType) -> frozenset[str]:
    """Every name and string in the code. Any of them may be that of an attribute which it reads."""
    inner = (attribute_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset((*code.co_names, *(x for x in code.co_consts if isinstance(x, str)))).union(*inner)


def _own_accesses(code: types.CodeType, instructions: Sequence[dis.Instruction]) -> Iterator[Access]:
    cells = {*code.co_cellvars, *code.co_freevars}
    for at, instruction in enumerate(instructions):
        opname, line = instruction.opname, _line(instruction)
        scope: Literal["local", "global"] = "global" if "GLOBAL" in opname or "NAME" in opname else "local"
        if _ASSIGNMENT.match(opname) and not (at >= 3 and _increments(instructions[at - 3 : at + 1])):
            yield Access(scope, instruction.argval, (), "write", line)
        elif _VARIABLE.search(opname):
            # One instruction may load two variables, and one that loads a cell itself only builds a closure.
            *earlier, name = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            yield from (Access(scope, x, (), "read", line) for x in earlier if x not in cells)
            if not ("FAST" in opname and name in cells):
                yield Access(scope, name, *_use(instructions, at), line)


def _use(
    instructions: Sequence[dis.Instruction], at: int
) -> tuple[tuple[str | Key, ...], Literal["read", "write", "tally"]]:
    """The path that the instructions after `at` follow from the variable that it loads."""
    if _increments(instructions[at : at + 4]) or _increments_item(instructions[at + 1 : at + 10]):
        return (), "tally"
    path: list[str | Key] = []
    at += 1
    while True:
        instruction = instructions[at]
        if instruction.opname in ("STORE_ATTR", "DELETE_ATTR"):
            return (*path, instruction.argval), "write"
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
            at += 1
        elif instruction.opname in _CONSTANTS and _operator(instructions[at + 1]) == "[]":
            path.append(Key(instruction.argval))
            at += 2
        else:
            return tuple(path), "tally" if path == ["append"] else "read"


def _operator(instruction: dis.Instruction) -> str:
    """The sign of a binary operator, "constant", or else the instruction's name."""
    if instruction.opname in _CONSTANTS:
        return "constant"
    return {"BINARY_SUBSCR": "[]", "BINARY_OP": instruction.argrepr}.get(instruction.opname, instruction.opname)


def _increments(run: Sequence[dis.Instruction]) -> bool:
    """Whether it is `count += 1`."""
    is_stored = _ASSIGNMENT.match(run[-1].opname) and run[0].argval == run[-1].argval
    return bool(is_stored) and [*map(_operator, run[1:3])] == ["constant", "+="]


def _increments_item(run: Sequence[dis.Instruction]) -> bool:
    """Whether it is `["calls"] += 1`."""
    expected = ["constant", "COPY", "COPY", "[]", "constant", "+=", "SWAP", "SWAP", "STORE_SUBSCR"]
    return [*map(_operator, run)] == expected


def _imports(instructions: Sequence[dis.Instruction]) -> Iterator[tuple[str, Access]]:
    """Each local variable that an import statement sets, and what to."""
    module = ""
    for at, (instruction, following) in enumerate(itertools.pairwise(instructions)):
        path: tuple[str, ...] = ()
        if instruction.opname == "IMPORT_NAME":
            level, names = instructions[at - 2].argval, instructions[at - 1].argval
            # `import a.b` gives a. `import a.b as c` goes on to take b from it.
            module = "." * level + (instruction.argval if names else instruction.argval.partition(".")[0])
            dotted = () if names else tuple(instruction.argval.split(".")[1:])
        elif instruction.opname == "IMPORT_FROM":
            path = dotted or (instruction.argval,)
        else:
            continue
        if following.opname.startswith("STORE_"):
            alias = following.argval[0] if isinstance(following.argval, tuple) else following.argval
            yield alias, Access("module", module, path, "read", _line(instruction))


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0
