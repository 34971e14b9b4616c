"""A node at given sizes, reduced to the numbers that its time depends on."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lingraph.core.matrix_operation import MatrixOperation, batch_of
from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.values import ArrayType
from lingraph.library_nodes.lowering.chain import Link, chain_of

#: The operations that take as long as one call of exp or the like.
COSTLY = 60


class Work(NamedTuple):
    """The operations, bytes and matrix size of one kernel's call."""

    #: The curve's name.
    family: str
    dtype: np.dtype
    flops: float
    bytes: float
    #: The side of a square matrix of about the same size, and the number of matrices in the batch.
    side: float
    entries: float = 1

    @property
    def is_iterative(self) -> bool:
        return self.family.startswith(("eigh", "svd"))


def works(node: Operation, inputs: Sequence[ArrayType], hints: Mapping[str, int]) -> list[Work]:
    """The work of each kernel that a node runs. A composite has one for each primitive."""
    if isinstance(node, MatrixOperation):
        return [_of_link(link, hints) for link in chain_of(node, *inputs)]
    result, (family, count, costly_calls) = node.infer(*inputs)[0], node.loop_nest(*inputs)
    elements = max(nominal(count, hints), 0)
    moved = sum(min(max(nominal(x.size, hints), 0), elements) * x.dtype.itemsize for x in (*inputs, result))
    flops, side = nominal(node.flops(*inputs), hints) + COSTLY * elements * costly_calls, math.sqrt(elements)
    rows = {
        "reduce": elements / max(nominal(result.size, hints), 1),
        "transpose": math.sqrt(max(nominal(math.prod(result.shape[-2:]), hints), 0)),
    }
    if 0 < 4 * (row := rows.get(family, 0)) <= side:  # short rows take longer for each element
        return [Work(family, result.dtype, flops, moved, row, elements / row**2)]
    return [Work(family, result.dtype, flops, moved, side)]


def _of_link(link: Link, hints: Mapping[str, int]) -> Work:
    node, cores = link.primitive, link.cores()
    shapes = {name: [max(nominal(side, hints), 0) for side in shape] for name, shape in link.shapes().items()}
    counted = [*node.inputs, *node.computed_outputs]
    count = max(nominal(math.prod(batch_of(link.types[name].shape, cores[name])), hints) for name in counted)
    moved = sum(max(nominal(link.types[name].size, hints), 0) * link.types[name].dtype.itemsize for name in counted)
    data = [
        shapes[name] for name in counted if name not in ("_ipiv", "_tau", "_w", "_s", "_sign", "_logabsdet", "_det")
    ]
    sides, family = [side for shape in data for side in shape], node.timed_as or node.kernel
    if min(sides) <= 2 and max(sides) > 2 * min(sides) and family in ("matmul", "getrs", "potrs", "trsm"):
        family, side = f"{family} vector", math.sqrt(max(map(math.prod, data)))
    else:
        side = math.prod(sides) ** (1 / len(sides))
    family += " values" * bool({*node.outputs} - {*counted, "_res"})  # a decomposition without its vectors
    flops = nominal(node.flops(*(link.types[name] for name in node.inputs)), hints)
    return Work(family, link.types[node.inputs[0]].dtype, max(flops, 0), moved, side, max(count, 0))


def size_class(parts: Sequence[Work]) -> str:
    """The key by which tuned results are stored. Small sides are exact, because tiles are compiled for them."""

    def rounded(number: float, exact: int, base: int) -> int:
        return round(number) if number <= exact else int(base ** round(math.log(number, base)))

    sides = "+".join(f"{part.family}:{rounded(part.side, 32, 2)}" for part in parts)
    return f"{sides} {parts[0].dtype} ×{rounded(max(part.entries for part in parts), 1, 8)}"
