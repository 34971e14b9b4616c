"""Traced NumPy functions give NumPy's values, shapes and dtypes."""

import dace
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import dense, regular, spd, thorough
from tracing import assert_same, check, check_each

import lingraph as lg
from lingraph.library_nodes.scalar.table import SCALARS

la = np.linalg
EDGES = {
    "f": [0.0, -0.0, 0.3, -0.7, 1, -1, 2.5, -3, np.inf, -np.inf, np.nan],
    "c": [0.3 + 0.2j, -0.7 + 1j, 2, -1.5j + 0.1, 0.3 - 0.4j],
    "i": [0, 1, -1, 2, -3, 7, 70],
    "u": [0, 1, 2, 7, 200],
    "b": [False, True],
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int32", "uint8", "bool"])
def test_every_ufunc_at_the_edges(dtype):
    def applied(ufunc):
        def f(a, b):
            return ufunc(*(a, abs(b) if ufunc is np.power and dtype == "int32" else b)[: ufunc.nin])

        f.__name__ = ufunc.__name__
        return f

    def exists(ufunc):
        try:
            dtypes = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))
        except TypeError:
            return False
        # NumPy's integer reciprocal of 0 depends on the processor.
        return np.float16 not in dtypes and not (ufunc is np.reciprocal and dtypes[0].kind in "iu")

    values = np.array(EDGES[np.dtype(dtype).kind], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    check_each(
        [
            applied(ufunc)
            for name in sorted(name for name, scalar in SCALARS.items() if scalar.ufunc)
            if exists(ufunc := getattr(np, name))
        ],
        a,
        b,
    )


def test_promotion():
    functions = [
        lambda f, i, u, s, k: (f * 2.5, f + i, i / 2, i // 2, u + 1, u * 1.5, f * 1j, f * np.float64(2), i * True),
        lambda f, i, u, s, k: (
            f * s,
            f * (s + 1),
            f * np.exp(s),
            i * k,
            i * s,
            u < 300,
            u > -k,
            f**k,
            i**2,
            f**-1,
            f**0.5,
        ),
        lambda f, i, u, s, k: (
            np.where(i > 0, f, 0),
            np.where(f, i, s),
            np.clip(f, 0, s),
            u.clip(-5, 3),
            np.clip(i, None, 0.5),
        ),
        lambda f, i, u, s, k: (
            f.astype(int),
            i.astype(bool),
            (f * 1j).imag,
            f.real,
            f.imag,
            (f + 1j).conj(),
            np.add(i, i, dtype="int64"),
        ),
        lambda f, i, u, s, k: (
            u.astype("uint64") > i.astype("int64"),
            u.sum(),
            (f > 0).cumsum(),
            i.mean(),
            u.prod(),
            np.rad2deg(f),
        ),
    ]
    check_each(functions, dense(5, dtype="float32"), dense(5, dtype="int32"), dense(5, dtype="uint8"), 0.5, 3)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 4, 5), "float64"), ((3, 700, 41), "float32"), ((20, 3, 300), "complex128")]
)
def test_reductions(shape, dtype):
    functions = [
        lambda a: (
            a.sum(),
            a.sum(1),
            (a * a).sum((0, 2)),
            (a + 1).sum((1, 2), keepdims=True),
            (a - 1).mean(0),
            a.sum(()),
        ),
        lambda a: (
            a.max(),
            (2 * a).min(-1),
            (a + 1).max(1),
            a.argmax(),
            a.argmin(1, keepdims=True),
            np.cos(a[:, :3]).prod(1),
        ),
        lambda a: (
            a.var(),
            a.std(1, ddof=1),
            (a.real > 2).any(1),
            (a.real < 3).all(),
            a.cumsum(1),
            np.trace(a, 1, 1, 2),
        ),
        lambda a: (
            la.norm(a),
            la.norm(a, axis=1),
            la.norm(a, 1, (0, 2)),
            la.norm(a, -np.inf, (2, 1), True),
            la.norm(a, 3, 0),
        ),
        lambda a: (
            a[:0].sum(0),
            a[:, :0].prod(1),
            a[:0].max(1),
            la.norm(a[0, 0], np.inf),
            la.norm(a[0, 0], 0),
            (a.T * 2).sum(2),
        ),
    ]
    check_each(functions, dense(*shape, dtype=dtype))


def test_nan_in_reductions():
    a = dense(3, 40)
    a[1, [7, 20]], a[2] = np.nan, -np.inf
    columns = dense(43, 43)
    np.fill_diagonal(columns[:, :42], np.nan)

    def extremes(a, axis):
        return a.max(axis), (a + 1).min(axis), a.argmax(axis), a.argmin(axis), a.any(axis)

    check(lambda a, columns: (*extremes(a, 1), *extremes(columns, 0)), a, columns)


