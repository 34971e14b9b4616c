"""Running sums."""

from collections.abc import Sequence

from lingraph.core.batching import Batched
from lingraph.core.errors import ShapeError
from lingraph.core.iteration import IterationSpace, axis_names
from lingraph.core.layout import Layout
from lingraph.core.operation import EVERY_BACKEND, Operation
from lingraph.core.sizes import Size, canonical
from lingraph.core.structure import reshape
from lingraph.core.values import NUMBERS, REALS, ArrayType, Value
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Gradients, Term, run


@library_node
class Cumsum(Operation):
    """The running sum along the middle one of three axes."""

    inputs, outputs = ("_in",), ("_out",)
    backends = EVERY_BACKEND
    overwrites = {"_out": "_in"}
    dtypes, drops_unit_dimensions = NUMBERS, False

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        self.check_dtype("_in", inputs[0].dtype)
        if inputs[0].ndim != 3:
            raise ShapeError("_in must have three dimensions")
        return inputs

    def flops(self, *inputs: ArrayType) -> Size:
        return canonical(inputs[0].size) * REALS.get(inputs[0].dtype.kind, 0)

    def backward(self, inputs: Sequence[Term], outputs: Sequence[Term], g: Term) -> Gradients:
        """x̄[i] = Σ ȳ[j] over j ≥ i: the running sum from the other end."""
        backwards = Layout.dense(g.shape).sliced(1, g.shape[1] - 1, g.shape[1], -1)
        yield inputs[0], run(self, g.view(backwards)).view(backwards)

    def batched(self, *operands: Batched) -> Sequence[Value]:
        (x,) = operands
        return [reshape(self(reshape(x.value, (x.size * x.entry.shape[0], *x.entry.shape[1:])))[0], x.value.shape)]

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        return IterationSpace(axis_names((0, 2)), inputs[0].shape[::2], [(0, None, 1)], [(0, None, 1)])
