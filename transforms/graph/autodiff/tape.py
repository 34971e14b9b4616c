"""Cuts a body's joint graph in two, and finds what the forward half must store for the backward one."""

from collections.abc import Collection, Sequence

from lingraph.core.sizes import nominal, symbols_in
from lingraph.core.structure import Assume, Blank, View, free_symbols
from lingraph.core.values import Function, Value, ancestors, close_over
from lingraph.library_nodes.elementwise import is_rematerializable
from lingraph.transforms.graph.autodiff.sweep import Joint


def split(
    joint: Joint,
    gradients: Sequence[Value],
    given: Collection[Value],
    same: Collection[Value] = (),
    symbols: Collection[str] = (),
) -> tuple[Function, list[Value]]:
    """The backward half, and for each of its parameters a seed, a parameter or a value of the forward half.

    It computes again what is cheap: views of what it is `given`, and all that follows from what stays the `same`.
    """
    stored: set[Value] = set()
    free, constant = set(given), set(same)
    for step in ancestors(joint.results):
        value, operation = step.outputs[0], step.operation
        if isinstance(operation, Blank) or is_rematerializable(value):
            constant.update([value] * free_symbols(step).isdisjoint(symbols))
        elif same and constant.issuperset(step.inputs) and free_symbols(step).isdisjoint(symbols):
            constant.update(step.outputs)
            free.update(step.outputs)
        elif isinstance(operation, View | Assume) and step.inputs[0] in free:
            free.add(value)
        elif not isinstance(operation, View | Assume) or nominal(value.type.size) < nominal(step.inputs[0].type.size):
            # A value that is sized by the body's own symbols can't leave the body.
            stored.update(output for output in step.outputs if symbols_in(*output.shape).isdisjoint(symbols))
    (backward,), captured = close_over([Function((), tuple(gradients))], stored.__contains__)
    return backward, captured
