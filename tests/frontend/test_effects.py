"""Side effects happen at each call, or are refused with their line and leave the user's objects as they were."""

import collections
import copy
import datetime
import functools
import io
import itertools
import random
import sys
import threading
import time
import types

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import lingraph as lg

X = np.arange(1.0, 4)


def trace(f, target=None):
    """For the GPU there are no callbacks, so NumPy's draws would happen during the trace too."""
    return lg.jit(f, target=target).to_sdfg(X)


@pytest.fixture(autouse=True, params=["alone", "in company"])
def _company(request):
    """Where other threads exist, as in a notebook, the code that ran tells whose a change is."""
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    if request.param == "in company":
        thread.start()
    yield
    done.set()
    if thread.ident:
        thread.join()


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
        return z * self.count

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
        return z * State.shared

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


REFUSED = {"slides": "self.window", "notes": "self.seen"}
REPEATED = "assigns", "counts", "fills", "creates", "deletes", "sets", "shares", "scales", "logs", "pops", "stores"


@pytest.mark.parametrize("name", [*REFUSED, *REPEATED, "grows"])
def test_tracing_leaves_an_object_as_it_was(name):
    state = State()
    parts, method = dict(vars(state)), getattr(state, name)
    if name in REFUSED:
        with pytest.raises(lg.TracingError, match=line_of(method, 1) + f"this changes {REFUSED[name]}"):
            trace(method)
    else:
        assert lg.jit(method).lower(X).trace.effects.description == "changes an argument or an object"
    assert all(getattr(state, name) is part for name, part in parts.items())
    np.testing.assert_equal(vars(state), vars(State()))
    assert State.shared == 0


@pytest.mark.parametrize("name", REPEATED)
def test_a_write_happens_at_each_call(name, monkeypatch):
    def after_calls(wrap):
        monkeypatch.setattr(State, "shared", 0)
        state = State()
        method = wrap(getattr(state, name))
        results = [method(k * X) for k in range(1, 2 if name in ("deletes", "pops") else 4)]
        return results, vars(state) | {"none": state.none and vars(state.none)}, State.shared

    np.testing.assert_equal(after_calls(lg.jit), after_calls(lambda method: method))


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

    jitted = lg.jit(f)
    np.testing.assert_equal([jitted(X), jitted(X), total], [X, 2 * X, 2.0])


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
    lg.jit(lambda x: log.append(2 * x))(X)
    np.testing.assert_equal(log, ["body", 2 * X])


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


def test_a_first_call_that_differs_from_the_others():
    state = State()

    def f(x):
        if state.none is None:
            state.none = 1
            return x
        return -x

    jitted = lg.jit(f)
    np.testing.assert_equal([jitted(X), jitted(X), state.none], [X, -X, 1])


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.default_rng, lambda g: scipy.stats.norm.rvs(random_state=g)),
        (random.Random, lambda g: g.gauss(0, 1)),
    ],
)
def test_a_draw_from_outside_is_refused_and_undone(make, draw):
    generator = make(0)
    before = copy.deepcopy(generator)
    with pytest.raises(lg.TracingError, match=line_of(draw) + "this draws from generator"):
        trace(lambda x: x + draw(generator))
    assert generator.random() == before.random()


@pytest.mark.parametrize("f", [lambda x: x + scipy.stats.norm.rvs(), lambda x: x + random.random()])
def test_the_global_generators(f):
    with pytest.raises(lg.TracingError, match=line_of(f) + "this draws from (np.)?random"):
        trace(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * time.perf_counter(),
        lambda x: x + random.Random().random(),
        lambda x: x * int(time.time()),
        lambda x: x * (2.0 if time.time() > 3 else 3.0),
        lambda x: x * datetime.datetime.now().year,
        lambda x: x * pd.Timestamp.now().year,
        lambda x: x * pd.Timestamp("today").year,
        lambda x: x * (random.SystemRandom().random() < 0.9999),
        lambda x, clock=time.time: x * int(clock()),
        lambda x: x * (lambda: int(time.time()))(),
    ],
)
def test_clocks_and_fresh_entropy_are_refused(f):
    with pytest.raises(lg.TracingError, match=line_of(f) + ".*something else each time"):
        trace(f)


