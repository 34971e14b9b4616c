"""Finds the handler for a function of SciPy's by its name. NumPy can't dispatch those, and most are slow to import."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lingraph.core.guards.origins import package_of
from lingraph.frontend import naming
from lingraph.frontend.numpy.fft import TRANSFORMS
from lingraph.frontend.scipy import banded, decompositions, distance, equations, functions, solvers, special, stats


def _transform(handler: Callable[..., Any]) -> Callable[..., Any]:
    def transform(x: Any, *args: Any, overwrite_x: bool = False, workers: Any = None, **kwargs: Any) -> Any:
        return handler(x, *args, **kwargs)

    return transform


BY_NAME: dict[str, Callable[..., Any]] = {
    **{
        f"scipy.linalg.{x.__name__}": x
        for module in (solvers, banded, decompositions, functions, equations)
        for x in module.FUNCTIONS
    },
    **{f"scipy.special.{x.__name__}": x for x in (special.logsumexp, special.softmax, special.log_softmax)},
    **{f"scipy.spatial.distance.{x.__name__}": x for x in (distance.cdist, distance.pdist, distance.squareform)},
    **{f"scipy.fft.{name}": _transform(handler) for name, handler in TRANSFORMS.items()},
}


def handler_for(function: Any) -> Callable[..., Any] | None:
    if package_of(function) != "scipy":
        return None
    return stats.handler_for(function) or (
        BY_NAME.get(naming.public_name(function)) if hasattr(function, "__name__") else None
    )
