"""Merges steps so that what passes between them is never stored."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from lingraph.core.matrix_operation import batch_of
from lingraph.core.sizes import is_fixed
from lingraph.core.structure import bodies_of
from lingraph.core.values import Function, Step, Value, apply, close_over
from lingraph.library_nodes import formula
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.chain import Link
from lingraph.library_nodes.cpu.small import is_batched, is_small
from lingraph.library_nodes.elementwise import COMBINERS, Elementwise, MapReduce, is_made_up
from lingraph.library_nodes.formula import Line
from lingraph.library_nodes.fused import Fused
from lingraph.library_nodes.reduce import NEUTRAL, Reduce

# Longer ones compile slowly, and in a chain each link holds tiles on the stack.
LONGEST_FORMULA, LONGEST_CHAIN = 200, 12
# Up to this many terms, a reduction is written out instead of calling a kernel.
BRIEF_REDUCTION = 2048


def fuse(function: Function) -> Function:
    return _fuse_chains(_fuse_formulas(function))


def _users(function: Function) -> dict[Value, list[Step | None]]:
    """None stands for the function's results."""
    users: dict[Value, list[Step | None]] = defaultdict(list)
    for step in function.steps:
        for value in step.inputs:
            users[value].append(step)
    for value in function.results:
        users[value].append(None)
    return users


def _folded_axes(step: Step) -> list[int]:
    """The axes of a Reduce that a MapReduce could stand in for, or else none."""
    node, (source, *_) = step.operation, step.inputs or (None,)
    if not isinstance(node, Reduce) or source is None or node.kind not in COMBINERS or not source.type.size:
        return []
    axes = node.folded_axes(source.type)
    never_empty = node.kind in NEUTRAL or is_fixed(*(source.shape[axis] for axis in axes))
    plain = never_empty and node.identity is None and not node.accumulate and step.outputs[0].dtype == source.dtype
    return axes if plain and axes and axes[-1] - axes[0] == len(axes) - 1 else []


def _fuse_formulas(function: Function) -> Function:
    """An elementwise step moves into its users if they all end up in one loop of its own shape."""
    users = _users(function)
    host: dict[Step, Step] = {}
    length: dict[Step, int] = defaultdict(int)
    for step in reversed(function.steps):
        if _folded_axes(step):
            host[step] = step
        elif isinstance(step.operation, Elementwise):
            (value,) = step.outputs
            hosts = {host.get(user) if user and not _is_table(user, value) else None for user in users[value]}
            loop = hosts.pop()
            joins = loop and not hosts and _domain(loop) == value.shape and length[loop] < LONGEST_FORMULA
            # A check keeps its own loop: its line stays in the message, and other loops stay vectorised.
            host[step] = loop if loop and joins and not step.operation.can_fail() else step
            length[host[step]] += 1

    new = {value: value for value in function.parameters}
    for step in function.steps:
        inputs = tuple(new.get(value, value) for value in step.inputs)
        if host.get(step, step) is not step:
            continue
        operation = step.operation
        if isinstance(operation, Elementwise) or (step in host and _is_worth_writing_out(step, host)):
            operation, sources = _merged(step, host)
            inputs = tuple(new[value] for value in sources)
        elif bodies := bodies_of(operation):
            operation = dataclasses.replace(operation, **{name: fuse(body) for name, body in bodies.items()})
        new.update(zip(step.outputs, apply(operation, *inputs), strict=True))
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _is_table(user: Step, value: Value) -> bool:
    node = user.operation
    return isinstance(node, Elementwise) and any(
        v is value and name in node.tables for name, v in zip(node.inputs, user.inputs, strict=True)
    )


def _domain(loop: Step) -> tuple[int, ...]:
    return (loop.inputs if isinstance(loop.operation, Reduce) else loop.outputs)[0].shape


def _is_worth_writing_out(reduction: Step, host: dict[Step, Step]) -> bool:
    (source,) = reduction.inputs
    is_brief = is_fixed(*source.shape) and source.type.size <= BRIEF_REDUCTION
    return is_brief or (source.step in host and host[source.step] is reduction)