def test_fresh_entropy_is_refused_on_the_gpu():
    for f in (lambda x: x + np.random.default_rng().normal(), lambda x: x * (np.random.RandomState().rand() < 0.9999)):
        with pytest.raises(lg.TracingError, match="something else each time"):
            trace(f, "cuda")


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
        own = random.Random(0)
        return BODIES[name](lambda c: c + own.random(), x)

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
        trace(f, "cuda")


def test_a_clock_is_followed_through_variables_and_attributes():
    def f(x):
        start = time.time()
        box, table = types.SimpleNamespace(), {}
        box.year = start // 3e7
        table["year"] = box.year
        return x * table["year"]

    with pytest.raises(lg.TracingError, match=line_of(f, 5) + r"the function uses time\.time"):
        trace(f)


def test_clocks_that_log_and_generators_with_seeds_are_allowed():
    out, seeds = io.StringIO(), types.SimpleNamespace(first=1)

    class Timer:
        def __enter__(self):
            self.began = time.perf_counter()

        def elapsed(self):
            return time.perf_counter() - self.began

        def __exit__(self, *_):
            report(self.elapsed())

    def report(seconds):
        if seconds > 0:
            print(f"{datetime.datetime.now()}: {seconds:.3f}", file=out)
        out.write("done")

    def f(x, noise=0):
        unused = np.random.default_rng()
        with Timer():
            y = x + np.random.RandomState(0).rand(3) + np.random.RandomState(seed=seeds.first).rand(3)
        if noise:
            y = y + unused.normal()
        return y * random.Random(0).random() * copy.deepcopy(np.random.default_rng(0)).random()

    assert "constant0" in trace(f).arrays
    assert out.getvalue().endswith("done")


@pytest.mark.parametrize("start", [0, 1])
def test_the_global_generator_may_be_seeded_first(start):
    def f(x):
        np.random.seed(0)
        return x * np.random.rand(3)

    def late(x):
        first = np.random.rand() < 0.9999
        np.random.seed(0)
        return x * first

    np.random.seed(start)
    jitted = lg.jit(f, target="cuda")
    with pytest.warns(RuntimeWarning, match=line_of(f, 1) + r"np\.random changes when"):
        lowered = jitted.lower(X)
    np.testing.assert_equal(lowered.trace.constants, (np.random.RandomState(0).rand(3),))
    np.random.rand()
    assert lowered.guard.holds()
    with pytest.raises(lg.TracingError, match=line_of(late, 1) + "this draws"):
        trace(late, "cuda")


def test_timings_and_counts_of_calls_only_warn():
    times, runs = {}, collections.defaultdict(list)

    def timed(function):
        def wrapper(*args):
            start = time.perf_counter()
            result = function(*args)
            times[function.__name__] = time.perf_counter() - start
            runs[function.__name__].append(time.perf_counter() - start)
            return result

        return wrapper

    def f(x):
        f.calls += 1
        return 2 * x

    f.calls = 0

    with pytest.warns(RuntimeWarning, match="changes when the function is traced") as caught:
        trace(timed(f))
    assert (list(times), len(runs["f"]), f.calls) == (["f"], 1, 1)
    assert [warning.filename for warning in caught] == [__file__] * 3


def test_state_in_a_functions_attributes():
    def average(x):
        average.last = 0.5 * getattr(average, "last", 0.0) + x
        return average.last

    def counts(x):
        counts.n = getattr(counts, "n", 0) + 1
        return x * counts.n

    for f, expected in ((lg.jit(average), [X, 1.5 * X, 1.75 * X]), (lg.jit(counts), [X, 2 * X, 3 * X])):
        np.testing.assert_equal([f(X) for _ in expected], expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda table, x: table.__setitem__("a", table["a"] * 2),
        lambda table, x: table.__setitem__("c", 1),
        lambda table, x: table.pop("a") is None,
    ],
)
@pytest.mark.parametrize("table", [pd.DataFrame({"a": [1.0, 2], "b": ["x", "y"]}), pd.Series({"a": 1.0, "b": 2.0})])
def test_a_write_to_a_pandas_object(write, table):
    own = table.copy()
    with pytest.raises(lg.TracingError, match=line_of(write) + "this changes own"):
        trace(lambda x: write(own, x) or x)
    assert own.equals(table)


