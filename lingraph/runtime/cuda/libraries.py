"""What all GPU programs share, built once, and the linking of a program against it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.common.environments import INCLUDE_FOLDER
from lingraph.runtime import libraries
from lingraph.runtime.cuda.device import cupy
from lingraph.runtime.cuda.toolkit import Toolkit
from lingraph.runtime.libraries import INCLUDES, LIBRARY, NATIVE
from lingraph.runtime.toolchain import toolchain


class Gpu(NamedTuple):
    """What a program is built with and for."""

    toolkit: Toolkit
    #: The compute capability, as in "90".
    architecture: str


def _device(toolkit: Toolkit) -> AbstractContextManager[Path]:
    inputs: list[str | Path] = [INCLUDE_FOLDER / "cuda" / "device.cpp", *toolkit.includes, *toolkit.link_options]
    return libraries.shared_library("cuda", [repr(toolkit)], lambda _: inputs)


@contextmanager
def _primitives(gpu: Gpu, dtype: str) -> Iterator[Path]:
    toolkit, element = gpu.toolkit, np.dtype(dtype)
    options = *INCLUDES, f"-DELEMENT={cpp.element_type(element)}", f"-DINEXACT={int(element.kind in 'fc')}"

    with _device(toolkit) as device:

        def inputs(folder: Path) -> list[str | Path]:
            kernels = toolkit.compile(NATIVE / "cuda_kernels.cu", gpu.architecture, *options, folder=folder)
            return [kernels, device / LIBRARY, *toolkit.link_options]

        with libraries.shared_library("cuda-kernels", [repr(gpu), dtype], inputs) as built:
            yield built


@functools.cache
def load_primitives(gpu: Gpu, dtype: str) -> None:
    """Loads the library of cuBLAS and cuSOLVER calls for a dtype, and builds it first if need be."""
    load_device(gpu.toolkit)
    with _primitives(gpu, dtype) as folder:
        libraries.load(folder)


@functools.cache
def load_device(toolkit: Toolkit) -> ctypes.PyDLL:
    """The library with the handles and the record of a failure, built if need be. It gets its memory from CuPy."""
    with _device(toolkit) as folder:
        library = libraries.load(folder)
    allocator = libraries.runtime().lingraph_gpu_allocator
    allocator.restype = ctypes.c_void_p
    library.lingraph_use_allocator(ctypes.c_void_p(allocator(ctypes.py_object(cupy().cuda.alloc))))
    library.lingraph_choose_place.argtypes = ctypes.c_int, ctypes.c_void_p
    return library


def link(
    gpu: Gpu,
    dtypes: Sequence[str],
    shared: Sequence[AbstractContextManager[Path]],
    options: Sequence[str],
    folder: Path,
) -> None:
    """Builds the library of program.cpp and, if there is one, kernels.cu. `shared` is what its CPU kernels need."""
    toolkit, source = gpu.toolkit, folder / "kernels.cu"
    entries = [libraries.header("cuda_prelude.h", *toolkit.includes), *shared, _device(toolkit)]
    entries += (_primitives(gpu, dtype) for dtype in dtypes)

    def device_part() -> list[str]:
        if not source.exists():
            return []
        if "__global__" not in source.read_text("utf-8"):  # it only starts the device, so spare nvcc's many seconds
            return ["-x", "c++", source.name, "-x", "none"]
        prelude = "-include", NATIVE / "cuda_device_prelude.h"
        return [toolkit.compile(source.name, gpu.architecture, *INCLUDES, *prelude, folder=folder)]

    with ThreadPoolExecutor() as pool:
        kernels = pool.submit(device_part)
        with libraries.all_built(*entries) as (header, *built):
            host: list[str | Path] = [*INCLUDES, *toolkit.includes, *libraries.including(header), "program.cpp"]
            linked: list[str | Path] = [*(path / LIBRARY for path in built), *toolkit.link_options]
            toolchain().run(
                *host, *kernels.result(), *options, *linked, *toolchain().linking, "-o", LIBRARY, folder=folder
            )
