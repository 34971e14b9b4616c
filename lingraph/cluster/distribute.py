"""`lingraph.distribute`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from lingraph.frontend import scope
from lingraph.frontend.jit import Call, Jitted, Options, Traced
from lingraph.frontend.lazy import is_lazy, stand_in
from lingraph.frontend.on_demand import as_jitted
from lingraph.frontend.trees import Tree, flatten
from lingraph.transforms.planner import profile
from lingraph.transforms.promises import verified
from lingraph.transforms.splitting.listing import Listing, listing_of
from lingraph.transforms.splitting.prepare import prepared
from lingraph.transforms.splitting.strategy import Strategy, Workers, checked_workers, strategy_for
from lingraph.transforms.splitting.tasks import tasks_of

#: The share of a core's peak that is expected, and the bytes in a second of a worker's link.
EFFICIENCY, BANDWIDTH = 0.5, 1e9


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
    jitted = as_jitted(fun)
    if jitted._options.target == "cuda":
        raise ValueError('workers run on their CPUs, so a function with target="cuda" can\'t be distributed')
    machine = profile.current().machine
    flops = EFFICIENCY * machine.cpu.flops_float64 / machine.threads if flops is None else flops
    return Distributed(jitted._function, jitted._options, jitted._static, client, checked_workers(1, flops, bandwidth))


class Planned(NamedTuple):
    strategy: Strategy
    tasks: list[Any]
    constants: tuple[np.ndarray, ...]
    tree: Tree


class Distributed(Jitted):
    def __init__(
        self, function: Callable[..., Any], options: Options, static: frozenset[int], client: Any, rates: Workers
    ) -> None:
        super().__init__(function, options, static)
        self._client, self._rates = client, rates

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if scope.is_tracing():
            return self._function(*args, **kwargs)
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
        """How it is split for arguments like these, with modelled times."""
        return listing_of(self._plan(args, kwargs)[0].strategy)

    def __reduce__(self) -> Any:
        raise TypeError("a distributed function holds its client, and can't be pickled; pickle the function inside")

    def _alike(self, function: Callable[..., Any], static: Iterable[int] | None = None) -> Jitted:
        fixed = self._static if static is None else frozenset(static)
        return Distributed(function, self._options, fixed, self._client, self._rates)

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Planned, list[Any]]:
        from lingraph.cluster.graph import ready  # noqa: PLC0415 - it needs Dask

        call, leaves = self._with_stand_ins(args, kwargs)
        chunks, workers = tuple(x.chunksize if is_lazy(x) else None for x in leaves), self._workers()

        def make(traced: Traced, old: Planned | None) -> Planned:
            function, constants, tree = traced
            if old:
                return old._replace(constants=constants)
            function = prepared(
                verified(function) if self._options.check_assumptions else function, self._options.optimize
            )
            given = {value: shape for value, shape in zip(function.parameters, chunks, strict=False) if shape}
            strategy = strategy_for(function, workers, given)
            return Planned(strategy, [ready(x, self._options.on_failure) for x in tasks_of(strategy)], constants, tree)

        return self._current((call.key, chunks, workers), call, make).made, leaves

    def _with_stand_ins(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, list[Any]]:
        """The call, and its real leaves."""
        given, tree = flatten((args, kwargs))
        call = self._describe(*tree.build(stand_ins := [*map(stand_in, given)]))
        lazy = {id(array): leaf for array, leaf in zip(stand_ins, given, strict=True) if is_lazy(leaf)}
        if call.target == "cuda":
            raise TypeError("an argument is in GPU memory, but workers run on their CPUs")
        return call, [lazy[id(leaf)] if id(leaf) in lazy else np.asarray(leaf) for leaf in call.leaves]

    def _workers(self) -> Workers:
        """Each thread counts as one. With several sizes of process, the smallest decides."""
        if self._client.status != "running":
            raise RuntimeError(f"the client is {self._client.status}")
        known = self._client.scheduler_info(n_workers=-1)["workers"].values()
        if not known:
            raise RuntimeError("the cluster has no workers; start some, and call client.wait_for_workers")
        threads, memory = [x["nthreads"] for x in known], min(x["memory_limit"] or math.inf for x in known)
        return self._rates._replace(number=sum(threads), memory=memory, sharing=max(threads))
