"""A chain of primitives on small matrices, fused into one pass over the batch."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lingraph.core.matrix_operation import batch_of
from lingraph.core.sizes import Shape, is_fixed
from lingraph.core.window import Window
from lingraph.library_nodes.base import Fallible
from lingraph.library_nodes.chain import Link
from lingraph.library_nodes.cpu import cpp
from lingraph.library_nodes.cpu.operands import Stack, matrix_part, stacks

# A product on its own gains less from lanes than a factorisation does.
LARGEST_PRODUCT_IN_BATCH = 23, 15  # for elements of up to four bytes, and for wider ones

GROUP = "_lg_group"


def _tile_shapes(link: Link) -> dict[str, Shape]:
    return {name: matrix_part(link.types[name].shape, core, 1) for name, core in link.cores().items()}


def is_batched(chain: list[Link]) -> bool:
    return any(
        extent != 1
        for link in chain
        for name, core in link.cores().items()
        for extent in batch_of(link.types[name].shape, core)
    )


def is_small(chain: list[Link]) -> bool:
    batched = is_batched(chain)
    for link in chain:
        sides = [side for shape in _tile_shapes(link).values() for side in shape]
        limit = link.primitive.largest_on_stack[batched]
        if batched and len(chain) == 1 and not isinstance(link.primitive, Fallible):
            limit = LARGEST_PRODUCT_IN_BATCH[next(iter(link.types.values())).dtype.itemsize > 4]
        if not is_fixed(*sides) or not 0 < min(sides) <= max(sides) <= limit:
            return False
    return True


def small_call(chain: list[Link], windows: dict[str, Window], written: tuple[str, ...], causes: list[str]) -> str:
    """`causes` says what a positive status of each link means."""
    cores = {link.arrays[name]: core for link in chain for name, core in link.cores().items()}
    batch, operands = stacks(windows, cores)
    dtype = next(iter(chain[0].types.values())).dtype
    group = f"lg::small::{'Many' if is_batched(chain) else 'One'}<{cpp.element_type(dtype)}>"
    work = sum(_work(link) for link in chain) * (4 if dtype.kind == "c" else 1)

    lines: list[str] = []
    declared: set[str] = set()
    for number, (link, cause) in enumerate(zip(chain, causes, strict=True)):
        read_later = {later.arrays[name] for later in chain[number + 1 :] for name in later.primitive.inputs}
        lines += _declarations(link, group, dtype, operands, declared, read_later.union(written))
        lines += _kernel(link, dtype, cause)
    lines += [_transfer("store", operands[name], "") for name in written if name in operands]
    body = "".join(f"\n    {line}" for line in lines)
    function = f"[&](const {group}& {GROUP}) LG_INLINE_LAMBDA {{{body}\n}}"
    return cpp.call(f"lg::small::sweep<{group}>", cpp.SITE, cpp.extents(batch), str(work), function)


def _tile(array: str) -> str:
    return f"_lg_tile_{array.lstrip('_')}"


def _work(link: Link) -> int:
    shapes = _tile_shapes(link).values()
    return int(sum(math.prod(shape) for shape in shapes) * (4 + max(map(max, shapes)) / 4))


def _declarations(
    link: Link, group: str, dtype: np.dtype, operands: dict[str, Stack], declared: set[str], needed_later: set[str]
) -> Iterator[str]:
    for name, (rows, cols) in _tile_shapes(link).items():
        array = link.arrays[name]
        if array in declared:
            continue
        declared.add(array)
        if source := link.arrays.get(link.primitive.overwrites.get(name, "")):
            yield f"auto{'' if source in needed_later else '&'} {_tile(array)} = {_tile(source)};"
            continue
        yield f"{group}::{'Data' if link.types[name].dtype == dtype else 'Reals'}<{rows}, {cols}> {_tile(array)};"
        if name in link.primitive.inputs:
            yield _transfer("load", operands[array], "const ")


def _kernel(link: Link, dtype: np.dtype, cause: str) -> Iterator[str]:
    primitive = link.primitive
    tiles = {name: _tile(array) for name, array in link.arrays.items() if name not in primitive.overwrites.values()}
    options = (cpp.option(value, dtype) for value in primitive.options())
    yield cpp.call(f"lg::small::{primitive.kernel}", *tiles.values(), *options)
    if "_res" in tiles and (cause != "none" or "_ipiv" in primitive.inputs):
        origin = cpp.string(primitive.origin) if primitive.origin else f"{cpp.SITE}.origin"
        yield cpp.call(f"{GROUP}.check", origin, f"lg::Cause::{cause}", tiles["_res"], tiles[primitive.outputs[0]])


def _transfer(method: str, stack: Stack, const: str) -> str:
    (rows, cols), (down, across) = stack.shape, stack.strides
    run = 1 if across != 1 and cols > 1 else cols if down != cols and rows > 1 else rows * cols
    operand = f"lg::Stack<{const}{cpp.element_type(stack.dtype)}>{stack.arguments()}"
    return cpp.call(f"{GROUP}.{method}<{run}>", _tile(stack.connector), operand)
