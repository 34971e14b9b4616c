"""As much of CuPy as lingraph and its tests use, on the double's memory and streams."""

import collections
import ctypes
import os
import threading
import weakref
from types import SimpleNamespace

import numpy as np

double = ctypes.CDLL(os.path.join(os.environ["CUDA_HOME"], "lib", "libcudart.so.double"))
double.double_count.restype = double.double_pending.restype = ctypes.c_long
__version__ = "double"
TO_DEVICE, TO_HOST = 1, 2
_local = threading.local()
allocations = collections.deque(maxlen=1000)


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


def _call(name, *arguments):
    if status := getattr(double, name)(*(ctypes.c_size_t(x) if isinstance(x, int) else x for x in arguments)):
        double.cudaGetLastError()
        raise (OutOfMemoryError if status == 2 else CUDARuntimeError)(f"{name} gave {status}")


class Stream:
    def __init__(self, null=False, non_blocking=False):
        handle = ctypes.c_void_p()
        if not null:
            _call("cudaStreamCreateWithFlags", ctypes.byref(handle), 1)
            weakref.finalize(self, double.cudaStreamDestroy, handle)
        self.ptr = handle.value or 0

    def synchronize(self):
        _call("cudaStreamSynchronize", self.ptr)

    def __enter__(self):
        self.outer, _local.stream = get_current_stream(), self
        return self

    def __exit__(self, *_):
        _local.stream = self.outer


def get_current_stream():
    return getattr(_local, "stream", None) or Stream(null=True)


class Device:
    compute_capability = "90"

    def __init__(self, device):
        self.id = device

    def __enter__(self):
        self.outer = _current_device()
        _call("cudaSetDevice", self.id)

    def __exit__(self, *_):
        _call("cudaSetDevice", self.outer)


def _current_device():
    return double.double_device()


class MemoryPointer:
    def __init__(self, ptr, device_id, owner):
        self.ptr, self.device_id, self.owner = ptr, device_id, owner


def _allocate(size):
    address = ctypes.c_void_p()
    _call("cudaMalloc", ctypes.byref(address), size)
    memory = MemoryPointer(address.value or 0, _current_device(), None)
    weakref.finalize(memory, double.cudaFree, address)
    return memory


def _allocate_for_others(size):
    """As `_allocate`, and counted, so that a test can tell what comes from the pool."""
    allocations.append(size)
    return _allocate(size)


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        self.shape, self.dtype = tuple(np.atleast_1d(shape).astype(int).tolist()), np.dtype(dtype)
        self.ndim, self.size, self.itemsize = len(self.shape), int(np.prod(self.shape)), self.dtype.itemsize
        self.strides = np.empty(self.shape, dtype, order).strides if strides is None else tuple(strides)
        self.data = memptr or _allocate(self.size * self.itemsize)

    def _outline(self):
        """A NumPy array at the same address, to do the sums of strides on. Reading it would crash."""
        interface = {"shape": self.shape, "typestr": self.dtype.str, "strides": self.strides, "version": 3}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (self.data.ptr or 16, False)}))

    def _like(self, outline):
        memory = MemoryPointer(outline.ctypes.data if outline.size else 0, self.data.device_id, self.data)
        return ndarray(outline.shape, outline.dtype, memory, outline.strides)

    def _fetched(self):
        """Its address, all the bytes that it spans, and its elements among those."""
        with Device(self.data.device_id):
            get_current_stream().synchronize()
        low, high = np.lib.array_utils.byte_bounds(self._outline())
        span = np.empty(high - low, np.uint8)
        _call("cudaMemcpy", span.ctypes.data, low, span.size, TO_HOST)
        return low, span, np.ndarray(self.shape, self.dtype, span, self.data.ptr - low, self.strides)

    def _fill(self, values):
        if self.size:
            low, span, elements = self._fetched()
            elements[...] = values
            _call("cudaMemcpy", low, span.ctypes.data, span.size, TO_DEVICE)

    @property
    def flags(self):
        flags = self._outline().flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def T(self):
        return self._like(self._outline().T)

    @property
    def __cuda_array_interface__(self):
        interface = {"shape": self.shape, "typestr": self.dtype.str, "data": (self.data.ptr, False), "version": 3}
        strides = None if self.flags.c_contiguous else self.strides
        return interface | {"strides": strides, "stream": get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None, **_):
        if get_current_stream().ptr != (0 if stream in (None, 1) else stream):
            get_current_stream().synchronize()
        return self

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __getitem__(self, index):
        return self._like(self._outline()[*(index if isinstance(index, tuple) else [index]), ...])

    def __setitem__(self, index, source):
        if not isinstance(source, ndarray):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        target = self[index] if index is not ... else self
        if (source.shape, source.dtype) != (target.shape, target.dtype):
            raise NotImplementedError("the double neither broadcasts nor converts")
        to, origin = target._addresses(), source._addresses()
        _call("double_assign", to.ctypes.data, origin.ctypes.data, to.size, self.itemsize, get_current_stream().ptr)
        if get_current_stream().ptr:  # cudaFree is in order with the default stream only
            _in_flight.append((source, target))

    def _addresses(self):
        offsets = (
            index * stride for index, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True)
        )
        return np.ravel(sum(offsets, np.int64(self.data.ptr)))

    def reshape(self, *shape):
        return self._like(self._outline().reshape(*shape, copy=False))

    def get(self):
        return self._fetched()[2].copy() if self.size else np.empty(self.shape, self.dtype)

    def copy(self):
        return asarray(self.get())

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else asarray(self.get().astype(dtype))


# CuPy's pool keeps memory for the stream that last used it.
_in_flight = collections.deque(maxlen=1000)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def asarray(a):
    if isinstance(a, ndarray):
        return a
    if interface := getattr(a, "__cuda_array_interface__", None):
        if interface.get("stream") is not None:
            _call("cudaStreamSynchronize", interface["stream"])
        return ndarray(
            interface["shape"],
            interface["typestr"],
            MemoryPointer(interface["data"][0], double.double_device_of(ctypes.c_size_t(interface["data"][0])), a),
            interface.get("strides"),
        )
    a = np.asarray(a)
    array = ndarray(a.shape, a.dtype, order="F" if np.isfortran(a) else "C")
    array._fill(a)
    return array


def from_dlpack(a):
    array = a.__dlpack__(stream=get_current_stream().ptr or 1)
    return array._like(array._outline())


cuda = SimpleNamespace(
    alloc=_allocate_for_others,
    Device=Device,
    Stream=Stream,
    get_current_stream=get_current_stream,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDevice=_current_device,
        getDeviceProperties=lambda device: {"name": b"the test double, whose times mean nothing"},
        CUDARuntimeError=CUDARuntimeError,
    ),
)
