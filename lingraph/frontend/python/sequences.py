"""What a loop goes over, and Python's lists where a traced integer indexes them or a loop fills them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lingraph.core.guards.observer import unobserved
from lingraph.core.values import INDEX
from lingraph.frontend import counters, scope, sizes
from lingraph.frontend.numpy.assembly import stack
from lingraph.frontend.numpy.rows import runs
from lingraph.frontend.python.lists import columns_of
from lingraph.frontend.python.merge import is_array
from lingraph.frontend.python.regions import Unchanged
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, counted, in_place, is_traced, peek, value_of
from lingraph.frontend.trees import flatten, parts_of


class Walk:
    """A sequence whose `item` can be had for a traced position. `length()` may be traced, or None if it has no end."""

    def __init__(self, length: Callable[[], Any], item: Callable[[Any], Any], *sources: Any) -> None:
        # The guards look for `wrapped`.
        self.length, self.item, self.wrapped = length, item, sources

    def has(self, position: int) -> bool:
        return (length := self.length()) is None or bool(position < length)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, itertools.takewhile(self.has, itertools.count()))


ENDLESS = Walk(lambda: None, lambda _: None)


def walk_of(items: Any) -> Walk | None:
    """None for what only Python can go through, such as a dict or a generator."""
    if isinstance(items, Walk):
        return items
    if type(items) in (range, list, tuple) or ((type(items) is np.ndarray or isinstance(items, Tracer)) and items.ndim):
        return Walk(
            items.length if isinstance(items, Tracer) else items.__len__,
            lambda position: item_of(peek(items), position),
            items,
        )
    return None


def item_of(items: Any, key: Any) -> Any:
    """`items[key]` for a range, list, tuple or array, where the key may be traced."""
    if (partial := scope.current().trace.partial_lists.get(id(items))) and not partial.is_ordinary():
        return partial.item(key)
    if isinstance(items, np.ndarray) and is_traced(key):
        return in_place(items)[key]
    if isinstance(items, Tracer | np.ndarray) or not isinstance(key, Tracer):
        return items[key]
    if key.shape or key.dtype.kind not in "iub":
        raise TypeError(f"{type(items).__name__} indices must be integers or slices, not {key}")
    if key.index is not None and not counters.has_counter(key.index) and (number := key.plain()) is not None:
        return items[number]
    if isinstance(items, range):
        return _along(items.start, items.step, as_integer(key))
    return unobserved(chosen, items, as_integer(key))


def _along(start: Any, step: int, position: Any) -> Any:
    """`start + step * position`, without the steps that change nothing, since each would be checked for overflow."""
    distance = position if step == 1 else step * position
    return distance if type(start) is int and start == 0 else start + distance


def as_integer(number: Any) -> Any:
    """A Python integer, plain or traced."""
    if not isinstance(number, Tracer) or number.size != 1 or number.dtype.kind not in "iub":
        return operator.index(number.dtype.type() if isinstance(number, Tracer) and not number.shape else number)
    if number.index is None and not number.ndim and (known := sizes.measured(value_of(number, INDEX))) is not None:
        return counted(known)
    return number if number.index is not None else Tracer.of(value_of(number.reshape(()), INDEX), weak=True)


def chosen(items: Sequence[Any], position: Tracer) -> Any:
    """The item of a list or tuple that a traced integer chooses."""
    found = columns_of(items)
    kinds = {tree.kind for _, tree in found[0].walk() if isinstance(tree.kind, type)} if found else set()
    if not found or not all(issubclass(kind, tuple | list | dict) for kind in kinds):
        position.blame()
        raise refusal(f"a traced integer indexes a {type(items).__name__} whose items are not like arrays or numbers")
    tree, columns = found
    item = tree.build(_row(column, position) for column in columns)
    if not all(issubclass(kind, tuple) for kind in kinds):
        problem = f"an item that a traced integer chose at {scope.user_line()} is changed later"
        held = (x for each in (item, *items) for x in containers_in(each))
        scope.current().trace.seals += ((Unchanged(x), problem) for x in held)
    return item


def containers_in(item: Any) -> list[Any]:
    """The lists, dicts and simple objects in it."""
    found: list[Any] = []
    flatten(item, lambda _, part: found.append(part) or part)  # type: ignore[func-returns-value]
    return [x for x in found if not isinstance(x, tuple) and parts_of(x) is not None]


def _row(column: list[Any], position: Tracer) -> Tracer:
    has_tracers = any(isinstance(x, Tracer) for x in column)
    if has_tracers and len(found := runs([*map(as_tracer, column)])) == 1:
        row: Tracer = found[0][position]
    else:
        row = (stack(column) if has_tracers else as_tracer(np.array(column)))[position]
        row.cell.frozen = "an item of a list that a traced integer chose"
        for source in filter(is_array, column):
            row.cell.link(in_place(source).cell)
    row.weak = type(column[0]) in (bool, int, float, complex) or getattr(column[0], "weak", False)
    return row


def bind_walk(function: Any, /, *args: Any, **kwargs: Any) -> Walk | None:
    """The call as a walk, if it is one of `range`, `enumerate`, `zip`, `reversed`, `count`, `product` or `ndindex`."""
    if function is range and any(isinstance(x, Tracer) for x in args) and len(args) < 4 and not kwargs:
        return _range(*map(as_integer, args))
    if function is itertools.count and all(type(x) is int for x in args) and len(args) < 3 and not kwargs:
        start, step = args + (0, 1)[len(args) :]
        return Walk(lambda: None, functools.partial(_along, start, step))
    walks = [walk for x in (args[:1] if function is enumerate else args) if (walk := walk_of(x))]
    if function is np.ndindex and not kwargs:
        return bind_walk(itertools.product, *map(range, args[0] if args and type(args[0]) is tuple else args))
    if function is itertools.product and not kwargs and all(type(x) is range for x in args):
        return _product(args)
    if function is enumerate and walks and len(args) + len(kwargs.keys() & {"start"}) == len(args) + len(kwargs) < 3:
        (first,) = args[1:] or kwargs.values() or [0]
        return Walk(
            walks[0].length, lambda position: (_along(as_integer(first), 1, position), walks[0].item(position)), *walks
        )
    if function is reversed and len(walks) == len(args) == 1 and (length := walks[0].length()) is not None:
        return Walk(lambda: length, lambda position: walks[0].item(length - 1 - position), *walks)
    lengths = [walk.length() for walk in walks]
    if (
        function is not zip
        or not args
        or len(walks) < len(args)
        or any(counters.affine(x) is None for x in lengths if x is not None)
    ):
        return None
    if kwargs.keys() - {"strict"} or (
        kwargs.get("strict")
        and not all(x is not None and sizes.equal(*map(counters.affine, (x, lengths[0]))) for x in lengths)
    ):
        return None

    def shortest() -> Any:
        known = [counters.affine(x) for walk in walks if (x := walk.length()) is not None]
        return counted(functools.reduce(sizes.least, known)) if known else None

    return Walk(shortest, lambda position: tuple(walk.item(position) for walk in walks), *walks)


def _product(ranges: Sequence[range]) -> Walk:
    lengths = [*map(len, ranges)]

    def item(position: Any) -> tuple[Any, ...]:
        return tuple(item_of(x, position // math.prod(lengths[i + 1 :]) % lengths[i]) for i, x in enumerate(ranges))

    return Walk(lambda: math.prod(lengths), item)


def _range(*bounds: Any) -> Walk:
    for bound in bounds:
        if isinstance(bound, Tracer) and bound.index is None and bound.blame(floats=True):
            raise refusal("the length of a loop must be known")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    sign = 1 if range(0, 1, step := operator.index(step)) else -1
    length = (stop - start) * sign if step == sign else (stop - start + step - sign) // step
    return Walk(lambda: length, functools.partial(_along, start, step))
