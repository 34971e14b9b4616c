"""The rate of each operation against its size, beside the fastest of NumPy, JAX and PyTorch, as far as installed."""

from __future__ import annotations

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case
from harness import apart, check, dense, installed_peers, machine, regular, rounded, seconds, spd
from traced import NUMPY, prepare

SIDES = 2, 4, 8, 12, 16, 24, 33, 48, 64, 100, 128, 200, 256, 512
#: Each has its function, the matrix that it takes, and its customary number of operations over n³.
OPERATIONS: dict[str, tuple[Any, Any, float]] = {
    "matmul": (lambda m, a, b: a @ b, regular, 2),
    "solve": (lambda m, a, b: m.xp.linalg.solve(a, b[..., :1]), regular, 2 / 3),
    "inv": (lambda m, a, b: m.xp.linalg.inv(a), regular, 2),
    "cholesky": (lambda m, a, b: m.xp.linalg.cholesky(a), spd, 1 / 3),
    "qr": (lambda m, a, b: m.xp.linalg.qr(a), regular, 8 / 3),
    "eigh": (lambda m, a, b: m.xp.linalg.eigh(a), spd, 9),
    "svd": (lambda m, a, b: m.xp.linalg.svd(a)[1::-1], regular, 21),
}
KINDS = "one matrix", "a batch"


def batch_for(kind: str, side: int) -> tuple[int, ...]:
    return (max(2**17 // side**2, 4),) if kind == "a batch" else ()


def measure(system: str, dtype: str, names: list[str], sides: list[int]) -> np.ndarray:
    """The seconds for each kind, operation and side."""
    times = []
    for kind, name in itertools.product(KINDS, names):
        function, matrix, _ = OPERATIONS[name]
        inputs = [
            (matrix(*batch_for(kind, n), n, dtype=dtype), dense(*batch_for(kind, n), n, n, dtype=dtype)) for n in sides
        ]
        runs = [prepare(system, Case(function, tuple), arguments) for arguments in inputs]
        for run, arguments in zip(runs, inputs, strict=True):
            got, expected = (x[0] if isinstance(x, tuple) else x for x in (run(), function(NUMPY, *arguments)))
            check(abs(np.asarray(got)), abs(expected))
        time.sleep(0.15)  # lets the threads of those checks go to sleep, and the rests those of larger sides
        times += [seconds(run, 0.02, rest=0.12 * (n > 100)) for run, n in zip(runs, sides, strict=True)]
    return np.reshape(times, (len(KINDS), len(names), len(sides)))


def plot(ours: np.ndarray, theirs: np.ndarray, names: list[str], sides: list[int], path: Path) -> None:
    from matplotlib.figure import Figure  # noqa: PLC0415 - only for the plot

    figure = Figure((2 * len(names), 5), layout="constrained")
    panels = figure.subplots(len(KINDS), len(names), sharex=True, sharey=True, squeeze=False)
    for (i, kind), (j, name) in itertools.product(enumerate(KINDS), enumerate(names)):
        operations = np.array([OPERATIONS[name][2] * n**3 * np.prod(batch_for(kind, n)) for n in sides])
        for label, times in ("lingraph", ours), ("fastest peer", theirs):
            panels[i, j].loglog(sides, operations / times[i, j] / 1e9, ".-", label=label)
        panels[i, j].set_title(f"{name}, {kind}", fontsize="medium")
    panels[0, 0].legend()
    figure.supxlabel("side"), figure.supylabel("billions of operations a second")
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=("float32", "float64", "complex64", "complex128"), default="float64")
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=[*OPERATIONS])
    parser.add_argument("--sides", nargs="+", type=int, default=[*SIDES])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="an image file to write")
    options = parser.parse_args()
    chosen, systems = (options.operations, options.sides), ["lingraph", *installed_peers()]
    own, *peers = np.min(
        [[apart(measure, x, options.dtype, *chosen) for x in systems] for _ in range(options.rounds)], 0
    )
    fastest = np.min(peers, 0)
    print(f"{machine()}\n\n| Side | {' | '.join(map(str, options.sides))} |\n{'|---' * (1 + len(options.sides))}|")
    for (i, kind), (j, name) in itertools.product(enumerate(KINDS), enumerate(options.operations)):
        print(f"| `{name}`, {kind} | {' | '.join(map(rounded, fastest[i, j] / own[i, j]))} |")
    if options.plot:
        plot(own, fastest, *chosen, options.plot)
