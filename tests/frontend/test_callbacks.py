"""Callbacks, and what goes through them: draws of random numbers, and messages."""

import logging
import warnings

import numpy as np
import pytest
import scipy.special
from helpers import dense

import lingraph as lg

X = np.arange(1.0, 4)


def test_callbacks_run_in_order_in_every_kind_of_loop_and_branch():
    def f(x, seen):
        def note(*what):
            lg.callback(seen, None, *what)

        note("start")
        for k in range(40):
            x = lg.callback(np.roll, x, x, shift=1) + 1
            if x[0] > 30:
                note("large", k)
        x = lg.scan(lambda c, _: (c + 1, note("scan")), x, length=3)[0]
        x = lg.while_loop(lambda c: c[0] < 50, lambda c: (note("while", c[0]), c + 1)[1], x)
        lg.cond(x[0] > 0, lambda: note("yes"), lambda: note("no"))
        return lg.callback(lambda v: {"pair": (v[::-1], len(v))}, {"pair": (x, 0)}, x[::-1])["pair"]

    ours, theirs, compiled = [], [], lg.jit(f)
    add = lambda *what: ours.append(what)  # noqa: E731
    for _ in range(2):
        np.testing.assert_equal(compiled(X, add), f(X, lambda *what: theirs.append(what)))
    assert ours == theirs
    assert len(ours) > 40


def test_exceptions_are_passed_on_and_results_are_checked():
    def fussy(x):
        if x[0] == 0:
            raise KeyError("zero")
        return x if x[0] > 0 else x[:1]

    f = lg.jit(lambda x: 2 * lg.callback(fussy, x, x))
    with pytest.raises(KeyError, match="zero"):
        f(0 * X)
    with pytest.raises(TypeError, match=r"fussy at test_callbacks.py, line \d+ gave float64\[1\], not float64\[3\]"):
        f(-X)
    np.testing.assert_equal(f(X), 2 * X)


def zeta(x):
    return lg.callback(scipy.special.zeta, x, x + 1)


def test_under_vmap_and_grad():
    np.testing.assert_equal(lg.vmap(zeta)(X), scipy.special.zeta(X + 1))
    np.testing.assert_equal(lg.grad(lambda x: x @ zeta(lg.stop_gradient(x)))(X), scipy.special.zeta(X + 1))
    with pytest.raises(lg.GradientError, match=r"zeta at test_callbacks.py, line \d+ is a callback"):
        lg.grad(lambda x: zeta(x).sum())(X)


def test_explain_shows_each_and_the_gpu_refuses():
    report = str(lg.jit(lambda x: np.fft.fft(zeta(x))).explain(X))
    assert "callback to zeta" in report
    assert "callback to scipy.fft" in report
    for f, name in ((zeta, "zeta"), (np.fft.fft, "fft")):
        with pytest.raises(lg.TracingError, match=f"{name}.* has to run in Python"):
            lg.jit(f, target="cuda").lower(X)


def test_a_saved_graph_holds_no_function(tmp_path):
    lg.jit(zeta).to_sdfg(X).save(str(tmp_path / "zeta.sdfg"))
    with pytest.raises(RuntimeError, match="runs only in the jit function"):
        lg.compile(lg.load(tmp_path / "zeta.sdfg"))(x=X)


def walk(x, rng):
    def noise():
        return rng.standard_normal(3)

    for _ in range(50):
        x = rng.normal(0.9 * x, 1 + abs(x) / 9) + noise()
        if rng.random() < 0.3:
            rng.shuffle(x)
    shares = abs(x) / abs(x).sum()
    return x[rng.choice(3, size=5, p=shares)], rng.uniform(x, x + 1), rng.multivariate_normal(x, np.diag(shares))


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_draws_give_numpys_stream(make):
    ours, theirs, compiled = make(1), make(1), lg.jit(walk)
    for _ in range(2):
        for got, expected in zip(compiled(X, ours), walk(X, theirs), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-10)
    assert ours.random() == theirs.random()


def test_generators_that_the_function_makes_or_seeds():
    def f(x, seed):
        rng = np.random.default_rng(seed)
        np.random.seed(3)
        for _ in range(1000):
            x = x / 2 + rng.normal(size=3) + np.random.rand()
        return x, np.random.default_rng().random()

    compiled = lg.jit(f)
    results = [compiled(X, seed) for seed in (0, 1, 0)]
    np.testing.assert_allclose([x for x, _ in results], [f(X, seed)[0] for seed in (0, 1, 0)], rtol=1e-12)
    assert len({fresh for _, fresh in results}) == 3


def test_a_gradient_sees_the_numbers_that_its_value_saw():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)

    def loss(x):
        return sum(x @ rng.normal(size=3) for _ in range(30))

    both = lg.value_and_grad(loss)
    for _ in range(2):
        total = twin.normal(size=(30, 3)).sum(0)
        np.testing.assert_allclose(np.r_[both(X)], np.r_[X @ total, total], rtol=1e-12)


def test_draws_that_could_not_be_repeated_are_refused():
    rng = np.random.default_rng(0)

    def until(x):
        while x.sum() < 9:
            x = x + rng.random()
        return x.sum()

    for run in (lg.grad(until), lg.vmap(lambda x: x + rng.random()), lambda x: lg.vjp(lambda v: v * rng.random(), x)):
        with pytest.raises((lg.TracingError, lg.GradientError), match=r"test_callbacks.py, line \d+.*Draw"):
            run(X)


def test_messages_appear_when_their_line_runs(capsys, caplog):
    log = logging.getLogger("solver")

    def f(x):
        for k, v in enumerate(x):
            if v > 1:
                print(f"step {k}: {v:.2f}", "at %d" % k, "is " + str(v), v)  # noqa: UP031
                log.warning("large: %.1f", v)
                log.debug("not shown")
        if x[0] > 99:
            warnings.warn(f"first is {x[0]:.0f}", RuntimeWarning, stacklevel=1)
        return x

    def shown(g, x):
        caplog.clear()
        g(x)
        return capsys.readouterr().out, caplog.messages

    compiled, x = lg.jit(f), dense(40)
    assert shown(compiled, x * 0) == ("", [])
    assert shown(compiled, x) == shown(f, x) != ("", [])
    with pytest.warns(RuntimeWarning, match="first is 100") as caught:
        compiled(x * 0 + 100)
    assert caught[0].filename == __file__
