"""Python's own statements under `jit`. Most cases run on the interpreter, which needs no compiler."""

import contextlib
import copy
import itertools
import math
import operator
import sys
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import dense, regular
from interpreter import interpreted
from numpy import zeros as blank
from tracing import check_each

import lingraph as lg
from lingraph.core.structure import every_step
from lingraph.frontend.trees import flatten


def assert_same_calls(f, compiled, *calls):
    """Compares the results, their dtypes, and the arguments afterwards."""
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        (got, tree), (expected, other) = flatten((compiled(*ours), ours)), flatten((f(*theirs), theirs))
        assert tree == other
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-14, strict=True)


def constructors(x):
    F = np.eye(3)
    F[0, 1:] = x[:2]
    z, n = blank(3), np.zeros(2, int)
    n[0] = 2
    z[: n[0]] = x[: n.sum()]
    table = np.array([[x[0], 0, 1], [2, x[1], x[2]]])
    return F, z, table, np.r_[x[:2], 1, x[0]], np.c_[x, x], np.full(2, x[0]), np.arange(9.0)[x.argmax() % 9]


def numbers(x):
    s = float(x[0])
    size = math.hypot(s, 1) + math.sqrt(abs(s)) + min(s, x[1], 0.2) + max(x) + round(s) + math.floor(s)
    return size, isinstance(x, np.ndarray), isinstance(s, float), sum(v * v for v in x if v > 0)


def branches(x):
    if x[0] > 0 and not x[1] > 0:
        return x * 2
    y = x + 1 if x[2] > 0 or x[3] > 0 else x - 1
    if -0.5 < x[4] < 0.5:
        y[0] = 7
    elif x[5] > 0:
        y = -y
    return y


def writes_or_replaces(x):
    v = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] > 0:
            v[i] = i
        else:
            v = v + x
    return v


def exits(x):
    total = 0.0
    for k, v in enumerate(x):
        if v < -1:
            continue
        if v > 1.5:
            break
        total += k * v
    else:
        total = -total
    return total, k


def searches(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] > 2.5:
                return i, j
    return -1, -1


def iterates(x):
    y, steps = abs(x) + 1, 0
    while abs(y * y - abs(x)).max() > 1e-9 and steps < 50:
        y, steps = (y + abs(x) / y) / 2, steps + 1
    return y, steps


def counts(x):
    for k in itertools.count(1):
        if abs(x[0]) * 1.1**k > 5:
            break
    return k * k


def appends(x):
    states, pairs = [x[0]], []
    for a, b in zip(x, reversed(x), strict=True):
        states.append(states[-1] / 2 + a)
        pairs.append((a, a * b))
    return np.array(states), np.array([p[1] for p in pairs]), states[3], len(pairs)


def stores(x):
    n = len(x)
    costs, gains = [None] * (n + 1), [None] * n
    costs[n] = x[:2]
    for k in reversed(range(n)):
        gains[k] = costs[k + 1].sum() / 4
        costs[k] = costs[k + 1] * gains[k] / (1 + gains[k] ** 2) + x[k]
    return np.array(costs), sum(gains)


def swaps(x):
    old, new = x.copy(), np.zeros_like(x)
    for _ in range(len(x) + 1):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    return old, new


