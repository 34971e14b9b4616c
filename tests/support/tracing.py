"""Compares traced functions with the same code run by NumPy."""

import warnings

import numpy as np
from helpers import assert_close

import lingraph as lg
from lingraph.frontend.trees import flatten


def assert_same(got, expected, note=""):
    expected, tree = flatten(expected)
    got = tree.leaves_of(got)
    for number, (g, e) in enumerate(zip(got, expected, strict=True)):
        assert g.dtype == np.asarray(e).dtype, f"{note} [{number}]"
        assert_close(g, e, f"{note} [{number}]")


def check_each(functions, *args, **options):
    """Compiles them as one, which is much quicker than one by one."""
    got = lg.jit(lambda *args: [f(*args) for f in functions], **options)(*args)
    for number, (result, f) in enumerate(zip(got, functions, strict=True)):
        with warnings.catch_warnings(action="ignore"):
            expected = f(*args)
        assert_same(
            result,
            expected,
            f"function {number} ({f.__name__}), line {f.__code__.co_firstlineno}",
        )


def check(f, *args, **options):
    check_each([f], *args, **options)
