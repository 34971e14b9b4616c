"""`numpy.fft`. Each transform along one axis is a call of SciPy's."""

import functools
import operator
from typing import Any

import numpy as np

from lingraph.frontend.dispatch import HANDLERS
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.elementary import floating
from lingraph.frontend.tracer import call
from lingraph.library_nodes.routine import Routine

#: The power of n by which a forward transform is divided. The inverse is divided by the rest of n.
SCALINGS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _transform(name: str, a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    if norm not in SCALINGS:
        raise ValueError(f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward".')
    rows: Any = np.moveaxis(floating(a), axis, -1)
    if name in ("rfft", "ihfft") and rows.dtype.kind == "c":
        raise TypeError(f"{name} takes real numbers")
    is_half = name in ("irfft", "hfft")
    length = operator.index(rows.shape[-1])
    n = (2 * (length - 1) if is_half else length) if n is None else operator.index(n)
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    count = n // 2 + 1 if is_half else n
    rows = np.pad(rows[..., :count], [(0, 0)] * (rows.ndim - 1) + [(0, max(count - length, 0))])
    routine = {"hfft": "irfft", "ihfft": "rfft"}.get(name, name)
    rows = rows if routine == "rfft" else rows.astype(np.result_type(rows.dtype, 1j))
    result: Any = call(Routine(name, routine, length=n), (rows.conj() if name == "hfft" else rows).value)[0]
    power = 1 - SCALINGS[norm] if name.startswith("i") else SCALINGS[norm]
    result = result.conj() if name == "ihfft" else result
    return np.moveaxis(result * n**-power if power else result, -1, axis)


def _each_axis(name: str, usual: Any, a: Any, s: Any = None, axes: Any = ..., norm: str | None = None) -> Any:
    """A transform along several axes. Only the last of them is real, if any is."""
    axes = usual if axes is ... else axes
    s = s if s is None else shapes.as_shape(s)
    axes = range(-(np.ndim(a) if s is None else len(s)), 0) if axes is None else shapes.as_shape(axes)
    sizes = (
        [None] * len(axes) if s is None else [np.shape(a)[i] if n == -1 else n for i, n in zip(axes, s, strict=True)]
    )
    names = [name.replace("r", "")] * (len(axes) - 1) + [name]
    for each, n, axis in [*zip(names, sizes, axes, strict=False)][:: 1 if name == "irfft" else -1]:
        a = _transform(each, a, n, axis, norm)
    return a


def _shift(sign: int, x: Any, axes: Any = None) -> Any:
    axes = range(np.ndim(x)) if axes is None else shapes.as_shape(axes)
    return np.roll(x, [sign * (x.shape[i] // 2) for i in axes], tuple(axes))


#: By the names that `numpy.fft` and `scipy.fft` share.
TRANSFORMS: dict[str, Any] = {"fftshift": functools.partial(_shift, 1), "ifftshift": functools.partial(_shift, -1)}
TRANSFORMS |= {name: functools.partial(_transform, name) for name in ("hfft", "ihfft")}
for _name in ("fft", "ifft", "rfft", "irfft"):
    TRANSFORMS[_name] = functools.partial(_transform, _name)
    TRANSFORMS[f"{_name}2"] = functools.partial(_each_axis, _name, (-2, -1))
    TRANSFORMS[f"{_name}n"] = functools.partial(_each_axis, _name, None)
HANDLERS.update({getattr(np.fft, name): handler for name, handler in TRANSFORMS.items()})


def fftfreq(n: int, d: Any = 1.0) -> Any:
    return np.rint(np.fft.fftfreq(operator.index(n)) * operator.index(n)) * (1.0 / (n * d))


def rfftfreq(n: int, d: Any = 1.0) -> Any:
    return np.arange(operator.index(n) // 2 + 1) * (1.0 / (n * d))
