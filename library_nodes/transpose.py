"""Reordering axes."""

from collections.abc import Sequence
from typing import Any

import dace
from dace.properties import ListProperty, TypeClassProperty

from lingraph.core.errors import GraphError, ShapeError
from lingraph.core.iteration import LoopNest
from lingraph.core.operation import EVERY_BACKEND, Operation
from lingraph.core.sizes import Size, canonical, show
from lingraph.core.values import BOOL, NUMBERS, ArrayType, Value
from lingraph.library_nodes.base import flag
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Term


@library_node
class Transpose(Operation):
    """Axis i of the result is axis `axes[i]` of the input. By default the last two change places.

    `conjugate` conjugates the elements too. `dtype`, if given, is what the input must have. `name` labels the node, and
    `location` is DaCe's.
    """

    inputs, outputs = ("_inp",), ("_out",)
    backends = EVERY_BACKEND
    dtypes = (*NUMBERS, BOOL)

    dtype = TypeClassProperty(allow_none=True, desc="If set, the dtype that the input must have")
    axes = ListProperty(element_type=int, allow_none=True, category="Semantics", desc="The new order of the axes")
    conjugate = flag("Conjugate the elements too")

    def __init__(
        self,
        name: str,
        dtype: dace.typeclass | None = None,
        location: Any = None,
        *,
        axes: Sequence[int] | None = None,
        conjugate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, location=location, **kwargs)
        self.dtype, self.conjugate = dtype, conjugate
        self.axes = None if axes is None else list(axes)

    def order(self, operand: ArrayType) -> list[int]:
        """The permutation of the axes, counted from 0."""
        rank = operand.ndim
        if self.axes is None:
            if rank < 2:
                raise ShapeError(f"_inp has shape {show(operand.shape)}, but must be (..., m, n)")
            return [*range(rank - 2), rank - 1, rank - 2]
        order = [axis + rank if axis < 0 else axis for axis in self.axes]
        if sorted(order) != list(range(rank)):
            raise ShapeError(f"axes {self.axes} are not an order of the axes of _inp, of shape {show(operand.shape)}")
        return order

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        (operand,) = inputs
        self.check_dtype("_inp", operand.dtype)
        if self.dtype is not None and self.dtype.as_numpy_dtype() != operand.dtype:
            raise GraphError(f"_inp is {operand.dtype}, but the node's dtype is {self.dtype.as_numpy_dtype()}")
        return (ArrayType(tuple(operand.shape[axis] for axis in self.order(operand)), operand.dtype),)

    def flops(self, *inputs: ArrayType) -> Size:
        return canonical(0)

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        return (Term(inputs[0]).flipped(False, self.conjugate).permuted(self.order(inputs[0].type)).value,)

    def loop_nest(self, *inputs: ArrayType) -> LoopNest:
        return LoopNest("transpose", inputs[0].size)
