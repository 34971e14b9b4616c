"""Turns a function into one that also computes gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from lingraph.core.structure import Assume, Cond, Let, Opaque, Scan, Update, View, While, every_step
from lingraph.core.values import Function
from lingraph.library_nodes.elementwise import full
from lingraph.transforms.autodiff import control, views
from lingraph.transforms.autodiff.sweep import Options, joint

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
    """It also takes the gradients of the `seeded` results, and also gives those of the parameters at `wrt`."""
    operations = [step.operation for step in every_step(function)]
    taken = {name for op in operations for name in (getattr(op, "counter", ""), *getattr(op, "symbols", ()))}
    names = (name for number in itertools.count() if (name := f"lg_count{number}") not in taken)
    both = joint(function, wrt, seeded, Options(RULES, checkpoint, names))
    gradients = (both.gradients[i] or full(both.parameters[i].shape, 0, both.parameters[i].dtype) for i in wrt)
    return Function((*both.parameters, *(both.seeds[i] for i in seeded)), (*both.results, *gradients))
