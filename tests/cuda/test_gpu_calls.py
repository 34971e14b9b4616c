"""Arrays of any GPU library go in, in stream order, and what can go wrong with the card is said clearly."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dace
import numpy as np
import pytest
from helpers import assert_close, dense, n, regular, unary

import lingraph as lg
from lingraph.library_nodes import Inv, Transpose

la = np.linalg
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def inverse():
    return lg.compile(unary(Inv("inv"), (n, n)), "cuda")


class ByInterface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


class ByDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda a: a, ByInterface, ByDlpack], ids=["CuPy", "interface", "DLPack"])
def test_gpu_arrays_are_used_where_they_are(inverse, cp, wrap):
    for size in (6, 6, 0, 7):
        a, x = cp.asarray(regular(size)), cp.empty((size, size))
        inverse(A=wrap(a), X=wrap(x))
        assert_close(x.get(), la.inv(regular(size)))


def test_gpu_arrays_are_not_copied(inverse, cp, double):
    a, x = cp.asarray(regular(6)), cp.empty((6, 6))
    inverse(A=a, X=x)
    cp.allocations.clear()
    made, copies = double.counts(lambda: inverse(A=ByInterface(a), X=ByDlpack(x)), "cudaMalloc", "copy")
    assert (made, copies) == (len(cp.allocations), 0)  # only temporaries, from CuPy's pool


def test_any_layout_and_either_side(inverse, cp):
    a, frame = regular(6), cp.asarray(np.zeros((12, 6)))
    inverse(A=cp.asarray(a.T.copy()).T, X=frame[::-2])
    assert_close(frame.get()[::-2], la.inv(a))
    assert not frame.get()[::2].any()
    inverse(A=cp.asarray(a), X=(x := np.zeros((6, 6), ">f8", "F")))
    inverse(A=a.astype(">f8"), X=(y := cp.empty((6, 6))))
    inverse(A=(z := cp.asarray(a)), X=z)
    assert_close([x, y.get(), z.get()], [la.inv(a)] * 3)


def test_a_strided_output_is_ready_for_any_stream(inverse, cp):
    streams, frame = [cp.cuda.Stream(null=True), cp.cuda.Stream(non_blocking=True)], cp.asarray(np.zeros((12, 6)))
    reader = cp.cuda.Stream(non_blocking=True)
    for scale, stream in enumerate(streams, 1):
        with stream:
            inverse(A=cp.asarray(scale * regular(6)), X=frame[::2])
        with reader:
            got = frame.get()[::2]
        assert_close(got, la.inv(scale * regular(6)))


def test_a_call_leaves_no_work_queued(inverse, cp, double):
    a, frame = cp.asarray(regular(6)), cp.empty((12, 6))
    double.library.cudaDeviceSynchronize()
    with cp.cuda.Stream(non_blocking=True):
        inverse(A=a.T, X=frame[::2])
    inverse(A=a, X=frame[::2])
    assert double.library.double_pending() == 0


def test_imported_views_that_overlap(cp):
    program, x = lg.compile(unary(Transpose("copy", axes=[0]), (n,))), cp.asarray(np.arange(1000.0))
    program(A=ByInterface(x[:-1]), X=ByDlpack(x[1:]))
    assert_close(x.get()[1:], np.arange(999.0))


def test_wrong_gpu_arguments(inverse, cp):
    a = cp.asarray(regular(4))
    for arguments, error, message in [
        ({"A": a.astype(np.float32)}, TypeError, "A must have dtype float64, not float32"),
        ({"X": cp.empty((4, 5))}, ValueError, r"X must have shape \(n, n\)"),
        ({"X": ByInterface(a, data=(a.data.ptr, True))}, ValueError, "read-only"),
        ({"A": ByInterface(a, mask=a)}, TypeError, "masked"),
    ]:
        with pytest.raises(error, match=message):
            inverse(**{"A": a, "X": cp.empty((4, 4))} | arguments)


@pytest.mark.parametrize("wrap", [ByInterface, ByDlpack, None], ids=["interface", "DLPack", "current stream"])
def test_work_queued_on_another_stream_comes_first(inverse, cp, wrap):
    source, a, x = cp.asarray(regular(5)), cp.asarray(np.eye(5)), cp.empty((5, 5))
    inverse(A=a, X=x)
    stream = cp.cuda.Stream(non_blocking=True)  # CuPy destroys a stream that nothing refers to
    with stream:
        a[...] = source
        given = wrap(a) if wrap is ByInterface else inverse(A=wrap(a) if wrap else a, X=x)
    if given:
        inverse(A=given, X=x)
    assert_close(x.get(), la.inv(regular(5)))


def test_jit_follows_its_arguments(cp):
    weights, a = dense(40), regular(40)

    def f(a, scale):
        return {"x": la.solve(a, weights) * scale, "trace": np.trace(a)}

    either = lg.jit(f, target=None)
    for scale, given in [
        (2.0, a),
        (2.0, cp.asarray(a)),
        (3.0, cp.asarray(a)),
        (4.0, a),
        (5.0, ByDlpack(cp.asarray(a))),
    ]:
        got = either(given, scale)
        assert type(got["x"]) is (np.ndarray if given is a else cp.ndarray)
        for name, expected in f(a, scale).items():
            assert_close(got[name] if given is a else got[name].get(), expected)
    assert type(lg.jit(f, target="cuda")(a, 2.0)["trace"]) is np.float64
    with pytest.raises(TypeError, match='in GPU memory, but the target is "cpu"'):
        lg.jit(f, target="cpu")(cp.asarray(a), 2.0)
    with pytest.raises(lg.TracingError, match="pass it as an argument"):
        lg.jit(lambda x, held=cp.asarray(a): np.add(x, held))(a)  # noqa: B008


def test_gradients_and_python_programs_take_gpu_arrays(cp):
    a = regular(4)
    assert_close(lg.grad(lambda a: la.slogdet(a)[1])(cp.asarray(a)).get(), la.inv(a).T)
    _, pull = lg.vjp(lambda a: a * a, cp.asarray(a))
    assert_close(pull(cp.asarray(a))[0].get(), 2 * a * a)

    @dace.program
    def doubled(x):
        return x * 2

    assert_close(lg.compile(doubled, "cuda")(cp.asarray(a)).get(), 2 * a)


def test_threads_keep_their_own_failures(inverse):
    def run(number):
        x = np.zeros((20, 20))
        try:
            inverse(A=regular(20) * (number % 3), X=x)
        except lg.SingularMatrixError:
            return None
        return x * (number % 3)

    with ThreadPoolExecutor(4) as pool:
        for number, x in enumerate(pool.map(run, range(24))):
            assert (x is None) == (number % 3 == 0)
            assert_close(la.inv(regular(20)) if x is None else x, la.inv(regular(20)))


def test_another_device(inverse, cp):
    if cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is one device")
    weights, arrays = dense(40), []
    f = lg.jit(lambda a: la.solve(a, weights) * la.inv(a[:3, :3]).sum())
    for number in 0, 1:
        with cp.cuda.Device(number):
            arrays.append((cp.asarray(regular(40) + number), cp.empty((40, 40)), cp.asarray(np.eye(40)[::-1].copy())))
    for a, x, singular_corner in arrays * 2:
        inverse(A=ByDlpack(a), X=x)
        assert_close(x.get(), la.inv(a.get()))
        for got in f(a), f(a):
            assert got.data.device_id == a.data.device_id
            assert_close(got.get(), x.get() @ weights * la.inv(a.get()[:3, :3]).sum())
        with pytest.raises(lg.SingularMatrixError):
            f(singular_corner)
        assert cp.cuda.runtime.getDevice() == 0
    with pytest.raises(lg.DeviceError, match="on devices 0 and 1"):
        inverse(A=arrays[0][0], X=arrays[1][1])


def test_a_call_runs_on_the_current_stream_and_leaves_the_others_alone(cp, double):
    f, (a, queued) = lg.jit(lambda a: np.tanh(la.solve(a, a @ a))), map(cp.asarray, (regular(40), np.eye(40)))
    f(a)
    queued[...] = a
    with cp.cuda.Stream(non_blocking=True):
        result = f(a)
    assert double.library.double_pending() > 0
    assert_close(result.get(), np.tanh(regular(40)))


def test_a_temporary_that_is_too_large(cp):
    f = lg.jit(lambda x: la.slogdet(x[:, None] + x)[1], target="cuda")
    with pytest.raises(MemoryError, match=r"allocating \d+ bytes: out of memory"):
        f(np.ones(300_000))


def test_memory_is_given_up_when_it_runs_out_and_after_a_failure(inverse, cp, double):
    arrays = {size: {"A": cp.asarray(regular(size)), "X": cp.empty((size, size))} for size in (200, 300)}
    inverse(**arrays[200])
    with double.setting("memory", 1), pytest.raises(MemoryError, match="the GPU failed in allocating"):
        inverse(**arrays[300])
    inverse(**arrays[300])
    held = double.library.double_count(b"bytes")
    for _ in range(3):
        with double.setting("fail cusolverDnDgetrs"), pytest.raises(lg.DeviceError):
            inverse(**arrays[300])
    assert double.library.double_count(b"bytes") <= held


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("launch", "launching"),
        ("memset", "cudaMemset"),
        ("wait", "waiting"),
        ("cusolverDnDgetrf", "cuSOLVER failed in getrf"),
    ],
)
def test_every_status_is_checked(inverse, cp, double, call, message):
    a, x = cp.asarray(regular(20)), cp.empty((20, 20))
    inverse(A=a, X=x)
    with double.setting(f"fail {call}"), pytest.raises(lg.DeviceError, match=message):
        inverse(A=a, X=x)
    inverse(A=a, X=x)
    assert_close(x.get(), la.inv(regular(20)))


def test_a_launch_of_a_programs_own_kernel_is_checked(cp, double):
    f, x = lg.jit(lambda x: x + 1), cp.asarray(np.ones(9))
    with double.setting("fail launch"), pytest.raises(lg.DeviceError, match="launching add"):
        f(x)


def without_the_double(code, **variables):
    environment = {name: value for name, value in os.environ.items() if "gpu-double" not in value}
    environment["PYTHONPATH"] = os.pathsep.join(x for x in sys.path if "cuda_double" not in x)
    return subprocess.run(
        [sys.executable, "-c", code], env=environment | variables, capture_output=True, text=True, check=False
    )


def test_no_card():
    done = without_the_double("import lingraph as lg; lg.jit(abs, target='cuda')(1.0)", CUDA_VISIBLE_DEVICES="")
    assert "DeviceError: no GPU can be used (cudaError" in done.stderr


def test_the_real_cupy_has_what_the_double_has():
    code = """if True:
        import cupy, inspect
        for name in "asarray empty from_dlpack".split():
            assert callable(getattr(cupy, name))
        assert {"get", "data", "flags", "itemsize", "strides", "__dlpack_device__"} <= set(dir(cupy.ndarray))
        assert {"ptr", "device_id"} <= set(dir(cupy.cuda.MemoryPointer))
        assert "memptr=None, strides=None" in cupy.ndarray.__doc__
        assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
        cupy.cuda.Device.compute_capability, cupy.cuda.get_current_stream, cupy.cuda.runtime.getDevice, cupy.cuda.alloc
    """
    assert without_the_double(code).stderr == ""


def test_the_sample_runs():
    done = subprocess.run(
        [sys.executable, ROOT / "samples/gpu_expansion.py"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "matches NumPy" in done.stdout
