"""The cost model: a kernel's time is its bound, from the machine's rates, times a slowdown that was measured.

The bound is operations over the peak rate plus bytes over the bandwidth, on as many threads as the work is worth.
"""

import math
from collections.abc import Sequence

import numpy as np

from lingraph.core.configuration import Configuration
from lingraph.core.host import vector_bytes
from lingraph.transforms.planner.machine import Gpu, Machine
from lingraph.transforms.planner.profile import Profile, reference
from lingraph.transforms.planner.work import Work

#: Seconds of work for each thread that is woken.
GRAIN = 20e-6
#: Up to these bytes, arrays are taken to be in a cache that is this much faster than memory.
CACHE, CACHE_SPEED = 8 << 20, 4
#: The entries that a batch's curve was measured with, at least, and the seconds of a call that isn't on tiles.
FULL_BATCH, CALL = 16, 6e-8
#: Not measured: the share of a GPU's peak that its libraries reach, and the seconds for each column of a factorisation.
GPU_EFFICIENCY, GPU_COLUMN = 0.5, 2e-6


def bound(work: Work, machine: Machine, threads: int) -> float:
    """The seconds that the work would take at the CPU's peak rates, on up to `threads` threads."""
    cpu, cached = machine.cpu, 1 + (CACHE_SPEED - 1) / (1 + (work.bytes / CACHE) ** 2)
    alone = machine.threads * (work.flops / cpu.flops(work.dtype) + work.bytes / (cached * cpu.bandwidth))
    return alone / min(max(alone / GRAIN, 1), threads)


def curve_name(work: Work, kernel: str) -> str:
    """The key of the measured curve that this work follows on this kind of kernel."""
    numbers = "complex" if work.dtype.kind == "c" else "real"
    return f"{work.family}, {numbers}, {kernel or 'loop'}" + ", batch" * (work.entries > 1)


def seconds(parts: Sequence[Work], chosen: Configuration, profile: Profile, threads: int) -> float:
    """The predicted time of the parts in the `chosen` configuration."""
    if chosen.side == "gpu" and (gpu := profile.machine.gpu):
        return sum(_on_gpu(work, gpu) for work in parts)
    return sum(_on_cpu(work, chosen.kernel, profile, threads) for work in parts)


def _on_cpu(work: Work, kernel: str, profile: Profile, threads: int) -> float:
    if not work.bytes or not work.side:
        return CALL
    if 1 < work.entries < FULL_BATCH:  # lanes and threads are partly idle
        full = _on_cpu(_with_count(work, FULL_BATCH), kernel, profile, threads)
        apart = work.entries * _on_cpu(_with_count(work, 1), kernel, profile, threads)
        return max(full * 0.5, full * work.entries / FULL_BATCH) if kernel == "tiles" else min(full, apart)
    names = curve_name(work, kernel), curve_name(work._replace(family="loop", entries=1), "")
    sides, factors = next(c[name] for name in names for c in (profile.curves, reference().curves) if name in c)
    slowdown = math.exp(np.interp(math.log(work.side), np.log(sides), np.log(factors)))
    # Below the smallest side that was measured, the call is all that counts.
    shrunk = max(sides[0] / work.side, 1) ** 2
    return slowdown * shrunk * bound(work, profile.machine, threads)


def _with_count(work: Work, count: int) -> Work:
    return work._replace(
        flops=work.flops * count / work.entries, bytes=work.bytes * count / work.entries, entries=count
    )


def _on_gpu(work: Work, gpu: Gpu) -> float:
    is_loop = work.family in ("loop", "reduce", "transpose")
    is_parallel = is_loop or work.family.startswith(("matmul", "syrk")) or work.side <= 16
    columns = 0 if is_parallel else work.side * GPU_COLUMN * (20 if work.is_iterative else 1)
    launches = 1 if is_parallel else 8
    least = work.flops / gpu.flops(work.dtype) + work.bytes / gpu.bandwidth
    return launches * gpu.overhead + columns + least / GPU_EFFICIENCY


def transposition(size: float, machine: Machine) -> float:
    """The seconds that it takes to change the layout of `size` bytes."""
    return CALL + 2 * bound(Work("transpose", np.dtype(float), 0, 2 * size, 1), machine, machine.threads)


def transfer(size: float, machine: Machine) -> float:
    """The seconds to move `size` bytes between host and GPU, with packing at both ends and the wait."""
    assert machine.gpu
    return 4 * machine.gpu.overhead + size / machine.gpu.transfer + 2 * size / machine.cpu.bandwidth


def engine_by_rule(work: Work, threads: int, is_nested: bool) -> str:
    """What `lapack/automatic.h` chooses as the program runs, for a node that has no kernel planned."""
    is_brief = work.flops < 2 * 16**3 * (4 if work.dtype.kind == "c" else 1) * work.entries
    is_in_cache = vector_bytes() >= 32 and work.side**2 * work.dtype.itemsize <= 96**2 * 8
    if work.is_iterative or (is_in_cache and work.family.startswith("qr")):
        return "blocked" if is_in_cache else "library"
    if is_brief or is_nested or (threads > 1 and work.entries >= 2 * threads):
        return "blocked"
    scales = threads <= 8 or work.flops < 2 * 128**3 * work.entries
    return "blocked" if vector_bytes() >= 32 and work.dtype.kind != "c" and scales else "library"


def knows_the_libraries(work: Work, profile: Profile) -> bool:
    """Whether the planner can tell which of the blocked kernels and LAPACK is faster, which varies by machine.

    It can if the profile has a curve for this work. The reference's curves hold for at most 8 threads and 512-bit
    vectors, and those of real numbers for 256-bit vectors too.
    """
    is_alike = vector_bytes() >= (64 if work.dtype.kind == "c" else 32) and profile.machine.threads <= 8
    return curve_name(work, "library") in profile.curves or is_alike
