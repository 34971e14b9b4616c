"""A plan as a table, with what each step costs."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.structure import Blank, While, every_step, free_symbols, is_fallback, is_parallel
from lingraph.core.text import aligned, duration
from lingraph.core.values import Op, Step
from lingraph.transforms.graph import cost
from lingraph.transforms.planner import drawing
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.planner.plan import Plan
from lingraph.transforms.planner.schedule import Memory, base_of
from lingraph.transforms.planner.solver import LARGEST_TABLE

HEURISTIC = f"The exact search needed a table of over {LARGEST_TABLE:,} entries, so a heuristic chose some steps."


class Row(NamedTuple):
    """One step in the table of a plan. A step in a loop has the figures of one trip."""

    name: str
    shape: str
    configuration: str
    flops: float
    bytes: float
    seconds: float
    #: For transfers and transpositions of its operands.
    moving: float
    #: The bytes that are alive while it runs.
    memory: float
    #: How many loops and branches it is in, and the rows whose results it reads.
    depth: int
    sources: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Summary(drawing.Drawable):
    """A plan as a table for the user, with its predicted time and peak memory."""

    rows: list[Row]
    seconds: float
    peak_memory: int
    notes: list[str]

    def __repr__(self) -> str:
        cells = [["step", "shape", "runs as", "flops", "bytes", "time", "moves", "memory"]]
        for x in self.rows:
            costs = f"{x.flops:,.0f}", f"{x.bytes:,.0f}", duration(x.seconds), duration(x.moving) if x.moving else ""
            cells.append(["  " * x.depth + x.name, x.shape, x.configuration, *costs, f"{x.memory:,.0f}"])
        head = f"Plan: {duration(self.seconds)} predicted, {self.peak_memory:,} bytes at the peak"
        return "\n  ".join([head, *aligned(cells, 3), *self.notes])

    def _boxes(self) -> list[drawing.Box]:
        return [
            drawing.Box(
                (x.name, x.shape, f"{x.configuration or '·'}: {duration(x.seconds)}"),
                x.sources,
                x.configuration.startswith("GPU"),
            )
            for x in self.rows
        ]


def summarise(plan: Plan, model: CostModel) -> Summary:
    """The table of a plan, with notes on how far its predictions can be trusted."""
    rows: list[Row] = []
    _add_rows(rows, plan, model, 0, ())
    machine, notes = model.profile.machine, []
    if not machine.is_measured:
        notes.append("This machine's rates are a guess until `lingraph tune` has measured them.")
    if not machine.gpu and model.options.target != "cpu":
        notes.append(
            "The profile has no GPU, so "
            + ("all stays on the CPU." if model.options.target == "auto" else "times are the CPU's.")
        )
    if unknown := sorted(free_symbols(*plan.function.steps) - model.options.hints.keys()):
        notes.append(f"Sizes that were not given count as 1000: {', '.join(unknown)}.")
    if any(isinstance(step.operation, While) for step in every_step(plan.function)):
        notes.append("A while loop counts as one trip.")
    if not plan.is_exact:
        notes.append(HEURISTIC)
    return Summary(rows, plan.seconds, round(max((row.memory for row in rows if not row.depth), default=0)), notes)


def name_of(node: Op) -> str:
    """What an operation computes, and where it comes from if that is known."""
    if not isinstance(node, Operation):
        return "blocks" if is_parallel(node) else node.mnemonic
    return f"{node.title} ({node.origin})" if node.origin else node.title


def _add_rows(rows: list[Row], plan: Plan, model: CostModel, depth: int, around: tuple[int, ...]) -> None:
    memory, row_of = Memory(plan.function, model.options.hints), dict[Step | None, int]()
    alive = {step: memory.run(step) for step in plan.function.steps}
    for step, configuration, seconds, moving, bodies in plan.steps:
        if isinstance(step.operation, Blank):
            continue
        sources = tuple(dict.fromkeys(row_of[s] for x in step.inputs if (s := base_of(x).step) in row_of)) or around
        shape = "×".join(str(round(nominal(size, model.options.hints))) for size in step.outputs[0].shape) or "scalar"
        flops, moved = (
            nominal(measure(step), {"trips": 1, **model.options.hints}) for measure in (cost.flops, cost.traffic)
        )
        node, types = step.operation, [value.type for value in step.inputs]
        runs_as = model.runs_as(node, types, configuration)
        row_of[step] = len(rows)
        rows.append(Row(name_of(node), shape, runs_as, flops, moved, seconds, moving, alive[step], depth, sources))
        inside = dataclasses.replace(model, is_nested=model.is_nested or is_parallel(node))
        for body in bodies[:1] if is_fallback(node) else bodies:
            _add_rows(rows, body, inside, depth + 1, (row_of[step],))
