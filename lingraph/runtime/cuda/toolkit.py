"""Finding NVIDIA's compiler, headers and libraries."""

import functools
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from lingraph.core.errors import BuildError
from lingraph.runtime.toolchain import run_compiler, toolchain

HOW_TO_INSTALL = (
    "Install lingraph with its cuda extra (pip install '.[cuda]' in a clone), or set CUDA_HOME to a CUDA 13 toolkit."
)
#: Each part of a toolkit, as its headers and its libraries. The run time is tied to its nvcc.
RUNTIME = ("cuda_runtime.h", "crt/host_config.h"), ("libcudart.so",)
MATH = ("cublas_v2.h", "cusolverDn.h"), ("libcusolver.so", "libcublas.so")
# NVIDIA's installers and wheels, conda, and Debian.
HEADER_FOLDERS = "include", "targets/*/include"
LIBRARY_FOLDERS = "lib*", "targets/*/lib", "lib/*-linux-gnu"
# The level is the host code's. Kernels are always optimised in full, with IEEE division and subnormal numbers.
FLAGS = (
    *("-std=c++20", "-O1", "--expt-relaxed-constexpr", "--extended-lambda"),
    "--fmad=false",  # as on the CPU, only the kernels' own calls fuse a multiplication with an addition
    *("-Xcompiler=-fPIC", "-Xcompiler=-w", "-DWITH_CUDA"),
    # Where a kernel calls a host function, nvcc only warns, and drops the code around the call.
    *("--Werror=cross-execution-space-call", "--diag-error=20011,20013,20014,20015"),
)


@dataclass(frozen=True)
class Toolkit:
    """A CUDA installation: nvcc, its headers and its libraries."""

    nvcc: Path
    version: str
    include_folders: tuple[Path, ...]
    libraries: tuple[Path, ...]

    @property
    def includes(self) -> tuple[str, ...]:
        return tuple(f"-I{folder}" for folder in self.include_folders)

    @property
    def link_options(self) -> list[str]:
        folders = dict.fromkeys(str(library.parent) for library in self.libraries)
        paths = (word for folder in folders for word in ("-Xlinker", "-rpath", "-Xlinker", folder))
        return [*map(str, self.libraries), *paths, "-Wl,--no-undefined"]

    def compile(self, source: Path | str, architecture: str, *options: str | Path, folder: Path) -> str:
        """Compiles a CUDA source with nvcc, and gives the name of the object file."""
        target = f"-arch=sm_{architecture}", "-ccbin", toolchain().command[0]
        run_compiler([self.nvcc, *FLAGS, *target, *self.includes, *options, "-c", source, "-o", "kernels.o"], folder)
        return "kernels.o"


def toolkit() -> Toolkit:
    """The first nvcc that has its run time beside it, with the cuBLAS and cuSOLVER of that toolkit.

    Only if it was installed without those two do they come from another place, of the same major version.
    """
    return _toolkit(tuple(dict.fromkeys(_roots())))


def _roots() -> Iterator[Path]:
    yield from (Path(folder).absolute() for name in ("CUDA_HOME", "CUDA_PATH") if (folder := os.environ.get(name)))
    yield from (Path(folder, "nvidia", "cu13").absolute() for folder in sys.path)
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1]
    yield Path("/usr/local/cuda")


@functools.cache
def _toolkit(roots: tuple[Path, ...]) -> Toolkit:
    lacks = []
    for root in roots:
        if not (nvcc := root / "bin" / "nvcc").exists():
            continue
        runtime = _part(root, *RUNTIME)
        if runtime is None:
            lacks.append(f"{nvcc} lacks one of {', '.join(chain(*RUNTIME))}")
            continue
        major = _major(runtime.libraries[0])
        for math in (_part(place, *MATH) for place in (root, *roots)):
            if math and _major(math.libraries[-1]) == major:
                includes = tuple(dict.fromkeys((runtime.include, math.include)))
                return Toolkit(nvcc, run_compiler([nvcc, "--version"]), includes, math.libraries + runtime.libraries)
        lacks.append(f"{nvcc} has no cuBLAS and cuSOLVER for CUDA {major}")
    raise BuildError(f"No CUDA toolkit: {'; '.join(lacks) or 'nvcc was not found'}. {HOW_TO_INSTALL}")


class _Part(NamedTuple):
    include: Path
    libraries: tuple[Path, ...]


def _part(root: Path, headers: Sequence[str], libraries: Sequence[str]) -> _Part | None:
    """Finds one part of a toolkit, or gives None unless all its headers and libraries are under `root`."""
    folders = (folder for pattern in HEADER_FOLDERS for folder in root.glob(pattern))
    include = next((folder for folder in folders if all((folder / name).exists() for name in headers)), None)
    found = [sorted(path for x in LIBRARY_FOLDERS for path in root.glob(f"{x}/{name}.*")) for name in libraries]
    return _Part(include, tuple(paths[0] for paths in found)) if include and all(found) else None


def _major(library: Path) -> str:
    """CUDA's major version, from the name of cuBLAS or the run time, as in libcublas.so.13."""
    return library.name.split(".")[2]
