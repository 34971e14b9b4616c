"""Known zeros and ones in small matrices."""

import numpy as np
import pytest
from differences import rewritten
from helpers import assert_close, dense, spd
from interpreter import interpreted

import lingraph as lg

SELECT = np.array([[1, 0, 0, 0], [0, 0, 1, 0]])


def filled(x):
    F = np.eye(4)
    F[0, 1], F[2, 3] = x[0], np.sin(x[1])
    return F


def flops(f, *args):
    return lg.jit(f).explain(*args).flops


def test_only_the_other_elements_cost_operations():
    x, P = dense(4), spd(4)
    assert flops(lambda P: SELECT @ P @ SELECT.T, P) == 0
    assert flops(lambda x, P: filled(x) @ P, x, P) == 1 + 8 * 2
    assert flops(lg.vmap(lambda x, P: filled(x) @ P), dense(50, 4), spd(50, 4)) == 50 * (1 + 8 * 2)
    assert flops(lambda x, P: (np.eye(4) + x[0] * np.eye(4, k=1)) @ P, x, P) == 12 * 2
    assert flops(lg.jacfwd(lambda x: np.exp(x)), x) == 4


def test_a_loop_knows_the_zeros_of_what_stays_the_same():
    def f(x, P):
        F = filled(x)
        return lg.scan(lambda P, _: (F @ P, None), P, length=100)[0]

    assert flops(f, dense(4), spd(4)) == 1 + 100 * 8 * 2


def test_dense_work_is_left_to_its_kernels():
    def f(A, x):
        A = A.copy()
        A[0, 0] = 0
        return np.tanh(A @ A @ x)

    assert "unrolled" not in lg.jit(f).lower(dense(8, 8), dense(8)).after("scalarize")


def test_nan_is_hidden_only_in_products():
    def f(x):
        scaled = filled(x) * x[3] + 0.0
        return scaled, -(filled(x) * 0), np.eye(4, k=1) @ scaled[:, :2]

    x = np.array([1, 2, 3, np.nan])
    scaled, zeros, product = rewritten(f)(x)
    assert np.isnan(scaled).all()
    assert np.signbit(zeros).all()
    assert np.isnan(product[0, 1])


def test_constants_whose_zeros_move_are_soon_taken_for_dense():
    H = np.zeros((3, 4))
    f = rewritten(lambda P: H @ P)
    graphs = set()
    for i in range(6):
        H.flat[i] = i + 1
        assert_close(f(P := spd(4)), H @ P)
        graphs.add(next(iter(f.cache._entries)).graph)
    assert len(graphs) == 3


def random_program(rng):
    """Products, sums, views and writes of 4×4 matrices, of which some are sparse. The matrices may have a batch."""
    steps = [
        lambda a, b: a @ b,
        lambda a, b: a.mT @ a - b,
        lambda a, b: a * b + b[..., ::-1, :1],
        lambda a, b: np.tril(a) + np.tanh(b[..., :1, :1]) * np.eye(4),
        lambda a, b: a @ np.concatenate([SELECT, SELECT[::-1] * 0.5]) + b.sum(-1, keepdims=True) / 4,
        lambda a, b: np.where(a > b, 0, a) @ np.eye(4, k=1),
        lambda a, b: np.concatenate([a[..., :2], np.zeros_like(a[..., :2])], -1) @ b,
        lambda a, b: np.linalg.solve(np.eye(4) * 9 + np.tanh(a), b),
        lambda a, b: a + b.mean(tuple(range(b.ndim - 2))),
    ]
    plan = [(steps[rng.integers(len(steps))], *rng.integers(3 + i, size=2)) for i in range(7)]

    def program(a, b):
        made = [a, b, filled(b[0])]
        for step, i, j in plan:
            made.append(step(made[i], made[j]))
        return made[-3:]

    return program


@pytest.mark.parametrize("batch", [(), (2,), (33,), (33, 2)])
def test_random_programs(batch):
    a, b = dense(*batch, 4, 4), dense(4, 4, seed=1)
    written_out = 0
    for seed in range(6):
        program = random_program(np.random.default_rng([seed, *batch]))
        written_out += "unrolled" in lg.jit(program).lower(a, b).after("scalarize")
        for got, expected in zip(rewritten(program)(a, b), program(a, b), strict=True):
            assert_close(got, expected, f"seed {seed}")
    assert written_out >= 3


def test_a_stored_array_is_shared_by_the_batch():
    def f(x):
        A = np.eye(3)
        A[1, 1] = x[0]
        return np.array([A, -A, A @ A, A.T, A * x, A + x]).sum((1, 2))

    slopes, X = lg.vmap(lg.jacrev(f)), dense(11, 3)
    assert_close(slopes(X), interpreted(slopes, "dce")(X))


def test_compiled_and_saved_and_differentiated(tmp_path):
    def f(x, P, counts, weights):
        return filled(x) @ P * np.where(counts > 0, weights, counts)

    args = dense(35, 4), dense(4, 35, 4).transpose(1, 2, 0), dense(35, 4, dtype="int32"), dense(35, dtype="float32")
    lg.jit(lg.vmap(f)).to_sdfg(*args).save(path := tmp_path / "a.sdfg")
    assert "Unrolled" in path.read_text()
    assert_close(lg.jit(lg.vmap(f))(*args), [*map(f, *args)])

    x, P, slope = dense(4), spd(4), np.empty(4)
    lg.jit(lambda x, P: filled(x) @ P).to_sdfg(x, P).save(path)
    backward = lg.compile(lg.backward(lg.load(path), "__return_0", "x"))
    backward(x=x, P=P, grad___return_0=np.ones((4, 4)), grad_x=slope)
    assert_close(slope, [P[1].sum(), np.cos(x[1]) * P[3].sum(), 0, 0])
