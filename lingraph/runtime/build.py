"""Turns a graph into a loaded library, through the cache."""

from __future__ import annotations

import ctypes
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dace

from lingraph.core import dace_seams
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.values import NUMBERS
from lingraph.library_nodes.cpu import cpp
from lingraph.library_nodes.cpu.environments import LingraphKernels
from lingraph.runtime import cache, libraries
from lingraph.runtime.entry import entry_source
from lingraph.runtime.toolchain import toolchain
from lingraph.transforms.expand import library_nodes, lower
from lingraph.transforms.optimize import Choices


@dataclass(frozen=True)
class Built:
    library: ctypes.PyDLL
    #: The names of the arrays, scalars and symbols that the code takes, in order.
    slots: list[str]


def build(sdfg: dace.SDFG, choices: Choices | None) -> Built:
    # What other nodes expand into depends on code and settings that the key doesn't cover.
    if not all(isinstance(node, Operation) for node, _ in library_nodes(sdfg)):
        sdfg, choices = lower(sdfg, None, choices), None
    sources = libraries.native_fingerprint(), libraries.fingerprint(".py", ".in")
    key = cache.digest(*sources, str(choices), dace_seams.content(sdfg))
    with cache.entry(f"program-{key}", lambda folder: _compile(lower(sdfg, None, choices), folder)) as folder:
        facts = json.loads((folder / "program.json").read_text())
        libraries.runtime()
        for element_type in facts["kernels"]:
            libraries.load_kernels(element_type)
        return Built(libraries.load(folder), facts["slots"])


def _compile(sdfg: dace.SDFG, folder: Path) -> None:
    frame, *others = (code for code in dace_seams.generate(sdfg) if code.linkable)
    if others:
        raise GraphError(
            f"the graph needs DaCe's {others[0].target.title} target, and lingraph has only a CPU back end"
        )
    environments = dace.library.get_environments_and_dependencies(frame.environments)
    source = frame.clean_code.replace('#include "../../include/hash.h"', f'#define __HASH_{sdfg.name} "{sdfg.name}"', 1)
    kernels = [cpp.element_type(dtype) for dtype in NUMBERS if cpp.primitives(dtype) in source]
    (folder / "program.cpp").write_text(source + entry_source(sdfg, LingraphKernels in environments), "utf-8")
    (folder / "program.json").write_text(json.dumps({"slots": list(sdfg.arglist()), "kernels": kernels}))
    with libraries.build_options(kernels) as options:
        foreign = _foreign_options(environments)
        toolchain().run("program.cpp", *options, *foreign, "-shared", "-o", libraries.LIBRARY, folder=folder)


def _foreign_options(environments: list[Any]) -> list[str]:
    """What the libraries behind other packages' nodes need, as far as it can be said without CMake."""
    options = []
    for environment in environments:
        if environment.__module__ == LingraphKernels.__module__:
            continue
        setting = functools.partial(dace_seams.environment_setting, environment)
        options += [f"-I{folder}" for folder in setting("cmake_includes")]
        options += [
            word for flags in setting("cmake_compile_flags") + setting("cmake_link_flags") for word in flags.split()
        ]
        options += [name if "/" in name or name.startswith("-") else f"-l{name}" for name in setting("cmake_libraries")]
    return options
