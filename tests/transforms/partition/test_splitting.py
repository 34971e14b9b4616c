"""Strategies, and that any split of a function gives its result. None of this needs a cluster."""

import itertools
import math

import dace
import dask.array
import numpy as np
import pytest
from helpers import assert_close, dense, k, n, regular, spd, thorough

import lingraph as lg
from lingraph.cluster.graph import lazy_results, ready
from lingraph.core.layout import Layout
from lingraph.core.values import ArrayType, Value
from lingraph.tools.command import main
from lingraph.transforms.options import Options
from lingraph.transforms.partition import strategy as strategies
from lingraph.transforms.partition.operands import Operand, Span
from lingraph.transforms.partition.prepare import prepared
from lingraph.transforms.partition.strategy import Workers, strategy_for
from lingraph.transforms.partition.tasks import tasks_of

la = np.linalg


def random_view(rng, base):
    view = base
    for _ in range(rng.integers(4)):
        axis, kind = rng.integers(max(view.ndim, 1)), rng.integers(6) if view.ndim else 3
        if kind == 0:
            view = view.transpose(rng.permutation(view.ndim))
        elif kind == 1:
            view = view[
                (slice(None),) * axis + (slice(rng.integers(view.shape[axis]), None, rng.choice([1, 1, 2, 3, -1])),)
            ]
        elif kind == 2:
            view = view[(slice(None),) * axis + (rng.integers(view.shape[axis]), ...)]
        elif kind == 3:
            view = np.broadcast_to(view, (3, *view.shape))
        elif kind == 4 and view.flags.c_contiguous:
            view = view.reshape(rng.choice([d for d in range(1, 9) if view.size % d == 0]), -1)
        elif view.ndim > 1:
            view = view.diagonal(0, -2, -1)
    return view


