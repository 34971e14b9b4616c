"""Plans: their costs, their order, and what users may fix."""

import dataclasses
import json
from pathlib import Path
from xml.etree import ElementTree

import dace
import numpy as np
import pytest
from helpers import apply, assert_close, dense, n, regular, spd, thorough, unary

import lingraph as lg
from lingraph import library_nodes as nodes
from lingraph.core.configuration import Configuration
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.machine import Gpu, machine_name

la = np.linalg
DATA = Path(__file__).parents[2] / "data"
CARD = Gpu(5e13, 2.5e13, 2e12, 5e-6, 2.5e10)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("LINGRAPH_PROFILE", str(tmp_path / "profile.json"))
    return tmp_path / "profile.json"


def store(gpu=None, **changes):
    profile.update(lambda old: dataclasses.replace(old, machine=dataclasses.replace(old.machine, gpu=gpu), **changes))


def runs_as(report):
    return [row.configuration for row in report.plan.rows]


def favour(kernel):
    """Curves by which one kernel is the fastest at everything."""
    return {name: ((1,), (1 if f", {kernel}" in name else 50,)) for name in profile.reference().curves}


def test_small_matrices_go_on_tiles_and_large_ones_do_not():
    assert runs_as(lg.explain(unary(nodes.Cholesky("c"), (1000, 4, 4))))[0].startswith("tiles")
    assert not runs_as(lg.explain(unary(nodes.Cholesky("c"), (400, 400))))[0].startswith("tiles")


def test_time_follows_the_operations():
    small, large = (lg.explain(unary(nodes.Inv("inv"), (n, n)), n=size) for size in (1000, 2000))
    assert 5 < large.seconds / small.seconds < 9
    assert large.seconds == pytest.approx(sum(row.seconds + row.moving for row in large.plan.rows))
    assert large.seconds > large.flops / profile.current().machine.cpu.flops_float64


def test_a_loop_counts_every_trip():
    def seconds(trips):
        f = lg.jit(lambda a, xs: lg.scan(lambda c, x: (np.tanh(a @ c + x), None), a, xs)[0])
        return f.explain(dense(50, 50), dense(trips)).seconds

    assert seconds(1000) == pytest.approx(10 * seconds(100), rel=0.05)


@pytest.mark.parametrize("kernel", ["blocked", "library"])
def test_the_curves_decide_and_the_code_follows(path, kernel):
    store(curves=favour(kernel))
    sdfg = unary(nodes.Cholesky("c"), (80, 80))
    assert runs_as(lg.explain(sdfg)) == [kernel]
    assert ("lg::lapack<" in lg.source(sdfg)) == (kernel == "library")
    assert ("lg::pure<" in lg.source(sdfg)) == (kernel == "blocked")


def test_an_implementation_or_a_pin_stands(path):
    store(curves=favour("library"), winners={"potrf:64 float64 ×1": Configuration("library")}, gpu=CARD)
    assert runs_as(lg.explain(unary(nodes.Cholesky("c"), (80, 80), "pure"))) == ["blocked"]
    assert runs_as(lg.explain(unary(nodes.Cholesky("c").pin(kernel="blocked"), (80, 80)))) == ["blocked"]
    assert runs_as(lg.explain(unary(nodes.Cholesky("c"), (9000, 9000), "OpenBLAS"), "auto")) == ["library"]
    assert runs_as(lg.explain(unary(nodes.Cholesky("c"), (3, 3), "cuSolverDn"), "auto")) == ["GPU"]


def test_winners_reach_the_code(path):
    sdfg = unary(nodes.Cholesky("c"), (80, 80))
    assert "Tuned" not in lg.source(sdfg)
    store(winners={"potrf:64 float64 ×1": Configuration("blocked", depth=128)})
    assert "_lg_tuned(0, 128, 0)" in lg.source(sdfg)
    assert "Tuned" not in lg.source(unary(nodes.Cholesky("c"), (80, 80), dtype="float32"))


@pytest.mark.parametrize(
    ("shape", "pins"),
    [
        ((37, 3, 3), {"kernel": "tiles", "lanes": 2, "unroll": 1, "grain": 20_000}),
        ((420, 420), {"kernel": "blocked", "depth": 384, "panel": 512, "grain": 20_000}),
        thorough((37, 3, 3), {"kernel": "tiles", "lanes": 16, "unroll": 64}),
        thorough((420, 420), {"kernel": "blocked", "depth": 128, "panel": 4096, "grain": 10**15}),
        thorough((5, 3, 3), {"kernel": "library"}),
    ],
)
def test_settings_keep_the_answer(shape, pins, tmp_path):
    unary(nodes.Inv("inv").pin(**pins), shape).save(tmp_path / "pinned.sdfg")
    sdfg, a = lg.load(tmp_path / "pinned.sdfg"), regular(*shape[:-1])
    assert all(f"{name}={pins[name]}" in repr(lg.explain(sdfg)) for name in pins.keys() - {"kernel"})
    assert_close(apply(lg.compile(sdfg), a), la.inv(a))


