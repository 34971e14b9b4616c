"""The verifier finds each kind of malformed graph."""

import numpy as np
import pytest

import lingraph as lg
from lingraph.core.layout import Layout
from lingraph.core.structure import Cond, Scan, Update, View, While
from lingraph.core.values import ArrayType, Function, Step, Value, apply
from lingraph.core.verifier import verify
from lingraph.library_nodes import Inv
from lingraph.transforms import pipeline


def value(*shape, dtype=float):
    return Value(ArrayType(shape, np.dtype(dtype)))


a, v, p, n = value(3, 3), value(3), value(dtype=bool), value(3, dtype=int)
SAME = Function((v,), (v,))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (Inv("inv")(value(3, 3)), "inv reads a value that is neither a parameter nor an earlier result"),
        ((value(3),), "a result is neither"),
        (Step(Inv("inv"), (a,)).outputs, "inv could still be changed"),
        (apply(View(Layout.dense((3,), 1)), v), r"elements 1 to 3 of f64\[3\]"),
        (apply(Update(Layout.dense((3,))), a, n), r"i64\[3\] doesn't fit"),
        (apply(Update(Layout.dense((2,))), a, v), r"f64\[3\] doesn't fit"),
        (apply(Scan(SAME, 4, 0, 1), a), "4 trips"),
        (apply(Scan(SAME, 3, 1, 0), a), r"takes \(f64\[3\]\) in the place of \(f64\[3,3\]\)"),
        (apply(While(SAME, SAME), v), r"gives \(f64\[3\]\) in the place of \(bool\[\]\)"),
        (apply(Cond(SAME, Function((v,), (v, v))), p, v), "in cond: the function gives"),
        (apply(Cond(SAME, Function((value(3),), (v,))), p, v), "in cond: a result is neither"),
    ],
)
def test_a_fault(results, message):
    with pytest.raises(lg.GraphError, match=message):
        verify(Function((a, v, p, n), results))


def test_the_pipeline_names_the_pass_that_broke_a_graph(monkeypatch):
    monkeypatch.setattr(pipeline, "dce", lambda function: Function(function.parameters, ()))
    with pytest.raises(lg.GraphError, match=r"after the pass dce: the function gives \(\)"):
        lg.jit(np.exp).to_sdfg(1.0)
