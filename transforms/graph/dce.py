"""Drops the outputs of loops and branches that nothing needs, and the inputs that only those needed."""

from collections.abc import Sequence

from lingraph.core.operation import Operation
from lingraph.core.structure import Scan
from lingraph.core.values import Function, Op, Step, apply


def dce(function: Function) -> Function:
    """Dead code elimination: keeps only the steps, outputs and loop carries that the results depend on."""
    live, plans = set(function.results), []
    for step in reversed(function.steps):
        if wanted := {i for i, value in enumerate(step.outputs) if value in live}:
            operation, inputs, outputs = _narrowed(step, wanted)
            plans.append((operation, [step.inputs[i] for i in inputs], [step.outputs[i] for i in outputs]))
            live.update(plans[-1][1])
    new = {value: value for value in function.parameters}
    for operation, sources, results in reversed(plans):
        new.update(zip(results, apply(operation, *(new[value] for value in sources)), strict=True))
    return Function(function.parameters, tuple(new[value] for value in function.results))


def _used(function: Function) -> set[int]:
    return {i for i, parameter in enumerate(function.parameters) if function.users[parameter]}


def _narrowed(step: Step, wanted: set[int]) -> tuple[Op, Sequence[int], Sequence[int]]:
    """The operation, with the positions of the inputs and outputs that it keeps."""
    operation, bodies = step.operation, step.operation.bodies
    if isinstance(operation, Operation):
        operation = operation.only_for([operation.outputs[i] for i in wanted])
    if not bodies:
        return operation, range(len(step.inputs)), range(len(step.outputs))
    carries = operation.carry_count
    while True:
        outputs = sorted(wanted)
        new = {
            name: dce(f if name == "condition" else Function(f.parameters, tuple(f.results[i] for i in outputs)))
            for name, f in bodies.items()
        }
        used = set().union(*map(_used, new.values()))
        if (more := {i for i in used if i < carries}) <= wanted:
            break
        wanted = wanted | more
    kept = sorted(used | {i for i in wanted if i < carries})
    narrowed, changes = (Function(tuple(f.parameters[i] for i in kept), f.results) for f in new.values()), {}
    if isinstance(operation, Scan):
        changes["carries"] = sum(i < carries for i in kept)
        changes["sliced"] = sum(carries <= i < carries + operation.sliced for i in kept)
    own = operation.own_inputs
    return operation.with_bodies(narrowed, **changes), [*range(own), *(own + i for i in kept)], outputs