def test_a_series_keeps_no_tracer_and_is_not_written_in_a_loop():
    series = pd.Series({"k": 1.0}, dtype=object)

    def stores(x):
        series["k"] = x.sum()
        return x

    def loops(x):
        own = pd.Series({"k": 1.0})

        def body(c, _):
            own["k"] *= 2
            return c * own["k"], None

        return lg.scan(body, x, length=3)[0]

    with pytest.raises(lg.TracingError, match=line_of(stores, 1) + "this changes series"):
        trace(stores)
    assert series["k"] == 1.0
    with pytest.raises(lg.TracingError, match=line_of(loops, 4) + "this changes own inside"):
        trace(loops)


def test_objects_that_a_call_gives():
    generator, stack = functools.cache(lambda: np.random.default_rng(0)), functools.cache(lambda: [1.0, 2.0])
    stack()
    for _ in range(2):
        with pytest.raises(lg.TracingError, match=r"this draws from generator\(\)"):
            trace(lambda x: x * generator().normal(), "cuda")
    with pytest.raises(lg.TracingError, match=r"this changes stack\(\)"):
        trace(lambda x: lg.scan(lambda c, _: (c * stack().pop(), None), x, length=2)[0])
    assert stack() == [1.0, 2.0]


def test_a_body_that_keeps_its_first_value():
    def f(x):
        seen = {}

        def body(c, y):
            if "first" not in seen:
                seen["first"] = y
            return c + seen["first"], None

        return lg.scan(body, x, x)[0]

    with pytest.raises(lg.TracingError, match=line_of(f, 5) + r"this changes seen\['first'\] inside"):
        trace(f)


@pytest.mark.parametrize("in_body", [False, True])
def test_what_another_thread_changes_is_neither_refused_nor_undone(in_body):
    state, generator, drawn = State(), np.random.default_rng(0), []
    asked, answered = threading.Lock(), threading.Lock()

    def feed():
        asked.acquire()
        state.history.append(1)
        state.x += 1
        state.count = 5
        state.table["b"] = 2
        drawn.extend([np.random.rand(), generator.random()])
        answered.release()

    def f(x):
        sizes = []
        sizes.append(len(state.history) + len(state.table))
        y = x * state.x * state.count * sizes[0] * np.random.default_rng(0).normal() * (generator is not None)
        if not drawn:
            asked.release()
            answered.acquire()
        return y

    asked.acquire()
    answered.acquire()
    np.random.seed(0)
    (thread := threading.Thread(target=feed)).start()
    jitted = lg.jit((lambda x: lg.scan(lambda c, _: (f(c), None), x, length=2)[0]) if in_body else f)
    jitted.to_sdfg(X)
    thread.join()
    np.testing.assert_equal((state.history, state.x, state.count, state.table), ([1], [1] * 3, 5, {"a": 1, "b": 2}))
    assert not {np.random.rand(), generator.random()} & {*drawn}


def test_a_debuggers_hook_is_served_and_restored():
    lines = []

    def f(x):
        y = lg.scan(lambda c, _: (c + 1, None), x, length=2)[0]
        return 2 * y

    def hook(frame, event, _):
        if event == "line" and frame.f_code.co_qualname == f.__qualname__:
            lines.append(frame.f_lineno - f.__code__.co_firstlineno)
        return hook if frame.f_code.co_qualname == f.__qualname__ else None

    previous = sys.gettrace()
    sys.settrace(hook)
    try:
        trace(f)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(previous)
    assert [line for line in lines if line > 0] == [1, 2]


def test_a_refusal_names_the_function_that_wanted_an_array():
    from sklearn.preprocessing import scale  # noqa: PLC0415 - slow to import

    cases = {
        r"pandas\.Series's operator": lambda x: pd.Series(X) * x,
        r"sklearn\.preprocessing\.scale": lambda x: scale(x),
    }
    for name, f in cases.items():
        with pytest.raises(
            lg.TracingError, match=f": {name} (can't take a traced array|calls .*)\\. Compute it outside"
        ):
            trace(f)
