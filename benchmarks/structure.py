"""Textbook formulas on structured matrices, and matrix functions, beside the same source without lingraph."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg as sla
from harness import best_of, check, dense, machine, rng, rounded, spd

import lingraph as lg


def likelihood(S: Any, y: Any) -> Any:
    return y @ np.linalg.solve(S, y) + np.linalg.slogdet(S)[1]


def mixed_model(Z: Any, variances: Any, y: Any) -> Any:
    return likelihood(variances[0] * Z @ Z.T + variances[1] * np.eye(len(y)), y)


def wide_ridge(X: Any, y: Any) -> Any:
    return np.linalg.solve(X.T @ X + 0.5 * np.eye(X.shape[1]), X.T @ y)


def noisy_grid(A: Any, B: Any, y: Any) -> Any:
    return likelihood(np.kron(A @ A.T, B @ B.T) + 0.1 * np.eye(len(y)), y)


def smoother(weights: Any, y: Any) -> Any:
    D = np.eye(len(y) - 1, len(y), 1) - np.eye(len(y) - 1, len(y))
    return np.linalg.solve(np.diag(weights) + 50 * D.T @ D, weights * y)


def saddle_point(h: Any, A: Any, b: Any) -> Any:
    return np.linalg.solve(np.block([[np.diag(h), A.T], [A, np.zeros((len(A), len(A)))]]), b)


CASES = {
    "Mixed model, 2,000 rows and 30 effects": (mixed_model, dense(2000, 30), np.ones(2), dense(2000)),
    "Ridge regression, 100×2,000": (wide_ridge, dense(100, 2000), dense(100)),
    "Noisy grid, 50×40": (noisy_grid, dense(50, 50), dense(40, 40), dense(2000)),
    "Smoother, 2,000 points": (smoother, 1 + rng.random(2000), dense(2000)),
    "Saddle point, 1,700 + 300": (saddle_point, 1 + rng.random(1700), dense(300, 1700), dense(2000)),
    "5,000 `expm`, 6×6": (sla.expm, 0.3 * dense(5000, 6, 6)),
    "`expm`, 300×300": (sla.expm, 0.1 * dense(300, 300)),
    "`solve_discrete_are`, 30 states": (sla.solve_discrete_are, 0.2 * dense(30, 30), dense(30, 10), spd(30), spd(10)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    print(f"{machine()}\n\n| Case | lingraph | NumPy and SciPy × |\n|---|---|---|")
    for name, (function, *arguments) in CASES.items():
        ours, theirs = partial(lg.jit(function), *arguments), partial(function, *arguments)
        check(ours(), theirs())
        own, other = best_of(rounds, ours, theirs)
        print(f"| {name} | {rounded(own * 1e3)} ms | {rounded(other / own)} |", flush=True)
