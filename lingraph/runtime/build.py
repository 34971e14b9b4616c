"""Turns a graph into a loaded library, through the cache. Only a graph that isn't there needs `generate.py`."""

import ctypes
import importlib
import json
import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from lingraph.core import dace_seams
from lingraph.runtime import cache, libraries
from lingraph.runtime.binding import Signature
from lingraph.runtime.cuda import device
from lingraph.runtime.cuda.libraries import Gpu, load_device, load_primitives
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.origins import translation
from lingraph.transforms.options import Options
from lingraph.transforms.planner import profile

MANIFEST = "program.pickle"


class Job(NamedTuple):
    """A graph to build."""

    name: str
    #: Equal only for graphs that give the same code under the same options. It holds no origin, only their numbers.
    content: str
    origins: Sequence[str]
    options: Options
    uses_gpu: bool
    #: Fills a folder with the sources, the library and a `Manifest`.
    write: Callable[[Gpu | None, Path], None]


class Manifest(NamedTuple):
    """What is needed to load and call a library."""

    signature: Signature
    #: The names of the arrays, scalars and symbols that the code takes, in order.
    slots: list[str]
    #: The element types whose kernels it calls, on the CPU and on the GPU.
    kernels: list[tuple[str, str]]
    gpu_kernels: list[str]
    uses_lapack: bool
    origins: Sequence[str]


class Built(NamedTuple):
    """A compiled graph, loaded as a library."""

    library: ctypes.PyDLL
    manifest: Manifest
    #: Rewrites an error message of the cached library, so that it names this graph's source lines.
    relocate: Callable[[str], str]


def build(job: Job) -> Built:
    """Compiles a graph, or finds it in the cache, and loads it."""
    gpu = None
    if job.uses_gpu:
        architecture = device.architecture()  # without a card, a missing toolkit is the lesser problem
        gpu = Gpu(toolkit(), architecture)
    with compiled(job, gpu) as folder:
        manifest: Manifest = pickle.loads((folder / MANIFEST).read_bytes())  # as trusted as the library beside it
        libraries.runtime()
        for kind, element_type in manifest.kernels:
            libraries.load_kernels(kind, element_type)
        if manifest.uses_lapack:
            import_lapack()
        if gpu:
            load_device(gpu.toolkit)
            for dtype in manifest.gpu_kernels:
                load_primitives(gpu, dtype)
        return Built(libraries.load(folder), manifest, translation(manifest.origins, job.origins))


def compiled(job: Job, gpu: Gpu | None) -> AbstractContextManager[Path]:
    """The folder with the graph's sources and library."""
    options = job.options.replace(on_failure="raise")  # the same code serves both policies
    sources = libraries.native_fingerprint(), libraries.fingerprint(".py", ".in", ".json")
    tuning = json.dumps(profile.current().to_json()) if options.optimize else ""
    key = cache.digest(*sources, dace_seams.settings(), repr(options), tuning, repr(gpu), job.content)
    return cache.entry(f"program-{key}", lambda folder: job.write(gpu, folder), job.name)


def import_lapack() -> None:
    """Loads SciPy's BLAS and LAPACK, which a kernel would otherwise do in the middle of a call."""
    for name in ("blas", "lapack"):
        importlib.import_module(f"scipy.linalg.cython_{name}")
