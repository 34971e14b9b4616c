"""`numpy.linalg`."""

import operator
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.sizes import is_fixed
from lingraph.core.values import Value
from lingraph.frontend.dispatch import traces
from lingraph.frontend.fitting import agree
from lingraph.frontend.numpy import shapes
from lingraph.frontend.numpy.reductions import axes_of, length, squared_modulus
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes import Cholesky, Inv, Slogdet, Solve
from lingraph.library_nodes.base import Composite, Primitive
from lingraph.library_nodes.det import Det
from lingraph.library_nodes.elementwise import band

la = np.linalg


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def inexact(*arrays: Any) -> np.dtype:
    """The common floating-point dtype of the arrays, in which integers count as float64."""
    dtypes = (as_tracer(a).dtype for a in arrays)
    return np.result_type(*(dtype if dtype.kind in "fc" else float for dtype in dtypes))


def square(a: Any, dtype: np.dtype | None = None) -> Value:
    """The value of `a` in `dtype` or a floating-point one. Raises LinAlgError unless its matrices are square."""
    a = as_tracer(a)
    if a.ndim < 2 or not agree(a.sizes[-1:], a.sizes[-2:-1]):
        raise la.LinAlgError(f"the last two dimensions must be square, but the shape is {a.shape}")
    return value_of(a, dtype or inexact(a))


def solved(node: Composite | Primitive, a: Any, b: Any, *more: Value) -> Tracer:
    """Applies a solver. As in NumPy 2, only a 1-D `b` is a vector."""
    b, dtype = as_tracer(b), inexact(a, b)
    matrix = square(a, dtype)
    if not b.ndim or not agree(b.sizes[-2:][:1], matrix.shape[-1:]):
        raise ValueError(f"{node.name}: shapes {matrix.shape} and {b.shape} don't fit")
    x = call(node, matrix, value_of(b if b.ndim > 1 else shapes.expand_dims(b, 1), dtype), *more)[0]
    return x if b.ndim > 1 else shapes.squeeze(x, -1)


@traces(la.solve)
def solve(a: Any, b: Any) -> Tracer:
    return solved(Solve("solve"), a, b)


@traces(la.inv)
def inv(a: Any) -> Tracer:
    return call(Inv("inv"), square(a))[0]


@traces(la.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Tracer:
    return call(Cholesky("cholesky", not upper), square(a))[0]


@traces(la.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*call(Slogdet("slogdet"), square(a)))


@traces(la.det)
def det(a: Any) -> Any:
    return call(Det("det"), square(a))[0]


@traces(la.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    n, size = operator.index(n), square(a).shape[-1]
    if n == 0:
        return np.astype(shapes.broadcast_to(Tracer.of(band("equal", size, size)), a.shape), a.dtype)  # type: ignore[call-overload]
    if n < 0:
        return matrix_power(inv(a), -n)
    if n == 1:
        return a
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@traces(la.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:  # noqa: A002
    x = x if x.dtype.kind in "fc" else x.astype(float)
    axes = tuple(range(x.ndim)) if axis is None else shapes.as_shape(axis)
    if (ord is None and axis is None) or (len(axes), ord) in [(1, None), (1, 2), (2, None), (2, "fro"), (2, "f")]:
        return length(np.sum(squared_modulus(x), axes, keepdims=keepdims))
    if len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(abs(x), ord, axes)
    elif len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = _vector_norm(np.sum(abs(x), summed, keepdims=True), np.inf * ord, (compared,))
    elif len(axes) == 2 and ord in (2, -2, "nuc"):
        values = la.svdvals(np.moveaxis(x, axes, (-2, -1)))
        result = np.expand_dims(
            np.sum(values, -1) if ord == "nuc" else _vector_norm(values, np.inf * ord, (-1,))[..., 0], axes
        )
    else:
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    return result if keepdims else np.squeeze(result, axes)


@traces(la.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:  # noqa: A002
    return norm(x, ord, (-2, -1), keepdims)


@traces(la.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:  # noqa: A002
    x, axes = x.astype(inexact(x)), tuple(axes_of(x, axis))
    result = length(np.sum(squared_modulus(x), axes, keepdims=True)) if ord == 2 else _vector_norm(abs(x), ord, axes)
    return result if keepdims else np.squeeze(result, axes)


def _vector_norm(moduli: Any, order: float, axes: tuple[int, ...]) -> Any:
    if order == -np.inf or (order == np.inf and moduli.layout.size != 0):
        start: Any = {} if order < 0 or is_fixed(*moduli.sizes) else {"initial": 0}
        return (np.max if order > 0 else np.min)(moduli, axes, keepdims=True, **start)
    if order == 0:
        return np.sum(moduli != 0, axes, moduli.dtype, keepdims=True)
    total = np.sum(moduli if order == 1 else moduli**order, axes, keepdims=True)
    if order == 1 or moduli.layout.size == 0:
        return total
    return np.where(total == 0, 0 if order > 0 else np.inf, total ** (1 / order))  # which has a gradient at 0
