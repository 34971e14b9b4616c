"""Functions of `scipy.special`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from lingraph.frontend.dispatch import HANDLERS, ON_IMPORT
from lingraph.frontend.numpy import ufunc_methods
from lingraph.frontend.numpy.elementary import floating
from lingraph.frontend.numpy.ufuncs import elementwise, promotes_as, stop_gradient
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, holds_a_tracer, value_of


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """log(sum(b * exp(a))) along `axis`, without overflow, as in `scipy.special`. It also takes plain arrays.

    `axis=None` sums over all axes, `b=None` weights by 1, and `keepdims` keeps the summed axes with extent 1.
    """
    a = as_tracer(a) if holds_a_tracer(a) else np.asarray(a)
    a = a if a.dtype.kind in "fc" else a.astype(float)
    if b is not None:
        b = as_tracer(b) if holds_a_tracer(b) else np.asarray(b) if np.ndim(b) else b
    counted = a.real if b is None else np.where(b == 0, -np.inf, a.real)
    start: Any = {} if type(counted.size) is int and counted.size else {"initial": -np.inf}
    top = np.max(counted, axis, keepdims=True, **start)
    top = stop_gradient(np.where(np.isfinite(top), top, 0))
    with np.errstate(divide="ignore", over="ignore"):
        terms = np.exp(a - top)
        if b is not None:  # a term with no weight adds nothing, whatever it is, but its weight has a gradient
            terms = b * np.where((b == 0) & ~np.isfinite(terms), 0, terms)
        return np.log(np.sum(terms, axis, keepdims=keepdims)) + (top if keepdims else np.squeeze(top, axis))


def log_softmax(x: Any, axis: Any = None) -> Any:
    top = np.max(x := floating(x), axis, keepdims=True)
    shifted = x - stop_gradient(np.where(np.isfinite(top), top, 0))
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def softmax(x: Any, axis: Any = None) -> Any:
    powers = np.exp((x := floating(x)) - stop_gradient(np.max(x, axis, keepdims=True)))
    return powers / np.sum(powers, axis, keepdims=True)


def _scalar(name: str, x: Any) -> Any:
    return elementwise(name, x.dtype, x.value)


def _ndtr(x: Any) -> Any:
    return 0.5 * _scalar("erfc", x * -math.sqrt(0.5))


def _log_ndtr(x: Any) -> Any:
    """Far out, where the probability underflows, from the asymptotic series of erfc."""
    series = functools.reduce(lambda total, k: 1 - total * k / (x * x), range(15, 0, -2), 1.0)
    far = np.log(series / -x) - 0.5 * (x * x + math.log(2 * math.pi))
    return np.where(x > 0, np.log1p(-_ndtr(-x)), np.where(x < -25, far, np.log(_ndtr(x))))


def _expit(x: Any) -> Any:
    """The exponent is never positive, so neither the value nor its gradient overflows."""
    small = np.exp(np.where(x < 0, x, -x))
    return np.where(x < 0, small, 1) / (1 + small)


def _logit(p: Any) -> Any:
    """Near 1/2 the quotient is near 1, and its logarithm would lose digits."""
    return np.where(abs(p - 0.5) < 0.2, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _x_times(logarithm: Any, x: Any, y: Any) -> Any:
    """0 where x is 0, even if the logarithm isn't finite."""
    is_lost = (x == 0) & (y == y) & ~np.isfinite(logarithm(y))
    return np.where(is_lost, 0, x * logarithm(y))


FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_scalar, name) for name in ("erf", "erfc", "ndtri", "gamma", "digamma")},
    "gammaln": lambda x: np.where(x == -np.inf, x, _scalar("gammaln", x)),
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "expit": _expit,
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": _logit,
    "xlogy": functools.partial(_x_times, np.log),
    "xlog1py": functools.partial(_x_times, np.log1p),
}


def _ufunc(name: str, *operands: Any) -> Any:
    """Computes in double precision, and gives the dtype that SciPy does."""
    dtype = getattr(scipy.special, name)(
        *(kind(1) if isinstance(kind, type) else kind.type(1) for kind in map(promotes_as, operands))
    ).dtype
    if dtype.kind == "c" and not name.startswith("xlog"):
        raise refusal(f"scipy.special.{name} can't be traced for complex numbers; call it through lg.callback")
    precise = np.result_type(dtype, float)
    return FORMULAS[name](*(Tracer.of(value_of(x, precise)) for x in operands)).astype(dtype)


def _install() -> None:
    HANDLERS.update({getattr(scipy.special, name): functools.partial(_ufunc, name) for name in FORMULAS})
    ufunc_methods.install()


ON_IMPORT["scipy.special"] = _install
