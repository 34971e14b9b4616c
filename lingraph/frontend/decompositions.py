"""The functions of `numpy.linalg` that rest on QR, eigenvalues or singular values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lingraph.core.values import Value
from lingraph.frontend.numpy_linalg import inexact, square
from lingraph.frontend.tracer import Tracer, as_tracer, call, traces, value_of
from lingraph.library_nodes import Eigh, Getrf, Getri, Qr, Svd
from lingraph.library_nodes.pseudoinverse import Lstsq, Pinv
from lingraph.library_nodes.qr import Geqrf

la = np.linalg


class QRResult(NamedTuple):
    Q: Any
    R: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _matrices(a: Any, hermitian: bool = False) -> Value:
    a = as_tracer(a)
    if a.ndim < 2:
        raise la.LinAlgError(f"{a.ndim}-dimensional array given. Array must be at least two-dimensional")
    if hermitian:  # of which NumPy reads the lower triangle
        whole: Any = Tracer.of(square(a))
        below = np.tril(whole, -1)
        a = below + below.conj().mT + np.triu(np.tril(whole.real))
    return value_of(a, inexact(a))


@traces(la.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise ValueError(f"Unrecognized mode {mode!r}")
    if mode == "raw":
        packed, tau = call(Geqrf("qr"), _matrices(a))
        return np.matrix_transpose(packed), tau
    result = QRResult(*call(Qr("qr", mode == "complete"), _matrices(a)))
    return result.R if mode == "r" else result


@traces(la.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(*call(Eigh("eigh", UPLO.upper() == "L"), square(a))[:2])


@traces(la.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


@traces(la.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    matrices = _matrices(a, hermitian)
    complete = bool(full_matrices and compute_uv) and matrices.shape[-1] != matrices.shape[-2]
    s, u, vh, _ = call(Svd("svd", complete), matrices)
    return SVDResult(u, s, vh) if compute_uv else s


@traces(la.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _cutoff(share: Any, like: Value) -> Value:
    """NumPy's default is the rounding of the longer side."""
    share = max(like.shape[-2:]) * np.finfo(like.dtype).eps if share is None else share
    return value_of(np.expand_dims(as_tracer(share), (-2, -1)), like.dtype)


@traces(la.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    matrices = _matrices(a, hermitian)
    if not matrices.type.size:
        return np.zeros_like(Tracer.of(matrices)).mT
    share = rcond if rcond is not None else 1e-15 if rtol is ... else rtol
    # NumPy decomposes single precision in double, so its default lies far below the rounding here.
    share = None if rcond is None and rtol is ... and np.finfo(matrices.dtype).bits < 64 else share
    return call(Pinv("pinv"), matrices, _cutoff(share, matrices))[0]


@traces(la.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """NumPy gives no residuals for a tall matrix without full rank. Their shape is fixed here, so they are NaN."""
    a, b = as_tracer(a), as_tracer(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise la.LinAlgError(
            f"lstsq takes a matrix, and a vector or matrix with as many rows, not {a.shape} and {b.shape}"
        )
    (m, n), dtype = a.shape, inexact(a, b)
    a, columns = a.astype(dtype), (b[:, None] if b.ndim == 1 else b).astype(dtype)
    rcond = rcond if rcond is None else np.where(rcond < 0, np.finfo(dtype).eps / 2, rcond)
    cutoff = _cutoff(rcond, a.value)
    empty = np.zeros_like(a, shape=(n, columns.shape[1])), np.zeros_like(a.real, shape=0)
    solution: Any = call(Lstsq("lstsq"), a.value, columns.value, cutoff) if a.size else empty
    x, s = solution
    rank = np.sum(s > np.real(Tracer.of(cutoff))[0] * s[:1], dtype=np.int32)
    squares = np.sum(abs(columns - a @ x) ** 2, 0)
    return x[:, 0] if b.ndim == 1 else x, np.where(rank == n, squares, np.nan) if m > n else squares[:0], rank, s


@traces(la.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if np.ndim(A) < 2:
        return np.any(A != 0).astype(int)
    s = svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        share = max(A.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else np.expand_dims(rtol, -1)
        return np.sum(s > s[..., :1] * share, -1)
    return np.sum(s > np.expand_dims(tol, -1), -1)


@traces(la.cond)
def cond(x: Any, p: Any = None) -> Any:
    """Infinite for a singular matrix."""
    if not as_tracer(x).size and 0 in x.shape[-2:]:
        raise la.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        lu, pivots, status = call(Getrf("cond", check=False), square(x))
        inverse = call(Getri("cond", check=False), lu.value, pivots.value)[0]
        ratio = np.where(np.not_equal(status, 0), np.nan, la.norm(x, p, (-2, -1)) * la.norm(inverse, p, (-2, -1)))
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)
