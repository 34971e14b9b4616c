"""Traced functions beside the fastest of NumPy, JAX and PyTorch, as far as installed: a call, and the first call."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
from cases import FAMILIES, Case, System
from harness import apart, check, dense, installed_peers, machine, rounded, seconds

import lingraph as lg

NUMPY = System(np, lg.scan, scipy.linalg.solve_triangular)  # outside a trace, scan is a Python loop
LINGRAPH = System(np, lg.scan, lg.linalg.solve_triangular, lg.assume)


def prepare(system: str, case: Case, arguments: tuple) -> Callable[[], Any]:
    """NumPy, and lingraph as "value", leave out any gradients."""
    if system == "NumPy":
        return partial(case.function, NUMPY, *arguments)
    if system == "PyTorch":
        return _in_pytorch(case, arguments)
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


def _in_pytorch(case: Case, arguments: tuple) -> Callable[[], Any]:
    import torch  # noqa: PLC0415 - optional

    def scan(step: Callable, carry: Any, xs: Any) -> tuple[Any, None]:
        for x in xs:
            carry, _ = step(carry, x)
        return carry, None

    def solve_triangular(a: Any, b: Any, lower: bool) -> Any:
        return torch.linalg.solve_triangular(a, b[:, None], upper=not lower)

    def run() -> Any:
        value = case.function(System(torch, scan, solve_triangular), *tensors)
        return (value.detach(), torch.autograd.grad(value, wanted)) if wanted else value

    torch.set_default_dtype(torch.float64)
    tensors = [*map(torch.from_numpy, arguments)]
    wanted = [tensors[i].requires_grad_() for i in case.argnums]
    return run


def measure(system: str, cases: list[tuple[str, str]]) -> list[tuple[float, float]]:
    """The first call and a later one, for each case. They are infinite where the system doesn't take part."""
    prepare(system, Case(lambda m, a: a @ a, tuple), (dense(50, 50),))()  # builds or loads what all functions share
    times = []
    for case in (FAMILIES[family][name] for family, name in cases):
        if system == ("NumPy" if case.argnums else "value"):
            times.append((np.inf, np.inf))
            continue
        arguments = case.arguments()
        time.sleep(0.2)
        run, start = prepare(system, case, arguments), time.perf_counter()
        result = run()
        times.append((time.perf_counter() - start, seconds(run)))
        got, expected = (x[0] if isinstance(x, tuple) else x for x in (result, case.function(NUMPY, *arguments)))
        check(np.asarray(got), expected)
    return times


def tables(families: list[str], count: int) -> None:
    cases, peers = [(family, name) for family in families for name in FAMILIES[family]], installed_peers()
    rounds = []
    for _ in range(count):
        with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
            rounds.append([apart(measure, system, cases) for system in ("lingraph", "lingraph", "value", *peers)])
    for (family, name), (cold, cached, value, *theirs) in zip(
        cases, 1e3 * np.min(rounds, 0).swapaxes(0, 1), strict=True
    ):
        ours, (fastest, peer) = min(cold[1], cached[1]), min(zip((x[1] for x in theirs), peers, strict=True))
        row = {"Case": name, "lingraph": f"{rounded(ours)} ms", "Fastest peer": peer, "Peer ×": rounded(fastest / ours)}
        row |= {"Over the value alone": rounded(ours / value[1])} if np.isfinite(value[1]) else {}
        row |= {"First call": f"{cold[0]:.0f} ms", "From the cache": f"{cached[0]:.0f} ms"}
        row |= {"JAX's first call": f"{theirs[1][0]:.0f} ms"} if "JAX" in peers else {}
        if name == next(iter(FAMILIES[family])):
            print(f"\n| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(row.values())} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine())
    tables(options.families, options.rounds)
