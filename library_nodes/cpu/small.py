"""A chain of primitives on small matrices, fused into one pass over the batch."""

import hashlib
import math

from lingraph.core.sizes import is_fixed
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.request import Request
from lingraph.library_nodes.lowering.tiles import GROUP, data_type, is_batched, is_lone_product, on_tiles

# A product on its own gains less from lanes than a factorisation does.
LARGEST_PRODUCT_IN_BATCH = 23, 15  # for elements of up to four bytes, and for wider ones
# Inlining keeps tiles of up to this many elements in registers. In a run of more steps than this it is left out, since
# the compiler's time grows faster than a function's length.
IN_REGISTERS, LONGEST_INLINED = 36, 120


def is_small(chain: list[Link]) -> bool:
    """Whether a chain runs on tiles, by the default rule for a node that has no plan."""
    if is_batched(chain) and is_lone_product(chain):
        return fits_on_tiles(chain) and chain[0].sides_within(LARGEST_PRODUCT_IN_BATCH[data_type(chain).itemsize > 4])
    return fits_on_tiles(chain)


def fits_on_tiles(chain: list[Link]) -> bool:
    """Whether all the chain's matrices have fixed sizes that are small enough for the kernels on tiles."""
    batched = is_batched(chain)
    return all(link.sides_within(link.primitive.largest_on_stack[batched]) for link in chain)


def small_call(request: Request) -> tuple[str, str]:
    """The C++ that runs a chain of primitives on tiles, in one sweep over the batch, and any function that it calls."""
    chain, chosen, dtype = request.chain, request.node.configuration, data_type(request.chain)
    element = cpp.element_type(dtype)
    group = f"lg::small::{'Many' if is_batched(chain) else 'One'}<{element}>"
    if chosen.lanes or chosen.unroll:
        lanes = chosen.lanes if chosen.lanes and is_batched(chain) else f"{group}::lanes"
        group = f"lg::small::Group<{element}, {lanes}, {chosen.unroll or 'lg::small::most_unrolled'}>"
    batch, lines = on_tiles(request, group)
    strides = (stride for window in request.windows.values() for stride in window.strides)
    if not batch and is_fixed(*strides) and not any(link.primitive.free_symbols for link in chain):
        return _shared(request, group)
    work = sum(_work(link) for link in chain) * (4 if dtype.kind == "c" else 1)
    function = f"[&](const {group}& {GROUP}) LG_INLINE_LAMBDA {_block(lines)}"
    return cpp.call(f"lg::small::sweep<{group}>", cpp.CONTEXT, cpp.extents(batch), str(work), function), ""


def _shared(request: Request, group: str) -> tuple[str, str]:
    """For one matrix. The function is named by its text, so the compiler optimises it once for all nodes like this."""
    _, lines = on_tiles(request, group, is_single=True)
    checks = [f"{cpp.CONTEXT}.stop_if_failed();"] * any(f"{GROUP}.check" in line for line in lines)
    body = _block([f"const {group} {GROUP}({cpp.CONTEXT}, {{}}, 0, 0);", *lines, *checks])
    pointers = [*map(cpp.pointer, request.windows)]
    parameters = ", ".join([f"const lg::ErrorContext& {cpp.CONTEXT}", *(f"auto* {name}" for name in pointers)])
    largest = max(math.prod(shape) for link in request.chain for shape in link.shapes().values())
    is_inlined = largest <= IN_REGISTERS and request.state.parent_graph.number_of_nodes() <= LONGEST_INLINED
    kind = "LG_INLINE" if is_inlined else "__attribute__((noinline)) static"
    name = "lg_tiles_" + hashlib.sha256(f"{kind} {parameters} {body}".encode()).hexdigest()[:12]
    definition = f"#ifndef {name.upper()}\n#define {name.upper()}\n{kind} void {name}({parameters}) {body}\n#endif\n"
    return cpp.call(name, cpp.CONTEXT, *pointers), definition


def _block(lines: list[str]) -> str:
    return "{" + "".join(f"\n    {line}" for line in lines) + "\n}"


def _work(link: Link) -> int:
    shapes = link.shapes().values()
    return int(sum(math.prod(shape) for shape in shapes) * (4 + max(map(max, shapes)) / 4))
