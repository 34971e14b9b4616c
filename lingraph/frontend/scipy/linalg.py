"""SciPy's solvers, which NumPy can't dispatch. Outside a traced function they are SciPy's own.

`overwrite_a`, `overwrite_b` and `check_finite` are accepted. A traced call never overwrites, and lets NaN spread.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from lingraph.frontend import scope
from lingraph.frontend.numpy.linalg import inexact, solved, square
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes import Expm, Getrf, Getrs, Potrf, Potrs, Trsm
from lingraph.library_nodes.elementwise import literal_of, operands_of

__all__ = ["cho_factor", "cho_solve", "expm", "lu_factor", "lu_solve", "solve_triangular"]


def _or_scipy(traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(traced)
    def function(*args: Any, **kwargs: Any) -> Any:
        return (traced if scope.is_tracing() else getattr(scipy.linalg, traced.__name__))(*args, **kwargs)

    return function


def _transposition(trans: int | str) -> dict[str, bool]:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return {"trans": trans not in (0, "N"), "conjugate": trans in (2, "C")}


@_or_scipy
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Solves `a @ x = b` for a triangular `a`, as `scipy.linalg.solve_triangular` does.

    `lower` selects the triangle that is read, and `unit_diagonal` takes its diagonal for ones. `trans` is 0 or "N" for
    `a`, 1 or "T" for its transpose, and 2 or "C" for its adjoint. Tracing ignores `overwrite_b` and `check_finite`.
    """
    return solved(
        Trsm("solve_triangular", bool(lower), unit_diagonal=bool(unit_diagonal), **_transposition(trans)), a, b
    )


@_or_scipy
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, bool]:
    """The Cholesky factor of the positive definite `a`, and `lower`, as a pair for `cho_solve`.

    `lower` selects the triangle that is read and that holds the factor. Tracing ignores `overwrite_a` and
    `check_finite`.
    """
    return call(Potrf("cho_factor", bool(lower)), square(a))[0], lower


@_or_scipy
def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    """Solves `a @ x = b`, where `c_and_lower` is `cho_factor(a)`. Tracing ignores `overwrite_b` and `check_finite`."""
    factor, lower = c_and_lower
    if not isinstance(lower, bool | int | np.bool_):
        raise scope.refusal("`lower` must be known while tracing; pass only the factor as an argument")
    return solved(Potrs("cho_solve", bool(lower)), factor, b)


@_or_scipy
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    """The LU factors of `a` and its pivots, which count from 0, as a pair for `lu_solve`.

    A singular matrix is factorised too, and solving with it raises. Tracing ignores `overwrite_a` and `check_finite`.
    """
    lu, pivots, _ = call(Getrf("lu_factor", check=False), value_of(a, inexact(a)))
    return lu, pivots - 1


@_or_scipy
def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """Solves `a @ x = b`, where `lu_and_piv` is `lu_factor(a)`.

    `trans` is 0 for `a`, 1 for its transpose and 2 for its adjoint. Tracing ignores `overwrite_b` and `check_finite`.
    """
    lu, pivots = lu_and_piv
    # The rewrites know a factorisation by its pivots, so those of lu_factor are taken as Getrf gave them.
    counted, *less = operands_of(value_of(pivots), "subtract") or (None,)
    is_own = counted and isinstance(counted.operation, Getrf) and literal_of(less[0]) == 1
    from_one = counted if counted and is_own else value_of(as_tracer(pivots) + 1, np.dtype("int32"))
    return solved(Getrs("lu_solve", check=True, **_transposition(trans)), lu, b, from_one)


def as_matrices(a: Any) -> Tracer:
    """As SciPy's matrix functions have it, one number is a 1×1 matrix."""
    a = as_tracer(a)
    return a.reshape(1, 1) if a.ndim < 2 and a.layout.size == 1 else a  # type: ignore[no-any-return]


@_or_scipy
def expm(A: Any) -> Any:
    """The exponential of each square matrix in `A`."""
    return call(Expm("expm"), square(as_matrices(A)))[0]
