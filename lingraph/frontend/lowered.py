"""What `f.lower(*args)` gives: a traced function, and the stages of its compilation."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

import dace
import numpy as np

from lingraph.core.layout import Layout
from lingraph.core.printer import format_function
from lingraph.core.structure import origins
from lingraph.core.values import Function, Value, close_over
from lingraph.frontend import scope
from lingraph.frontend.call import Call
from lingraph.frontend.python.effects import trace_function
from lingraph.frontend.tracer import Tracer, as_tracer
from lingraph.frontend.trees import Tree, flatten
from lingraph.library_nodes.common.cpp import array_names
from lingraph.transforms.emit.emitter import Argument, emit
from lingraph.transforms.explain import Report, report
from lingraph.transforms.pipeline import Stages


class Trace(NamedTuple):
    """A function's value graph as it is written, with what it captured."""

    function: Function
    #: The arrays from outside it, which are its last parameters.
    constants: tuple[np.ndarray, ...]
    #: The structure of its result.
    tree: Tree

    @property
    def key(self) -> Hashable:
        """A key that is equal for traces that one program serves, whatever their constants hold."""
        return self.function.key, self.tree, *origins(self.function)

    def with_contents(self) -> Hashable:
        return self.function.key, self.tree, *(constant.tobytes() for constant in self.constants)


class Lowered:
    """A function, traced for arguments of given shapes and dtypes. It prints as its value graph.

    `before` and `after` give the graph at each of the `passes` as text, and `to_sdfg` what is compiled.
    """

    def __init__(self, call: Call) -> None:
        self.call, self.options = call, call.source.options.replace(target=call.target)
        #: The guard holds while nothing has changed that the trace took from outside.
        self.trace, self.guard = trace_function(
            call.source.function, call.static, lambda: _trace(call), Trace.with_contents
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
        layouts = [*(kind.layout for kind in self.call.kinds), *(Layout.dense(x.shape) for x in self.trace.constants)]
        name = f"jit_{getattr(self.call.source.function, '__name__', 'function')}"
        return emit(self.stages.last, name, [*map(Argument, self.names, layouts)])

    def explain(self) -> Report:
        """What runs, before and after rewriting, and what it costs."""
        return report(self.stages, self.names)


class Text(str):
    """A string that a notebook shows without quotes."""

    __repr__ = str.__str__


def _trace(call: Call) -> Trace:
    with scope.entered() as own:
        parameters = tuple(Value(kind.type) for kind in call.kinds)
        pairs = zip(parameters, call.kinds, strict=True)
        leaves, tree = flatten(call.run([Tracer.of(p, "an argument", kind.form == "weak") for p, kind in pairs]))
        results = tuple(as_tracer(leaf).value for leaf in leaves)
        (function,), captured = close_over([Function(parameters, results)], lambda value: value.step is None)
        if not own.trace.constants.keys() >= set(captured):
            raise scope.refusal("an array from inside a loop or branch was used outside it; return it from there")
    return Trace(function, tuple(own.trace.constants[value] for value in captured), tree)
