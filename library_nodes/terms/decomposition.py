"""What Qr, Eigh and Svd have in common."""

from collections.abc import Collection, Sequence
from typing import ClassVar

from dace.properties import make_properties

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import Size, same_size
from lingraph.core.structure import Update, View
from lingraph.core.values import BOOL, Value
from lingraph.core.window import Window
from lingraph.library_nodes.base import Primitive, flag
from lingraph.library_nodes.elementwise import full, literal_of, operands_of
from lingraph.library_nodes.terms.term import Term


@make_properties
class Decomposition(Primitive):
    """A primitive such as Qr, Eigh or Svd, whose orthonormal bases are computed only if they are wired."""

    bases: ClassVar[tuple[str, ...]]

    vectors = flag("Compute the bases, if they are wired", True)

    def check_operands(self, windows: dict[str, Window]) -> None:
        wired = [name for name in self.bases if name in windows]
        if wired and (len(wired) < len(self.bases) or not self.vectors):
            raise GraphError(f"wire all of {' and '.join(self.bases)} or none, and none without `vectors`")

    @property
    def computed_outputs(self) -> tuple[str, ...]:
        return tuple(name for name in super().computed_outputs if self.vectors or name not in self.bases)

    def optional_outputs(self, used: Collection[str]) -> Collection[str]:
        return ("_res",) if any(name in used for name in self.bases) else self.optional

    def only_for(self, used: Collection[str]) -> Operation:
        return self if any(name in used for name in self.bases) or not self.vectors else self.replace(vectors=False)

    def with_vectors(self, inputs: Sequence[Term], outputs: Sequence[Term]) -> Sequence[Term]:
        """The outputs including the bases, which are computed now if this node left them out."""
        return outputs if self.vectors else [*map(Term, self.replace(vectors=True)(inputs[0].value))]


def leading_columns(basis: Term, g: Term | None, count: Size) -> tuple[Term, Term | None]:
    """The first columns of a complete basis, with their gradient.

    The others span what these leave. Their gradient is that of a function which depends on no more than that.
    """
    if same_size(basis.shape[-1], count):
        return basis, g
    first, rest = basis.columns(0, count), basis.columns(count, basis.shape[-1])
    return first, g and g.columns(0, count) - rest @ (g.columns(count, basis.shape[-1]).H @ first)


def read_columns(g: Term, count: Size) -> Term:
    """A row that says which of the first columns are read, as far as the slices that made their gradient tell.

    One that is not adds nothing, even where it has no derivative. A gradient that happens to be 0 is not the same.
    """
    read = _reached(g.value).sum([-2], "a or b")
    return read.columns(0, count) | read.columns(count, read.shape[-1]).sum([-1], "a or b")


def _reached(g: Value, depth: int = 12) -> Term:
    everywhere, node = Term(full(g.shape, literal_of(g) != 0, BOOL)), g.operation
    if not g.step or not depth:
        return everywhere
    if isinstance(node, View):
        return _reached(g.step.inputs[0], depth - 1).view(node.layout)
    if isinstance(node, Update):
        return _reached(g.step.inputs[0], depth - 1).updated(node.layout, Term(full((), True, BOOL)))
    return _reached(g.step.inputs[0], depth - 1) if operands_of(g, "conjugate") else everywhere
