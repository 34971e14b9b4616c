"""Puts the steps whose sizes depend on data into a `Let`, which sets those sizes before it runs them."""

from collections.abc import Callable, Mapping, Sequence

from lingraph.core.structure import Let, free_symbols
from lingraph.core.values import Function, Step, Value, ancestors, apply, close_over
from lingraph.transforms.graph.licm import is_recomputed


def with_symbols_bound(
    results: Sequence[Value], symbols: Mapping[str, Value], outside: Callable[[Value], bool]
) -> tuple[Value, ...]:
    """The same results, with each symbol bound to its value. The symbols are in the order of their making.

    No result may be sized by one of them, and no value that is `outside` may use one.
    """
    used: dict[Step, set[str]] = {}
    for name, count in reversed([*symbols.items()]):
        steps = ancestors(results, outside)
        used |= {step: free_symbols(step) for step in steps if step not in used}
        if users := [step for step in steps if name in used[step]]:
            results = _bound(results, steps, users, name, count)
    return tuple(results)


def _bound(results: Sequence[Value], steps: list[Step], users: list[Step], name: str, count: Value) -> list[Value]:
    """The body holds the symbol's users, and the steps that lie between two of them."""
    later = set(users)
    for step in steps:
        later.update([step] if any(value.step in later for value in step.inputs) else [])
    inside = set(ancestors((x for step in users for x in step.outputs), lambda value: value.step not in later))
    rest = [step for step in steps if step in later and step not in inside]
    leaving = (*(x for step in rest for x in step.inputs), *results)
    outputs = tuple(dict.fromkeys(x for x in leaving if x.step in inside))
    (body,), captured = close_over([Function((), outputs)], lambda x: x.step not in inside and not is_recomputed(x))
    new = dict(zip(outputs, apply(Let((name,), body), count, *captured), strict=True))
    for step in rest:
        new.update(zip(step.outputs, apply(step.operation, *(new.get(x, x) for x in step.inputs)), strict=True))
    return [new.get(x, x) for x in results]
