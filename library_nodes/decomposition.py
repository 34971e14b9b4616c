"""What Qr, Eigh and Svd have in common."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import ClassVar

from dace.properties import make_properties

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import same_size
from lingraph.core.window import Window
from lingraph.library_nodes.base import Primitive, flag
from lingraph.library_nodes.term import Term


@make_properties
class Decomposition(Primitive):
    """Its orthonormal bases are computed only if they are wired."""

    bases: ClassVar[tuple[str, ...]]

    vectors = flag("Compute the bases, if they are wired", True)

    def check_operands(self, windows: dict[str, Window]) -> None:
        wired = [name for name in self.bases if name in windows]
        if wired and (len(wired) < len(self.bases) or not self.vectors):
            raise GraphError(f"wire all of {' and '.join(self.bases)} or none, and none without `vectors`")

    def optional_outputs(self, used: Collection[str]) -> Collection[str]:
        return ("_res",) if any(name in used for name in self.bases) else self.optional

    def only_for(self, used: Collection[str]) -> Operation:
        return self if any(name in used for name in self.bases) or not self.vectors else self.but(vectors=False)

    def with_vectors(self, inputs: Sequence[Term], outputs: Sequence[Term]) -> Sequence[Term]:
        return outputs if self.vectors else [*map(Term, self.but(vectors=True)(inputs[0].value))]


def leading_columns(basis: Term, g: Term | None, count: object) -> tuple[Term, Term | None]:
    """The first columns of a complete basis, with their gradient.

    The others span what these leave. Their gradient is that of a function which depends on no more than that.
    """
    if same_size(basis.shape[-1], count):
        return basis, g
    first, rest = basis.columns(0, count), basis.columns(count, basis.shape[-1])
    return first, g and g.columns(0, count) - rest @ (g.columns(count, basis.shape[-1]).H @ first)
