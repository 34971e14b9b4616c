"""What lingraph finds on this machine."""

import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import scipy

from lingraph.core.errors import BuildError, DeviceError
from lingraph.frontend.jit import jit
from lingraph.runtime.cuda import device
from lingraph.runtime.cuda.toolkit import toolkit
from lingraph.runtime.toolchain import run_compiler, toolchain
from lingraph.tools.cache_size import cache
from lingraph.transforms.planner import profile
from lingraph.transforms.planner.machine import machine_name


class Finding(NamedTuple):
    """One line of `doctor`'s report."""

    topic: str
    text: str
    #: Whether lingraph can't run on the CPU because of it.
    is_fatal: bool = False


def doctor() -> list[Finding]:
    """Checks the installation, and gives a finding for each topic.

    It compiles and runs one function, which takes some seconds with an empty cache.
    """
    checks: dict[str, Callable[[], object]] = {
        "Python": lambda: (
            f"{platform.python_version()}, " + ", ".join(f"{x} {version(x)}" for x in ("numpy", "scipy", "dace"))
        ),
        "Threads": machine_name,
        "Compiler": lambda: run_compiler([*toolchain().command, "--version"]).splitlines()[0],
        "BLAS": lambda: "SciPy's, {name} {version}".format_map(
            scipy.show_config("dicts")["Build Dependencies"]["blas"]
        ),
        "Test": _compiles,
        "Cache": cache,
        "Profile": _profile,
        "CUDA toolkit": lambda: f"{toolkit().nvcc}, {toolkit().version.strip().splitlines()[-1]}",
        "GPU": lambda: f"compute capability {device.architecture()}",
    }
    findings = []
    for topic, check in checks.items():
        try:
            findings.append(Finding(topic, str(check())))
        except (BuildError, DeviceError, ValueError, OSError) as error:
            findings.append(Finding(topic, str(error), topic not in ("CUDA toolkit", "GPU")))
    return findings


def _compiles() -> str:
    a = np.eye(40) + 0.01
    if not np.allclose(jit(lambda a: np.linalg.solve(a, a[0]), target="cpu")(a), np.linalg.solve(a, a[0])):
        raise BuildError("a compiled solve gave a wrong result")
    return "a solve compiles, and matches NumPy"


def _profile() -> str:
    mine = profile.current()
    if not mine.machine.is_measured:
        return f"this machine is not in {profile.profile_path()}; `lingraph tune` measures it"
    return f"{len(mine.curves)} curves and {len(mine.winners)} winners, in {profile.profile_path()}"
