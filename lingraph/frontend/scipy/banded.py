"""The band solvers of `scipy.linalg`. Its bands have a diagonal in each row, so they are transposed for the nodes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lingraph.core.values import Value
from lingraph.frontend.fitting import agree
from lingraph.frontend.numpy.linalg import inexact
from lingraph.frontend.scipy.solvers import finite
from lingraph.frontend.tracer import Tracer, call, value_of
from lingraph.library_nodes.banded import DefiniteBandSolve, Gbtrf, Gbtrs, Pbtrf, transposed_band
from lingraph.library_nodes.terms.term import Term


def _band(ab: Any, dtype: np.dtype, lower: Any = False) -> Value:
    """The band, or for the `lower` half of one, the upper half of its adjoint."""
    if ab.ndim < 2:
        raise ValueError(f"a band must have two dimensions, but the shape is {ab.shape}")
    width, band = operator.index(ab.shape[-2]), Term(value_of(ab.mT, dtype))
    band = Term(value_of(ab[..., :width, :].mT, dtype)) if band.shape[-1] != width else band
    return (transposed_band(band, width - 1).conj() if lower else band).value


def _operands(ab: Any, b: Any, lower: Any, is_checked: bool) -> tuple[Value, Value]:
    ab, b = finite(ab, is_checked), finite(b, is_checked)
    band = _band(ab, dtype := inexact(ab, b), lower)
    if not b.ndim or not agree(b.sizes[-2:][:1], band.shape[-2:-1]):
        raise ValueError(f"shapes of ab and b are not compatible: {ab.shape} and {b.shape}")
    return band, value_of(b if b.ndim > 1 else b[:, None], dtype)


def _like(b: Any, x: Any) -> Any:
    return x if np.ndim(b) > 1 else x[..., 0]


def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (lower, upper), (band, columns) = map(operator.index, l_and_u), _operands(ab, b, False, check_finite)
    if min(lower, upper) < 0 or lower + upper + 1 != band.shape[-1]:
        raise ValueError(
            f"invalid values for the number of lower and upper diagonals: l+u+1 ({lower + upper + 1}) does not equal "
            f"ab.shape[0] ({band.shape[-1]})"
        )
    lu, pivots, _ = Gbtrf("gbtrf", lower, check=False)(band)
    return _like(b, call(Gbtrs("solve_banded", lower), lu, columns, pivots)[0])


def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: Any = False,
    check_finite: bool = True,
) -> Any:
    return _like(b, call(DefiniteBandSolve("solveh_banded"), *_operands(ab, b, lower, check_finite))[0])


def cholesky_banded(ab: Any, overwrite_ab: bool = False, lower: Any = False, check_finite: bool = True) -> Any:
    ab = finite(ab, check_finite)
    factor: Any = call(Pbtrf("cholesky_banded"), _band(ab, inexact(ab), lower))[0]
    if not lower:
        return factor.mT
    # The corner that lies outside the matrix stays as it was.
    is_inside = np.arange(ab.shape[-2])[:, None] + np.cumsum(np.ones_like(ab[..., :1, :], int), -1) <= ab.shape[-1]
    return np.where(is_inside, Tracer.of(transposed_band(Term(factor.value), 0).H.value), ab)


def cho_solve_banded(cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, columns = _operands(cb_and_lower[0], b, cb_and_lower[1], check_finite)
    lu, pivots, _ = Gbtrf("gbtrf", check=False)(factor)
    half: Any = call(Gbtrs("cho_solve_banded").replace(trans=True), lu, Term(columns).conj().value, pivots)[0]
    return _like(b, call(Gbtrs("cho_solve_banded"), lu, half.conj().value, pivots)[0])


FUNCTIONS = solve_banded, solveh_banded, cholesky_banded, cho_solve_banded
