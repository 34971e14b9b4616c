"""Gradients and tangents against central differences of the same code run by NumPy."""

import functools

import numpy as np
from helpers import dense
from interpreter import interpreted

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


def check_gradients(functions, *args, symmetric=(), order=1, checkpoint=False, jit=lg.jit, **options):
    """Compiles them as one. At order 2, the reference is differences of the compiled gradients.

    It checks forward mode against those gradients, on the interpreter.
    """
    everything = tuple(range(len(args)))
    losses = [lambda *args, f=f: weighted(f(*args)) for f in functions]
    firsts = [lg.grad(loss, everything, checkpoint=checkpoint) for loss in losses]
    traced, compiled = losses, jit(lambda *args: [first(*args) for first in firsts], **options)
    if order == 2:
        traced = [lambda *args, f=f: weighted(f(*args)) for f in firsts]
        seconds = [lg.grad(loss, everything, checkpoint=checkpoint) for loss in traced]
        losses = [lambda *args, i=i, first=compiled: weighted(first(*args)[i]) for i in range(len(firsts))]
        compiled = jit(lambda *args: [second(*args) for second in seconds], **options)
    tangents = tuple(dense(*x.shape, dtype=x.dtype.name, seed=13) for x in args)
    tangents = tuple(dx + dx.conj().mT if i in symmetric else dx for i, dx in enumerate(tangents))
    slopes = [interpreted(functools.partial(lg.jvp, loss), "dce")(args, tangents)[1] for loss in traced]
    for number, (f, loss, gradients) in enumerate(zip(functions, losses, compiled(*args), strict=True)):
        note = f"function {number}, line {f.__code__.co_firstlineno}"
        assert_gradients(loss, args, gradients, note, symmetric)
        terms = np.concatenate([(g.conj() * dx).real.ravel() for g, dx in zip(gradients, tangents, strict=True)])
        assert abs(slopes[number] - terms.sum()) <= 1e-10 * abs(terms).sum() + 1e-12, f"{note}, in forward mode"


def rewritten(function, **options):
    """Stands in for `lg.jit` where a test is about derivatives and rewrites, and not about kernels."""
    return interpreted(function, "scalarize", **options)
