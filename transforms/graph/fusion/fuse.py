"""Merges steps so that what passes between them is never stored."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from lingraph.core.sizes import is_fixed, nominal
from lingraph.core.values import Function, Step, Value, apply
from lingraph.library_nodes.elementwise import Elementwise, MapReduce, is_rematerializable
from lingraph.library_nodes.reduce import COMBINERS, NEUTRAL, Reduce, is_ordered
from lingraph.library_nodes.scalar import formula
from lingraph.library_nodes.scalar.formula import Line
from lingraph.library_nodes.terms.term import compact
from lingraph.transforms.graph.fusion.lanes import bridge_chains, fuse_chains

# Longer ones compile slowly.
LONGEST_FORMULA = 200
# Up to this many terms, a reduction is written out instead of calling a kernel.
BRIEF_REDUCTION = 2048
# Up to this many terms for each result, a MapReduce takes them in order, on any device.
MOST_IN_ORDER = 8


def fuse(function: Function, on_gpu: bool) -> Function:
    """Runs the fusion passes in order: bridges, formulas, and chains of small matrices."""
    return fuse_chains(_fuse_formulas(bridge_chains(function, on_gpu), on_gpu), on_gpu)


def _folded_axes(step: Step) -> list[int]:
    """The axes of a Reduce that a MapReduce could stand in for, or else none."""
    node, (source, *_) = step.operation, step.inputs or (None,)
    if not isinstance(node, Reduce) or source is None or node.kind not in COMBINERS or not source.type.size:
        return []
    axes = node.folded_axes(source.type)
    terms = math.prod(source.shape[axis] for axis in axes)
    if is_ordered(node.kind, source.dtype) and not (is_fixed(terms) and terms <= MOST_IN_ORDER):
        return []
    never_empty = node.kind in NEUTRAL or node.filled or is_fixed(*(source.shape[axis] for axis in axes))
    plain = never_empty and node.identity is None and not node.accumulate and step.outputs[0].dtype == source.dtype
    return axes if plain and axes and axes[-1] - axes[0] == len(axes) - 1 else []


def _fuse_formulas(function: Function, on_gpu: bool) -> Function:
    """map(f, map(g, x)) = map(f ∘ g, x), and reduce(map(g, x)) = map_reduce(g, x).

    An elementwise step that can't fail moves into its users if they all end up in one loop of its own shape. A cheap
    one is repeated in several loops.
    """
    users = function.users
    host: dict[Step, Step] = {}
    repeated: set[Step] = set()
    length: dict[Step, int] = defaultdict(int)
    for step in reversed(function.steps):
        if _folded_axes(step):
            host[step] = step
        elif isinstance(node := step.operation, Elementwise):
            (value,) = step.outputs
            hosts = {host.get(user) if user and not _is_table(user, value) else None for user in users[value]}
            if (
                len(hosts) > 1
                and all(loop and _domain(loop) == value.shape for loop in hosts)
                and _is_cheap(node, step, users)
            ):
                repeated.add(step)
                continue
            loop = hosts.pop()
            joins = loop and not hosts and _domain(loop) == value.shape and length[loop] < LONGEST_FORMULA
            # A check keeps its own loop: its line stays in the message, and other loops stay vectorised.
            host[step] = loop if loop and joins and not step.operation.can_fail() else step
            length[host[step]] += 1

    new = {value: value for value in function.parameters}
    for step in function.steps:
        inputs = tuple(new.get(value, value) for value in step.inputs)
        if host.get(step, step) is not step or step in repeated:
            continue
        operation = step.operation
        if isinstance(operation, Elementwise) or (step in host and _is_worth_writing_out(step, host, repeated)):
            operation, sources = _merged(step, host, repeated)
            inputs = tuple(new[value] for value in sources)
        operation = operation.map_bodies(lambda body: fuse(body, on_gpu))
        new.update(zip(step.outputs, apply(operation, *inputs), strict=True))
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _is_cheap(node: Elementwise, step: Step, users: Mapping[Value, Sequence[Step | None]]) -> bool:
    """Whether computing it in each of its users beats storing it: it reads one large array, which is stored anyway."""
    (value,) = step.outputs
    large = {
        x
        for x in step.inputs
        if nominal(compact(x).type.size) == nominal(value.type.size) and not is_rematerializable(x)
    }
    is_stored = all(
        not isinstance(x.operation, Elementwise) or len(users[x]) > 1 or formula.cost(x.operation.lines) > 2
        for x in large
    )
    is_simple = formula.cost(node.lines) < 2 and not node.can_fail() and not node.tables
    return is_simple and len(large) == 1 and is_stored and nominal(value.type.size) > BRIEF_REDUCTION


def _is_table(user: Step, value: Value) -> bool:
    node = user.operation
    return isinstance(node, Elementwise) and any(
        v is value and name in node.tables for name, v in zip(node.inputs, user.inputs, strict=True)
    )


def _domain(loop: Step) -> tuple[int, ...]:
    return (loop.inputs if isinstance(loop.operation, Reduce) else loop.outputs)[0].shape


def _is_worth_writing_out(reduction: Step, host: dict[Step, Step], repeated: set[Step]) -> bool:
    (source,) = reduction.inputs
    is_brief = is_fixed(*source.shape) and source.type.size <= BRIEF_REDUCTION
    return is_brief or source.step in repeated or (source.step in host and host[source.step] is reduction)


def _merged(loop: Step, host: dict[Step, Step], repeated: set[Step]) -> tuple[Elementwise | MapReduce, list[Value]]:
    """One node for a loop and the steps that moved into it, and its inputs."""
    lines: list[Line] = []
    sources: dict[tuple[Value, bool], str] = {}
    computed: dict[Value, str] = {}

    def name(value: Value, table: bool = False) -> str:
        step, node = value.step, value.operation
        # A constant or an index is written out wherever it is used.
        inside = step and (host.get(step) is loop or step in repeated or is_rematerializable(value))
        if table or not step or not inside or not isinstance(node, Elementwise):
            return sources.setdefault((value, table), f"_x{len(sources)}")
        if value not in computed:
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
        assert isinstance(node, Reduce)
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
