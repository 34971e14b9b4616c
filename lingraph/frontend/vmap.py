"""`lingraph.vmap`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lingraph.core.guards.observer import unobserved
from lingraph.frontend import scope
from lingraph.frontend.control import Bodies, common_length, like
from lingraph.frontend.fitting import fitted
from lingraph.frontend.numpy import shapes
from lingraph.frontend.on_demand import OnDemand
from lingraph.frontend.python.runtime import call
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.frontend.trees import flatten, parts_of, tree_map
from lingraph.transforms.graph.batching import Batch, batched

NO_DRAWS = "which vmap can't do for each entry. Draw the numbers for all entries outside it, and map over them"


def vmap(fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `fun` to each entry along an axis of its arguments, as in JAX.

    `in_axes` is that axis, for all arguments or for each. An argument whose axis is None is passed whole. `out_axes`
    says where the axis goes in the results.
    """

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = flatten((args, kwargs))
        axes = _spread(in_axes, args, "in_axes") + _spread(0, kwargs, "in_axes")
        stacks = {i: shapes.moveaxis(as_tracer(leaves[i]), axis, 0) for i, axis in enumerate(axes) if axis is not None}
        if (size := common_length([*stacks.values()])) is None:
            lengths = sorted({len(stack) for stack in stacks.values()})
            raise ValueError(f"vmap needs one or more axes of one size, but they have {lengths}")
        returned = []

        def one(*entries: Tracer) -> list[Any]:
            given = dict(zip(stacks, entries, strict=True))
            positional, named = tree.build(given.get(i, leaf) for i, leaf in enumerate(leaves))
            returned.append(call(fun, *positional, **named))
            return flatten(returned[0])[0]

        bodies, entries = Bodies("vmap", True, NO_DRAWS), [like(a, a.sizes[1:]) for a in stacks.values()]
        (body,), captured = bodies.close(bodies.trace_pure(one, entries, fun, args)[0])
        arguments = [*(fitted(x.value, (size, *x.sizes[1:])) for x in stacks.values()), *captured]
        results = unobserved(batched, body, arguments, Batch(size, scope.current().trace.gradients > 0))
        if bodies.has_checks:
            bodies.report(Tracer.of(results.pop()).all().value)
        places = _spread(out_axes, returned[0], "out_axes")
        if None in places:
            raise ValueError("out_axes can't be None: every result has the mapped axis")
        return flatten(returned[0])[1].build(
            shapes.moveaxis(Tracer.of(v), 0, axis) for v, axis in zip(results, places, strict=True)
        )

    return OnDemand(mapped, fun, keeps_axes=False)


def _spread(axes: Any, item: Any, name: str) -> list[int | None]:
    """An axis for each leaf of `item`. One axis stands for all the leaves under it."""
    if axes is None or isinstance(axes, int) or not flatten(item)[0]:
        return [axes] * len(flatten(item)[0])
    parts, own = parts_of(item), parts_of(axes)
    if parts and own and own.keys() == parts.keys() and not isinstance(item, tuple | list):
        return [axis for key, part in parts.items() for axis in _spread(own[key], part, name)]
    if isinstance(axes, tuple | list) and isinstance(item, tuple | list) and len(axes) == len(item):
        return [axis for pair in zip(axes, item, strict=True) for axis in _spread(*pair, name)]
    raise ValueError(f"{name} {axes!r} doesn't match the structure of {tree_map(lambda _: 'array', item)}")
