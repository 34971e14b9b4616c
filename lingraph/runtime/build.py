"""Turns a graph into a loaded library, through the cache."""

import ctypes
import functools
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dace
from dace.symbolic import pystr_to_symbolic

from lingraph.core import dace_seams
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.sizes import canonical
from lingraph.core.values import NUMBERS
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.common.environments import LingraphKernels
from lingraph.library_nodes.cuda.large import primitives
from lingraph.runtime import cache, libraries
from lingraph.runtime.cuda import device
from lingraph.runtime.cuda.libraries import Gpu, link, load_device, load_primitives
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.entry import entry_source
from lingraph.runtime.origins import Origins, translation
from lingraph.runtime.parameters import Temporary, temporaries_of
from lingraph.runtime.toolchain import toolchain
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile
from lingraph.transforms.sdfg.expand import library_nodes, lower, uses_gpu
from lingraph.transforms.sdfg.interruption import make_interruptible


@dataclass(frozen=True)
class Built:
    """A compiled graph, loaded as a library, with what is needed to call it."""

    library: ctypes.PyDLL
    #: The names of the arrays, scalars and symbols that the code takes, in order.
    slots: list[str]
    temporaries: list[Temporary]
    #: Rewrites an error message of the cached library, so that it names this graph's source lines.
    relocate: Callable[[str], str]


def build(sdfg: dace.SDFG, options: Options) -> Built:
    """Compiles a graph, or finds it in the cache, and loads it."""
    gpu = None
    if options.target == "cuda" or uses_gpu(sdfg):
        architecture = device.architecture()  # without a card, a missing toolkit is the lesser problem
        gpu = Gpu(toolkit(), architecture)
    origins = Origins()
    with compiled(sdfg, options, gpu, origins) as folder:
        facts = json.loads((folder / "program.json").read_text())
        libraries.runtime()
        for element_type in facts["kernels"]:
            libraries.load_kernels(element_type)
        if gpu:
            load_device(gpu.toolkit)
            for dtype in facts["gpu_kernels"]:
                load_primitives(gpu, dtype)
        temporaries = [
            Temporary(name, canonical(pystr_to_symbolic(size)), bytes_) for name, size, bytes_ in facts["temporaries"]
        ]
        return Built(
            libraries.load(folder), facts["slots"], temporaries, translation(facts["origins"], [*origins.numbers])
        )


def compiled(sdfg: dace.SDFG, options: Options, gpu: Gpu | None, origins: Origins) -> AbstractContextManager[Path]:
    """The folder with the graph's sources and library. The graph's origins are added to `origins`."""
    options = options.replace(on_failure="raise")  # the same code serves both policies
    # What other nodes expand into depends on code and settings that the key doesn't cover.
    if not all(isinstance(node, Operation) for node, _ in library_nodes(sdfg)):
        sdfg, options = lower(sdfg, options), options.for_emitted()
    sources = libraries.native_fingerprint(), libraries.fingerprint(".py", ".in", ".json")
    tuning = json.dumps(profile.current().to_json()) if options.optimize else ""
    key = cache.digest(*sources, repr(options), tuning, repr(gpu), dace_seams.content(sdfg, origins.hide))
    return cache.entry(f"program-{key}", lambda folder: _compile(lower(sdfg, options), gpu, origins, folder))


def generated(lowered: dace.SDFG) -> list[Any]:
    """DaCe's code objects for an expanded graph, whose loops are first made interruptible."""
    with dace_seams.editing(lowered):
        make_interruptible(lowered)
    return dace_seams.generate(lowered)


def _compile(sdfg: dace.SDFG, gpu: Gpu | None, origins: Origins, folder: Path) -> None:
    frame, *others = generated(sdfg)
    for code in others:
        if not gpu or code.language != "cu":
            raise GraphError(f"the graph needs DaCe's {code.target.title} target, which lingraph doesn't build here")
        (folder / "kernels.cu").write_text(code.clean_code, "utf-8")
    environments = dace.library.get_environments_and_dependencies(frame.environments)
    source = frame.clean_code
    kernels = [cpp.element_type(dtype) for dtype in NUMBERS if cpp.primitives(dtype) in source]
    gpu_kernels = [dtype.name for dtype in NUMBERS if primitives(dtype) in source]
    entry = entry_source(sdfg, LingraphKernels in environments, gpu is not None)
    (folder / "program.cpp").write_text(source + entry, "utf-8")
    facts: dict[str, Any] = {"slots": list(sdfg.arglist()), "kernels": kernels, "gpu_kernels": gpu_kernels}
    facts["origins"] = [*origins.numbers]
    facts["temporaries"] = [(name, str(size), bytes_) for name, size, bytes_ in temporaries_of(sdfg)]
    (folder / "program.json").write_text(json.dumps(facts))
    foreign, shared = _foreign_options(environments), libraries.needed_by(kernels)
    if gpu:
        link(gpu, gpu_kernels, shared, foreign, folder)
        return
    with libraries.all_built(libraries.header(), *shared) as (header, *built):
        options: list[str | Path] = [*libraries.INCLUDES, *libraries.including(header)]
        options += (path / libraries.LIBRARY for path in built)
        toolchain().run_checked("program.cpp", *options, *foreign, "-shared", "-o", libraries.LIBRARY, folder=folder)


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