def test_one_truth_decides_a_long_reduction_wherever_it_is():
    def f(a):
        some = (a > 0.1).any(0), (a > 0.2).max(1), (a > 0.3).sum(0, dtype=bool), (a[:, 42:] > 0.4).any()
        return *some, (a < 0.5).all(1), (a < 0.6).min(0), (a < 0.7).prod(1, dtype=bool), (a[41:] < 0.8).all()

    check(f, np.diag([1.0] * 42 + [0.0]))


def test_the_first_extreme_among_narrow_elements():
    def f(mask, small):
        return mask.argmax(), mask.argmax(0), (~mask).argmin(1), small.argmax(1, keepdims=True), small.argmin()

    check(f, np.triu(np.ones((70, 600), bool), 540), np.arange(90_000).astype(np.int16).reshape(2, -1))


@pytest.mark.parametrize("dtype", ["float32", thorough("complex128")])
def test_a_product_overflows_only_where_numpys_does(dtype):
    def f(a, counts):
        whole = counts.prod(), (2 * counts).prod(), a.prod(), a[:, :-2].prod()
        started = a[:2, :3:2].prod(1, initial=1 / large, keepdims=True), a[:, ::2].prod(initial=0)
        return *whole, *started, a.prod(1), (a.T * 1).prod(0), (a[:, :8] * -1).prod(1), a[:0].prod(0)

    large = 2.0 ** (np.finfo(dtype).maxexp - 4)
    a = np.tile([large, 1 / large], (19, 150)).astype(dtype)
    a[:, 0] *= np.linspace(0.5, 1.5, 19)
    check(f, a, np.arange(2000).astype(dtype))


def test_logsumexp():
    a, weights = np.array([[1000.0, 1000, 0], [-np.inf] * 3, [np.inf, 0, 1]]), np.array([1.0, 2, 0])
    for f in (lg.logsumexp, lg.jit(lg.logsumexp, static_argnums=1)):
        assert_same(f(a, 1), scipy.special.logsumexp(a, 1))
        assert_same(f(a[0], None, weights), scipy.special.logsumexp(a[0], None, weights))


def test_views_and_assembly():
    table = dense(3, 4)
    functions = [
        lambda a, v: (
            a.T,
            a.mT,
            a[::-1, 1:, ::-2],
            a[1],
            a[..., None, 2],
            a[1, 2, 3],
            a[5:],
            np.flip(a, 1),
            np.moveaxis(a, 0, 2),
        ),
        lambda a, v: (
            a.reshape(6, -1),
            a.T.reshape(4, 6),
            a[:, ::2].ravel(),
            a.reshape(4, 6, order="F"),
            a.T[1:].T.reshape(6, 3)[::2],
        ),
        lambda a, v: (
            np.diag(v),
            np.diag(v, -2),
            np.diag(a[0], 1),
            a.diagonal(-1, 1, 2),
            np.tril(a, 1),
            np.triu(v),
            np.broadcast_to(v, (2, 4)),
        ),
        lambda a, v: (
            np.stack([v, 2 * v], 1),
            np.concatenate([a, a[:, :1]], 1),
            np.concatenate([a, v], None),
            np.hstack([v, 1]),
            np.vstack([v, a[0]]),
        ),
        lambda a, v: (
            np.block([[a[0], table], [v, v]]),
            np.column_stack([v, a[0].T]),
            np.kron(a[0], v),
            np.outer(a, v),
            np.stack([v[0], v[1]]),
        ),
        lambda a, v: (
            np.zeros_like(a),
            np.ones_like(v, int, shape=(2, 2)),
            np.full_like(a, v),
            a[0] @ np.eye(4) + table,
            3 * np.eye(4) - v,
            1.5,
        ),
    ]
    check_each(functions, dense(2, 3, 4), dense(4))


def test_integer_indices():
    mask = np.array([True, False, True])
    functions = [
        lambda a, i, k: (
            a[i],
            a[:, i],
            a[i, :, i],
            a[:, i, i],
            a[1, :, i],
            a[i[:, None], i],
            a[..., [0, -1]],
            a[:, mask],
            a.T[i, ::-1],
        ),
        lambda a, i, k: (
            a[k],
            a[k, k],
            a[k][i],
            a[:, k, None].T,
            a[i, ..., k],
            np.take(a, i),
            a.take(i, 2),
            a[[k, 0]],
            a[i[:0]],
        ),
        lambda a, i, k: np.take_along_axis(a, a.argmax(1, keepdims=True), 1),
    ]
    check_each(functions, dense(2, 3, 4), np.array([1, -2, 1], np.int32), -1)


