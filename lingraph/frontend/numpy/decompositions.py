"""The functions of `numpy.linalg` that rest on QR, eigenvalues or singular values."""

from typing import Any, NamedTuple

import numpy as np
import sympy

from lingraph.core.sizes import is_fixed
from lingraph.core.values import Value
from lingraph.frontend import sizes
from lingraph.frontend.checks import demand
from lingraph.frontend.dispatch import traces
from lingraph.frontend.fitting import agree, fitted, resized
from lingraph.frontend.numpy.linalg import inexact, square
from lingraph.frontend.scope import user_line
from lingraph.frontend.tracer import Tracer, as_tracer, call, counted, value_of
from lingraph.library_nodes import Eig, Eigh, Getrf, Getri, Qr, Svd
from lingraph.library_nodes.elementwise import evaluate
from lingraph.library_nodes.pseudoinverse import Lstsq, Pinv
from lingraph.library_nodes.qr import Geqrf

la = np.linalg


class QRResult(NamedTuple):
    Q: Any
    R: Any


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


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


@traces(la.eig)
def eig(a: Any) -> EigResult:
    """The results are always complex, where NumPy's are real if all the eigenvalues are."""
    matrices = square(a)
    demand(np.isfinite(a), la.LinAlgError("Array must not contain infs or NaNs"))
    return EigResult(*call(Eig("eig"), matrices)[:2])


@traces(la.eigvals)
def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues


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
    complete = bool(full_matrices and compute_uv) and sizes.equal(*matrices.shape[-2:]) is not True
    s, u, vh, _ = call(Svd("svd", complete), matrices)
    return SVDResult(u, s, vh) if compute_uv else s


@traces(la.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


def _in_double(a: Any) -> Any:
    """`a` in double precision. As in NumPy, ranks are decided there, where rounding is far below a single's cutoff."""
    return np.astype(a, np.result_type(a.dtype, float))


def _cutoff(share: Any, like: Any) -> Value:
    matrices: Any = as_tracer(share)
    return value_of(np.expand_dims(matrices, (-2, -1)), like.dtype)


def _longer_side(a: Any) -> Any:
    return counted(sizes.greatest(*a.sizes[-2:]))


@traces(la.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    if rcond is not None and rtol is not ...:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    given: Any = Tracer.of(_matrices(a, hermitian and bool(np.size(a))))
    if sizes.equal(given.layout.size, 0):
        return np.zeros_like(given).mT
    rounding = _longer_side(given) * np.finfo(given.dtype).eps
    share = rcond if rcond is not None else 1e-15 if rtol is ... else rounding if rtol is None else rtol
    precise = _in_double(given)
    inverse: Any = call(Pinv("pinv"), precise.value, _cutoff(share, precise))[0]
    return inverse.astype(given.dtype)


@traces(la.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """As NumPy's, but a tall matrix without full rank gets NaN residuals and not empty ones, since shapes are fixed."""
    a, b = as_tracer(a), as_tracer(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or not agree(a.sizes[:1], b.sizes[:1]):
        raise la.LinAlgError(
            f"lstsq takes a matrix, and a vector or matrix with as many rows, not {a.shape} and {b.shape}"
        )
    (m, n), dtype, eps = a.sizes, inexact(a, b), np.finfo(float).eps
    a, columns = (_in_double(x.astype(dtype)) for x in (a, b[:, None] if b.ndim == 1 else b))
    share = _longer_side(a) * eps if rcond is None else np.where((rcond > 0) & (rcond < 1), rcond, eps / 2)
    empty = np.zeros_like(a, shape=(n, columns.shape[1])), np.zeros_like(a.real, shape=0)
    operands = [a.value, fitted(columns.value, (m, columns.sizes[1]))]
    if not is_fixed(m) and sizes.decide(m - n - columns.sizes[1]) is not False:
        # Rows of zeros change nothing, and with enough of them the matrix is surely tall.
        rows = sympy.Max(m, n + columns.sizes[1])
        operands = [resized(x, (rows, x.shape[1]), zeros=True) for x in operands]
    solution: Any = empty if sizes.equal(m * n, 0) else call(Lstsq("lstsq"), *operands, _cutoff(share, a))
    x, s = solution[0], solution[1][: counted(sizes.least(m, n))]
    rank, squares = np.sum(s > share * solution[1][:1], dtype=np.int32), np.sum(abs(columns - a @ x) ** 2, 0)
    is_tall, real = sizes.decide(m - n - 1), np.finfo(dtype).dtype
    residuals = (
        squares[:0] if is_tall is False else np.where((rank == counted(n)) & (counted(m) > counted(n)), squares, np.nan)
    )
    return (x[:, 0] if b.ndim == 1 else x).astype(dtype), residuals.astype(real), rank, s.astype(real)


@traces(la.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if np.ndim(A) < 2:
        return np.any(A != 0).astype(int)
    s: Any = svd(_in_double(A), compute_uv=False, hermitian=hermitian)
    problem = f"matrix_rank at {user_line()}: the matrix holds NaN or infinity"
    s = Tracer.of(evaluate("promise", s.dtype, s.value, (~np.isnan(s)).value, origin=problem))
    if tol is None:
        share = _longer_side(A) * np.finfo(inexact(A)).eps if rtol is None else np.expand_dims(rtol, -1)
        return np.sum(s > s[..., :1] * share, -1)
    return np.sum(s > np.expand_dims(tol, -1), -1)


@traces(la.cond)
def cond(x: Any, p: Any = None) -> Any:
    """The condition number, which is infinite for a singular matrix."""
    if any(sizes.equal(side, 0) for side in x.sizes[-2:]):
        raise la.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        lu, pivots, status = call(Getrf("cond", check=False), square(x))
        inverse = call(Getri("cond", check=False), lu.value, pivots.value)[0]
        ratio = np.where(np.not_equal(status, 0), np.nan, la.norm(x, p, (-2, -1)) * la.norm(inverse, p, (-2, -1)))
    return np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)
