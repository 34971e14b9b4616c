"""custom_jvp and custom_vjp."""

import functools
import pickle

import numpy as np
import pytest
import scipy.special
from differences import rewritten
from helpers import assert_close, dense

import lingraph as lg


# The rules claim that the derivative of sin is 2 sin, so that it shows when they are used, at every order.
@lg.custom_jvp
def by_tangent(x):
    return np.sin(x)


by_tangent.defjvps(lambda dx, y, x: 2 * y * dx)


@lg.custom_vjp
def by_gradient(x):
    return np.sin(x)


by_gradient.defvjp(
    lambda x: (by_gradient(x), {"y": by_gradient(x), "times": 2}), lambda kept, g: (kept["times"] * kept["y"] * g,)
)


def in_loops(f, x):
    total, count = np.zeros(len(x)), 0
    for i in range(len(x)):
        total[i] = f(x[i])
    while count < x[0] ** 2 * 0 + 1:
        total, count = total + (f(x) if x[0] < 9 else x), count + 1
    return (total + lg.scan(lambda c, y: (c, f(y)), 0, x)[1] + lg.vmap(f)(x)).sum() / 4


@pytest.mark.parametrize("f", [by_tangent, by_gradient])
def test_a_rule_serves_both_modes_at_every_order_in_loops_and_batches(f):
    x = dense(40)
    assert_close(f(x), np.sin(x))
    for g in (lambda x: f(x).sum(), functools.partial(in_loops, f)):
        assert_close(rewritten(g)(x), np.sin(x).sum())
        for inner in (lg.grad, lg.jacfwd):
            assert_close(rewritten(inner(g))(x), 2 * np.sin(x))
            for outer in (lg.jacfwd, lg.jacrev):
                assert_close(rewritten(outer(inner(g)))(x), np.diag(4 * np.sin(x)))
    assert pickle.loads(pickle.dumps(f)) is f


def test_a_callback_becomes_differentiable():
    @functools.partial(lg.custom_jvp, nondiff_argnums=(0,))
    def bessel(order, x):
        return lg.callback(scipy.special.jv, x, order, x)

    @bessel.defjvp
    def _(order, primals, tangents):
        return bessel(order, *primals), (bessel(order - 1, *primals) - bessel(order + 1, *primals)) / 2 * tangents[0]

    @lg.custom_vjp
    def outside(x, count):
        return lg.callback(np.cumsum, x, x) * count, count

    outside.defvjp(
        lambda x, count: (outside(x, count), count),
        lambda count, g: (count * lg.callback(lambda g: np.cumsum(g[::-1])[::-1], g[0], g[0]), None),
    )
    x = dense(3)
    derivatives = lg.hessian(lambda x: bessel(1, x).sum()), lg.jacrev(lambda x: outside(x, 2)[0])
    second, sums = lg.jit(lambda x: [f(x) for f in derivatives])(x)
    assert_close(second, np.diag(scipy.special.jvp(1, x, 2)))
    assert_close(sums, 2 * np.tri(3))
    with pytest.raises(lg.GradientError, match="is a callback"):
        lg.jacfwd(lambda x: outside(x, 2)[0]).lower(x)


def test_a_new_rule_is_noticed():
    f = lg.custom_jvp(lambda x: x)
    slope = rewritten(lg.grad(f))
    for factor in (2, 3):
        f.defjvps(lambda dx, y, x, factor=factor: factor * dx)
        assert slope(1.0) == factor


def with_jvp(rule, function=np.sin):
    (f := lg.custom_jvp(lambda x: function(x))).defjvp(rule)
    return f


def with_vjp(fwd, bwd):
    (f := lg.custom_vjp(lambda x: x)).defvjp(fwd, bwd)
    return f


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lg.custom_jvp(lambda x: x), "rule was never given"),
        (with_jvp(lambda x, dx: (x[0], 2 * x[0])), "doesn't depend on those of the arguments"),
        (with_jvp(lambda x, dx: x[0]), "must return a pair"),
        (with_jvp(lambda x, dx: (x[0], dx[0][:1])), r"tangent of float64 \(1,\) doesn't fit a result"),
        (with_jvp(lambda x, dx: (x[0], dx[0] ** 2)), "isn't plainly linear"),
        (
            with_jvp(lambda x, dx: (x[0], lg.while_loop(lambda d: d.sum() > 1, lambda d: d / 2, dx[0]))),
            "plainly linear",
        ),
        (lambda c: with_jvp(lambda x, dx: (x[0] * c, dx[0] * c))(c), "none of the arguments"),
        (with_vjp(lambda x: (x, None), lambda _, g: g), "a tuple of 1"),
        (with_vjp(lambda x: (x, None), lambda _, g: (g.sum(),)), "doesn't fit an argument"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(lg.GradientError, match=message):
        lg.jacrev(f).lower(np.ones(3))


def test_check_grad_finds_a_rule_that_is_wrong_in_one_mode():
    with pytest.raises(AssertionError, match="forward mode gives the slope"):
        lg.check_grad(with_jvp(lambda x, dx: (x[0], dx[0] + 1), lambda x: x), dense(3))


def test_a_rule_that_clips_sees_each_call_and_serves_only_reverse_mode():
    clip = with_vjp(lambda x: (x, None), lambda _, g: (np.clip(g, -0.5, 0.5),))

    def total(x):
        return clip(x) + clip(x) + sum(clip(x) * (0.02 * i) for i in range(40))

    assert_close(rewritten(lg.grad(lambda x: total(x).sum()))(np.ones(3)), [14.5] * 3)
    assert_close(rewritten(lg.jacobian(clip))(np.ones(2)), np.eye(2) / 2)
    with pytest.raises(lg.GradientError, match="can't be run forwards"):
        rewritten(lg.jacfwd(clip))(np.ones(2))


def test_a_reverse_rule_that_solves_is_transposed():
    a = np.array([[2.0, 1], [0, 4]])
    f = with_vjp(lambda x: (np.linalg.solve(a, x), None), lambda _, g: (np.linalg.solve(a.T, g),))
    assert_close(rewritten(lg.jacfwd(f))(np.ones(2)), np.linalg.inv(a))
