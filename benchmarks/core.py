"""Hand-built graphs beside NumPy and DaCe, in one run: speed, call overhead, threads, compile time and memory."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dace
import numpy as np
from dace.libraries import blas, standard
from harness import best_of, check, dense, machine, one_node, regular, spd

import lingraph as lg
from lingraph.library_nodes import Cholesky, Inv, MatMul, Reduce, Solve

la = np.linalg


class Row(NamedTuple):
    case: str
    ours: float
    theirs: float
    peer: str
    unit: str = "ms"


def beside_numpy(case: str, node: Any, reference: Callable, *arrays: np.ndarray, options: argparse.Namespace) -> Row:
    expected = reference(*arrays)
    inputs, outputs = dict(zip(node.inputs, arrays, strict=True)), {node.outputs[0]: np.empty_like(expected)}
    node.implementation = options.implementation
    arguments = {connector[1:]: array for connector, array in (inputs | outputs).items()}
    program = lg.compile(one_node(node, inputs, outputs))
    ours, theirs = best_of(options.rounds, lambda: program(**arguments), lambda: reference(*arrays))
    check(outputs[node.outputs[0]], expected)
    return Row(case, 1e3 * ours, 1e3 * theirs, "NumPy")


def speed(options: argparse.Namespace) -> Iterator[Row]:
    measure = partial(beside_numpy, options=options)
    yield measure("100,000 4×4 solves", Solve("s"), la.solve, regular(100_000, 4), dense(100_000, 4, 1))
    yield measure("100,000 3×3 inverses", Inv("i"), la.inv, regular(100_000, 3))
    yield measure("Solve, n = 2000, 10 right-hand sides", Solve("s"), la.solve, regular(2000), dense(2000, 10))
    yield measure("Cholesky, n = 2000", Cholesky("c"), la.cholesky, spd(2000))
    yield measure("Inv, n = 1500", Inv("i"), la.inv, regular(1500))
    yield measure("One 4×4 solve, checked call", Solve("s"), la.solve, regular(4), dense(4))


def alternation(options: argparse.Namespace) -> Iterator[Row]:
    a, c, x, y = dense(400, 400), np.empty((400, 400)), dense(40_000), np.empty(40_000)

    def graph(product: str | None, with_map: bool) -> Callable[[], None]:
        node = MatMul("product")
        node.implementation = product
        sdfg = one_node(node, {"_a": a, "_b": a}, {"_c": c}) if product else dace.SDFG("benchmark")
        arguments = {"a": a, "b": a, "c": c} if product else {}
        if with_map:
            for name in "xy":
                sdfg.add_array(name, x.shape, dace.float64)
            state = sdfg.add_state_after(sdfg.start_state) if product else sdfg.add_state()
            source, target = {"u": dace.Memlet("x[i]")}, {"v": dace.Memlet("y[i]")}
            state.add_mapped_tasklet("map", {"i": f"0:{len(x)}"}, source, "v = sin(u)", target, external_edges=True)
            arguments |= {"x": x, "y": y}
        return partial(lg.compile(sdfg), **arguments)

    for product in ("auto", "OpenBLAS"):
        both, *alone = best_of(options.rounds, graph(product, True), graph(product, False), graph(None, True))
        check(c, a @ a)
        check(y, np.sin(x))
        yield Row(f"400×400 MatMul ({product}) and a threaded map", 1e3 * both, 1e3 * sum(alone), "each alone")


def compilation(options: argparse.Namespace) -> Iterator[Row]:
    def product(size: int, matmul: type, reduce: type) -> dace.SDFG:
        a = np.empty((size, size))
        sdfg = one_node(matmul("product"), {"_a": a, "_b": a}, {"_c": a})
        sdfg.add_array("total", (1,), dace.float64)
        state, node = sdfg.add_state_after(sdfg.start_state), reduce("sum", "lambda a, b: a + b", None, 0)
        state.add_edge(state.add_read("c"), None, node, None, dace.Memlet("c"))
        state.add_edge(node, None, state.add_write("total"), None, dace.Memlet("total"))
        return sdfg

    def solver(size: int, batch: tuple[int, ...] = ()) -> dace.SDFG:
        a = np.empty((*batch, 4, 4)) if batch else np.empty((size, size))
        return one_node(Solve("solve"), {"_ain": a, "_bin": a[..., :1]}, {"_bout": a[..., :1]})

    def timed(compiler: Callable, make: Callable[[int], dace.SDFG], sizes: range) -> float:
        times = []
        for size in sizes:
            sdfg = make(size)
            sdfg.name = f"graph{size}"
            start = time.perf_counter()
            compiler(sdfg)
            times.append(time.perf_counter() - start)
        return 1e3 * statistics.median(times[1:])  # the first builds the headers

    def with_dace(sdfg: dace.SDFG) -> None:
        sdfg.build_folder = os.path.join(folder, f"dace{next(counter)}")
        sdfg.compile()

    counter, sizes = itertools.count(), range(50, 53 + options.rounds)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LINGRAPH_CACHE_DIR"] = folder
        theirs = timed(with_dace, lambda size: product(size, blas.MatMul, standard.Reduce), sizes)
        ours = partial(product, matmul=MatMul, reduce=Reduce)
        yield Row("Compiling MatMul and Reduce", timed(lg.compile, ours, sizes), theirs, "DaCe, its nodes")
        yield Row("The same, from the cache", timed(lg.compile, ours, sizes), theirs, "DaCe, its nodes")
        for case, make in (("Solve", solver), ("a batch of 4×4 solves", lambda size: solver(4, (size,)))):
            yield Row(
                f"Compiling {case}",
                timed(lg.compile, make, sizes),
                timed(with_dace, make, sizes[:3]),
                "DaCe, same graph",
            )


def memory(options: argparse.Namespace) -> Iterator[Row]:
    def megabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    a, b, x, node = regular(2000), dense(2000, 10), dense(2000, 10), Solve("solve")
    node.implementation = options.implementation
    program = lg.compile(one_node(node, {"_ain": a, "_bin": b}, {"_bout": x}))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    for _ in range(5):
        program(ain=a, bin=b, bout=x)
    yield Row(
        "Peak memory of Solve, n = 2000, beyond its arguments",
        megabytes("VmHWM") - before,
        a.nbytes / 1e6,
        "one copy of A",
        "MB",
    )


PARTS = {part.__name__: part for part in (speed, alternation, compilation, memory)}


def rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def rows(name: str, options: argparse.Namespace) -> list[Row]:
    return list(PARTS[name](options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--implementation", choices=["pure", "OpenBLAS"], help="for the speed and memory parts")
    options = parser.parse_args()
    print(f"{machine()}\n\n| Case | lingraph | Peer | Peer's figure | Ratio |\n|---|---|---|---|---|")
    for name in options.only:
        # A process each, so that one part's threads and workspace don't serve the next.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            for case, ours, theirs, peer, unit in pool.submit(rows, name, options).result():
                is_cost = name in ("alternation", "memory")
                ratio = f"{ours / theirs:.2f}× as much" if is_cost else f"{rounded(theirs / ours)}× as fast"
                print(f"| {case} | {rounded(ours)} {unit} | {peer} | {rounded(theirs)} {unit} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
