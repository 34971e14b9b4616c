"""Traced functions on the GPU, beside whichever of CuPy, PyTorch and JAX are installed. Arrays stay on the card."""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
import timeit
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).resolve().parents[1]))  # the checkout's lingraph, which need not be installed

import numpy as np
from cases import FAMILIES, Case, System
from harness import check, seconds
from traced import LINGRAPH, NUMPY

import lingraph as lg
from lingraph.core.host import core_count

PEERS = {"CuPy": "cupy", "PyTorch": "torch", "JAX": "jax"}
#: For the geometric mean, over the fastest peer.
TARGETS = {"small": 5, "medium": 1.5, "large": 0.95}
#: A call of more seconds than this, such as a long loop of eager launches, is timed only once.
SLOW = 1
#: A call that returns once the card has finished, and how to fetch an array that it returns.
Prepared = tuple[Callable[[], Any], Callable[[Any], np.ndarray]]


def loop(step: Callable, carry: Any, xs: Any) -> tuple[Any, None]:
    for x in xs:
        carry, _ = step(carry, x)
    return carry, None


def waited(run: Callable[[], Any], wait: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), wait())[0]


def with_lingraph(case: Case, arguments: tuple) -> Prepared:
    cupy, function = importlib.import_module("cupy"), partial(case.function, LINGRAPH)
    compiled = lg.jit(lg.value_and_grad(function, case.argnums) if case.argnums else function)
    return partial(compiled, *map(cupy.asarray, arguments)), cupy.ndarray.get


def with_cupy(case: Case, arguments: tuple) -> Prepared | None:
    cupy, linalg = map(importlib.import_module, ("cupy", "cupyx.scipy.linalg"))
    run = partial(case.function, System(cupy, loop, linalg.solve_triangular), *map(cupy.asarray, arguments))
    return None if case.argnums else (waited(run, cupy.cuda.runtime.deviceSynchronize), cupy.asnumpy)


def with_torch(case: Case, arguments: tuple, device: str = "cuda") -> Prepared:
    torch = importlib.import_module("torch")
    torch.set_default_dtype(torch.float64)
    torch.set_default_device(device)

    def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
        return torch.linalg.solve_triangular(a, b[:, None], upper=not lower)[:, 0]

    tensors = [torch.tensor(a, requires_grad=i in case.argnums) for i, a in enumerate(arguments)]

    def run() -> Any:
        value = case.function(System(torch, loop, solve_triangular), *tensors)
        return (value, torch.autograd.grad(value, [tensors[i] for i in case.argnums])) if case.argnums else value

    return waited(run, getattr(torch, device).synchronize), lambda x: x.detach().cpu().numpy()


def with_jax(case: Case, arguments: tuple, device: str = "gpu") -> Prepared:
    jax, linalg = map(importlib.import_module, ("jax", "jax.scipy.linalg"))
    jax.config.update("jax_enable_x64", True)
    function = partial(case.function, System(jax.numpy, jax.lax.scan, linalg.solve_triangular))
    compiled = jax.jit(jax.value_and_grad(function, case.argnums) if case.argnums else function)
    resident = jax.device_put(arguments, jax.devices(device)[0])
    return lambda: jax.block_until_ready(compiled(*resident)), np.asarray


SYSTEMS = {"lingraph": with_lingraph, "CuPy": with_cupy, "PyTorch": with_torch, "JAX": with_jax}


def measure(system: str, family: str, name: str, rounds: int) -> dict[str, Any]:
    """Checks a case against NumPy, and gives its best time. With no rounds it only builds it."""
    case = FAMILIES[family][name]
    arguments = case.arguments()
    if not (prepared := SYSTEMS[system](case, arguments)):
        return {"outcome": "skipped"}
    run, fetch = prepared
    got = run()
    if not rounds:
        return {"outcome": "built"}
    got, expected = (x[0] if isinstance(x, tuple) else x for x in (got, case.function(NUMPY, *arguments)))
    check(fetch(got), expected)
    once = timeit.timeit(run, number=1)
    return {"outcome": "passed", "seconds": once if once > SLOW else min(seconds(run) for _ in range(rounds))}