def starts_with_none(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    return best


def keeps_a_dict(x):
    state = {"mean": 0.0, "seen": 0}
    for v in x:
        state["seen"] += 1
        state["mean"] += (v - state["mean"]) / state["seen"]
    return state


def changes_its_argument(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1] / 2
    x[1:] = x[:-1]


def goes_through_other_statements(x):
    def halves(values):
        yield from (v / 2 for v in values)

    with contextlib.nullcontext(x[:3]) as first:
        try:
            match len(first):
                case 3:
                    return sum(halves(first)) if x[0] > 0 else np.sum(first, axis=0)
        finally:
            x[0] = 0


def searches_with_builtins(x):
    grid = sum(x[i] * x[j] for i, j in itertools.product(range(len(x)), range(3)))
    return any(v > 2 for v in x), all(v > -2 for v in x), max(abs(v) for v in x), grid


def multiplies_integers(x):
    factorial, total = 1, 0.0
    for k in range(1, 40):
        factorial *= k
        total += x[0] ** k / factorial
    return total


LOOPS = [
    writes_or_replaces,
    exits,
    searches,
    appends,
    stores,
    swaps,
    starts_with_none,
    keeps_a_dict,
]
LOOPS += [searches_with_builtins, changes_its_argument]
OTHERS = [numbers, multiplies_integers, branches, iterates, counts, goes_through_other_statements]


@pytest.mark.parametrize("f", LOOPS + OTHERS)
def test_it_does_what_python_does(f):
    assert_same_calls(f, interpreted(f), *[(dense(40, seed=seed),) for seed in range(3)])


def test_compiled():
    functions = [constructors, *LOOPS[:-1], *OTHERS[1:-1]]
    check_each([lambda x, f=f: [np.asarray(y) for y in flatten(f(x))[0]] for f in functions], dense(40))


@pytest.mark.parametrize("f", LOOPS)
def test_the_graph_does_not_grow_with_the_trips(f):
    short, long = ([*every_step(lg.jit(f).lower(dense(n)).trace.function)] for n in (100, 1000))
    assert len(short) == len(long)


def test_only_the_taken_branch_raises():
    class TooLarge(ArithmeticError):
        pass

    @lg.jit
    def f(x):
        assert x[0] >= 0, "negative"
        for v in x:
            if v > 9:
                raise TooLarge("over 9")
        return math.log(x[1])

    x = np.ones(50)
    assert f(x) == 0
    for at, value, kind, message in (
        (0, -1, AssertionError, "negative"),
        (30, 10, TooLarge, "9"),
        (1, 0, ValueError, "dom"),
    ):
        with pytest.raises(kind, match=message):
            f(np.where(np.arange(50) == at, value, x))


def test_a_traceback_has_the_users_lines():
    def helper(x):
        for _ in range(99):
            if x[0] > 0:
                x = x + np.ones(7)

    with pytest.raises(ValueError, match="broadcast") as caught:
        lg.jit(lambda x: helper(x)).lower(dense(3))
    own = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert (own[-1].name, own[-1].line) == ("helper", "x = x + np.ones(7)")


def test_a_function_without_source_is_traced_as_it_is():
    namespace = {"np": np}
    exec("def plain(x): return np.exp(x)\ndef chooses(x): return x if x[0] > 0 else -x", namespace)
    assert "exp" in str(lg.jit(namespace["plain"]).lower(dense(3)))
    with pytest.raises(lg.TracingError, match=r"np\.where.*source"):
        lg.jit(namespace["chooses"]).lower(dense(3))


def grows(x):
    y = x[:1]
    while y.sum() < 5:
        y = np.concatenate([y, y])
    return y


def catches(x):
    try:
        if x[0] > 0:
            raise KeyError
    except KeyError:
        return x
    return -x


def recurses(x, depth=0):
    return x if depth > 12 else recurses(x / 2, depth + 1) if x[0] > 1 else recurses(x + 1, depth + 1)


def writes_to_either(x):
    a, b = x + 1, x + 2
    (a if x[0] > 0 else b)[0] = 0
    return a


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (grows, "may shrink, but not grow"),
        (recurses, "write it as a while loop"),
        (catches, "Test for the case with an if"),
        (writes_to_either, r"its own array with \.copy\(\)"),
    ],
)
def test_a_refusal_says_what_to_write(f, message):
    with pytest.raises(lg.TracingError, match=rf"test_plain_python.py, line \d+: .*{message}"):
        lg.jit(f).lower(dense(40))


@dataclass
class Model:
    A: np.ndarray
    rate: float
    steps: int = 30
    name: str = "linear"


class Tracker:
    def __init__(self):
        self.x, self.P, self.updates, self.last = np.zeros(3), np.eye(3), 0, np.array([None])

    @property
    def spread(self):
        return np.trace(self.P) if self.P[0, 0] > sys.float_info.min else 0.0

    def update(self, z, R):
        if np.isnan(z).any():
            raise ValueError("no measurement")
        self.P += 0.1 * np.eye(3)
        K = self.P @ np.linalg.inv(self.P + R)
        self.x, self.P, self.last = self.x + K @ (z - self.x), self.P - K @ self.P, z.copy()
        self.updates += 1
        return self.spread


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_method_changes_its_object_and_a_failing_call_does_not(is_bound):
    ours, theirs, R = Tracker(), Tracker(), np.eye(3)
    update = lg.jit(ours.update) if is_bound else lg.jit(Tracker.update).__get__(ours)
    for z in dense(5, 3):
        np.testing.assert_allclose(update(z, R), theirs.update(z, R), rtol=1e-12)
    with pytest.raises(ValueError, match="no measurement"):
        update(z * np.nan, R)
    with pytest.raises(np.linalg.LinAlgError):
        update(z, -ours.P - 0.1 * np.eye(3))
    assert type(ours.updates) is int
    for name, value in vars(theirs).items():
        np.testing.assert_allclose(getattr(ours, name), value, rtol=1e-12)


