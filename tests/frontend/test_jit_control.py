"""Loops, branches and vmap, beside the same functions run in Python."""

import numpy as np
import pytest
from helpers import dense, regular
from tracing import assert_same, check, check_each

import lingraph as lg

la = np.linalg


def test_scans():
    def swaps(a, xs):
        return lg.scan(lambda c, x: ((c[1].T, c[0] + x, c[2]), c[0]), (a, -a, a), xs)

    def nested(a, xs):
        def outer(state, x):
            inner, path = lg.scan(lambda s, v: (s * 0.5 + v, s), state["sum"], x, reverse=True)
            return {"x": la.solve(a @ a.T, state["x"] + x), "sum": inner}, (path, None, [inner])

        return lg.scan(outer, {"sum": 0.0, "x": xs[0]}, xs)

    def fills(a, xs):
        def step(carry, _):
            i, table = carry
            table = table.copy()
            table[i] = xs[i] * table[i - 1]
            table[0, 0] += 1
            return (i + 1, table), None

        return lg.scan(step, (1, np.ones_like(xs)), length=len(xs) - 1)[0][1]

    def keeps_precision(a, xs):
        return lg.scan(lambda c, x: (c + x.sum(), c), 0, xs.astype("float32"))[0]

    def transposes(a, xs):
        return lg.scan(lambda c, x: (c.T + x, x.T), a * 2, np.stack([a, a.T, a]).transpose(1, 0, 2))

    for optimize in (True, False):
        check_each([swaps, nested, fills, keeps_precision, transposes], regular(3), dense(7, 3), optimize=optimize)


def test_a_loop_that_never_runs_raises_nothing():
    def f(a, xs):
        scanned = lg.scan(lambda c, x: (la.solve(a, c + x), c), np.ones(2), xs)
        return scanned, lg.while_loop(lambda c: c.sum() < 0, lambda c: la.inv(a) @ c, np.ones(2))

    for run in (f, lg.jit(f)):
        assert_same(run(np.zeros((2, 2)), np.zeros((0, 2))), ((np.ones(2), np.zeros((0, 2))), np.ones(2)))


def collatz(start):
    def step(state):
        value, count = state
        return lg.cond(value % 2 == 0, lambda v: v // 2, lambda v: 3 * v + 1, value), count + 1

    return lg.while_loop(lambda state: state[0] > 1, step, (start, 0))[1]


def guarded_inverse(a):
    return lg.cond(la.det(a) != 0, lambda: la.inv(a), lambda: np.zeros_like(a))


def test_a_branch_in_a_while_loop():
    assert [lg.jit(collatz)(start) for start in (1, 6, 27)] == [0, 8, 111]


def test_only_the_chosen_branch_runs():
    for a in (regular(3), np.zeros((3, 3))):
        check(
            lambda a: (guarded_inverse(a), guarded_inverse(a) + 1, lg.cond(a[0, 0] != 0, lambda: 1.0, lambda: a.sum())),
            a,
        )


def test_vmap_of_every_kind_of_step():
    def filtered(a, v, m, i):
        return lg.scan(lambda x, row: (la.solve(a, m @ x + row), x[0]), v, m)

    def assembled(a, v, m, i):
        y = np.concatenate([m, a])
        y[0] = v
        y[i] = -y[i]
        return y, a[i], m[i], v[i[0]], a[[0, 2]]

    functions = [
        filtered,
        assembled,
        lambda a, v, m, i: (
            a * v + m.sum(),
            np.tril(a).max(0),
            a.cumsum(1),
            v.argmax(),
            m,
            la.slogdet(a)[1],
            np.einsum("ij,j", a, v),
        ),
        lambda a, v, m, i: (
            lg.cond(v[0] > 0, lambda: a @ v, lambda: m[0]),
            lg.cond(m[0, 0] > 0, lambda: v, lambda: -v),
        ),
        lambda a, v, m, i: (guarded_inverse(a * i[0]), collatz(i[1] + 5), lg.vmap(lambda row: row @ m @ v)(a)),
    ]
    a, v, m, i = regular(19, 3), dense(3, 19), dense(3, 3), dense(19, 2, dtype="uint8").astype(int) % 3
    got = lg.vmap(lambda *args: [f(*args) for f in functions], (0, 1, None, 0), -1)(a, v, m, i)
    for entry in (0, 5, 18):
        for number, f in enumerate(functions):
            expected = f(a[entry], v[:, entry], m, i[entry])
            assert_same([np.asarray(leaf)[..., entry] for leaf in got[number]], [*expected], f"function {number}")


def test_vmap_axes_follow_the_arguments_structure():
    f = lg.vmap(lambda p, scale: p["w"] * p["x"] * scale, ({"w": None, "x": 1},))
    assert_same(f({"x": dense(2, 3), "w": 2.0}, scale=np.arange(3.0)), (2 * dense(2, 3) * np.arange(3)).T)
    with pytest.raises(ValueError, match="one size"):
        lg.vmap(np.add)(dense(2), dense(3))


@pytest.mark.parametrize(
    ("message", "f"),
    [
        ("keep its shape and dtype", lambda a: lg.scan(lambda c, x: (c * x, None), a[0, 0], a)),
        ("keep its shape and dtype", lambda a: lg.while_loop(lambda c: c[0] < 1, lambda c: c / 2, a[0].astype(int))),
        ("another structure", lambda a: lg.scan(lambda c, x: (x, None), (a[0], a[0]), a)),
        ("must return a pair", lambda a: lg.scan(lambda c, x: c, a[0], a)),
        ("must agree", lambda a: lg.cond(a[0, 0] > 0, lambda: a, lambda: a[0])),
        ("single truth value", lambda a: lg.cond(a > 0, lambda: a, lambda: a)),
        (
            "an array from outside a function",
            lambda a: (lambda y: lg.cond(a[0, 0] > 0, lambda: y.fill(0), lambda: None))(a.copy()),
        ),
        (
            "inside a loop or branch",
            lambda a: (lambda seen: (lg.scan(lambda c, x: (c, seen.append(x)), 0, a), seen))([]),
        ),
    ],
)
def test_what_control_flow_refuses(message, f):
    with pytest.raises(lg.TracingError, match=message):
        lg.jit(f)(dense(3, 3))
