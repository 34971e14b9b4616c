"""All that the Python side assumes of the operating system and the processor.

The branches for macOS follow its documentation, and have not been run.
"""

import contextlib
import functools
import os
import platform
import subprocess
import sys
from pathlib import Path

IS_MACOS = sys.platform == "darwin"
#: The compiler's flag for this processor's own instructions.
NATIVE_FLAG = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
#: The files of GNU's and LLVM's OpenMP.
GNU_OPENMP, LLVM_OPENMP = ("libgomp.1.dylib", "libomp.dylib") if IS_MACOS else ("libgomp.so.1", "libomp.so.5")
#: For a shared library that leaves Python's own symbols to the process that loads it.
SHARED_FLAGS = ("-shared", "-Wl,-undefined,dynamic_lookup") if IS_MACOS else ("-shared",)


def named_library(name: str) -> str:
    """The linker's flag for the name under which programs find a shared library among those already loaded."""
    return f"-Wl,-install_name,@rpath/{name}.so" if IS_MACOS else f"-Wl,-soname,{name}.so"


def core_count() -> int:
    """How many cores this process may run on."""
    return os.cpu_count() or 1 if IS_MACOS else len(os.sched_getaffinity(0))


def processor_name() -> str:
    return _processor().get("model name") or platform.machine()


def vector_bytes() -> int:
    """The width of this CPU's vector registers, as common/platform.h has it."""
    flags = _processor().get("flags", "").split()
    return 64 if "avx512f" in flags else 32 if "avx" in flags else 16


@functools.cache
def _processor() -> dict[str, str]:
    """What is known of the processor, by the names that Linux has for it."""
    with contextlib.suppress(OSError):
        if IS_MACOS:
            facts = _pairs(
                subprocess.run(["sysctl", "machdep.cpu"], capture_output=True, text=True, check=False).stdout
            )
            flags = " ".join(facts.get(f"machdep.cpu.{x}", "") for x in ("features", "leaf7_features")).lower()
            return {"model name": facts.get("machdep.cpu.brand_string", ""), "flags": flags.replace("avx1.0", "avx")}
        return _pairs(Path("/proc/cpuinfo").read_text())
    return {}


def _pairs(text: str) -> dict[str, str]:
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in text.splitlines())}
