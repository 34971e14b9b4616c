"""Tells DaCe's own compiler where the kernels are."""

from pathlib import Path
from typing import Any, ClassVar

import dace.library

INCLUDE_FOLDER = Path(__file__).resolve().parents[1]


class _Environment:
    cmake_minimum_version = None
    cmake_packages: list[Any] = []
    cmake_includes = cmake_libraries = cmake_files = cmake_compile_flags = cmake_link_flags = cmake_packages
    state_fields = dependencies = cmake_packages
    cmake_variables: ClassVar[dict[str, Any]] = {}
    init_code = finalize_code = ""


@dace.library.environment
class LingraphKernels(_Environment):
    """The DaCe environment for lingraph's own kernels: their headers, flags and the record of a failure."""

    cmake_includes = [str(INCLUDE_FOLDER)]
    # DaCe's defaults would round a division twice and lose the sign of zero.
    cmake_compile_flags = ["-fno-reciprocal-math", "-fsigned-zeros", "-w"]
    headers = ["cpu/kernels.h"]
    state_fields = ["lg::Failure lingraph;"]


@dace.library.environment
class LingraphLapack(_Environment):
    """The DaCe environment for kernels that may call BLAS and LAPACK."""

    headers = ["lapack/kernels.h"]
    dependencies = [LingraphKernels]


@dace.library.environment
class LingraphStreams(_Environment):
    """The DaCe environment for nodes that are wired to a stream."""

    headers = ["cpu/stream_slot.h"]
    dependencies = [LingraphKernels]


@dace.library.environment
class LingraphCuda(_Environment):
    """The DaCe environment for host code that works with the GPU."""

    headers = ["cuda/host.h"]
    dependencies = [LingraphKernels]
