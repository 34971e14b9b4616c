"""Maps start threads only if they have enough work."""

import re

import dace
import numpy as np
from helpers import assert_close, dense

import lingraph as lg

N = dace.symbol("N")


def pragmas(program):
    return re.findall("#pragma omp parallel for(.*)", lg.source(program, optimize=False))


def test_a_fixed_map_is_parallel_only_if_it_is_long_or_its_work_is_unknown():
    def graph(length, code):
        sdfg = dace.SDFG("fixed")
        sdfg.add_array("x", [length], dace.float64)
        outputs = {"y": dace.Memlet("x[i]")}
        sdfg.add_state().add_mapped_tasklet("fill", {"i": f"0:{length}"}, {}, code, outputs, external_edges=True)
        return sdfg

    assert pragmas(graph(100, "y = i * 2")) == []
    assert pragmas(graph(10**6, "y = i * 2")) == [""]
    assert pragmas(graph(100, "y = 0\nwhile y < 1e9:\n    y += 1")) == [""]


def test_a_map_that_grows_decides_as_it_runs():
    @dace.program
    def spread(x: dace.float64[N], y: dace.float64[N, N]):
        for k in range(N):
            for i in dace.map[0 : k + 1]:
                for j in dace.map[0:i:2]:
                    y[i, j] = y[i, j] + x[k]

    (condition,) = pragmas(spread)
    assert re.fullmatch(r" if\(.*\bk\b.* >= \d+\)", condition)
    x, y = dense(500), np.zeros((500, 500))
    lg.compile(spread, optimize=False)(x=x, y=y)
    assert_close(y, np.tri(500, k=-1) * (np.arange(500) % 2 == 0) * x[::-1].cumsum()[::-1, None])


def test_an_empty_map_does_not_evaluate_its_inner_ranges():
    @dace.program
    def multiples(y: dace.float64[N, N]):
        for i in dace.map[1:N]:
            for j in dace.map[0 : N // i]:
                y[i, j] = 1

    program = lg.compile(multiples, optimize=False)
    for size in 1, 6:
        program(y=(y := np.zeros((size, size))))
        assert y.sum(1).tolist() == [0, *(size // i for i in range(1, size))]
