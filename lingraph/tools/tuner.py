"""`lingraph.tools.tune`: times the ways to run each kernel, and keeps the winners in the profile."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.configuration import OPTIONS, Configuration
from lingraph.core.matrix_operation import MatrixOperation
from lingraph.core.operation import Operation
from lingraph.core.sizes import symbols_in
from lingraph.core.text import aligned, duration
from lingraph.core.values import ArrayType
from lingraph.library_nodes.cuda.small import competing_kernels
from lingraph.library_nodes.lowering.chain import chain_of
from lingraph.runtime.symbols import evaluate
from lingraph.tools import calibration
from lingraph.tools.sample_inputs import SAMPLES, graph_of
from lingraph.tools.targets import profile_target
from lingraph.tools.timing import check_budget, progress
from lingraph.tools.trials import Outcome, Trials
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.cost_model import CostModel, kernels_for, winner_key
from lingraph.transforms.planner.machine import Gpu
from lingraph.transforms.planner.work import works
from lingraph.transforms.sdfg.planning import input_types, operations

#: A candidate has to be this much faster than the untuned choice, or that stays.
MARGIN = 1.05
#: Candidates that the model expects to be this many times slower are not tried.
HOPELESS = 5
#: The operation, the batch and the side.
STANDARD = [
    *((name, (10_000,), n) for name in ("solve", "inv", "cholesky") for n in (3, 4, 8)),
    *((name, (), n) for name in ("matmul", "getrf", "cholesky", "trsm") for n in (128, 256, 512, 1024)),
]
#: On a GPU, the sizes at which lingraph's own kernels compete with each other and with the libraries.
STANDARD_ON_GPU = [
    *((name, (10_000,), n) for name in ("solve", "inv", "cholesky", "matmul") for n in (4, 8, 16, 32)),
    *((name, (1_000,), n) for name in ("qr", "eigh", "svd") for n in (8, 16, 32)),
]
Kernel = tuple[Operation, Sequence[ArrayType]]


class Tuned(NamedTuple):
    """The result of tuning one size class: the best configuration, and the time before and after."""

    size_class: str
    winner: Configuration
    untuned_seconds: float
    seconds: float
    #: The candidates that failed, and why.
    problems: dict[Configuration, str]


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `tune` gives: a row for each size class that was tuned."""

    rows: list[Tuned]

    def __repr__(self) -> str:
        machine = profile.current().machine
        rates = f"{machine.cpu.flops_float64 / 1e9:.0f} GFLOP/s in float64, {machine.cpu.bandwidth / 1e9:.0f} GB/s"
        cells = [
            (
                x.size_class,
                str(x.winner),
                duration(x.untuned_seconds),
                duration(x.seconds),
                f"{x.untuned_seconds / x.seconds:.2f}×",
            )
            for x in self.rows
            if x.seconds < math.inf
        ]
        table = aligned([("kernel", "winner", "untuned", "tuned", "gain"), *cells], 2) if cells else []
        failed = (
            f"{x.size_class} as {c} failed: {why.splitlines()[0]}" for x in self.rows for c, why in x.problems.items()
        )
        return "\n".join([f"{machine.name}: {rates}", *table, *failed, f"Saved in {profile.profile_path()}"])


def tune(
    program: Any = None,
    /,
    *args: Any,
    target: str | None = None,
    budget: float = 0.05,
    pins: Mapping[str, Any] | None = None,
    dtypes: Sequence[Any] = ("float64",),
    gpu: Gpu | None = None,
    **kwargs: Any,
) -> Tuning:
    """Tunes the matrix nodes of `program`, with `args`, `kwargs` and `target` as for `profile`.

    With none, it measures the cost model's curves and tunes the standard kernels, in `dtypes`. Each candidate
    is timed for `budget` seconds. `pins` are settings that all must have. `gpu` gives a GPU's rates instead of
    measuring them.
    """
    pinned, data_types = Configuration.of(pins or {}), [*map(np.dtype, dtypes)]
    check_budget(budget)
    if unfit := [str(dtype) for dtype in data_types if dtype.char not in "fdFD"]:
        raise ValueError(f"only floating-point and complex kernels are tuned, not {unfit[0]}")
    if program is None:
        cases = STANDARD_ON_GPU if target == "cuda" else STANDARD
        kernels = [_standard(*case, dtype) for dtype in data_types for case in cases]
    else:
        profiled = profile_target(program, args, kwargs, target)
        kernels, target = list(_kernels_in(profiled.sdfg, profiled.sizes)), profiled.target
    on_gpu = target == "cuda"
    gpu = gpu or (calibration.measure_gpu() if on_gpu and not profile.current().machine.gpu else None)
    machine = calibration.measured()
    profile.update(
        lambda old: dataclasses.replace(old, machine=dataclasses.replace(machine, gpu=gpu or old.machine.gpu))
    )
    if program is None and not on_gpu:
        curves = calibration.measure_curves(machine, list({dtype.kind: dtype for dtype in data_types}.values()))
        profile.update(lambda old: dataclasses.replace(old, curves={**old.curves, **curves}))
    model = CostModel(Options("cuda" if on_gpu else "cpu"), profile=dataclasses.replace(profile.current(), winners={}))
    distinct = {winner_key(works(node, inputs, {}), on_gpu): (node, inputs) for node, inputs in kernels}
    rows = []
    with contextlib.closing(Trials(model.options.target, budget)) as trials:
        for key, kernel in progress(distinct.items(), "Tuning"):
            rows.append(row := tuned(key, kernel, pinned, model, trials))
            if row.seconds < math.inf:  # saved at once, so that an interruption loses only one
                _keep(row)
    return Tuning(rows)