def test_a_repeated_call_notices_every_change_of_structure():
    f = lg.jit(lambda m, extra=None: getattr(m, "scale", 1) * m.A.sum() * len(m.name) + (extra or {"k": 0})["k"])
    model = Model(np.ones(2), 0.5)
    assert [f(model), f(model), f(model, extra={"k": 1}), f(model, extra={"k": 2}), f(model)] == [12, 12, 13, 14, 12]
    model.scale = 2
    assert [f(model), f(model)] == [24, 24]
    model.name = "ab"
    assert f(model) == 8
    with pytest.raises((ValueError, OverflowError)):
        f(model, extra={"k": 2**70})


def test_writes_to_arguments_are_in_place_and_overlap_is_refused():
    @lg.jit
    def shift(a, b):
        a[1:] = b[:-1]
        return a

    a, b = np.zeros(5), np.arange(5.0)
    for _ in range(2):
        assert shift(a, b) is a
    np.testing.assert_equal(a, [0, 0, 1, 2, 3])
    np.testing.assert_equal(shift(a, a[::-1]), [0, 3, 2, 1, 0])
    with pytest.raises(ValueError, match="a is written to, and shares memory"):
        shift(b[1:], b[:-1])
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        shift(a, b)


def simulate(model, x, method, after=None):
    path = np.zeros((model.steps, len(x)))
    for k in range(model.steps):
        x = x + model.rate * (model.A @ x) if method == "euler" else -x
        if x[0] > 0.1:
            x = x / 2
        path[k] = x
    return (after or np.sum)(path**2)


def test_objects_have_gradients_and_options_are_static():
    model, x = Model(regular(3), 0.05), dense(3)
    gradient = lg.grad(simulate)(model, x, "euler", np.mean)
    direction, step = dense(3, 3), 1e-6
    ends = [simulate(Model(model.A + s * direction, 0.05 + s), x, "euler", np.mean) for s in (step, -step)]
    assert type(gradient) is Model
    np.testing.assert_allclose((gradient.A * direction).sum() + gradient.rate, np.subtract(*ends) / (2 * step), 1e-6)


def test_under_vmap():
    xs = dense(6, 40)
    got = lg.vmap(lambda x: (exits(x)[0], iterates(x)[0], branches(x)))(xs)
    expected = zip(*((exits(x)[0], iterates(x)[0], branches(x)) for x in xs), strict=True)
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12)


@pytest.mark.parametrize("transform", [lg.grad, lg.vmap])
def test_effects_are_refused_under_grad_and_vmap(transform):
    tracker = Tracker()

    def assigns(x):
        tracker.x = x
        return x.sum()

    for f in (changes_its_argument, assigns):
        with pytest.raises(lg.TracingError, match=r"test_plain_python.py, line \d+: .*(write|change)"):
            transform(f)(dense(3, 3))
    np.testing.assert_equal(tracker.x, np.zeros(3))


def test_lists_of_numbers_are_lists_where_python_treats_them_so():
    def shifts(window, z):
        window.insert(0, z)
        window.pop()
        return sum(window)

    for f in (shifts, lambda a, z: np.array(operator.add([z, z], a)), lambda a, z: z * isinstance(a, list)):
        assert_same_calls(f, interpreted(f), ([1.0, 2.0], 3.0))


class Body:
    def __init__(self):
        self.state, self.speed = np.arange(4.0), None
        self.position = self.state[:2]

    def move(self):
        if self.speed is None:
            self.speed = self.state[2:]
        self.speed *= 2
        self.position += self.speed
        return self.state.sum()


def test_attributes_that_are_views_of_each_other():
    ours, theirs, move = Body(), Body(), lg.jit(Body.move)
    assert [move(ours) for _ in range(3)] == [theirs.move() for _ in range(3)]
    np.testing.assert_equal(vars(ours), vars(theirs))


def test_one_array_under_two_names():
    f, x = lg.jit(lambda a, b: a if a is b else -a), dense(3)
    np.testing.assert_equal([f(x, x + 1), f(x, x), f(x, x + 1)], [-x, x, -x])


def test_an_error_that_a_try_waits_for_is_never_lost():
    def is_definite(A):
        try:
            np.linalg.cholesky(A)
        except np.linalg.LinAlgError:
            return False
        return True

    assert lg.jit(is_definite)(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="the try at"):
        lg.jit(is_definite)(-np.eye(2))


def test_the_gradient_of_a_conditional_write_in_a_batch():
    def f(x):
        a = np.ones(5)
        for i, v in enumerate(x):
            if v > 0:
                a[i % 5] += v
        return a @ a

    xs = dense(9, 40)
    totals = 1 + np.maximum(xs, 0).reshape(9, 8, 5).sum(1)
    np.testing.assert_allclose(lg.vmap(lg.grad(f))(xs), 2 * np.tile(totals, 8) * (xs > 0), rtol=1e-12)
