"""Exports the step of an extended Kalman filter, runs it from C, and compares its speed with that under `lg.jit`.

The filter is the one in extended_kalman_filter.py, and export_filter.c is the program that calls it. It needs g++.
"""

import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
from extended_kalman_filter import by_complex_steps, step, sunspots, track

import lingraph as lg

FLAGS = "-O3", "-march=native", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-fno-exceptions"
counts = np.tile(sunspots.load().data["SUNACTIVITY"].to_numpy(), 10)
jitted, in_c, under_jit = lg.jit(track), [], []

with tempfile.TemporaryDirectory() as folder:
    lg.export(step, np.ones(4), np.eye(4), 1.0, path=folder, name="filter_step")
    sources = "filter_step.cpp", "-x", "c", Path(__file__).resolve().with_suffix(".c")
    subprocess.run(["g++", "-std=c++20", *FLAGS, "-w", "-I.", *sources, "-o", "filter"], cwd=folder, check=True)
    for _ in range(20):  # in turns, so that both meet the same load on the machine
        printed = subprocess.check_output([f"{folder}/filter"], input=" ".join(map(str, counts)), text=True)
        *state, seconds = map(float, printed.split())
        in_c.append(seconds)
        under_jit.append(min(timeit.repeat(lambda: jitted(counts), number=1, repeat=20)))

ours, theirs = (1e9 * min(times) / len(counts) for times in (in_c, under_jit))
print(f"a step takes {ours:.0f} ns from C, and {theirs:.0f} ns in a loop under jit: {ours / theirs:.2f} times as long")
np.testing.assert_allclose(state, track(counts, by_complex_steps)[0], rtol=1e-6)
