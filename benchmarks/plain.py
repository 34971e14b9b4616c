"""Programs in ordinary Python, with nothing added but `lg.jit`, beside the same programs without it."""

from __future__ import annotations

import copy
import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import check, dense, machine, seconds

import lingraph as lg


class Filter:
    """A Kalman filter that keeps its state."""

    def __init__(self, F: np.ndarray, H: np.ndarray) -> None:
        self.F, self.H, self.Q, self.R = F, H, 0.1 * np.eye(len(F)), np.eye(len(H))
        self.x, self.P = np.zeros(len(F)), np.eye(len(F))

    def step(self, y: np.ndarray) -> np.ndarray:
        x, P = self.F @ self.x, self.F @ self.P @ self.F.T + self.Q
        if not np.isnan(y).any():
            K = np.linalg.solve(self.H @ P @ self.H.T + self.R, self.H @ P).T
            x, P = x + K @ (y - self.H @ x), P - K @ self.H @ P
        self.x, self.P = x, P
        return x


def filtered(F: np.ndarray, H: np.ndarray, ys: np.ndarray) -> np.ndarray:
    own = Filter(F, H)
    return np.array([own.step(y) for y in ys])


def logistic_fits(Xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(Xs), Xs.shape[2]))
    for w, X, y in zip(weights, Xs, ys, strict=True):
        for _ in range(30):
            p = 1 / (1 + np.exp(-X @ w))
            step = np.linalg.solve(X.T * (p * (1 - p)) @ X + np.eye(len(w)), X.T @ (y - p) - w)
            w[:] += step
            if abs(step).max() < 1e-9:
                break
    return weights


def solves(A: np.ndarray, b: np.ndarray) -> np.ndarray:
    x = np.empty_like(b)
    for i in range(len(A)):
        x[i] = np.linalg.solve(A[i], b[i])
    return x


def jacobi(u: np.ndarray, sweeps: int) -> np.ndarray:
    old, new = u.copy(), u.copy()
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) / 4
        old, new = new, old
    return old


def cholesky(A: np.ndarray) -> np.ndarray:
    L = np.zeros_like(A)
    for i in range(len(A)):
        for j in range(i + 1):
            rest = A[i, j]
            for k in range(j):
                rest -= L[i, k] * L[j, k]
            L[i, j] = math.sqrt(rest) if i == j else rest / L[j, j]
    return L


def model() -> tuple[np.ndarray, np.ndarray]:
    return 0.9 * np.linalg.qr(dense(6, 6))[0], dense(3, 6)


CASES: dict[str, tuple[Callable[..., Any], Callable[[], tuple]]] = {
    "One step of a filter object, 6 states": (Filter.step, lambda: (Filter(*model()), dense(3))),
    "5,000 steps of it in a comprehension": (filtered, lambda: (*model(), dense(5000, 3))),
    "1,000 logistic fits by Newton's method, 100×5": (
        logistic_fits,
        lambda: (dense(1000, 100, 5), dense(1000, 100) > 0),
    ),
    "50,000 4×4 solves in a loop": (solves, lambda: (dense(50_000, 4, 4) + 9 * np.eye(4), dense(50_000, 4))),
    "10 Jacobi sweeps, element by element, 200×200": (jacobi, lambda: (dense(200, 200), 10)),
    "Cholesky in three loops, n = 100": (cholesky, lambda: (np.cov(dense(100, 300)),)),
}

if __name__ == "__main__":
    print(f"{machine()}\n\n| Case | lingraph | Python × | First call |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as os.environ["LINGRAPH_CACHE_DIR"]:
        lg.jit(lambda a: a @ a)(dense(50, 50))  # builds what all functions share
        for name, (function, make) in CASES.items():
            ours = make()
            compiled, theirs, start = lg.jit(function), copy.deepcopy(ours), time.perf_counter()
            result, first = compiled(*ours), time.perf_counter() - start
            check(result, function(*theirs))
            fast, slow = seconds(partial(compiled, *ours)), seconds(partial(function, *theirs))
            print(f"| {name} | {1e3 * fast:.2g} ms | {slow / fast:.3g} | {first:.1f} s |", flush=True)
