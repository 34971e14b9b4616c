"""A chain of primitives on small matrices, in one kernel. Each entry of the batch gets a thread, or a team of them."""

import math

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import not_negative
from lingraph.core.values import REALS, ArrayType
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cuda.launch import THREAD, Kernels, Stage, in_whole_warps
from lingraph.library_nodes.expansion import ANY_DEVICE
from lingraph.library_nodes.lowering.chain import Link, chain_of
from lingraph.library_nodes.lowering.gpu_maps import WARP
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.spaces import ExecutionSpace
from lingraph.library_nodes.lowering.tiles import GROUP, OnStack, data_type, is_batched, is_lone_product, on_tiles

#: The largest sides for a thread, and for one that keeps its matrices in registers.
LARGEST_SIDE, LARGEST_IN_REGISTERS = 16, 8
#: The driver sets a kernel's local memory aside for every thread that the card can hold, a quarter of a million or so.
MOST_LOCAL_BYTES = 16 << 10
#: What a thread's 255 registers hold beside addresses and temporaries, and what a block may declare in shared memory.
MOST_REGISTER_BYTES, MOST_SHARED_BYTES = 640, 48 << 10
THREAD_RULE = f"lingraph's own kernels on matrices of fixed sides up to {LARGEST_SIDE}"
DECOMPOSITIONS = "geqrf", "qr", "eigh", "svd"


def own_kernels(chain: list[Link]) -> list[str]:
    """The kinds of kernel that can run the whole chain: "tiles" has a thread for each entry, and "blocked" a team."""
    return ["tiles"] * fits_a_thread(chain) + ["blocked"] * _fits_a_team(chain)


def competing_kernels(chain: list[Link]) -> list[str]:
    """The kinds that a tuner can choose from. For QR and SVD, "blocked" is the kernel of cuda/blocks.h."""
    in_blocks = all(link.primitive.kernel in ("geqrf", "qr", "svd") and link.sides_within(2 * WARP) for link in chain)
    return [*own_kernels(chain), *["blocked"] * in_blocks, "library"]


def default_kernel(chain: list[Link]) -> str:
    """The kind of kernel that spills no registers and wastes the least memory traffic, which may be "library"."""
    kinds = own_kernels(chain)
    if "tiles" in kinds and (_decomposes(chain) or _fits_registers(chain)):
        return "tiles"
    is_for_cublas = is_batched(chain) and is_lone_product(chain) and not chain[0].sides_within(LARGEST_IN_REGISTERS)
    return "blocked" if "blocked" in kinds and not is_for_cublas else "library"


def fits_a_thread(chain: list[Link]) -> bool:
    """Whether one GPU thread can run the chain on tiles."""
    if not all("cuda" in link.primitive.backends and link.sides_within(LARGEST_SIDE) for link in chain):
        return False
    return bool(sum(map(math.prod, _tiles(chain).values())) * data_type(chain).itemsize <= MOST_LOCAL_BYTES)


def runs_in_a_thread(node: Operation, implementation: str | None, *inputs: ArrayType) -> bool:
    """Whether the node can run inside a kernel, in one thread."""
    if (implementation or "auto") not in ANY_DEVICE or "cuda" not in node.backends:
        return False
    return not isinstance(node, MatrixOperation) or fits_a_thread(chain_of(node, *inputs))


def _tiles(chain: list[Link]) -> dict[str, tuple[int, ...]]:
    return {link.arrays[name]: shape for link in chain for name, shape in link.shapes().items()}


def _decomposes(chain: list[Link]) -> bool:
    return any(link.primitive.kernel in DECOMPOSITIONS for link in chain)


def _fits_registers(chain: list[Link]) -> bool:
    """Whether at each link, the tiles that it or a later link needs fit in registers."""
    if not all(link.sides_within(LARGEST_IN_REGISTERS) for link in chain):
        return False
    tiles, alive, most = _tiles(chain), set[str](), 0
    read = [{link.arrays[name] for name in link.primitive.inputs} for link in chain]
    for number, link in enumerate(chain):
        spent = {link.arrays.get(name) for name in link.primitive.overwrites.values()}.difference(*read[number + 1 :])
        alive = (alive | {*link.arrays.values()}) - spent
        most = max(most, sum(math.prod(tiles[name]) for name in alive))
        alive -= read[number].difference(*read[number + 1 :])
    return bool(most * data_type(chain).itemsize <= MOST_REGISTER_BYTES)


def _team_size(chain: list[Link]) -> int:
    """A thread for each row or column, rounded up to a power of two."""
    return 1 << (int(max(map(max, _tiles(chain).values()))) - 1).bit_length()


def _fits_a_team(chain: list[Link]) -> bool:
    if _decomposes(chain) or not all("cuda" in link.primitive.backends and link.sides_within(WARP) for link in chain):
        return False
    elements = sum(rows * (cols | 1) for rows, cols in _tiles(chain).values())
    return bool(elements * data_type(chain).itemsize * WARP // _team_size(chain) <= MOST_SHARED_BYTES)


class InSharedMemory(OnStack):
    """The tiles of a team, and the kernels of cuda/team_primitives.h."""

    def __init__(self, teams: int) -> None:
        self.teams = teams

    def declare(self, kind: str, tile: str) -> str:
        return f"__shared__ {kind} {tile}_all[{self.teams}]; auto& {tile} = {tile}_all[{GROUP}.number];"

    def duplicate(self, source: str, tile: str) -> str:
        declaration = self.declare(f"std::remove_reference_t<decltype({source})>", tile)
        return f"{declaration} {cpp.call(f'{GROUP}.copy', source, tile)}"

    def call(self, kernel: str, *arguments: str) -> str:
        return cpp.call(f"lg::team::{kernel}", GROUP, *arguments)


def small_kernel(request: Request, kind: str) -> Kernels:
    """The kernel that runs a chain on tiles, of one of the kinds that `own_kernels` gives."""
    chain, dtype = request.chain, data_type(request.chain)
    element, lanes, tiles = cpp.element_type(dtype), 1, OnStack()
    is_alone = request.space is ExecutionSpace.THREAD or (kind == "tiles" and not is_batched(chain))
    if is_alone:
        group = f"lg::cuda::Entry<{element}>"
    elif kind == "tiles":
        longest = max(map(math.prod, _tiles(chain).values())) * REALS.get(dtype.kind, 1)
        # What isn't unrolled lies in local memory, which beats spilling in the middle of a loop.
        unrolled = 192 if _fits_registers(chain) and not _decomposes(chain) else 16
        group = f"lg::cuda::Entries<{element}, {longest}, {unrolled}>"
    else:
        lanes = _team_size(chain)
        group, tiles = f"lg::cuda::Team<{element}, {lanes}>", InSharedMemory(WARP // lanes)
    batch, lines = on_tiles(request, group, tiles=tiles)
    threads = math.prod(map(not_negative, batch)) * lanes
    # The list of extents must outlive the group.
    lines[:0] = [
        f"const lg::Dims _lg_batch = {cpp.extents(batch)};",
        f"{group} {GROUP}{cpp.braces([cpp.CONTEXT, '_lg_batch', THREAD])};",
    ]
    if is_alone:
        return Kernels([Stage(threads, lines, request.node.outputs, WARP)])
    return Kernels([Stage(in_whole_warps(threads), [*lines, f"{GROUP}.finish();"], request.node.outputs, WARP)])