def _keep(row: Tuned) -> None:
    profile.update(lambda old: dataclasses.replace(old, winners={**old.winners, row.size_class: row.winner}))


def _standard(name: str, batch: tuple[int, ...], n: int, dtype: np.dtype) -> Kernel:
    sample = SAMPLES[name]
    return sample.node(dtype), sample.inputs(batch, 1 if sample.is_narrow else n, n, dtype)


def _kernels_in(sdfg: Any, sizes: Mapping[str, int]) -> Iterator[Kernel]:
    """The graph's matrix nodes whose sizes are known before it runs."""
    for node, state in operations(sdfg):
        types = input_types(node, state)
        is_known = not node.free_symbols and all(symbols_in(*x.shape) <= sizes.keys() for x in types)
        if isinstance(node, MatrixOperation) and is_known:
            inputs = [ArrayType(tuple(evaluate(size, sizes) for size in x.shape), x.dtype) for x in types]
            if all(x.size > 0 for x in inputs):
                yield node.replace(planned={}, pins={}, implementation=None, squeeze=False), inputs


def tuned(
    key: str, kernel: Kernel, pins: Configuration, model: CostModel, trial: Callable[[Any, Any], Outcome]
) -> Tuned:
    """Finds the best kind of kernel, then changes one setting at a time, and at last races the untuned choice."""
    node, inputs = kernel
    choices = [(c._replace(side="", layout=""), seconds) for c, seconds in model.candidates(node, inputs)]
    untuned = min(choices, key=lambda choice: choice[1])[0]
    problems: dict[Configuration, str] = {}

    def graph(candidate: Configuration) -> Any:
        return graph_of(node.replace(pins=candidate.fields()), inputs, repeated=True)

    def seconds(candidate: Configuration) -> float:
        outcome = trial(graph(candidate), graph(untuned))
        if outcome.problem:
            problems[candidate] = outcome.problem
        return outcome.seconds

    if model.options.target == "cuda":
        kinds = competing_kernels(chain_of(node, *inputs))
    else:
        hopeless = {c.kernel for c, time in choices if time > HOPELESS * min(t for _, t in choices)}
        kinds = [kind for kind in kernels_for(node, inputs) if kind not in hopeless or kind == pins.kernel]
    fits = pins if pins.kernel in kinds else pins._replace(kernel="")
    times = {c: seconds(c) for c in dict.fromkeys(fits.over(Configuration(kind)) for kind in kinds)}
    best = min(times, key=times.__getitem__)
    is_batched = any(work.entries > 1 for work in works(node, inputs, {}))
    for name in _settings(best.kernel, is_batched) if model.options.target == "cpu" else ():
        for candidate in () if getattr(pins, name) else [best._replace(**{name: value}) for value in OPTIONS[name]]:
            times[candidate] = seconds(candidate)
            best = candidate if times[candidate] * 1.02 < times[best] else best
    # The best of many noisy times is too low, so time the winner and the untuned choice again, alternately.
    pairs = [[seconds(untuned), seconds(best)] for _ in range(1 if best == untuned else 3)]
    before, after = np.median(pairs, 0).tolist()
    if best == untuned or not (after * MARGIN < before or (any(fits) and after < math.inf)):
        best, after = untuned, before
    return Tuned(key, best, before, after, problems)


def _settings(kernel: str, is_batched: bool) -> list[str]:
    if kernel == "tiles":
        return ["lanes", "unroll", "grain"] if is_batched else ["unroll"]
    return ["grain", "depth", "panel"] if kernel == "blocked" else []
