"""`lingraph.check_grad`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lingraph.core.errors import GradientError
from lingraph.frontend.gradients import vjp
from lingraph.frontend.jacobians import jvp
from lingraph.frontend.jit import jit
from lingraph.frontend.python.runtime import call
from lingraph.frontend.trees import flatten, tree_map


def check_grad(
    fun: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] = 0,
    rtol: float = 1e-5,
    seed: int = 0,
    hermitian: bool = False,
) -> float:
    """Compares both modes' derivatives of `fun` at `args` with central differences, in double precision.

    It tries each array of the arguments at `argnums` on its own, along random directions that are drawn from `seed`. It
    gives the largest relative difference, or raises AssertionError if that exceeds `rtol` and the differences' own
    error. `fun` may return any arrays. With `hermitian`, the arguments that are Hermitian stay so, as a Cholesky
    factorisation needs.
    """
    rng, args = np.random.default_rng(seed), tree_map(_in_double, args)
    positions = [range(len(args))[i] for i in (argnums if isinstance(argnums, Sequence) else [argnums])]
    leaves, tree = flatten([args[i] for i in positions])
    owners = [i for i in positions for _ in flatten(args[i])[0]]

    def outputs(*leaves: Any) -> list[Any]:
        given = dict(zip(positions, tree.build(leaves), strict=True))
        return flatten(call(fun, *(given.get(i, arg) for i, arg in enumerate(args))))[0]

    forward = jit(outputs)
    weights = [_random(rng, y) for y in forward(*leaves)]
    gradients = jit(lambda leaves, weights: vjp(outputs, *leaves)[1](weights))(leaves, weights)
    pushed = jit(lambda leaves, tangents: jvp(outputs, leaves, tangents)[1])

    def slopes(number: int, direction: np.ndarray) -> Iterator[tuple[str, float]]:
        """Along a direction, in each mode. A rule of the user's may have only the reverse one."""
        yield "the gradient", np.vdot(gradients[number], direction).real
        tangents = [direction if i == number else np.zeros_like(x) for i, x in enumerate(leaves)]
        with contextlib.suppress(GradientError):
            yield (
                "forward mode",
                sum(np.vdot(w, y).real for w, y in zip(weights, pushed(leaves, tangents), strict=True)),
            )

    def central(number: int, direction: np.ndarray, step: float) -> tuple[float, float]:
        """The central difference along a direction, and its rounding error."""
        moved = (leaves[number] + h * direction for h in (step, -step))
        ahead, behind = (forward(*leaves[:number], x, *leaves[number + 1 :]) for x in moved)
        pairs = [(w, a, b) for w, a, b in zip(weights, ahead, behind, strict=True) if a.dtype.kind in "fc"]
        noise = sum(np.finfo(a.dtype).eps * np.abs(w * a).sum() for w, a, _ in pairs)
        return sum(np.vdot(w, a - b).real for w, a, b in pairs) / (2 * step), noise / step

    def measured(number: int, direction: np.ndarray, step: float) -> tuple[float, float]:
        """The error bound of a central difference, from curvature and rounding, and that difference."""
        (coarse, _), (fine, noise) = central(number, direction, 2 * step), central(number, direction, step)
        return float(np.nan_to_num(abs(coarse - fine) + 10 * noise, nan=np.inf, posinf=np.inf)), fine

    worst = 0.0
    for number, (x, gradient) in enumerate(zip(leaves, gradients, strict=True)):
        steps = {h * size for h in (1e-4, 1e-6) for size in (1, np.abs(x).mean() if np.any(x) else 1)}
        for _ in range(3):
            direction = _random(rng, x)
            direction = direction + direction.conj().mT if hermitian and _is_hermitian(x) else direction
            scale, (doubt, found) = (
                np.abs(gradient * direction).sum(),
                min(measured(number, direction, h) for h in steps),
            )
            for mode, claimed in slopes(number, direction):
                if not abs(found - claimed) <= rtol * scale + doubt < np.inf:
                    hint = "; if it is read as symmetric, pass hermitian=True" * (not hermitian and _is_hermitian(x))
                    raise AssertionError(
                        f"along a random direction in argument {owners[number]}, {mode} gives the slope "
                        f"{claimed:.8g}, but central differences give {found:.8g}{hint}"
                    )
                worst = max(worst, abs(found - claimed) / (scale + doubt / rtol) if found != claimed else 0.0)
    return float(worst)


def _is_hermitian(x: Any) -> bool:
    return np.ndim(x) > 1 and x.shape[-1] == x.shape[-2] and np.allclose(x, x.conj().mT, atol=0)


def _in_double(leaf: Any) -> Any:
    is_inexact = hasattr(leaf, "dtype") and leaf.dtype.kind in "fc"
    return np.asarray(leaf, np.result_type(leaf.dtype, float)) if is_inexact else leaf


def _random(rng: np.random.Generator, like: Any) -> np.ndarray:
    real, imaginary = rng.standard_normal((2, *np.shape(like)))
    return np.asarray(real + 1j * imaginary if np.iscomplexobj(like) else real)
