"""What can be counted of each GPU case without a card: on the test double, and in what nvcc says of its kernels."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))

from cases import FAMILIES, Case, System
from cuda_double import install, toolkit_folder
from cuda_double.counting import Double, Resources, resources_of
from harness import check, dense, regular, spd
from traced import LINGRAPH, NUMPY

import lingraph as lg
from lingraph.runtime.cuda import device
from lingraph.runtime.cuda.toolkit import Toolkit, toolkit


def solves(m: System, a: Any, s: Any, b: Any) -> Any:
    return m.xp.linalg.solve(a, b), m.xp.linalg.inv(a), m.xp.linalg.cholesky(s)


def solving(side: int) -> Case:
    return Case(solves, lambda: (regular(256, side), spd(256, side), dense(256, side, 1)))


CASES = FAMILIES | {
    "sides": {f"256 solves, inverses and Cholesky factors, {n}×{n}": solving(n) for n in (2, 5, 8, 9, 16, 17, 24, 32)}
}
TITLES = "Launches", "Waits", "Registers", "Spilled bytes", "Local bytes", "Bytes used"


def row(real: Toolkit, family: str, name: str) -> list[str]:
    case, cupy = CASES[family][name], device.cupy()
    function, arguments, double = partial(case.function, LINGRAPH), case.arguments(), Double(cupy.double)
    compiled = lg.jit(lg.value_and_grad(function, case.argnums) if case.argnums else function, target="cuda")
    run = partial(compiled, *map(cupy.asarray, arguments))
    with double.setting("count sectors"):
        got, expected = (x[0] if isinstance(x, tuple) else x for x in (run(), case.function(NUMPY, *arguments)))
        check(got.get(), expected)
        launches, waits, used, fetched = double.counts(run, "launch", "wait", "bytes used", "bytes fetched")
    kernels = resources_of(compiled.to_sdfg(*arguments), real)
    most = Resources(*map(max, zip(*kernels, strict=True))) if kernels else ["–"] * 3
    return [name, *map(str, (launches, waits, *most)), f"{used / fetched:.0%}" if fetched else "–"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--matching", default="", help="only the cases with this in their names")
    options, real = parser.parse_args(), toolkit()
    with (
        toolkit_folder(real) as folder,
        ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool,
    ):
        install(folder)
        chosen = {family: [x for x in CASES[family] if options.matching in x] for family in options.families}
        rows = {family: [pool.submit(row, real, family, x) for x in names] for family, names in chosen.items() if names}
        for family, futures in rows.items():
            print(f"\n| {' | '.join([family.title(), *TITLES])} |\n{'|---' * (1 + len(TITLES))}|")
            for future in futures:
                print(f"| {' | '.join(future.result())} |", flush=True)
