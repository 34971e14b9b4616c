"""The matrix exponential."""

from collections.abc import Sequence

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.frechet import Frechet
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Expm(Primitive):
    """The exponential of a matrix, by scaling and squaring. `name` labels the node."""

    inputs, outputs = ("_a",), ("_out",)
    kernel, kernel_class, timed_as = "expm", "MatrixFunctions", "getri"
    backends, largest_on_stack = ("cpu",), (0, 0)

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def work(self, **sizes: Size) -> Size:
        """Six products and a solve. Each squaring, for a norm above 4, takes one more product."""
        return 44 * sizes["n"] ** 3 / 3

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """Ā is the derivative at Aᴴ in the direction of the gradient."""
        yield inputs[0], run(Frechet(self), inputs[0].H, g)
