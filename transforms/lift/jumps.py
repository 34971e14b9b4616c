"""Replaces `break`, `continue` and `return` by flags and branches, which have a counterpart in the value graph."""

import ast
from typing import Any

import dace
from dace.properties import CodeBlock
from dace.sdfg.state import (
    AbstractControlFlowRegion,
    BreakBlock,
    ConditionalBlock,
    ContinueBlock,
    ControlFlowRegion,
    LoopRegion,
    ReturnBlock,
)

#: The values of the flag. While it isn't RUNNING, blocks are skipped.
RUNNING, CONTINUING, BREAKING, RETURNING = range(4)
JUMPS = {ContinueBlock: CONTINUING, BreakBlock: BREAKING, ReturnBlock: RETURNING}


def remove_jumps(sdfg: dace.SDFG) -> None:
    """Changes the graph and those nested in it. A loop that can be left early becomes a `while` loop."""
    for graph in [*sdfg.all_sdfgs_recursive()]:
        if any(type(block) in JUMPS for block in graph.all_control_flow_blocks()):
            flag = _new_symbol(graph, "lg_jump")
            _without_jumps(graph, flag)
            _assign_first(graph, {flag: str(RUNNING)})
    sdfg.reset_cfg_list()


def _new_symbol(sdfg: dace.SDFG, name: str, dtype: Any = dace.int64) -> str:
    return str(sdfg.add_symbol(name, dtype, find_new_name=True))


def _without_jumps(block: Any, flag: str) -> set[int]:
    """Rewrites what is inside the block, and gives the jumps that may leave it."""
    if isinstance(block, ConditionalBlock):
        return set().union(*(_without_jumps(branch, flag) for _, branch in block.branches))
    if not isinstance(block, AbstractControlFlowRegion) or not block.nodes():
        return set()
    jumps = _guarded(block, flag)
    if not isinstance(block, LoopRegion) or not jumps:
        return jumps
    _branch_last(block, f"{flag} == {CONTINUING}", {flag: str(RUNNING)})
    if jumps != {CONTINUING}:
        _as_while_loop(block, flag)
    return jumps & {RETURNING}


def _guarded(region: Any, flag: str) -> set[int]:
    """Sets the flag at each jump in the region, and puts all that follows a block which may jump into a branch."""
    for block in _sequence(region, region.start_block):
        rest = _sequence(region, block)[1:]
        if type(block) in JUMPS:
            state = region.add_state_before(block, "jump", is_start_block=block is region.start_block)
            region.remove_nodes_from([block, *rest])
            region.add_state_after(state, "jumped", assignments={flag: str(JUMPS[type(block)])})
            return {JUMPS[type(block)]}
        if not (jumps := _without_jumps(block, flag)):
            continue
        if isinstance(block, LoopRegion):  # its flag is reset in the block that now follows it
            block, *rest = _sequence(region, block)[1:]  # noqa: PLW2901
        if not rest:
            return jumps
        return jumps | _guarded(_moved_into_branch(region, block, rest, f"{flag} == {RUNNING}"), flag)
    return set()


def _sequence(region: Any, first: Any) -> list[Any]:
    """The block and those that simply follow it."""
    blocks = [first]
    while len(edges := region.out_edges(blocks[-1])) == 1 and edges[0].dst not in blocks:
        blocks.append(edges[0].dst)
    return blocks


def _branch_after(region: Any, block: Any, condition: str) -> ControlFlowRegion:
    """Adds a branch with one arm after a block that is the region's last, and gives that arm."""
    name = f"unless_jumped_{sum(1 for _ in region.sdfg.all_control_flow_blocks())}"
    branch, arm = ConditionalBlock(name, region.sdfg, region), ControlFlowRegion(f"{name}_arm", region.sdfg)
    region.add_node(branch)
    region.add_edge(block, branch, dace.InterstateEdge())
    branch.add_branch(CodeBlock(condition), arm)
    arm.add_state("start", is_start_block=True)
    return arm


def _moved_into_branch(region: Any, block: Any, rest: list[Any], condition: str) -> ControlFlowRegion:
    edges, start = [edge for x in rest for edge in region.in_edges(x)], region.start_block
    region.remove_nodes_from(rest)
    region.start_block = region.node_id(start)
    arm = _branch_after(region, block, condition)
    first = arm.start_block
    for x in rest:
        arm.add_node(x)
    for edge in edges:
        arm.add_edge(first if edge.src is block else edge.src, edge.dst, edge.data)
    return arm


def _branch_last(region: Any, condition: str, *assignments: dict[str, str]) -> None:
    """Ends the region with these assignments, one after another, if the condition holds."""
    arm = _branch_after(region, _sequence(region, region.start_block)[-1], condition)
    state = arm.start_block
    for group in assignments:
        state = arm.add_state_after(state, assignments=group)


def _assign_first(region: Any, assignments: dict[str, str]) -> None:
    region.add_state_before(region.start_block, is_start_block=True, assignments=assignments)


def _assignment(statement: CodeBlock | None) -> dict[str, str]:
    parsed: Any = ast.parse(statement.as_string).body if statement else ()
    return {x.targets[0].id: ast.unparse(x.value) for x in parsed}


def _as_while_loop(loop: LoopRegion, flag: str) -> None:
    """The loop's own test and update run only after a trip that didn't jump, since they may read out of bounds."""
    sdfg, outer = loop.sdfg, loop.parent_graph
    others = (x for x in sdfg.all_control_flow_blocks() if isinstance(x, LoopRegion) and x is not loop)
    if (counter := loop.loop_variable) and any(x.loop_variable == counter for x in others):
        loop.replace_dict({counter: _new_symbol(sdfg, counter + "_own")})
    again, condition = _new_symbol(sdfg, "lg_again", dace.bool_), loop.loop_condition.as_string
    first, update = _assignment(loop.init_statement), _assignment(loop.update_statement)
    for name in first:
        sdfg.symbols.setdefault(name, dace.int64)
    for assignments in (first, {again: "True" if loop.inverted else condition}):
        outer.add_state_before(loop, is_start_block=loop is outer.start_block, assignments=assignments)
    loop.add_state_after(_sequence(loop, loop.start_block)[-1], assignments={again: "False"})
    tests_first = loop.inverted and not loop.update_before_condition
    _branch_last(loop, f"{flag} == {RUNNING}", *(update, {again: condition})[:: -1 if tests_first else 1])
    loop.loop_condition, loop.loop_variable, loop.inverted = CodeBlock(again), "", False
    loop.init_statement = loop.update_statement = None
    outer.add_state_after(loop, assignments={flag: f"{RUNNING} if {flag} == {BREAKING} else {flag}"})
