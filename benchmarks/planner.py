"""How well the cost model predicts and the planner chooses, and how long planning takes."""

from __future__ import annotations

import argparse
import functools
import os
import tempfile
import time
from typing import Any

import numpy as np

import lingraph as lg
from lingraph.tools.plots import grouped
from lingraph.tools.sample_inputs import SAMPLES

KERNELS = "tiles", "blocked", "library"


def model(output: str | None) -> None:
    """Most of these sizes are not among those that the curves were measured at."""
    sweep = functools.partial(lg.tools.bench, list(SAMPLES), implementations=["auto"], budget=0.01, rounds=4)
    single, batched = sweep((3, 10, 40, 150, 600)), sweep((3, 10, 40), batch=1000)
    results = lg.tools.Results(single.machine, "benchmarks/planner.py model", single.rows + batched.rows)
    misses = [x for x in results.rows if not 0.5 <= x.predicted / x.seconds <= 2]
    print(f"{1 - len(misses) / len(results.rows):.0%} of {len(results.rows)} predictions are within 2×. The others:")
    print(lg.tools.Results(results.machine, "", misses))
    if output:
        results.save(output)


def choice(output: str | None) -> None:
    """The planner's kernel is judged by the same timing as its rivals."""
    operations = "matmul", "syrk", "trsm", "solve", "inv", "cholesky", "slogdet", "qr"
    sizes = 2, 4, 8, 16, 32, 64, 128, 256, 512
    results = lg.tools.bench(operations, sizes, implementations=["auto", *KERNELS], budget=0.005, rounds=10)
    losses = []
    for (operation, n), rows in grouped(results.rows, lambda x: (x.operation, x.n)).items():
        times = {row.implementation: row.seconds for row in rows if row.implementation in KERNELS}
        chosen = rows[0].runs_as.partition(",")[0]
        losses.append(times.get(chosen, rows[0].seconds) / min(times.values()))
        if losses[-1] > 1.1:
            print(
                f"{operation}, n = {n}: {chosen} takes {losses[-1]:.2f}× as long as {min(times, key=times.__getitem__)}"
            )
    print(f"{sum(x <= 1.1 for x in losses)} of {len(losses)} choices are within 10% of the best; ", end="")
    print(f"the mean loss is {np.mean(losses) - 1:.1%}, and the worst {max(losses) - 1:.0%}")
    if output:
        results.save(output)


def planning(_: str | None) -> None:
    def step(pair: Any, _: int) -> Any:
        a, b = pair
        return np.tanh(np.linalg.solve(b, a)), np.tanh(a @ b)[::-1]

    def tangle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.add(*functools.reduce(step, range(125), (a, b)))  # a `for` would stay one loop

    a = np.eye(64)
    with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
        lg.jit(lambda a: np.linalg.solve(a, a) @ a)(a)  # builds what all programs share
        function = lg.jit(tangle, on_failure="nan")
        stages = function.lower(a, a).stages
        stages.before("plan")
        start = time.perf_counter()
        chosen = stages.plan
        middle = time.perf_counter()
        function(a, a)
        whole = time.perf_counter() - middle
    share = f"{(middle - start) / whole:.1%} of the {whole:.1f} s to compile"
    print(f"Planning {len(chosen.steps)} nodes takes {middle - start:.2f} s, {share}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (model, choice, planning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("-o", "--output", help="save the timings, as .json or .csv")
    options = parser.parse_args()
    parts[options.part](options.output)
