"""NumPy's and SciPy's everyday functions against themselves, and their gradients against differences."""

import functools
import importlib
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg as sl
import scipy.special as sp
from differences import check_gradients
from helpers import assert_close, dense, thorough
from library_calls import GROUPS
from scipy.stats import multivariate_normal, norm
from tracing import check_each

import lingraph as lg
from lingraph.frontend import naming
from lingraph.frontend.dispatch import HANDLERS, has_handler
from lingraph.frontend.numpy import constructors
from lingraph.frontend.scipy.names import BY_NAME
from lingraph.frontend.trees import flatten, tree_map

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")


def sample(kind):
    if kind == "empty":
        return np.zeros((0, 6))
    a = dense(4, 6, dtype="float64" if kind == "nan" else kind)
    if kind == "nan":
        a[0, 1] = a[2, 4] = np.nan
    return a


def as_arrays(f):
    return functools.wraps(f)(lambda a: tree_map(lambda x: x if hasattr(x, "dtype") else np.asarray(x), f(a)))


def is_accepted(f, a):
    """Whether NumPy and SciPy take this input."""
    try:
        with warnings.catch_warnings(action="ignore"):
            f(a)
    except (ValueError, TypeError, IndexError, ZeroDivisionError):
        return False
    return True


@pytest.mark.parametrize("kind", ["float64", *map(thorough, ("nan", "empty", "int64", "complex128"))])
@pytest.mark.parametrize("group", [x if x in ("arithmetic", "solvers", "transforms") else thorough(x) for x in GROUPS])
def test_the_values_and_dtypes(group, kind):
    a, functions = sample(kind), GROUPS[group]
    if kind != "float64":
        functions = [f for f in functions if is_accepted(f, a)]
    if (group, kind) == ("special", "complex128"):  # the others are refused
        functions = [lambda a: (sp.softmax(a, 1), sp.xlogy(a, a + 9), sp.logsumexp(a / 9, 0))]
    if (group, kind) == ("decompositions", "empty"):  # SciPy's empty permutation has no length
        functions = functions[1:]
    check_each([lambda a: a, *map(as_arrays, functions)], a)


@pytest.mark.parametrize("group", [*map(thorough, GROUPS)])
def test_the_gradients(group):
    a, functions = sample("float64"), map(as_arrays, GROUPS[group])
    check_gradients([f for f in functions if any(y.dtype.kind in "fc" for y in flatten(f(a))[0])], a)


def test_the_gradients_of_complex_transforms_and_a_batch():
    functions = [GROUPS["transforms"][0], GROUPS["transforms"][2]]
    check_gradients(functions, sample("complex128"))
    both = lambda x: (np.sort(x), np.fft.rfft(x), np.median(x), np.sort(x[:5]))  # noqa: E731
    for got, expected in zip(lg.vmap(both)(dense(3, 50)), zip(*map(both, dense(3, 50)), strict=True), strict=True):
        assert_close(got, np.array(expected))


def test_special_functions_far_out():
    x = np.r_[-np.logspace(-9, 2.3, 60) - 1e-10, 0, np.logspace(-9, 2.2, 60), np.inf, np.nan]
    p = np.r_[0, np.logspace(-300, -0.31, 100), 0.5, 1 - np.logspace(-15, -0.31, 20), 1, 2]
    functions = sp.erf, sp.erfc, sp.ndtr, sp.log_ndtr, sp.expit, sp.log_expit, sp.gamma, sp.gammaln, sp.digamma

    def every(x, p):
        return [*(f(x) for f in functions), sp.ndtri(p), sp.logit(p), sp.xlogy(p, p)]

    for number, (got, expected) in enumerate(zip(lg.jit(every)(x, p), every(x, p), strict=True)):
        np.testing.assert_allclose(got, expected, rtol=2e-12, atol=1e-300, err_msg=str(number))


