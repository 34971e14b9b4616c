"""Several passes over a long axis, and batches of loops, run block by block, with the same result."""

import dace
import numpy as np
import pytest
from differences import assert_gradients
from helpers import assert_close, dense, regular, spd, thorough
from tracing import assert_same, check

import lingraph as lg


def maps(f, *args):
    return sum(isinstance(node, dace.nodes.MapEntry) for node, _ in lg.jit(f).to_sdfg(*args).all_nodes_recursive())


def is_blocked(f, *args):
    return "parallel=True" in lg.jit(f).lower(*args).after("cache_blocks")


def softmax(a):
    e = np.exp(a - a.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def in_stages(a, v):
    """A sum down the columns has to wait for every block, and `a.mean(1)` is also broadcast as a row."""
    p = softmax(a * v)
    standard = (p - p.sum(0) + a.mean(1) - a.mean(1, keepdims=True)) / a.std(1, keepdims=True)
    return standard[:, ::2], softmax(standard + np.eye(len(a))), np.argmax(standard + a.T, 1), (standard**2).sum()


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (in_stages, [(601, 601), (601,)]),
        (lambda a, w: (softmax(a * w), a.min((1, 2)), softmax(a[:, 1:])), [(4000, 10, 8), (4000, 1, 8)]),
        (lambda a: lg.scan(lambda total, x: (total + softmax(x + total), None), a[0], a)[0], [(2, 3000, 100)]),
    ],
)
def test_blocks_keep_the_result(f, shapes):
    args = [dense(*shape) for shape in shapes]
    assert maps(f, *args)
    check(f, *args)


def test_one_pass_or_a_small_array_needs_no_blocks():
    assert maps(softmax, dense(2000, 200)) == 1
    assert maps(softmax, dense(200, 200)) == maps(lambda a: np.sqrt((a * a).sum(1)), dense(2000, 200)) == 0


def test_a_gradient_in_blocks_and_the_gradient_of_a_graph_with_blocks():
    a, seed, gradient = dense(2000, 200), dense(2000, 200, seed=1), np.empty((2000, 200))
    assert_close(lg.grad(lambda a: lg.logsumexp(a, 1).sum())(a), p := softmax(a))
    backward = lg.backward(lg.jit(softmax).to_sdfg(a), "__return_0", "a")
    lg.compile(backward)(a, grad___return_0=seed, grad_a=gradient)
    assert_close(gradient, p * (seed - (p * seed).sum(1, keepdims=True)))


def mixture(X, means, covariances):
    d = X[None] - means[:, None]
    w = np.exp(-0.1 * np.einsum("kni,kij,knj->kn", d, np.linalg.inv(covariances), d))
    w = w / w.sum(0)
    d = X[None] - (w @ X / w.sum(1)[:, None])[:, None]
    return np.einsum("kn,kni,knj->kij", w, d, d), w


def filters(F, series):
    def step(carry, y):
        x, P = carry
        K = np.linalg.solve(P + np.eye(3), P).T
        return (x := F @ (x + K @ (y - x)), F @ (P - K @ P) @ F.T + np.outer(y, y)), x

    return lg.vmap(lambda ys: lg.scan(step, (np.zeros(3), np.eye(3)), ys))(series)


def python_loop(A, series):
    x = np.zeros((len(A), 3, 1))
    for t in range(series.shape[1]):
        x = np.tanh(A @ x)
        x[:, 0] += series[:, t, :1]
    return x


def thin(X, w):
    return X.T @ X, X.T @ np.tanh(X @ w), np.isfinite(X).all(), X.max(0)


@pytest.mark.parametrize("extra", [0, thorough(7)])
def test_thin_products_chains_and_batches_of_loops(extra):
    cases = [
        (mixture, dense(30_000 + extra, 4), dense(3, 4), spd(3, 4)),
        (thin, dense(80_000 + extra, 5), dense(5)),
        (lambda a, s: a @ s @ a.mT, dense(720 + extra, 24, 24), dense(720 + extra, 24, 24)),
        (filters, dense(3, 3) / 3, dense(256 + extra, 30, 3)),
        (python_loop, dense(512 + extra, 3, 3) / 3, dense(512 + extra, 90, 2)),
    ]
    for number, (f, *args) in enumerate(cases):
        # With a rest, the chain's large result would have to be copied.
        assert is_blocked(f, *args) == (number != 2 or not extra), number
        assert_same(lg.jit(f)(*args), f(*args), str(number))


def test_a_symbolic_length_is_cut_if_the_first_was_long():
    f, w = lg.jit(thin, dynamic_axes={0: {0: "n"}}), dense(5)
    assert "parallel=True" not in f.lower(dense(300, 5), w).after("cache_blocks")
    assert "parallel=True" in f.lower(dense(80_000, 5), w).after("cache_blocks")
    for rows in 80_000, 1536, 3, 1:
        assert_same(f(X := dense(rows, 5), w), thin(X, w))


def test_a_failure_in_a_block_names_its_entry_in_the_whole_batch():
    @lg.jit
    def steps(A, b):
        return lg.scan(lambda x, t: (np.linalg.solve(A - t * np.eye(3), x), None), b, np.arange(1.0, 41))[0]

    A, b = 0.1 * regular(263, 3), dense(263, 3, 1)
    assert "block=" in steps.lower(A, b).after("cache_blocks")
    for entry in 0, 100, 262:
        singular = A.copy()
        singular[entry] = 5 * np.eye(3)
        if entry == 100:
            singular[1] = 30 * np.eye(3)  # an earlier block that fails at a later step
        with pytest.raises(lg.SingularMatrixError, match=f"= 4: the matrix at batch index {entry} ") as caught:
            steps(singular, b)
        assert caught.value.index == (entry,)


def test_a_loop_that_mixes_its_entries_stays_whole():
    def centred(x):
        return lg.scan(lambda x, _: (np.tanh(x - x.mean(0)), None), x, np.zeros(200))[0]

    def shifted(x):
        return lg.scan(lambda x, _: (np.tanh(x + x[::-1]), None), x, np.zeros(200))[0]

    assert not is_blocked(centred, dense(512, 3))
    assert not is_blocked(shifted, dense(512, 3))


@pytest.mark.thorough
def test_the_gradient_of_a_batch_of_loops():
    def loss(F, series):
        return (filters(F, series)[1] ** 2).sum()

    args = dense(3, 3) / 3, dense(256, 10, 3)
    assert_gradients(loss, args, lg.jit(lg.grad(loss, (0, 1)))(*args))


def test_weighted_normal_equations_of_symbolic_length_form_no_square_matrix():
    def newton(X, w):
        p = 1 / (1 + np.exp(-X @ w))
        return (X.T * (p * (1 - p))) @ X

    args = dense(300_007, 6), dense(6)
    assert_close(lg.jit(newton, dynamic_axes={0: {0: "n"}})(*args), newton(*args))
