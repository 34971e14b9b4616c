"""jvp, Jacobians and Hessians. The rules of single operations are in test_gradient_rules.py."""

import numpy as np
import pytest
from differences import rewritten
from helpers import assert_close, dense, regular, spd

import lingraph as lg

la = np.linalg
MODES = lg.jacfwd, lg.jacrev, lg.jacobian


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.array([(f(x + h) - f(x - h)) / 2e-6 for h in steps])
    return np.moveaxis(columns, 0, -1).reshape(*np.shape(f(x)), *x.shape)


def newton(a):
    x = np.ones(len(a))
    while abs(x**3 - (a @ a[0]) ** 2).max() > 1e-13:
        x = x - (x**3 - (a @ a[0]) ** 2) / (3 * x**2)
    return x


def with_exits(a):
    total = np.zeros(len(a))
    for i in range(len(a)):
        if a[i, 0] > 1:
            continue
        total[: i + 1] += np.sin(a[i, : i + 1] + total[0])
        if total.sum() > 50:
            break
    return total


CONTROL = [
    newton,
    with_exits,
    lambda a: lg.scan(lambda c, row: ((np.tanh(a @ c[0] + row), c[0], c[2] + 1), c[1]), (a[0], np.ones(4), 0), a)[1],
    lambda a: lg.cond(a[0, 0] > 0, lambda: la.inv(a), lambda: a * 0 + 1),
    lambda a: (a[a > 0.1] ** 3).sum() * a[0],
    lambda a: lg.vmap(lambda row: row @ a if row[0] > 1 else np.sort(row) ** 2)(a),
]


@pytest.mark.thorough
def test_loops_and_branches_in_every_mode():
    a = regular(4)
    for f in CONTROL:
        expected = differences(f, a)
        for mode in MODES[:2]:
            np.testing.assert_allclose(rewritten(mode(f))(a), expected, atol=1e-7)
        total = lg.grad(lambda a, f=f: (f(a) ** 2).sum())
        np.testing.assert_allclose(
            rewritten(lg.jacfwd(total))(a), differences(rewritten(total), a), rtol=1e-6, atol=1e-5
        )


def test_compiled_jacobians_of_a_batch_of_any_size():
    def f(p, x):
        turn = np.array([[np.cos(p[0]), -np.sin(p[0]), 0], [np.sin(p[0]), np.cos(p[0]), 0], [0, 0, 1]])
        y = turn @ x + p[1:]
        return np.where(x[0] > 0, y[:2] / (3 + y[2] ** 2), y[1:])

    jacobians = lg.jit(
        lg.vmap(lambda p, x: [mode(f)(p, x) for mode in MODES[:2]]), dynamic_axes={0: {0: "n"}, 1: {0: "n"}}
    )
    for count in (67, 3):
        ps, xs = dense(count, 4), dense(3, count).T
        expected = [differences(lambda p, x=x: f(p, x), p) for p, x in zip(ps, xs, strict=True)]
        for got in jacobians(ps, xs):
            np.testing.assert_allclose(got, expected, atol=1e-8)


def test_forward_mode_has_one_loop_no_tape_and_one_factorisation():
    def f(p, ys):
        return lg.scan(lambda x, y: (la.solve(np.outer(x, x) + np.eye(40), y * p[0] + p[1]), None), ys[0], ys)[0]

    text = lg.jacfwd(f).lower(np.ones(2), dense(9, 40)).after("dce")
    assert (text.count("scan("), text.count("getrf(")) == (1, 1)
    assert "carries=2, sliced=1} : f64[40], f64[2,40]\n" in text
    assert "f64[2,40,40], i32" not in text


def test_the_cheaper_mode_is_chosen():
    t = np.linspace(0, 1, 500)
    for f, x, better in (
        (lambda p: np.sin(p[0] * t) * p[1], np.ones(2), lg.jacfwd),
        (lambda x: np.sin(x) @ t, t, lg.jacrev),
    ):
        assert str(lg.jacobian(f).lower(x)) == str(better(f).lower(x))


