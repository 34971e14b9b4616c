"""Python loops whose trips are independent become batches, or run on threads."""

import re

import numpy as np
import pytest
from helpers import dense, regular
from tracing import check_each

import lingraph as lg

A, B, GRID = regular(200, 3), dense(200, 3), dense(60, 60)


def loops(f, *args, after="vectorize", **options):
    """Each loop's number of carries, or "while", from the outside in."""
    text = lg.jit(f, **options).lower(*args).after(after)
    return [x or "while" for x in re.findall(r"= (?:scan\(.*?carries=(\d+)|while\()", text)]


def solves(A, B):
    out = np.empty_like(B)
    for i in range(len(A)):
        out[i] = np.linalg.solve(A[i], B[i])
    return out


def collects(A, B):
    return np.array([a @ b if b[0] > 0 else -b for a, b in zip(A, B, strict=True)])


def fills_columns(A, B):
    out = np.zeros((4, len(B)))
    for i in reversed(range(len(B))):
        if B[i, 0] > 0:
            out[1:, i] = B[i] * i
    return out


def stencil(u):
    new = u.copy()
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            new[i, j] = u[i - 1, j] + u[i, j + 1]
    return new


def red_cells(u):
    u = u.copy()
    for j in range(2, len(u) - 1, 2):
        u[:, j] = u[:, j - 1] + u[:, j + 1]
    return u


def sweeps_rows(u):
    u = u.copy()
    for i in range(len(u)):
        for j in range(1, len(u)):
            u[i, j] += u[i, j - 1] / 2
    return u


def gauss_seidel(u):
    u = u.copy()
    for i in range(1, len(u)):
        for j in range(1, len(u)):
            u[i, j] = (u[i - 1, j] + u[i, j - 1]) / 2
    return u


def sums(A, B):
    total = 0.0
    for a in A:
        total += np.linalg.slogdet(a)[1]
    return total


def smooths(A, B):
    x = np.zeros(3)
    for a, b in zip(A, B, strict=True):
        x = np.linalg.inv(a) @ (x / 9 + b)
    return x


def iterates(A, B):
    out = np.zeros_like(B)
    for i in range(len(B)):
        x = B[i]
        for _ in range(100):
            x = np.linalg.solve(A[i], x) / 9
            if abs(x).max() < 1e-3:
                break
        out[i] = x
    return out


@pytest.mark.parametrize("f", [solves, collects, fills_columns])
def test_independent_trips_leave_no_loop(f):
    assert loops(f, A, B) == []


@pytest.mark.parametrize(
    ("f", "expected"), [(stencil, []), (red_cells, []), (sweeps_rows, ["1"]), (gauss_seidel, ["1", "1"])]
)
def test_only_the_loops_that_carry_something_stay(f, expected):
    assert loops(f, GRID) == expected


@pytest.mark.parametrize("f", [sums, smooths])
def test_independent_work_leaves_a_loop_that_stays(f):
    outside, _, inside = lg.jit(f).lower(A, B).after("vectorize").partition("body(")
    assert "getrf" in outside
    assert "getrf" not in inside


def test_a_batch_that_would_outgrow_the_arguments_runs_on_threads():
    def f(x):
        return np.array([np.exp(v * x).sum() for v in x])

    assert "parallel=True" in lg.jit(f).lower(dense(10_000)).after("parallelize")


def test_threads_take_only_loops_that_surely_end():
    def endless(B):
        out = np.zeros_like(B)
        for i, x in enumerate(B):
            out[i] = x
            while out[i].sum() < 9:
                out[i] = out[i] * 2
        return out

    assert "parallel=True" in lg.jit(iterates).lower(A, B).after("parallelize")
    assert "parallel=True" not in lg.jit(endless).lower(dense(5000, 3)).after("parallelize")


def test_the_results_stay():
    check_each([solves, collects, fills_columns, sums, smooths, iterates], A, B)
    check_each([stencil, red_cells, sweeps_rows, gauss_seidel], np.asfortranarray(GRID))


def test_a_failure_on_a_thread_raises():
    singular = A.copy()
    singular[150] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"test_loops.py, line \d+ at trip = 150"):
        lg.jit(iterates)(singular, B)


def test_gradients():
    direction, step = dense(*B.shape, seed=1), 1e-6

    def loss(B):
        return sum((f(A, B) ** 2).sum() for f in (solves, collects, fills_columns, smooths, iterates))

    expected = (loss(B + step * direction) - loss(B - step * direction)) / (2 * step)
    np.testing.assert_allclose((lg.grad(loss)(B) * direction).sum(), expected, rtol=1e-6)


def test_a_write_to_one_element_copies_no_array_in_either_pass():
    def f(x):
        y = np.zeros(len(x))
        for i in range(1, len(x)):
            y[int(abs(x[i]))] = y[i - 1] * x[i] + x[i]
            if x[i] > 0:
                y[i] = y[i - 1] * x[i]
        return y.sum()

    sdfg = lg.grad(f).lower(dense(1000)).to_sdfg()
    states = [state for state in sdfg.states() if state.parent_graph is not sdfg]
    nodes = [(x, state) for state in states for x in state.nodes() if x.label == "copy"]
    assert nodes
    assert all(edge.data.subset.num_elements() == 1 for x, state in nodes for edge in state.out_edges(x))
