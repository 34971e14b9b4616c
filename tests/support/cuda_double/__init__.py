"""A GPU made of host code, for tests: a toolkit whose nvcc is g++, its three libraries, and a little of CuPy."""

import os
import shlex
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from lingraph.library_nodes.common.environments import INCLUDE_FOLDER
from lingraph.runtime import cache
from lingraph.runtime.toolchain import run_compiler, toolchain

HERE = Path(__file__).parent
FLAGS = "-std=c++20", "-O1", "-fPIC", "-w", "-fno-strict-aliasing"
# Kernels call hooks.cpp at each access to memory. Calls to the HOOKED functions are renamed to go there too.
HOOKED = "memcpy", "memmove", "memset", "GOMP_critical_start", "GOMP_critical_end"
INSTRUMENTED = (
    *("-fsanitize=thread", "--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    *("-fopenmp", "-fno-builtin-memcpy", "-fno-builtin-memmove", "-fno-builtin-memset"),
)

# It passes on what g++ knows of nvcc's arguments.
NVCC = """#!/bin/bash
[ "$1" = --version ] && exec echo {version}
kept=()
while [ $# -gt 0 ]; do
    case "$1" in
        -ccbin) shift ;;
        -arch=* | -Xcompiler* | --*) ;;
        -o) shift; object=$1 ;;
        *.cu) kept+=(-x c++ "$1") ;;
        *) kept+=("$1") ;;
    esac
    shift
done
{compiler} "${{kept[@]}}" -o "$object" && objcopy {renamings} "$object"
"""


@contextmanager
def toolkit_folder(real):
    """What CUDA_HOME is set to. It has the real toolkit's headers."""
    sources = sorted(path for path in HERE.iterdir() if path.suffix in (".h", ".cpp"))
    key = cache.digest(repr(real), toolchain().identity, *(path.read_text() for path in (*sources, Path(__file__))))
    compiler = [*toolchain().command, *FLAGS, *real.includes]

    def build(folder):
        options = (
            f"-I{INCLUDE_FOLDER}",
            "-O2",
            "-shared",
            "-Wl,-soname,libcudart.so.double",
            "-o",
            "libcudart.so.double",
        )
        run_compiler([*compiler, *(path for path in sources if path.suffix == ".cpp"), *options], folder)
        command = shlex.join([*compiler, *INSTRUMENTED, "-include", str(HERE / "kernels.h")])
        renamings = " ".join(f"--redefine-sym {name}=hooked_{name}" for name in HOOKED)
        (folder / "nvcc").write_text(NVCC.format(version=key, compiler=command, renamings=renamings))
        (folder / "nvcc").chmod(0o700)

    with cache.entry(f"gpu-double-{key}", build) as folder:
        links = {"bin/nvcc": "nvcc"} | {
            f"lib/lib{x}.so.double": "libcudart.so.double" for x in ("cudart", "cublas", "cusolver")
        }
        for include in reversed(real.include_folders):
            links |= {f"include/{header.name}": header for header in include.iterdir()}
        for link, target in links.items():
            (folder / link).parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                (folder / link).symlink_to(folder / target)
        yield folder


def install(folder):
    """For this process and its children, before lingraph first looks for CuPy."""
    os.environ["CUDA_HOME"] = str(folder)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE / "python"), os.environ.get("PYTHONPATH")]))
    sys.path.insert(0, str(HERE / "python"))