FAILURES = [
    (lambda a: sl.solve(a + np.inf, a[0]), ValueError, "infs or NaNs"),
    (lambda a: sl.cholesky(-a), np.linalg.LinAlgError, "positive definite"),
    (lambda a: np.average(a, weights=a * 0), ZeroDivisionError, "sum to zero"),
    (lambda a: np.quantile(a, a[0, 0] + 1), ValueError, "range"),
    (lambda a: np.nanargmax(a * np.nan), ValueError, "All-NaN"),
    (lambda a: np.bincount(a[0].astype(int) * 5, minlength=3), ValueError, "minlength=3"),
    (lambda a: multivariate_normal.pdf(a[0], cov=-a, mean=a[1]), ValueError, "positive"),
]


def test_errors_as_the_code_runs():
    @lg.jit
    def chosen(a, which):
        for number, (f, *_) in enumerate(tuple(FAILURES)):
            if which[0] == number:
                return np.sum(f(a)) * 1.0
        return 0.0

    for number, (_, kind, message) in enumerate(FAILURES):
        with pytest.raises(kind, match=message):
            chosen(np.eye(3), np.full(1, float(number)))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: np.pad(a, a.argmax()), "can't depend on data"),
        (lambda a: sl.qr(a, pivoting=True), "pivoting"),
        (lambda a: sp.gamma(a * 1j), "lg.callback"),
        (lambda a: norm.rvs(a), "lg.callback"),
        (lambda a: np.histogram(a, "auto"), "give a number or the edges"),
    ],
)
def test_what_is_refused(f, message):
    with pytest.raises(lg.TracingError, match=rf"test_library.py, line \d+: .*{message}"):
        lg.jit(f).lower(np.eye(3))


def test_a_positive_definite_solve_reads_one_triangle():
    check_each([lambda a: sl.solve(a @ a.T + np.triu(a, 1), a[0], lower=True, assume_a="pos")], dense(4, 4))


def test_sliding_windows_are_a_view():
    text = str(lg.jit(lambda x: np.lib.stride_tricks.sliding_window_view(x, 5).sum(1)).lower(dense(99)))
    assert re.findall(r"= (\w+)\(", text) == ["view", "sum"]


def test_what_gxx_12_gets_wrong():
    check_each([lambda a: np.tril(a) + np.tril(a, -1).T], dense(4, 4), optimize=False)

    def rounded(a):
        return [x[:n].astype(kind).astype(x.dtype) for n in (2, 4, 99) for x, kind in ((a, "f4"), (a * 1j, "c8"))]

    np.testing.assert_equal(lg.jit(rounded)(dense(99)), rounded(dense(99)))


def test_infinite_entries_and_zero_weights():
    def f(x):
        lines = np.interp(x, [0, 1, 2], [-np.inf, -np.inf, 0]), np.interp(x, [-np.inf, 1, np.inf], [0, 0.5, 1])
        return lines, sp.logsumexp(x * [2000, 1], b=[0, 1]), np.convolve(x, [np.inf, 1])

    check_each([f], np.array([0.5, 1.5]))
    assert_close(lg.grad(lambda w: sp.logsumexp([1.0, 2], b=w))(np.array([1.0, 0])), [1, np.e])


def test_the_docs_list_the_functions_that_are_traced():
    page = (Path(__file__).parents[2] / "docs" / "functions.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \|[^|]*\| `([^`]+)` \|$", page, re.MULTILINE)
    listed = {getattr(importlib.import_module(module), name) for module, names in rows for name in names.split()}
    modules = "np.", "scipy."
    assert has_handler(sp.erf)
    traced = {x for x in (*HANDLERS, *constructors.ON_TRACERS) if not isinstance(x, type)}
    traced = {x for x in traced if not isinstance(getattr(x, "__self__", None), np.ufunc)}
    traced = {x for x in traced if naming.public_name(x).startswith(modules)}
    by_name = {x for x in listed if naming.public_name(x) in BY_NAME}
    assert listed - by_name == traced
    assert {*map(naming.public_name, by_name)} == {*BY_NAME}
