"""What all programs share, built once: a precompiled header, the run time, and the kernels of each dtype."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import dace

from lingraph.core import host
from lingraph.core.errors import BuildError
from lingraph.library_nodes.common.environments import INCLUDE_FOLDER
from lingraph.runtime import cache
from lingraph.runtime.threads import openmp_starting
from lingraph.runtime.toolchain import toolchain

PACKAGE = Path(__file__).parents[1]
NATIVE = PACKAGE / "runtime" / "native"
DACE_INCLUDE = Path(dace.__file__).parent / "runtime" / "include"
INCLUDES = tuple(f"-I{folder}" for folder in (DACE_INCLUDE, INCLUDE_FOLDER, NATIVE))
LIBRARY = "library.so"
#: Each C++ class of kernels for large matrices, and the source of its library.
KERNELS = {"Primitives": "kernels", "Bands": "bands", "MatrixFunctions": "matrix_functions"}


@functools.cache
def fingerprint(*suffixes: str) -> str:
    """A hash that changes with the compiler, the CPU, and lingraph's files that have these suffixes."""
    walk = os.walk(PACKAGE, followlinks=True)
    files = sorted(os.path.join(folder, name) for folder, _, names in walk for name in names if name.endswith(suffixes))
    return cache.digest(toolchain().identity, *(hashlib.sha256(Path(x).read_bytes()).hexdigest() for x in files))


def native_fingerprint() -> str:
    """A hash of lingraph's C++ sources, so that a change to them invalidates cached builds."""
    return fingerprint(".h", ".cpp", ".tpp", ".cu")


def load(folder: Path) -> ctypes.PyDLL:
    """Loads the shared library in a cache folder."""
    try:
        return ctypes.PyDLL(str(folder / LIBRARY))
    except OSError as error:
        raise BuildError(f"a compiled library could not be loaded: {error}") from None


def header(prelude: str = "prelude.h", *options: str) -> AbstractContextManager[Path]:
    """The cache folder of the precompiled header for `prelude`, which is built on first use."""

    def build(folder: Path) -> None:
        (folder / "header.h").write_text(f'#include "{prelude}"\n')
        toolchain().run(*INCLUDES, *options, "-x", "c++-header", NATIVE / prelude, "-o", "header.h.gch", folder=folder)

    # A precompiled header records the paths of its sources, so they are part of its key.
    key = cache.digest(native_fingerprint(), dace.__version__, prelude, *INCLUDES, *options)
    return cache.entry(f"header-{key}", build, "the header that all programs share")


def including(precompiled: Path) -> tuple[str, Path]:
    """The compiler options that include the precompiled header in this folder."""
    return (
        ("-include-pch", precompiled / "header.h.gch")
        if toolchain().is_clang
        else ("-include", precompiled / "header.h")
    )


def shared_library(
    name: str, identity: Iterable[str], inputs: Callable[[Path], Iterable[str | Path]]
) -> AbstractContextManager[Path]:
    """The cache entry of a shared library, which is built if it is missing.

    `inputs` gives the compiler's arguments, and may make files for it in the folder that it gets.
    """
    key = f"{name}-{cache.digest(native_fingerprint(), *identity)}"

    # Programs ask for it by this name, which the loader finds among the libraries already loaded.
    def build(folder: Path) -> None:
        naming = host.named_library(f"lingraph-{key}")
        toolchain().run(*INCLUDES, *inputs(folder), *toolchain().linking, naming, "-o", LIBRARY, folder=folder)

    return cache.entry(key, build, f"the {name} that all programs share")


def _library(source: str, *options: str | Path) -> AbstractContextManager[Path]:
    identity = (option for option in options if isinstance(option, str))
    return shared_library(source, identity, lambda _: [NATIVE / f"{source}.cpp", *options])


@contextmanager
def _kernels(kind: str, element_type: str) -> Iterator[Path]:
    # These are products and factorisations only, so the compiler may fuse multiply-adds wherever it likes.
    options = "-O2", "-ffp-contract=fast", f"-DELEMENT={element_type}"
    with _library("runtime") as base, _library(KERNELS[kind], *options, base / LIBRARY) as folder:
        yield folder


@functools.cache
def runtime() -> ctypes.PyDLL:
    """The run-time library that all programs share, loaded and started."""
    with _library("runtime") as folder, openmp_starting() as idle_threads_spin:
        library = load(folder)
        library.lingraph_start(idle_threads_spin)
    return library


@functools.cache
def load_kernels(kind: str, element_type: str) -> None:
    """Loads the library of one class of kernels for one element type, and builds it first if need be."""
    runtime()
    with _kernels(kind, element_type) as folder:
        load(folder)


def called_by(source: str) -> list[tuple[str, str]]:
    """The classes of kernels that generated code needs, with their element types. The engines are in the first."""
    found = {*re.findall(rf"lg::({'|'.join(KERNELS)})<([\w:]+(?: \w+)*)>", source)}
    return sorted(found | {("Primitives", element_type) for _, element_type in found})


def needed_by(kernels: Iterable[tuple[str, str]]) -> list[AbstractContextManager[Path]]:
    """The libraries of a program that calls these kernels."""
    return [_library("runtime"), *itertools.starmap(_kernels, kernels)]


@contextmanager
def all_built(*entries: AbstractContextManager[Path]) -> Iterator[list[Path]]:
    """Builds the missing libraries in parallel."""
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            folders = list(pool.map(stack.enter_context, entries))
        yield folders
