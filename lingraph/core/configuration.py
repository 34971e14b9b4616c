"""How a node is to run, as the planner, the autotuner or the user has decided."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from lingraph.core.errors import GraphError

#: The values that each field may be given.
OPTIONS: dict[str, tuple[Any, ...]] = {
    "kernel": ("tiles", "blocked", "library"),
    "side": ("cpu", "gpu"),
    "layout": ("rows", "columns"),
    "lanes": (2, 4, 8, 16),
    "unroll": (1, 36, 64),
    "grain": (20_000, 50_000, 150_000, 500_000, 10**15),
    "depth": (128, 192, 256, 384),
    "panel": (512, 1024, 2048, 4096),
}


class Configuration(NamedTuple):
    """The settings with which a node runs. Where a field is empty, the kernels decide by their own rule."""

    #: Small matrices on the stack, lingraph's blocked kernels, or BLAS and LAPACK.
    kernel: str = ""
    side: str = ""
    #: The layout of an output that the kernel would rather have in column-major order.
    layout: str = ""
    #: For tiles: how many matrices share a vector, and up to how many elements loops are unrolled.
    lanes: int = 0
    unroll: int = 0
    #: How many cycles of work are worth waking a thread for.
    grain: int = 0
    #: For blocked products: the terms in one pass, and the bytes in a row of the panel that stays in the cache.
    depth: int = 0
    panel: int = 0

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Configuration:
        """A configuration from settings, given as values or as text. An unknown one raises GraphError."""
        checked = {}
        for name, value in fields.items():
            if name not in OPTIONS:
                raise GraphError(f"{name!r} is no setting; there are {', '.join(OPTIONS)}")
            known = {str(option): option for option in OPTIONS[name]}
            if str(value) not in known:
                raise GraphError(f"{name} must be one of {', '.join(known)}, not {value!r}")
            checked[name] = known[str(value)]
        return cls(**checked)

    def fields(self) -> dict[str, str]:
        """The settings that are not empty, as text."""
        return {name: str(value) for name, value in self._asdict().items() if value}

    def over(self, other: Configuration) -> Configuration:
        """This configuration, with its empty fields filled from `other`."""
        return Configuration(*(mine or theirs for mine, theirs in zip(self, other, strict=True)))  # type: ignore[arg-type]

    def __str__(self) -> str:
        words = ["GPU"] if self.side == "gpu" else [self.kernel or "chosen by size"]
        return ", ".join(words + [f"{k}={v}" for k, v in self.fields().items() if k not in ("kernel", "side")])
