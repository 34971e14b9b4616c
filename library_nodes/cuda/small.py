"""A chain of primitives on small matrices, with one entry of the batch in each thread."""

import math

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import not_negative
from lingraph.core.values import ArrayType
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import THREAD, Kernels, Stage
from lingraph.library_nodes.expansion import ANY_DEVICE
from lingraph.library_nodes.lowering.chain import Link, chain_of
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tiles import GROUP, data_type, is_batched, is_lone_product, on_tiles

LARGEST_SIDE, LARGEST_PRODUCT_IN_BATCH = 16, 8
#: The driver sets a kernel's local memory aside for every thread that the card can hold, a quarter of a million or so.
MOST_LOCAL_BYTES = 16 << 10
THREAD_RULE = f"lingraph's own kernels on matrices of fixed sides up to {LARGEST_SIDE}"


def fits_a_thread(chain: list[Link], has_choice: bool = True) -> bool:
    """Whether one GPU thread can run the chain on tiles. With `has_choice`, cuBLAS gets larger batched products."""
    if not all("cuda" in link.primitive.backends for link in chain):
        return False
    is_for_cublas = has_choice and is_batched(chain) and is_lone_product(chain)
    if not all(link.sides_within(LARGEST_PRODUCT_IN_BATCH if is_for_cublas else LARGEST_SIDE) for link in chain):
        return False
    tiles = {link.arrays[name]: math.prod(shape) for link in chain for name, shape in link.shapes().items()}
    return bool(sum(tiles.values()) * data_type(chain).itemsize <= MOST_LOCAL_BYTES)


def runs_in_a_thread(node: Operation, implementation: str | None, *inputs: ArrayType) -> bool:
    """Whether the node can run inside a kernel, in one thread."""
    if (implementation or "auto") not in ANY_DEVICE or "cuda" not in node.backends:
        return False
    return not isinstance(node, MatrixOperation) or fits_a_thread(chain_of(node, *inputs), has_choice=False)


def one_in_each_thread(request: Request) -> Kernels:
    """The kernel that runs a chain on tiles, with one entry of the batch in each thread."""
    group = f"lg::cuda::Entry<{cpp.element_type(data_type(request.chain))}>"
    batch, lines = on_tiles(request, group)
    entry = f"const {group} {GROUP}{cpp.braces([cpp.CONTEXT, cpp.extents(batch), THREAD])};"
    return Kernels([Stage(math.prod(map(not_negative, batch)), [entry, *lines], request.node.outputs, 2 * WARP)])
