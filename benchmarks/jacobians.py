"""Programs that take Jacobians, beside JAX and beside CasADi's compiled code, where those are installed."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import best_of, check, dense, machine, rng

import lingraph as lg


def move(xp: Any, x: Any) -> list[Any]:
    """A vehicle with a position, a speed and a heading."""
    return [x[0] + 0.1 * x[2] * xp.cos(x[3]), x[1] + 0.1 * x[2] * xp.sin(x[3]), 0.9 * x[2] + 0.1, x[3] + 0.02 * x[2]]


def sense(xp: Any, x: Any) -> list[Any]:
    """Its distances from two beacons."""
    return [xp.sqrt(1 + (x[0] - a) ** 2 + (x[1] - b) ** 2) for a, b in ((9, 0), (0, -9))]


def update(x: Any, P: Any, miss: Any, F: Any, H: Any, eye: Any, inv: Any) -> tuple[Any, Any]:
    P = F @ P @ F.T + 0.01 * eye(4)
    K = P @ H.T @ inv(H @ P @ H.T + eye(2))
    return x + K @ miss, (eye(4) - K @ H) @ P


def extended_filter(system: Any, xp: Any, ys: Any) -> Any:
    f, h = (lambda x, g=g: xp.stack(g(xp, x)) for g in (move, sense))

    def step(carry: Any, y: Any) -> Any:
        x, P = carry
        return update(f(x), P, y - h(f(x)), system.jacfwd(f)(x), system.jacfwd(h)(f(x)), xp.eye, xp.linalg.inv), None

    return getattr(system, "lax", system).scan(step, (xp.ones(4), xp.eye(4)), ys)[0][0]


def casadi_filter(ys: np.ndarray) -> Callable[[], np.ndarray]:
    """The whole loop as generated C, called through a buffer, which is CasADi's quickest way."""
    import casadi as ca  # noqa: PLC0415 - optional

    state, y, at = ca.SX.sym("state", 20), ca.SX.sym("y", 2), ca.SX.sym("at", 4)
    moved, seen = ca.vertcat(*move(ca, state)), ca.vertcat(*sense(ca, at))
    F, H, seen = ca.jacobian(moved, state[:4]), *ca.substitute([ca.jacobian(seen, at), seen], [at], [moved])
    x, P = update(moved, state[4:].reshape((4, 4)), y - seen, F, H, ca.SX.eye, ca.inv)
    step = ca.Function("step", [state, y], [ca.cse(ca.vertcat(x, ca.vec(P)))])
    start, rows = np.r_[np.ones(4), np.eye(4).ravel()], ca.MX.sym("rows", 2, len(ys))
    options = {"jit": True, "jit_cleanup": False, "jit_options": {"flags": ["-O3", "-march=native"], "cleanup": False}}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        whole = ca.Function("whole", [rows], [step.fold(len(ys))(start, rows)[:4]], options)
    (buffer, evaluate), result = whole.buffer(), np.empty(4)
    buffer.set_arg(0, memoryview(ys))
    buffer.set_res(0, memoryview(result))
    return lambda: (buffer, evaluate(), result)[2]


def projections(system: Any, xp: Any, poses: Any, points: Any) -> Any:
    def project(pose: Any, point: Any) -> Any:
        angle = xp.sqrt(pose[:3] @ pose[:3])
        axis, cos = pose[:3] / angle, xp.cos(angle)
        moved = point * cos + xp.cross(axis, point) * xp.sin(angle) + axis * (axis @ point) * (1 - cos) + pose[3:]
        return moved[:2] / moved[2]

    return system.vmap(system.jacfwd(project))(poses, points)


def tall(system: Any, xp: Any, p: Any, t: Any) -> Any:
    return system.jacfwd(lambda p: p[0] * xp.exp(-p[1] * t) + p[2] * xp.sin(p[3] * t + p[4]))(p)


def likelihood_hessian(system: Any, xp: Any, p: Any, distances: Any, y: Any) -> Any:
    def loss(p: Any) -> Any:
        K = xp.exp(p[0] - distances * xp.exp(p[1])) + xp.exp(p[2]) * xp.eye(len(y))
        return y @ xp.linalg.solve(K, y) + xp.linalg.slogdet(K)[1]

    return system.hessian(loss)(p)


T = np.linspace(0, 4, 300)
CASES = {
    "Extended Kalman filter, 4 states, 2,000 steps": (extended_filter, 9 + dense(2000, 2)),
    "30,000 Jacobians of a camera projection, 2×6": (projections, rng.random((30_000, 6)), 3 + rng.random((30_000, 3))),
    "Jacobian of a curve, 5,000×5": (tall, np.ones(5), np.linspace(0, 4, 5000)),
    "Hessian of a Gaussian process, 300 points": (likelihood_hessian, np.zeros(3), abs(T - T[:, None]), dense(300)),
}


def peers(function: Callable[..., Any], arguments: list[np.ndarray]) -> dict[str, Callable[[], Any]]:
    runs = {}
    if importlib.util.find_spec("jax"):
        import jax  # noqa: PLC0415 - optional

        jax.config.update("jax_enable_x64", True)
        compiled, given = jax.jit(partial(function, jax, jax.numpy)), jax.device_put(arguments)
        runs["JAX"] = lambda: compiled(*given).block_until_ready()
    if function is extended_filter and importlib.util.find_spec("casadi"):
        runs["CasADi"] = casadi_filter(*arguments)
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print(f"{machine()}\n\n| Case | lingraph | JAX × | CasADi × |\n|---|---|---|---|")
    for name, (function, *arguments) in CASES.items():
        ours, theirs = partial(lg.jit(partial(function, lg, np)), *arguments), peers(function, arguments)
        for run in theirs.values():
            check(np.asarray(run()), ours())
        own, *others = best_of(rounds, ours, *theirs.values())
        ratios = {peer: f"{seconds / own:.2g}" for peer, seconds in zip(theirs, others, strict=True)}
        print(f"| {name} | {own * 1e3:.2g} ms | {ratios.get('JAX', '')} | {ratios.get('CasADi', '')} |", flush=True)
