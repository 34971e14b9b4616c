"""What a machine can do, as the cost model needs it."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from lingraph.core import host


@dataclass(frozen=True)
class Processor:
    """The rates of a CPU or GPU, for each second and with all threads. Complex numbers are computed as reals."""

    flops_float32: float
    flops_float64: float
    #: Bytes read and written, of arrays that no cache holds.
    bandwidth: float
    #: Seconds for a call from Python, or on a GPU for starting a kernel.
    overhead: float

    def flops(self, dtype: np.dtype) -> float:
        return self.flops_float32 if dtype.char in "fF" else self.flops_float64


@dataclass(frozen=True)
class Gpu(Processor):
    """A GPU's rates, for the cost model.

    `flops_float32` and `flops_float64` are operations a second. `bandwidth` is the bytes a second of its memory, and
    `transfer` those between it and the host. `overhead` is the seconds that starting a kernel takes.
    """

    #: Bytes a second between the GPU and the host.
    transfer: float = 1e10


@dataclass(frozen=True)
class Machine:
    """The rates of a computer's CPU and of any GPU, measured or guessed."""

    name: str
    threads: int
    cpu: Processor
    gpu: Gpu | None = None
    is_measured: bool = False


def thread_count() -> int:
    """The threads that programs use: OMP_NUM_THREADS, or else the cores that this process may run on."""
    given = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(given) if given.isdecimal() and int(given) else host.core_count()


def machine_name() -> str:
    """The machine's key in the profile. It differs between machines that share a home folder, and by thread count."""
    return f"{thread_count()} × {host.processor_name()}, {8 * host.vector_bytes()}-bit vectors"
