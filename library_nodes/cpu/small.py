"""A chain of primitives on small matrices, fused into one pass over the batch."""

import math

from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tiles import GROUP, data_type, is_batched, is_lone_product, on_tiles

# A product on its own gains less from lanes than a factorisation does.
LARGEST_PRODUCT_IN_BATCH = 23, 15  # for elements of up to four bytes, and for wider ones


def is_small(chain: list[Link]) -> bool:
    """Whether a chain runs on tiles, by the default rule for a node that has no plan."""
    if is_batched(chain) and is_lone_product(chain):
        return chain[0].sides_within(LARGEST_PRODUCT_IN_BATCH[data_type(chain).itemsize > 4])
    return fits_on_tiles(chain)


def fits_on_tiles(chain: list[Link]) -> bool:
    """Whether all the chain's matrices have fixed sizes that are small enough for the kernels on tiles."""
    batched = is_batched(chain)
    return all(link.sides_within(link.primitive.largest_on_stack[batched]) for link in chain)


def small_call(request: Request) -> str:
    """The C++ that runs a chain of primitives on tiles, in one sweep over the batch."""
    chain, chosen, dtype = request.chain, request.node.configuration, data_type(request.chain)
    element = cpp.element_type(dtype)
    group = f"lg::small::{'Many' if is_batched(chain) else 'One'}<{element}>"
    if chosen.lanes or chosen.unroll:
        lanes = chosen.lanes if chosen.lanes and is_batched(chain) else f"{group}::lanes"
        group = f"lg::small::Group<{element}, {lanes}, {chosen.unroll or 'lg::small::most_unrolled'}>"
    work = sum(_work(link) for link in chain) * (4 if dtype.kind == "c" else 1)
    batch, lines = on_tiles(request, group)
    body = "".join(f"\n    {line}" for line in lines)
    function = f"[&](const {group}& {GROUP}) LG_INLINE_LAMBDA {{{body}\n}}"
    return cpp.call(f"lg::small::sweep<{group}>", cpp.CONTEXT, cpp.extents(batch), str(work), function)


def _work(link: Link) -> int:
    shapes = link.shapes().values()
    return int(sum(math.prod(shape) for shape in shapes) * (4 + max(map(max, shapes)) / 4))
