"""A chain of primitives on small matrices, as C++ that loads tiles, works on them and stores them."""

from collections.abc import Iterator

import numpy as np

from lingraph.core.matrix_operation import batch_of
from lingraph.core.sizes import Shape
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.lowering.chain import Link
from lingraph.library_nodes.lowering.operands import Stack, stacks
from lingraph.library_nodes.lowering.request import Request

GROUP = "_lg_group"


def is_batched(chain: list[Link]) -> bool:
    """Whether any operand in the chain has more than one matrix."""
    return any(
        extent != 1
        for link in chain
        for name, core in link.cores().items()
        for extent in batch_of(link.types[name].shape, core)
    )


def is_lone_product(chain: list[Link]) -> bool:
    """Whether the chain is a single primitive that can't fail, such as a product."""
    return len(chain) == 1 and not isinstance(chain[0].primitive, Fallible)


def data_type(chain: list[Link]) -> np.dtype:
    """The dtype of the chain's matrices."""
    return next(iter(chain[0].types.values())).dtype


class OnStack:
    """Says in C++ where tiles are kept and which kernels work on them. These are a thread's own, for pure/small.h."""

    def declare(self, kind: str, tile: str) -> str:
        return f"{kind} {tile};"

    def duplicate(self, source: str, tile: str) -> str:
        return f"auto {tile} = {source};"

    def call(self, kernel: str, *arguments: str) -> str:
        return cpp.call(f"lg::small::{kernel}", *arguments)


def on_tiles(
    request: Request, group: str, is_single: bool = False, tiles: OnStack | None = None
) -> tuple[Shape, list[str]]:
    """The batch, and the code that runs the request's chain for GROUP, of type `group`. That may hold one matrix."""
    chain, written, causes = request.chain, request.node.outputs, request.causes()
    cores = {link.arrays[name]: core for link in chain for name, core in link.cores().items()}
    batch, operands = stacks(request.windows, cores)
    dtype, tiles = data_type(chain), tiles or OnStack()
    loads, stores = (
        {name: _transfer(x, stack, is_single and stack.dtype == dtype) for name, stack in operands.items()}
        for x in ("load", "store")
    )
    lines: list[str] = []
    declared: set[str] = set()
    for number, (link, cause) in enumerate(zip(chain, causes, strict=True)):
        read_later = {later.arrays[name] for later in chain[number + 1 :] for name in later.primitive.inputs}
        lines += _declarations(link, group, tiles, dtype, loads, declared, read_later.union(written))
        lines += _kernel(link, tiles, dtype, cause)
    return batch, lines + [stores[name] for name in written if name in operands]


def _tile(array: str) -> str:
    return f"_lg_tile_{array.lstrip('_')}"


def _declarations(
    link: Link,
    group: str,
    tiles: OnStack,
    dtype: np.dtype,
    loads: dict[str, str],
    declared: set[str],
    needed_later: set[str],
) -> Iterator[str]:
    for name, (rows, cols) in link.shapes().items():
        array = link.arrays[name]
        if array in declared:
            continue
        declared.add(array)
        if source := link.arrays.get(link.primitive.overwrites.get(name, "")):
            is_shared = source in needed_later or [*link.arrays.values()].count(source) > 1
            yield (
                tiles.duplicate(_tile(source), _tile(array))
                if is_shared
                else f"auto& {_tile(array)} = {_tile(source)};"
            )
            continue
        kind = "Data" if link.types[name].dtype == dtype else "Reals"
        yield tiles.declare(f"{group}::{kind}<{rows}, {cols}>", _tile(array))
        if name in link.primitive.inputs:
            yield loads[array]


def _kernel(link: Link, tiles: OnStack, dtype: np.dtype, cause: str) -> Iterator[str]:
    primitive = link.primitive
    own = {name: _tile(array) for name, array in link.arrays.items() if name not in primitive.overwrites.values()}
    yield tiles.call(primitive.kernel, *own.values(), *cpp.options(primitive.options(), dtype))
    if "_res" in own and (cause != "none" or "_ipiv" in primitive.inputs):
        origin = cpp.string(primitive.origin) if primitive.origin else f"{cpp.CONTEXT}.origin"
        yield cpp.call(f"{GROUP}.check", origin, f"lg::Cause::{cause}", own["_res"], own[primitive.outputs[0]])


def _transfer(method: str, stack: Stack, is_plain: bool) -> str:
    (rows, cols), (down, across) = stack.shape, stack.strides
    run = 1 if across != 1 and cols > 1 else cols if down != cols and rows > 1 else rows * cols
    if is_plain and run == rows * cols:
        return cpp.call(f"lg::small::{method}", _tile(stack.connector), cpp.elements(stack.connector))
    operand = f"lg::Stack<{'const ' * (method == 'load')}{cpp.element_type(stack.dtype)}>{stack.arguments()}"
    return cpp.call(f"{GROUP}.{method}<{run}>", _tile(stack.connector), operand)
