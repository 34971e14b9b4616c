"""`lingraph.export`."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dace
import numpy as np
from dace.frontend.python.parser import DaceProgram

from lingraph.core.arguments import as_graph
from lingraph.core.files import write_atomically
from lingraph.frontend.on_demand import as_jitted
from lingraph.runtime.compile import program_of
from lingraph.standalone import c
from lingraph.standalone.files import MARK, Files
from lingraph.standalone.interface import Interface, of_function, of_graph
from lingraph.standalone.program import code_of
from lingraph.transforms.sdfg.planning import operations

MOST_THREADS = 256


def export(
    f: Callable[..., Any] | dace.SDFG | DaceProgram,
    /,
    *args: Any,
    path: str | os.PathLike[str],
    name: str | None = None,
    threads: int = 1,
    **kwargs: Any,
) -> Path:
    """Writes a function or graph as a C header and one C++ source file, with a test and CMake files.

    `args` and `kwargs` are those of an example call, which isn't changed. They give the shapes and dtypes, and the test
    repeats that call. `path` is the folder, and `name` that of the C function and its files. It is made a safe
    identifier. `threads` is the most that the function uses, if it is built with OpenMP. It returns the header's path.
    """
    if not isinstance(threads, int) or not 1 <= threads <= MOST_THREADS:
        raise ValueError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    if isinstance(f, dace.SDFG | DaceProgram):
        interface, title = of_graph(as_graph(f), args, kwargs), f.name
    else:
        interface, title = of_function(as_jitted(f).source, args, kwargs), getattr(f, "__name__", "function")
    code, title = code_of(interface), title if name is None else name
    if code.is_guess and threads > 1:
        raise ValueError(f"data decides how much memory {title} needs, so it can have only one thread")
    files, folder = Files(c.function_name(title), title, interface, code, threads), Path(path)
    texts = {folder / file: text for file, text in files.all(_example_results(interface)).items()}
    for file in filter(Path.exists, texts):
        if MARK.encode() not in file.read_bytes().partition(b"\n")[0]:
            raise FileExistsError(f"{file} is not from an earlier export; choose another name or folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not (project := folder / "CMakeLists.txt").exists():
        texts[project] = files.project()
    for file, text in texts.items():
        write_atomically(file, text)
    return folder / f"{files.name}.h"


def _example_results(interface: Interface) -> dict[str, np.ndarray]:
    """The graph's arrays after the example call. It runs without LAPACK, whose vectors may have other signs."""
    sdfg = copy.deepcopy(interface.sdfg)
    for node, _ in operations(sdfg):
        node.implementation = "pure"
    shaped = {name: x.reshape(x.shape or 1).copy() for name, x in interface.example.items()}
    arrays = {name: x for name, x in shaped.items() if isinstance(sdfg.arrays.get(name), dace.data.Array)}
    numbers = {name: x[0] for name, x in shaped.items() if name not in arrays and name in {*sdfg.arrays, *sdfg.symbols}}
    returned = program_of(sdfg, interface.options.for_emitted())(**arrays, **numbers)
    results = returned if isinstance(returned, tuple) else (returned,)
    return arrays | dict(zip((x.name for x in interface.ports if x.role == "result"), results, strict=False))
