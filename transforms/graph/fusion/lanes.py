"""Joins the primitives on a batch of small matrices into chains, each of which sweeps the batch once."""

from collections.abc import Sequence

from lingraph.core.structure import View
from lingraph.core.values import Function, Op, Step, Value, apply, close_over, substituted
from lingraph.library_nodes.base import Primitive
from lingraph.library_nodes.cpu.small import is_small
from lingraph.library_nodes.cuda.small import own_kernels
from lingraph.library_nodes.elementwise import function_of, literal_of, operands_of
from lingraph.library_nodes.fused import Fused
from lingraph.library_nodes.lowering.chain import Link, chain_of
from lingraph.library_nodes.lowering.tiles import is_batched
from lingraph.library_nodes.structured import Geam
from lingraph.library_nodes.terms.term import unflipped

# Each link holds tiles on the stack.
LONGEST_CHAIN = 12


def bridge_chains(function: Function, on_gpu: bool) -> Function:
    """Turns A ± B, c * A and Aᵀ into Geam primitives where they lie between two primitives of one lane group.

    `fuse_chains` can then join all three.
    """
    groups = {value: _lane_group(step, on_gpu) for step in function.steps for value in step.outputs}
    if not any(groups.values()):
        return function
    bridges: dict[Value, Value] = {}
    for step in function.steps:
        geam = _as_geam(value := step.outputs[0])
        if (
            geam
            and geam.step
            and (group := _lane_group(geam.step, on_gpu))
            and group in map(groups.get, geam.step.inputs)
        ):
            bridges[value], groups[value] = geam, group
    wanted: dict[Value, Value] = {}
    for step in reversed(function.steps):
        if isinstance(step.operation, Primitive) or step.outputs[0] in wanted:
            wanted |= {x: bridges[x] for x in step.inputs if x in bridges and groups[x] == groups[step.outputs[0]]}
    return Function(function.parameters, substituted(function.results, wanted))


def _as_geam(value: Value) -> Value | None:
    if value.type.ndim < 3 or value.dtype.kind not in "fc" or not value.step:
        return None
    if isinstance(value.operation, View) and unflipped(value) == (value.step.inputs[0], True, False):
        return Geam("transpose", trans=True)(*value.step.inputs)[0]
    operands = operands_of(value, "add", "subtract", "negative", "multiply")
    function, matrices = function_of(value), [x for x in operands if x.shape == value.shape]
    if function in ("add", "subtract") and {x.shape[-2:] for x in operands} == {value.shape[-2:]}:
        return Geam(function, 1, 1 if function == "add" else -1)(*operands)[0]
    numbers = [-1] if function == "negative" else [literal_of(x) for x in operands if x not in matrices]
    return (
        Geam("scale", numbers[0])(*matrices)[0]
        if function in ("negative", "multiply") and any(numbers) and matrices
        else None
    )


def _lane_group(step: Step, on_gpu: bool) -> object:
    """A key that is equal for steps that can share a sweep over a batch, and None for one that can't join any."""
    node = step.operation
    if not isinstance(node, Primitive) or node.pins or node.implementation not in (None, "auto", "pure"):
        return None
    types = dict(zip(node.inputs + node.outputs, (value.type for value in (*step.inputs, *step.outputs)), strict=True))
    link = Link(node, {name: name for name in types}, types)
    # A tile is a row or a column, while the same vector may be either to the next node.
    has_vector = any("1" in link.cores()[name] for name in node.inputs if name != "_ipiv")
    if has_vector or not is_batched([link]) or not (own_kernels if on_gpu else is_small)([link]):
        return None
    return step.inputs[0].dtype, link.batch


def _chains(function: Function, on_gpu: bool) -> dict[Step, list[Step]]:
    """The chain that each step belongs to. A step joins a chain that it reads from, unless that makes a cycle."""
    chains = {step: [step] for step in function.steps}
    groups = {step: _lane_group(step, on_gpu) for step in function.steps}
    # The most chains that have to run, one after another, before a step's results exist.
    depth: dict[Step, int] = {}
    for step in function.steps:
        sources = [value.step for value in step.inputs if value.step]
        depth[step] = max((depth[source] for source in sources), default=0)
        if groups[step] is None:
            continue
        chain = next((chains[s] for s in sources if groups[s] == groups[step] and depth[s] == depth[step]), [])
        joins = 0 < len(chain) < LONGEST_CHAIN and all(s in chain or depth[s] < depth[step] for s in sources)
        if joins and (not on_gpu or _fits_a_kernel([*chain, step], function)):
            chain.append(step)
            chains[step] = chain
        else:
            depth[step] += 1
    return chains


def _fits_a_kernel(chain: list[Step], function: Function) -> bool:
    """Whether a GPU's thread or team has room for all the tiles."""
    node, inputs, _ = _as_one(chain, function.users)
    return isinstance(node, Fused) and bool(own_kernels(chain_of(node, *(value.type for value in inputs))))


def fuse_chains(function: Function, on_gpu: bool) -> Function:
    """batch(g)(batch(f)(x)) = batch(g ∘ f)(x): joins primitives into one Fused node, which sweeps the batch once.

    It applies to connected primitives on small matrices with the same dtype and batch, up to LONGEST_CHAIN of them.
    """
    chains, users = _chains(function, on_gpu), function.users
    new = {value: value for value in function.parameters}
    done: set[Step] = set()
    pending = list(reversed(function.steps))
    while pending:
        chain = chains[pending[-1]]
        if needed := [
            v.step for step in chain for v in step.inputs if v.step and v.step not in chain and v.step not in done
        ]:
            pending += needed
        elif pending.pop() not in done:
            done.update(chain)
            operation, inputs, outputs = _as_one(chain, users)
            new.update(zip(outputs, apply(operation, *(new[value] for value in inputs)), strict=True))
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _as_one(chain: list[Step], users: dict[Value, list[Step | None]]) -> tuple[Op, Sequence[Value], Sequence[Value]]:
    if len(chain) == 1:
        return chain[0].operation, chain[0].inputs, chain[0].outputs
    outputs = tuple(
        value for step in chain for value in step.outputs if any(user not in chain for user in users[value])
    )
    (body,), inputs = close_over([Function((), outputs)], lambda value: value.step not in chain)
    return Fused("chain", body), inputs, outputs
