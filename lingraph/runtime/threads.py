"""Starts OpenMP so that its idle threads leave the cores to OpenBLAS's."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from lingraph.core import host
from lingraph.runtime.toolchain import toolchain

# By default an idle thread spins for milliseconds. These let it sleep after some tens of microseconds.
GNU = host.GNU_OPENMP, "GOMP_SPINCOUNT", "3000"
LLVM = host.LLVM_OPENMP, "KMP_BLOCKTIME", "0"


@contextmanager
def openmp_starting() -> Iterator[bool]:
    """Load OpenMP inside this, because it reads its settings once. Gives True if that is too late.

    Then, or if the user has chosen a policy, kernels pause the threads before a library call instead.
    """
    library, variable, value = LLVM if toolchain().is_clang else GNU
    if _is_loaded(library) or variable in os.environ or "OMP_WAIT_POLICY" in os.environ:
        yield True
        return
    os.environ[variable] = value
    try:
        yield False
    finally:
        os.environ.pop(variable, None)


def _is_loaded(library: str) -> bool:
    try:
        ctypes.CDLL(library, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True
