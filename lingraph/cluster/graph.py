"""Writes tasks as a Dask graph."""

from __future__ import annotations

import functools
import itertools
import operator
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task as Call
from dask.task_spec import TaskRef

from lingraph.cluster.worker import Shipped, combined
from lingraph.core.layout import Layout
from lingraph.core.values import Value
from lingraph.runtime.packing import packed
from lingraph.transforms.emit.emitter import Argument, emit
from lingraph.transforms.partition.prepare import finished
from lingraph.transforms.partition.tasks import Result, Spans, Task

#: How many partial results one task combines.
FAN_IN = 4


class Ready(NamedTuple):
    """A task with its kernels packed for sending to workers."""

    task: Task
    inputs: list[tuple[Value, Spans]]
    #: By the positions that `Task.alike` gives.
    kernels: Mapping[tuple[int, ...], Shipped]


def ready(task: Task, on_failure: str) -> Ready:
    """Emits and packs a task's kernels, one for each distinct kind of block."""
    kernels, graphs = {}, dict[Any, bytes]()
    for position in itertools.product(*({0, count - 1} for count in task.grid)):
        function, inputs, batches = task.kernel(position)
        if function.key not in graphs:
            arguments = [Argument(f"arg{i}", Layout.dense(x.shape)) for i, x in enumerate(function.parameters)]
            graphs[function.key] = packed(emit(finished(function), "block", arguments))
        shapes = tuple(value.shape for value in function.results)
        kernels[position] = Shipped(graphs[function.key], on_failure, shapes, tuple(batches))
    return Ready(task, inputs, kernels)


def lazy_results(tasks: Sequence[Ready], arguments: Mapping[Value, Any], results: Sequence[Value]) -> list[Any]:
    """The results as Dask arrays, whose graph runs the tasks on the arguments."""
    arrays = dict(arguments)
    in_blocks = functools.cache(lambda value, spans: _in_blocks(arrays[value], spans))
    for task in tasks:
        arrays |= _outputs(task, in_blocks)
    lazy = [da.asarray(arrays[value]) for value in results]
    # Equal results must not share memory.
    return [
        x.map_blocks(np.copy, name=f"copy-{uuid.uuid4().hex}", meta=x._meta) if results[i] in results[:i] else x
        for i, x in enumerate(lazy)
    ]


def _chunks(spans: Spans) -> tuple[tuple[int, ...], ...]:
    return tuple((*[x.size] * (x.blocks - 1), x.stop - x.start - x.size * (x.blocks - 1)) for x in spans)


def _in_blocks(array: Any, spans: Spans) -> Any:
    """An array cut into the blocks of `spans`. A NumPy array's are part of the graph, and so outlive any worker."""
    part = array[(*(slice(span.start, span.stop) for span in spans), ...)]
    return (
        da.from_array(part, _chunks(spans), name=False)
        if isinstance(part, np.ndarray)
        else part.rechunk(_chunks(spans))
    )


def _index(spans: Spans, position: Sequence[int]) -> tuple[int, ...]:
    return tuple(0 if span.grid is None else position[span.grid] for span in spans)


def _outputs(work: Ready, in_blocks: Callable[[Value, Spans], Any]) -> dict[Value, Any]:
    task, name, layer = work.task, f"lingraph-{uuid.uuid4().hex}", {}
    inputs = [(in_blocks(value, spans), spans) for value, spans in work.inputs]
    positions = [*itertools.product(*map(range, task.grid))]
    for number, position in enumerate(positions):
        blocks = (TaskRef((array.name, *_index(spans, position))) for array, spans in inputs)
        layer[name, number] = Call((name, number), work.kernels[task.alike(position)], position, *blocks)
    shared = HighLevelGraph.from_collections(name, layer, [array for array, _ in inputs])
    arrays = {}
    for number, result in enumerate(task.results):
        own = f"result-{uuid.uuid4().hex}"
        layers = {**shared.layers, own: _collecting(own, result, number, name, positions)}
        graph = HighLevelGraph(layers, {**shared.dependencies, own: {name}})
        meta = np.empty((0,) * len(result.spans), result.value.dtype)
        arrays[result.value] = da.Array(graph, own, _chunks(result.spans), meta=meta)
    return arrays


def _collecting(
    name: str, result: Result, which: int, source: str, positions: Sequence[tuple[int, ...]]
) -> dict[Any, Call]:
    """Takes one result out of each task's, and combines those that are partial in a tree."""
    # Along any other axis of the grid, all tasks give the same.
    distinct = {span.grid for span in result.spans}.union(result.maker.reduced)
    parts, layer = defaultdict(list), dict[Any, Call]()
    for number, position in enumerate(positions):
        if not any(i for axis, i in enumerate(position) if axis not in distinct):
            parts[_index(result.spans, position)].append((operator.getitem, TaskRef((source, number)), which))

    def stored(call: tuple[Any, ...], key: Any = None) -> TaskRef:
        key = key or (f"part-{name}", len(layer))
        layer[key] = Call(key, *call)
        return TaskRef(key)

    for index, calls in parts.items():
        level: list[tuple[Any, ...]] = calls
        while len(level) > 1:
            groups = (level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN))
            level = [(combined, result.maker.space.combine, *map(stored, group)) for group in groups]
        stored(level[0], (name, *index))
    return layer
