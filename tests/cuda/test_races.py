"""The double finds races within a launch, and none where atomics, locks or barriers keep order."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from dace.transformation.passes.move_array_out_of_kernel import MoveArrayOutOfKernel
from helpers import regular
from temporaries import inverses_of_squares

import lingraph as lg
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.toolchain import toolchain

SOURCE = Path(__file__).with_name("races.cu")


@pytest.fixture(scope="module")
def kernels(double, tmp_path_factory):
    folder, kit = tmp_path_factory.mktemp("races"), toolkit()
    compiled = kit.compile(SOURCE, "90", folder=folder)
    toolchain().run(compiled, *kit.link_options, "-shared", "-o", "races.so", folder=folder)
    return ctypes.CDLL(folder / "races.so")


@pytest.mark.parametrize("kernel", re.findall(r"^LAUNCHER\((\w+)\)", SOURCE.read_text(), re.MULTILINE))
def test_a_kernel_with_and_without_its_race(kernels, cp, kernel):
    run = getattr(kernels, f"run_{kernel}")
    run.restype, run.argtypes = ctypes.c_char_p, [ctypes.c_void_p, ctypes.c_bool]
    x, y = (cp.asarray(np.zeros(256, np.int32)) for _ in range(2))
    assert run(x.data.ptr, False) == b""
    assert (x.get()[:128] == 1).all()
    memory = "shared" if kernel in ("a_block_barrier", "a_warp_barrier") else "global"
    assert run(y.data.ptr, True).decode().startswith(f"a race in {memory} memory: thread")


def test_a_temporary_that_is_interleaved_under_dense_strides(double):
    """What DaCe's code generator does if left to itself. Threads that run one by one get the right answer from it."""
    expanded = lg.expand(inverses_of_squares, "cuda")
    assert MoveArrayOutOfKernel().apply_pass(expanded, {})
    with pytest.raises(lg.DeviceError, match="a race in global memory"):
        lg.compile(expanded)(A=regular(32, 5), X=np.zeros((32, 5, 5)))
