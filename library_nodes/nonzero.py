"""Finding the true elements of a mask."""

from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.values import BOOL, INDEX, ArrayType
from lingraph.library_nodes.expansion import library_node


@library_node
class Nonzero(Operation):
    """The positions of a vector's true elements, and their count. The positions past that count are not written."""

    inputs, outputs = ("_mask",), ("_positions", "_count")
    dtypes, drops_unit_dimensions = (BOOL,), False

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        if inputs[0].ndim != 1 or inputs[0].dtype != BOOL:
            raise GraphError("it takes a vector of truth values")
        return ArrayType(inputs[0].shape, INDEX), ArrayType((), INDEX)
