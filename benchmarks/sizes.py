"""The time of a program with a symbolic first axis, over that of the same program with fixed sizes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import best_of, check, dense, machine, regular
from plain import filtered, logistic_fits, model, solves

import lingraph as lg


def regression(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.solve(X.T @ X, X.T @ y)


def logistic_loss(X: np.ndarray, y: np.ndarray, w: np.ndarray) -> Any:
    return np.logaddexp(0, -y * (X @ w)).mean()


def softmax(X: np.ndarray) -> np.ndarray:
    powers = np.exp(X - X.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def likelihood(X: np.ndarray, y: np.ndarray) -> Any:
    K = np.exp(-((X[:, None] - X) ** 2).sum(-1)) + np.eye(len(X))
    return y @ np.linalg.solve(K, y) + np.linalg.slogdet(K)[1]


def filter_loss(ys: np.ndarray, F: np.ndarray, H: np.ndarray) -> Any:
    return (filtered(F, H, ys) ** 2).sum()


#: The first arguments, as many as the number says, share the symbolic axis.
CASES: dict[str, tuple[Callable[..., Any], int, Callable[[], tuple]]] = {
    "Regression, 300×6": (regression, 2, lambda: (dense(300, 6), dense(300))),
    "Regression, 100,000×6": (regression, 2, lambda: (dense(100_000, 6), dense(100_000))),
    "Gradient of a logistic loss, 20,000×30": (
        lg.grad(logistic_loss, 2),
        2,
        lambda: (dense(20_000, 30), dense(20_000), dense(30)),
    ),
    "50,000 4×4 solves under `vmap`": (lg.vmap(np.linalg.solve), 2, lambda: (regular(50_000, 4), dense(50_000, 4))),
    "The same in a Python loop": (solves, 2, lambda: (regular(50_000, 4), dense(50_000, 4))),
    "1,000 logistic fits, 100×5": (logistic_fits, 2, lambda: (dense(1000, 100, 5), dense(1000, 100) > 0)),
    "Kalman filter, 5,000 steps": (lambda ys, F, H: filtered(F, H, ys), 1, lambda: (dense(5000, 3), *model())),
    "Its gradient": (lg.grad(filter_loss, 1), 1, lambda: (dense(5000, 3), *model())),
    "Gaussian process likelihood, 500 points": (likelihood, 2, lambda: (dense(500, 3), dense(500))),
    "Softmax, 20,000×200": (softmax, 1, lambda: (dense(20_000, 200),)),
    "Column means and deviations, 200,000×8": (lambda X: X.mean(0) / X.std(0), 1, lambda: (dense(200_000, 8),)),
}

if __name__ == "__main__":
    print(f"{machine()}\n\n| Case | Fixed | Symbolic over fixed |\n|---|---|---|")
    for name, (function, count, make) in CASES.items():
        if all(word in name for word in sys.argv[1:]):
            args, axes = make(), {position: {0: "n"} for position in range(count)}
            fixed, symbolic = (partial(lg.jit(function, dynamic_axes=x), *args) for x in (False, axes))
            check(symbolic(), fixed())
            a, b = best_of(3, fixed, symbolic, budget=0.2)
            print(f"| {name} | {1e3 * a:.2g} ms | {b / a:.2f} |", flush=True)
