"""Side effects are refused with their line, and leave the user's objects as they were. These need no compiler."""

import collections
import copy
import functools
import itertools
import random
import time
import types

import numpy as np
import pytest
import scipy.stats

import lingraph as lg

X = np.arange(1.0, 4)


def trace(f):
    return lg.jit(f).to_sdfg(X)


def line_of(f, offset=0):
    return f"test_effects.py, line {f.__code__.co_firstlineno + offset}: "


class State:
    shared = 0

    def __init__(self):
        self.x, self.count, self.none, self.history, self.table = np.zeros(3), 0, None, [], {"a": 1}
        self.window, self.seen = collections.deque([1.0], 1), set()

    def assigns(self, z):
        self.x = 0.5 * self.x + z

    def counts(self, z):
        self.count += 1

    def fills(self, z):
        self.none = types.SimpleNamespace(inside=[z])

    def creates(self, z):
        self.new = z

    def deletes(self, z):
        del self.count

    def sets(self, z):
        setattr(self, "co" + "unt", 5)

    def shares(self, z):
        State.shared += 1

    def scales(self, z):
        self.x += 1

    def logs(self, z):
        self.history.append(z)

    def pops(self, z):
        self.table.pop("a")

    def stores(self, z):
        self.table["b"] = z

    def slides(self, z):
        self.window.append(2.0)

    def notes(self, z):
        self.seen.add(1)

    def grows(self, z):
        self.table[len(self.table)] = 1


WRITES = {"assigns": "self.x", "counts": "self.count", "fills": "self.none", "creates": "self.new"}
WRITES |= {"deletes": "self.count", "sets": "self.count", "shares": "State.shared", "scales": "self.x"}
WRITES |= {"logs": "self.history", "pops": "self.table", "stores": r"self.table\['b'\]", "slides": "self.window"}
WRITES |= {"notes": "self.seen", "grows": r"self.table\[1\]"}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_refused_and_undone(name):
    state = State()
    parts, method = dict(vars(state)), getattr(state, name)
    with pytest.raises(lg.TracingError, match=line_of(method, 1) + f"this changes {WRITES[name]}"):
        trace(method)
    assert all(getattr(state, name) is part for name, part in parts.items())
    np.testing.assert_equal(vars(state), vars(State()))
    assert State.shared == 0


def test_an_error_leaves_no_tracer_behind():
    state = State()
    with pytest.raises(ZeroDivisionError):
        trace(lambda z: (state.assigns(z), 1 / 0))
    assert type(state.x) is np.ndarray


def test_a_variable_of_the_enclosing_function():
    total = 0.0

    def f(x):
        nonlocal total
        total += 1
        return x * total

    with pytest.raises(lg.TracingError, match=line_of(f, 2) + "this changes total"):
        trace(f)
    assert total == 0


def test_a_tally_only_warns():
    count, log, calls = 0, [], {"f": 0}

    def f(x):
        nonlocal count
        count += 1
        calls["f"] += 1
        return lg.scan(lambda c, y: (c + y, log.append("body")), x[0], x)[0]

    with pytest.warns(RuntimeWarning, match="changes when the function is traced") as caught:
        trace(f)
    assert (count, log, calls, len(caught)) == (1, ["body"], {"f": 1}, 3)
    with pytest.raises(lg.TracingError, match="this changes log"):
        trace(lambda x: log.append(x))
    assert log == ["body"]


def test_caches_may_be_filled():
    class Model:
        factor = None

        @functools.cached_property
        def weights(self):
            return np.sqrt(X)

        def __call__(self, x):
            if self.factor is None:
                self.factor = 2 * X
            return x * self.factor * self.weights

    trace(model := Model())
    np.testing.assert_equal(vars(model), {"factor": 2 * X, "weights": np.sqrt(X)})
    model = Model()
    trace(lambda x: lg.cond(x[0] > 0, lambda: x * model.weights, lambda: x))
    assert "weights" in vars(model)


def test_a_first_call_that_differs_from_the_others_is_refused():
    state = State()

    def f(x):
        if state.none is None:
            state.none = 1
            return x
        return -x

    with pytest.raises(lg.TracingError, match=line_of(f, 2) + r"this changes state\.none"):
        trace(f)
    assert state.none is None


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda g: g.normal()),
        (np.random.default_rng, lambda g: scipy.stats.norm.rvs(random_state=g)),
        (np.random.RandomState, lambda g: g.randn()),
        (random.Random, lambda g: g.gauss(0, 1)),
    ],
)
def test_a_draw_from_outside_is_refused_and_undone(make, draw):
    generator = make(0)
    before = copy.deepcopy(generator)
    with pytest.raises(lg.TracingError, match=line_of(draw) + "this draws from generator"):
        trace(lambda x: x + draw(generator))
    assert generator.random() == before.random()


@pytest.mark.parametrize(
    "f", [lambda x: x + np.random.normal(), lambda x: x + scipy.stats.norm.rvs(), lambda x: x + random.random()]
)
def test_the_global_generators(f):
    with pytest.raises(lg.TracingError, match=line_of(f) + "this draws from (np.)?random"):
        trace(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + np.random.default_rng().normal(),
        lambda x: x * time.perf_counter(),
        lambda x: x + random.Random().random(),
    ],
)
def test_clocks_and_fresh_entropy_are_refused(f):
    with pytest.raises(lg.TracingError, match=line_of(f) + ".*something else each time"):
        trace(f)


def test_spawning_is_a_draw():
    generator = np.random.default_rng(0)
    with pytest.raises(lg.TracingError, match="this draws from generator"):
        trace(lambda x: x + generator.spawn(1)[0].normal())


def test_a_seed_and_a_clock_that_only_times_are_allowed():
    def f(x):
        start = time.time()
        y = x + np.random.default_rng(0).normal(size=3)
        assert time.time() >= start
        return y

    assert "constant0" in trace(f).arrays


BODIES = {
    "scan": lambda g, x: lg.scan(lambda c, _: (g(c), None), x, length=3)[0],
    "while": lambda g, x: lg.while_loop(lambda c: c[0] < 9, g, x),
    "condition": lambda g, x: lg.while_loop(lambda c: g(c)[0] < 9, np.exp, x),
    "cond": lambda g, x: lg.cond(x[0] > 0, np.exp, g, x),
    "vmap": lambda g, x: lg.vmap(g)(x),
}


@pytest.mark.parametrize("name", BODIES)
def test_effects_in_a_body(name):
    def draws(x):
        own = np.random.default_rng(0)
        return BODIES[name](lambda c: c + own.normal(), x)

    def counts(x):
        trips = []
        return BODIES[name](lambda c: trips.append(1) or c + 1, x) / len(trips)

    def iterates(x):
        ticks = itertools.count()
        return BODIES[name](lambda c: c + next(ticks), x)

    for f, message in ((draws, "draws from own inside"), (counts, "changes trips inside"), (iterates, "an iterator")):
        with pytest.raises(lg.TracingError, match=line_of(f, 2) + f".*{message}"):
            trace(f)


def test_the_line_in_an_installed_package_comes_with_the_users():
    from sklearn.utils import check_random_state, shuffle  # noqa: PLC0415 - slow to import

    generator = check_random_state(0)

    def f(x):
        return x * shuffle(X, random_state=generator)

    with pytest.raises(lg.TracingError, match=line_of(f, 1)[:-2] + r" \(in sklearn's \w+.py, line \d+\): this draws"):
        trace(f)
