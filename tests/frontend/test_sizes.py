"""Sizes that change from call to call, and sizes that depend on data."""

import pickle
import re
import warnings

import numpy as np
import pytest
from differences import assert_gradients
from helpers import assert_close, dense, regular, spd, thorough
from interpreter import interpreted
from library_calls import GROUPS
from scipy.special import logsumexp
from sized_programs import CURIOUS, RAGGED, SYMBOLIC, by_group, clipping, expanding, filtered_or_not, smoother
from sized_programs import until_large as stops_early
from sized_programs import until_small as counts_its_trips
from tracing import assert_same, check_each

import lingraph as lg
from lingraph.frontend import trace_cache
from lingraph.frontend.trees import flatten
from lingraph.runtime.binding import Signature

ROWS = {0: {0: "n"}, 1: {0: "n"}}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def table(n):
    return dense(n, 3, seed=n), dense(n, seed=n + 1)


def assert_alike(compiled, f, *args):
    """The same results, or the same kind of error."""
    try:
        expected = f(*args)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            compiled(*args)
    else:
        assert_same(compiled(*args), expected, f"line {f.__code__.co_firstlineno}, {np.shape(args[0])}")


def together(functions):
    return lambda *args: [f(*args) for f in functions]


def fit(X, y):
    X = np.column_stack([np.ones(len(X)), X])
    beta = np.linalg.solve(X.T @ X, X.T @ y)
    return ((y - X @ beta) ** 2).sum() / (X.shape[0] - X.shape[1])


# On the value graph


@pytest.mark.parametrize("f", SYMBOLIC + RAGGED)
def test_one_trace_serves_many_sizes(f):
    g = interpreted(f, dynamic_axes=ROWS)
    for n in (9, 12, 5, 7):
        assert_alike(g, f, *table(n))
    assert g.cache_info().currsize == 1
    for n in (2, 1, 0):
        assert_alike(g, f, *table(n))


@pytest.mark.parametrize("f", CURIOUS)
def test_python_that_needs_a_size_gets_it(f):
    g = interpreted(f)
    for n in (7, 8, 10, 5, 3, 1, 2, 0, 9):
        assert_alike(g, f, *table(n))


@pytest.mark.parametrize("f", [*map(thorough, RAGGED)])
def test_sizes_from_data_in_arrays_of_a_fixed_shape(f):
    assert_alike(interpreted(f), f, *table(40))


@pytest.mark.thorough
def test_every_slice():
    ends = [None, -9, -1, 0, 2]
    keys = [slice(a, b, step) for a in ends for b in ends for step in (1, 2, -1, -3)]

    def sliced(y):
        return [y[key].sum() + 100 * len(y[key]) for key in keys]

    def by_data(y, a, b):
        return [y[a[0] : b[0] : step] for step in (1, 2, -1, -3)]

    g, h = interpreted(sliced, "cse", dynamic_axes={0: {0: "n"}}), interpreted(by_data)
    for n in (12, 4, 0):
        assert_alike(g, sliced, dense(n))
    for key in (x for x in keys if None not in (x.start, x.stop) and x.step == 1):
        assert_alike(h, by_data, dense(5), np.full(33, key.start), np.full(33, key.stop))


def test_sizes_0_and_1_broadcast():
    f = interpreted(np.add, dynamic_axes={0: {0: "n"}, 1: {0: "m"}})
    for n, m in [(5, 5), (7, 7), (7, 1), (1, 7), (0, 1), (0, 0), (1, 1), (3, 1)]:
        assert_close(f(dense(n), dense(m, seed=1)), dense(n) + dense(m, seed=1))
    with pytest.raises(ValueError, match="broadcast"):
        f(dense(2), dense(3))


def test_which_axes_become_symbolic():
    def programs(shapes, f=np.negative, **options):
        g = interpreted(f, **options)
        for shape in shapes:
            assert_close(g(dense(*shape)), f(dense(*shape)))
        return g.cache_info().currsize

    assert programs((n, 3) for n in range(2, 9)) == 2
    assert programs((3, n) for n in range(20, 29)) == 2
    assert programs(((n, 3) for n in range(2, 9)), dynamic_axes=False) == 7
    assert programs((50, n, n) for n in (2, 3, 30, 40, 50, 4)) == 5
    assert programs(((n,) for n in (2, 3, 20, 21, 22, 4)), lambda x: np.outer(x, x)) == 4
    assert programs(((n, n) for n in range(2, 9)), dynamic_axes={0: {0: "n", -1: "n"}}) == 1


