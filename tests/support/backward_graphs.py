"""Compares a backward graph with finite differences, and a forward-mode graph with that."""

import dace
import numpy as np
from differences import assert_gradients
from helpers import assert_close, dense

import lingraph as lg


def check(sdfg, outputs, inputs, symmetric=(), checkpoint=False, both_modes=False, **arguments):
    """Gives the backward graph."""
    sdfg = sdfg if isinstance(sdfg, dace.SDFG) else sdfg.to_sdfg()
    before = sdfg.hash_sdfg()
    backward, forward = lg.backward(sdfg, outputs, inputs, checkpoint=checkpoint), lg.compile(sdfg, optimize=False)
    assert sdfg.hash_sdfg() == before
    seeds = {x: dense(*arguments[x].shape, dtype=arguments[x].dtype.name, seed=i) for i, x in enumerate(outputs)}

    def run(program, **changes):
        own = {name: np.copy(a) if isinstance(a, np.ndarray) else a for name, a in (arguments | changes).items()}
        program(**own)
        return own

    def loss(*values):
        after = run(forward, **dict(zip(inputs, values, strict=True)))
        return sum(np.vdot(seed, after[name]).real for name, seed in seeds.items())

    gradients = {f"grad_{x}": np.full(np.shape(arguments[x]) or 1, np.nan, arguments[x].dtype) for x in inputs}
    after = run(lg.compile(backward), **gradients | {f"grad_{name}": seed for name, seed in seeds.items()})
    for name, expected in run(forward).items():
        assert_close(after[name], expected, name)
    gradients = [after[f"grad_{x}"].reshape(np.shape(arguments[x])) for x in inputs]
    assert_gradients(loss, [arguments[x] for x in inputs], gradients, str(inputs), symmetric)
    if both_modes:
        tangents = {f"tangent_{x}": dense(*arguments[x].shape, seed=7) for x in (*outputs, *inputs)}
        pushed = run(lg.compile(lg.forward(sdfg, outputs, inputs)), **tangents)
        slope = sum(np.vdot(seed, pushed[f"tangent_{x}"]) for x, seed in seeds.items())
        assert_close(slope, sum(np.vdot(g, tangents[f"tangent_{x}"]) for x, g in zip(inputs, gradients, strict=True)))
    return backward
