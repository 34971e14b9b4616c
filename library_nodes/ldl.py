"""The factorisation of a Hermitian matrix that need not be definite."""

from lingraph.core.sizes import Size
from lingraph.core.values import ArrayType
from lingraph.library_nodes.base import OnHost
from lingraph.library_nodes.expansion import library_node


@library_node
class Ldl(OnHost):
    """A = L D Lᴴ without pivoting, from the upper triangle. L and U = D Lᴴ are stored as Getrf stores them.

    A zero pivot gives infinity or NaN, and no status.
    """

    inputs, outputs = ("_a",), ("_lu",)
    overwrites = {"_lu": "_a"}
    kernel, timed_as = "ldl", "potrf"

    def can_fail(self) -> bool:
        return False

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        return "nn", "nn"

    def work(self, **sizes: Size) -> Size:
        return sizes["n"] ** 3 / 3
