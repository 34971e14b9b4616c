"""Which variables a function's bytecode uses, which of their attributes and items, and what it does with them."""

import collections
import functools
import itertools
import random
import sys
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lingraph.core.guards.instructions import Instruction, consumer, inner_code, instructions, statements

#: The ways to add to a counter, list, dict or file without using what is in it.
Tally = Literal["count", "append", "store", "print"]
Use = Literal["read", "write"] | Tally

_TALLY_METHODS: dict[object, Tally] = {"append": "append", "write": "print", "writelines": "print", "flush": "print"}
DRAWS = {x for kind in (np.random.Generator, np.random.RandomState, random.Random) for x in dir(kind) if x[0] != "_"}
#: Methods that change the object that they are called on.
_MUTATORS = (DRAWS - {"bit_generator", "get_state", "getstate"}) | {
    *("append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "popitem", "remove", "discard"),
    *("clear", "add", "update", "setdefault", "sort", "reverse", "rotate", "move_to_end", "fill", "put", "resize"),
    *("partition", "difference_update", "intersection_update", "random_raw", "advance", "__setitem__"),
}
#: Functions and keywords with which a call changes one of its arguments.
_IN_PLACE = {"out", "inplace", "copyto", "fill_diagonal", "place", "put", "putmask", "put_along_axis", "at", "shuffle"}
_IN_PLACE |= {"heappush", "heappop", "heapify", "insort", "setitem", "iadd", "setattr", "delattr"}
_INDEXERS = "loc", "iloc", "at", "iat", "flat", "T", "real", "imag", "values"
#: With these, code can read attributes that it doesn't name.
_REFLECTION = {"vars", "dir", "locals", "__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"}
_REFLECTION |= {"attrgetter", "methodcaller", "dump", "dumps", "format", "format_map", "get_referents"}
_BY_NAME = "getattr", "hasattr", "setattr", "delattr"


class Key(NamedTuple):
    """A subscript in a path. An attribute is a plain string."""

    value: Hashable


class Access(NamedTuple):
    """A use such as `config.sizes["rows"]`."""

    scope: Literal["local", "global", "module"]
    name: str
    path: tuple[str | Key, ...]
    #: After a read, nothing is known of what the code does with the value.
    use: Use
    #: The path to the object that it changes in place, if it does.
    changes: tuple[str | Key, ...] | None
    code: types.CodeType
    offset: int
    line: int


class Vocabulary(NamedTuple):
    """What code does with attributes, whichever objects they belong to."""

    #: Attributes that it reads or writes, and its strings, which may name others.
    names: frozenset[str] = frozenset()
    #: Attributes that it only adds to.
    tallies: Mapping[str, Use] = {}
    #: Attributes and outside variables that it assigns to.
    stores: frozenset[str] = frozenset()
    reflects: bool = False
    #: The methods with which it changes objects that can't be told, as in `tables()[name].pop()`.
    loose_changes: frozenset[str] = frozenset()


@functools.lru_cache(4096)
def accesses(code: types.CodeType) -> tuple[Access, ...]:
    """Those of nested functions and classes too. A module's name starts with dots if its import is relative."""
    found = list(own_accesses(code))
    for inner in inner_code(code):
        found += (x for x in accesses(inner) if x.scope != "local" or x.name in inner.co_freevars)
    for alias, module, path in _imports(instructions(code)):
        uses = [x for x in found if x.scope == "local" and x.name == alias]
        found += (x._replace(scope="module", name=module, path=path + x.path, changes=None) for x in uses)
    return tuple(found)


@functools.lru_cache(4096)
def own_accesses(code: types.CodeType) -> tuple[Access, ...]:
    run, found = instructions(code), []
    in_place = {x.offset for statement in statements(code) if _works_in_place(statement) for x in statement}
    for at, each in enumerate(run):
        scope: Literal["local", "global"] = "global" if "global" in each.kind else "local"
        if each.kind in ("set global", "set cell") and run[at - 1].kind != "+=":
            found.append(Access(scope, each.value, (), "write", None, code, each.offset, each.line))
        elif each.kind in ("local", "global"):
            path, use, changes = _use(run, at + 1)
            if changes is None and each.offset in in_place:
                changes = path[:-1] if path and path[-1] in ("drop", "fillna", "rename", "sort_values") else path
            found.append(Access(scope, each.value, path, use, changes, code, each.offset, each.line))
    return tuple(found)


@functools.lru_cache(4096)
def vocabulary(code: types.CodeType) -> Vocabulary:
    run = instructions(code)
    mentions = collections.Counter(x.value for x in run if "attribute" in x.kind or x.kind == "IMPORT_FROM")
    mentions.update(x for x in code.co_consts if isinstance(x, str))
    tallies: dict[str, Use] = {}
    for access in own_accesses(code):
        if access.use not in ("read", "write") and access.path and isinstance(name := access.path[-1], str):
            tallies[name] = access.use
            mentions[name] -= 2 if access.use == "count" else 1  # `+=` loads and stores
    stores = frozenset(x.value for x in run if x.kind in ("set attribute", "set global", "set cell"))
    reflects = not _REFLECTION.isdisjoint(code.co_names) or any(
        x.kind == "MATCH_CLASS" or (x.kind != "constant" and x.value in _BY_NAME and not _names_it(run, at + 1))
        for at, x in enumerate(run)
    )
    return Vocabulary(frozenset(+mentions), tallies, stores, reflects, _loose_changes(code))


def can_inspect(code: types.CodeType) -> bool:
    """Before Python 3.13, looking at a closure's variables could undo another thread's assignment to one."""
    return sys.version_info >= (3, 13) or set(code.co_freevars) <= {"__class__"}


def _loose_changes(code: types.CodeType) -> frozenset[str]:
    run, found = instructions(code), set[str]()
    # A variable that only ever holds a container made here is no outside object.
    borrowed = {
        now.value for last, now in itertools.pairwise(run) if now.kind == "set local" and "BUILD" not in last.kind
    }
    borrowed |= {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
    for at, each in enumerate(run[:-1]):
        is_hidden = each.kind == "local" and each.value in borrowed and not can_inspect(code)
        if is_hidden or each.kind == "call" or (each.kind == "[]" and run[at - 1].kind != "constant"):
            path, _, changes = _use(run, at + 1)
            _, end = path_at(run, at + 1)
            if changes is not None and run[end].kind != "set attribute":
                method = run[end - 1].value if run[end - 1].kind == "attribute" else None
                is_number = not path and run[consumer(run, end)[0]].kind.endswith("=")  # or a traced array
                found |= {method} if method in _MUTATORS else set() if is_number else {"__setitem__"}
    return frozenset(found)


def may_reflect(code: types.CodeType) -> bool:
    """A quick and cautious form of `vocabulary(code).reflects`."""
    return not _REFLECTION.isdisjoint(code.co_names) or "getattr" in code.co_names


def path_at(run: Sequence[Instruction], at: int) -> tuple[tuple[str | Key, ...], int]:
    """The attributes and constant subscripts that are taken from `at` on, and where they end."""
    path: list[str | Key] = []
    while True:
        if run[at].kind == "attribute":
            path.append(run[at].value)
            at += 1
        elif run[at].kind == "constant" and run[at + 1].kind == "[]":
            path.append(Key(run[at].value))
            at += 2
        else:
            return tuple(path), at


def _use(run: Sequence[Instruction], at: int) -> tuple[tuple[str | Key, ...], Use, tuple[str | Key, ...] | None]:
    """What the instructions from `at` on do with the variable that was just loaded: its path, use and changes."""
    path, at = path_at(run, at)
    if run[at].kind == "set attribute":
        return (*path, run[at].value), "write", path
    if (run[at].kind, run[at].value, run[min(at + 1, len(run) - 1)].kind) == ("COPY", 1, "attribute"):
        path, at = (*path, run[at + 1].value), at + 2  # an augmented assignment to that attribute
    end, above = consumer(run, at)
    kind = run[end].kind
    if above == 1 and kind.endswith("="):
        return path, "count" if kind == "+=" else "read", path
    is_augmented = kind == "COPY" and run[end + 1].kind == "COPY"  # a chain of comparisons copies only once
    if (is_augmented and above) or (kind, above) in (("set item", 1), ("DELETE_SUBSCR", 1), ("STORE_SLICE", 2)):
        use: Use = "store" if above == 1 and kind != "DELETE_SUBSCR" else "read"
        return path, use, path[:-1] if path and path[-1] in _INDEXERS else path
    if above == 1 and kind == "[]" and run[end + 1][:2] == ("attribute", "append"):
        return path, "store", path
    if path and path[-1] in _TALLY_METHODS:
        return path[:-1], _TALLY_METHODS[path[-1]], path[:-1]
    if run[at].kind == "constant" and isinstance(run[at].value, tuple) and run[at].value[-1:] == ("file",):
        return path, "print", None
    return path, "read", path[:-1] if path and path[-1] in _MUTATORS else None


def _works_in_place(statement: Sequence[Instruction]) -> bool:
    names = [x.value for x in statement if x.kind in ("global", "attribute") and x.value != "out"]
    names += (name for x in statement if x.kind == "constant" and isinstance(x.value, tuple) for name in x.value)
    return not _IN_PLACE.isdisjoint(names)


def _names_it(run: Sequence[Instruction], at: int) -> bool:
    """Whether the arguments from `at` on are like those in `getattr(self.model, "noise", 0)`."""
    if run[at].kind not in ("local", "global"):
        return False
    kinds = [x.kind for x in run[path_at(run, at + 1)[1] :][:3]]
    return kinds[:2] == ["constant", "call"] or kinds in (["constant", x, "call"] for x in ("constant", "local"))


def _imports(run: Sequence[Instruction]) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each local variable that an import statement sets, with the module and the path in it."""
    module = ""
    for at, (each, following) in enumerate(itertools.pairwise(run)):
        path: tuple[str, ...] = ()
        if each.kind == "IMPORT_NAME":
            level, names = run[at - 2].value, run[at - 1].value
            # `import a.b` gives a. `import a.b as c` goes on to take b from it.
            module = "." * level + (each.value if names else each.value.partition(".")[0])
            dotted = () if names else tuple(each.value.split(".")[1:])
        elif each.kind == "IMPORT_FROM":
            path = dotted or (each.value,)
        else:
            continue
        if following.kind.startswith("set"):
            yield following.value, module, path
