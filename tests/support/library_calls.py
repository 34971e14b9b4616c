"""A call of each NumPy and SciPy function that is written in terms of others. Each takes one 4×6 array."""

import numpy as np
import scipy.fft
import scipy.linalg as sl
import scipy.special as sp
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import multivariate_normal, norm

METRICS = "euclidean", "sqeuclidean", "seuclidean", "cityblock", "chebyshev", "cosine", "correlation", "hamming"


def wide(a):
    """Rows that are too long to be sorted without NumPy."""
    return np.concatenate([a * k + k for k in (1, 2, -3, 5, 7, -11)], 1)


def changed(a, change):
    change(a := a.copy())
    return a


def definite(a):
    return a @ a.conj().T + 9 * np.eye(len(a))


def square(a):
    return a[:, : len(a)] + 9 * np.eye(len(a))[::-1]


def outer(v):
    """The same whichever sign or phase each column has."""
    return v @ (np.arange(1, v.shape[1] + 1) * v).conj().T


EDITING = [
    lambda a: (np.pad(a, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4))), np.pad(a, 1)),
    lambda a: [np.pad(a, (2, 7), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    lambda a: (np.pad(a, 1, "mean"), np.pad(a, (0, 2), "maximum")),
    lambda a: (np.repeat(a, 2), a.repeat(3, 0), np.repeat(a, [1, 0, 2, 1, 1, 3], 1)),
    lambda a: (np.tile(a, 2), np.tile(a, (2, 1, 2))),
    lambda a: (np.roll(a, 5), np.roll(a, (1, -2), (0, 1)), np.roll(a, (a != 0).sum(), 1)),
    lambda a: (np.split(a, 2), np.array_split(a, 4, 1), np.hsplit(a, [1, 1, 4]), np.vsplit(a, [3])),
    lambda a: (np.dsplit(a[None], 2), np.unstack(a, axis=1), np.dstack([a, a]), np.atleast_3d(a)),
    lambda a: (np.append(a, [1, 2]), np.append(a, a, 0), np.flipud(a), np.fliplr(a), np.rot90(a, 3)),
    lambda a: (np.delete(a, [0, -1], 1), np.delete(a, slice(1, 9, 2)), np.delete(a, (a[0] != 9).sum() - 3, 1)),
    lambda a: (np.insert(a, 1, 5, 1), np.insert(a, [0, 2], a[:2], 0), np.insert(a, 3, a[0])),
    lambda a: (np.meshgrid(a[0], a[:, 0]), np.meshgrid(a[0], [1, 2], indexing="ij", sparse=True)),
    lambda a: (np.broadcast_arrays(a, a[:1]), np.diagflat(a[:1]), np.linspace(a[0], a[1], 3)),
    lambda a: (sliding_window_view(a, 3, 1), sliding_window_view(a, (2, 2))),
    lambda a: (a[np.triu_indices_from(a)], a[np.tril_indices_from(a, 1)], a[np.diag_indices_from(a[:, :4])]),
    lambda a: (np.unravel_index(abs(a).argmax(), a.shape), a[np.ix_((a[0, :2] != 0) * 1, [1, 2])]),
    lambda a: changed(a.T, lambda b: b.flat.__setitem__(slice(None, None, 5), b.flat[3])),
]
ARITHMETIC = [
    lambda a: (np.round(a), a.round(1), np.around(a * 100, -1), np.angle(a), np.angle(a, True)),
    lambda a: (np.isclose(a, a[0]), np.isclose(a, a, equal_nan=True), np.allclose(a, a), np.array_equal(a, a)),
    lambda a: (np.nan_to_num(a, nan=3), np.select([a.real > 1, a.real < 0], [a, -a], 7), np.sinc(a)),
    lambda a: (np.heaviside(a, 0.5), np.divmod(a, 2), np.logaddexp2(a, 1), np.fix(a), np.nextafter(a, 9)),
    lambda a: (np.isposinf(a), np.isneginf(a), np.can_cast(a.dtype, float)),
    lambda a: (np.isreal(a), np.iscomplex(a), np.float_power(a, 2), np.count_nonzero(a, 0)),
    lambda a: (np.cross(a[:, :3], a[0, 3:]), np.linalg.cross(a[:3], a[1:], axis=0)),
    lambda a: (np.vecdot(a, a[0]), np.linalg.vecdot(a, a, axis=0), np.matvec(a, a[0]), np.vecmat(a[:, 0], a)),
    lambda a: (np.linalg.vector_norm(a), np.linalg.vector_norm(a, axis=1, ord=1, keepdims=True)),
    lambda a: (np.diff(a), np.diff(a, 2, 0, prepend=1, append=a), np.diff(a != 0), np.ediff1d(a)),
    lambda a: (np.gradient(a), np.gradient(a, 0.5, axis=1, edge_order=2)),
    lambda a: [np.gradient(a, np.arange(6) ** 2, axis=1, edge_order=k) for k in (1, 2)],
    lambda a: (np.trapezoid(a), np.trapezoid(a, a[:, 0], axis=0), np.trapezoid(a, a * a)),
    lambda a: (np.interp(a.real, [-1, 0.1, 0.6, 1.5], a[:, 0]), np.interp(a.real, [-0.5, 0.5], [1, 2], 7, 8)),
    lambda a: (np.trapezoid(a, dx=np.arange(3.0)[:, None], axis=0), np.ediff1d(a, 1, a[0])),
    lambda a: (np.maximum.reduce([a, -a, a * a]), np.var(a, 1, where=a != a[0, 0], correction=1)),
    lambda a: (np.linspace(0, a[0], 4, retstep=True, axis=-1), np.logspace(0, a[0, 0], 3)),
    lambda a: np.interp(a.real, [2.2, 0.3, 1.1], a[:3, 0], period=2.5),
    lambda a: [np.convolve(a[0], a[1, :n], mode) for mode in ("full", "same", "valid") for n in (3, 4)],
    lambda a: [np.correlate(a[0, :n], a[1, :4], mode) for mode in ("full", "same", "valid") for n in (2, 5)],
    lambda a: (np.convolve(a.ravel(), a.ravel()[:20]), np.polyval(a[0], a), np.polyval([1, 2], a)),
    lambda a: (np.vander(a[0], 3), np.vander(a[0, :3], increasing=True)),
    lambda a: (np.multiply.outer(a, a[0]), np.add.reduce(a), np.subtract.reduce(a, 1, keepdims=True)),
    lambda a: (np.logaddexp.reduce(a, None), np.maximum.accumulate(a, 1), np.fmax.reduce(a), np.hypot.reduce(a)),
    lambda a: (np.cumprod(a, 1), a[:2].cumprod(), np.add.accumulate(a), np.subtract.accumulate(a)),
    lambda a: (np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(a, axis=0)),
    lambda a: changed(a, lambda b: np.add.at(b, ([0, 0, 2], [1, 1, 3]), a[3, :3])),
    lambda a: changed(a, lambda b: (np.multiply.at(b.T, [1, 1], a[:, 0]), np.negative.at(b, [0, 0, 1]))),
    lambda a: changed(a, lambda b: (np.clip(b, -1, 1, out=b), np.add(b, 1, out=b, where=a > 0))),
    lambda a: (a.sum(1, where=a != a[0], initial=2), a.max(0, where=a != a[0], initial=-9), a.prod(initial=2)),
]
STATISTICS = [
    lambda a: (np.cov(a), np.cov(a, a * a, False, ddof=2), np.cov(a[0]), np.corrcoef(a), np.corrcoef(a[0], a[1])),
    lambda a: np.cov(a, fweights=[1, 2, 1, 3, 1, 1], aweights=abs(a[3]) + 1),
    lambda a: (np.average(a, returned=True), np.average(a, 1, abs(a[3]) + 1, True), np.average(a, weights=a * a + 1)),
    lambda a: [f(a, 0) for f in (np.nansum, np.nanprod, np.nancumsum, np.nancumprod, np.nanmean, np.nanvar, np.nanstd)],
    lambda a: [f(a.real, 1) for f in (np.nanmax, np.nanmin, np.nanargmax, np.nanargmin, np.ptp)],
    lambda a: (np.bincount((a.real > 0).sum(0), a[3].real, 6), np.bincount([0, 3, 3, 1], a[:, 5].real)),
    lambda a: np.bincount((a.real > 0).sum(0), minlength=5),
    lambda a: (np.histogram(a, 4, (-1, 1)), np.histogram(a, [-9, 0, 0.5, 9], density=True, weights=a * a)),
    lambda a: np.histogram(a[3], 3),
    lambda a: (np.sort(a), np.sort(a, None), np.argsort(a, 0, stable=True), changed(a, lambda b: b.sort(0))),
    lambda a: (np.sort(wide(a)), np.argsort(wide(a), kind="stable"), np.partition(a, 2)[:, 2]),
    lambda a: np.take_along_axis(a, np.argpartition(a, 2), 1)[:, 2],
    lambda a: [np.searchsorted(np.sort(a[0]), a, side) for side in ("left", "right")],
    lambda a: (np.digitize(a, [-1, 0, 1]), np.digitize(a, [1, 0], True), np.isin(a, a[0]), np.isin(a + 1, wide(a))),
    lambda a: (np.median(a), np.median(a[:3], 0, keepdims=True), np.median(wide(a), 1), np.nanmedian(a, 1)),
    lambda a: (np.quantile(a, 0.3), np.percentile(wide(a), [0, 45, 100], 1), np.nanquantile(a, [0.2, 0.9], 1)),
    lambda a: [np.quantile(a, [0.3, 0.5], 1, method=x) for x in ("lower", "higher", "nearest", "midpoint")],
    lambda a: (np.nanpercentile(a, 30, keepdims=True), np.quantile(a, 1 / (2 + abs(a[3, :2])), 0)),
]
TRANSFORMS = [
    lambda a: (np.fft.fft(a), np.fft.ifft(a, 9, 0, "ortho"), np.fft.fft(a, 3, norm="forward"), scipy.fft.fft2(a)),
    lambda a: (np.fft.rfft(a), np.fft.rfft(a, 5), np.fft.ihfft(a), np.fft.rfft2(a), np.fft.rfftn(a, (3, 7), (0, 1))),
    lambda a: (np.fft.irfft(a), np.fft.irfft(a, 7, 0), np.fft.hfft(a), np.fft.irfft2(a), np.fft.irfftn(a)),
    lambda a: (np.fft.fft2(a), np.fft.ifft2(a), np.fft.fftn(a), np.fft.ifftn(a, axes=[0])),
    lambda a: (np.fft.fftshift(a[:3]), np.fft.ifftshift(a[:3], 0)),
    lambda a: (np.fft.fftfreq(5, abs(a[3, 3]) + 1), np.fft.rfftfreq(5, abs(a[3, 3]) + 1)),
]
SOLVERS = [
    lambda a: (
        sl.solve(square(a), a),
        sl.inv(square(a)),
        sl.det(square(a)),
        sl.solve(square(a).real, a.real, transposed=True),
    ),
    lambda a: [sl.solve(definite(a) + np.triu(a[:, :4], 1), a[:, 0], True, assume_a=x) for x in ("sym", "her")],
    lambda a: [sl.solve(definite(a), a, assume_a=x) for x in ("pos", "diagonal", "tridiagonal", "upper triangular")],
    lambda a: (sl.cholesky(definite(a)), sl.cho_solve(sl.cho_factor(definite(a), True), a)),
    lambda a: (sl.lu_solve(sl.lu_factor(square(a)), a, 1), sl.solve_triangular(definite(a), a, lower=True)),
]
DECOMPOSITIONS = [
    lambda a: (sl.lu(a), sl.lu(a.T, permute_l=True), sl.lu(a.T, p_indices=True)),
    lambda a: (sl.qr(a), sl.qr(a.T, mode="economic"), sl.qr(a.T, mode="r")),
    lambda a: (sl.eigvalsh(definite(a), subset_by_index=[1, 2]), outer(sl.eigh(definite(a), lower=False)[1])),
    lambda a: [outer(sl.eigh(definite(a), definite(a[:, :2]), type=k)[1]) for k in (1, 2, 3)],
    lambda a: (sl.svdvals(a), outer(sl.svd(a, False)[0]), sl.lstsq(a.T, a[0] ** 2)),
    lambda a: (sl.pinv(a), sl.pinv(a, atol=1e-9, return_rank=True), sl.norm(a[0]), sl.norm(a, 1)),
    lambda a: (sl.polar(a), sl.polar(a, "left"), sl.orthogonal_procrustes(a.T, a.T**2)),
    lambda a: (sl.circulant(a[0]), sl.hankel(a[0]), sl.hankel(a[0], a[:, 0]), sl.khatri_rao(a, a[:2])),
    lambda a: (sl.block_diag(a, 3, a[0]), sl.toeplitz(a[0]), sl.toeplitz(a[0], a[:, 0])),
]
SPECIAL = [
    lambda a: [f(a) for f in (sp.erf, sp.erfc, sp.ndtr, sp.log_ndtr, sp.expit, sp.log_expit)],
    lambda a: [f(a + 0.25) for f in (sp.gamma, sp.gammaln, sp.digamma)],
    lambda a: (sp.logit(sp.expit(a)), sp.ndtri(sp.ndtr(a)), sp.xlogy(a, a * a + 1), sp.xlog1py(a, a * a)),
    lambda a: (sp.softmax(a, 1), sp.log_softmax(a), sp.logsumexp(a, 0, keepdims=True)),
    lambda a: [cdist(a[1:], a[2:] * 2 + 1, metric) for metric in METRICS],
    lambda a: (cdist(wide(a), wide(a) * 2), cdist(a, a + 1, "minkowski", p=3), pdist(a.T[:, 2:], "mahalanobis")),
    lambda a: (pdist(a, w=np.arange(6)), squareform(pdist(a)), squareform(squareform(a[3]))),
    lambda a: [getattr(norm, x)(a, a[3], 2) for x in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf")],
    lambda a: (norm(a[3], scale=a * a + 1).logpdf(1), norm(1, 2).ppf(sp.expit(a)), norm.isf(q=sp.expit(a))),
    lambda a: (multivariate_normal.logpdf(a.T, a[:, 0], definite(a)), multivariate_normal(cov=2).pdf(a[0])),
    lambda a: (norm.cdf([-np.inf, 0, np.inf], a[3, 0], a[3, 1] ** 2 + 1), sp.logsumexp([1, 2], b=[1, a[3, 0] ** 2])),
    lambda a: multivariate_normal.logpdf([1, 2], cov=(a[3, 0] ** 2 + 1) * np.eye(2), allow_singular=True),
    lambda a: multivariate_normal(a[:, 0], definite(a), allow_singular=True).logpdf(a[:, 1]),
]
GROUPS = {
    "editing": EDITING,
    "arithmetic": ARITHMETIC,
    "statistics": STATISTICS,
    "transforms": TRANSFORMS,
    "solvers": SOLVERS,
    "decompositions": DECOMPOSITIONS,
    "special": SPECIAL,
}
