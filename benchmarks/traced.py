"""Traced functions beside NumPy, and beside JAX and PyTorch if installed: time for a call, and for the first call."""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from cases import FAMILIES, Case, System
from harness import check, dense, machine, seconds

import lingraph as lg

NUMPY = System(np, lg.scan, scipy.linalg.solve_triangular)  # outside a trace, scan is a Python loop
LINGRAPH = System(np, lg.scan, lg.linalg.solve_triangular, lg.assume)


def prepare(system: str, case: Case, arguments: tuple) -> Callable[[], Any]:
    """NumPy, and lingraph as "value", leave out any gradients."""
    if system == "NumPy":
        return partial(case.function, NUMPY, *arguments)
    if system == "PyTorch":
        import torch  # noqa: PLC0415 - optional

        tensors = [torch.from_numpy(a) if a.ndim > 1 else torch.from_numpy(a)[:, None] for a in arguments]
        return partial(case.function, NUMPY._replace(xp=torch), *tensors)
    library, spelling, wait = lg, LINGRAPH, lambda result: result
    if system == "JAX":
        import jax  # noqa: PLC0415 - optional

        jax.config.update("jax_enable_x64", True)
        spelling = System(jax.numpy, jax.lax.scan, jax.scipy.linalg.solve_triangular)
        library, arguments, wait = jax, jax.device_put(arguments), jax.block_until_ready
    function = partial(case.function, spelling)
    compiled = library.jit(
        library.value_and_grad(function, case.argnums) if case.argnums and system != "value" else function
    )
    return partial(compiled, *arguments) if library is lg else lambda: wait(compiled(*arguments))


def measure(system: str, family: str) -> list[tuple[float, float]]:
    """The first call and a later one, for each case."""
    prepare(system, Case(lambda m, a: a @ a, tuple), (dense(50, 50),))()  # builds or loads what all functions share
    times = []
    for case in FAMILIES[family].values():
        arguments = case.arguments()
        time.sleep(0.2)
        run, start = prepare(system, case, arguments), time.perf_counter()
        result = run()
        times.append((time.perf_counter() - start, seconds(run)))
        got, expected = (x[0] if isinstance(x, tuple) else x for x in (result, case.function(NUMPY, *arguments)))
        check(np.asarray(got), expected)
    return times


def apart(system: str, family: str) -> np.ndarray:
    """In a process of its own, so that thread pools don't compete."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return np.array(pool.submit(measure, system, family).result())


def table(family: str, count: int) -> None:
    jax = ["JAX"] * bool(importlib.util.find_spec("jax"))
    peers, rounds = ["value" if family == "gradients" else "NumPy", *jax], []
    peers += ["PyTorch"] * (family == "decompositions" and bool(importlib.util.find_spec("torch")))
    for _ in range(count):
        with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
            rounds.append([apart(system, family) for system in ("lingraph", "lingraph", *peers)])
    cold, cached, *theirs = 1e3 * np.min(rounds, 0)

    ratios = ["Over the value alone" if peer == "value" else f"{peer} over lingraph" for peer in peers]
    titles = ["Case", "lingraph", *ratios, "First call", "From the cache", *["JAX's first call"] * len(jax)]
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for i, name in enumerate(FAMILIES[family]):
        ours = min(cold[i, 1], cached[i, 1])
        rounded = float(f"{ours:.2g}")
        ratios = [f"{(t[i, 1] / ours) ** (-1 if p == 'value' else 1):.2f}" for p, t in zip(peers, theirs, strict=True)]
        firsts = (f"{times[i, 0]:.0f} ms" for times in (cold, cached, *theirs[1 : 1 + len(jax)]))
        print(f"| {' | '.join([name, f'{rounded:g} ms', *ratios, *firsts])} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    for name in options.families:
        table(name, options.rounds)
