"""Runs the passes of a softmax or the like block by block, so that each finds its rows in the cache."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, is_fixed, nominal, symbols_in
from lingraph.core.structure import Scan, View, reshape, view
from lingraph.core.values import ArrayType, Function, Step, Value, apply, substituted
from lingraph.library_nodes import Reduce
from lingraph.library_nodes.elementwise import Elementwise, is_rematerializable, literal_of

#: In bytes: an array that the second-level cache can't hold, and a block of which it holds several.
LARGE, BLOCK = 2 << 20, 60 << 10
#: Smaller blocks, or fewer, cost more to start than they save.
SMALLEST_BLOCK, FEWEST_BLOCKS = 4 << 10, 32
#: Only 1 is known to divide a symbolic number of rows. Each row is then a block, if it has this many bytes.
SMALLEST_ROW = 512


def in_row_blocks(function: Function) -> Function:
    """f(X) = concatenate(f(block) for each block of X's rows), where f works on each row alone.

    It applies to groups of elementwise steps, reductions and views, with rows of fixed size, that reduce a large array
    and would still pass over large arrays twice after fusion. Each group becomes a parallel scan over the blocks.
    """
    better: dict[Value, Value] = {}
    for (rows, _), steps in _groups(function).items():
        group = _trimmed(steps, function)
        reductions = sum(isinstance(step.operation, Reduce) and _is_large(step.inputs[0]) for step in group)
        if not reductions or reductions + sum(_is_large(x) for x in _outputs(group, function)) < 2:
            continue  # fusion makes one pass of it
        row = max(_bytes(value) for step in group for value in step.inputs) // _count(rows)
        height = (
            next(h for h in range(max(min(BLOCK // row, rows), 1), 0, -1) if rows % h == 0) if is_fixed(rows) else 1
        )
        if (
            height * row >= (SMALLEST_BLOCK if is_fixed(rows) else SMALLEST_ROW)
            and _count(rows) // height >= FEWEST_BLOCKS
        ):
            better |= _blocked(group, _outputs(group, function), rows, height)
    return Function(function.parameters, substituted(function.results, better)) if better else function


def _bytes(value: Value) -> int:
    return _count(value.type.size) * value.dtype.itemsize


def _count(size: Size) -> int:
    """A symbolic size counts as large."""
    return int(nominal(size, dict.fromkeys(symbols_in(size), 2**14)))


def _is_large(value: Value) -> bool:
    return _bytes(value) >= LARGE


def _is_sliced(operand: Value, step: Step) -> bool:
    """Whether the step reads the operand row by row, instead of broadcasting it along the rows."""
    result = step.outputs[0]
    return not isinstance(step.operation, Elementwise) or (
        operand.type.ndim == result.type.ndim and operand.shape[0] != 1
    )


def _rows(step: Step) -> Size:
    """The number of rows in the step's result, if each depends only on the same row of the inputs, and else 0."""
    node, result = step.operation, step.outputs[0]
    shapes = [value.shape for value in (*step.inputs, result)]
    sides = (size for shape in shapes for size in shape[1:])
    if (
        not result.shape
        or not step.inputs
        or not is_fixed(*sides)
        or any(0 in x for x in shapes)
        or is_rematerializable(result)
    ):
        return 0
    if isinstance(node, Elementwise):
        # A pattern such as the identity would have to be stored to be sliced, and a transpose has no rows in order.
        awkward = (x for x in step.inputs if (is_rematerializable(x) and literal_of(x) is None) or _is_turned(x))
        fits = not (node.tables or node.shape or node.can_fail() or any(awkward))
    elif isinstance(node, Reduce):
        fits = (
            0 not in node.folded_axes(step.inputs[0].type) and node.kind != "custom" and not _is_turned(step.inputs[0])
        )
    else:
        source = step.inputs[0]
        fits = isinstance(node, View) and source.shape[:1] == result.shape[:1] and _keeps_rows(node.layout, source)
    return result.shape[0] if fits else 0


def _is_turned(value: Value) -> bool:
    return (
        isinstance(value.operation, View) and not value.operation.layout.is_dense and not value.operation.layout.repeats
    )


def _keeps_rows(layout: Layout, source: Value) -> bool:
    if not is_fixed(layout.offset, *layout.strides):
        return False
    row = math.prod(source.shape[1:])
    reach = layout.offset + sum((extent - 1) * stride for extent, stride in layout.axes[1:])
    return bool(layout.strides[0] == row and min(layout.strides) >= 0 and reach < row)


def _groups(function: Function) -> dict[tuple[Size, int], list[Step]]:
    """Groups the row-wise steps by their number of rows, and by how many other stages must run before them."""
    groups, rows = defaultdict(list), {step: _rows(step) for step in function.steps}
    stage: dict[Step, int] = {}
    for step in function.steps:
        sources = [(x.step, x) for x in step.inputs if x.step]
        stage[step] = max(
            (
                stage[s] + (rows[s] not in (0, 1) and (rows[s] != rows[step] or not _is_sliced(x, step)))
                for s, x in sources
            ),
            default=0,
        )
        if rows[step] not in (0, 1):
            groups[rows[step], stage[step]].append(step)
    return groups


def _trimmed(steps: Sequence[Step], function: Function) -> list[Step]:
    """The steps, less the last elementwise ones where these can fuse into what follows."""
    kept = set(steps)
    for step in reversed(steps):
        users = function.users[step.outputs[0]]
        fuses = all(user and user not in kept and isinstance(user.operation, Elementwise | Reduce) for user in users)
        if fuses and not isinstance(step.operation, Reduce):
            kept.remove(step)
    return [step for step in steps if step in kept]


def _outputs(group: Sequence[Step], function: Function) -> list[Value]:
    inside = set(group)
    return [step.outputs[0] for step in group if not inside.issuperset(function.users[step.outputs[0]])]


def _blocked(group: Sequence[Step], outputs: Sequence[Value], rows: Size, height: int) -> dict[Value, Value]:
    inner: dict[Value, Value] = {}
    sliced: dict[Value, Value] = {}
    whole: dict[Value, Value] = {}

    def operand(value: Value, step: Step) -> Value:
        if value in inner:
            return inner[value]
        if not value.shape and is_rematerializable(value) and value.step and not value.step.inputs:
            return value
        if _is_sliced(value, step):
            return sliced.setdefault(value, Value(ArrayType((height, *value.shape[1:]), value.dtype)))
        return whole.setdefault(value, Value(value.type))

    for step in group:
        node, operands = step.operation, [operand(value, step) for value in step.inputs]
        node = View(node.layout.sliced(0, 0, height)) if isinstance(node, View) else node
        inner[step.outputs[0]] = view(operands[0], node.layout) if isinstance(node, View) else apply(node, *operands)[0]
    body = Function((*sliced.values(), *whole.values()), tuple(inner[value] for value in outputs))
    count = rows if height == 1 else rows // height
    blocks = (reshape(value, (count, height, *value.shape[1:])) for value in sliced)
    results = apply(Scan(body, count, 0, len(sliced), parallel=True), *blocks, *whole)
    return {old: reshape(new, old.shape) for old, new in zip(outputs, results, strict=True)}
