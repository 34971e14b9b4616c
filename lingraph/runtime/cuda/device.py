"""The GPU and arrays on it, through CuPy."""

import functools
import importlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import numpy as np

from lingraph.core.errors import DeviceError

# DLPack's numbers for memory that CUDA kernels can use: a device's own, and managed.
DLPACK_CUDA = 2, 13


@functools.cache
def cupy() -> Any:
    """The CuPy module, or a DeviceError if it can't be imported."""
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"the GPU needs CuPy, which can't be imported ({error}). "
            "Install lingraph with its cuda extra: pip install '.[cuda]' in a clone."
        ) from None


def current() -> int:
    """The number of CuPy's current device."""
    runtime = cupy().cuda.runtime
    try:
        return int(runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"no GPU can be used ({error}). It needs an NVIDIA card and a driver for CUDA 13: see what nvidia-smi says."
        ) from None


def architecture() -> str:
    """The compute capability of the current device, as in "90"."""
    return str(cupy().cuda.Device(current()).compute_capability)


def holding(values: Iterable[Any]) -> AbstractContextManager[Any]:
    """Makes the device current that the GPU arrays among the values are on, if there are any."""
    arrays = (as_cupy(x, "an argument") for x in values if is_gpu_array(x))
    numbers = sorted({x.data.device_id for x in arrays if x.size})
    if len(numbers) > 1:
        raise DeviceError(f"the arguments are on devices {numbers[0]} and {numbers[1]}; copy them to one of those")
    return cupy().cuda.Device(numbers[0]) if numbers else nullcontext()


def wait_for_current_stream() -> None:
    """Waits for CuPy's current stream."""
    cupy().cuda.get_current_stream().synchronize()


def is_gpu_array(value: Any) -> bool:
    """Whether the value is another library's array in GPU memory, by DLPack or `__cuda_array_interface__`."""
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return False
    return _speaks_dlpack(value) or hasattr(value, "__cuda_array_interface__")


def _speaks_dlpack(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in DLPACK_CUDA


def as_cupy(value: Any, name: str) -> Any:
    """A CuPy array on the same memory. CuPy makes its current stream wait for the work that the owner has queued."""
    xp = cupy()
    array = value
    if type(value) is not xp.ndarray:
        interface = {} if _speaks_dlpack(value) else value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise TypeError(f"{name} is a masked array, whose mask would be ignored")
        if getattr(value, "is_neg", bool)():
            raise TypeError(f"{name} is a tensor whose sign is not in its memory; pass its .resolve_neg()")
        with nullcontext() if interface else xp.cuda.Device(value.__dlpack_device__()[1]):
            array = xp.asarray(value) if interface else xp.from_dlpack(value)
    return array


def as_array(value: Any) -> Any:
    """A CuPy or a NumPy array, whichever needs no transfer."""
    return as_cupy(value, "an argument") if is_gpu_array(value) else np.asarray(value)


def to_host(array: Any) -> np.ndarray:
    """A CuPy or NumPy array as a NumPy array."""
    return array if isinstance(array, np.ndarray) else array.get()


def overlap(a: Any, b: Any, test: Callable[[Any, Any], bool] = np.may_share_memory) -> bool:
    """Whether two arrays share memory. CuPy's own test misses overlap between two arrays that it has imported."""
    if isinstance(a, np.ndarray) != isinstance(b, np.ndarray):
        return False
    return test(a, b) if isinstance(a, np.ndarray) else bool(a.size and b.size) and test(_outline(a), _outline(b))


def _outline(array: Any) -> np.ndarray:
    """A NumPy array at the same address, which must never be read."""
    layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (array.data.ptr, True), "version": 3}))
