"""`lingraph.tools.bench`: operations over sizes, dtypes and implementations, with NumPy beside them."""

import dataclasses
import functools
import itertools
import math
import numbers
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.core.arguments import check_choice
from lingraph.core.configuration import OPTIONS
from lingraph.core.values import INEXACT
from lingraph.library_nodes.expansion import GPU_LIBRARIES, IMPLEMENTATIONS
from lingraph.runtime.compile import program_of
from lingraph.tools import calibration
from lingraph.tools.results import Measurement, Results
from lingraph.tools.sample_inputs import SAMPLES, example, example_arguments, graph_of
from lingraph.tools.timing import check_budget, let_threads_rest, median_seconds, progress, repeating
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.cost_model import CostModel, kernels_for

NUMPY = "numpy"
CONTENDERS = (*IMPLEMENTATIONS, *OPTIONS["kernel"], NUMPY)
SIZES = 4, 16, 64, 256, 1024


def bench(
    operations: str | Sequence[str],
    sizes: Sequence[int] = SIZES,
    *,
    m: Sequence[int] = (),
    batch: int = 1,
    dtypes: Sequence[Any] = ("float64",),
    implementations: Sequence[str] = ("auto", NUMPY),
    budget: float = 0.05,
    rounds: int = 2,
) -> Results:
    """Times a checked call of each of the named `operations`, as the best of `rounds` medians over `budget` seconds.

    It runs every combination of `sizes`, `dtypes` and `implementations`, on `batch` matrices at once. `sizes` are n,
    and `m` the other size of those operations that have one. An implementation is a node's, a kind of kernel, or
    "numpy". Those that can't run a case are left out of it.
    """
    names = [operations] if isinstance(operations, str) else list(operations)
    data_types = [np.dtype(x).name for x in dtypes]
    for what, given, choices in [
        ("an operation", names, tuple(SAMPLES)),
        ("an implementation", implementations, CONTENDERS),
        ("a dtype", data_types, tuple(map(str, INEXACT))),
    ]:
        for value in given or [None]:
            check_choice(what, value, choices)
    for number in (*sizes, *m, batch, rounds) if len(sizes) else [None]:
        if not isinstance(number, numbers.Integral) or int(number) < 1:
            raise ValueError(f"sizes, the batch and rounds must be positive whole numbers, not {number!r}")
    check_budget(budget)
    machine = calibration.measured()
    model = CostModel(profile=dataclasses.replace(profile.current(), machine=machine))
    cases = [
        (name, dtype, batch, other, n)
        for name, dtype, n in itertools.product(names, data_types, sizes)
        for other in (m if m and "m" in SAMPLES[name].shapes else [1 if SAMPLES[name].is_narrow else n])
    ]
    best: dict[Any, Measurement] = {}
    compiled = functools.cache(functools.partial(_compiled, model=model))
    # One implementation at a time, so that the threads of two libraries don't fight.
    for _, implementation in itertools.product(range(rounds), implementations):
        let_threads_rest()
        for case in progress(cases, implementation):
            if prepared := compiled(*case, implementation):
                with_arguments, row = prepared
                run = with_arguments()
                if row.runs_as != best.get("last", row).runs_as:
                    let_threads_rest()
                best["last"] = row = row._replace(seconds=median_seconds(repeating(run), budget))
                best[case, implementation] = min(row, best.get((case, implementation), row), key=lambda x: x.seconds)
    words = ["lingraph", "bench", *names, "--sizes", *sizes, *(["--m", *m] if m else []), "--batch", batch]
    words += ["--dtypes", *data_types, "--implementations", *implementations, "--budget", budget, "--rounds", rounds]
    rows = [best[key] for key in itertools.product(cases, implementations) if key in best]
    return Results(machine, shlex.join(map(str, words)), rows)


def _compiled(
    name: str, dtype: str, batch: int, m: int, n: int, implementation: str, model: CostModel
) -> tuple[Callable[[], Callable[[], Any]], Measurement] | None:
    """Prepares one case: a function that gives the call to time, and the case's row. None if it can't run.

    That function makes the arguments, which would take too much memory to keep for all cases.
    """
    sample = SAMPLES[name]
    node, inputs = sample.node(np.dtype(dtype)), sample.inputs([batch] * (batch > 1), m, n, np.dtype(dtype))
    sdfg = graph_of(node, inputs)
    moved = sum(math.prod(array.shape) * array.dtype.bytes for array in sdfg.arrays.values())
    row = Measurement(name, dtype, implementation, batch, m, n, 0, 0, float(node.flops(*inputs)), float(moved), "")
    if implementation == NUMPY:
        if not (peer := sample.numpy):
            return None
        return lambda: functools.partial(peer, *(example(x.shape, x.dtype) for x in inputs)), row
    if implementation in IMPLEMENTATIONS:
        node.implementation = implementation
    elif implementation in kernels_for(node, inputs):
        node.pin(kernel=implementation)
    else:
        return None
    options = [option for option in model.candidates(node, inputs) if option[0].layout != "columns"]
    chosen, seconds = min(options, key=lambda option: option[1])
    on_gpu, chosen, machine = implementation in GPU_LIBRARIES, chosen._replace(layout=""), model.profile.machine
    sdfg = graph_of(node.replace(planned=chosen.fields()), inputs)
    program = program_of(sdfg, Options("cuda" if on_gpu else "cpu", optimize=False))
    predicted = 0 if on_gpu and not machine.gpu else seconds + machine.cpu.overhead
    row = row._replace(predicted=predicted, runs_as=model.runs_as(node, inputs, chosen))
    return lambda: functools.partial(program, **example_arguments(sdfg, {}, on_gpu)), row
