"""Functions on a real cluster of local processes, and pickling."""

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import time

import dace
import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, LocalCluster, get_task_stream
from helpers import apply, assert_close, dense, n, regular, spd, unary

import lingraph as lg
from lingraph.cluster import worker
from lingraph.runtime import libraries

la = np.linalg
#: So slow that even the tests' small arrays are worth splitting.
SLOW = {"flops": 1e3}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as cluster,
        Client(cluster) as own,
    ):
        yield own


def loss(a, b):
    return (la.solve(a, b) ** 2).sum()


def test_batched_solves_and_their_gradient(client):
    a, b = regular(1000, 3), dense(1000, 3, 1)
    f = lg.distribute(lg.value_and_grad(loss, (0, 1)), client, **SLOW)
    assert all(row.blocks for row in f.plan(a, b).rows)
    with get_task_stream(client) as stream:
        value, gradients = f(a, b)
    assert sum(str(task["key"]).count("lingraph-") > 0 for task in stream.data) == 2
    gb = la.solve(a.mT, 2 * (x := la.solve(a, b)))
    assert type(value) is np.float64
    for got, expected in zip((value, *gradients), (loss(a, b), -gb @ x.mT, gb), strict=True):
        assert_close(got, expected)


@pytest.mark.thorough
def test_tall_least_squares_on_dask_arrays(client):
    x, y = dense(1003, 6), dense(1003)
    lazy = da.from_array(x, ((500, 100, 403), (3, 3))), da.from_array(y, 200)
    fit = lg.distribute(lambda x, y: la.lstsq(x, y)[0], client, **SLOW)
    assert any("m" in row.blocks for row in fit.plan(*lazy).rows if row.name.startswith("qr"))
    assert_close(fit(*lazy).compute(), la.lstsq(x, y)[0])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: np.tanh(np.tanh(x @ w) @ w.T @ w).sum(),
        lambda x, w: np.sin(la.lstsq(x, x @ w[:, 0] + x[:, 0] ** 2)[0]).sum(),
        lambda x, w: np.sin(la.solve(x.T @ x + w @ w.T, x.T @ x[:, 0] ** 2)).sum(),
    ],
    ids=["products", "lstsq", "normal equations"],
)
def test_values_and_gradients_match_one_process(client, function):
    x, w = dense(400, 8) / 3, dense(8, 12) / 3
    value, gradients = lg.value_and_grad(lg.distribute(function, client, **SLOW), (0, 1))(da.from_array(x, (200, 8)), w)
    for got, expected in zip(
        da.compute(value, *gradients), (function(x, w), *lg.grad(function, (0, 1))(x, w)), strict=True
    ):
        assert_close(got, expected)


def test_a_failure_names_the_global_index(client):
    a = spd(2, 5, 3)
    a[1, 4] *= -1
    factor, lazy = lg.distribute(la.cholesky, client), da.from_array(a, (1, 4, 3, 3))
    assert lg.distribute(la.cholesky, client, **SLOW).plan(lazy).rows[0].blocks
    for call in (lambda: factor(lazy).compute(), lambda: lg.distribute(la.cholesky, client, **SLOW)(a)):
        with pytest.raises(lg.NotPositiveDefiniteError, match=r"^cholesky[^\[]*batch index \(1, 4\) is not") as caught:
            call()
        assert (caught.value.index, caught.value.status) == ((1, 4), 1)
    spoilt = lg.distribute(lg.jit(la.cholesky, on_failure="nan"), client, **SLOW)(a)
    assert np.argwhere(np.isnan(spoilt).all((2, 3))).tolist() == [[1, 4]]


