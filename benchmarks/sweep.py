"""Each node beside NumPy over a range of sizes, to show cliffs and to set the size rules.

python benchmarks/sweep.py solve inv --sizes 4 16 64 --batch 1000 --dtype float32
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import best_of, check, dense, machine, one_node, regular, spd

import lingraph as lg
from lingraph.library_nodes import Cholesky, Inv, MatMul, Reduce, Solve, Syrk, Transpose

la = np.linalg


def square(*shape: int, dtype: Any) -> np.ndarray:
    return dense(*shape, shape[-1], dtype=dtype)


def column(*shape: int, dtype: Any) -> np.ndarray:
    return dense(*shape, 1, dtype=dtype)


def reduction(body: str, axis: int) -> Callable[[str], Reduce]:
    return partial(Reduce, wcr=f"lambda a, b: {body}", axes=[axis])


# name: (node, how to make each input, NumPy's version)
CASES: dict[str, tuple[Callable, tuple[Callable, ...], Callable]] = {
    "solve": (Solve, (regular, column), la.solve),
    "inv": (Inv, (regular,), la.inv),
    "cholesky": (Cholesky, (spd,), la.cholesky),
    "matmul": (MatMul, (square, square), np.matmul),
    "matvec": (MatMul, (square, column), np.matmul),
    "syrk": (Syrk, (square,), lambda a: a @ a.mT),
    "transpose": (Transpose, (square,), lambda a: a.mT.copy()),
    "sum_rows": (reduction("a + b", -1), (square,), lambda a: a.sum(-1)),
    "sum_columns": (reduction("a + b", -2), (square,), lambda a: a.sum(-2)),
    "max_rows": (reduction("max(a, b)", -1), (square,), lambda a: a.max(-1)),
}


def row(name: str, shape: tuple[int, ...], options: argparse.Namespace) -> str:
    make_node, makers, reference = CASES[name]
    arrays = [make(*shape, dtype=options.dtype) for make in makers]
    expected = reference(*arrays)
    runs = []
    for implementation in options.implementations:
        if implementation == "jit":
            runs.append(partial(lg.jit(reference), *arrays))
            check(runs[-1](), expected)
            continue
        node, result = make_node(name), np.empty(expected.shape, expected.dtype)
        node.implementation = implementation
        inputs, outputs = dict(zip(node.inputs, arrays, strict=True)), {node.outputs[0]: result}
        arguments = {connector[1:]: array for connector, array in (inputs | outputs).items()}
        runs.append(partial(lg.compile(one_node(node, inputs, outputs, options.symbolic)), **arguments))
        runs[-1]()
        check(result, expected)
    theirs, *ours = best_of(options.rounds, lambda: reference(*arrays), *runs, budget=0.15)
    return f"{name:12}{shape!s:>16}{theirs * 1e3:11.4f}" + "".join(f"{theirs / time:10.2f}" for time in ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--sizes", nargs="+", type=int, default=[4, 16, 64, 256, 1024])
    parser.add_argument("--batch", type=int, help="how many matrices; by default there is no batch dimension")
    parser.add_argument("--symbolic", action="store_true", help="leave the sizes open at compile time")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--implementations", nargs="+", default=["auto", "pure", "OpenBLAS"], help="or jit")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    print(machine())
    print(f"{'speed-up over NumPy':28}{'NumPy, ms':>11}" + "".join(f"{name:>10}" for name in options.implementations))
    for name in options.cases:
        for n in options.sizes:
            print(row(name, (options.batch, n) if options.batch else (n,), options), flush=True)


if __name__ == "__main__":
    main()
