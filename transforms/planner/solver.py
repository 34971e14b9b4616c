"""The cheapest choice of one option for each vertex of a graph whose vertices and edges have costs.

It knows nothing of what the options are. Eliminating a vertex leaves a table of its best cost for every
combination of its neighbours' options, so the time grows with the largest such table and not with the graph.
"""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

#: The most entries in one table. Beyond it, vertices are fixed one by one, which may miss the minimum.
LARGEST_TABLE = 2**20


class Table(NamedTuple):
    """The cost of each combination of options of some distinct vertices. `costs` has an axis for each."""

    vertices: tuple[int, ...]
    costs: np.ndarray


class Solution(NamedTuple):
    """The option chosen for each vertex, the total cost, and whether that is known to be the least."""

    options: list[int]
    cost: float
    is_exact: bool


def minimise(counts: Sequence[int], tables: Iterable[Table], largest_table: int = LARGEST_TABLE) -> Solution:
    """Chooses an option for each vertex, so that the sum of the tables is least.

    Vertex v has `counts[v]` options. An infinite cost forbids a combination.
    """
    tables = list(tables)
    problem, is_exact = _Problem(counts, tables), True
    for vertex, count in enumerate(counts):
        if count == 1:
            problem.fix(vertex, 0)
    queue = [(problem.table_size(vertex), vertex) for vertex in problem.touching]
    heapq.heapify(queue)
    while queue:
        size, vertex = heapq.heappop(queue)
        if vertex not in problem.touching or size != problem.table_size(vertex):
            continue
        changed = problem.neighbours(vertex)
        if size <= max(largest_table, counts[vertex]):
            problem.eliminate(vertex)
        else:  # the vertex with the most neighbours takes the most tables with it
            is_exact, hub = False, max(changed, key=lambda other: len(problem.neighbours(other)))
            changed = problem.neighbours(hub)
            problem.fix(hub, problem.most_promising(hub))
        for other in changed:
            heapq.heappush(queue, (problem.table_size(other), other))
    options = problem.options()
    return Solution(options, sum(float(t.costs[tuple(options[v] for v in t.vertices)]) for t in tables), is_exact)


class _Problem:
    def __init__(self, counts: Sequence[int], tables: list[Table]) -> None:
        self.counts = counts
        #: The tables of each vertex that is left, by their ids.
        self.touching: dict[int, dict[int, Table]] = {vertex: {} for vertex in range(len(counts))}
        #: Each vertex that is gone, with its best option for every combination of those that went later.
        self.decisions: list[tuple[int, Table]] = []
        for table in tables:
            self._add(table)

    def _add(self, table: Table) -> None:
        for vertex in table.vertices:
            self.touching[vertex][id(table)] = table

    def _take(self, vertex: int) -> list[Table]:
        tables = list(self.touching.pop(vertex).values())
        for table in tables:
            for other in set(table.vertices) - {vertex}:
                del self.touching[other][id(table)]
        return tables

    def neighbours(self, vertex: int) -> list[int]:
        return sorted({other for table in self.touching[vertex].values() for other in table.vertices} - {vertex})

    def table_size(self, vertex: int) -> int:
        return self.counts[vertex] * math.prod(self.counts[other] for other in self.neighbours(vertex))

    def eliminate(self, vertex: int) -> None:
        axes = [*self.neighbours(vertex), vertex]
        total = np.zeros([self.counts[v] for v in axes])
        for vertices, costs in self._take(vertex):
            in_order = costs.transpose(np.argsort([axes.index(v) for v in vertices]))
            total += in_order.reshape([self.counts[v] if v in vertices else 1 for v in axes])
        self.decisions.append((vertex, Table(tuple(axes[:-1]), total.argmin(-1))))
        self._add(Table(tuple(axes[:-1]), total.min(-1)))

    def most_promising(self, vertex: int) -> int:
        """The vertex's cheapest option if each of its tables could choose the neighbours' options freely."""
        hopes = np.zeros(self.counts[vertex])
        for vertices, costs in self.touching[vertex].values():
            hopes += np.moveaxis(costs, vertices.index(vertex), 0).reshape(len(hopes), -1).min(1)
        return int(hopes.argmin())

    def fix(self, vertex: int, option: int) -> None:
        self.decisions.append((vertex, Table((), np.array(option))))
        for vertices, costs in self._take(vertex):
            rest = tuple(v for v in vertices if v != vertex)
            self._add(Table(rest, np.asarray(costs.take(option, vertices.index(vertex)))))

    def options(self) -> list[int]:
        options = [0] * len(self.counts)
        for vertex, (vertices, best) in reversed(self.decisions):
            options[vertex] = int(best[tuple(options[v] for v in vertices)])
        return options
