"""Turns a function into one that also computes gradients."""

import itertools
from collections.abc import Sequence

from lingraph.core.structure import Assume, Cond, Let, Opaque, Scan, Update, View, While, every_step
from lingraph.core.values import Function
from lingraph.library_nodes.elementwise import full
from lingraph.transforms.graph.autodiff import control, views
from lingraph.transforms.graph.autodiff.sweep import Context, joint
from lingraph.transforms.graph.loops.vectorize import vectorize

RULES = {
    View: views.view,
    Update: views.update,
    Assume: views.assume,
    Scan: control.scan,
    While: control.while_loop,
    Cond: control.once,
    Let: control.once,
    Opaque: control.opaque,
}


def differentiate(function: Function, wrt: Sequence[int], seeded: Sequence[int], checkpoint: bool = False) -> Function:
    """The function extended by its reverse-mode derivative.

    It also takes the gradients of the results at `seeded`, and also gives those of the parameters at `wrt`.
    """
    # The gradient of a batch is a batch, where that of a loop may have to run in order. But a batch takes memory.
    function = function if checkpoint else vectorize(function, differentiated=True)
    taken = {name for step in every_step(function) for name in step.operation.bound_symbols}
    names = (name for number in itertools.count() if (name := f"lg_count{number}") not in taken)
    both = joint(function, wrt, seeded, Context(RULES, checkpoint, names))
    gradients = (both.gradients[i] or full(both.parameters[i].shape, 0, both.parameters[i].dtype) for i in wrt)
    return Function((*both.parameters, *(both.seeds[i] for i in seeded)), (*both.results, *gradients))
