"""Matrix and tensor products."""

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import opt_einsum
from numpy.lib.array_utils import normalize_axis_tuple

from lingraph.core.layout import Layout
from lingraph.core.sizes import Size, nominal
from lingraph.core.values import BOOL, INDEX
from lingraph.frontend import scope
from lingraph.frontend.dispatch import HANDLERS, traces
from lingraph.frontend.fitting import agree, broadcast_shapes
from lingraph.frontend.numpy import shapes
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes.matmul import MatMul


@traces(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    if not a.ndim or not b.ndim or not agree(a.sizes[-1:], b.sizes[-2:][:1]):
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} don't fit")
    broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
    dtype = np.result_type(a.dtype, b.dtype)
    matrices = shapes.atleast_2d(a), b if b.ndim > 1 else shapes.expand_dims(b, 1)
    (c,) = call(MatMul("matmul"), *(value_of(m, INDEX if dtype == BOOL else dtype) for m in matrices))
    return shapes.reshape(Tracer.of(value_of(c, dtype)), c.sizes[:-2] + a.sizes[-2:-1] + b.sizes[1:][-1:])


@traces(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    if not a.ndim or not b.ndim:
        return Tracer.of(a.value) * Tracer.of(b.value)  # type: ignore[operator]
    return tensordot(a, b, (-1, max(-2, -b.ndim)))


@traces(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = as_tracer(a), as_tracer(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = (normalize_axis_tuple(summed, x.ndim) for summed, x in zip(pairs, (a, b), strict=True))
    if not agree(tuple(a.sizes[i] for i in left), tuple(b.sizes[i] for i in right)):
        raise ValueError(f"shapes {a.shape} and {b.shape} are not aligned")
    ours, theirs = string.ascii_letters[: a.ndim], list(string.ascii_letters[a.ndim : a.ndim + b.ndim])
    for i, j in zip(left, right, strict=True):
        theirs[j] = ours[i]
    kept = "".join(x for x in (*ours, *theirs) if not (x in ours and x in theirs))
    return _contract(a, ours, b, "".join(theirs), kept)


def _arranged(a: Tracer, letters: str, *groups: Sequence[str]) -> Tracer:
    """Transposes and reshapes `a`, whose axes are `letters`, to have one axis for each group of letters."""
    moved = shapes.transpose(a, [letters.index(x) for group in groups for x in group])
    return shapes.reshape(moved, [math.prod(a.sizes[letters.index(x)] for x in group) for group in groups])


def _contract(a: Tracer, left: str, b: Tracer, right: str, result: str) -> Any:
    """Contracts two operands over the letters that they share and `result` lacks. `result` has all the others."""
    sizes = dict(zip(left + right, a.sizes + b.sizes, strict=True))
    batch, summed = ([x for x in left if x in right and (x in result) == kept] for kept in (True, False))
    rows, cols = [x for x in left if x not in right], [x for x in right if x not in left]
    letters = [*batch, *rows, *cols]
    # Axes that stay apart let later passes cut the work along one of them.
    lead = [[x] for x in batch]
    if not summed:
        x, y = (_arranged(m, own, *([x] * (x in own) for x in letters)) for m, own in ((a, left), (b, right)))
        product = np.multiply(x, y)
    elif batch and not rows and not cols:
        product = np.multiply(_arranged(a, left, *lead, summed), _arranged(b, right, *lead, summed)).sum(-1, a.dtype)
    else:
        product = matmul(_arranged(a, left, *lead, rows, summed), _arranged(b, right, *lead, summed, cols))
    product = shapes.reshape(product, [sizes[x] for x in letters])
    return shapes.transpose(product, [letters.index(x) for x in result])


def _tidied(a: Any, letters: str, needed: str) -> tuple[Tracer, str]:
    """Takes the diagonal along a repeated letter, and sums over the letters that nothing needs."""
    axes: dict[str, tuple[int, int]] = {}
    for letter, (extent, stride) in zip(letters, a.layout.axes, strict=True):
        axes[letter] = extent, stride + axes.get(letter, (0, 0))[1]
    a = a.viewed(Layout.of_axes(axes.values(), a.layout.offset))
    if unused := tuple(i for i, letter in enumerate(axes) if letter not in needed):
        a = np.sum(a, unused, a.dtype)
    return a, "".join(letter for letter in axes if letter in needed)


@traces(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Any:
    if not isinstance(subscripts, str):
        raise refusal("np.einsum is traced only with its subscripts as a string")
    arrays = [as_tracer(operand) for operand in operands]
    dtype = np.result_type(*(a.dtype for a in arrays))
    np.einsum(subscripts, *(np.empty((1,) * a.ndim) for a in arrays))  # NumPy's own checks on the subscripts
    inputs, result, _ = opt_einsum.parser.parse_einsum_input(
        [subscripts, *((1,) * a.ndim for a in arrays)], shapes=True
    )
    extents: dict[str, Size] = {}
    for a, letters in zip(arrays, inputs.split(","), strict=True):
        for letter, size in zip(letters, a.sizes, strict=True):
            if not agree((size,), (a.sizes[letters.index(letter)],)):
                raise ValueError(f"an operand of shape {a.shape} has no diagonal {letters}")
            (extents[letter],) = broadcast_shapes((extents.get(letter, 1),), (size,))
    terms = [
        (shapes.broadcast_to(a if a.dtype == dtype else Tracer.of(value_of(a, dtype)), [*map(extents.get, x)]), x)
        for a, x in zip(arrays, inputs.split(","), strict=True)
    ]
    hints = scope.current().trace.signature.hints
    typical = ([round(nominal(size, hints)) for size in a.sizes] for a, _ in terms)
    path, _ = opt_einsum.contract_path(f"{inputs}->{result}", *typical, shapes=True)
    for positions in path:
        first, *others = (terms.pop(i) for i in sorted(positions, reverse=True))
        needed = result + "".join(letters for _, letters in terms)
        a, left = _tidied(*first, needed + "".join(letters for _, letters in others))
        while others:
            other = others.pop()
            later = needed + "".join(letters for _, letters in others)
            b, right = _tidied(*other, later + left)
            kept = "".join(x for x in dict.fromkeys(left + right) if x in later)
            a, left = _contract(a, left, b, right, kept), kept
        terms.append((a, left))
    ((a, letters),) = terms
    return shapes.transpose(a, [letters.index(x) for x in result])


@traces(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Any:
    return np.multiply(shapes.reshape(a, (-1, 1)), shapes.ravel(a=b))


@traces(np.kron)
def kron(a: Any, b: Any) -> Any:
    rank = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (rank - np.ndim(x)) + np.shape(x) for x in (a, b))
    x, y = shapes.reshape(a, [n for m in left for n in (m, 1)]), shapes.reshape(b, [n for m in right for n in (1, m)])
    return shapes.reshape(np.multiply(x, y), [m * n for m, n in zip(left, right, strict=True)])


HANDLERS[np.inner] = lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)
HANDLERS[np.vdot] = lambda a, b: matmul(_conjugated(shapes.ravel(a)), shapes.ravel(b))


def _conjugated(a: Any) -> Any:
    return np.conj(a) if a.dtype.kind == "c" else a


@traces(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = (shapes.moveaxis(as_tracer(x), axis, -1) for x in (x1, x2))
    if not agree(a.sizes[-1:], b.sizes[-1:]):
        raise ValueError(f"vecdot: shapes {a.shape} and {b.shape} don't fit")
    return np.sum(_conjugated(a) * b, -1, np.result_type(a.dtype, b.dtype))


if hasattr(np, "matvec"):  # from NumPy 2.2
    HANDLERS[np.matvec] = lambda a, x: matmul(a, as_tracer(x)[..., None])[..., 0]
    HANDLERS[np.vecmat] = lambda x, a: matmul(_conjugated(as_tracer(x))[..., None, :], a)[..., 0, :]


@traces(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Any:
    ranks = [np.ndim(a) for a in arrays]
    if len(ranks) == 2:
        return dot(*arrays)
    if len(ranks) < 2 or set(ranks[1:-1]) != {2} or not {ranks[0], ranks[-1]} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes two or more matrices, of which the first and last may be vectors")
    if any(not agree(a.sizes[-1:], b.sizes[:1]) for a, b in itertools.pairwise(map(as_tracer, arrays))):
        raise ValueError(f"shapes {', '.join(str(np.shape(a)) for a in arrays)} are not aligned")
    letters = string.ascii_letters[: len(ranks) + 1]
    terms = [letters[i : i + 2] for i in range(len(ranks))]
    terms[0], terms[-1] = terms[0][-ranks[0] :], terms[-1][: ranks[-1]]
    return einsum(f"{','.join(terms)}->{terms[0][:-1]}{terms[-1][1:]}", *arrays)
