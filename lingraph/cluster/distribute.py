"""`lingraph.distribute`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lingraph.core.errors import TracingError
from lingraph.frontend import scope
from lingraph.frontend.call import Source
from lingraph.frontend.jit import Jitted
from lingraph.frontend.lazy import is_lazy, stand_in
from lingraph.frontend.lowered import Lowered
from lingraph.frontend.on_demand import as_jitted
from lingraph.frontend.trace_cache import TraceCache
from lingraph.frontend.trees import Tree, flatten
from lingraph.transforms.partition.listing import Listing, listing_of
from lingraph.transforms.partition.prepare import prepared
from lingraph.transforms.partition.strategy import Strategy, Workers, checked_workers, strategy_for
from lingraph.transforms.partition.tasks import tasks_of
from lingraph.transforms.planner import profile

#: The share of a core's peak that is expected, and the bytes in a second of a worker's link.
EFFICIENCY, BANDWIDTH = 0.5, 1e9
NO_CALLBACKS = "which the workers of a cluster can't do. Call it outside the function"


def distribute(
    fun: Callable[..., Any], client: Any = None, *, flops: float | None = None, bandwidth: float = BANDWIDTH
) -> Distributed:
    """`fun`, split over the workers of a `distributed.Client`, by default the current one.

    It takes NumPy or Dask arrays. If any is Dask's, the results are too, and nothing has run yet.
    `flops` and `bandwidth` are the operations and bytes in a second of one worker's thread and link.
    """
    try:
        distributed, *_ = map(importlib.import_module, ("distributed", "lingraph.cluster.graph"))
    except ImportError as error:
        raise ImportError(
            f"distribute needs {error.name}: pip install '.[distributed]' in a clone of lingraph"
        ) from None
    client = distributed.get_client() if client is None else client
    if not isinstance(client, distributed.Client):
        raise TypeError(f"expected a distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise TypeError("distribute waits for its results, so it can't use an asynchronous client")
    source = as_jitted(fun).source
    if source.options.target == "cuda":
        raise ValueError('workers run on their CPUs, so a function with target="cuda" can\'t be distributed')
    machine = profile.current().machine
    flops = EFFICIENCY * machine.cpu.flops_float64 / machine.threads if flops is None else flops
    return Distributed(source, client, checked_workers(1, flops, bandwidth))


class Planned(NamedTuple):
    """A function that was traced and split into tasks, for one set of arguments."""

    strategy: Strategy
    tasks: list[Any]
    constants: tuple[np.ndarray, ...]
    tree: Tree


class Distributed(Jitted):
    """What `distribute` gives. Call it like the function."""

    def __init__(self, source: Source, client: Any, rates: Workers) -> None:
        super().__init__(source)
        self._client, self._rates, self._plans = (
            client,
            rates,
            TraceCache[Planned](source._replace(dynamic_axes=None), NO_CALLBACKS),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.is_tracing():
            return super().__call__(*args, **kwargs)
        import dask  # noqa: PLC0415 - optional

        from lingraph.cluster.graph import lazy_results  # noqa: PLC0415

        (strategy, tasks, constants, tree), leaves = self._plan(args, kwargs)
        function = strategy.function
        arrays = lazy_results(
            tasks, dict(zip(function.parameters, (*leaves, *constants), strict=True)), function.results
        )
        if any(map(is_lazy, leaves)):
            return tree.build(arrays)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return tree.build(
                np.require(x, requirements="W")[()] for x in dask.compute(*arrays, scheduler=self._client)
            )

    def plan(self, /, *args: Any, **kwargs: Any) -> Listing:
        """The way that the function is split for arguments like these, with predicted times."""
        return listing_of(self._plan(args, kwargs)[0].strategy)

    def __reduce__(self) -> Any:
        raise TypeError("a distributed function holds its client, and can't be pickled; pickle the function inside")

    def with_source(self, source: Source) -> Jitted:
        return Distributed(source, self._client, self._rates)

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Planned, list[Any]]:
        from lingraph.cluster.graph import ready  # noqa: PLC0415 - it needs Dask

        given, tree = flatten((args, kwargs))
        stand_ins, workers = [*map(stand_in, given)], self._workers()
        lazy = {id(array): leaf for array, leaf in zip(stand_ins, given, strict=True) if is_lazy(leaf)}
        call = self._plans.call(*(tree.build(stand_ins) if lazy else (args, kwargs)))
        if call.target == "cuda":
            raise TypeError("an argument is in GPU memory, but workers run on their CPUs")

        def make(lowered: Lowered, old: Planned | None) -> Planned:
            written, constants, tree, effects, _ = lowered.trace
            if what := effects.description:
                raise TracingError(f"the function {what}, which distribute can't do. Return new arrays instead")
            if old:
                return old._replace(constants=constants)
            function = prepared(written, lowered.options)
            pairs = zip(function.parameters, lowered.call.leaves, strict=False)
            strategy = strategy_for(function, workers, {x: lazy[id(a)].chunksize for x, a in pairs if id(a) in lazy})
            return Planned(
                strategy, [ready(x, lowered.options.on_failure) for x in tasks_of(strategy)], constants, tree
            )

        chunks = tuple(x.chunksize if is_lazy(x) else None for x in given if is_lazy(x) or np.ndim(x))
        call, planned = self._plans.get(call, make, (chunks, workers))
        return planned, [lazy[id(leaf)] if id(leaf) in lazy else np.asarray(leaf) for leaf in call.leaves]

    def _workers(self) -> Workers:
        """The cluster's workers, one for each thread. If processes differ in memory, the smallest counts."""
        if self._client.status != "running":
            raise RuntimeError(f"the client is {self._client.status}")
        known = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not known:
            raise RuntimeError("the cluster has no workers; start some, and call client.wait_for_workers")
        threads, memory = [x["nthreads"] for x in known], min(x["memory_limit"] or math.inf for x in known)
        return self._rates._replace(number=sum(threads), memory=memory, sharing=max(threads))
