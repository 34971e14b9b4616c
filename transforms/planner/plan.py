"""Chooses a configuration for every step, so that the steps and the moves between them take the least time."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lingraph.core.configuration import Configuration
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.structure import Assume, Blank, Cond, Scan, Update, View, While, is_parallel
from lingraph.core.values import Function, Step, Value, apply
from lingraph.transforms.graph import cost
from lingraph.transforms.options import Options
from lingraph.transforms.planner import timing
from lingraph.transforms.planner.cost_model import Candidate, CostModel
from lingraph.transforms.planner.schedule import base_of, scheduled
from lingraph.transforms.planner.solver import Table, minimise

#: The share of a library call that is lost where its threads and OpenMP's take over from each other, and the seconds
#: for which OpenBLAS's spin.
HANDOVER, SPINNING = 0.25, 0.1


class Planned(NamedTuple):
    """A step's part of a plan."""

    step: Step
    configuration: Configuration
    #: Its own time, and that of moving its operands and results.
    seconds: float
    moving: float
    bodies: tuple[Plan, ...] = ()


class Plan(NamedTuple):
    """A function's steps in the order in which they run, each with its configuration."""

    function: Function
    #: In the order in which they run.
    steps: list[Planned]
    is_exact: bool

    @property
    def seconds(self) -> float:
        return sum(planned.seconds + planned.moving for planned in self.steps)

    @property
    def uses_gpu(self) -> bool:
        return any(x.configuration.side == "gpu" or any(body.uses_gpu for body in x.bodies) for x in self.steps)


def plan(function: Function, model: CostModel) -> Plan:
    """Orders the steps, and chooses the configurations whose predicted times and transfers add up to the least."""
    function = scheduled(function, model.options.hints)
    steps = [step for step in function.steps if not isinstance(step.operation, View | Assume)]
    number, returned = {step: i for i, step in enumerate(steps)}, [*map(base_of, function.results)]
    bodies = [_plan_bodies(step, model) for step in steps]
    options = [_options(step, inner, model) for step, inner in zip(steps, bodies, strict=True)]
    outside = (Configuration(side="gpu" if model.options.target == "cuda" else "cpu"), 0.0)
    # Each move is charged to one step.
    moves: list[tuple[int, Table]] = []
    for i, step in enumerate(steps):
        for value in dict.fromkeys(step.inputs):
            if (source := base_of(value).step) is None:
                moves.append((i, Table((i,), _edge(value, step, [outside], options[i], model)[0])))
            else:
                moves.append(
                    (i, Table((number[source], i), _edge(value, step, options[number[source]], options[i], model)))
                )
        for value in set(step.outputs).intersection(returned):
            moves.append((i, Table((i,), _edge(value, None, options[i], [outside], model)[:, 0])))
    moves = [(i, table) for i, table in moves if table.costs.any()]
    own = (Table((i,), np.array([seconds for _, seconds in choices])) for i, choices in enumerate(options))
    solution = minimise([*map(len, options)], [*own, *(table for _, table in moves)])
    moving = [0.0] * len(steps)
    for i, (vertices, costs) in moves:
        moving[i] += costs[tuple(solution.options[v] for v in vertices)]
    planned = [Planned(step, *options[i][solution.options[i]], moving[i], bodies[i]) for i, step in enumerate(steps)]
    return Plan(function, planned, solution.is_exact and all(body.is_exact for inner in bodies for body in inner))


def applied(chosen: Plan, options: Options) -> Function:
    """The function with each node told its configuration."""
    planned = {x.step: x for x in chosen.steps}

    def configured(step: Step, inputs: tuple[Value, ...]) -> Sequence[Value]:
        node = step.operation
        if isinstance(node, Operation):
            # With the whole graph on the GPU, a node follows its arrays.
            configuration = planned[step].configuration
            fields = (configuration._replace(side="") if options.target == "cuda" else configuration).fields()
            node = node.replace(planned=fields) if fields != node.planned else node
        elif node.bodies:
            node = node.with_bodies(applied(body, options) for body in planned[step].bodies)
        return apply(node, *inputs)

    return chosen.function.rewritten(configured)


def trips(step: Step, model: CostModel) -> float:
    """How often the planner counts a step's body. A while loop, whose trips are unknown, counts once."""
    node = step.operation
    if not isinstance(node, Scan):
        return 1
    count = max(nominal(node.length, model.options.hints), 0)
    return max(count / model.threads, min(count, 1)) if node.parallel else count


def _plan_bodies(step: Step, model: CostModel) -> tuple[Plan, ...]:
    inner = dataclasses.replace(model, is_nested=True) if is_parallel(step.operation) else model
    return tuple(plan(body, inner) for body in step.operation.bodies.values())


def _options(step: Step, bodies: Sequence[Plan], model: CostModel) -> list[Candidate]:
    node, here = step.operation, Configuration(side="gpu" if model.options.target == "cuda" else "")
    if isinstance(node, Operation):
        return model.candidates(node, [value.type for value in step.inputs])
    if isinstance(node, Update):
        return [
            (here, timing.transposition(nominal(cost.traffic(step), model.options.hints) / 4, model.profile.machine))
        ]
    times = [body.seconds for body in bodies]
    if isinstance(node, Cond):
        return [(here, times[0] if node.likely else max(times))]
    return [(here, trips(step, model) * sum(times))]


def _edge(
    value: Value, user: Step | None, sources: Sequence[Candidate], users: Sequence[Candidate], model: CostModel
) -> np.ndarray:
    """The seconds of moving a value, for each pair of its maker's and its user's options. A result has no user."""
    machine, node, maker = model.profile.machine, user and user.operation, base_of(value)
    size = max(min(nominal(x.type.size, model.options.hints) for x in (value, maker)), 0) * value.dtype.itemsize
    is_by_columns = (
        maker.step
        and isinstance(maker.operation, Operation)
        and maker.operation.outputs[maker.index] in maker.operation.column_major
    )
    # A loop's body would fetch it on every trip.
    repeats = max(trips(user, model), 10) if user and isinstance(node, Scan | While) else 1
    costs = np.zeros((len(sources), len(users)))
    for (i, j), _ in np.ndenumerate(costs):
        (made, made_time), (used, used_time) = sources[i], users[j]
        if (made.side == "gpu") != (used.side == "gpu") and machine.gpu and not isinstance(maker.operation, Blank):
            costs[i, j] = repeats * timing.transfer(size, machine)
        elif is_by_columns and made.layout == "columns" and not isinstance(node, MatrixOperation):
            costs[i, j] = timing.transposition(size, machine) * 1.5
        elif (made.kernel == "library") != (used.kernel == "library") and model.threads > 1:
            in_library = min(made_time if made.kernel == "library" else used_time, SPINNING)
            costs[i, j] = HANDOVER * in_library * (min(made_time, used_time) > 2 * timing.GRAIN)
    return costs
