"""Qr, Eigh and Svd meet LAPACK's test ratios on every expansion, and NumPy's functions on them match NumPy."""

import numpy as np
import pytest
from backward_graphs import check as check_backward
from decompositions import Decompositions, H, la, matrices
from differences import check_gradients
from helpers import BACK_ENDS, assert_close, b, dense, k, n, new_graph, one_node, regular, thorough, wire
from tracing import check_each

import lingraph as lg
from lingraph.core.sizes import least
from lingraph.library_nodes import Qr, Svd


@pytest.mark.parametrize("implementation", BACK_ENDS)
@pytest.mark.parametrize("dtype", ["float64", "complex64", thorough("float32"), thorough("complex128")])
def test_any_size(dtype, implementation):
    graph = Decompositions((b,), n, k, dtype, implementation)
    for rows, cols in [(1, 1), (3, 3), (2, 5), (9, 4), (17, 17), (60, 60), (70, 30), (1, 40)]:
        graph.check(stack := matrices(rows, cols, dtype))
        graph.check(stack[:1])
    for rows, cols in [(130, 101), (70, 120), (410, 16), (350, 19)]:  # past the cache, where QR has blocks
        graph.check(matrices(rows, cols, dtype)[1::3])
    for shape in [(0, 3, 3), (2, 0, 3), (2, 3, 0)]:
        graph.check(np.zeros(shape, dtype))
    for size, bad in [(3, np.nan), (3, np.inf), (30, np.nan), (30, -np.inf)]:
        stack = matrices(size, size, dtype)
        expected, stack[1, 1, 1] = graph(stack), bad
        for name, result in graph(stack).items():
            assert np.isnan(result[1]).all() or (name[0] in "qQrR" and not np.isfinite(result[1]).all()), name
            np.testing.assert_array_equal(result[2:], expected[name][2:])


