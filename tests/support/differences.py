"""Gradients against central differences of the same code run by NumPy."""

import numpy as np
from helpers import dense

import lingraph as lg
from lingraph.frontend.trees import flatten


def weighted(result):
    """A real number that depends on every element of every inexact array in the result."""
    arrays = [y for y in flatten(result)[0] if y.dtype.kind in "fc"]
    return sum(np.sum(np.real(y * dense(*y.shape, dtype=y.dtype.name, seed=i))) for i, y in enumerate(arrays))


def assert_gradients(loss, args, gradients, note="", symmetric=()):
    """The arguments at `symmetric` only move in Hermitian directions, and their gradients must be Hermitian."""
    for i, (x, gradient) in enumerate(zip(args, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype), f"{note} [{i}]"
        if i in symmetric:
            np.testing.assert_allclose(gradient, gradient.conj().mT, atol=1e-13, err_msg=note)
        for seed in (11, 12):
            step = 1e-6 * dense(*x.shape, dtype=x.dtype.name, seed=seed)
            step = step + step.conj().mT if i in symmetric else step
            ahead, behind = (loss(*args[:i], x + s, *args[i + 1 :]) for s in (step, -step))
            error = abs(np.vdot(gradient, step).real - (ahead - behind) / 2)
            assert error <= 1e-6 * np.abs(gradient * step).sum() + 1e-14 * (1 + abs(ahead)), f"{note} [{i}]"


def check_gradients(functions, *args, symmetric=(), order=1, checkpoint=False, **options):
    """Compiles them as one. At order 2, the reference is differences of the compiled gradients."""
    everything = tuple(range(len(args)))
    losses = [lambda *args, f=f: weighted(f(*args)) for f in functions]
    firsts = [lg.grad(loss, everything, checkpoint=checkpoint) for loss in losses]
    compiled = lg.jit(lambda *args: [first(*args) for first in firsts], **options)
    if order == 2:
        seconds = [lg.grad(lambda *args, f=f: weighted(f(*args)), everything, checkpoint=checkpoint) for f in firsts]
        losses = [lambda *args, i=i, first=compiled: weighted(first(*args)[i]) for i in range(len(firsts))]
        compiled = lg.jit(lambda *args: [second(*args) for second in seconds], **options)
    for number, (f, loss, gradients) in enumerate(zip(functions, losses, compiled(*args), strict=True)):
        assert_gradients(loss, args, gradients, f"function {number}, line {f.__code__.co_firstlineno}", symmetric)
