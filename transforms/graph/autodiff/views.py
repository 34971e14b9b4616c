"""The derivatives of reading and writing parts of an array, and of assumptions about it."""

from lingraph.core.layout import Layout
from lingraph.core.structure import Assume, Diagonals, Update, View, unview
from lingraph.core.values import INDEX, Step
from lingraph.library_nodes.elementwise import band, full, iota
from lingraph.library_nodes.terms.term import Gradients, Term
from lingraph.transforms.graph.autodiff.sweep import Sweep


def view(sweep: Sweep, operation: View, step: Step, g: Term) -> Gradients:
    """For y = x[s]: x̄[s] += ȳ, summed wherever the view reads an element more than once."""
    base, layout = Term(step.inputs[0]), operation.layout
    if layout.size == 0:  # an empty view reads nothing, though its strides may be 0
        return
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


def update(sweep: Sweep, operation: Update, step: Step, g: Term) -> Gradients:
    """For y = x with y[s] = v: v̄ = ȳ[s], and x̄ = ȳ with zeros at s."""
    (base, part), layout = map(Term, step.inputs), operation.layout
    yield part, g.view(layout)
    yield base, g.updated(layout, g.like(0))


def assume(sweep: Sweep, operation: Assume, step: Step, g: Term) -> Gradients:
    """x̄ is ȳ projected on the structure: its Hermitian or symmetric part, a triangle or a band.

    For "orthogonal", x̄ = ȳ.
    """
    match operation.structure:
        case "spd" | "psd" | "hermitian":
            g = g.hermitian_part()
        case "symmetric":
            g = (g + g.T) * 0.5
        case "lower" | "upper" as part:
            g = g.triangle(part == "lower")
        case "diagonal":
            g = g.band("equal").where(g)
        case "banded" if isinstance(operation, Diagonals):
            for comparison, k in ("less_equal", operation.offsets[-1]), ("greater_equal", operation.offsets[0]):
                g = Term(band(comparison, g.shape[-2], g.shape[-1], k)).where(g)
    yield Term(step.inputs[0]), g
