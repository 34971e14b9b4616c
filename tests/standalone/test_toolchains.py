"""Exported code with other compilers, options and processors. `make test-export` runs these."""

import re

import numpy as np
import pytest
import scipy.linalg as sla
from exported import built_test, run
from helpers import dense, regular, spd

import lingraph as lg

pytestmark = pytest.mark.toolchains
SANITIZED = "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


def small(A, S, b, z):
    """Batches in vector lanes, with a last group that isn't full."""
    x = np.linalg.solve(A, b)
    loss = lg.grad(lambda S: np.linalg.slogdet(S)[1].sum() + np.exp(-(S**2)).sum())(S)
    return x, loss, np.linalg.cholesky(S) @ x, np.linalg.eigvalsh(S), np.linalg.inv(z), np.cumsum(b, 0).argmax(1)


def large(A, S, stack, tall):
    """Blocked kernels, a batch of medium matrices and long sums, all of which use the workspace."""
    solved, factor = np.linalg.solve(A, S), np.linalg.cholesky(S)
    spectra = np.linalg.eigvalsh(S), np.linalg.svd(A, compute_uv=False), abs(np.linalg.qr(A, "r"))
    sums = np.tanh(tall).sum(), (tall * tall).sum(0), tall.T @ tall, np.tile(A, (4, 4)).T.cumsum(0)[::40, ::40]
    return solved @ factor, *spectra, np.linalg.inv(stack) @ stack.mT, *sums


def controller(A, B):
    return (
        sla.solve_discrete_are(A, B, np.eye(4), np.eye(2)),
        sla.expm(A),
        sla.solveh_banded(abs(B.T) + np.c_[[0, 9]], B),
    )


PROGRAMS = {
    small: lambda: (regular(37, 4), spd(37, 4), dense(37, 4, 1), regular(11, 3, dtype="complex64")),
    large: lambda: (regular(141), spd(141), regular(21, 20), dense(30_001, 5)),
    controller: lambda: (dense(4, 4), dense(4, 2)),
}
LAPACK = "-llapack", "-lblas"


@pytest.mark.parametrize(
    ("f", "threads", "compiler", "flags", "libraries"),
    [
        (small, 1, "g++", SANITIZED, ()),
        (small, 1, "clang++", ("-O2", "-march=native"), ()),
        (large, 3, "clang++", (*SANITIZED, "-fopenmp"), ()),
        (large, 2, "g++", ("-O1", "-march=native", "-fopenmp", "-DLINGRAPH_LAPACK"), LAPACK),
        (controller, 1, "g++", ("-O0", "-DLINGRAPH_LAPACK"), LAPACK),
    ],
)
def test_it_matches_python(tmp_path, f, threads, compiler, flags, libraries):
    header = lg.export(f, *PROGRAMS[f](), path=tmp_path, threads=threads)
    assert "matches Python" in run(built_test(header, compiler, flags, libraries))


@pytest.mark.parametrize("f", [small, large])
def test_aarch64_gives_right_results_with_its_vector_unit(tmp_path, f):
    program = built_test(lg.export(f, *PROGRAMS[f](), path=tmp_path), "aarch64-linux-gnu-g++", ["-O2", "-static"])
    assert "matches Python" in run("qemu-aarch64", program)
    instructions = run("aarch64-linux-gnu-objdump", "-d", program.with_suffix(".o"))
    assert len(re.findall(r"fml[as]\s+v\d+\.2d", instructions)) > 20
    assert not re.search("alloc|_Zn[wa]|_cxa_throw", run("aarch64-linux-gnu-nm", "-u", program.with_suffix(".o")))