@pytest.mark.thorough
def test_killing_a_worker_loses_nothing(client, tmp_path):
    def block(part, block_id=None):
        if block_id and block_id[0] == 5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.05)
        return part

    a, b = regular(4000, 3), dense(4000, 3, 1)
    lazy = da.from_array(a, (500, 3, 3)).map_blocks(block, meta=a[:0])
    before = set(client.run(os.getpid).values())
    value, (gradient, _) = lg.distribute(lg.value_and_grad(loss, (0, 1)), client)(lazy, b)
    for got, expected in zip(da.compute(value, gradient), lg.value_and_grad(loss)(a, b), strict=True):
        assert_close(got, expected)
    client.wait_for_workers(2, 60)
    assert len(before & set(client.run(os.getpid).values())) == 1


def test_what_can_not_run_is_refused_before_anything_starts(client):
    with pytest.raises(MemoryError, match=r"needs 14,400,000,000 bytes on one worker.* of its 2,000,000,000"):
        lg.distribute(la.cholesky, client)(da.ones((30_000, 30_000)))
    double, ones = lg.distribute(lambda x: 2 * x, client), da.ones(4)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        double(ones[ones > 0])
    with pytest.raises(TypeError, match="not MaskedArray"):
        double(da.ma.masked_equal(ones, 1))
    with pytest.raises(TypeError, match=r"expected a distributed\.Client"):
        lg.distribute(loss, "127.0.0.1")
    with pytest.raises(ValueError, match="bandwidth must be a positive number"):
        lg.distribute(loss, client, bandwidth=0)
    with pytest.raises(ValueError, match="cuda"):
        lg.distribute(lg.jit(loss, target="cuda"), client)


@pytest.mark.thorough
def test_numbers_empty_arrays_and_changed_globals(client):
    scale = [2.0]
    f = lg.distribute(lambda x, y, shift=0: {"a": x * scale[0] + shift, "b": y.sum(0), "x": x, "c": y.sum(0)}, client)
    for scale[0] in (2.0, 3.0):
        got = f(x := np.ones(3, "f"), np.ones((0, 2)), shift=1)
        assert (got["a"].dtype, got["a"].tolist(), got["b"].tolist()) == ("f", [scale[0] + 1] * 3, [0, 0])
        assert not np.shares_memory(got["x"], x)
        assert not np.shares_memory(got["b"], got["c"])


def test_a_task_has_one_thread_and_gives_the_others_back():
    def threads():
        blas = {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
        return blas | {ctypes.CDLL(None, handle=libraries.runtime()._handle).omp_get_max_threads()}

    libraries.runtime()
    with threadpoolctl.threadpool_limits(2):
        with worker._one_thread():
            assert threads() == {1}
        assert threads() == {2}


@lg.jit
def decorated(a):
    return a @ a


@pytest.mark.thorough
def test_compiled_functions_pickle():
    @dace.program
    def twice(A: dace.float64[n, n]):
        return 2 * A

    a, scale = regular(3), 2.0
    inverse = lg.compile(sdfg := unary(lg.library_nodes.Inv("inv"), (n, n)), on_failure="nan")
    sdfg.remove_node(sdfg.start_state)
    functions = (
        lg.jit(lambda a, p: (a * scale) ** p, static_argnums=1),
        lg.grad(lambda a: (a * a).sum()),
        lg.compile(twice),
    )
    data = pickle.dumps((a, pickle.loads(pickle.dumps(inverse)), *functions))
    script = """import pickle, sys, numpy as np
a, inverse, power, slope, twice = pickle.load(sys.stdin.buffer)
inverse(A=a, X=(x := np.empty((3, 3))))
pickle.dump([x, power(a, 2), slope(a), twice(a)], sys.stdout.buffer)"""
    done = subprocess.run([sys.executable, "-c", script], input=data, stdout=subprocess.PIPE, check=True)
    assert_close(pickle.loads(done.stdout), [la.inv(a), 4 * a**2, 2 * a, 2 * a])
    assert np.isnan(apply(pickle.loads(data)[1], np.zeros((2, 2)))).all()
    assert pickle.loads(pickle.dumps(decorated)) is decorated
