"""Timing, and the graphs that the benchmarks share."""

from __future__ import annotations

import importlib.util
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dace
import numpy as np
import threadpoolctl

rng = np.random.default_rng(0)


def seconds(run: Callable[[], Any], budget: float = 0.4, rest: float = 0.15) -> float:
    """The median time of a call, once the threads of whatever ran before have had `rest` seconds to go to sleep."""
    time.sleep(rest)
    run()
    start = time.perf_counter()
    run()
    calls = max(1, int(1e-3 / (time.perf_counter() - start)))
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) * calls < budget:
        start = time.perf_counter()
        for _ in range(calls):
            run()
        samples.append((time.perf_counter() - start) / calls)
    return statistics.median(samples)


def best_of(rounds: int, *runs: Callable[[], Any], budget: float = 0.4) -> list[float]:
    """The lowest median of each, measured in turns."""
    table = [[seconds(run, budget) for run in runs] for _ in range(rounds)]
    return [min(column) for column in zip(*table, strict=True)]


def apart(measure: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """Measures in a process of its own, so that thread pools don't compete."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return np.array(pool.submit(measure, *arguments).result())


def installed_peers() -> list[str]:
    modules = {"NumPy": "numpy", "JAX": "jax", "PyTorch": "torch"}
    return [name for name, module in modules.items() if importlib.util.find_spec(module)]


def rounded(number: float) -> str:
    """To two digits."""
    return f"{float(f'{number:.2g}'):,g}"


def one_node(
    node: Any, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray], symbolic: bool = False
) -> dace.SDFG:
    """A graph with an array like the given one at each connector, named as the connector without its underscore."""
    sdfg = dace.SDFG("benchmark")
    state = sdfg.add_state()
    for connector, array in {**inputs, **outputs}.items():
        shape = [dace.symbol(f"n{size}", dace.int64) if symbolic and size > 1 else size for size in array.shape]
        name, _ = sdfg.add_array(connector[1:], shape or (1,), dace.dtype_to_typeclass(array.dtype.type))
        if connector in inputs:
            state.add_edge(state.add_read(name), None, node, connector, dace.Memlet(name))
        else:
            state.add_edge(node, connector, state.add_write(name), None, dace.Memlet(name))
    return sdfg


def dense(*shape: int, dtype: Any = float) -> np.ndarray:
    a = rng.standard_normal(shape)
    return (a + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else a).astype(dtype)


def regular(*shape: int, dtype: Any = float) -> np.ndarray:
    """Well conditioned, with shuffled rows so that elimination has to pivot."""
    n = shape[-1]
    a = dense(*shape, n, dtype=dtype) / (4 * n**0.5) + 2 * np.eye(n, dtype=dtype)
    return np.take_along_axis(a, rng.random(shape).argsort(-1)[..., None], -2)


def spd(*shape: int, dtype: Any = float) -> np.ndarray:
    a = regular(*shape, dtype=dtype)
    return a @ a.conj().mT


def check(got: np.ndarray, expected: np.ndarray) -> None:
    tolerance = np.finfo(got.dtype).eps ** 0.6 * np.abs(expected).max()
    np.testing.assert_allclose(got.reshape(np.shape(expected)), expected, rtol=0, atol=tolerance)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    names = [line.partition(":")[2].strip() for line in info.read_text().splitlines() if line.startswith("model name")]
    pools = {
        f"{p['internal_api']} {p['version']} ({p['architecture']})"
        for p in threadpoolctl.threadpool_info()
        if "architecture" in p
    }
    processor = names[0] if names else platform.machine()
    return f"{len(names)} × {processor}, NumPy {np.__version__}, {', '.join(sorted(pools))}"
