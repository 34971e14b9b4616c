"""The double catches faults that are planted in lingraph's own CUDA code."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lingraph.library_nodes.common.environments import INCLUDE_FOLDER
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.toolchain import toolchain

SCRIPT = """
import ctypes, sys, cupy, numpy as np, scipy.linalg
a = np.random.default_rng(0).random((6, 6))
a = a @ a.T + np.eye(6)
arrays = [cupy.asarray(a), *(cupy.empty((6, 6)) for _ in range(5))]
run = ctypes.CDLL(sys.argv[1]).run
run.restype = ctypes.c_char_p
if problem := run((ctypes.c_void_p * 6)(*(x.data.ptr for x in arrays))):
    sys.exit(problem.decode())
with cupy.cuda.Stream(non_blocking=True):  # which is in no order with the program's
    copies = [cupy.empty((6, 6)) for _ in arrays]
    for copy, x in zip(copies, arrays):
        copy[...] = x
    _, factor, _, inverse, turned, products = (copy.get() for copy in copies)
got = factor, turned.T, inverse, products[1:], products[0, 0]
expected = np.linalg.cholesky(a), np.linalg.cholesky(a), np.linalg.inv(a), (a @ a)[1:], (a @ a)[0, 0]
sys.exit(None if all(map(np.allclose, got, expected)) else "a wrong result")
"""
CRASH = "SIGSEGV"
FAULTS = {
    "none": ("batch.h", "", "", ""),
    "the wrong triangle": (
        "cusolver.h",
        "(potrf, CUBLAS_FILL_MODE_LOWER",
        "(potrf, CUBLAS_FILL_MODE_UPPER",
        "a wrong result",
    ),
    "devInfo on the host": ("cusolver.h", "work.data(), size, statuses + e", "work.data(), size, &size", "devInfo"),
    "too little workspace": ("cusolver.h", "std::max<Index>(size, 1)", "size / 4", "the workspace is not all in"),
    "a size of workspace too low": (
        "cusolver.h",
        "work.data(), size, statuses",
        "work.data(), size - 1, statuses",
        "status 3",
    ),
    "a leading dimension too low": ("columns.h", "a.first.rows : a.first.across", "a.first.rows : 1", "failed in"),
    "host pointer mode": ("cublas.h", "CUBLAS_POINTER_MODE_DEVICE", "CUBLAS_POINTER_MODE_HOST", "cuBLAS failed in dot"),
    "device pointer mode": (
        "cublas.h",
        "CUBLAS_POINTER_MODE_HOST",
        "CUBLAS_POINTER_MODE_DEVICE",
        "in device pointer mode",
    ),
    "geam in place": ("cublas.h", "source.stored[e].data", "z[e].data", "geam: an invalid value"),
    "a read on the host": (
        "statuses.h",
        "  Record* const first",
        "  if (*statuses.codes) return;\n  Record* const first",
        CRASH,
    ),
    "an overrun": ("batch.h", "if (i < rows) body", "body", CRASH),
    "memory that was never written": (
        "primitives.tpp",
        "copying(b, out.stored)",
        "copying(out.stored.read(), out.stored)",
        "a wrong result",
    ),
    "a handle on another stream": (
        "device.cpp",
        "  return own.handle;",
        "  return set_stream(own.handle, cudaStream_t(99)), own.handle;",
        "a wrong result",
    ),
    "no wait at the end": ("device.cpp", "  collect();\n  if (within", "  if (within", "a wrong result"),
    "threads that depend on each other": (
        "scaling.h",
        "to[e](i, j) = x;",
        "to[e](i, j) = i > j ? x + 0 * to[e](i - 1, j) : x;",
        "a race in global memory",
    ),
    "a grid without blocks": ("batch.h", "(count + block - 1) / block", "count / block", "launching a kernel"),
}
SHARED_RACE = "a race in shared memory"
IN_TEAMS = {
    "none in teams": ("team.h", "", "", ""),
    "no barrier after a team's writes": ("team.h", "    __syncwarp();\n", "", SHARED_RACE),
    "a pivot row read too early": (
        "team_algorithms.h",
        "    __syncwarp();\n    unblocked::note",
        "unblocked::note",
        SHARED_RACE,
    ),
    "a shuffle from the wrong lane": ("team_algorithms.h", "(row.at[j]), j)", "(row.at[j]), 0)", "a wrong result"),
    "a shuffle that some threads skip": ("reduce.h", "  LG_UNROLL(1)", "if (first >= count) return;", "takes no part"),
    "staging that is read too early": ("warp.h", "    }\n    __syncwarp();", "    }", SHARED_RACE),
    "no barrier in a block": ("blocks.h", "top, k);\n  __syncthreads();", "top, k);", SHARED_RACE),
}


@pytest.mark.parametrize("fault", FAULTS | IN_TEAMS)
def test_a_planted_fault(fault, double, tmp_path):
    name, right, wrong, symptom = (FAULTS | IN_TEAMS)[fault]
    file = shutil.copytree(INCLUDE_FOLDER, tmp_path / "include") / "cuda" / name
    assert right in file.read_text()
    file.write_text(file.read_text().replace(right, wrong, 1))
    source, kit = Path(__file__).with_name("planted_teams.cu" if fault in IN_TEAMS else "planted_faults.cu"), toolkit()
    kernels = kit.compile(source, "90", "-Iinclude", "-O0", folder=tmp_path)
    toolchain().run(kernels, *kit.link_options, "-shared", "-o", "faulty.so", folder=tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "faulty.so"], capture_output=True, text=True, check=False
    )
    seen = CRASH if done.returncode == -signal.SIGSEGV else done.stderr
    assert symptom in seen
    assert bool(seen) == bool(symptom)
