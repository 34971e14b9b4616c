"""What can be counted of a GPU program without a card."""

import contextlib
import ctypes
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from lingraph.runtime.cuda.toolkit import FLAGS
from lingraph.runtime.generate import generated
from lingraph.runtime.libraries import INCLUDES, NATIVE
from lingraph.transforms.options import Options
from lingraph.transforms.sdfg.expand import lower


class Double:
    def __init__(self, library):
        self.library = library

    def counts(self, run, *names):
        """How often each of the named calls is made while `run` runs."""
        before = [self.library.double_count(name.encode()) for name in names]
        run()
        return [self.library.double_count(name.encode()) - old for name, old in zip(names, before, strict=True)]

    @contextlib.contextmanager
    def setting(self, name, value=1):
        self.library.double_set(name.encode(), ctypes.c_long(value))
        try:
            yield
        finally:
            self.library.double_set(name.encode(), ctypes.c_long(0))


class Resources(NamedTuple):
    """What one thread of a kernel needs. The local bytes include those that are spilled."""

    registers: int
    spilled_bytes: int
    local_bytes: int


def resources_of(sdfg, toolkit):
    """What the real toolkit's ptxas says of each kernel of a traced function's graph, for sm_90."""
    source = generated(lower(sdfg, Options("cuda").for_emitted()))[-1].clean_code
    if "__global__" not in source:
        return []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(source, "utf-8")
        options = *FLAGS, *toolkit.includes, *INCLUDES, "-include", NATIVE / "cuda_device_prelude.h"
        command = [toolkit.nvcc, *options, "-arch=sm_90", "-Xptxas=-v", "-cubin", "kernels.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:3000]
    own = r"Compiling entry function '(?!_ZN3cub)"  # CUB's header brings an empty kernel
    figures = own + r".*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
    return [Resources(*map(int, found[::-1])) for found in re.findall(figures, done.stderr, re.DOTALL)]
