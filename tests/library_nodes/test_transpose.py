import itertools

import dace
import numpy as np
import pytest
from cases import Case, Suite
from helpers import INEXACT, b, dense, k, n, one_node

import lingraph as lg
from lingraph.library_nodes import Transpose


def cases(shape, dtype):
    a = dense(*shape, dtype=dtype)
    found = [Case(Transpose("t"), {"_inp": a}, {"_out": a.mT})]
    found += [
        Case(Transpose("t", axes=axes), {"_inp": a}, {"_out": a.transpose(axes)})
        for axes in itertools.permutations(range(3))
    ]
    if a.dtype.kind == "c":
        found.append(
            Case(Transpose("t", axes=(-1, 0, 1), conjugate=True), {"_inp": a}, {"_out": a.transpose(2, 0, 1).conj()})
        )
    return found


@pytest.mark.parametrize("layout", ["C", "stepped"])
@pytest.mark.parametrize("dtype", [*INEXACT, "int32", "uint8", "bool"])
def test_every_order_of_axes(dtype, layout):
    suite = Suite(cases((2, 3, 4), dtype), layout=layout, symbols={2: b, 3: n, 4: k})
    for shape in [(0, 2, 3), (1, 1, 1), (1, 8, 8), (3, 70, 131), (20_000, 3, 3), (1, 2, 9000), (2, 401, 300)]:
        suite.check(cases(shape, dtype))


def test_many_axes():
    a, axes = dense(2, 3, 1, 4, 2, 5), (4, 0, 5, 2, 1, 3)
    found = [Case(Transpose("t", axes=axes), {"_inp": a}, {"_out": a.transpose(axes)})]
    Suite(found).check(found)


def test_a_square_slice_is_transposed():
    a, x = dense(4, 3, 4), np.zeros((4, 4))
    lg.compile(one_node(Transpose("t", dace.float64), {"_inp": "A[0:4, 1, 0:4]"}, {"_out": "X"}, A=a.shape, X=x.shape))(
        A=a, X=x
    )
    np.testing.assert_array_equal(x, a[:, 1].T)
