"""The tuning profile: for each machine, its measured rates, its curves and the autotuner's winners."""

from __future__ import annotations

import dataclasses
import fcntl
import functools
import json
import math
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from lingraph.core.configuration import Configuration
from lingraph.core.files import LaterFormatError, check_format, write_atomically
from lingraph.core.host import vector_bytes
from lingraph.transforms.planner.machine import Gpu, Machine, Processor, machine_name, thread_count

FORMAT, KIND = 1, "lingraph tuning profile"
REFERENCE = Path(__file__).with_name("reference.json")
#: Sides, and how many times slower than its bound a kernel is at each.
Curve = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Profile:
    """What the planner knows of a machine: its rates, its measured curves and the tuner's results."""

    machine: Machine
    curves: Mapping[str, Curve] = field(default_factory=dict)
    #: By operation, dtype and size class.
    winners: Mapping[str, Configuration] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        winners = {key: winner.fields() for key, winner in self.winners.items()}
        return {"machine": dataclasses.asdict(self.machine), "curves": dict(self.curves), "winners": winners}

    @classmethod
    def from_json(cls, entry: Any) -> Profile:
        curves = {key: (_positive(sides), _positive(factors)) for key, (sides, factors) in entry["curves"].items()}
        if not all(
            len(sides) == len(factors) > 0 and sorted(sides) == list(sides) for sides, factors in curves.values()
        ):
            raise ValueError("a curve has no rising side for each value")
        winners = {key: Configuration.of(fields) for key, fields in entry["winners"].items()}
        return cls(machine_from_json(entry["machine"]), curves, winners)


def machine_from_json(entry: Any) -> Machine:
    """A machine from its entry in a saved file, whose rates must be positive."""
    cpu, gpu = entry["cpu"], entry["gpu"]
    _positive([entry["threads"], *cpu.values(), *(gpu or {}).values()])
    return Machine(
        str(entry["name"]), int(entry["threads"]), Processor(**cpu), gpu and Gpu(**gpu), bool(entry["is_measured"])
    )


def _positive(numbers: Any) -> tuple[float, ...]:
    if not all(type(x) in (int, float) and 0 < x < math.inf for x in numbers):
        raise ValueError("a figure is not a positive number")
    return tuple(numbers)


def profile_path() -> Path:
    """The file of the user's profile: LINGRAPH_PROFILE, or one in the user's data folder."""
    default = Path(platformdirs.user_data_dir("lingraph"), "profile.json")
    return Path(os.environ.get("LINGRAPH_PROFILE") or default).expanduser()


@functools.cache
def reference() -> Profile:
    """The machine that the untuned curves were measured on."""
    return Profile.from_json(json.loads(REFERENCE.read_text("utf-8")))


def current() -> Profile:
    """This machine's profile. Until it is measured, it has the reference's rates, scaled to its threads and vectors."""
    try:
        status = profile_path().stat()
        stamp = status.st_mtime_ns, status.st_size, status.st_ino
    except OSError:
        stamp = None
    return _load(profile_path(), stamp, machine_name())


@functools.lru_cache(8)
def _load(path: Path, stamp: object, name: str) -> Profile:
    try:
        if entry := _entries(path).get(name) if stamp else None:
            return Profile.from_json(entry)
    except _DAMAGE as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        warnings.warn(
            f"lingraph ignores the tuning profile {path}: {problem}. `lingraph tune` writes a new one.", stacklevel=2
        )
    # Bandwidth grows more slowly with the threads than arithmetic does.
    cpu, ratio, share = reference().machine.cpu, thread_count() / reference().machine.threads, vector_bytes() / 64
    rates = share * ratio * cpu.flops_float32, share * ratio * cpu.flops_float64, ratio**0.5 * cpu.bandwidth
    return Profile(Machine(name, thread_count(), Processor(*rates, cpu.overhead)))


_DAMAGE = OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError


def _entries(path: Path) -> dict[str, Any]:
    document = json.loads(path.read_bytes())
    check_format(document, KIND, FORMAT)
    return dict(document["machines"])


def update(change: Callable[[Profile], Profile]) -> Profile:
    """Changes this machine's entry, and keeps the others. A file that can't be read is kept too, as .damaged."""
    path = profile_path().resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = {}
        try:
            entries = _entries(path)
            if machine_name() in entries:
                Profile.from_json(entries[machine_name()])
        except FileNotFoundError:
            pass
        except LaterFormatError as error:
            raise ValueError(f"can't write {path}: {error}; set LINGRAPH_PROFILE to another file") from None
        except _DAMAGE:
            path.with_name(path.name + ".damaged").write_bytes(path.read_bytes())
        profile = change(current())
        document = {"kind": KIND, "format": FORMAT, "machines": entries | {machine_name(): profile.to_json()}}
        write_atomically(path, json.dumps(document, indent=1, ensure_ascii=False))
    return profile
