"""Writes the Python around a compiled program: what takes a call's arguments apart, and what hands the results back.

To walk the trees at each call would take longer than a step of a small filter. No text of the user's is in this code.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lingraph.core.guards.guard import exact
from lingraph.core.guards.watches import MISSING
from lingraph.core.layout import Layout
from lingraph.frontend.call import PLACES, Call
from lingraph.frontend.tracing import Trace
from lingraph.frontend.trees import Path, Static, Tree, assemble, attributes_of, has_slots, store
from lingraph.runtime.cuda import device

#: What a shortcut gives for a call that is not like its own.
MISSED: Any = object()


class Code:
    """The lines of one function, and the objects that they name."""

    def __init__(self, parameters: str) -> None:
        self._lines, self._objects = [f"def function({parameters}):"], dict[str, Any]()

    def add(self, line: str) -> None:
        self._lines.append(line)

    def name(self, item: Any) -> str:
        self._objects[name := f"object{len(self._objects)}"] = item
        return name

    def variable(self, expression: str) -> str:
        self.add(f"{(name := f'variable{len(self._lines)}')} = {expression}")
        return name

    def require(self, test: str) -> None:
        self.add(f"if not ({test}): return {self.name(MISSED)}")

    def function(self) -> Callable[..., Any]:
        exec("\n    ".join(self._lines), self._objects)
        return self._objects["function"]  # type: ignore[no-any-return]


def finisher(call: Call, trace: Trace) -> Callable[..., Any]:
    """A function of the program's results and a call's leaves and containers, which ends that call."""
    code = Code("results, leaves, containers")
    _finish(code, call, trace, lambda i: f"leaves[{i}]", lambda path: f"containers[{code.name(path)}]")
    return code.function()


def shortcut(call: Call, trace: Trace, holds: Callable[[], bool], replay: Any, constants: tuple[Any, ...]) -> Any:
    """A function of `args` and `kwargs` that makes a whole call like this one, or else gives MISSED."""
    if call.needs.has_aliases:
        return lambda args, kwargs: MISSED
    code, leaves, containers = Code("args, kwargs"), list[str](), dict[Path, str]()
    keywords = f"tuple(kwargs) == {code.name(tuple(call.kwargs))}" if call.kwargs else "not kwargs"
    code.require(f"len(args) == {len(call.args)} and {keywords}")

    def argument(key: Any) -> str:
        if key == PLACES:
            return f"{code.name(call.needs.held)}()"
        return f"args[{key}]" if isinstance(key, int) else f"kwargs[{code.name(key)}]"

    for position, item in call.static.items():
        part = code.variable(argument(position))
        code.require(f"{part} is {code.name(item)} or {code.name(exact)}({part}) == {code.name(exact(item))}")
    for key, tree in zip(call.tree.keys, call.tree.children, strict=True):
        _take_apart(code, call, tree, (key,), argument(key), leaves, containers)
    code.require(f"{code.name(holds)}()")
    given = code.variable(f"({''.join(f'{x}, ' for x in (*leaves, *map(code.name, constants)))})")
    if trace.effects.is_checked:
        table = ", ".join(f"{code.name(path)}: {x}" for path, x in containers.items())
        code.require(f"not {code.name(trace.effects.clash)}({given}, {{{table}}})")
    code.add(f"results = {code.name(trace.effects.raising(replay))}({given}, {code.name({})})")
    code.require("results is not None")
    _finish(code, call, trace, lambda i: f"{given}[{i}]", containers.__getitem__)
    return code.function()


def _take_apart(
    code: Code, call: Call, tree: Tree, path: Path, part: str, leaves: list[str], containers: dict[Path, str]
) -> None:
    """Checks that `part` has the structure of `tree`. The program itself checks the leaves."""
    if tree.kind is None:
        leaves.append(part)
        return
    part = code.variable(part)
    if isinstance(tree.kind, Static):
        static = code.name(Static.by_content if path in call.needs.static else Static)
        code.require(f"{part} is {code.name(tree.kind.item)} or {static}({part}) == {code.name(tree.kind)}")
        return
    code.require(f"type({part}) is {code.name(tree.kind)}")
    containers[path], keys = part, [*map(code.name, tree.keys)]
    if issubclass(tree.kind, tuple | list):
        keys = [*map(str, range(len(keys)))]
        code.require(f"len({part}) == {len(keys)}" if path not in call.needs.logs else "True")
    elif issubclass(tree.kind, dict):
        code.require(f"tuple({part}) == {code.name(tree.keys)}")
    else:
        part = code.variable(f"{code.name(attributes_of if has_slots(tree.kind) else vars)}({part})")
        names, fields = call.needs.names, getattr(tree.kind, "__dataclass_fields__", ())
        read = f"{part}.keys()" if names is None else f"{code.name(names.union(fields))}.intersection({part})"
        code.require(f"{read} == {code.name(frozenset(tree.keys))}")
    for key, name, child in zip(tree.keys, keys, tree.children, strict=True):
        _take_apart(code, call, child, (*path, key), f"{part}[{name}]", leaves, containers)


def _finish(code: Code, call: Call, trace: Trace, leaf: Callable[[int], str], container: Callable[[Path], str]) -> None:
    """Makes the changes, and returns the function's result."""
    effects, values = trace.effects, trace.function.results
    if call.target == "cuda" and not any(kind.on_gpu for kind in call.kinds):
        code.add(f"results = [*map({code.name(device.to_host)}, results)]")

    def result(position: int) -> str:
        """One without dimensions is a NumPy scalar, or a 0-d CuPy array."""
        return f"results[{position}]" + "[0]" * (not values[position].shape)

    sources: dict[str, Any] = {"result": result, "number": lambda i: f"{result(i)}.item()"}
    sources |= {"leaf": leaf, "container": container}
    sources["view"] = lambda pair: f"{code.name(_view)}({sources[pair[0][0]](pair[0][1])}, {code.name(pair[1])})"
    sources["handed"] = lambda i: f"results[{i}]"
    sources["corner"] = lambda own: f"{result(own[0])}[{', '.join(f':int({result(i)})' for i in own[1:])}].copy()"

    def rows(tree: Tree, stacks: list[tuple[str, Any]]) -> str:
        arrays = ", ".join(sources[kind](key) for kind, key in stacks)
        return f"[{_built(code, tree, (f'row[{i}]' for i in range(len(stacks))))} for row in zip({arrays})]"

    sources["list"] = lambda pair: rows(*pair)
    picks = (sources[kind](key) for kind, key in effects.picks)
    returned = code.variable(_built(code, trace.tree, picks))
    for position, source in effects.copied:
        code.add(f"{code.name(_copy)}({leaf(position)}, {result(source)})")
    for path, tree in zip(effects.stores.keys, effects.stores.children, strict=True):
        assert isinstance(path, tuple)
        parts, kind = _built(code, tree, picks), type(call.containers[path])
        if path == (PLACES,):
            code.add(f"{code.name(call.needs.assign)}({parts})")
        elif issubclass(kind, list):
            code.add(
                f"{container(path)}.extend({parts})" if path in call.needs.logs else f"{container(path)}[:] = {parts}"
            )
        elif issubclass(kind, dict) or has_slots(kind) or Static(MISSING) in (x.kind for x in tree.children):
            code.add(f"{code.name(store)}({container(path)}, {parts})")
        else:
            code.add(f"vars({container(path)}).update({parts})")
    code.add(f"return {returned}")


def _built(code: Code, tree: Tree, leaves: Iterator[str]) -> str:
    """An expression that does what `tree.build` does."""
    if tree.kind is None:
        return next(leaves)
    if isinstance(tree.kind, Static):
        return code.name(tree.kind.item)
    parts = [_built(code, child, leaves) for child in tree.children]
    if tree.kind in (tuple, list):
        return ("({})" if tree.kind is tuple else "[{}]").format("".join(f"{x}, " for x in parts))
    table = f"{{{', '.join(f'{code.name(key)}: {x}' for key, x in zip(tree.keys, parts, strict=True))}}}"
    return table if tree.kind is dict else f"{code.name(assemble)}({code.name(tree.kind)}, {table})"


def _view(whole: np.ndarray, layout: Layout) -> np.ndarray:
    return as_strided(whole.reshape(-1)[layout.offset :], layout.shape, [n * whole.itemsize for n in layout.strides])


def _copy(array: Any, result: Any) -> None:
    if isinstance(array, np.ndarray):
        array[...] = device.to_host(result) if array.ndim else result
        return
    with device.holding([array]):
        array[...] = result
