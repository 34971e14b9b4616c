"""`lingraph.tools.profile`: the measured time of each node, beside the predicted one."""

import ctypes
import dataclasses
import html
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import dace
import numpy as np
from dace.transformation.helpers import get_parent_map

from lingraph.core.operation import Operation
from lingraph.core.sizes import nominal
from lingraph.core.text import aligned, duration
from lingraph.library_nodes.lowering.error_context import add_tasklet
from lingraph.runtime.compile import program_of
from lingraph.runtime.cuda import device
from lingraph.tools.targets import profile_target
from lingraph.tools.timing import check_budget
from lingraph.transforms.options import Options
from lingraph.transforms.planner.cost_model import CostModel, predicted
from lingraph.transforms.planner.summary import name_of
from lingraph.transforms.planner.work import works
from lingraph.transforms.sdfg.expand import uses_gpu
from lingraph.transforms.sdfg.planning import input_types


class Timing(NamedTuple):
    """The time of one step, summed over all its runs in one call."""

    name: str
    configuration: str
    runs: int
    measured: float
    predicted: float


@dataclass(frozen=True, repr=False)
class Timings:
    """What `profile` gives: the measured and predicted time of each step."""

    rows: list[Timing]

    @property
    def measured(self) -> float:
        return sum(row.measured for row in self.rows)

    @property
    def predicted(self) -> float:
        return sum(row.predicted for row in self.rows)

    def __repr__(self) -> str:
        cells = [
            (
                x.name,
                x.configuration,
                f"{x.runs:,}",
                duration(x.measured),
                duration(x.predicted) if x.predicted else "",
                f"{x.measured / self.measured:.0%}" if self.measured else "",
            )
            for x in self.rows
        ]
        head = f"Measured: {duration(self.measured)}, predicted: {duration(self.predicted)}"
        return "\n  ".join([head, *aligned([("step", "runs as", "runs", "measured", "predicted", "share"), *cells], 2)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def profile(program: Any, /, *args: Any, target: str | None = None, budget: float = 0.5, **kwargs: Any) -> Timings:
    """Times each node of `program`, a `jit` function or a graph, as the median over calls for `budget` seconds.

    `args` and `kwargs` are its arguments, which are left unchanged. A graph may get only the sizes of its symbols
    instead. `target` is as for `lg.compile`. A failing matrix becomes NaN.
    """
    check_budget(budget)
    sdfg, target, args, kwargs, sizes = profile_target(program, args, kwargs, target)
    states = [state for state in sdfg.states() if any(isinstance(x, dace.nodes.CodeNode) for x in state.nodes())]
    model = CostModel(options := Options(target, on_failure="nan", hints=sizes))
    rows = [_described(state, model) for state in states]
    # An empty state shows what the clock itself takes.
    idle = sdfg.add_state_before(sdfg.start_block, is_start_block=True)
    _add_clocks(sdfg, [*states, idle], target == "cuda" or uses_gpu(sdfg))
    compiled = program_of(sdfg, options.for_emitted())
    clocks = np.ctypeslib.as_array(
        (ctypes.c_double * (2 * len(states) + 2)).in_dll(compiled._library, "lingraph_clocks")
    )
    samples, end = list[np.ndarray](), np.inf
    while len(samples) < 4 or time.perf_counter() < end:
        clocks[:] = 0
        compiled(*map(_copied, args), **{name: _copied(x) for name, x in kwargs.items()})
        samples.append(clocks.reshape(-1, 2).copy())
        end = min(end, time.perf_counter() + budget)
    *medians, (empty, _) = np.median(samples[1:], 0).tolist()
    return Timings(
        [
            row._replace(runs=round(runs), measured=max(seconds - runs * empty, 0), predicted=runs * row.predicted)
            for row, (seconds, runs) in zip(rows, medians, strict=True)
            if runs
        ]
    )


def _copied(value: Any) -> Any:
    if device.is_gpu_array(value):
        return device.as_array(value).copy()
    return value.copy("K") if isinstance(value, np.ndarray) else value


def _add_clocks(sdfg: dace.SDFG, states: list[dace.SDFGState], on_gpu: bool) -> None:
    sdfg.append_global_code(
        f'#include <omp.h>\nextern "C" {{ double lingraph_clocks[{2 * len(states)}]; }}\nstatic double lingraph_start;',
        "frame",
    )
    wait = "lg::cuda::wait(); " * on_gpu
    for number, state in enumerate(states):
        region = state.parent_graph
        before = region.add_state_before(state, is_start_block=state is region.start_block)
        add_tasklet(before, "start", f"{wait}lingraph_start = omp_get_wtime();")
        seconds, runs = (f"lingraph_clocks[{2 * number + i}]" for i in (0, 1))
        stop = f"{wait}{seconds} += omp_get_wtime() - lingraph_start; ++{runs};"
        add_tasklet(region.add_state_after(state), "stop", stop)


def _described(state: dace.SDFGState, model: CostModel) -> Timing:
    """Describes a state, and predicts the time of one run of it. Tasklets have no prediction."""
    found = [(node, inner) for node, inner in state.all_nodes_recursive() if isinstance(node, Operation)]
    total = 0.0
    for node, inner in found:
        types, trips, scope = input_types(node, inner), 1.0, (node, inner)
        while scope := get_parent_map(scope[1], scope[0]):
            trips *= nominal(scope[0].map.range.num_elements(), model.options.hints)
        chosen = node.configuration._replace(side="gpu") if model.options.target == "cuda" else node.configuration
        where = dataclasses.replace(model, is_nested=trips > 1)
        once = predicted(node, types, works(node, types, model.options.hints), chosen, where)
        total += once * trips / min(max(trips, 1), model.threads)
    if len(found) == 1:
        return Timing(name_of(node), where.runs_as(node, types, chosen), 0, 0, total)
    return Timing(", ".join(dict.fromkeys(node.name for node, _ in found))[:60] or state.label, "", 0, 0, total)
