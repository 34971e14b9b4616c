"""LAPACK's residual ratios stay below 30 on hard matrices, in every kernel."""

import numpy as np
import pytest
from cases import Case, Suite, precise
from helpers import BACK_ENDS, INEXACT, b, dense, n

from lingraph.library_nodes import Cholesky, Getrf, Inv, MatMul, Slogdet, Solve


def norm(a):
    return np.abs(a).sum(-2).max(-1)


def unitary(size, dtype, seed):
    return np.linalg.qr(dense(size, size, dtype=np.result_type(dtype, float), seed=seed))[0]


def hard_matrices(size, dtype):
    info = np.finfo(dtype)
    u, v = unitary(size, dtype, 1), unitary(size, dtype, 2)
    plain, grades = precise(dense(size, size, dtype=dtype)), np.geomspace(1, info.eps**0.9, size)
    tiny_corner = plain.copy()
    tiny_corner[0, 0] = info.eps**2
    general = [
        u * np.geomspace(1, info.eps**0.5, size) @ v,
        u * np.geomspace(1, 20 * info.eps, size) @ v,
        grades[:, None] * plain,
        plain * grades,
        plain * float(info.tiny / info.eps) * 4,
        plain * float(info.eps / info.tiny) / 4,
        tiny_corner,
        plain - np.diag(np.diag(plain)),
        np.eye(size)[::-1],
    ]
    gram = u * np.geomspace(1, 0.1, size) @ u.conj().T
    definite = [
        u * np.geomspace(1, 50 * size * info.eps, size) @ u.conj().T,
        grades[:, None] * gram * grades,
        gram * float(info.tiny / info.eps),
        gram * float(info.eps / info.tiny),
    ]
    return np.array(general).astype(dtype), np.array((definite * 3)[: len(general)]).astype(dtype)


def cases(a, s):
    x = dense(*a.shape[:-1], 1, dtype=a.dtype)
    return [
        Case(Getrf("lu"), {"_xin": a}, {"_xout": a, "_ipiv": np.zeros(a.shape[:-1], np.int32)}),
        Case(Solve("solve"), {"_ain": a, "_bin": a @ x}, {"_bout": x}),
        Case(Inv("inv"), {"_ain": a}, {"_aout": a}),
        Case(Inv("inv", use_getri=False), {"_ain": a}, {"_aout": a}),
        Case(Cholesky("cholesky"), {"_a": s}, {"_b": s}),
        Case(Slogdet("det"), {"_a": a}, {"_sign": a[..., 0, 0], "_logabsdet": a[..., 0, 0].real}),
    ]


def ratios(suite, a, s):
    given = {}
    for number, case in enumerate(cases(a, s)):
        given |= {f"x{number}{name}": value for name, value in case.inputs.items()}
        given |= {f"x{number}{name}": np.zeros_like(value) for name, value in case.expected.items()}
    suite.program(**given)
    got = {name: value if "ipiv" in name else value.astype(np.clongdouble) for name, value in given.items()}
    size, eps, eye = a.shape[-1], np.finfo(a.dtype).eps, np.eye(a.shape[-1])
    a, s, lu, x, factor = got["x0_xin"], got["x4_a"], got["x0_xout"], got["x1_bout"], got["x4_b"]

    swapped = a.copy()
    for matrix, pivots in zip(swapped, got["x0_ipiv"], strict=True):
        for row, pivot in enumerate(pivots):
            matrix[[row, pivot - 1]] = matrix[[pivot - 1, row]]
    logarithms = np.log(np.abs(np.diagonal(lu, 0, -2, -1)))
    return {
        "LU": norm((np.tril(lu, -1) + eye) @ np.triu(lu) - swapped) / (size * norm(a) * eps),
        "solve": norm(a @ x - got["x1_bin"]) / (norm(a) * norm(x) * eps),
        "getri": norm(got["x2_aout"] @ a - eye) / (size * norm(a) * norm(got["x2_aout"]) * eps),
        "getrs": norm(a @ got["x3_aout"] - eye) / (size * norm(a) * norm(got["x3_aout"]) * eps),
        "Cholesky": norm(factor @ factor.conj().mT - s) / (size * norm(s) * eps),
        "slogdet": abs(got["x5_logabsdet"] - logarithms.sum(-1)) / ((size + abs(logarithms).sum(-1)) * eps),
    }


def assert_ratios(suite, a, s):
    for name, values in ratios(suite, a, s).items():
        assert (values < 30).all(), f"{name} at n = {a.shape[-1]}: {values}"


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("implementation", BACK_ENDS)
def test_any_size(implementation, dtype):
    suite = Suite(cases(*hard_matrices(2, dtype)), implementation, symbols={9: b, 2: n})
    for size in (2, 5, 30, 90):
        a, s = hard_matrices(size, dtype)
        assert_ratios(suite, a, s)
        assert_ratios(suite, a[1:2], s[:1])


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize(("size", "batched"), [(3, True), (20, True), (5, False)])
def test_fixed_size(size, batched, dtype):
    a, s = hard_matrices(size, dtype)
    parts = [slice(None)] if batched else [slice(i, i + 1) for i in range(len(a))]
    suite = Suite(cases(a[parts[0]], s[parts[0]]), "pure")
    for part in parts:
        assert_ratios(suite, a[part], s[part])


def test_a_very_long_product_keeps_its_accuracy():
    a, c = np.full((2, 2**22), 0.1, np.float32), np.zeros((2, 2), np.float32)
    y = np.ones_like(a.T, order="C")
    Suite([Case(MatMul("m"), {"_a": a, "_b": y}, {"_c": c})], "pure").program(x0_a=a, x0_b=y, x0_c=c)
    assert abs(c / (2**22 * float(a[0, 0])) - 1).max() < 30 * np.finfo(np.float32).eps
