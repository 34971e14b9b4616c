"""The solvers of `scipy.linalg`, with its defaults. `check_finite` raises as there, and nothing is overwritten."""

from __future__ import annotations

from typing import Any

import numpy as np

from lingraph.frontend import scope
from lingraph.frontend.fitting import agree
from lingraph.frontend.numpy.linalg import inexact, solved, square
from lingraph.frontend.scipy import linalg as own
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes import Cholesky, Potrf, Trsm
from lingraph.library_nodes.elementwise import evaluate

ALIASES = {"gen": "general", "sym": "symmetric", "her": "hermitian", "pos": "positive definite", None: "general"}
#: The diagonals that each other kind of matrix is read from, as offsets from the main one.
BANDS = {"diagonal": (0, 0), "tridiagonal": (-1, 1), "upper triangular": (0, None), "lower triangular": (None, 0)}


def finite(a: Any, is_checked: bool) -> Any:
    """`a` as a traced array. If it `is_checked`, the call raises unless all of it is finite."""
    a = as_tracer(a)
    if is_checked and a.dtype.kind in "fc":
        holds = value_of(np.isfinite(a).all())
        origin = f"{scope.user_line()}: array must not contain infs or NaNs"
        scope.current().checks.append(evaluate("promise", holds.dtype, holds, holds, origin=origin))
    return a


def _matrix(a: Any, is_checked: bool) -> Any:
    a = np.atleast_2d(finite(a, is_checked))
    if not agree(a.sizes[-1:], a.sizes[-2:-1]):
        raise ValueError(f"expected a square matrix, but the shape is {a.shape}")
    return a


def _as_assumed(a: Any, kind: str, lower: bool) -> Any:
    """The matrix that is meant by the part of `a` which SciPy reads."""
    if kind in ("symmetric", "hermitian"):
        part = np.tril(a, -1) if lower else np.triu(a, 1)
        diagonal = np.tril(np.triu(a.real if kind == "hermitian" else a))
        return part + (part.conj() if kind == "hermitian" else part).mT + diagonal
    if kind in BANDS:
        low, high = BANDS[kind]
        a = a if low is None else np.triu(a, low)
        return a if high is None else np.tril(a, high)
    if kind not in ("general", "banded"):
        raise ValueError(f"{kind} is not a recognized matrix structure")
    return a


def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b, kind = _matrix(a, check_finite), np.atleast_1d(finite(b, check_finite)), ALIASES.get(assume_a, assume_a)
    if transposed and inexact(a, b).kind == "c":
        raise NotImplementedError("as in SciPy, transposed=True needs real operands; pass a.T instead")
    if kind == "positive definite":
        return own.cho_solve(own.cho_factor(a.astype(inexact(a, b)), lower), b)
    if kind in ("upper triangular", "lower triangular"):
        return solved(Trsm("solve", kind == "lower triangular", trans=bool(transposed)), a, b)
    a = _as_assumed(a, str(kind), lower)
    return np.linalg.solve(a.mT if transposed else a, b)


def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    a = _matrix(a, check_finite)
    if assume_a is None:
        return np.linalg.inv(a)
    return solve(a, np.eye(a.shape[-1], dtype=inexact(a)), lower, check_finite=False, assume_a=assume_a)


def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """As in SciPy, the result has double precision."""
    result = np.linalg.det(_matrix(a, check_finite))
    return result.astype(np.result_type(result.dtype, float))


def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Tracer:
    return call(Cholesky("cholesky", bool(lower)), square(_matrix(a, check_finite)))[0]


def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return own.cho_factor(_matrix(a, check_finite), lower)


def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    if isinstance(lower, Tracer):
        lower.blame()
    return own.cho_solve((_factor(factor, check_finite), lower), finite(b, check_finite))


def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return own.lu_factor(finite(a, check_finite))


def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    return own.lu_solve(lu_and_piv, finite(b, check_finite), trans)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    return own.solve_triangular(_factor(a, check_finite), finite(b, check_finite), trans, lower, unit_diagonal)


def _factor(a: Any, is_checked: bool) -> Any:
    """A Cholesky factor that was just computed is finite, and to check it would take a pass over it."""
    return _matrix(a, is_checked and not isinstance(value_of(a).operation, Cholesky | Potrf))


FUNCTIONS = solve, inv, det, cholesky, cho_factor, cho_solve, lu_factor, lu_solve, solve_triangular
