"""Random programs with loops, branches, views and writes, against plain Python."""

import numpy as np
import pytest
from helpers import thorough
from interpreter import interpreted
from programs import arguments, program

import lingraph as lg
from lingraph.frontend.python import loops


@pytest.fixture(autouse=True)
def _roll_short_loops(monkeypatch):
    monkeypatch.setattr(loops, "FEW_OPERATIONS", 0)


def outcome(f, seed):
    """The results, and the arguments afterwards."""
    given = arguments(seed)
    try:
        return [np.array(x) for x in (*f(*given), *given)]
    except KeyError as error:
        return error.args


def count_runs(compile_, seeds, calls):
    """The only refusal allowed is of a write whose target depends on data."""
    count = 0
    for seed in seeds:
        f = program(seed)
        try:
            g = compile_(f)
            for data in range(seed, seed + calls):
                np.testing.assert_equal(outcome(g, data), outcome(f, data), f"seed {seed}\n{f.source}")
            count += 1
        except lg.TracingError as error:
            if "changes this array or another" not in str(error):
                raise
    return count


@pytest.mark.parametrize("first", [0, *map(thorough, range(20, 60, 20))])
def test_the_graph_does_what_the_program_does(first):
    seeds = range(first, first + 20)
    assert count_runs(interpreted, seeds, 1) >= 0.7 * len(seeds)


@pytest.mark.parametrize("first", [200, *map(thorough, (204, 208))])
def test_compiled_code_does_too(first):
    assert count_runs(lg.jit, range(first, first + 4), 3) >= 2
