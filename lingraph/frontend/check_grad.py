"""`lingraph.check_grad`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lingraph.frontend.gradients import vjp
from lingraph.frontend.jit import jit
from lingraph.frontend.trees import flatten, tree_map


def check_grad(
    fun: Callable[..., Any], *args: Any, argnums: int | Sequence[int] = 0, rtol: float = 1e-5, seed: int = 0
) -> float:
    """Compares the gradient of `fun` at `args` with central differences, in double precision.

    It tries each array on its own, along random directions. It gives the largest relative difference, or raises
    AssertionError if that exceeds `rtol`. `fun` may return any arrays.
    """
    rng, args = np.random.default_rng(seed), tree_map(_in_double, args)
    positions = [range(len(args))[i] for i in (argnums if isinstance(argnums, Sequence) else [argnums])]
    leaves, tree = flatten([args[i] for i in positions])
    owners = [i for i in positions for _ in flatten(args[i])[0]]

    def outputs(*leaves: Any) -> list[Any]:
        given = dict(zip(positions, tree.build(leaves), strict=True))
        return flatten(fun(*(given.get(i, arg) for i, arg in enumerate(args))))[0]

    forward = jit(outputs)
    weights = [_random(rng, y) for y in forward(*leaves)]
    gradients = jit(lambda leaves, weights: vjp(outputs, *leaves)[1](weights))(leaves, weights)

    def slope(number: int, step: np.ndarray) -> float:
        ahead, behind = (forward(*leaves[:number], leaves[number] + s, *leaves[number + 1 :]) for s in (step, -step))
        pairs = zip(weights, ahead, behind, strict=True)
        return float(sum(np.vdot(w, (a - b) / 2).real for w, a, b in pairs if a.dtype.kind in "fc"))

    worst = 0.0
    for number, (x, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        for _ in range(3):
            direction = _random(rng, x) * (np.abs(x).mean() if np.any(x) else 1)
            claimed, scale = np.vdot(gradient, direction).real, np.abs(gradient * direction).sum()
            # Rounding spoils a small step, and curvature a large one.
            measured = min(
                (slope(number, h * direction) / h for h in (1e-4, 1e-6, 1e-8)), key=lambda s: abs(s - claimed)
            )
            error = 0.0 if measured == claimed else abs(measured - claimed) / max(scale, abs(measured))
            if not error <= rtol:
                raise AssertionError(
                    f"along a random direction in argument {owners[number]}, "
                    f"the gradient gives the slope {claimed:.8g}, but central differences give {measured:.8g}"
                )
            worst = max(worst, float(error))
    return worst


def _in_double(leaf: Any) -> Any:
    is_inexact = hasattr(leaf, "dtype") and leaf.dtype.kind in "fc"
    return np.asarray(leaf, np.result_type(leaf.dtype, float)) if is_inexact else leaf


def _random(rng: np.random.Generator, like: Any) -> np.ndarray:
    real, imaginary = rng.standard_normal((2, *np.shape(like)))
    return np.asarray(real + 1j * imaginary if np.iscomplexobj(like) else real)