def _merged(loop: Step, host: dict[Step, Step]) -> tuple[Elementwise | MapReduce, list[Value]]:
    """One node for a loop and the steps that moved into it, and its inputs."""
    lines: list[Line] = []
    sources: dict[tuple[Value, bool], str] = {}
    computed: dict[Value, str] = {}

    def name(value: Value, table: bool = False) -> str:
        step = value.step
        # A constant or an index is written out wherever it is used.
        inside = step and isinstance(step.operation, Elementwise) and (host[step] is loop or is_made_up(value))
        if table or not step or not inside:
            return sources.setdefault((value, table), f"_x{len(sources)}")
        if value not in computed:
            node = step.operation
            local = {x: name(v, x in node.tables) for x, v in zip(node.inputs, step.inputs, strict=True)}
            for number, line in enumerate(node.lines):
                lines.append(_placed(line, local, value))
                local[f"t{number}"] = computed[value] = f"t{len(lines) - 1}"
        return computed[value]

    node = loop.operation
    if isinstance(node, Elementwise):
        name(loop.outputs[0])
        merged: Elementwise | MapReduce = Elementwise(node.name, formula.write(lines), _domain(loop))
    else:
        (source,) = loop.inputs
        if (term := name(source)).startswith("_"):
            lines.append(Line("cast", source.dtype, (term,)))
        merged = MapReduce(node.name, formula.write(lines), _domain(loop), node.kind, _folded_axes(loop))
    merged.origin = node.origin
    return merged, [value for value, _ in sources]


def _placed(line: Line, local: dict[str, str], value: Value) -> Line:
    if line.function == "iota" and value.shape[int(line.arguments[0])] == 1:  # it may be stretched now
        return Line("literal", line.dtype, ("0",))
    return line._replace(arguments=tuple(local[x] for x in line.operands) or line.arguments)


def _lane_group(step: Step) -> object:
    """Equal for steps that can share a sweep over a batch, and None for those that can't join one."""
    node = step.operation
    if not isinstance(node, Primitive) or node.implementation not in (None, "auto", "pure"):
        return None
    types = dict(zip(node.inputs + node.outputs, (value.type for value in (*step.inputs, *step.outputs)), strict=True))
    link = Link(node, {}, types)
    # A tile is a row or a column, while the same vector may be either to the next node.
    has_vector = any("1" in link.cores()[name] for name in node.inputs if name != "_ipiv")
    if has_vector or not is_batched([link]) or not is_small([link]):
        return None
    return step.inputs[0].dtype, batch_of(step.outputs[0].shape, link.cores()[node.outputs[0]])


def _chains(function: Function) -> dict[Step, list[Step]]:
    """The steps that each step runs with. One joins a chain that it reads from, unless that makes a cycle."""
    chain_of = {step: [step] for step in function.steps}
    groups = {step: _lane_group(step) for step in function.steps}
    # The most chains that have to run, one after another, before a step's results exist.
    depth: dict[Step, int] = {}
    for step in function.steps:
        sources = [value.step for value in step.inputs if value.step]
        depth[step] = max((depth[source] for source in sources), default=0)
        if groups[step] is None:
            continue
        chain = next((chain_of[s] for s in sources if groups[s] == groups[step] and depth[s] == depth[step]), [])
        if 0 < len(chain) < LONGEST_CHAIN and all(s in chain or depth[s] < depth[step] for s in sources):
            chain.append(step)
            chain_of[step] = chain
        else:
            depth[step] += 1
    return chain_of


def _fuse_chains(function: Function) -> Function:
    chain_of, users = _chains(function), _users(function)
    new = {value: value for value in function.parameters}
    done: set[Step] = set()
    pending = list(reversed(function.steps))
    while pending:
        chain = chain_of[pending[-1]]
        if needed := [
            v.step for step in chain for v in step.inputs if v.step and v.step not in chain and v.step not in done
        ]:
            pending += needed
        elif pending.pop() not in done:
            done.update(chain)
            operation, inputs, outputs = _as_one(chain, users)
            new.update(zip(outputs, apply(operation, *(new[value] for value in inputs)), strict=True))
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _as_one(chain: list[Step], users: dict[Value, list[Step | None]]) -> tuple[Any, Sequence[Value], Sequence[Value]]:
    if len(chain) == 1:
        return chain[0].operation, chain[0].inputs, chain[0].outputs
    outputs = tuple(
        value for step in chain for value in step.outputs if any(user not in chain for user in users[value])
    )
    (body,), inputs = close_over([Function((), outputs)], lambda value: value.step not in chain)
    return Fused("chain", body), inputs, outputs