@pytest.mark.parametrize("dtype", ["float64", thorough("float32")])
def test_the_iterations_converge_on_graded_bands_with_zeros(dtype):
    graph, rng = Decompositions((b,), n, k, dtype, "pure"), np.random.default_rng(0)
    for size in 5, 21:
        decades = rng.choice([0, 3, 10, 30], (400, 1, 1)) * rng.uniform(-1, 0, (400, size, size))
        kept = rng.random((400, size, size)) < rng.choice([0.7, 1], (400, 1, 1))
        a = (rng.choice([-1, 1], kept.shape) * 10**decades * kept).astype(dtype)
        wilkinson = np.diag(abs(np.arange(size) - size // 2)) + np.eye(size, k=-1)
        for stack in np.triu(np.tril(a, 1)), np.tril(np.triu(a, -1)), a, wilkinson[None].astype(dtype):
            graph.check(stack)
            for single in stack[:20]:
                graph.check(single[None])
    graph.check(np.stack([np.eye(90, k=k, dtype=dtype) for k in (1, -1, 2, 7)]))  # each zero takes a sweep


@pytest.mark.parametrize(
    ("batched", "rows", "cols", "dtype"),
    [
        (True, 3, 3, "float64"),
        (True, 2, 3, "complex64"),
        thorough(False, 3, 2, "complex128"),
        thorough(True, 9, 7, "float32"),
    ],
)
def test_fixed_sizes(batched, rows, cols, dtype):
    stack = matrices(rows, cols, dtype)
    graph = Decompositions(stack.shape[:batched], rows, cols, dtype)
    for a in [stack] if batched else stack:
        graph.check(a)


def test_half_of_the_vectors_is_refused():
    with pytest.raises(lg.GraphError, match="wire all of _u and _vh or none"):
        lg.compile(one_node(Svd("svd"), {"_a": "A"}, {"_s": "s", "_u": "U"}, A=(n, n), s=(n,), U=(n, n)))


def spectral(a):
    w, v = la.eigh(a @ H(a), "U")
    return w, v * np.exp(-w)[..., None, :] @ H(v)


def polar(a):
    u, s, vh = la.svd(a, full_matrices=False)
    return s, u @ vh


def complements(a):
    p, (u, _, vh), q = min(a.shape[-2:]), la.svd(a), la.qr(a, "complete").Q
    return [x @ H(x) for x in (u[..., p:], u[..., :1], H(vh)[..., p:], q[..., p:])]


SMOOTH = [
    lambda a: (tuple(la.qr(a)), la.qr(a, "r"), la.qr(a, "complete").R),
    lambda a: (spectral(a), la.eigvalsh(H(a) @ a + np.diag(np.arange(a.shape[-1])))),
    lambda a: (polar(a), la.svdvals(a), la.norm(a, "nuc", (-2, -1)), la.matrix_norm(a, ord=-2), la.cond(a)),
    complements,
    lambda a: la.pinv(a),
]


@pytest.mark.thorough
@pytest.mark.parametrize(("shape", "dtype"), [((26, 35), "complex128"), ((2, 27, 26), "float64")])
def test_numpys_functions_and_their_gradients(shape, dtype):
    a = dense(*shape, dtype=dtype) / 4
    others = [
        lambda a: (la.qr(a, "raw"), la.norm(a, 2, (-1, -2), True), la.matrix_rank(a), la.matrix_rank(a, 1.0)),
        lambda a: [la.cond(a[..., :26, :26] + 3 * np.eye(26), p) for p in (1, "fro", -np.inf, -2)],
        lambda a: (la.pinv(a, 0.3), la.pinv(a[..., :26, :26], rtol=0.2, hermitian=True), la.matrix_rank(a, rtol=0.3)),
    ]
    check_each([*SMOOTH, *others], a)
    check_gradients(SMOOTH, a)


@pytest.mark.thorough
def test_second_derivatives():
    functions = [
        lambda a: tuple(la.qr(a)),
        lambda a: spectral(a.mT),
        polar,
        SMOOTH[-1],
        lambda a: la.lstsq(a, a[:, 0] ** 2)[0],
    ]
    check_gradients(functions, dense(30, 18) / 4, order=2)


@pytest.mark.thorough
def test_least_squares_at_any_rank():
    tall, y = dense(40, 20, dtype="complex128"), dense(40, 2)
    solve = lg.jit(
        lambda a, y: [
            la.lstsq(a, y),
            la.lstsq(a, y[:, 0], 1e-9),
            la.lstsq(a.T, y[:20]),
            la.lstsq(a[:0], y[:0]),
            la.lstsq(a[:, :1], y),
        ]
    )
    for a in (tall, tall[:, np.arange(20) % 7], 0 * tall):
        for got, expected in zip(solve(a, y), solve.__wrapped__(a, y), strict=True):
            if len(got[1]) and not len(expected[1]):
                assert np.isnan(got[1]).all()
                got = (got[0], got[1][:0], *got[2:])  # noqa: PLW2901
            for part, reference in zip(got, expected, strict=True):
                assert_close(part, reference)
    functions = [lambda a, y: la.lstsq(a, y), lambda a, y: la.lstsq(a.T, y[:20, 0])[0]]
    check_gradients(functions, tall, y, optimize=False)


def test_gradients_where_values_repeat():
    def gradients(a):
        functions = [lambda a: (la.eigvalsh(a) ** 2).sum(), lambda a: la.norm(a, "nuc"), lambda a: np.trace(la.pinv(a))]
        return [lg.grad(f)(a) for f in (*functions, lambda a: la.eigh(a)[1].sum())]

    *finite, vectors = lg.jit(gradients)(2 * np.eye(3))
    assert_close(finite, [4 * np.eye(3), np.eye(3), -np.eye(3) / 4])
    assert not np.isfinite(vectors).any()
    with pytest.raises(lg.GradientError, match="mode 'raw'"):
        lg.grad(lambda a: la.qr(a, "raw")[0].sum())(np.eye(3))


def test_a_hand_built_graph_with_symbolic_sizes():
    p = least(n, k)
    sdfg = new_graph(A=(n, k), R=(p, k), s=(p,))
    wire(state := sdfg.add_state(), Qr("qr"), {"_a": "A"}, {"_r": "R"})
    wire(state, Svd("svd"), {"_a": "A"}, {"_s": "s"})
    for rows, cols in ((5, 3), (3, 5)):
        check_backward(sdfg, ["R", "s"], ["A"], A=dense(rows, cols), R=dense(3, cols), s=dense(3))


def test_unread_vectors_are_not_computed_and_structure_is_used():
    a = regular(60)

    def flops(f):
        return lg.jit(f).explain(a).flops / 60**3

    assert flops(lambda a: la.eigh(a)[0]) == flops(lambda a: la.qr(a)[1]) == pytest.approx(4 / 3)
    assert flops(lambda a: (la.svd(a)[1], la.norm(a, 2), la.cond(a))) == pytest.approx(8 / 3, 0.01)
    rules = lg.jit(lambda a: [la.solve(factor, a[0]) for factor in la.qr(a)]).explain(a).rules
    assert {"triangular solve", "orthogonal inverse"} <= set(rules)


def test_a_leading_vector_has_a_gradient_where_other_values_repeat():
    a = np.zeros((6, 4))
    a[:2, :2] = [[1, 2], [2, 5]]
    functions = [
        lambda a: la.eigh(a[:4] + a[:4].T)[1][:, -1] ** 2,
        lambda a: (la.svd(a).U[:, :2] ** 2, la.svd(a, False).Vh[0] ** 2),
    ]
    check_gradients(functions, a)
    gradient = lg.grad(lambda a: la.svd(a).U[0, 0] ** 2)
    corner = a[:2, :2].astype("float32")
    assert_close(gradient(corner * 1e20) * 1e20, gradient(corner))


def test_ranks_are_decided_as_in_numpy():
    x = np.linspace(0, 1000, 20_000, dtype="float32")
    line, repeated = np.stack([x, np.ones_like(x)], 1), dense(5, 3, dtype="float32")[:, [0, 1, 0]]
    functions = [
        lambda line, a: (la.lstsq(line, 2 * line[:, 0] + 500)[::2], la.pinv(line)[:, :3]),
        lambda line, a: (la.lstsq(a, a[:, 1] ** 2, 1e-10)[::2], la.pinv(a, 1e-14), la.matrix_rank(a, 1e-10)),
        lambda line, a: [la.lstsq(np.diag([1, 1e-20, 0]) + 0 * a[:3], np.ones(3), rcond)[::2] for rcond in (0, 2)],
        lambda line, a: (la.cond(0 * a), la.cond(0 * a[:3] + 1, 1)),
    ]
    check_each(functions, line, repeated)
    with pytest.raises(ValueError, match=r"matrix_rank at test_decompositions.py.*holds NaN"):
        lg.jit(lambda a: la.matrix_rank(a))(repeated * np.nan)
