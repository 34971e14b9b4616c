"""Every matrix node gives the reference's answer, in every dtype, layout and range of sizes."""

import numpy as np
import pytest
from cases import Case, Suite, everything, lu_factor, products
from helpers import BACK_ENDS, INEXACT, LIBRARY, b, dense, k, n, thorough

from lingraph.library_nodes import Getrf, Solve, Syrk

# (batch, n, k): empty, single, lanes full and not, then one at a time with each kernel's edges.
SIZES = [
    (0, 3, 2),
    (2, 0, 2),
    (2, 3, 0),
    (1, 1, 1),
    (19, 1, 1),
    (21, 5, 3),
    (17, 19, 2),
    (2, 7, 9),
    (1, 70, 1),
    (3, 67, 37),
]


@pytest.mark.parametrize("implementation", BACK_ENDS)
@pytest.mark.parametrize(
    ("dtype", "layout"),
    [*((x, "C") for x in INEXACT), ("complex128", "F"), thorough("complex64", "stepped"), ("float64", "padded")],
)
def test_symbolic_sizes(implementation, dtype, layout):
    every_option = "complex" in dtype and (dtype, layout) != ("complex64", "C")
    suite = Suite(everything((2,), 3, 4, dtype, every_option), implementation, layout, {2: b, 3: n, 4: k})
    for count, size, columns in [*SIZES, (1, 290, 150)]:
        suite.check(everything((count,), size, columns, dtype, every_option))


@pytest.mark.parametrize(
    ("batch", "size", "columns", "dtype", "layout"),
    [
        ((), 1, 1, "float32", "C"),
        ((), 4, 2, "float64", "stepped"),
        thorough((), 7, 3, "complex64", "F"),
        ((37,), 3, 2, "float32", "C"),
        ((3, 5), 2, 3, "complex128", "padded"),
        ((13,), 11, 2, "float64", "C"),
        ((9,), 2, 1, "float64", "stepped"),
        ((), 0, 2, "float64", "C"),
        ((0,), 40, 0, "float32", "C"),
        ((2, 2), 50, 3, "float64", "F"),
    ],
)
def test_fixed_sizes(batch, size, columns, dtype, layout):
    cases = everything(batch, size, columns, dtype, every_option=False)
    Suite(cases, layout=layout).check(cases)


@pytest.mark.parametrize("dtype", [thorough("int32"), "int64", thorough("uint8")])
def test_integer_products(dtype):
    def wrapped(*sizes):
        cases = list(products(*sizes, dtype, every_option=False))
        for case in cases:
            case.expected["_c"] = np.asarray(case.expected["_c"]).astype(np.int64).astype(dtype)
        return cases

    Suite(wrapped((21,), 3, 2)).check(wrapped((21,), 3, 2))
    suite = Suite(wrapped((2,), 3, 4), LIBRARY, symbols={2: b, 3: n, 4: k})
    for count, size, columns in SIZES:
        suite.check(wrapped((count,), size, columns))


@pytest.mark.parametrize("implementation", BACK_ENDS)
def test_rectangular_lu(implementation):
    cases = []
    for shape in [(5, 2), (11, 2, 5), (11, 40, 3), (90, 35), (35, 90), (3, 100), (100, 3)]:
        lu, pivots = lu_factor(dense(*shape))
        cases.append(Case(Getrf("lu"), {"_xin": dense(*shape)}, {"_xout": lu, "_ipiv": pivots}))
    Suite(cases, implementation).check(cases)


@pytest.mark.parametrize("size", [3, 60])
def test_batches_broadcast_against_each_other(size):
    a, x = dense(4, 1, size, size) + size * np.eye(size), dense(5, size, 2)
    cases = [Case(Solve("solve"), {"_ain": a, "_bin": x}, {"_bout": np.linalg.solve(a, x)})]
    Suite(cases).check(cases)


@pytest.mark.parametrize("implementation", BACK_ENDS)
def test_gram_matrix_is_exactly_hermitian(implementation):
    a, c = dense(150, 40, dtype="complex128"), np.zeros((150, 150), complex)
    suite = Suite([Case(Syrk("gram", conjugate=True), {"_a": a}, {"_c": c})], implementation)
    suite.program(x0_a=a, x0_c=c)
    assert c.any()
    np.testing.assert_array_equal(c, c.conj().T)
