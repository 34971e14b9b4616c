"""Traced functions beside NumPy, and beside JAX if it is installed: time for a call, and for the first call."""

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
from harness import check, dense, machine, regular, seconds, spd

import lingraph as lg


def python_scan(step: Callable, carry: Any, xs: Any) -> tuple[Any, None]:
    for x in xs:
        carry, _ = step(carry, x)
    return carry, None


def kalman_filter(xp: Any, scan: Callable, F: Any, H: Any, Q: Any, R: Any, ys: Any) -> Any:
    def step(carry: Any, y: Any) -> Any:
        x, P, total = carry
        x, P = F @ x, F @ P @ F.T + Q
        S, e = H @ P @ H.T + R, y - H @ x
        K = xp.linalg.solve(S, H @ P).T
        return (x + K @ e, P - K @ S @ K.T, total - 0.5 * (e @ xp.linalg.solve(S, e) + xp.linalg.slogdet(S)[1])), None

    return scan(step, (xp.zeros(6), xp.eye(6), xp.zeros(())), ys)[0][2]


def log_densities(xp: Any, scan: Callable, S: Any, x: Any) -> Any:
    return -0.5 * ((x * xp.linalg.solve(S, x)).sum((1, 2)) + xp.linalg.slogdet(S)[1])


# name: (a function of a NumPy-like module, a scan and its arguments; what makes those)
CASES: dict[str, tuple[Callable, Callable]] = {
    "Kalman filter, 6 states, 5,000 steps": (
        kalman_filter,
        lambda: (regular(6) / 3, dense(3, 6), spd(6), spd(3), dense(5000, 3)),
    ),
    "20,000 Gaussian log-densities, 8×8": (log_densities, lambda: (spd(20_000, 8), dense(20_000, 8, 1))),
    "5,000 Cholesky factors, 16×16": (lambda xp, _, a: xp.linalg.cholesky(a), lambda: (spd(5000, 16),)),
    "One 4×4 solve": (lambda xp, _, a, b: xp.linalg.solve(a, b), lambda: (regular(4), dense(4))),
    "`(A + A.T) / 2`, n = 2048": (lambda xp, _, a: 0.5 * (a + a.T), lambda: (dense(2048, 2048),)),
    "Column norms, 2000×4000": (lambda xp, _, a: xp.sqrt((a * a).sum(0)), lambda: (dense(2000, 4000),)),
}


def prepare(system: str, function: Callable, arguments: tuple) -> Callable[[], Any]:
    if system == "JAX":
        import jax  # noqa: PLC0415 - optional

        jax.config.update("jax_enable_x64", True)
        compiled, resident = jax.jit(partial(function, jax.numpy, jax.lax.scan)), jax.device_put(arguments)
        return lambda: jax.block_until_ready(compiled(*resident))
    return partial(
        lg.jit(partial(function, np, lg.scan)) if system == "lingraph" else partial(function, np, python_scan),
        *arguments,
    )


def measure(system: str) -> list[tuple[float, float]]:
    """The first call and a later one, for each case."""
    prepare(system, lambda xp, _, a: a + 1, (dense(2),))()  # builds or loads what all functions share
    times = []
    for function, make in CASES.values():
        arguments = make()
        time.sleep(0.2)
        run, start = prepare(system, function, arguments), time.perf_counter()
        result = np.asarray(run())
        times.append((time.perf_counter() - start, seconds(run)))
        check(result, function(np, python_scan, *arguments))
    return times


def apart(system: str) -> np.ndarray:
    """In a process of its own, so that thread pools don't compete."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return np.array(pool.submit(measure, system).result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    peers = ["NumPy", *["JAX"] * bool(importlib.util.find_spec("jax"))]
    rounds = []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
            rounds.append([apart(system) for system in ("lingraph", "lingraph", *peers)])
    cold, cached, *theirs = 1e3 * np.min(rounds, 0)

    titles = [
        "Case",
        "lingraph",
        *(f"{peer} over lingraph" for peer in peers),
        "First call",
        "From the cache",
        *["JAX's first call"] * (len(peers) > 1),
    ]
    print(f"{machine()}\n\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for i, name in enumerate(CASES):
        ours = min(cold[i, 1], cached[i, 1])
        firsts = (f"{table[i, 0]:.0f} ms" for table in (cold, cached, *theirs[1:]))
        print(
            f"| {' | '.join([name, f'{ours:.2g} ms', *(f'{table[i, 1] / ours:.1f}' for table in theirs), *firsts])} |"
        )


if __name__ == "__main__":
    main()
