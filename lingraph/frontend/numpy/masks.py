"""The functions whose results have a length that depends on data."""

from typing import Any

import numpy as np

from lingraph.core.values import BOOL, INDEX
from lingraph.frontend import scope, sizes
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import cut
from lingraph.frontend.numpy import shapes
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, value_of
from lingraph.library_nodes.elementwise import full, iota
from lingraph.library_nodes.nonzero import Nonzero
from lingraph.library_nodes.scatter import Scatter


@traces(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    mask: Any = Tracer.of(value_of(a, BOOL))
    line, total = shapes.ravel(mask), np.sum(mask).value
    positions, count = _in_parallel(line) if scope.current().trace.is_for_gpu else call(Nonzero("nonzero"), line.value)
    return Tracer.of(cut(positions.value, (sizes.measure(count.value, line.sizes[0], also=[total]),)))


def _in_parallel(mask: Any) -> tuple[Any, Any]:
    """As the Nonzero node, by a running sum. The false elements go to a last place, which is never read."""
    (n,) = mask.sizes
    places = np.where(mask, np.cumsum(mask) - 1, counted(n))
    return call(Scatter("nonzero"), full((n + 1,), 0, INDEX), places.value, iota(n))[0], np.sum(mask)


@traces(np.nonzero)
def nonzero(a: Any) -> tuple[Any, ...]:
    if not (a := as_tracer(a)).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    rest, found = flatnonzero(a), []
    for extent in a.shape[:0:-1]:
        rest, index = np.divmod(rest, extent)
        found.append(index)
    return rest, *reversed(found)


@traces(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), 1) if np.ndim(a) else flatnonzero(a)[:, None][:, :0]


@traces(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(as_tracer(a), np.flatnonzero(condition), axis)


HANDLERS[np.extract] = lambda condition, arr: compress(np.ravel(condition), arr)
