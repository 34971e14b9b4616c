"""The autotuner's search, its trials, and the profiler."""

import contextlib
import math

import dace
import numpy as np
import pytest
from helpers import assert_close, n, regular, spd, unary

import lingraph as lg
from lingraph import library_nodes as nodes
from lingraph.core.configuration import Configuration
from lingraph.core.values import ArrayType
from lingraph.tools import calibration, tuner
from lingraph.tools.sample_inputs import SAMPLES, example, graph_of
from lingraph.tools.trials import Outcome, Trials
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.sdfg.planning import operations

BATCH = nodes.Inv("inv"), [ArrayType((1000, 3, 3), np.dtype(float))]


def search(clock, **pins):
    """`clock` gives the seconds of a configuration."""

    def trial(candidate, _):
        seconds = clock(next(operations(candidate))[0].configuration)
        return Outcome(seconds, "it broke" * (seconds == math.inf))

    return tuner.tuned("key", BATCH, Configuration(**pins), CostModel(), trial)


def test_the_search_finds_each_setting():
    row = search(lambda c: math.inf if c.lanes == 16 else 8 - 2 * (c.lanes == 4) - 2 * (c.unroll == 1))
    assert row[1:4] == (Configuration("tiles", lanes=4, unroll=1), 8, 4)
    assert row.problems == {Configuration("tiles", lanes=16): "it broke"}


def test_a_gain_within_the_noise_changes_nothing():
    assert search(lambda c: 1 - 0.03 * (c.lanes == 4))[1:4] == (Configuration("tiles"), 1, 1)
    lucky = [0.5]
    assert search(lambda c: lucky.pop() if lucky and c.lanes == 4 else 1).winner == Configuration("tiles")


def test_a_pin_holds_even_where_it_is_slower():
    assert search(lambda c: 1 + (c.lanes == 2), lanes=2).winner == Configuration("tiles", lanes=2)


@pytest.mark.thorough
def test_candidates_that_fail_are_infinitely_slow():
    def with_code(code):
        sdfg = graph_of(*BATCH, repeated=True)
        state = sdfg.add_state_after(sdfg.sink_nodes()[0])
        tasklet = state.add_tasklet("fault", {}, {"x": None}, code, dace.Language.CPP)
        state.add_edge(tasklet, "x", state.add_write("aout"), None, dace.Memlet("aout[999, 2, 1]"))
        return sdfg

    good = graph_of(*BATCH, repeated=True)
    faults = {"x = ;": "BuildError", "__builtin_trap();": "crashed", "x = 7;": "aout is wrong", "x = NAN;": "wrong"}
    with contextlib.closing(Trials("cpu", 0.001)) as trial:
        for code, cause in faults.items():
            seconds, problem = trial(with_code(code), good)
            assert seconds == math.inf
            assert cause in problem
        assert 0 < trial(good, good).seconds < math.inf
        trial.patience = 1
        assert trial(with_code('for (;;) asm volatile("");'), good) == (math.inf, "it did not end in 1 s")


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["eigh", "svd", "qr"])
def test_kernels_whose_vectors_differ_in_phase_agree(name):
    sample, dtype = SAMPLES[name], np.dtype(complex)
    graphs = (
        graph_of(sample.node(dtype).pin(kernel=x), sample.inputs([2], 7, 5, dtype), True)
        for x in ("blocked", "library")
    )
    with contextlib.closing(Trials("cpu", 0.001)) as trial:
        assert trial(*graphs).problem == ""


@pytest.mark.thorough
def test_tuning_a_function_stores_winners_that_later_compiles_use(tmp_path, monkeypatch):
    monkeypatch.setenv("LINGRAPH_PROFILE", str(tmp_path / "profile.json"))
    a, pins = spd(60), {"kernel": "blocked", "depth": 192, "grain": 50_000}
    (row,) = lg.tools.tune(lg.jit(np.linalg.cholesky), a, budget=0.001, pins=pins).rows
    assert not row.problems
    assert profile.current().machine.is_measured
    assert profile.current().winners == {"potrf:64 float64 ×1": row.winner}
    f = lg.jit(np.linalg.cholesky)
    assert "grain=50000, depth=192" in repr(f.explain(a))
    assert_close(f(a), np.linalg.cholesky(a))


@pytest.mark.thorough
def test_curves_are_measured_under_the_names_that_the_model_reads():
    curves = calibration.measure_curves(profile.current().machine, [np.dtype(float)], ["lu_slogdet"], 1e-4)
    assert curves.keys() == {name for name in profile.reference().curves if name.startswith("lu_slogdet, real")}


@pytest.mark.parametrize("name", SAMPLES)
def test_examples_suit_every_specimen(name):
    sample, dtype = SAMPLES[name], np.dtype(complex)
    graph_of(sample.node(dtype), inputs := sample.inputs([2], 5, 5, dtype)).validate()
    square = example(inputs[0].shape, dtype)
    assert np.linalg.eigvalsh(square).min() > 1
    assert_close(square, square.conj().mT)


def test_the_profiler_counts_each_run():
    def steps(a):
        return lg.scan(lambda c, _: (np.tanh(c @ a), None), np.linalg.cholesky(a), None, 7)[0]

    timings = lg.tools.profile(lg.jit(steps), spd(40), budget=0.01)
    runs = {row.name.split()[0]: row.runs for row in timings.rows}
    assert (runs["potrf"], runs["matmul"], runs["tanh"]) == (1, 7, 7)
    assert all(row.measured > 0 < row.predicted for row in timings.rows if row.name.startswith(("potrf", "matmul")))


@pytest.mark.thorough
def test_the_profiler_takes_a_graph_with_arrays_or_sizes():
    sdfg = unary(nodes.Inv("inv"), (n, n))
    for arguments in ({"n": 50}, {"A": regular(50), "X": (x := np.zeros((50, 50)))}):
        rows = lg.tools.profile(sdfg, budget=0.01, **arguments).rows
        assert [row.name.split()[0] for row in rows] == ["getrf", "getri"]
    assert not x.any()
    with pytest.raises(ValueError, match="needs a size for n"):
        lg.tools.profile(sdfg)
