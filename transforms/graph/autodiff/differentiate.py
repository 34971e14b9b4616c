"""Turns a function into one that also computes gradients or tangents."""

import itertools
from collections.abc import Sequence

from lingraph.core.custom import Custom
from lingraph.core.structure import Assume, Cond, Diagonals, Let, Opaque, Pattern, Scan, Update, View, While, every_step
from lingraph.core.values import Function
from lingraph.library_nodes.elementwise import full
from lingraph.transforms.graph.autodiff import control, custom, views
from lingraph.transforms.graph.autodiff.forward import dual, without_refusals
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
    Custom: custom.custom,
    Pattern: views.assume,
    Diagonals: views.assume,
}


def differentiate(function: Function, wrt: Sequence[int], seeded: Sequence[int], checkpoint: bool = False) -> Function:
    """The function extended by its reverse-mode derivative.

    It also takes the gradients of the results at `seeded`, and also gives those of the parameters at `wrt`.
    """
    # The gradient of a batch is a batch, where that of a loop may have to run in order. But a batch takes memory.
    function = function if checkpoint else vectorize(function, differentiated=True)
    both = joint(function, wrt, seeded, _context(function, checkpoint))
    gradients = (both.gradients[i] or full(both.parameters[i].shape, 0, both.parameters[i].dtype) for i in wrt)
    return Function((*both.parameters, *(both.seeds[i] for i in seeded)), (*both.results, *gradients))


def push_forward(function: Function, wrt: Sequence[int], wanted: Sequence[int]) -> Function:
    """The function extended by its forward-mode derivative.

    It also takes the tangents of the parameters at `wrt`, and also gives those of the results at `wanted`.
    """
    both = dual(function, wrt, _context(function, checkpoint=False))
    parameters = (*both.parameters, *(both.seeds[i] for i in wrt))
    return without_refusals(Function(parameters, (*both.results, *map(both.tangent, wanted))))


def _context(function: Function, checkpoint: bool) -> Context:
    taken = {name for step in every_step(function) for name in step.operation.bound_symbols}
    names = (name for number in itertools.count() if (name := f"lg_count{number}") not in taken)
    return Context(RULES, checkpoint, names)