class Worker:
    """A process for one system. A failure may leave CUDA unusable in it, so then the next case gets a new one."""

    def __init__(self, system: str) -> None:
        self.system, self.pool = system, self._new_pool()

    @staticmethod
    def _new_pool() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def measure(self, family: str, name: str, rounds: int) -> dict[str, Any]:
        row = {"family": family, "name": name, "system": self.system}
        future = self.pool.submit(measure, self.system, family, name, rounds)
        if (error := future.exception()) is None:
            return row | future.result()
        self.pool.shutdown()
        self.pool = self._new_pool()
        return row | {"outcome": "failed", "detail": "".join(traceback.format_exception(error))}


def build(cases: list[tuple[str, str]], jobs: int) -> None:
    """Fills lingraph's cache side by side, before anything is timed. What fails is reported when it is measured."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for family, name in cases:
            pool.submit(measure, "lingraph", family, name, 0)


def table(family: str, names: list[str], workers: list[Worker], rounds: int, results: Path) -> list[dict[str, Any]]:
    """Prints each line, and appends each result to the file, as soon as it is known. lingraph is the first worker."""
    titles = [family.title(), "lingraph", *(f"{worker.system} over lingraph" for worker in workers[1:])]
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)
    rows, ratios = [], []
    for name in names:
        for worker in workers:
            rows.append(worker.measure(family, name, rounds))
            with results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
        ours, *theirs = rows[-len(workers) :]
        print(f"| {' | '.join([name, cell(ours), *(cell(row, ours) for row in theirs)])} |", flush=True)
        if "seconds" in ours and (times := [row["seconds"] for row in theirs if "seconds" in row]):
            ratios.append(min(times) / ours["seconds"])
    if ratios:
        target = f" (target {TARGETS[family]})" if family in TARGETS else ""
        cases = f"{len(ratios)} of {len(names)} cases"
        print(f"\nGeometric mean over the fastest peer, in {cases}: {statistics.geometric_mean(ratios):.2f}{target}")
    for row in rows:
        if row["outcome"] == "failed":
            print(f"\n{row['system']} failed on {row['name']}:\n{row['detail']}", flush=True)
    return rows


def cell(row: dict[str, Any], base: dict[str, Any] | None = None) -> str:
    if "seconds" not in row:
        return "failed" if row["outcome"] == "failed" else "–"
    return f"{row['seconds'] / base['seconds']:.2f}" if base and "seconds" in base else f"{1e3 * row['seconds']:.3g} ms"


def card() -> str:
    cupy = importlib.import_module("cupy")
    return f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}"


def main(options: argparse.Namespace) -> None:
    chosen = {family: [x for x in FAMILIES[family] if options.matching in x] for family in options.families}
    if not any(chosen.values()):
        sys.exit(f"no case has {options.matching!r} in its name")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes most of the memory from the other systems
    print(card(), flush=True)
    build([(family, name) for family, names in chosen.items() for name in names], options.jobs)
    workers = [Worker(system) for system in ("lingraph", *options.peers)]
    rows = [
        row
        for family, names in chosen.items()
        if names
        for row in table(family, names, workers, options.rounds, options.results)
    ]
    if failed := [row["name"] for row in rows if row["system"] == "lingraph" and row["outcome"] == "failed"]:
        sys.exit(f"lingraph failed on: {'; '.join(failed)}")
    print("\nEvery result that was timed matches NumPy.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=[x for x in PEERS if importlib.util.find_spec(PEERS[x])]
    )
    parser.add_argument("--matching", default="", help="only the cases with this in their names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=core_count(), help="how many build side by side")
    parser.add_argument("--results", type=Path, default=os.devnull, help="a file that gets a line of JSON for each")
    main(parser.parse_args())
