"""The checks on arguments, on a first call and on the calls that repeat it."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dace
import numpy as np
import pytest
import scipy.sparse
from helpers import apply, assert_close, b, dense, k, n, new_graph, one_node, regular, unary, wire

import lingraph as lg
from lingraph.library_nodes import Inv, MatMul, Transpose
from lingraph.runtime.binding import Signature

la = np.linalg


@pytest.fixture
def inverse():
    """Already called once, so that what follows meets the fast path first."""
    program = lg.compile(unary(Inv("inv"), (n, n)))
    apply(program, regular(4))
    return program


def read_only(a):
    a = a.copy()
    a.flags.writeable = False
    return a


def unaligned(a):
    moved = np.zeros(a.nbytes + 1, np.uint8)[1:].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


LAYOUTS = [np.asfortranarray, lambda a: a[::-1], lambda a: a.repeat(2, 1)[:, ::2], unaligned, lambda a: a.astype(">f8")]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(inverse, layout):
    for _ in range(2):
        a, x = layout(regular(4)), layout(np.zeros((4, 4)))
        inverse(A=a, X=x)
        assert_close(x.astype(float), la.inv(a))


@pytest.mark.parametrize("form", [read_only, np.ndarray.tolist, lambda a: a.astype(int).tolist(), memoryview])
def test_other_forms_of_input(inverse, form):
    a, x = np.round(3 * regular(4)), np.zeros((4, 4))
    inverse(A=form(a), X=x)
    assert_close(x, la.inv(a))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"A": np.eye(4, dtype="float32")}, TypeError, "A must have dtype float64, not float32"),
        ({"A": np.eye(4, dtype="int64")}, TypeError, "A must have dtype"),
        ({"A": np.ones(16)}, ValueError, r"A must have shape \(n, n\), not \(16,\)"),
        ({"X": np.eye(5)}, ValueError, r"X must have shape.*n = 4 from A"),
        ({"n": 3}, ValueError, "n = 3 from the call"),
        ({"n": 4.5}, TypeError, "n must be a number of type int64"),
        ({"X": read_only(np.eye(4))}, ValueError, "X is written.*read-only"),
        ({"X": np.eye(4).tolist()}, TypeError, "X is written"),
        ({"A": np.ma.masked_less(np.eye(4), 1)}, TypeError, "A is a masked array"),
        ({"A": scipy.sparse.eye_array(4)}, TypeError, "A must be a dense array"),
        ({"A": [[1, 2], [3]]}, TypeError, "A can't be read"),
        ({"A": None}, TypeError, "A must be a dense array"),
        ({"Y": 1}, TypeError, "unexpected argument Y"),
    ],
)
def test_wrong_arguments(inverse, change, error, message):
    with pytest.raises(error, match=message):
        inverse(**{"A": regular(4), "X": np.zeros((4, 4))} | change)


def test_missing_and_positional_arguments(inverse):
    with pytest.raises(TypeError, match="missing argument X"):
        inverse(A=np.eye(4))
    with pytest.raises(TypeError, match="by name"):
        inverse(np.eye(4), np.eye(4))


def test_the_order_of_names_does_not_matter(inverse):
    x = np.zeros((4, 4))
    inverse(X=x, A=regular(4))
    assert_close(x, la.inv(regular(4)))


def test_inputs_are_read_as_they_were_before_the_call():
    program, whole = lg.compile(unary(Transpose("t"), (n, n))), dense(80 * 81)
    apply(program, dense(80, 80))
    for shift in (0, 1, 80):
        a, x = whole[:6400].reshape(80, 80), whole[shift : shift + 6400].reshape(80, 80)
        expected = a.T.copy()
        program(A=a, X=x)
        assert_close(x, expected)


def test_outputs_may_interleave_but_not_overlap():
    sdfg = new_graph(A=(2, 2), X=(2, 2), Y=(2, 2))
    state = sdfg.add_state()
    wire(state, Inv("inv"), {"_ain": "A"}, {"_aout": "X"})
    wire(state, Transpose("t"), {"_inp": "A"}, {"_out": "Y"})
    program, both, x = lg.compile(sdfg), np.zeros((2, 4)), np.zeros((2, 2))
    program(A=regular(2), X=both[:, ::2], Y=both[:, 1::2])
    assert_close(both[:, 1::2], regular(2).T)
    program(A=regular(2), X=x, Y=x.copy())
    with pytest.raises(ValueError, match="X and Y are both written"):
        program(A=regular(2), X=x, Y=x)


def test_symbols_from_expressions_and_strides():
    sdfg = new_graph(X=(n, n), unused=(n * n + k,))
    sdfg.add_array("A", (n + 1, n + 1), dace.float64, strides=(b, 1))
    wire(sdfg.add_state(), Inv("inv"), {"_ain": "A[1:n+1, 1:n+1]"}, {"_aout": "X"})
    program, x = lg.compile(sdfg), np.zeros((3, 3))
    for a in (dense(4, 4), dense(4, 9)[:, :4], dense(4, 4).T, dense(4, 4)[::-1]):
        program(A=a, X=x, unused=np.zeros(11))
        assert_close(x, la.inv(a[1:, 1:]))
    with pytest.raises(TypeError, match="missing argument k"):
        program(A=a, X=x, unused=np.zeros(8))


def test_numbers_that_change_between_calls():
    sdfg = new_graph(X=(3,))
    for name, dtype in (("r", dace.float64), ("s", dace.float32), ("i", dace.int32)):
        sdfg.add_scalar(name, dtype)
    state = sdfg.add_state()
    for position, name in enumerate("rsi"):
        tasklet = state.add_tasklet("keep", {"x"}, {"y"}, "y = x")
        state.add_edge(state.add_read(name), None, tasklet, "x", dace.Memlet(name))
        state.add_edge(tasklet, "y", state.add_write("X"), None, dace.Memlet(f"X[{position}]"))
    program, x = lg.compile(sdfg), np.zeros(3)
    for values in [
        (1.5, 0.0, 1),
        (2.5, -0.0, 1),
        (2.5, 2.0, 2),
        (3, np.float32(1), np.int8(3)),
        (np.array(4.0), 1.0, True),
    ] * 2:
        program(X=x, **dict(zip("rsi", values, strict=True)))
        assert x.tobytes() == np.array(values, float).tobytes()
    with pytest.raises(ValueError, match="int32 can't hold"):
        program(X=x, r=1.0, s=1.0, i=2**31)


def test_a_persistent_array_keeps_its_values():
    sdfg = new_graph(A=(n, n), X=(n, n))
    sdfg.add_transient("last", (n, n), dace.float64, lifetime=dace.AllocationLifetime.Persistent)
    first = sdfg.add_state()
    wire(first, Transpose("recall"), {"_inp": "last"}, {"_out": "X"})
    wire(sdfg.add_state_after(first), Transpose("keep"), {"_inp": "A"}, {"_out": "last"})
    program = lg.compile(sdfg)
    for size in (2, 300):
        apply(program, regular(size))
        assert_close(apply(program, np.eye(size)), regular(size))


def test_calls_keep_no_references(inverse):
    a, x, bad = regular(5), np.zeros((5, 5)), np.zeros((5, 5))
    before = [sys.getrefcount(array) for array in (a, x)]
    for _ in range(50):
        inverse(A=a, X=x)
        with pytest.raises(la.LinAlgError):
            inverse(A=bad, X=x)
    assert [sys.getrefcount(array) for array in (a, x)] == before


@pytest.mark.parametrize("implementation", ["pure", "OpenBLAS"])
def test_threads_share_a_program_and_keep_their_own_failures(implementation):
    program = lg.compile(unary(Inv("inv"), (b, n, n), implementation))

    def work(task):
        a = regular(10, 3 + task % 40 * 3)
        if task % 3:
            return assert_close(apply(program, a), la.inv(a))
        a[task % 10] = 0
        with pytest.raises(lg.SingularMatrixError, match=f"index {task % 10} "):
            apply(program, a)
        return None

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))


def test_other_threads_run_during_a_call():
    """The graph waits for a flag that only Python sets, so holding the GIL would make it give up."""
    sdfg = new_graph(flags=((2,), "int32"))
    state = sdfg.add_state()
    code = "volatile int* p = f; p[0] = 1; for (long i = 0; i < 20000000000 && !p[1]; ++i); p[0] = 1 + p[1];"
    tasklet = state.add_tasklet("wait", {}, {"f"}, code, dace.Language.CPP)
    state.add_edge(tasklet, "f", state.add_write("flags"), None, dace.Memlet("flags"))
    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=lg.compile(sdfg), kwargs={"flags": flags})
    thread.start()
    while not flags[0]:
        time.sleep(0.001)
    flags[1] = 1
    thread.join()
    assert flags[0] == 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("implementation", ["pure", "OpenBLAS"])
def test_parent_and_child_both_work_after_a_fork(implementation):
    program, a = lg.compile(unary(Inv("inv"), (n, n), implementation)), regular(400)

    def compile_and_call():
        assert_close(apply(program, a), expected)
        square = one_node(MatMul("mm"), {"_a": "A", "_b": "A"}, {"_c": "X"}, implementation, A=(n, n), X=(n, n))
        assert_close(apply(lg.compile(square), a), a @ a)

    expected = apply(program, a)
    child = multiprocessing.get_context("fork").Process(target=compile_and_call)
    child.start()
    child.join(100)
    child.kill()
    assert child.exitcode == 0
    assert_close(apply(program, a), la.inv(a))


def test_calls_of_other_sizes_skip_pythons_checks_and_are_still_checked(monkeypatch):
    @dace.program
    def halves(a: dace.float64[n, k], b: dace.float64[n + 1]):
        b[1:] = a[:, 0]
        return a[: n // 2] * 2

    f = lg.compile(halves.to_sdfg())
    f(a=dense(3, 2), b=np.zeros(4))
    f(a=dense(3, 2), b=np.zeros(4), n=3)
    with pytest.raises(ValueError, match="must have shape"):
        f(a=dense(5, 2), b=np.zeros(5))
    with pytest.raises(ValueError, match="must have shape"):
        f(a=dense(5, 2), b=np.zeros(6), n=4)
    monkeypatch.delattr(Signature, "bind")
    for rows in range(40):
        a, out = dense(rows, 1 + rows % 3), np.zeros(rows + 1)
        assert_close(f(a=a, b=out, **{"n": rows} if rows % 2 else {}), a[: rows // 2] * 2)
        assert_close(out[1:], a[:, 0])
