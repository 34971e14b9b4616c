"""A scan as about √length blocks, so that its gradient stores the carries between blocks and the tape of one."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

import dace
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed
from lingraph.core.structure import Blank, Let, Scan, Update, view
from lingraph.core.values import INDEX, ArrayType, Function, Value, apply
from lingraph.library_nodes.elementwise import full
from lingraph.library_nodes.terms.term import Term


def in_blocks(scan: Scan, inputs: Sequence[Value], names: Iterator[str]) -> tuple[Sequence[Value], bool]:
    """Splits a scan into about √n blocks of trips, so that its gradient stores less.

    Gives the new outputs, and whether their gradient computes them anyway, so that they can replace the old.
    """
    if is_fixed(scan.length):
        size = max(math.isqrt(scan.length), 1)
        return _blocks(scan, inputs, next(names), size, *divmod(scan.length, size)), True
    length = Term(full((), scan.length, INDEX)).map("maximum", 0)
    root = length.astype(np.dtype(float)).map("sqrt").astype(INDEX).map("maximum", 1)
    symbols, parameters = (next(names), next(names), next(names)), tuple(Value(value.type) for value in inputs)
    outputs = _blocks(scan, parameters, next(names), *(dace.symbol(name, dace.int64) for name in symbols))
    sizes = root, length.map("floor_divide", root), length.map("remainder", root)
    return apply(Let(symbols, Function(parameters, outputs)), *(x.value for x in sizes), *inputs), False


def _blocks(scan: Scan, inputs: Sequence[Value], name: str, size: Size, count: Size, rest: Size) -> tuple[Value, ...]:
    a, b = scan.carries, scan.carries + scan.sliced

    def layouts(stack: Value) -> tuple[Layout, Layout]:
        entry = stack.shape[1:]
        return Layout.dense((count, size, *entry)), Layout.dense((rest, *entry), count * size * math.prod(entry))

    block = dataclasses.replace(scan, length=size, keeps="all", first=scan.first + size * dace.symbol(name, dace.int64))
    block = block if scan.counter else dataclasses.replace(block, first=0)
    types = [ArrayType((size, *v.shape[1:]), v.dtype) if a <= i < b else v.type for i, v in enumerate(inputs)]
    parameters = tuple(map(Value, types))
    whole_blocks = dataclasses.replace(
        scan, body=Function(parameters, apply(block, *parameters)), length=count, keeps="carries", counter=name, first=0
    )
    remainder = dataclasses.replace(scan, length=rest, keeps="all", first=scan.first + count * size)

    carries = tuple(inputs[:a])
    stacks = [apply(Blank(type_))[0] for type_ in scan.infer(*(value.type for value in inputs))[a:]]
    for part, loop in list(enumerate((whole_blocks, remainder)))[:: -1 if scan.reverse else 1]:
        if loop.length != 0:
            outputs = apply(loop, *carries, *(view(x, layouts(x)[part]) for x in inputs[a:b]), *inputs[b:])
            carries = outputs[:a]
            stacks = [apply(Update(layouts(y)[part]), y, new)[0] for y, new in zip(stacks, outputs[a:], strict=True)]
    return (*carries, *stacks)
