"""The decompositions and special matrices of `scipy.linalg`, with its defaults and conventions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.decompositions import lstsq as least_squares
from lingraph.frontend.numpy.linalg import inexact, square
from lingraph.frontend.scipy import linalg as own
from lingraph.frontend.scipy.solvers import finite
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes import Cholesky, Getrf, Getrs

la = np.linalg


def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> Any:
    a = finite(a, check_finite)
    (*batch, m, n), dtype = a.shape, inexact(a)
    packed, pivots, _ = call(Getrf("lu", check=False), value_of(a, dtype))
    L, U = (
        np.tril(packed[..., : min(m, n)], -1) + np.eye(m, min(m, n), dtype=dtype),
        np.triu(packed[..., : min(m, n), :]),
    )
    # To solve with the identity and these pivots only swaps rows.
    swaps = np.concatenate(
        [pivots, np.broadcast_to(np.arange(min(m, n), m, dtype=np.int32) + 1, (*batch, m - min(m, n)))], -1
    )
    eye, positions = (
        shapes.broadcast_to(np.eye(m), (*batch, m, m)),
        shapes.broadcast_to(np.arange(m)[:, None] * 1.0, (*batch, m, 1)),
    )
    P = call(Getrs("lu"), *map(value_of, (eye, positions, swaps)))[0].mT == np.arange(m)[:, None]
    if permute_l:
        return np.take_along_axis(L, P.argmax(-1)[..., None], -2), U
    return P.argmax(-1).astype(np.int32) if p_indices else P.astype(np.finfo(dtype).dtype), L, U


def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting:
        raise refusal("scipy.linalg.qr can't be traced with pivoting; use svd to find a rank")
    if mode not in ("full", "qr", "r", "economic", "raw"):
        raise ValueError("Mode argument should be one of ['full', 'r','economic', 'raw']")
    a = finite(a, check_finite)
    if mode == "raw":
        packed, tau = la.qr(a, "raw")
        return (packed.mT, tau), np.triu(packed.mT[..., : min(a.shape[-2:]), :])
    if mode == "r":
        return (np.pad(la.qr(a, "r"), [(0, 0)] * (a.ndim - 2) + [(0, max(a.shape[-2] - a.shape[-1], 0)), (0, 0)]),)
    return tuple(la.qr(a, "reduced" if mode == "economic" else "complete"))


def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,  # noqa: A002
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    """With B = L Lᴴ, the generalised problem is the ordinary one of L⁻¹ A L⁻ᴴ, or for types 2 and 3 of Lᴴ A L."""
    a = finite(a, check_finite)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or type not in (1, 2, 3):
        raise ValueError('expected a square "a" matrix, and a type of 1, 2 or 3')
    if b is None:
        values, vectors = la.eigh(a, "L" if lower else "U")
    else:
        a, b = (x if lower else x.conj().mT for x in (a, finite(b, check_finite)))
        A: Any = np.tril(a) + np.tril(a, -1).conj().mT
        L: Any = call(Cholesky("eigh's b", True), square(b))[0]
        if type == 1:
            A = own.solve_triangular(L, own.solve_triangular(L, A, lower=True).conj().mT, lower=True)
        values, vectors = la.eigh(A if type == 1 else L.conj().mT @ A @ L)
        vectors = L @ vectors if type == 3 else own.solve_triangular(L, vectors, "C", lower=True)
    first, last = (0, a.shape[-1] - 1) if subset_by_index is None else map(int, subset_by_index)
    if a.size and not 0 <= first <= last < a.shape[-1]:
        raise ValueError(f"Requested eigenvalue indices are not valid. Valid range is [0, {a.shape[-1] - 1}]")
    values, vectors = values[..., first : last + 1], vectors[..., first : last + 1]
    return values if eigvals_only else (values, vectors)


def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    result = la.svd(finite(a, check_finite), full_matrices, compute_uv)  # type: ignore[call-overload]
    return tuple(result) if compute_uv else result


def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return la.svdvals(finite(a, check_finite))


def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    a, b = finite(a, check_finite), finite(b, check_finite)
    if a.ndim > 2:
        raise refusal("scipy.linalg.lstsq can't be traced for a batch; call it in a loop, or through lg.vmap")
    x, residues, rank, s = least_squares(a, b, np.finfo(inexact(a, b)).eps if cond is None else cond)
    return (
        x,
        residues[0] if b.ndim == 1 and residues.size else residues,
        Tracer.of(value_of(rank, np.dtype(int)), weak=True),
        s,
    )


def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    a = finite(a, check_finite)
    share = max(a.shape[-2:]) * np.finfo(inexact(a)).eps if rtol is None else rtol
    if atol is not None and a.size:
        share = share + atol / np.maximum(la.svdvals(a)[..., 0], np.finfo(inexact(a)).tiny)
    inverse = la.pinv(a, share)
    return (inverse, la.matrix_rank(a, rtol=share)) if return_rank else inverse


def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:  # noqa: A002
    a = finite(a, check_finite)
    if a.ndim != 1 or ord not in (None, 2) or axis is not None or keepdims or not a.size:
        return la.norm(a, ord, axis, keepdims)
    # SciPy's norm of a vector doesn't overflow. A power of 2 scales it exactly.
    scale = np.exp2(np.floor(np.log2(np.clip(abs(a).max(), np.finfo(inexact(a)).tiny, np.finfo(inexact(a)).max / 4))))
    return la.norm(a / scale) * scale


def block_diag(*arrs: Any) -> Any:
    blocks = [shapes.atleast_2d(as_tracer(a)) for a in arrs]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    ends = np.cumsum([(0, 0), *(x.shape[-2:] for x in blocks)], 0).tolist()
    whole = np.zeros_like(blocks[0], np.result_type(*(x.dtype for x in blocks)), shape=(*batch, *ends[-1]))
    for block, (top, left), (bottom, right) in zip(blocks, ends, ends[1:], strict=False):
        whole[..., top:bottom, left:right] = block
    return whole


def toeplitz(c: Any, r: Any = None) -> Any:
    column = shapes.atleast_1d(as_tracer(c))
    row = column.conj() if r is None else shapes.atleast_1d(as_tracer(r))
    if not column.size or not row.size:
        return np.zeros_like(column, shape=(column.shape[-1], row.shape[-1]))
    diagonals = np.concatenate([column[..., ::-1], row[..., 1:]], -1)
    return np.copy(sliding_window_view(diagonals, row.shape[-1], -1)[..., ::-1, :])


def circulant(c: Any) -> Any:
    column = shapes.atleast_1d(as_tracer(c))
    return toeplitz(column, np.roll(column[..., ::-1], 1, -1))


def hankel(c: Any, r: Any = None) -> Any:
    column = shapes.ravel(c)
    row: Any = np.zeros_like(column) if r is None else shapes.ravel(r)
    return np.copy(sliding_window_view(np.concatenate([column, row[1:]]), len(row)))


def khatri_rao(a: Any, b: Any) -> Any:
    return (as_tracer(a)[:, None] * as_tracer(b)).reshape(-1, np.shape(a)[1])


FUNCTIONS = lu, qr, eigh, eigvalsh, svd, svdvals, lstsq, pinv, norm, block_diag, toeplitz, circulant, hankel, khatri_rao