def test_axes_by_name_and_in_containers():
    def f(scale, *, data):
        return data["X"].T @ data["y"] * scale

    lowered = lg.jit(f, dynamic_axes={"data": {0: "n"}}).lower(2.0, data=dict(zip("Xy", table(5), strict=True)))
    assert "%data_X: f64[lg_size0,3], %data_y: f64[lg_size0]" in str(lowered)
    assert "f64[lg_size0,3]" in str(lg.grad(lg.jit(fit, dynamic_axes={"X": {0: "n"}, -1: {0: "n"}})).lower(*table(9)))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (ROWS, "'n' is 5 in X, but 4 in y"),
        ({0: {2: "n"}}, r"axis 2 of X, which has the shape \(5, 3\)"),
        ({"Z": {0: "n"}}, "argument 'Z'"),
        ({2: {0: "n"}}, "argument 2"),
        ({0: [0]}, "must be False, or a dict"),
        (True, "must be False, or a dict"),
    ],
)
def test_wrong_declarations(axes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lg.jit(fit, dynamic_axes=axes).lower(dense(5, 3), dense(4))


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(trace_cache, "MOST_PROGRAMS", 3)
    f = interpreted(np.negative, dynamic_axes=False)
    for n in (1, 2, 3, 1, 4, 1, 2):
        f(dense(n))
    assert f.cache_info() == (2, 5, 3, 3)


SCALE = 1


@pytest.mark.parametrize(
    ("f", "arguments", "reason"),
    [
        (lambda x: x * np.hanning(len(x)), lambda n: [dense(n)], r"test_sizes.py, line \d+ needs to know a size"),
        (lambda x, count: x[:count], lambda n: [dense(20), n], "for each value of count"),
        (lambda x: x @ x, lambda n: [dense(n, n)], "sides of small matrices"),
        (lambda x: x * SCALE, lambda n: [dense(3)], "reads from outside"),
        (lambda *xs: xs[0], lambda n: [dense(3)] * n, "structure"),
    ],
)
def test_a_function_that_keeps_compiling_says_why(f, arguments, reason, monkeypatch):
    g = interpreted(f)
    with warnings.catch_warnings(record=True, action="always") as shown:
        for n in range(2, 14):
            monkeypatch.setitem(globals(), "SCALE", n)
            g(*arguments(n))
    (warning,) = shown
    with pytest.raises(RuntimeWarning, match=f"compiled 8 more times, because .*{reason}"):
        raise warning.message


def aliased(y):
    found = [x for x in y if x > 0]
    pair = [found, 1]
    found.append(1.0)
    return pair


def words(y):
    return len(["high" for x in y if x > 0])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda y: [0] * len(y[y > 0]), "must be known here"),
        (lambda y: lg.vmap(lambda row: row[row > 0])(y[None]), "gives an array whose shape depends on data"),
        (lambda y: [x for x in y if x > 0] * 2, "can only be read and appended to"),
        (aliased, "has changed since it got this name"),
        (words, "Its items must then be arrays or numbers"),
    ],
)
def test_what_is_refused(f, message):
    with pytest.raises(lg.TracingError, match=rf"test_sizes.py, line \d+: .*{message}"):
        lg.jit(f).lower(dense(5))


def test_sizes_from_data_that_differ_raise():
    with pytest.raises(ValueError, match=r"line \d+: the arrays' shapes don't fit"):
        interpreted(lambda y: y[y > 0] + y[y > -9])(np.array([1.0, 2, -1]))
    with pytest.raises(ValueError, match="negative dimensions"):
        interpreted(lambda y: np.ones(y.argmax() - 1))(np.array([1.0, 0]))
    with pytest.raises(IndexError, match="boolean index"):
        interpreted(lambda y: y[y[y > 0] > 0])(np.array([1.0, 0]))


def test_a_short_loop_unrolls_rather_than_have_changing_sizes():
    def sums(y):
        return sum(y[:i].sum() * y[i] ** 2 + np.sin(y[:i]).sum() + y[i] / (1 + y[i]) for i in range(len(y)))

    assert "scan" not in str(lg.jit(sums).lower(dense(8)))
    assert "scan" in str(lg.jit(sums).lower(dense(80)))


# Compiled


def test_changing_sizes_stop_compiling_and_skip_pythons_checks(monkeypatch):
    f = lg.jit(lambda X, y: (fit(X, y), y[2:] * len(y) if len(y) % 2 else y))
    for n in (20, 21, 22, 23):
        f(*table(n))
    monkeypatch.delattr(Signature, "bind")
    for n in range(24, 90):
        assert_alike(f, f.__wrapped__, *table(n))
    assert f.cache_info() == (67, 3, 128, 3)
    f.cache_clear()
    assert f.cache_info() == (0, 0, 128, 0)


def test_a_declared_axis_compiles_once_with_vmap_scan_and_grad():
    def loss(A, b):
        total, _ = lg.scan(lambda total, x: (total + x @ x, None), 0.0, lg.vmap(np.linalg.solve)(A, b))
        return total

    f = pickle.loads(pickle.dumps(lg.jit(lg.grad(loss, 1), dynamic_axes=ROWS)))
    for n in (9, 0, 1, 301):
        A, b = regular(n, 4), dense(n, 4)
        assert_close(f(A, b), 2 * np.linalg.solve(A.mT, np.linalg.solve(A, b[..., None]))[..., 0])
    assert f.cache_info().currsize == 1


def test_least_squares_on_chosen_rows():
    def f(X, y):
        keep = y > 0
        return np.linalg.lstsq(X[keep], y[keep])[::2], np.linalg.lstsq(X, y)[::3], X[keep].T @ X[keep], y[keep]

    compiled = lg.jit(f, dynamic_axes=ROWS)
    for n in (30, 41, 5):
        assert_alike(compiled, f, *table(n))
    assert_alike(compiled, f, dense(9, 3), -np.ones(9))
    assert compiled.cache_info().currsize == 1


