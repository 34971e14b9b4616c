"""The derivatives of reading and writing parts of an array, and of promises about it."""

from __future__ import annotations

from lingraph.core.layout import Layout
from lingraph.core.structure import unview
from lingraph.core.values import INDEX, Step
from lingraph.library_nodes.elementwise import full, iota
from lingraph.library_nodes.term import Gradients, Term
from lingraph.transforms.autodiff.sweep import Sweep


def view(sweep: Sweep, step: Step, g: Term) -> Gradients:
    base, layout = Term(step.inputs[0]), step.operation.layout
    g = g.sum([axis for axis, stride in enumerate(layout.strides) if stride == 0])
    layout = Layout(g.shape, layout.strides, layout.offset)
    if whole := unview(g.value, layout, base.shape):
        yield base, Term(whole)
    elif layout.is_apart:
        yield base, lambda total: total.updated(layout, total.view(layout) + g)
    else:  # windows that overlap
        positions = Term(full((), layout.offset, INDEX))
        for axis, (extent, stride) in enumerate(layout.axes):
            positions += Term(iota(extent, len(layout.shape) - 1 - axis)) * positions.like(stride)
        yield base.reshape((base.value.type.size,)).taken_back(positions, g)


def update(sweep: Sweep, step: Step, g: Term) -> Gradients:
    (base, part), layout = map(Term, step.inputs), step.operation.layout
    yield part, g.view(layout)
    yield base, g.updated(layout, g.like(0))


def assume(sweep: Sweep, step: Step, g: Term) -> Gradients:
    """The matrix can only move in ways that keep its structure."""
    match step.operation.structure:
        case "spd" | "psd" | "hermitian":
            g = g.hermitian_part()
        case "symmetric":
            g = (g + g.T) * 0.5
        case "lower" | "upper" as part:
            g = g.triangle(part == "lower")
        case "diagonal":
            g = g.band("equal").where(g)
    yield Term(step.inputs[0]), g
