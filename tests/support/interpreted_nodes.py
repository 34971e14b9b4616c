"""The matrix primitives in NumPy and SciPy, for `interpreter.py`. Each function takes one entry of a batch."""

import numpy as np
import scipy.linalg as sla

from lingraph.core.matrix_operation import batch_of


def flipped(a, trans, conjugate=False):
    a = a.conj() if conjugate else a
    return a.T if trans else a


def first_zero(diagonal):
    return np.argmax(diagonal == 0) + 1 if (diagonal == 0).any() else 0


def matmul(node, a, b, c=0):
    return [node.alpha * (flipped(a, node.transA, node.conjA) @ flipped(b, node.transB, node.conjB)) + node.beta * c]


def getrf(node, a):
    lu, pivots, status = sla.get_lapack_funcs("getrf", [a])(a)
    return lu, pivots + 1, status


def getrs(node, lu, b, pivots):
    x, _ = sla.get_lapack_funcs("getrs", [lu])(flipped(lu, False, node.conjugate), pivots - 1, b, trans=node.trans)
    return x, first_zero(np.diag(lu))


def getri(node, lu, pivots):
    return sla.get_lapack_funcs("getri", [lu])(lu, pivots - 1)


def potrf(node, a):
    factor, status = sla.get_lapack_funcs("potrf", [a])(a, lower=node.lower, clean=node.clean)
    return factor * np.nan if status else factor, status


def trsm(node, a, b):
    solve, a = sla.get_blas_funcs("trsm", [a]), flipped(a, False, node.conjugate)
    x = solve(1, a, b, side=node.right, lower=node.lower, trans_a=node.trans, diag=node.unit_diagonal)
    return x, 0 if node.unit_diagonal else first_zero(np.diag(a))


def lu_slogdet(node, lu, pivots):
    swaps, diagonal = (pivots != np.arange(1, len(lu) + 1)).sum(), np.diag(lu)
    return (-1) ** swaps * np.sign(diagonal).prod(), np.log(abs(diagonal)).sum()


def lu_det(node, lu, pivots):
    sign, logarithm = lu_slogdet(node, lu, pivots)
    return [sign * np.exp(logarithm)]


def svd(node, a):
    u, s, vh = np.linalg.svd(a, node.complete)
    return s, u, vh, 0


def gbtrf(node, a):
    upper = a.shape[1] - 1 - node.lower
    lu, pivots, status = sla.get_lapack_funcs("gbtrf", [a])(np.pad(a, [(0, 0), (node.lower, 0)]).T, node.lower, upper)
    return lu.T, pivots + 1, status


def gbtrs(node, lu, b, pivots, trans=False):
    upper, solve = lu.shape[1] - 1 - 2 * node.lower, sla.get_lapack_funcs("gbtrs", [lu])
    return solve(lu.T, node.lower, upper, b, pivots - 1, trans or node.trans)[0], first_zero(lu[:, upper + node.lower])


def gbtri(node, lu, pivots):
    (n, width), (whole, status) = lu.shape, gbtrs(node, lu, np.eye(len(lu)), pivots, True)
    columns = np.arange(n)[:, None]
    return np.pad(whole, [(width - 1 - node.lower, node.lower), (0, 0)])[columns + np.arange(width), columns], status


def pbtrf(node, a):
    factor, status = sla.get_lapack_funcs("pbtrf", [a])(a.T)
    return factor.T * np.nan if status else factor.T, status


def ldl(node, a):
    lu = a.copy()
    for k in range(len(a)):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return [lu]


def schur(node, a):
    return (*sla.schur(a, sort=node.sort), 0) if node.sort else (*sla.schur(a), 0, 0)


def trsyl(node, s, t, c):
    system = (
        np.eye(c.size) - np.kron(s, t.T) if node.discrete else np.kron(s, np.eye(len(t))) + np.kron(np.eye(len(s)), t.T)
    )
    return np.linalg.solve(system, c.ravel()).reshape(c.shape), 0


def commutator(node, t, e):
    below, x = (np.tri(len(t), k=-1, dtype=bool) & (t == 0)).ravel(), np.zeros(e.size, e.dtype)
    system = flipped(np.kron(np.eye(len(t)), t.T) - np.kron(t, np.eye(len(t))), node.trans)
    x[below] = np.linalg.solve(system[np.ix_(below, below)], e.ravel()[below])
    return x.reshape(e.shape), 0


def riccati(node, a, b, q, r, s):
    return (sla.solve_discrete_are if node.discrete else sla.solve_continuous_are)(a, b, q, r, s=s), 0


FUNCTIONS = matmul, getrf, getrs, getri, potrf, trsm, lu_slogdet, lu_det, svd
FUNCTIONS += gbtrf, gbtrs, gbtri, pbtrf, ldl, schur, trsyl, commutator, riccati
KERNELS = {f.__name__: f for f in FUNCTIONS} | {
    "expm": lambda node, a: [sla.expm(a)],
    "balance": lambda node, a: [sla.matrix_balance(abs(a) + np.eye(len(a)), False, separate=True)[1][0]],
    "eig": lambda node, a: (*sla.eig(a), 0),
    "trfun": lambda node, t: ((sla.logm if node.logarithm else sla.sqrtm)(t), 0),
    "structured_matmul": matmul,
    "syrk": lambda node, a: [
        (tall := flipped(a, node.trans, node.trans and node.conjugate)) @ flipped(tall, True, node.conjugate)
    ],
    "potrs": lambda node, a, b: (sla.cho_solve((a, node.lower), b, check_finite=False), first_zero(np.diag(a))),
    "trtri": lambda node, a: sla.get_lapack_funcs("trtri", [a])(np.tril(a) if node.lower else np.triu(a), node.lower),
    "nonzero": lambda node, d: (d, first_zero(d.ravel())),
    "eye_like": lambda node, a: [np.eye(len(a))],
    "lu_adjugate": lambda node, lu, pivots: [lu_det(node, lu, pivots)[0] * getri(node, lu, pivots)[0]],
    "eigh": lambda node, a: (*np.linalg.eigh(a, "L" if node.lower else "U"), 0),
    "qr": lambda node, a: np.linalg.qr(a, "complete" if node.complete else "reduced"),
}


def primitive(node, step, inputs, types):
    cores = node.cores(*(x.type for x in step.inputs))
    batch, results = batch_of(tuple(types[-1][0]), cores[-1]), [np.zeros(*type_) for type_ in types]
    entries = (x.shape[len(batch_of(x.shape, core)) :] for x, core in zip(inputs, cores, strict=False))
    inputs = [np.broadcast_to(x, (*batch, *entry)) for x, entry in zip(inputs, entries, strict=True)]
    for at in np.ndindex(batch) if results[0].size else ():
        for result, part in zip(results, KERNELS[node.kernel](node, *(x[at] for x in inputs)), strict=True):
            result[at] = part
    if getattr(node, "check", False) and results[-1].any():
        raise np.linalg.LinAlgError(node.describe())
    return results