@pytest.mark.thorough
def test_chosen_columns_and_ranks():
    def f(X, y):
        chosen = X[:, X[0] > y[0]]
        return np.linalg.lstsq(chosen, y)[::2], np.linalg.matrix_rank(X[y > -1]), logsumexp(y[y > 0])

    compiled, (X, y) = lg.jit(f), table(9)
    for y[0] in (-9, np.median(X[0]), 9):
        assert_alike(compiled, f, X, y)


def cholesky(A):
    L = np.zeros_like(A)
    for i in range(len(A)):
        for j in range(i):
            L[i, j] = (A[i, j] - L[i, :j] @ L[j, :j]) / L[j, j]
        L[i, i] = np.sqrt(A[i, i] - L[i, :i] @ L[i, :i])
    return L


def test_slices_that_grow_in_a_loop():
    f = lg.jit(cholesky, dynamic_axes={0: {0: "n", 1: "n"}})
    for n in (70, 3):
        assert_close(f(spd(n)), np.linalg.cholesky(spd(n)))


@pytest.mark.parametrize("functions", [RAGGED[:1] + RAGGED[-1:], *map(thorough, (SYMBOLIC, RAGGED[:8], RAGGED[8:]))])
def test_compiled_code_does_what_the_program_does(functions):
    compiled = lg.jit(together(functions), dynamic_axes=ROWS)
    for n in (9, 200, 5):
        assert_same(compiled(*table(n)), together(functions)(*table(n)), str(n))
    assert compiled.cache_info().currsize == 1


def test_the_gradient_of_such_a_loop_stores_only_the_slices():
    def loss(A):
        return np.sin(cholesky(A)).sum()

    gradient = lg.grad(loss)
    assert not re.search(r"f64\[[^]]*lg_trip[^]]*,20,20\]", str(gradient.lower(spd(20))))
    assert_gradients(loss, [spd(20)], [gradient(spd(20))])


def test_draws_and_callbacks_of_any_size():
    def f(y):
        noise = rng.normal(size=(len(y), 2)).sum(1) + rng.permutation(len(y))
        return noise + lg.callback(np.flip, y, y), rng.random(np.sum(y > 0))

    compiled = lg.jit(f, dynamic_axes={0: {0: "n"}})
    rng = np.random.default_rng(0)
    got = [compiled(dense(n)) for n in (5, 9)]
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
    assert_same(got, [f(dense(n)) for n in (5, 9)])
    assert compiled.cache_info().currsize == 1


LOOPS = [by_group, clipping, expanding, filtered_or_not, smoother, stops_early, counts_its_trips]


def first_of(f):
    return lambda *args: result[0] if isinstance(result := f(*args), tuple) else result


@pytest.mark.parametrize("functions", [[RAGGED[0], RAGGED[-1]], thorough(SYMBOLIC[:10]), thorough(LOOPS)])
def test_gradients(functions):
    def loss(X, y):
        results = (np.asarray(first_of(f)(X, y)) if f in LOOPS else f(X, y) for f in functions)
        return sum(np.sum(np.sin(x * 1.0)) for result in results for x in flatten(result)[0])

    gradient = lg.jit(lg.grad(loss, (0, 1)), dynamic_axes=ROWS)
    for n in (9, 23):
        assert_gradients(loss, table(n), gradient(*table(n)))
    assert gradient.cache_info().currsize == 1


def test_the_pullback_of_a_result_whose_size_depends_on_data():
    y = dense(7)
    result, pullback = lg.vjp(lambda y: y[y > 0] ** 2, y)
    assert_close(result, y[y > 0] ** 2)
    assert_close(pullback(np.ones_like(result))[0], 2 * y * (y > 0))


@pytest.mark.parametrize("group", [*map(thorough, ("statistics", "solvers", "decompositions"))])
def test_the_library_on_symbolic_sizes(group):
    check_each(GROUPS[group], dense(4, 6), dynamic_axes={0: {0: "n", 1: "m"}})


def test_a_list_in_a_tuple_sees_later_appends():
    def f(y):
        found = [x for x in y if x > 0]
        pair = found, 1
        found.append(1.0)
        return np.array(pair[0])

    assert_close(lg.jit(f)(np.array([2.0, -1, 3])), np.array([2.0, 3, 1]))


def test_a_list_is_returned_from_the_loop_that_appends_to_it():
    def halves(y):
        sizes = []
        while True:
            sizes.append(abs(y).max())
            if sizes[-1] < 1:
                return y, sizes
            y = y / 2

    def until_large(y):
        sums = []
        for row in y[:, None] * np.ones(3):
            for x in row:
                sums += [x + len(sums)]
                if sums[-1] > 20:
                    return np.array(sums) * x
        return -np.array(sums)

    for f in halves, until_large:
        traced = interpreted(f)
        for scale in 0.01, 100:
            assert_alike(traced, f, scale * np.linspace(0, 1, 6))
