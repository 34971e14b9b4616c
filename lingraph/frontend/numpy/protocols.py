"""How NumPy hands a call with a traced array over to its handler, and what becomes of `out` and `where`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lingraph.core.guards.observer import unobserved
from lingraph.frontend.dispatch import dispatch
from lingraph.frontend.tracer import Tracer, in_place


def array_ufunc(self: Tracer, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if method != "__call__":
        return dispatch(getattr(ufunc, method), *inputs, **kwargs)
    (target,), mask = kwargs.pop("out", (None,))[:1], kwargs.pop("where", True)
    result = dispatch_quickly(ufunc, *inputs, **kwargs)
    if target is None:
        return result
    return _into(target, result if mask is True else np.where(mask, result, in_place(target)), ufunc.__name__)


def array_function(self: Tracer, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return dispatch_with_out(function, *args, **kwargs)


def dispatch_quickly(function: Any, *args: Any, **kwargs: Any) -> Any:
    """As `dispatch`. Plain arguments can't lead into the user's code, so the guards' observer may look away."""
    if _is_plain([*args, *kwargs.values()]):
        return unobserved(dispatch, function, *args, **kwargs)
    return dispatch(function, *args, **kwargs)


def dispatch_with_out(function: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    result = dispatch_quickly(function, *args, **kwargs)
    return result if out is None else _into(out, result, function.__name__)


def _is_plain(item: Any) -> bool:
    if type(item) in (list, tuple):
        return all(map(_is_plain, item))
    return type(item) in (Tracer, np.ndarray, bool, int, float, complex, str, type(None), np.float64, np.float32)


def _into(out: Any, result: Any, name: str) -> Tracer:
    target = in_place(out)
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the output of {name} from {result.dtype} to {target.dtype}")
    target.write(result.value)
    return target
