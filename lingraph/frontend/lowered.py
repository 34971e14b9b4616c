"""What `f.lower(*args)` gives: a traced function, and the stages of its compilation."""

from __future__ import annotations

import functools

import dace

from lingraph.core.layout import Layout
from lingraph.core.printer import format_function
from lingraph.frontend.call import Call, Leaf
from lingraph.frontend.tracing import traced
from lingraph.library_nodes.common.cpp import array_names
from lingraph.transforms.emit.emitter import Argument, emit
from lingraph.transforms.explain import Report, report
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
        self.stages = Stages(self.trace.function, self.options)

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
        layouts = [
            *map(Leaf.layout, self.call.kinds, self.trace.signature.shapes),
            *(Layout.dense(x.shape) for x in self.trace.constants),
        ]
        name = f"jit_{getattr(self.call.source.function, '__name__', 'function')}"
        return emit(self.stages.last, name, [*map(Argument, self.names, layouts)], self.trace.effects.in_place)

    def explain(self) -> Report:
        """What runs, before and after rewriting, and what it costs."""
        return report(self.stages, self.names)


class Text(str):
    """A string that a notebook shows without quotes."""

    __repr__ = str.__str__