def test_writes_reach_every_view():
    def f(a, i):
        y = a.copy()
        row, corner, before = y[1], y[0, 0], y * 1
        y += y.T
        row[::2] *= 2
        y[1:, 0] = y[:-1, 0]
        y.reshape(-1)[::5] -= 1
        y[i] = y[i] * [[2], [3]]
        y[i[0]][1:] += 1
        y[i[1], 2] = 5
        y[y < -1] = 0
        y.T.ravel()[0] = 99  # a copy
        np.fill_diagonal(y[1:], 4)
        np.multiply(row, row, out=y[3])
        element = y[2, 2, ...]
        element += 5
        total = y.sum()
        alias = total
        total += 1
        return y, row, corner, before, total, alias

    check(f, dense(4, 4), np.array([2, 0]))
    check(f, dense(4, 4), np.array([2, 0]), optimize=False)


@pytest.mark.parametrize("dtype", [thorough("complex64"), "int64"])
def test_products(dtype):
    functions = [
        lambda a, m, v: (
            a @ m,
            v @ m,
            a @ v,
            v @ v,
            a.dot(m),
            np.dot(m, a.mT),
            np.dot(v, 2),
            np.inner(a, v),
            np.vdot(v, v),
            (a > 0) @ (m > 0),
        ),
        lambda a, m, v: (
            np.tensordot(a, a, ([0, 2], [0, 2])),
            np.tensordot(v, v, 0),
            la.multi_dot([v, m, m.T, m]),
            la.matrix_power(m, 5),
            la.matrix_power(m, 0),
        ),
        lambda a, m, v: (
            np.einsum("ii", m),
            np.einsum("ii->i", m),
            np.einsum("...j,j", a, v),
            np.einsum("bij,jk,blk->lbi", a, m, a),
        ),
        lambda a, m, v: (
            np.einsum("ij,ij->", m, m[:1]),
            np.einsum("bij,k->kb", a, v),
            np.einsum("ji", m),
            np.einsum("i,i,i->i", v, v, v),
            a[..., :0] @ m[:0],
        ),
    ]
    check_each(functions, *(dense(*shape, dtype=dtype) for shape in ((2, 3, 4), (4, 4), (4,))))


@pytest.mark.parametrize(
    ("batch", "size", "dtype"), [((), 3, "float32"), ((21,), 3, "float64"), ((2,), 40, "complex128")]
)
def test_linear_algebra(batch, size, dtype):
    functions = [
        lambda a, s, b: (
            la.solve(a, b),
            la.solve(a, b[..., 0, :1].sum() * np.ones(size, dtype)),
            la.inv(a.mT),
            la.det(a / 2),
            tuple(la.slogdet(a)),
        ),
        lambda a, s, b: (
            la.cholesky(s),
            la.cholesky(s, upper=True),
            la.matrix_power(a, -2),
            la.solve(la.inv(s) @ a, (a @ b + 1)[..., ::-1]),
        ),
    ]
    check_each(
        functions,
        regular(*batch, size, dtype=dtype),
        spd(*batch, size, dtype=dtype),
        dense(*batch, size, 2, dtype=dtype),
    )


@pytest.mark.parametrize("size", [4, 30])
def test_scipys_solvers(size):
    def f(module, s, b):
        lu, upper = module.lu_factor(s[::-1]), module.cho_factor(s)
        triangular = [module.solve_triangular(s, b, trans, lower=True) for trans in (0, "T", "C")]
        return lu, module.lu_solve(lu, b, trans=2), np.triu(upper[0]), module.cho_solve(upper, b[:, 0]), triangular

    s, b = spd(size, dtype="complex128"), dense(size, 2)
    expected = f(scipy.linalg, s, b)
    assert_same(lg.jit(lambda s, b: f(lg.linalg, s, b))(s, b), expected)
    assert_same(f(lg.linalg, s, b), expected)


def test_large_elementwise_loops():
    functions = [
        lambda a, v: (
            0.5 * (a + a.T),
            np.exp(a) * v,
            np.log(abs(a) + 1)[::-1, ::2] - v[:, None],
            a.reshape(-1, 3) * v[:3],
        ),
        lambda a, v: (a.reshape(3, 111, 333).transpose(2, 0, 1) + 1, np.sqrt((a * a).sum(0)), np.tril(a) + np.eye(333)),
    ]
    check_each(functions, dense(333, 333), dense(333))


@pytest.mark.parametrize("dtype", [np.float64, thorough(np.float32), thorough(np.int32)])
def test_a_transposed_operand_whose_stride_is_a_power_of_two(dtype):
    def f(a, b):
        return (
            a[0] + a[0].T,
            np.tril(a.mT[:, 3:70, 1:132] - b[:67, :131]),  # a batch, with tiles that are cut short on both sides
            (a[1].T * b[:256, :256])[:, None, :, None] + 1,
        )

    args = (100 * dense(2, 256, 256)).astype(dtype), (100 * dense(300, 300)).astype(dtype)
    graph = lg.jit(f).to_sdfg(*args)
    graph.expand_library_nodes()
    tasklets = (node for node, _ in graph.all_nodes_recursive() if isinstance(node, dace.nodes.Tasklet))
    assert sum("each_element_staged" in node.code.as_string for node in tasklets) == 3
    check(f, *args)
