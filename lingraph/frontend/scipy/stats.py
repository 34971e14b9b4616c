"""`scipy.stats.norm` and `multivariate_normal`, frozen or not."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import scipy

from lingraph.frontend.callbacks import callback
from lingraph.frontend.checks import demand
from lingraph.frontend.numpy.ufuncs import stop_gradient
from lingraph.frontend.scipy.linalg import solve_triangular
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import as_tracer

LOG_TAU = math.log(2 * math.pi)


def _double(x: Any) -> Any:
    if (x := as_tracer(x)).dtype.kind == "c":
        raise refusal("a normal distribution can't be traced for complex numbers")
    return x.astype(float)


class Distribution:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal(f"the {name} of this distribution can't be traced; call it through lg.callback")


class Normal(Distribution):
    """A frozen normal distribution. As in SciPy, a scale that isn't positive gives NaN."""

    def __init__(self, loc: Any = 0, scale: Any = 1) -> None:
        self._loc, self._scale = _double(loc), np.where(_double(scale) > 0, _double(scale), np.nan)

    def _standard(self, x: Any) -> Any:
        """An infinite point stays out of the arithmetic, where it would make the gradient NaN."""
        is_far = np.isinf(x := _double(x)) & np.isfinite(self._loc) & np.isfinite(self._scale)
        return np.where(is_far, x, (np.where(is_far, 0, x) - self._loc) / self._scale)

    def pdf(self, x: Any) -> Any:
        return np.exp(-0.5 * self._standard(x) ** 2) / (math.sqrt(2 * math.pi) * self._scale)

    def logpdf(self, x: Any) -> Any:
        return -0.5 * (self._standard(x) ** 2 + LOG_TAU) - np.log(self._scale)

    def cdf(self, x: Any) -> Any:
        return scipy.special.ndtr(self._standard(x))

    def logcdf(self, x: Any) -> Any:
        return scipy.special.log_ndtr(self._standard(x))

    def sf(self, x: Any) -> Any:
        return scipy.special.ndtr(-self._standard(x))

    def logsf(self, x: Any) -> Any:
        return scipy.special.log_ndtr(-self._standard(x))

    def ppf(self, q: Any) -> Any:
        return self._loc + self._scale * scipy.special.ndtri(_double(q))

    def isf(self, q: Any) -> Any:
        return self._loc - self._scale * scipy.special.ndtri(_double(q))


class MultivariateNormal(Distribution):
    """A frozen multivariate normal distribution. Only the lower triangle of its covariance is read."""

    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None) -> None:
        cov = _double(1 if cov is None else cov)
        self.mean = _double(np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else mean).reshape(-1)
        self.cov = cov if cov.ndim == 2 else cov * np.eye(len(self.mean))
        if self.cov.shape != self.mean.shape * 2:
            raise ValueError(f"Dimension mismatch: 'cov' is of shape {cov.shape}, but 'mean' has {self.mean.size}")
        demand(np.isfinite(self.cov), ValueError("array must not contain infs or NaNs"))
        self._allows_singular = bool(allow_singular)

    def logpdf(self, x: Any) -> Any:
        x, n = _double(x), len(self.mean)
        errors = (x.reshape(-1, 1) if n == 1 and x.ndim < 2 else x) - self.mean
        rows = errors.reshape(-1, n)
        density = _at_any_rank(self.cov, rows) if self._allows_singular else _from_factor(self.cov, rows)
        return np.squeeze(density.reshape(errors.shape[:-1]))

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any, **options: Any) -> Any:
        """SciPy integrates numerically, so this asks it."""
        like = self.logpdf(x)
        return callback(_cdf, like, x, self.mean, self.cov, self._allows_singular, **options)

    def logcdf(self, x: Any, **options: Any) -> Any:
        return np.log(self.cdf(x, **options))


def _cdf(*args: Any, **options: Any) -> Any:
    return scipy.stats.multivariate_normal.cdf(*args, **options)


def _from_factor(cov: Any, errors: Any) -> Any:
    L = np.linalg.cholesky(cov)
    white = solve_triangular(L, errors.T, lower=True)
    return -0.5 * (np.sum(white**2, 0) + len(L) * LOG_TAU) - np.log(np.diag(L)).sum()


def _at_any_rank(cov: Any, errors: Any) -> Any:
    """The density within the span of the covariance, by SciPy's cutoffs.

    Repeated eigenvalues spoil the gradient of eigenvectors, so a regular matrix is factorised. The other way gets a
    harmless matrix.
    """
    spectrum, harmless = np.linalg.eigvalsh(stop_gradient(cov)), np.diag(np.arange(1.0, len(cov) + 1))
    cutoff = 1e6 * np.finfo(float).eps * abs(spectrum).max()
    demand(spectrum >= -cutoff, ValueError("The input matrix must be symmetric positive semidefinite."))
    is_regular = (spectrum > cutoff).all()
    values, vectors = np.linalg.eigh(np.where(is_regular, harmless, cov))
    is_kept, squares = values > cutoff, (errors @ vectors) ** 2
    kept = np.where(is_kept, values, 1)
    density = -0.5 * np.where(is_kept, squares / kept + np.log(kept) + LOG_TAU, 0).sum(1)
    density = np.where(np.sqrt(np.where(is_kept, 0, squares).sum(1)) >= 1e3 * cutoff, -np.inf, density)
    return np.where(is_regular, _from_factor(np.where(is_regular, cov, harmless), errors), density)


KINDS: dict[str, Any] = {"norm_gen": Normal, "multivariate_normal_gen": MultivariateNormal}


def handler_for(function: Any) -> Any:
    """What takes the place of one of these distributions, or of a method of it."""
    if kind := KINDS.get(type(function).__name__):
        return kind
    owner: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if kind := KINDS.get(type(owner).__name__):
        return functools.partial(_unfrozen, kind, name)
    if type(getattr(owner, "dist", None)).__name__ == "norm_gen":
        return getattr(Normal(*owner.args, **owner.kwds), name)
    if type(owner).__name__ == "multivariate_normal_frozen":
        return getattr(MultivariateNormal(owner.mean, owner.cov, owner.allow_singular), name)
    return None


def _unfrozen(kind: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not hasattr(kind, name):
        return getattr(Distribution(), name)
    point, *parameters = args or [kwargs.pop("q" if "q" in kwargs else "x", None)]
    return getattr(kind(*parameters, **kwargs), name)(point)
