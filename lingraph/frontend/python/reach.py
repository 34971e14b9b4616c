"""Finds what is traced among the things that a function can reach."""

import collections
import functools
import itertools
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np

from lingraph.core.guards.instructions import inner_code
from lingraph.core.guards.kinds import is_a
from lingraph.core.guards.origins import is_installed, is_library
from lingraph.core.guards.watches import Cell
from lingraph.frontend import scope
from lingraph.frontend.cells import is_awake
from lingraph.frontend.python.draws import GENERATORS, LateGenerator
from lingraph.frontend.tracer import Deferred, Tracer
from lingraph.frontend.trees import attributes_of

#: Among more objects than this, one is taken to be traced.
PATIENCE = 1000


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True


EVERY_NAME = _Everything()


def reachable(roots: Iterable[Any], names: Container[str] | None = None) -> Iterator[Any]:
    """The roots and all that they hold. With `names`, only those attributes are followed, and no functions."""
    pending, seen = collections.deque([iter(roots)]), dict[int, Any]()
    while pending:
        for item in pending.popleft():
            yield item
            if id(item) not in seen and type(item) not in (float, int, str, np.ndarray, Tracer):
                seen[id(item)] = item
                pending.append(iter(_contents(item, names)))


def _contents(item: Any, names: Container[str] | None) -> Iterable[Any]:
    if is_a(item, list | tuple | collections.deque | dict):
        return [*dict.values(item)] if is_a(item, dict) else item
    if is_a(item, types.FunctionType):
        cells = (Cell(cell).value for cell in item.__closure__ or ())
        outside = () if is_installed(item) else _globals(item.__code__, item.__globals__)
        return () if names is not None else [*cells, *outside, *(item.__defaults__ or ())]
    if is_a(item, types.MethodType):
        return item.__self__, item.__func__
    if is_a(item, functools.partial):
        return item.func, item.args, item.keywords
    if is_a(item, Deferred):
        return [getattr(item, "wrapped", None)]
    if is_a(item, type | types.ModuleType) or (is_library(type(item)) and not is_a(item, types.SimpleNamespace)):
        return ()
    return [value for name, value in attributes_of(item).items() if names is None or name in names]


def _globals(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    yield from (namespace[name] for name in code.co_names if name in namespace)
    for inner in inner_code(code):
        yield from _globals(inner, namespace)


def is_outdated(item: Any) -> bool:
    """Whether it is an array or list whose true content only converted code sees."""
    if is_a(item, np.ndarray):
        return is_awake(item)
    return (partial := scope.current().trace.partial_lists.get(id(item))) is not None and not partial.is_ordinary()


def may_be_traced(roots: Iterable[Any]) -> bool:
    found = reachable(roots)
    is_traced = any(
        is_a(x, (Tracer, Deferred, LateGenerator, *GENERATORS)) or is_outdated(x)
        for x in itertools.islice(found, PATIENCE)
    )
    return is_traced or any(True for _ in found)


def has_outdated() -> bool:
    own = scope.innermost()
    return own is not None and bool(own.trace.partial_lists or any(x.content for x in own.trace.shadows.values()))


def refuse_outdated(frame: types.FrameType) -> None:
    """Code that isn't converted would compute with the old content."""
    if has_outdated():
        code = frame.f_code
        roots = [*frame.f_locals.values(), *_globals(code, frame.f_globals)]
        if any(map(is_outdated, reachable(roots, code.co_names))):
            raise scope.refusal(
                f"{code.co_name} runs as it is written, and can't see the traced values that were written to an array "
                "or list. Make that array with np.zeros_like, or rebind it, as in x = x + y"
            )
