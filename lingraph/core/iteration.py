"""What an operation says of its loops: to the planner, which times them, and to the cluster, which cuts them up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lingraph.core.sizes import Shape, Size
from lingraph.core.values import Value

#: For each axis of an array, the dimension that it follows, or None if every block needs all of it.
Axes = tuple[int | None, ...]


class LoopNest(NamedTuple):
    """What the cost model needs to know of a node that runs as plain loops."""

    #: The cost curve that it follows: "loop", "reduce" or "transpose".
    family: str
    elements: Size
    #: How many calls of exp or the like it makes for each element.
    costly_calls: int = 0


@dataclass(frozen=True, eq=False)
class IterationSpace:
    """The dimensions along which an operation can work on blocks, and how its operands follow them."""

    names: Sequence[str]
    extents: Shape
    inputs: Sequence[Axes]
    outputs: Sequence[Axes]
    #: The dimensions whose blocks give partial results, and the ufunc that combines these, or "qr".
    reduced: frozenset[int] = frozenset()
    combine: str = ""
    #: The dimensions along which an element depends on its own index.
    positional: frozenset[int] = frozenset()
    #: How many of the first dimensions make up the index that a failure reports.
    batch: int = 0


class Piece(NamedTuple):
    """One block of an iteration space."""

    shape: Shape
    #: Whether each dimension is cut.
    is_cut: Sequence[bool]
    #: Gives the index that the block starts at along a dimension, or None if that is always 0.
    first: Callable[[int], Value | None]


def axis_names(axes: Sequence[int]) -> list[str]:
    """Names for the dimensions of an iteration space that are plain axes."""
    return [f"axis {axis}" for axis in axes]


def broadcast_axes(shape: Shape, axes: Axes) -> Axes:
    """The dimensions that an operand of this shape follows, when it is broadcast to an array with these axes."""
    return tuple(None if extent == 1 else i for extent, i in zip(shape, axes[len(axes) - len(shape) :], strict=True))
