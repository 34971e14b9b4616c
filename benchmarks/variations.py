"""Whether other dtypes or one thread fall off a cliff, and what ten times the size costs."""

from __future__ import annotations

import argparse
import os
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from cases import FAMILIES, kalman_filter
from harness import apart, best_of, dense, machine, regular, seconds, spd
from traced import LINGRAPH, NUMPY

import lingraph as lg

CASES = FAMILIES["small"] | FAMILIES["medium"] | FAMILIES["formulas"]


def speed_ups(dtype: str) -> list[float]:
    ratios = []
    for case in CASES.values():
        arguments = [array.astype(dtype) for array in case.arguments()]
        like = {name: partial(getattr(np, name), dtype=dtype) for name in ("eye", "zeros")}
        xp = type("NumPy", (), {"__getattr__": lambda _, name, like=like: like.get(name) or getattr(np, name)})()
        ours, theirs = (partial(case.function, system._replace(xp=xp)) for system in (LINGRAPH, NUMPY))
        times = best_of(2, partial(lg.jit(ours), *arguments), partial(theirs, *arguments), budget=0.1)
        ratios.append(times[1] / times[0])
    return ratios


def cliffs() -> None:
    """NumPy's time over lingraph's."""
    columns = {dtype: apart(speed_ups, dtype) for dtype in ("float64", "float32", "complex128")}
    os.environ["OMP_NUM_THREADS"] = "1"
    columns["One thread"] = apart(speed_ups, "float64")
    print(f"| Case | {' | '.join(columns)} |\n{'|---' * 5}|")
    for name, *ratios in zip(CASES, *columns.values(), strict=True):
        print(f"| {name} | {' | '.join(f'{ratio:.1f}' for ratio in ratios)} |")


def batch(size: int) -> tuple[Any, ...]:
    return np.linalg.solve, np.tile(regular(100, 4), (size // 100, 1, 1)), dense(size, 4, 1)


def steps(size: int) -> tuple[Any, ...]:
    return lg.grad(partial(kalman_filter, LINGRAPH)), regular(6) / 3, dense(3, 6), spd(6), spd(3), dense(size, 3)


def nodes(size: int) -> tuple[Any, ...]:
    def step(pair: Any, _: int) -> Any:
        a, b = pair
        return np.tanh(np.linalg.solve(b, a)), np.tanh(a @ b) / 64 + np.eye(64)

    def tangle(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.add(*reduce(step, range(size // 5), (a, b)))  # a `for` would stay one loop

    return tangle, regular(64), regular(64)


def costs(problem: Callable[[int], tuple[Any, ...]], size: int) -> list[float]:
    function, *arguments = problem(size)
    run, start = partial(lg.jit(function), *arguments), time.perf_counter()
    run()
    first, later = time.perf_counter() - start, seconds(run)
    return [
        first,
        later,
        max(resource.getrusage(x).ru_maxrss for x in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)),
    ]


def growth() -> None:
    print("| Ten times | First call | Later calls | Peak memory, with the compiler's |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
        apart(costs, nodes, 5)  # builds what all programs share
        for title, problem, size in [
            ("100,000 4×4 solves", batch, 100_000),
            ("5,000 steps of a Kalman filter's gradient", steps, 5000),
            ("A graph of 100 nodes", nodes, 100),
        ]:
            usual, large = (np.array(apart(costs, problem, scale * size)) for scale in (1, 10))
            print(f"| {title} | {' | '.join(f'{ratio:.1f}×' for ratio in large / usual)} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cliffs, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    chosen = parser.parse_args().part
    print(machine())
    parts[chosen]()
