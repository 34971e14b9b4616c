"""The passes that a value graph gets before it is emitted. Everything that compiles or reports runs this one list."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from lingraph.core.errors import GraphError
from lingraph.core.values import Function
from lingraph.core.verifier import verify
from lingraph.transforms.graph.algebra.rewrite import rewrite
from lingraph.transforms.graph.assumptions import check_assumptions
from lingraph.transforms.graph.canonicalize import as_written
from lingraph.transforms.graph.cse import cse
from lingraph.transforms.graph.dce import dce
from lingraph.transforms.graph.forms.rewrite import use_forms
from lingraph.transforms.graph.fusion.cache_blocks import in_cache_blocks
from lingraph.transforms.graph.fusion.fuse import fuse
from lingraph.transforms.graph.fusion.launches import merge_launches
from lingraph.transforms.graph.licm import drop_assumptions, licm
from lingraph.transforms.graph.loops.parallelize import parallelize
from lingraph.transforms.graph.loops.vectorize import vectorize
from lingraph.transforms.graph.sparsity.scalarize import scalarize
from lingraph.transforms.options import Options
from lingraph.transforms.planner.cost_model import CostModel
from lingraph.transforms.planner.plan import Plan, applied, plan

Pass = Callable[[Function], Function]


class Stages:
    """A function on its way through the passes. Each pass runs when its result is first asked for."""

    def __init__(self, function: Function, options: Options, skip: Collection[str] = ()) -> None:
        self.options = options
        #: How often each rule of the algebra has fired, by name.
        self.fired: Counter[str] = Counter()
        self.passes = {name: run for name, run in self._passes() if name not in skip}
        self._graphs = [function]
        self._plan: Plan | None = None

    def _passes(self) -> Iterator[tuple[str, Pass]]:
        options, on_gpu = self.options, self.options.target == "cuda"
        if options.check_assumptions:
            yield "check_assumptions", check_assumptions
        if not options.optimize:
            yield "lower_derived", as_written
            return
        yield "cse", cse
        yield "dce", dce
        yield "vectorize", vectorize
        yield "forms", lambda function: use_forms(function, options, self.fired)
        yield "algebra", lambda function: rewrite(function, options, self.fired)
        yield "licm", licm
        yield "scalarize", scalarize
        yield "drop_assumptions", drop_assumptions
        yield "fuse", lambda function: fuse(function, on_gpu)
        if on_gpu:
            yield "merge_launches", merge_launches
        else:
            yield "parallelize", parallelize
            yield "cache_blocks", lambda function: in_cache_blocks(function, options.hints)
        yield "plan", self._planned

    def before(self, name: str) -> Function:
        """The graph that the pass of this name gets."""
        return self._graph(self._position(name))

    def after(self, name: str) -> Function:
        """The graph that the pass of this name gives."""
        return self._graph(self._position(name) + 1)

    @property
    def first(self) -> Function:
        return self._graphs[0]

    @property
    def last(self) -> Function:
        """The graph that is emitted."""
        return self._graph(len(self.passes))

    @property
    def plan(self) -> Plan:
        """What the planner chose. If it isn't among the passes, what it would choose."""
        last = self.last
        return self._plan or plan(last, CostModel(self.options))

    def _planned(self, function: Function) -> Function:
        self._plan = plan(function, CostModel(self.options))
        return applied(self._plan, self.options)

    def _position(self, name: str) -> int:
        if name not in self.passes:
            raise ValueError(f"{name!r} is not one of the passes that run here: {', '.join(self.passes)}")
        return list(self.passes).index(name)

    def _graph(self, count: int) -> Function:
        """After the first `count` passes."""
        for name, run in list(self.passes.items())[len(self._graphs) - 1 : count]:
            graph = run(self._graphs[-1])
            if os.environ.get("LINGRAPH_VERIFY") == "1":
                try:
                    verify(graph, like=self.first)
                except GraphError as error:
                    raise GraphError(f"after the pass {name}: {error}") from None
            self._graphs.append(graph)
        return self._graphs[count]
