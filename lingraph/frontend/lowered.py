"""What `f.lower(*args)` gives: a traced function, and the stages of its compilation."""

# ruff: noqa: PLC0415

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import dace

from lingraph.core.layout import Layout
from lingraph.core.printer import format_function
from lingraph.core.structure import every_step
from lingraph.frontend.call import Call, Leaf
from lingraph.frontend.tracing import traced
from lingraph.library_nodes.common.cpp import array_names, identifier
from lingraph.runtime.build import Job
from lingraph.runtime.cuda.libraries import Gpu
from lingraph.runtime.gpu_program import GpuProgram
from lingraph.runtime.origins import Origins
from lingraph.runtime.program import Program

if TYPE_CHECKING:  # The passes are imported as they are needed, since a program from the cache needs none.
    from lingraph.transforms.explain import Report
    from lingraph.transforms.pipeline import Stages


class Lowered:
    """A function, traced for arguments of given shapes and dtypes. It prints as its value graph.

    `before` and `after` give the graph at each of the `passes` as text, and `to_sdfg` what is compiled.
    """

    def __init__(self, call: Call) -> None:
        #: The guard holds while nothing has changed that the trace took from outside.
        self.call, self.trace, self.guard = traced(call)
        self.options = call.source.options.replace(
            target=self.call.target, hints=self.trace.signature.hints, sizes_vary=True
        )

    @functools.cached_property
    def stages(self) -> Stages:
        from lingraph.transforms.pipeline import Stages

        return Stages(self.trace.function, self.options)

    @property
    def passes(self) -> tuple[str, ...]:
        """The names of the passes that run, in their order."""
        return tuple(self.stages.passes)

    @functools.cached_property
    def names(self) -> list[str]:
        """The names of the graph's parameters: first the function's own, and then those of the captured arrays."""
        return array_names([*self.call.leaf_names(), *(f"constant{i}" for i in range(len(self.trace.constants)))])

    def before(self, name: str) -> Text:
        """The value graph that the pass of this name gets."""
        return Text(format_function(self.stages.before(name), self.names))

    def after(self, name: str) -> Text:
        """The value graph that the pass of this name gives."""
        return Text(format_function(self.stages.after(name), self.names))

    def __repr__(self) -> str:
        return format_function(self.trace.function, self.names)

    def to_sdfg(self) -> dace.SDFG:
        """The graph after the last pass, as an SDFG of library nodes."""
        from lingraph.transforms.emit.emitter import Argument, emit

        layouts = [*map(Leaf.layout, self.call.kinds, self.trace.signature.shapes)]
        layouts += (Layout.dense(x.shape) for x in self.trace.constants)
        return emit(self.stages.last, _name(self), [*map(Argument, self.names, layouts)], self.trace.effects.in_place)

    def explain(self) -> Report:
        """What runs, before and after rewriting, and what it costs."""
        from lingraph.transforms.explain import report

        return report(self.stages, self.names)


class Text(str):
    """A string that a notebook shows without quotes."""

    __repr__ = str.__str__


def _name(lowered: Lowered) -> str:
    return identifier(f"jit_{getattr(lowered.call.source.function, '__name__', 'function')}")


def build(lowered: Lowered) -> Program:
    """Builds its program. The cache knows it by the graph as it was traced, so no pass runs if it is found there."""
    operations, conditions = (
        [x.operation for x in every_step(lowered.trace.function)],
        lowered.trace.signature.conditions,
    )
    # The plan decides whether "auto" needs a GPU, and the key doesn't cover the code of other packages' nodes.
    if lowered.options.target == "auto" or any(not type(x).__module__.startswith("lingraph.") for x in operations):
        from lingraph.runtime.compile import program_of

        return program_of(lowered.to_sdfg(), lowered.options.for_emitted(), conditions)
    origins, on_gpu = Origins(), lowered.options.target == "cuda"
    labels = [(origins.number(x.origin), getattr(x, "name", "")) for x in operations]
    interface = (
        _name(lowered),
        lowered.names,
        [kind.form for kind in lowered.call.kinds],
        lowered.trace.effects.in_place,
    )
    content, found = repr((lowered.trace.function.key, labels, interface)), [*origins.numbers]

    def write(gpu: Gpu | None, folder: Path) -> None:
        from lingraph.runtime.generate import write_emitted

        write_emitted(lowered.to_sdfg(), lowered.options, found, gpu, folder)

    # Sizes within a factor of four share a program.
    options = lowered.options.replace(hints={name: round(math.log(x, 4)) for name, x in lowered.options.hints.items()})
    return (GpuProgram if on_gpu else Program)(Job(_name(lowered), content, found, options, on_gpu, write), conditions)
