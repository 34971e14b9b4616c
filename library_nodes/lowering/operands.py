"""How a kernel sees windows: as one batch of matrices each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lingraph.core.matrix_operation import batch_of
from lingraph.core.sizes import Shape, broadcast
from lingraph.core.window import Window
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.chain import Link, matrix_part


@dataclass(frozen=True)
class Stack:
    """An operand as a batch of strided matrices, from which C++'s lg::Stack is made."""

    connector: str
    dtype: np.dtype
    shape: Shape
    strides: Shape
    batch_strides: Shape

    def arguments(self) -> str:
        matrix = cpp.braces([cpp.elements(self.connector), *map(cpp.extent, self.shape), *map(cpp.size, self.strides)])
        return cpp.braces([matrix, cpp.braces(map(cpp.size, self.batch_strides))])


def stacks(windows: Mapping[str, Window], cores: Mapping[str, str]) -> tuple[Shape, dict[str, Stack]]:
    """The batch that the windows broadcast to, and each of them over that batch."""
    batch = broadcast(batch_of(window.shape, cores[name]) for name, window in windows.items())
    assert batch is not None
    result = {}
    for name, window in windows.items():
        core = cores[name]
        strides = batch_of(window.strides, core)  # 0 where the extent is 1
        strides = (0,) * (len(batch) - len(strides)) + strides
        result[name] = Stack(
            name, window.dtype, matrix_part(window.shape, core, 1), matrix_part(window.strides, core, 0), strides
        )
    return batch, result


def primitive_call(link: Link, windows: Mapping[str, Window], primitives: str, engine: str) -> str:
    """Calls a method of the class `primitives`, which is made from an engine, the error context and the batch."""
    primitive = link.primitive
    batch, operands = stacks(windows, link.cores())
    return cpp.call(
        f"{primitives}({engine}, {cpp.CONTEXT}, {cpp.extents(batch)}).{primitive.kernel}",
        *(operands[name].arguments() if name in operands else "{}" for name in link.arrays),
        *cpp.options(primitive.options(), windows[primitive.inputs[0]].dtype),
    )
