"""Long, many and huge calls, and inputs as users hold them."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dace
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import assert_close, dense, n, new_graph, one_node, regular, unary

import lingraph as lg
from lingraph.library_nodes import Inv, MatMul

la = np.linalg
PAGE = os.sysconf("SC_PAGE_SIZE")
roomy = pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * PAGE < 12e9, reason="it needs 12 GB of memory")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * PAGE


@pytest.mark.thorough
def test_a_million_calls_do_not_grow_memory():
    f, a, singular = lg.jit(lambda a, s: (la.inv(a) * s, a.sum())), regular(3), np.ones((3, 3))

    def calls(count):
        for i in range(count):
            f(a, 0.5 * i)
            if i % 50 == 0:
                f(a[::-1], s=1.0)  # checked in full, and copied
                with pytest.raises(lg.SingularMatrixError):
                    f(singular, 1.0)

    calls(50_000)
    before = resident_bytes()
    calls(1_000_000)
    assert resident_bytes() - before < 1e6


@pytest.mark.parametrize("is_result", [False, True])
def test_an_allocation_that_fails(is_result):
    def table(x):
        huge = np.exp(x[:, None, None] + x[:, None] * x).cumsum(0)
        return huge if is_result else huge.sum()

    with pytest.raises(MemoryError):
        lg.jit(table)(np.zeros(100_000))


@dace.program
def spin(x: dace.float64[1], limit: dace.float64):
    while x[0] < limit:
        x[0] = x[0] / 2 + 1


def endless(a, limit):
    return lg.while_loop(lambda x: x.max() < limit, lambda x: np.tanh(x @ a) + 1, a)


def state_machine():
    sdfg = new_graph(x=(1,))
    sdfg.add_symbol("bound", dace.float64)
    sdfg.arg_names, (start, guard, body, end) = ["x", "bound"], (sdfg.add_state() for _ in range(4))
    step = body.add_tasklet("step", {"a"}, {"b"}, "b = a / 2 + 1")
    body.add_edge(body.add_read("x"), None, step, "a", dace.Memlet("x[0]"))
    body.add_edge(step, "b", body.add_write("x"), None, dace.Memlet("x[0]"))
    for source, target, condition in [
        (start, guard, None),
        (guard, body, "x[0] < bound"),
        (body, guard, None),
        (guard, end, "not (x[0] < bound)"),
    ]:
        sdfg.add_edge(source, target, dace.InterstateEdge(condition))
    return sdfg


LOOPS = {
    "jumps": lambda: (lg.compile(state_machine(), optimize=False), np.zeros(1)),
    "small while": lambda: (lg.jit(endless), np.zeros((2, 2))),
    "large while": lambda: (lg.jit(endless), np.zeros((300, 300))),
    "scan": lambda: (lg.jit(lambda x, limit: lg.cond(limit > 2, lambda: count(x), lambda: x + 1)), np.zeros(1)),
    "tasklets": lambda: (lg.compile(spin, optimize=False), np.zeros(1)),
}


def count(x):
    return lg.scan(lambda c, _: (np.cos(c), None), x, None, 10**15)[0]


@pytest.mark.parametrize("name", LOOPS)
def test_ctrl_c_ends_a_loop_and_the_function_still_works(name):
    f, a = LOOPS[name]()
    f(a, 0.5)
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        f(a, 9.0)
    signal.signal(signal.SIGINT, old)
    a[...] = 0
    result = f(a, 0.5)
    assert_close(a if result is None else result, np.ones_like(a))


@roomy
@pytest.mark.thorough
def test_more_than_2_31_elements():
    a = np.zeros((2**16 + 1, 2**15), "int8")  # pages that are only read take no memory
    a[-1, -2], a[0, 1] = 7, 3
    where, columns, flipped = lg.jit(lambda a: (a.argmax(), a.max(0), a[::-1] + 1))(a)
    assert (where, columns[-2], flipped[0, -2], flipped[-1, 1], flipped[-1, -1]) == (a.size - 2, 7, 8, 4, 1)
    del flipped
    stack = np.zeros((2**25 + 3, 8, 8), "float32")
    stack[-1] = 2 * np.eye(8)
    determinants = lg.jit(la.det)(stack)
    assert (determinants[-1], np.count_nonzero(determinants)) == (256, 1)


@roomy
@pytest.mark.thorough
def test_a_size_past_lapacks_limit_is_refused():
    a, x = np.zeros(2**31 + 5, "float32"), np.zeros(1, "float32")
    a[-1] = 3

    def dot(implementation):
        arrays = {"A": ((n,), "float32"), "X": ((1,), "float32")}
        lg.compile(one_node(MatMul("dot"), {"_a": "A", "_b": "A"}, {"_c": "X"}, implementation, **arrays))(A=a, X=x)

    with pytest.raises(ValueError, match="32-bit integers"):
        dot("OpenBLAS")
    dot("pure")
    assert x[0] == 9


def mapped(a, folder):
    np.save(folder / "a.npy", a)
    return np.load(folder / "a.npy", mmap_mode="r")


FORMS = {
    "list": lambda a, _: a.tolist(),
    "frame": lambda a, _: pd.DataFrame(a) if a.ndim == 2 else pd.Series(a),
    "read-only": lambda a, _: np.frombuffer(a.tobytes()).reshape(a.shape),
    "memory-mapped": mapped,
    "broadcast": lambda a, _: np.broadcast_to(a[0] if a.ndim == 1 else a, a.shape),
    "unaligned": lambda a, _: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    "big-endian": lambda a, _: a.astype(">f8"),
}


@pytest.mark.parametrize("name", FORMS)
def test_inputs_as_users_hold_them(name, tmp_path_factory):
    def loss(a, b, scale):
        return scale * (la.solve(a.T, b) ** 2).sum()

    a, b, x = regular(4), np.full(4, 1.5), np.empty((4, 4))
    given = [FORMS[name](array, tmp_path_factory.mktemp("arrays")) for array in (a, b)]
    f = lg.jit(lg.value_and_grad(loss, 1))
    for arguments in ((a, b), given, given):
        value, gradient = f(*arguments, 2)
        assert_close(value, loss(a, b, 2))
        assert_close(gradient, 4 * la.solve(a, la.solve(a.T, b)))
    lg.compile(unary(Inv("inv"), (n, n)))(A=given[0], X=x)
    assert_close(x, la.inv(a))


def test_a_list_stays_an_array_beside_static_arguments():
    with pytest.warns(RuntimeWarning, match="counts as an array"):
        assert lg.grad(lambda w, x, mode: w * (2 * x)[len(mode)])(1.0, [1.0, 3.0], "a") == 6


def test_other_lists_are_containers():
    f = lg.jit(lambda parts: [type(parts) is list, len(parts)])
    for parts in ([dense(2), dense(2)], [[1.0], [1.0, 2.0]], [], [[], []]):
        assert f(parts) == [True, len(parts)]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ma.masked_less(np.eye(2), 1), "masked array"),
        (scipy.sparse.eye_array(2), "is sparse"),
        (scipy.sparse.csr_matrix(np.eye(2)), "is sparse"),
        (pd.DataFrame({"a": [1.0, 2], "b": ["x", "y"]}), "DataFrame"),
    ],
)
def test_inputs_that_are_no_dense_arrays(value, cause):
    with pytest.raises(TypeError, match=cause):
        lg.jit(la.inv)(value)
    with pytest.raises(TypeError, match=cause):
        lg.compile(unary(Inv("inv"), (n, n)))(A=value, X=np.empty((2, 2)))


@pytest.mark.parametrize("what", ["function", "state", "map", "tasklet"])
def test_other_names_stay_text_or_are_refused(what):
    name = '="a"\n#error */ <script>ü'
    if what == "function":
        (double := lambda x: 2 * x).__name__ = name
        assert lg.jit(double)(1.5) == 3
        return
    sdfg = new_graph(X=(3,))
    state = sdfg.add_state()
    tasklet, entry, _ = state.add_mapped_tasklet(
        "fill", {"i": "0:3"}, {}, "x = i", {"x": dace.Memlet("X[i]")}, external_edges=True
    )
    {"state": state, "map": entry.map, "tasklet": tasklet}[what].label = name
    try:
        lg.compile(sdfg, optimize=False)(X=(x := np.empty(3)))
    except lg.GraphError as error:
        x = str(error)
    assert "name" in x if isinstance(x, str) else x.tolist() == [0, 1, 2]


@pytest.mark.skipif("-fsanitize" not in os.environ.get("CXX", ""), reason="it checks `make test-sanitized`")
def test_the_sanitizers_see_the_end_of_a_temporary():
    script = """import dace, numpy as np, lingraph as lg
sdfg = dace.SDFG("overrun")
sdfg.add_transient("T", (dace.symbol("n"),), dace.float64)
state = sdfg.add_state()
tasklet = state.add_tasklet("t", {}, {"t": None}, "((volatile double*)t)[n] = 1;", dace.Language.CPP)
state.add_edge(tasklet, "t", state.add_write("T"), None, dace.Memlet("T"))
lg.compile(sdfg, optimize=False)(n=100_000)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "heap-buffer-overflow" in done.stderr
