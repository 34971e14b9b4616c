"""Where a block lies in the grid of tasks."""

from collections.abc import Sequence

from lingraph.core.operation import Operation
from lingraph.core.sizes import Shape
from lingraph.core.values import INDEX, ArrayType, Value
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Term
from lingraph.transforms.partition.operands import Span


def tag(number: int) -> str:
    """The text that is added to a node's origin, by which a failure in a block is traced to its batch."""
    return f" [block of step {number}]"


class Block:
    """Builds the steps for one block. They serve every position in the grid whose blocks have the same lengths."""

    def __init__(self, position: Sequence[int]) -> None:
        self.position = position
        #: The parameters that hold the position as it runs.
        self.coordinates = tuple(Value(ArrayType((), INDEX)) for _ in position)
        #: The batch of each node that can fail, by its tag.
        self.batches: list[Sequence[Span]] = []

    def shape(self, spans: Sequence[Span]) -> Shape:
        return tuple(span.length(self.position) for span in spans)

    def first(self, span: Span) -> Value | None:
        """The index that the block starts at, or None if the span is a whole axis."""
        if span.grid is None:
            return None if span == Span.whole(span.stop) else full((), span.start, INDEX)
        return (Term(self.coordinates[span.grid]) * span.size + span.start).value

    def tagged(self, node: Operation, batch: Sequence[Span]) -> Operation:
        """The node with a tag in its origin, so that a failure's index in a block gives its index in the batch."""
        if "_res" not in node.outputs or all(span.grid is None for span in batch):
            return node
        self.batches.append(batch)
        return node.replace(origin=node.describe() + tag(len(self.batches) - 1))