def test_nested_arguments_and_results():
    def f(p, scale, x):
        return {"y": p["w"] * np.sin(x) * scale, "z": (p["b"][0] ** 2, x.sum())}, x * 2

    p, x = {"w": dense(3), "b": [np.float64(2), np.float32(1)]}, dense(3, seed=1)
    for mode in MODES:
        jacobian, aux = rewritten(mode(f, (0, -1), has_aux=True))(p, 2, x)
        assert_close(aux, 2 * x)
        assert_close(jacobian["y"][0]["w"], np.diag(2 * np.sin(x)))
        assert_close(jacobian["y"][1], np.diag(2 * p["w"] * np.cos(x)))
        assert (jacobian["z"][0][0]["b"], jacobian["y"][0]["b"][0].tolist()) == ([4, 0], [0, 0, 0])
        assert_close(jacobian["z"][1][1], np.ones(3))
    (xx, xw), (wx, ww) = rewritten(lg.hessian(lambda x, w: (x**2) @ w, (0, 1)))(x, p["w"])
    assert_close([xx, xw, wx, ww], [np.diag(2 * p["w"]), np.diag(2 * x), np.diag(2 * x), np.zeros((3, 3))])


def test_jvp_on_plain_arrays():
    (y, count), (dy, none), aux = lg.jvp(
        lambda a, b: ((a * b, (a > 1).sum()), "kept"), ([1.0, 2], 3.0), ([1, 0], 0.5), True
    )
    assert (y.tolist(), count, dy.tolist(), none, aux) == ([3, 6], 1, [3.5, 1], 0, "kept")


def test_complex_numbers():
    z, x, a = dense(3, dtype="complex128"), dense(3), regular(3, dtype="complex128")
    for mode in MODES:
        assert_close(rewritten(mode(lambda z: la.solve(a, z**2), holomorphic=True))(z), la.inv(a) * 2 * z)
        assert_close(rewritten(mode(lambda z: abs(z) ** 2))(z), np.diag(2 * z))
        assert_close(rewritten(mode(lambda x: np.exp(1j * x)))(x), np.diag(1j * np.exp(1j * x)))
    assert_close(rewritten(lg.hessian(lambda z: (z**3).sum(), holomorphic=True))(z), np.diag(6 * z))


def test_derivatives_of_derivatives():
    S, x = spd(3), dense(3)

    def f(x):
        return x @ la.solve(S, x) + (x**4).sum()

    third = np.zeros((3, 3, 3))
    third[range(3), range(3), range(3)] = 24 * x
    for outer in MODES[:2]:
        for inner in (lg.jacfwd, lg.grad):
            assert_close(rewritten(outer(inner(f)))(x), 2 * la.inv(S) + np.diag(12 * x**2))
        assert_close(rewritten(outer(lg.hessian(f)))(x), third)


def test_a_tangent_without_a_rule_is_refused_only_if_it_is_needed():
    def f(x, wanted):
        return lg.scan(lambda c, _: ((c[0] * 2, lg.callback(np.sin, x, c[0])), None), (x, x), length=3)[0][wanted]

    assert_close(rewritten(lambda x: lg.jacfwd(f)(x, 0))(np.ones(2)), 8 * np.eye(2))
    with pytest.raises(lg.GradientError, match=r"sin at .* is a callback.*custom_jvp"):
        lg.jacfwd(f).lower(np.ones(2), 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lg.jvp(np.sin, np.ones(2), np.ones(2)), "as tuples"),
        (lambda: lg.jvp(np.sin, (np.ones(2),), (np.ones(3),)), r"tangent of float64 \(3,\) doesn't fit an argument"),
        (lambda: lg.jvp(np.sin, (np.ones(2),), (np.ones(2) * 1j,)), "tangent of complex128"),
        (lambda: lg.jvp(np.add, (1.0, 2.0), (1.0,)), "another structure"),
        (lambda: lg.jacfwd(np.sin)(np.arange(2)), "argument 0 holds int64"),
        (lambda: lg.jacrev(np.argmax)(np.ones(2)), "a result holds int64"),
        (lambda: lg.jacobian(np.sin)(np.ones(2) * 1j), "needs holomorphic=True"),
        (lambda: lg.jacfwd(np.sin, holomorphic=True)(np.ones(2)), "must be complex"),
        (lambda: lg.hessian(np.sin, 1)(np.ones(2)), "argnums=1"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(lg.GradientError, match=message):
        call()


def test_the_curvature_of_sinc_near_zero():
    curvature = rewritten(lg.vmap(lg.hessian(np.sinc)))(np.array([0, 1e-9, 1e-7, 0.5]))
    np.testing.assert_allclose(curvature, [*[-(np.pi**2) / 3] * 3, 16 / np.pi - 2 * np.pi], rtol=1e-12)


def test_check_grad_converts_the_function():
    assert lg.check_grad(lambda a: np.array([a[0], a[1] ** 2]) if a[0] > 0 else a, np.ones(2)) < 1e-5
