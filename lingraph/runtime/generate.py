"""Generates a graph's C++, and compiles it."""

import functools
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dace

from lingraph.core import dace_seams
from lingraph.core.errors import GraphError
from lingraph.core.operation import Operation
from lingraph.core.values import NUMBERS
from lingraph.library_nodes.common.environments import LingraphKernels
from lingraph.library_nodes.cuda.large import primitives
from lingraph.runtime import libraries
from lingraph.runtime.binding import Signature
from lingraph.runtime.build import MANIFEST, Job, Manifest, import_lapack
from lingraph.runtime.cuda.libraries import Gpu, link
from lingraph.runtime.entry import entry_source
from lingraph.runtime.origins import Origins
from lingraph.runtime.parameters import temporaries_of
from lingraph.runtime.toolchain import toolchain
from lingraph.transforms.options import Options
from lingraph.transforms.sdfg.expand import library_nodes, lower, lower_in_place, uses_gpu
from lingraph.transforms.sdfg.interruption import make_interruptible
from lingraph.transforms.sdfg.thresholds import thresholds


def job_for(sdfg: dace.SDFG, options: Options) -> Job:
    """The job of building an SDFG, which is left as it is."""
    signature, on_gpu = Signature(sdfg, options.target), options.target == "cuda" or uses_gpu(sdfg)
    lowering = options
    # What other nodes expand into depends on code and settings that the key doesn't cover.
    if not all(isinstance(node, Operation) for node, _ in library_nodes(sdfg)):
        sdfg, lowering = lower(sdfg, options), options.for_emitted()
    origins = Origins()
    content, found = dace_seams.content(sdfg, origins.hide), [*origins.numbers]

    def write(gpu: Gpu | None, folder: Path) -> None:
        _write(lower(sdfg, lowering), signature, found, "prelude.h", gpu, folder)

    return Job(sdfg.name, content, found, options, on_gpu, write)


def write_emitted(sdfg: dace.SDFG, options: Options, origins: list[str], gpu: Gpu | None, folder: Path) -> None:
    """Does the job of a graph that has just been emitted. It is valid, needs few headers, and may be used up."""
    signature = Signature(sdfg, options.target)
    lower_in_place(sdfg, options.for_emitted())
    _write(sdfg, signature, origins, "lean_prelude.h", gpu, folder)


def generated(lowered: dace.SDFG) -> list[Any]:
    """DaCe's code objects for an expanded graph, whose loops are first made interruptible."""
    with dace_seams.editing(lowered):
        make_interruptible(lowered)
    return dace_seams.generate(lowered, [*thresholds(lowered)])


def _write(
    sdfg: dace.SDFG, signature: Signature, origins: list[str], prelude: str, gpu: Gpu | None, folder: Path
) -> None:
    frame, *others = generated(sdfg)
    for code in others:
        if not gpu or code.language != "cu":
            raise GraphError(f"the graph needs DaCe's {code.target.title} target, which lingraph doesn't build here")
        (folder / "kernels.cu").write_text(code.clean_code, "utf-8")
    environments = dace.library.get_environments_and_dependencies(frame.environments)
    source = frame.clean_code.replace("#include <dace/dace.h>", "", 1)  # the prelude has what is needed of it
    kernels = libraries.called_by(source)
    gpu_kernels = [dtype.name for dtype in NUMBERS if primitives(dtype) in source]
    entry = entry_source(sdfg, LingraphKernels in environments, gpu is not None)
    (folder / "program.cpp").write_text(source + entry, "utf-8")
    signature.temporaries, uses_lapack = [*temporaries_of(sdfg)], bool(re.search("lg::(automatic|lapack)<", source))
    manifest = Manifest(signature, [*sdfg.arglist()], kernels, gpu_kernels, uses_lapack, origins)
    (folder / MANIFEST).write_bytes(pickle.dumps(manifest))
    foreign, shared = _foreign_options(environments), libraries.needed_by(kernels)
    if gpu:
        link(gpu, gpu_kernels, shared, foreign, folder)
        return
    with libraries.all_built(libraries.header(prelude), *shared) as (header, *built), ThreadPoolExecutor() as pool:
        options: list[str | Path] = [*libraries.INCLUDES, *libraries.including(header)]
        options += [
            *(path / libraries.LIBRARY for path in built),
            *foreign,
            *toolchain().linking,
            "-o",
            libraries.LIBRARY,
        ]
        compiling = pool.submit(toolchain().run_checked, "program.cpp", *options, folder=folder)
        if uses_lapack:  # while the compiler runs
            import_lapack()
        compiling.result()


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
