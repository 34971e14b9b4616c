"""Linear systems."""

from lingraph.core.matrix_operation import right_hand_side
from lingraph.core.values import ArrayType, Value
from lingraph.library_nodes.base import Composite
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.getrf import Getrf
from lingraph.library_nodes.getrs import Getrs


@library_node
class Solve(Composite):
    """Solves A X = B, as `numpy.linalg.solve` does. `name` labels the node."""

    inputs, outputs = ("_ain", "_bin"), ("_bout",)
    overwrites = {"_bout": "_bin"}

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        x = right_hand_side(inputs[1])
        return "nn", x, x

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        a, b = inputs
        lu, pivots, _ = Getrf("getrf", check=False)(a)
        return Getrs("getrs", check=True)(lu, b, pivots)[:1]
