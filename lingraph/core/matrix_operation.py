"""The shape rule of nodes that work on a batch of matrices."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from lingraph.core.batching import Batched
from lingraph.core.errors import GraphError, ShapeError
from lingraph.core.iteration import IterationSpace, broadcast_axes
from lingraph.core.operation import Operation
from lingraph.core.sizes import Shape, Size, broadcast, canonical, same_size, show
from lingraph.core.structure import reshape
from lingraph.core.values import ArrayType, Value


def batch_of(shape: Shape, core: str) -> Shape:
    """The batch axes of a shape: those before the matrix axes that `core` names."""
    return shape[: len(shape) - len(_letters(core))]


def right_hand_side(b: ArrayType) -> str:
    """The core letters of a solve's right-hand side. As in NumPy 2, only a 1-D array is a vector."""
    return "n1" if b.ndim == 1 else "nk"


def _letters(core: str) -> str:
    return core.replace("1", "")


class MatrixOperation(Operation):
    """A node whose operands are matrices, with leading batch dimensions that broadcast."""

    #: The outputs that are real even for complex data.
    real_outputs: ClassVar[tuple[str, ...]] = ()
    #: How the partial results of blocks are combined: by a ufunc, or by "qr" of them stacked.
    combine: ClassVar[str] = "add"

    @property
    def separable(self) -> str:
        """The letters along which workers may each take a block, besides the batch."""
        return ""

    def cores(self, *inputs: ArrayType) -> tuple[str, ...]:
        """Names the rows and columns of each input and then each output, as in "nk".

        A letter is one size throughout. A "1" is a dimension that the array lacks, so "n1" is a
        vector that stands as a column, and "11" is a number.
        """
        raise TypeError(f"{type(self).__name__} doesn't name its dimensions")

    def derived_sizes(self, sizes: dict[str, Size]) -> dict[str, Size]:
        """The sizes of the letters that only outputs have, from those of the inputs."""
        return {}

    def work(self, **sizes: Size) -> Size:
        """The operations for one real matrix, from the sizes by their letters. A vector's missing one is 1."""
        raise TypeError(f"{type(self).__name__} has no cost")

    def flops(self, *inputs: ArrayType) -> Size:
        sizes: dict[str, Size] = {}
        batches = [_bind("", x.shape, core, sizes) for x, core in zip(inputs, self.cores(*inputs), strict=False)]
        letters = {
            x: canonical(size) for x, size in (dict.fromkeys("mnk", 1) | sizes | self.derived_sizes(sizes)).items()
        }
        count = canonical(math.prod(broadcast(batches) or ())) * (4 if inputs[0].dtype.kind == "c" else 1)
        return count * self.work(**letters)

    def batched(self, *operands: Batched) -> Sequence[Value] | None:
        """Adds a batch axis. That can't change how an operand is read, because tracing turns vectors into matrices."""
        cores = self.cores(*(x.entry for x in operands))
        ranks = [len(batch_of(x.entry.shape, core)) for x, core in zip(operands, cores, strict=False)]
        return self(*(x.padded(max(ranks) - rank) for x, rank in zip(operands, ranks, strict=True)))

    def iteration_space(self, *inputs: ArrayType) -> IterationSpace:
        """The batch dimensions, followed by the `separable` letters."""
        arrays, count = (*inputs, *self.infer(*inputs)), len(inputs)
        cores = [*map(_letters, self.cores(*inputs))]
        batch = batch_of(arrays[-1].shape, cores[-1])
        *_, result = (core for name, core in zip(self.outputs, cores[count:], strict=True) if name != "_res")
        sizes = {
            x: n for core, a in zip(cores, arrays, strict=True) for x, n in zip(core[::-1], a.shape[::-1], strict=False)
        }
        letters = {x: i for i, x in enumerate((x for x in self.separable if x in sizes), len(batch))}
        axes = [
            (*broadcast_axes(batch_of(x.shape, core), tuple(range(len(batch)))), *map(letters.get, core))
            for core, x in zip(cores, arrays, strict=True)
        ]
        names = [*(["batch"] if len(batch) == 1 else (f"batch {axis}" for axis in range(len(batch)))), *letters]
        extents, reduced = (
            (*batch, *map(sizes.get, letters)),
            frozenset(i for x, i in letters.items() if x not in result),
        )
        return IterationSpace(names, extents, axes[:count], axes[count:], reduced, self.combine, batch=len(batch))

    def dtype_of(self, connector: str, data: np.dtype) -> np.dtype:
        """The dtype of a connector, given that of the matrices."""
        if connector in ("_ipiv", "_res"):
            return np.dtype("int32")
        return np.finfo(data).dtype if connector in self.real_outputs else data

    def lowered(self, *inputs: Value) -> tuple[Value, ...] | None:
        """The same node with any vector operands as rows or columns."""
        types = [value.type for value in inputs]
        matrices = list(inputs)
        for i, (name, value, core) in enumerate(zip(self.inputs, inputs, self.cores(*types), strict=False)):
            if "1" in core and name != "_ipiv":
                sizes = iter(value.shape[len(batch := batch_of(value.shape, core)) :])
                matrices[i] = reshape(value, (*batch, *(1 if letter == "1" else next(sizes) for letter in core)))
        if matrices == list(inputs):
            return None
        return tuple(reshape(v, type_.shape) for v, type_ in zip(self(*matrices), self.infer(*types), strict=True))

    def infer(self, *inputs: ArrayType) -> tuple[ArrayType, ...]:
        data = inputs[0].dtype
        self.check_dtype(self.inputs[0], data)
        cores = dict(zip(self.inputs + self.outputs, self.cores(*inputs), strict=True))
        sizes: dict[str, Size] = {}
        batches = {}
        for name, operand in zip(self.inputs, inputs, strict=True):
            if operand.dtype != self.dtype_of(name, data):
                raise GraphError(f"{name} is {operand.dtype}, but must be {self.dtype_of(name, data)}")
            batches[name] = _bind(name, operand.shape, cores[name], sizes)
        batch = broadcast(batches.values())
        if batch is None:
            listed = " and ".join(f"{show(shape)} of {name}" for name, shape in batches.items())
            raise ShapeError(f"the batch dimensions {listed} don't broadcast")
        sizes |= self.derived_sizes(sizes)
        return tuple(
            ArrayType((*batch, *(sizes[letter] for letter in _letters(cores[name]))), self.dtype_of(name, data))
            for name in self.outputs
        )


def _bind(name: str, shape: Shape, core: str, sizes: dict[str, Size]) -> Shape:
    """Adds an operand's letters to `sizes`, and returns its batch dimensions."""
    letters = _letters(core)
    known = ", ".join(f"{letter} = {sizes[letter]}" for letter in dict.fromkeys(letters) if letter in sizes)
    if len(shape) >= len(letters):
        batch = batch_of(shape, core)
        if all(
            same_size(sizes.setdefault(x, size), size) for x, size in zip(letters, shape[len(batch) :], strict=True)
        ):
            return batch
    note = f" with {known}" if known else ", a square matrix" if core == "nn" else ""
    raise ShapeError(f"{name} has shape {show(shape)}, but must be {show(['...', *letters])}{note}")
