"""Matrix inverses."""

from collections.abc import Sequence
from typing import Any

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Composite, Primitive, flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrf import Getrf
from lingraph.library_nodes.getri import Getri
from lingraph.library_nodes.getrs import Getrs
from lingraph.library_nodes.terms.term import Gradients, Term


@library_node
class Inv(Composite):
    """The inverse of a matrix. It works in place when both memlets are the same.

    `name` labels the node. `overwrite_a` is accepted as in DaCe, but the memlets decide. `use_getri` inverts the LU
    factors, instead of solving against the identity.
    """

    inputs, outputs = ("_ain",), ("_aout",)
    overwrites = {"_aout": "_ain"}

    overwrite = flag("The output is meant to be the input; the memlets decide whether it is")
    use_getri = flag("Invert the LU factors, instead of solving against the identity", True)

    def __init__(self, name: str, overwrite_a: bool = False, use_getri: bool = True, *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)
        self.overwrite, self.use_getri = overwrite_a, use_getri

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        lu, pivots, _ = Getrf("getrf", check=False)(*inputs)
        if self.use_getri:
            return Getri("getri")(lu, pivots)[:1]
        (identity,) = EyeLike("identity")(lu)
        return Getrs("getrs", check=True)(lu, identity, pivots)[:1]


@library_node
class EyeLike(Primitive):
    """Identity matrices of the input's shape."""

    inputs, outputs = ("_like",), ("_out",)
    kernel = "eye_like"

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def work(self, **sizes: Size) -> Size:
        return 0

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """The result is constant, so the input gets no gradient."""
        yield from ()