def test_a_block_of_any_view_is_a_view_of_a_block(monkeypatch):
    monkeypatch.setattr("lingraph.transforms.partition.operands.WORTH_CROPPING", 0)
    rng, cut = np.random.default_rng(0), 0
    for _ in range(3000):
        shape = tuple(rng.choice([1, 2, 4, 5, 6], rng.integers(1, 4)).tolist())
        view = random_view(rng, base := np.arange(math.prod(shape)).reshape(shape))
        layout = Layout(view.shape, tuple(s // 8 for s in view.strides), int(view.flat[0]))
        operand, seen = Operand(Value(ArrayType(shape, base.dtype)), layout), []
        for axis, (extent, way) in enumerate(zip(view.shape, operand.cuts, strict=True)):
            size = way.ratio.denominator * int(rng.integers(1, 4)) if way else extent
            seen.append(Span(0, extent, size, axis) if size < extent else Span.whole(extent))
        cut += any(span.blocks > 1 for span in seen)
        for position in itertools.product(*(range(span.blocks) for span in seen)):

            def block(array, spans, position=position):
                firsts = (x.start + (0 if x.grid is None else position[x.grid] * x.size) for x in spans)
                return array[(*(slice(i, i + x.length(position)) for i, x in zip(firsts, spans, strict=True)), ...)]

            part, expected = block(base, needed := operand.needs(seen)), block(view, seen)
            local = operand.layout_in(needed, part.shape, expected.shape)
            at = local.offset + np.tensordot(local.strides, np.indices(local.shape), 1).astype(int)
            assert np.all(at >= 0)
            np.testing.assert_array_equal(part.ravel()[at], expected)
    assert cut > 1000


def traced(function, *args):
    f = lg.jit(function)
    graph, constants, *_ = f.lower(*args).trace
    return prepared(graph, Options()), (*args, *constants)


def shaped(*shape):
    return np.broadcast_to(1.0, shape)


def splits(function, *args, procs=8, **memory):
    listing = lg.tools.plan(lg.jit(function), *args, procs=procs, flops=1e10, bandwidth=1e9, **memory)
    return [(row.name.split()[0], row.blocks) for row in listing.rows]


def kalman(zs, F):
    def step(state, z):
        x, P = state
        P = F @ P @ F.T + np.eye(2)
        gain = la.solve(P + np.eye(2), P).T
        x = F @ x + gain @ (z - F @ x)
        return (x, P - gain @ P), x

    return lg.scan(step, (zs[0], np.outer(zs[0], zs[0])), zs)[1]


def views(a):
    rows = np.concatenate([a[1::2, :2], a[:-1:2, ::-1]], 1)
    return rows.T, (2 * a).reshape(-1).cumsum(), np.tril(a) + np.arange(len(a))[:, None], a[a[:, 0].argmax()], a


def reductions(a, i):
    return a.sum(0), a.max(), np.prod(a, 0), (a > 2).any(0), a[0][i].cumsum(1), i.sum(), np.eye(9)


def ridge(penalty, X, y):
    return ((X @ (la.inv(X.T @ X + penalty * np.eye(X.shape[1])) @ (X.T @ y + 1)) - y) ** 2).sum()


CASES = {
    "solves": (lambda a, b: (la.solve(a, b), la.slogdet(a)[1].sum()), regular(7, 1, 3), dense(5, 3, 4)),
    "products": (lambda a, b: (a @ b @ a.T + (a @ a.T).T, np.tril(a @ b) @ a.T), dense(41, 35), dense(35, 35)),
    "views": (views, dense(14, 6)),
    "reductions": (reductions, dense(11, 7), dense(9, 4, dtype="int64") % 7),
    "lstsq": (lambda a, b: la.lstsq(a, b), dense(23, 5, dtype="complex128"), dense(23, 2)),
    "gradient": (lg.value_and_grad(ridge, (0, 1)), np.float64(0.5), dense(50, 6), dense(50)),
    "loop": (lg.vmap(kalman, (0, None)), dense(9, 5, 2), dense(2, 2) / 2),
    "branch": (
        lambda s, b: lg.cond(b[0, 0] > 0, lambda: la.solve(la.cholesky(s), b), lambda: b * 2),
        spd(5),
        dense(5, 9),
    ),
}


@pytest.mark.parametrize(
    ("name", "seed"),
    [(name, 0) if name in ("solves", "views", "loop") else thorough(name, 0) for name in CASES]
    + [thorough(name, 1) for name in ("products", "reductions")],
)
def test_any_split_gives_the_result(name, seed):
    function, *args = CASES[name]
    graph, arrays = traced(function, *args)
    strategy, rng = strategy_for(graph, Workers(2, 1e9, 1e9), {}), np.random.default_rng(seed)
    # With seed 0, every step is cut along all that it can be.
    for i, split in enumerate(strategy.splits):
        grains, extents = split.space.grains, split.space.extents
        halves = {
            d: grain * -(-extents[d] // (2 * grain)) for d, grain in grains.items() if not seed or rng.random() < 0.6
        }
        strategy.splits[i] = split._replace(sizes=tuple(halves.get(d, e) for d, e in enumerate(extents)))
    assert max(len(split.cut) for split in strategy.splits) > 0
    tasks = [ready(task, "raise") for task in tasks_of(strategy)]
    results = lazy_results(tasks, dict(zip(graph.parameters, map(np.asarray, arrays), strict=True)), graph.results)
    expected = lg.frontend.trees.flatten(function(*args))[0]
    for got, value in zip(dask.compute(*results, scheduler="sync"), expected, strict=True):
        assert_close(got, value)


def test_each_kind_of_work_is_split_where_it_is_long():
    assert splits(la.solve, shaped(10**7, 4, 4), shaped(10**7, 4, 1)) == [
        ("getrf", {"batch": 8}),
        ("getrs", {"batch": 8}),
    ]
    assert splits(lambda x: x.T @ x, shaped(10**6, 100)) == [("syrk", {"k": 8})]
    assert splits(la.solve, shaped(300, 300), shaped(300, 10**5)) == [("getrf", {}), ("getrs", {"k": 8})]
    assert splits(np.matmul, shaped(8, 4000), shaped(4000, 8000))[0][1].keys() <= {"n", "k"}
    assert ("qr", {"m": 8}) in splits(lambda a, b: la.lstsq(a, b)[0], shaped(10**6, 50), shaped(10**6))
    assert splits(lambda a: la.qr(a, "r"), shaped(10**6, 50)) == [("qr", {})]
    assert ("scan", {"batch": 8}) in splits(lg.vmap(kalman, (0, None)), shaped(10**4, 100, 2), shaped(2, 2))
    assert splits(lambda a: a @ a + 1, shaped(9, 9)) == [("matmul", {}), ("add", {})]


def test_planning_computes_no_dask_array():
    huge = dask.array.ones((10**10, 100), chunks=(10**8, 100))
    slope = lg.grad(lambda w, x: np.tanh(x @ w).sum())
    assert lg.tools.plan(slope, shaped(100), huge, procs=100, flops=1e10, bandwidth=1e9).seconds > 4
    assert lg.jit(np.sum).explain(huge).flops == 10**12


def test_neighbours_with_one_split_share_a_task():
    def loss(a, b):
        return np.log(np.tanh(la.solve(a, 2 * b).reshape(-1)) ** 2).sum() / 2

    tasks = tasks_of(strategy_for(traced(loss, shaped(10**6, 4, 4), shaped(10**6, 4, 1))[0], Workers(4, 1e9, 1e9), {}))
    assert [(task.grid, len(task.results)) for task in tasks] == [((4,), 1), ((), 1)]


def test_the_strategy_is_the_cheapest_of_all(monkeypatch):
    def brute_force(counts, tables):
        assert 1000 < math.prod(counts) < 50_000
        costs = [
            sum(t.costs[tuple(options[v] for v in t.vertices)] for t in tables)
            for options in itertools.product(*map(range, counts))
        ]
        least.append(min(costs))
        return minimise(counts, tables)

    least, minimise = [], strategies.minimise
    monkeypatch.setattr(strategies, "minimise", brute_force)
    graph, _ = traced(lambda x, w: np.tanh(x @ w) @ w.T + x, shaped(64, 2000), shaped(2000, 8000))
    strategy = strategy_for(graph, Workers(4, 1e10, 1e9), {})
    assert strategy.seconds == pytest.approx(least[0])
    assert strategy.seconds == pytest.approx(sum(sum(split[2:]) for split in strategy.splits))
    assert strategy.seconds < strategy.first_axis_seconds / 2


def test_blocks_fit_in_memory_or_it_says_why():
    small = {"procs": 2, "memory": 1e9}
    assert splits(lambda x: x.T @ x, shaped(10**7, 100), **small) == [("syrk", {"k": 64})]
    with pytest.raises(
        MemoryError, match=r"potrf .* \(10000, 10000\), needs 1,600,000,000 bytes on one worker, and can't be split"
    ):
        splits(la.cholesky, shaped(10**4, 10**4), **small)


def test_planning_from_the_command_line(capsys, tmp_path):
    @dace.program
    def layers(X: dace.float64[k, n], U: dace.float64[n, n], V: dace.float64[n, n]):
        return np.maximum(X @ U, 0) @ V

    layers.to_sdfg().save(graph := str(tmp_path / "layers.sdfg"))
    options = ["plan", graph, "--procs", "1024", "--flops", "5e10", "--bandwidth", "1e9", "--sizes", "n=40000"]
    assert main([*options, "k=20000", "-o", str(tmp_path / "a.svg")]) == 0
    head, _, first, *_ = capsys.readouterr().out.splitlines()
    assert head.startswith("On 1024 workers: ")
    assert "by the first axis only: " in head
    assert all(f"{letter} in " in first for letter in "mnk")
    assert "20000×40000" in (tmp_path / "a.svg").read_text("utf-8")
    assert main(options) == 1
    assert "needs a size for k" in capsys.readouterr().err
    assert main([*options, "k=1", "--procs", "0"]) == 1
    assert "positive whole number" in capsys.readouterr().err
