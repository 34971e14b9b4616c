"""Functions of `scipy.special`."""

from typing import Any

import numpy as np

from lingraph.frontend.numpy.ufuncs import stop_gradient
from lingraph.frontend.tracer import Tracer


def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    """log(sum(b * exp(a))) along `axis`, without overflow, as in `scipy.special`. It also takes plain arrays.

    `axis=None` sums over all axes, `b=None` weights by 1, and `keepdims` keeps the summed axes with extent 1.
    """
    a = a if isinstance(a, Tracer) else np.asarray(a)
    a = a if a.dtype.kind in "fc" else a.astype(float)
    if b is not None:
        a = np.where(b == 0, -np.inf, a)
    top = np.max(a.real, axis, keepdims=True) if a.size else np.sum(a.real, axis, keepdims=True)
    top = stop_gradient(np.where(np.isfinite(top), top, 0))
    with np.errstate(divide="ignore", over="ignore"):
        terms = np.exp(a - top) if b is None else b * np.exp(a - top)
        return np.log(np.sum(terms, axis, keepdims=keepdims)) + (top if keepdims else np.squeeze(top, axis))
