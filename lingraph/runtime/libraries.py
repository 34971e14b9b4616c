"""What all programs share, built once: a precompiled header, the run time, and the kernels of each dtype."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import dace

from lingraph.core.errors import BuildError
from lingraph.library_nodes.cpu.environments import INCLUDE_FOLDER
from lingraph.runtime import cache
from lingraph.runtime.threads import openmp_starting
from lingraph.runtime.toolchain import toolchain

PACKAGE = Path(__file__).parents[1]
NATIVE = PACKAGE / "runtime" / "native"
INCLUDES = tuple(
    f"-I{folder}" for folder in (Path(dace.__file__).parent / "runtime" / "include", INCLUDE_FOLDER, NATIVE)
)
LIBRARY = "library.so"


@functools.cache
def fingerprint(*suffixes: str) -> str:
    """Changes with the compiler, the CPU, and lingraph's files that have these suffixes."""
    files = sorted(Path(folder, name) for folder, _, names in os.walk(PACKAGE, followlinks=True) for name in names)
    return cache.digest(toolchain().identity, *(file.read_text("utf-8") for file in files if file.suffix in suffixes))


def native_fingerprint() -> str:
    return fingerprint(".h", ".cpp", ".tpp")


def load(folder: Path) -> ctypes.PyDLL:
    try:
        return ctypes.PyDLL(str(folder / LIBRARY))
    except OSError as error:
        raise BuildError(f"a compiled library could not be loaded: {error}") from None


def _header() -> AbstractContextManager[Path]:
    def build(folder: Path) -> None:
        (folder / "header.h").write_text('#include "prelude.h"\n')
        toolchain().run(*INCLUDES, "-x", "c++-header", NATIVE / "prelude.h", "-o", "header.h.gch", folder=folder)

    # It records where its sources were.
    return cache.entry("header-" + cache.digest(native_fingerprint(), dace.__version__, *INCLUDES), build)


def _library(source: str, *options: str | Path) -> AbstractContextManager[Path]:
    key = f"{source}-{cache.digest(native_fingerprint(), *(option for option in options if isinstance(option, str)))}"

    # Programs ask for it by this name, which the loader finds among the libraries already loaded.
    def build(folder: Path) -> None:
        shared = "-shared", f"-Wl,-soname,lingraph-{key}.so", "-o", LIBRARY
        toolchain().run(*INCLUDES, NATIVE / f"{source}.cpp", *options, *shared, folder=folder)

    return cache.entry(key, build)


@contextmanager
def _kernels(element_type: str) -> Iterator[Path]:
    with _library("runtime") as base, _library("kernels", "-O2", f"-DELEMENT={element_type}", base / LIBRARY) as folder:
        yield folder


@functools.cache
def runtime() -> ctypes.PyDLL:
    with _library("runtime") as folder, openmp_starting() as idle_threads_spin:
        library = load(folder)
        library.lingraph_start(idle_threads_spin)
    return library


@functools.cache
def load_kernels(element_type: str) -> None:
    runtime()
    with _kernels(element_type) as folder:
        load(folder)


@contextmanager
def build_options(element_types: Iterable[str]) -> Iterator[list[str | Path]]:
    """The compiler's arguments for a program that calls the kernels of these types."""
    entries = [_header(), _library("runtime"), *map(_kernels, element_types)]
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            header, *libraries = pool.map(stack.enter_context, entries)
        include = (
            ("-include-pch", header / "header.h.gch") if toolchain().is_clang else ("-include", header / "header.h")
        )
        yield [*INCLUDES, *include, *(folder / LIBRARY for folder in libraries)]