def test_pins_that_make_no_sense():
    with pytest.raises(lg.GraphError, match="'tile' is no setting"):
        nodes.Inv("inv").pin(tile=3)
    with pytest.raises(lg.GraphError, match="lanes must be one of 2, 4, 8, 16, not 3"):
        nodes.Inv("inv").pin(lanes=3)
    with pytest.raises(lg.GraphError, match="pinned to tiles, but its matrices are too large"):
        lg.source(unary(nodes.Inv("inv").pin(kernel="tiles"), (99, 99)))


def test_placement_weighs_the_transfers(path):
    def sides(function, size):
        report = lg.jit(function, target="auto").explain(np.broadcast_to(1.0, (size, size)))
        return [text == "GPU" for text in runs_as(report)]

    assert sides(lambda a: a @ a, 4000) == [False]
    assert "The profile has no GPU" in repr(lg.explain(unary(nodes.Inv("inv"), (9, 9)), "auto"))
    store(gpu=CARD)
    assert sides(lambda a: a @ a, 4000) == [True]
    assert sides(lambda a: a @ a, 20) == [False]
    assert sides(lambda a: a + 1, 4000) == [False]
    # What is not worth a journey of its own is worth staying for.
    assert sides(lambda a: (a @ a + 1) @ a, 4000) == [True] * 3


def test_the_schedule_finishes_one_branch_before_the_next():
    def branches(x):
        wide = [np.cumsum(np.outer(x, x + i), 0) for i in range(6)]
        return sum(la.norm(w @ x) for w in wide)

    x, one = dense(500), 500 * 500 * 8
    assert lg.jit(branches, optimize=False).explain(x).peak_memory < 2.1 * one
    assert one <= lg.jit(branches).explain(x).peak_memory < 2.1 * one
    sdfg = (f := lg.jit(branches)).to_sdfg(x)
    temporaries = (a for a in sdfg.arrays.values() if a.transient and not isinstance(a, dace.data.View))
    assert sum(a.total_size * a.dtype.bytes for a in temporaries) < 2.1 * one
    assert_close(f(x), branches(x))


def test_names_stay_text_in_drawings():
    name = '"]; <script>&\\\n*/ü'
    sdfg = unary(nodes.Inv("inv"), (40, 40))
    next(x for x in sdfg.start_state.nodes() if isinstance(x, nodes.Inv)).origin = name
    report = lg.explain(sdfg)
    texts = [x.text for x in ElementTree.fromstring(report.plan.to_svg()).iter() if x.text]
    assert any(name.replace("\n", " ") in text for text in texts)
    assert '\\"]; <script>&amp;\\\\ */ü' in report.plan.to_dot()
    assert "n0 -> n1;" in report.plan.to_dot()
    assert "<script>" not in report._repr_html_()


def test_a_graph_that_is_not_lifted_is_planned_too(path):
    @dace.program
    def stubborn(A: dace.float64[80, 80], k: dace.int64[1]):
        return np.linalg.cholesky(A) * (k[0] // 2)

    store(curves=favour("library"))
    assert "lg::lapack<" in lg.source(stubborn)
    assert_close(lg.compile(stubborn)(spd(80), np.array([5])), 2 * la.cholesky(spd(80)))


def test_a_profile_of_format_1(path):
    document = json.loads((DATA / "profile_format1.json").read_text("utf-8"))
    (entry,) = document["machines"].values()
    path.write_text(json.dumps(document | {"machines": {machine_name(): entry, "another": entry}}))
    loaded = profile.current()
    assert json.loads(json.dumps(loaded.to_json())) == entry
    assert loaded.machine.gpu.transfer == 2.5e10
    assert runs_as(lg.explain(unary(nodes.Cholesky("c"), (80, 80)))) == ["blocked, depth=128"]
    store(winners={})
    assert json.loads(path.read_bytes())["machines"]["another"] == entry


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:50], "line 3"),
        (lambda text: "[" * 100_000, "recursion"),
        (lambda text: "[]", "not of the kind 'lingraph tuning profile'"),
        (lambda text: text.replace('"cpu"', '"cup"'), "lacks 'cpu'"),
        (lambda text: text.replace('"overhead": ', '"overhead": -'), "not a positive number"),
        (lambda text: text.replace('"128"', '"128); system(0"'), "depth must be one of"),
    ],
)
def test_a_damaged_profile_is_reported_ignored_and_kept(path, damage, cause):
    store(winners={"potrf:64 float64 ×1": Configuration("blocked", depth=128)})
    path.write_text(text := damage(path.read_text("utf-8")), "utf-8")
    with pytest.warns(UserWarning, match=f"ignores the tuning profile .*{cause}"):
        assert "Tuned" not in lg.source(unary(nodes.Cholesky("c"), (80, 80)))
    store()
    assert path.with_name("profile.json.damaged").read_text("utf-8") == text
    assert not profile.current().winners


def test_a_later_profile_is_not_overwritten(path):
    path.write_text(text := json.dumps({"kind": profile.KIND, "format": 99}))
    with pytest.warns(UserWarning, match="format 99"):
        profile.current()
    with pytest.raises(ValueError, match=r"can't write .* format 99"):
        store()
    assert path.read_text() == text
