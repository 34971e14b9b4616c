"""The matrix functions of `scipy.linalg`, and its decompositions of general matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from lingraph.frontend import sizes
from lingraph.frontend.numpy.linalg import inexact, square
from lingraph.frontend.scipy.linalg import as_matrices, expm
from lingraph.frontend.scipy.solvers import finite
from lingraph.frontend.scope import refusal
from lingraph.frontend.tracer import Tracer, as_tracer, call, value_of
from lingraph.library_nodes import Eig, Expm, Schur
from lingraph.library_nodes.frechet import Frechet
from lingraph.library_nodes.polar import Polar
from lingraph.library_nodes.roots import Logm, Sqrtm
from lingraph.library_nodes.schur import REGIONS

la = np.linalg


def expm_frechet(A: Any, E: Any, method: Any = None, compute_expm: bool = True, check_finite: bool = True) -> Any:
    A, E = finite(A, check_finite), finite(E, check_finite)
    dtype = inexact(A, E, 0.0)
    slope = call(Frechet(Expm("expm_frechet")), square(A, dtype), square(E, dtype))[0]
    return (expm(A.astype(dtype)), slope) if compute_expm else slope


def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    A = as_matrices(A)
    root: Any = call(Sqrtm("sqrtm"), square(A))[0]
    return root if disp else (root, la.matrix_norm(root @ root - A) ** 2 / la.matrix_norm(A))


def logm(A: Any, disp: bool = True) -> Any:
    """As in SciPy, the result has double precision."""
    A = finite(A, True)
    result = call(Logm("logm"), square(A, inexact(A, 0.0)))[0]
    return result if disp else (result, la.matrix_norm(expm(result) - A, ord=1) / la.matrix_norm(A, ord=1))


def eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    homogeneous_eigvals: bool = False,
) -> Any:
    if b is not None:
        raise refusal("scipy.linalg.eig can't be traced with b; use eigh if both are Hermitian, or eig(solve(b, a))")
    if left or homogeneous_eigvals:
        raise refusal("scipy.linalg.eig can't be traced with left or homogeneous_eigvals; inv(v) has the left vectors")
    values, vectors, _ = call(Eig("eig"), square(finite(a, check_finite)))
    return (values, vectors) if right else values


def eigvals(
    a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True, homogeneous_eigvals: bool = False
) -> Any:
    return eig(a, b, right=False, check_finite=check_finite, homogeneous_eigvals=homogeneous_eigvals)


def schur(
    a: Any,
    output: str = "real",
    lwork: Any = None,
    overwrite_a: bool = False,
    sort: Any = None,
    check_finite: bool = True,
) -> Any:
    if output not in ("real", "complex", "r", "c"):
        raise ValueError("argument must be 'real', or 'complex'")
    if callable(sort):
        raise refusal("scipy.linalg.schur can't be traced with a function as sort; use 'lhp', 'rhp', 'iuc' or 'ouc'")
    if sort is not None and sort not in REGIONS[1:]:
        raise ValueError("'sort' parameter must either be 'None', or a callable, or one of ('lhp','rhp','iuc','ouc')")
    a = finite(a, check_finite)
    dtype = np.result_type(inexact(a), 1j if output.startswith("c") else 1.0)
    t, z, count, _ = call(Schur("schur", sort or ""), square(a, dtype))
    return (t, z) if sort is None else (t, z, Tracer.of(value_of(count, np.dtype(int)), weak=not count.ndim))


def _nearest_unitary(a: Any) -> Any:
    if a.ndim < 2:
        raise ValueError("`a` must be a 2-D array.")
    is_wide = sizes.decide(a.sizes[-2] - a.sizes[-1]) is False
    u: Any = call(Polar("polar"), value_of(a.mT if is_wide else a, inexact(a)))[0]
    return u.mT if is_wide else u


def polar(a: Any, side: str = "right") -> Any:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    u = _nearest_unitary(a := finite(a, True))
    p = u.conj().mT @ a if side == "right" else a @ u.conj().mT
    return u, ((p + p.conj().mT) / 2).astype(u.dtype)


def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:
    rotation = _nearest_unitary(moments := finite(as_tracer(A).conj().mT @ B, check_finite))
    return rotation, np.sum((rotation.conj() * moments).real, (-2, -1))


FUNCTIONS = expm, expm_frechet, sqrtm, logm, eig, eigvals, schur, polar, orthogonal_procrustes
