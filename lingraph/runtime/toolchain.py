"""Finding and running the C++ compiler."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from lingraph.core import host
from lingraph.core.errors import BuildError

HOW_TO_INSTALL = (
    "lingraph needs g++ 12 or clang++ 14, or later, with OpenMP. pip can bring one: run pip install '.[compiler]' "
    "in a clone. Or install one with 'apt install g++' (Debian, Ubuntu), 'dnf install gcc-c++' (Fedora) or "
    "'conda install -c conda-forge gxx', or set CXX to its path. "
    "clang++ also needs 'apt install libomp-dev'."
)

# IEEE arithmetic, in which only the kernels' own calls fuse a multiplication with an addition. Integers wrap.
FLAGS = (
    *("-std=c++20", "-O3", host.NATIVE_FLAG, "-fPIC", "-pipe", "-w"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fwrapv", "-fno-semantic-interposition"),
    "-DDACE_HALF_NO_NATIVE",  # g++ 12 has no _Float16 on aarch64
)
CLANG_FLAGS = ("-Xclang", "-fno-pch-timestamp")
GCC_FLAGS = (
    "-fno-gnu-unique",  # two programs may have functions of one name, whose static variables must stay apart
    # Unrolled kernels are long runs of loads and stores, which these searches take most of the time on.
    *("--param=sccvn-max-alias-queries-per-access=100", "--param=dse-max-alias-queries-per-store=32"),
)


@dataclass(frozen=True)
class Toolchain:
    """The C++ compiler that programs are built with."""

    command: tuple[str, ...]
    #: The predefined macros, which tell the compiler's version and this CPU's features.
    macros: str
    #: The flags that compile with OpenMP, and any further ones that link it.
    openmp: tuple[str, ...] = ("-fopenmp",)
    openmp_library: tuple[str, ...] = ()

    @property
    def linking(self) -> tuple[str, ...]:
        """The flags that make a shared library."""
        return (*host.SHARED_FLAGS, *self.openmp_library)

    @property
    def is_clang(self) -> bool:
        return "__clang__" in self.macros

    @property
    def flags(self) -> tuple[str, ...]:
        own = CLANG_FLAGS if self.is_clang else GCC_FLAGS
        wide = ("-mprefer-vector-width=512",) if "__AVX512F__" in self.macros else ()
        return (*FLAGS, *self.openmp, *own, *wide)

    @property
    def identity(self) -> str:
        return repr((self.command, self.flags, self.macros))

    def run(self, *arguments: str | Path, folder: Path) -> None:
        run_compiler([*self.command, *self.flags, *arguments], folder)

    def run_checked(self, *arguments: str | Path, folder: Path) -> None:
        """As `run`, for generated code, in which the vectoriser may find any permutation.

        g++ 12 takes some permutations of eight doubles for ones within pairs, and gives wrong numbers. Narrower vectors
        would slow every program, so only one that has such a permutation is built again with those.
        """
        if self.is_clang or "__AVX512F__" not in self.macros:
            self.run(*arguments, folder=folder)
            return
        self.run(*arguments, f"-fdump-tree-optimized={(dump := folder / 'optimized.txt')}", folder=folder)
        masks = re.findall(r"VEC_PERM_EXPR <.*\{ ((?:\d+, ){7}\d+) \}>", dump.read_text(errors="replace"))
        dump.unlink()
        if any(_is_miscompiled([int(x) % 8 // 2 for x in mask.split(",")]) for mask in set(masks)):
            self.run(*arguments, "-mprefer-vector-width=256", folder=folder)


def _is_miscompiled(pairs: list[int]) -> bool:
    """Whether only the second pair of a vector takes elements from another pair, and only from later ones."""
    return pairs[:2] + pairs[4:] == [0, 0, 2, 2, 3, 3] and min(pairs[2:4]) > 0 and max(pairs[2:4]) > 1


def run_compiler(command: Sequence[str | Path], folder: Path | None = None) -> str:
    """Runs a compiler and gives its output. A failure raises BuildError with the first errors."""
    done = _run([*map(str, command)], folder)
    if done.returncode:
        lines = done.stderr.splitlines()
        first = next((number for number, line in enumerate(lines) if "error" in line), 0)
        hint = f"\n{HOW_TO_INSTALL}" if "omp.h" in done.stderr or "-lomp" in done.stderr else ""
        raise BuildError("\n".join([f"{command[0]} failed:", *lines[first : first + 25]]) + hint)
    return done.stdout


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, errors="replace", check=False)


@functools.cache
def toolchain() -> Toolchain:
    """The compiler named by CXX, or else g++, clang++ or the one from pip. A process keeps to one."""
    named = shlex.split(os.environ.get("CXX", ""))
    problems = []
    for candidate in [Toolchain(tuple(named), "")] if named else _candidates():
        name, *options = candidate.command
        if (path := shutil.which(name)) is None:
            problems.append(f"{name} was not found")
            continue
        command = (os.path.abspath(path), *options)
        probe = _run([*command, *FLAGS, *candidate.openmp, "-dM", "-E", "-x", "c++", "-"])
        if probe.returncode == 0 and "_OPENMP" in probe.stdout:
            return replace(candidate, command=command, macros="\n".join(sorted(probe.stdout.splitlines())))
        problems.append(f"{name} does not work: {probe.stderr.strip()[:300]}")
    raise BuildError(f"No C++ compiler: {'; '.join(problems)}. {HOW_TO_INSTALL}")


def _candidates() -> Iterator[Toolchain]:
    yield from (Toolchain((name,), "") for name in ("g++", "clang++"))
    try:
        zig, prefix = (
            distribution(name).locate_file(file)
            for name, file in (("ziglang", "ziglang/zig"), ("cmeel-libomp", "cmeel.prefix"))
        )
    except PackageNotFoundError:
        return
    # Zig's clang can compile OpenMP, but has no library for it.
    linking = f"-L{prefix}/lib", "-lomp", f"-Wl,-rpath,{prefix}/lib"
    yield Toolchain((str(zig), "c++"), "", ("-Xclang", "-fopenmp", f"-I{prefix}/include"), linking)
