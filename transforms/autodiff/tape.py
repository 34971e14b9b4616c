"""Cuts a body's joint graph in two, and finds what the forward half must store for the backward one."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from lingraph.core.sizes import nominal, symbols_in
from lingraph.core.structure import Assume, Blank, View, free_symbols
from lingraph.core.values import Function, Value, close_over, steps_behind
from lingraph.library_nodes.elementwise import is_made_up
from lingraph.transforms.autodiff.sweep import Joint


def split(
    joint: Joint, gradients: Sequence[Value], given: Collection[Value], same: Collection[Value] = (), counter: str = ""
) -> tuple[Function, list[Value]]:
    """The backward half, and for each of its parameters a seed, a parameter or a value of the forward half.

    It computes again what is cheap: views of what it is `given`, and all that follows from what stays the `same`.
    """
    stored, free, constant = set(), set(given), set(same)
    for step in steps_behind(joint.results):
        value, operation = step.outputs[0], step.operation
        if constant.issuperset(step.inputs) and counter not in free_symbols(step):
            constant.update(step.outputs)
            free.update(step.outputs if same else ())
            if same or isinstance(operation, Blank) or is_made_up(value):
                continue
        if isinstance(operation, View | Assume):
            (base,) = step.inputs
            if base in free or nominal(value.type.size) >= nominal(base.type.size):
                free.update([value] * (base in free))
                continue
        # What changes its shape between trips can't be stacked.
        stored.update(v for v in step.outputs if counter not in symbols_in(*v.shape))
    (backward,), captured = close_over([Function((), tuple(gradients))], stored.__contains__)
    return backward, captured
