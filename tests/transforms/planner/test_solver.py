"""The planner's search, against trying every combination."""

import itertools

import numpy as np
import pytest

from lingraph.transforms.planner.solver import Table, minimise


def random_problem(seed, vertices=7, edges=10):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 4, vertices).tolist()
    scopes = [rng.choice(vertices, rng.integers(1, 4), replace=False).tolist() for _ in range(edges)]
    tables = [Table(tuple(scope), rng.random([counts[v] for v in scope])) for scope in scopes]
    for table in tables[:2]:
        table.costs[table.costs > 0.8] = np.inf
    return counts, tables


def cost_of(options, tables):
    return sum(costs[tuple(options[v] for v in vertices)] for vertices, costs in tables)


def brute_force(counts, tables):
    return min(cost_of(options, tables) for options in itertools.product(*map(range, counts)))


@pytest.mark.parametrize("seed", range(40))
def test_the_minimum_is_exact(seed):
    counts, tables = random_problem(seed)
    solution = minimise(counts, tables)
    assert solution.is_exact
    assert cost_of(solution.options, tables) == pytest.approx(solution.cost)
    assert solution.cost == pytest.approx(brute_force(counts, tables))


def test_past_the_largest_table_it_says_that_it_guessed():
    rng, excess = np.random.default_rng(0), []
    for _ in range(10):
        tables = [Table(pair, rng.random((3, 3))) for pair in itertools.combinations(range(6), 2)]
        solution = minimise([3] * 6, tables, largest_table=30)
        assert not solution.is_exact
        assert cost_of(solution.options, tables) == pytest.approx(solution.cost)
        excess.append(solution.cost / brute_force([3] * 6, tables))
    assert min(excess) == pytest.approx(1)
    assert np.mean(excess) < 1.15  # a random choice is about 1.6


def test_the_order_keeps_tables_small():
    """Taking the hub of this star first would need 4**300 entries."""
    tables = [Table((0, leaf), 1 - np.eye(4)) for leaf in range(1, 301)] + [Table((7,), np.array([3.0, 2, 0, 1]))]
    assert minimise([4] * 301, tables, largest_table=16) == ([2] * 301, 0, True)


def test_nothing_to_choose():
    assert minimise([], []) == ([], 0, True)
