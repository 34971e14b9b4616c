"""`target="auto"` shares a graph between the CPU and the GPU."""

import dataclasses

import dace
import numpy as np
import pytest
from helpers import assert_close, dense, regular

import lingraph as lg
from lingraph.tools import calibration
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.machine import Gpu


@pytest.fixture(autouse=True)
def a_card_that_is_only_good_at_arithmetic(tmp_path, monkeypatch):
    monkeypatch.setenv("LINGRAPH_PROFILE", str(tmp_path / "profile.json"))
    card = Gpu(1e15, 1e15, 1e13, 1e-7, 1e10)
    profile.update(lambda old: dataclasses.replace(old, machine=dataclasses.replace(old.machine, gpu=card)))


def mixed(a, small):
    return np.tanh(a @ a) @ a, np.linalg.solve(small, a[:3, :3])


def test_a_function_runs_on_both_sides():
    f, args = lg.jit(mixed, target="auto"), (dense(300, 300) / 20, regular(3))
    sides = {row.name.split()[0]: row.configuration == "GPU" for row in f.explain(*args).plan.rows}
    assert sides == {"matmul": True, "tanh": True, "getrf": False, "getrs": False}
    for got, expected in zip(f(*args), mixed(*args), strict=True):
        assert type(got) is np.ndarray
        assert_close(got, expected)
    with pytest.raises(lg.SingularMatrixError):
        f(args[0], np.ones((3, 3)))


def test_a_callback_makes_a_gpu_call_of_its_own():
    inner = lg.jit(lambda a: np.linalg.inv(a), target="cuda", on_failure="nan")
    f = lg.jit(lambda a, s: np.linalg.solve(s, np.nan_to_num(lg.callback(inner, a, a @ a))), target="auto")
    a = regular(300)
    assert "lg::cuda::Primitives<double>" in lg.source(f.to_sdfg(a, np.eye(300)), "auto")
    assert_close(f(a, np.eye(300)), np.linalg.inv(a @ a))
    assert not f(0 * a, np.eye(300)).any()
    with pytest.raises(lg.SingularMatrixError):
        f(a, 0 * a)


def test_a_graph_runs_on_both_sides():
    @dace.program
    def powers(A: dace.float64[300, 300], x: dace.float64[300]):
        return A @ A, x + 1

    assert "lg::cuda::" in lg.source(powers, "auto")
    a, x = dense(300, 300), dense(300)
    for got, expected in zip(lg.compile(powers, "auto")(a, x), (a @ a, x + 1), strict=True):
        assert_close(got, expected)


def test_the_card_can_be_measured_and_profiled():
    assert min(dataclasses.astuple(calibration.measure_gpu(64))) > 0
    (row,) = lg.tools.profile(lg.jit(lambda a: a @ a, target="cuda"), dense(64, 64), budget=0.01).rows
    assert row.runs == 1
    assert row.measured > 0
