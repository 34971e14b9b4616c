"""The options of a compilation. Every pass that needs one gets this same object."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

TARGETS = ("cpu", "cuda", "auto")


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of one compilation, which every pass gets."""

    #: One of TARGETS. A `jit` function that follows its arguments has "" until it is called.
    target: str = "cpu"
    #: With False, every operation runs as it is written.
    optimize: bool = True
    #: "raise" or "nan", for a matrix that can't be factorised.
    on_failure: str = "raise"
    #: Whether to verify, as the program runs, what `lg.assume` was told.
    check_assumptions: bool = False
    #: Typical values of symbols. Without one, a rewrite must win whatever the symbol is.
    hints: Mapping[str, int] = dataclasses.field(default_factory=dict)
    #: Whether the hints are only a sample, so that a kernel must choose its way for each size as it runs.
    sizes_vary: bool = False
    #: Whether a rewrite may check its result as it runs, and fall back. If not, one that needs a check is not made.
    fallbacks: bool = True

    def replace(self, **changes: Any) -> Options:
        return dataclasses.replace(self, **changes)

    def for_emitted(self) -> Options:
        """The options for building an SDFG that the pipeline has produced, without optimising it again."""
        return Options(self.target, optimize=False, on_failure=self.on_failure)
