"""Matrices with structure, as users write them. Each is a function of one vector, so that all can be differentiated."""

import numpy as np
import scipy.linalg as sla
from helpers import dense

la = np.linalg
N = 120
INDEX = np.arange(N)
ORDER = np.random.default_rng(0).permutation(N)
GROUPS = ORDER % 6
DIFFERENCES = np.diff(np.eye(N), 2, axis=0)
GRID = np.kron(np.eye(12), np.eye(10, k=1)) + np.eye(N, k=10)


def thin(v, k=3):
    return v[:, None] ** 2 * dense(N, k) / 4 + dense(N, k, seed=1)


def square(v, n):
    return v[: n * 2].reshape(n, 2) @ dense(2, n) / n + dense(n, n) / n + 2 * np.eye(n)


def gram(a):
    return a @ a.conj().T


def positive(v):
    return 1 + (v * v.conj()).real


def path(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def tridiagonal(v):
    return np.diag(v[1:] + 1, -1) + np.diag(v / 4) + np.diag(2 - v[:-1] / 9, 1) * 0.5


def with_boundaries(v):
    A = np.zeros((N, N), v.dtype)
    A[INDEX[1:], INDEX[:-1]], A[INDEX[:-1], INDEX[1:]] = v[1:], -1
    np.fill_diagonal(A, 5)
    A[0, :], A[-1, -2:] = 0, [-1, 2]
    A[0, 0] = 1
    return A / 0.01


def in_a_loop(v):
    A = np.zeros((N, N), v.dtype)
    for i in range(1, N - 1):
        A[i, i - 1], A[i, i], A[i, i + 1] = v[i], 5 + v[i - 1], -1
    A[0, 0] = A[-1, -1] = 1
    return A


def periodic(v):
    A = np.diag(v + 5) - np.eye(N, k=1) - np.eye(N, k=-1)
    A[0, -1] = A[-1, 0] = -v[0]
    return A


def with_noise(v):
    K = gram(thin(v))
    K[np.diag_indices(N)] += positive(v)
    return K


def mixed_model(v):
    Z = (GROUPS[:, None] == np.arange(6)).astype(v.dtype)
    return Z @ gram(square(v, 6)) @ Z.T + positive(v[0]) * gram(thin(v, 2)) + positive(v[1]) * np.eye(N)


def information_form(v):
    H = thin(v, 4).conj().T
    return la.inv(np.diag(positive(v))) + H.conj().T @ la.inv(gram(square(v, 4))) @ H


def saddle_point(v):
    A = thin(v)[3:].T
    return np.block([[np.diag(positive(v[3:])), A.conj().T], [A, np.zeros((3, 3))]])


def arrow(v):
    border = thin(v, 2)[2:] / 20
    return np.block([[path(N - 2) + np.diag(positive(v[2:])), border], [border.conj().T, 9 * np.eye(2)]])


#: By name: the matrix, and the rule that solves with it. The first are Hermitian and positive definite.
DEFINITE = {
    "smoother": (lambda v: np.diag(positive(v)) + positive(v[0]) * DIFFERENCES.T @ DIFFERENCES, "band LU"),
    "low rank": (lambda v: np.diag(positive(v)) + gram(thin(v)), "inversion lemma"),
    "with noise": (with_noise, "inversion lemma"),
    "wide ridge": (lambda v: (H := thin(v).T).conj().T @ H + positive(v[0]) * np.eye(N), "inversion lemma"),
    "compound symmetry": (lambda v: np.eye(N) * positive(v[0]) + positive(v[1]), "inversion lemma"),
    "mixed model": (mixed_model, "inversion lemma"),
    "information form": (information_form, "inversion lemma"),
    "Kronecker": (lambda v: np.kron(gram(square(v, 12)), gram(square(v, 10))), "Kronecker factors"),
    "block diagonal": (lambda v: sla.block_diag(*(gram(square(v + i, 15)) for i in range(8))), "diagonal blocks"),
    "arrow": (arrow, "Schur complement"),
}
GENERAL = {
    "tridiagonal": (tridiagonal, "band LU"),
    "boundaries": (with_boundaries, "band LU"),
    "filled in a loop": (in_a_loop, "band LU"),
    "bidiagonal": (lambda v: np.diag(v[1:] / 4, -1) + np.eye(N), "band LU"),
    "five points": (lambda v: np.diag(v + 9) - GRID - v[0] / 4 * GRID.T, "band LU"),
    "Kronecker sum": (lambda v: np.kron(path(30), np.eye(4)) + np.kron(np.diag(positive(v[:30])), path(4)), "band LU"),
    "periodic": (periodic, "Schur complement"),
    "band and rank one": (lambda v: path(N) + np.eye(N) + np.outer(v, v[::-1]) / N, "inversion lemma"),
    "three factors": (lambda v: -np.kron(square(v, 4), np.kron(square(v, 5).T, square(v, 6))), "Kronecker factors"),
    "repeated block": (lambda v: np.kron(np.eye(8), square(v, 15)), "Kronecker factors"),
    "noisy grid": (
        lambda v: np.kron(gram(square(v, 12)), gram(square(v, 10))) + positive(v[0]) * np.eye(N),
        "Kronecker eigenvectors",
    ),
    "several tasks": (
        lambda v: np.kron(gram(square(v, 20)), gram(square(v, 6))) + np.kron(np.eye(20), np.diag(positive(v[:6]))),
        "Kronecker eigenvectors",
    ),
    "block triangular": (
        lambda v: np.block(
            [[tridiagonal(v)[:116, :116] + 3 * np.eye(116), thin(v, 4)[4:]], [np.zeros((4, 116)), square(v, 4)]]
        ),
        "diagonal blocks",
    ),
    "saddle point": (saddle_point, "Schur complement"),
    "permutation": (lambda v: v[0] * np.eye(N)[ORDER], "permutation"),
}
