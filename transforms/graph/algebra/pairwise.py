"""Recognises that a matrix of distances or kernel values between all pairs of points is symmetric."""

from collections.abc import Callable

from lingraph.core.layout import Layout
from lingraph.core.structure import View
from lingraph.core.values import Value
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import Elementwise, operands_of

COMMUTING = ("add", "multiply", "maximum", "minimum", "equal", "hypot")
EVEN = ("square", "absolute", "fabs", "cos", "cosh")
ODD = ("negative", "sin", "tanh")


def parity(value: Value, is_symmetric: Callable[[Value], bool], axis: int = -2, depth: int = 12) -> int:
    """1 if swapping this axis with the next keeps the value, -1 if it negates it, and 0 if that is not known."""
    node, step, extents = value.operation, value.step, (1,) * -axis + value.shape
    if extents[axis] == 1 == extents[axis + 1] or (axis == -2 and is_symmetric(value)):
        return 1
    if not step or not depth or value.type.ndim < -axis:
        return 0
    if isinstance(node, Reduce) and node.kind in ("sum", "max", "min"):
        axes, rank = node.folded_axes(step.inputs[0].type), step.inputs[0].type.ndim
        is_last = axes == list(range(rank - len(axes), rank))
        return int(is_last and parity(step.inputs[0], is_symmetric, axis - len(axes), depth - 1) == 1)
    function = node.lines[0].function if isinstance(node, Elementwise) and not node.tables else ""
    if not (operands := operands_of(value, function)):
        return 0
    if function in (*COMMUTING, "subtract") and _spread(operands[0], value, None) == _spread(operands[1], value, axis):
        # An unsigned difference wraps instead of changing its sign.
        return 1 if function in COMMUTING else 0 if value.dtype.kind in "ub" else -1
    each: list[int] = []
    for operand in dict.fromkeys(operands):
        each.append(parity(operand, is_symmetric, axis, depth - 1))
        # The most negative integer is its own negative, which holds in its own dtype only.
        if not each[-1] or (each[-1] < 0 and operand.dtype.kind == "i" and operand.dtype != value.dtype):
            return 0
    # Equal points have the difference +0 both ways round, so its reciprocal doesn't change its sign.
    if function == "multiply" or (function == "divide" and each[-1] == 1):
        return each[0] * each[-1]
    return abs(each[0]) if function in EVEN else each[0] if function in ODD else int(set(each) == {1})


def _spread(operand: Value, result: Value, swapped: int | None) -> tuple[Value, Layout]:
    """The array behind an operand, and where each element of the result reads it."""
    node = operand.operation
    layout = (node.layout if isinstance(node, View) else Layout.dense(operand.shape)).broadcast(result.shape)
    order = list(range(result.type.ndim))
    if swapped is not None:
        order[swapped], order[swapped + 1] = order[swapped + 1], order[swapped]
    return operand.step.inputs[0] if operand.step and isinstance(node, View) else operand, layout.permuted(order)
