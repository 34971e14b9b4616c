"""Measures a machine's rates, and the curves of its kernels."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import dace
import numpy as np

from lingraph.core.matrix_operation import MatrixOperation
from lingraph.frontend.jit import jit
from lingraph.library_nodes.lowering.error_context import add_tasklet
from lingraph.runtime.compile import program_of
from lingraph.runtime.cuda import device
from lingraph.runtime.program import Program
from lingraph.tools.sample_inputs import SAMPLES, Sample, example_arguments, graph_of
from lingraph.tools.timing import let_threads_rest, looping, median_seconds, progress, repeating
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile, timing
from lingraph.transforms.planner.cost_model import kernels_for
from lingraph.transforms.planner.machine import Gpu, Machine, Processor, machine_name, thread_count
from lingraph.transforms.planner.work import works

SIDES = 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048
SIDES_ON_TILES = 2, 4, 6, 8, 16, 32
#: Each operation that has a curve, and whether its second size is 1.
CURVES = [
    *((name, False) for name in SAMPLES if name not in ("solve", "inv", "slogdet")),
    *((name, True) for name in ("trsm", "getrs", "potrs")),
]
#: A curve ends where a call takes this many seconds.
LONGEST_CALL = 0.02


def measured() -> Machine:
    """This machine, which is measured now if it never was."""
    machine = profile.current().machine
    return machine if machine.is_measured else dataclasses.replace(measure_cpu(), gpu=machine.gpu)


@functools.cache
def measure_cpu() -> Machine:
    """Measures this machine's peak operations, memory bandwidth and the overhead of a call."""
    counts = {element: np.zeros(1) for element in ("float", "double")}
    calls = [functools.partial(_peak_program(element), operations=count) for element, count in counts.items()]
    # Far more than any cache holds, and with no allocation in the call.
    add, side, dtype = SAMPLES["add"], 4096, np.dtype(float)
    for sdfg in (graph_of(add.node(dtype), add.inputs((), n, n, dtype)) for n in (side, 1)):
        calls.append(functools.partial(program_of(sdfg, Options(optimize=False)), **example_arguments(sdfg, {})))
    # Alternate the measurements, so that a disturbance would have to last for seconds to spoil one.
    *peaks, long, short = np.min([[median_seconds(repeating(x), 0.03) for x in calls] for _ in range(12)], 0).tolist()
    single, double = (float(count[0]) / seconds for count, seconds in zip(counts.values(), peaks, strict=True))
    return Machine(machine_name(), thread_count(), Processor(single, double, 3 * 8 * side**2 / long, short), None, True)


def _peak_program(element: str) -> Program:
    sdfg = dace.SDFG("peak")
    sdfg.add_array("operations", (1,), dace.float64)
    sdfg.append_global_code('#include "cpu/peak.h"')
    state, code = sdfg.add_state(), f"count = lg::multiply_add_flat_out<{element}>(500000);"
    tasklet = add_tasklet(state, "peak", code, ["count"])
    state.add_edge(tasklet, "count", state.add_write("operations"), None, dace.Memlet("operations[0]"))
    return program_of(sdfg, Options(optimize=False))


def measure_gpu(side: int = 4096) -> Gpu:
    """Measures the GPU's rates on `side`×`side` matrices. What cuBLAS reaches counts as its peak."""

    def seconds(function: Any, array: Any) -> float:
        return median_seconds(repeating(functools.partial(jit(function, target="cuda"), array)), 0.1)

    upload, ones = device.cupy().asarray, np.ones((side, side))
    single, double = (2 * side**3 / seconds(lambda a: a @ a, upload(ones.astype(dtype))) for dtype in "fd")
    bandwidth = 2 * ones.nbytes / seconds(lambda a: a + 1, upload(ones))
    transfer = ones.nbytes / median_seconds(repeating(upload(ones).get), 0.1)
    steps = 32

    def launches(a: Any) -> Any:
        for _ in range(steps):
            a = a[::-1] + a
        return a

    return Gpu(single, double, bandwidth, seconds(launches, upload(np.ones(1024))) / steps, transfer)


class Probe(NamedTuple):
    """A graph that gives points of one curve."""

    sample: Sample
    is_narrow: bool
    dtype: np.dtype
    kernel: str
    is_batched: bool
    #: One on tiles, whose sizes are fixed.
    sides: Sequence[int]

    def inputs(self, count: Any, side: Any) -> Any:
        return self.sample.inputs([count] * self.is_batched, 1 if self.is_narrow else side, side, self.dtype)

    def graph(self) -> dace.SDFG:
        node, side = self.sample.node(self.dtype), dace.symbol("side", dace.int64)
        inputs = self.inputs(dace.symbol("count", dace.int64), self.sides[0] if self.kernel == "tiles" else side)
        return graph_of(node.pin(kernel=self.kernel) if self.kernel else node, inputs, repeated=True)


def _probes(dtypes: Sequence[np.dtype], operations: Sequence[str] | None) -> Iterator[Probe]:
    # Rival kernels come one after another, so that a busy spell of the machine slows them alike.
    for dtype, (name, is_narrow), is_batched in itertools.product(dtypes, CURVES, (False, True)):
        for kernel in ("tiles", "", "blocked", "library"):
            probe = Probe(SAMPLES[name], is_narrow, dtype, kernel, is_batched, SIDES[: 12 if is_batched else None])
            node = probe.sample.node(dtype)
            if (operations and name not in operations) or isinstance(node, MatrixOperation) != bool(kernel):
                continue
            if kernel == "tiles":
                yield from (
                    probe._replace(sides=[n]) for n in SIDES_ON_TILES if kernel in kernels_for(node, probe.inputs(2, n))
                )
            elif name != "add" or not is_batched:
                yield probe


def measure_curves(
    machine: Machine, dtypes: Sequence[np.dtype], operations: Sequence[str] | None = None, budget: float = 0.005
) -> dict[str, profile.Curve]:
    """Times each kernel over a range of sizes, and gives the cost model's curves by name."""
    probes = list(_probes(dtypes, operations))
    graphs = [probe.graph() for probe in probes]
    with ThreadPoolExecutor(machine.threads) as pool:
        builds = [pool.submit(program_of, graph, Options(optimize=False, on_failure="nan")) for graph in graphs]
        programs = [build.result() for build in progress(builds, "Compiling")]
    points: dict[str, dict[float, float]] = collections.defaultdict(dict)
    let_threads_rest()
    # Measure twice, so that a disturbance would have to strike the same point twice.
    for probe, graph, program in progress([*zip(probes, graphs, programs, strict=True)] * 2, "Measuring"):
        for side in probe.sides:
            count = min(max(2**17 // side**2, timing.FULL_BATCH), 4096)
            arguments = example_arguments(graph, {"count": count, "side": side, "repeats": 1})
            seconds = median_seconds(looping(program, arguments), budget)
            (work,) = works(probe.sample.node(probe.dtype), probe.inputs(count, side), {})
            curve, at = points[timing.curve_name(work, probe.kernel)], float(f"{work.side:.3g}")
            slowdown = float(f"{seconds / timing.bound(work, machine, machine.threads):.3g}")
            curve[at] = min(slowdown, curve.get(at, math.inf))
            if seconds > LONGEST_CALL:
                break
        if probe.kernel == "library":
            let_threads_rest()
    return {name: (tuple(sorted(curve)), tuple(curve[x] for x in sorted(curve))) for name, curve in points.items()}
