import itertools
import math

import dace
import numpy as np
import pytest
from cases import Case, Suite, precise
from helpers import INEXACT, ON_GPU, assert_close, b, dense, k, n, one_node

import lingraph as lg
from lingraph.library_nodes import Reduce

SHAPES = [(1, 1, 1), (3, 4, 5), (2, 70, 33), (5000, 1, 3), (1, 301, 1100), (40, 60, 80), (3, 1, 70_001)]
if ON_GPU == "double":  # on which large launches take minutes
    SHAPES[3:] = (500, 1, 3), (1, 31, 110), (3, 1, 7001)
EVERY_AXES = [None, *(list(axes) for count in range(4) for axes in itertools.combinations(range(3), count))]


def case(body, ufunc, a, axes, identity=None, dtype=None):
    wide = precise(a) if a.dtype.kind in "fc" else a
    options = {} if identity is None else {"initial": identity}
    expected = np.asarray(ufunc.reduce(wide, None if axes is None else tuple(axes), **options)).astype(dtype or a.dtype)
    return Case(Reduce("reduce", f"lambda a, b: {body}", axes, identity), {"_in": a}, {"_out": expected})


def check_shapes(cases, shapes=SHAPES, layout="C"):
    suite = Suite(cases((2, 3, 4)), layout=layout, symbols={2: b, 3: n, 4: k})
    for shape in shapes:
        suite.check(cases(shape))


def run(body, a, axes=None, identity=None, dtype=None, **options):
    rest = tuple(size for axis, size in enumerate(a.shape) if axes is not None and axis not in axes) or (1,)
    x = np.full(rest, 10, dtype or a.dtype)
    node = Reduce("reduce", f"lambda a, b: {body}", axes, identity, **options)
    lg.compile(one_node(node, {None: "A"}, {None: "X"}, A=(a.shape, a.dtype.name), X=(rest, x.dtype.name)))(A=a, X=x)
    return x


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [*((dtype, "C") for dtype in [*INEXACT, "int32", "int64"]), ("float64", "F"), ("float32", "stepped")],
)
def test_arithmetic_over_any_axes(dtype, layout):
    def cases(shape):
        a = dense(*shape, dtype=dtype)
        # Products of units are exact in any order.
        units = np.where(a.real > 0, 1j if a.dtype.kind == "c" else 1, -1).astype(dtype)
        operators = [
            ("a + b", np.add, a + 1),
            ("b * a", np.multiply, units),
            ("max(a, b)", np.maximum, a),
            ("min(a, b)", np.minimum, a),
        ]
        return [case(*operator, axes) for operator in operators for axes in EVERY_AXES]

    check_shapes(cases, layout=layout)


def test_logical_and_bitwise():
    def cases(shape):
        rare, whole = dense(*shape) > 2, dense(*shape, dtype="int32")
        operators = [
            ("a or b", np.logical_or, rare, None),
            ("a and b", np.logical_and, np.where(rare, 0, 0.5), bool),
            ("a != b", np.logical_xor, whole, np.int32),
            ("a & b", np.bitwise_and, whole | 48, None),
            ("a ^ b", np.bitwise_xor, whole, None),
            ("a + b", np.add, rare, np.int64),
        ]
        return [
            case(body, ufunc, a, axes, dtype=dtype) for body, ufunc, a, dtype in operators for axes in ([0], [1, 2])
        ]

    check_shapes(cases, [(0, 2, 0), *SHAPES])


def test_an_identity_is_counted_once():
    check_shapes(
        lambda shape: [
            case(body, ufunc, dense(*shape), axes, 1.5)
            for body, ufunc in [("a + b", np.add), ("max(a, b)", np.maximum)]
            for axes in EVERY_AXES
        ],
        [(0, 2, 3), *SHAPES],
    )


def test_a_custom_lambda_folds_in_index_order():
    a = dense(3, 4, 5)
    assert_close(run("a + b * b", a, [0, 2], 0), (a * a).sum((0, 2)))
    assert_close(run("max(a, abs(b))", a, [1], 0), abs(a).max(1))
    assert_close(run("0.5 * a + b", a), [np.polyval(a.ravel(), 0.5)])
    z = dense(6, dtype="complex128")
    assert_close(run("a + b * b", z, None, 1j), [1j + (z * z).sum()])


def test_a_lambda_and_an_identity_may_use_symbols():
    sdfg = one_node(Reduce("r", "lambda a, b: a + w * b", None, n), {"_in": "A"}, {"_out": "X"}, A=(n,), X=(1,))
    sdfg.add_symbol("w", dace.float64)
    x = np.zeros(1)
    lg.compile(sdfg)(A=np.ones(3), X=x, w=0.5)
    assert x[0] == 4.5


def test_accumulating_into_the_output():
    assert_close(run("a + b", dense(4, 3), [0], accumulate=True), 10 + dense(4, 3).sum(0))


@pytest.mark.parametrize("axes", [[0], [1], None])
@pytest.mark.parametrize("shape", [(2**21, 2), (2, 2**21), (2**11, 2**11)])
def test_float32_sums_are_as_accurate_as_pairwise(shape, axes):
    a = np.full(shape, 0.1, np.float32)
    terms = a.size if axes is None else shape[axes[0]]
    error = abs(run("a + b", a, axes) / (terms * float(a[0, 0])) - 1).max()
    assert error <= math.log2(terms) * np.finfo(np.float32).eps / 2


def test_a_wider_output_does_not_overflow():
    assert run("a + b", np.full(100, 2**30, np.int32), dtype=np.int64)[0] == 100 * 2**30


@pytest.mark.parametrize(("body", "ufunc"), [("max(a, b)", np.maximum), ("min(a, b)", np.minimum), ("a + b", np.add)])
def test_nan_and_infinity_anywhere(body, ufunc):
    a = np.full((3, 100, 100), -np.inf if ufunc is np.maximum else np.inf)
    a[1:] = dense(100, 100)
    np.fill_diagonal(a[1], np.nan)
    cases = [case(body, ufunc, a, [axis]) for axis in (1, 2)]
    Suite(cases).check(cases)


@pytest.mark.parametrize("body", ["max(a, b)", "a - b"])
def test_an_empty_reduction_needs_an_identity(body):
    with pytest.raises(ValueError, match=r"Reduce 'reduce'.*empty reduction needs an identity"):
        run(body, np.zeros((0, 3)), [0])


def test_axes_count_the_memlets_dimensions():
    a, x = dense(3, 4, 4), np.zeros(4)
    node = Reduce("r", "lambda a, b: a + b", [1])
    lg.compile(one_node(node, {None: "A[2, 0:4, 0:4]"}, {None: "X"}, A=a.shape, X=x.shape))(A=a, X=x)
    assert_close(x, a[2].sum(0))
