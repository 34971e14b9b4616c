"""For the GPU: puts steps, loops and branches on small arrays into one kernel, instead of a launch for each."""

import dataclasses
import math

from lingraph.core.operation import Operation
from lingraph.core.structure import Assume, Blank, Cond, Scan, Update, View, While, is_parallel, reshape
from lingraph.core.values import ArrayType, Function, Step, Value, apply, close_over, substituted
from lingraph.library_nodes import Getrf, Getri, Getrs, Inv, Solve
from lingraph.library_nodes.cuda.small import runs_in_a_thread
from lingraph.library_nodes.elementwise import FormulaNode, evaluate
from lingraph.transforms.emit.storage import fits_on_stack
from lingraph.transforms.graph.fusion.blockwise import Blockwise
from lingraph.transforms.graph.fusion.cuts import cut_of, on_block, resized
from lingraph.transforms.graph.fusion.fuse import BRIEF_REDUCTION


def merge_launches(function: Function) -> Function:
    """launch(f); launch(g) = launch(f; g) in one thread, for each run of steps whose arrays fit on the stack.

    The run becomes a parallel scan of one trip, which is emitted as a map.
    """
    function = _join_solves(_loops_in_threads(function)).rewritten(_inside_bodies)
    better: dict[Value, Value] = {}
    for run in _runs(function):
        working = [step for step in run if not isinstance(step.operation, View | Assume | Blank)]
        if len(working) > 1 or any(step.operation.bodies for step in working):
            inside = set(run)
            outputs = tuple(x for step in run for x in step.outputs if not inside.issuperset(function.users[x]))
            (body,), inputs = close_over([Function((), outputs)], lambda x, inside=inside: x.step not in inside)  # type: ignore[misc]
            results = apply(Scan(body, 1, 0, 0, parallel=True), *inputs)
            better |= {old: reshape(new, old.shape) for old, new in zip(outputs, results, strict=True)}
    return Function(function.parameters, substituted(function.results, better))


def _loops_in_threads(function: Function) -> Function:
    """loop(batch(f)) = batch(loop(f)), with a thread for each entry. Independent trips get a thread each too."""
    better: dict[Value, Value] = {}
    for step in function.steps:
        if isinstance(loop := step.operation, Scan) and not loop.parallel:
            better |= _by_entry(function, step, loop) if loop.carries else _by_trip(step, loop)
    return Function(function.parameters, substituted(function.results, better))


class ByEntry(Blockwise):
    """A thread copies its own small arrays in and out once, because its neighbours' lie far from them."""

    def _adapted(self, body: Function, sliced: int) -> Function:
        def local(value: Value) -> Value:
            return evaluate("cast", value.dtype, value) if fits_on_stack(value.type) else value

        results = body(*map(local, body.parameters[:sliced]), *body.parameters[sliced:])
        return Function(body.parameters, tuple(map(local, results)))


def _by_entry(function: Function, step: Step, loop: Scan) -> dict[Value, Value]:
    lengths = () if _is_brief(step) else dict.fromkeys(x.shape[0] for x in step.inputs[: loop.carries] if x.shape)
    for length in lengths:
        if cut := cut_of(step, length):
            types = (ArrayType(resized(x.shape, i, 1), x.dtype) for x, i in zip(step.inputs, cut.inputs, strict=True))
            alone = on_block(step, cut, length, 1, [*map(Value, types)])[0].step
            if alone and _is_brief(alone):
                return ByEntry(function, {step: cut}, length).in_blocks(1)
    return {}


def _by_trip(step: Step, loop: Scan) -> dict[Value, Value]:
    if not loop.is_traced or not _is_brief(step):
        return {}
    return dict(zip(step.outputs, apply(dataclasses.replace(loop, parallel=True), *step.inputs), strict=True))


def _join_solves(function: Function) -> Function:
    """getrs(getrf(A), B) = solve(A, B), and so for an inverse, where nothing else needs the factors."""
    better: dict[Value, Value] = {}
    for step in function.steps:
        node, first = step.operation, step.inputs[0].step if step.inputs else None
        if not (isinstance(node, Getrs | Getri) and first and isinstance(factorise := first.operation, Getrf)):
            continue
        (lu, pivots, status), (x, own_status), users = first.outputs, step.outputs, function.users
        is_alone = users[lu] == users[pivots] == [step] and not users[status] and not users[own_status]
        is_plain = (
            node.check and not factorise.check and not (isinstance(node, Getrs) and (node.trans or node.conjugate))
        )
        if is_alone and is_plain and step.inputs[-1] is pivots and not (node.pins or factorise.pins):
            whole = (Solve if isinstance(node, Getrs) else Inv)(node.name)
            whole = whole.replace(origin=node.describe(), implementation=node.implementation)
            (better[x],) = whole(*first.inputs, *step.inputs[1:-1])
    return Function(function.parameters, substituted(function.results, better))


def _inside_bodies(step: Step, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
    is_open = step.operation.bodies and not is_parallel(step.operation) and not _is_brief(step)
    return apply(step.operation.map_bodies(merge_launches) if is_open else step.operation, *inputs)


def _runs(function: Function) -> list[list[Step]]:
    """Groups the brief steps into runs. One ends where another step needs it, or at a result too large for a thread."""
    runs: list[list[Step]] = [[]]
    for step in function.steps:
        needs_run = any(value.step in runs[-1] for value in step.inputs)
        is_small = all(fits_on_stack(value.type) for value in step.outputs)
        joins = needs_run and is_small if isinstance(step.operation, View | Assume) else _is_brief(step)
        if joins:
            runs[-1].append(step)
        if not is_small if joins else needs_run:
            runs.append([])
    return runs


def _is_brief(step: Step, nested: bool = False) -> bool:
    """Whether one GPU thread can run the step. All arrays must be small, but for what an outermost scan stacks."""
    node = step.operation
    if isinstance(node, View | Assume):
        return True
    if is_parallel(node) and not nested:
        return False
    held = step.outputs[: node.carries] if isinstance(node, Scan) and not nested else step.outputs
    if not all(fits_on_stack(value.type) for value in held):
        return False
    if isinstance(node, Scan | While | Cond):
        bodies = node.bodies.values()
        returns_little = all(fits_on_stack(value.type) for body in bodies for value in body.results)
        return returns_little and all(_is_brief(inner, True) for body in bodies for inner in body.steps)
    if not isinstance(node, Operation):
        return isinstance(node, Update | Blank)
    types, tables = [value.type for value in step.inputs], node.tables if isinstance(node, FormulaNode) else ()
    if not all(name in tables or fits_on_stack(type_) for name, type_ in zip(node.inputs, types, strict=True)):
        return False
    if isinstance(node, FormulaNode):
        count = math.prod(node.domain(*types))
        return isinstance(count, int) and count <= BRIEF_REDUCTION and not node.is_guard
    return runs_in_a_thread(node, node.implementation, *types)
