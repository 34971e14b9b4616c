"""The matrix equations of `scipy.linalg`. As there, Riccati and discrete Lyapunov equations are solved in doubles."""

from __future__ import annotations

from typing import Any

import numpy as np

from lingraph.frontend.checks import demand
from lingraph.frontend.fitting import agree
from lingraph.frontend.numpy.linalg import inexact
from lingraph.frontend.scipy.solvers import finite
from lingraph.frontend.tracer import call, value_of
from lingraph.library_nodes import Riccati
from lingraph.library_nodes.sylvester import Sylvester

la = np.linalg


def _matrices(name: str, shapes: str, *arrays: Any) -> list[Any]:
    """The arrays as finite matrices. `shapes` has two letters for the rows and columns of each."""
    matrices: list[Any] = [np.atleast_2d(finite(x, True)) for x in arrays]
    sizes = dict[str, Any]()
    for letters, x in zip(shapes.split(), matrices, strict=False):
        if not agree(tuple(map(sizes.setdefault, letters, x.sizes[-2:])), x.sizes[-2:]):
            wanted = ", ".join("×".join(letters) for letters in shapes.split()[: len(arrays)])
            raise ValueError(f"{name} takes matrices of {wanted}, not {', '.join(str(x.shape) for x in matrices)}")
    return matrices


def _solved(node: Sylvester, a: Any, b: Any, c: Any) -> Any:
    matrices = _matrices(node.name, "mm nn mn", a, b, c)
    dtype = inexact(*matrices, *[0.0] * node.discrete)
    return call(node, *(value_of(x, dtype) for x in matrices))[0]


def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return _solved(Sylvester("solve_sylvester"), a, b, q)


def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return _solved(Sylvester("solve_continuous_lyapunov", adjoint_b=True), a, a, q)


def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    return _solved(Sylvester("solve_discrete_lyapunov", discrete=True, adjoint_b=True), a, a, q)


def _riccati(node: Riccati, a: Any, b: Any, q: Any, r: Any, e: Any, s: Any) -> Any:
    """With E, the equation for Eᴴ X E is the ordinary one of E⁻¹ A and E⁻¹ B."""
    s = np.zeros_like(np.atleast_2d(finite(b, False))) if s is None else s
    given = _matrices(node.name, "nn nm nn mm nm nn", a, b, q, r, s, *[e] * (e is not None))
    a, b, q, r, s, *e = (x.astype(inexact(*given, 0.0)) for x in given)
    for name, x in ("q", q), ("r", r):
        is_hermitian = la.matrix_norm(x - x.conj().mT, ord=1) <= 100 * np.finfo(float).eps * la.matrix_norm(x, ord=1)
        demand(is_hermitian, ValueError(f"Matrix {name} should be symmetric/hermitian."))
    if not node.discrete and r.sizes[-1] != 0:
        is_regular = la.svdvals(r)[..., -1] > np.finfo(float).eps * la.matrix_norm(r, ord=1)
        demand(is_regular, ValueError("Matrix r is numerically singular."))
    a, b = (la.solve(e[0], x) if e else x for x in (a, b))
    solution: Any = call(node, *map(value_of, (a, b, q, r, s)))[0]
    return la.solve(e[0].conj().mT, la.solve(e[0].conj().mT, solution).conj().mT) if e else solution


def solve_continuous_are(a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True) -> Any:
    return _riccati(Riccati("solve_continuous_are"), a, b, q, r, e, s)


def solve_discrete_are(a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True) -> Any:
    return _riccati(Riccati("solve_discrete_are", discrete=True), a, b, q, r, e, s)


FUNCTIONS = (
    solve_sylvester,
    solve_continuous_lyapunov,
    solve_discrete_lyapunov,
    solve_continuous_are,
    solve_discrete_are,
)
