"""What an operation gets from the interface's defaults, without any pass knowing of it."""

import numpy as np
import pytest
from helpers import assert_close, dense

import lingraph as lg
from lingraph.core.operation import Operation
from lingraph.core.values import ArrayType, Value
from lingraph.frontend.tracer import call, value_of
from lingraph.library_nodes import Getrf, Solve
from lingraph.library_nodes.base import Derived
from lingraph.library_nodes.common import cpp
from lingraph.library_nodes.cpu.backend import kernel_call
from lingraph.library_nodes.expansion import library_node
from lingraph.library_nodes.terms.term import Term


@library_node
class Reverse(Operation):
    """A vector, backwards. It says nothing of batches, derivatives, costs, blocks or the GPU."""

    inputs, outputs = ("_in",), ("_out",)

    def infer(self, x):
        return (x,)


@kernel_call.register
def _reverse(node: Reverse, windows):
    (size,), (step,), (target,) = windows["_in"].shape, windows["_in"].strides, windows["_out"].strides
    source, result = cpp.pointer("_in"), cpp.pointer("_out")
    return f"for (int i = 0; i < {size}; ++i) {result}[i * {target}] = {source}[({size} - 1 - i) * {step}];"


def reverse(x):
    return call(Reverse("reverse"), value_of(x))[0]


@pytest.mark.gpu
def test_a_plain_operation_runs_under_vmap():
    x = dense(4, 5)
    assert_close(lg.jit(lambda x: lg.vmap(lambda row: reverse(row * 2) + 1)(x))(x), 2 * x[:, ::-1] + 1)


def test_it_is_explained_and_planned_for_a_cluster_but_has_no_derivative():
    x = dense(5)
    assert lg.jit(reverse).explain(x).flops == 5
    assert "reverse" in str(lg.tools.plan(reverse, x, procs=2, flops=1e9, bandwidth=1e9))
    with pytest.raises(lg.GradientError, match=r"reverse at test_operation\.py, line \d+ has no derivative"):
        lg.grad(lambda x: reverse(x)[0])(x)


def test_a_derived_node_may_use_the_first_releases_name():
    class Doubled(Derived):
        inputs, outputs = ("_a",), ("_out",)

        def cores(self, *inputs):
            return "mn", "mn"

        def lowered(self, a):
            return ((Term(a) * 2).value,)

    assert "multiply(" in lg.jit(lambda a: call(Doubled("doubled"), value_of(a))[0]).lower(np.eye(2)).after("cse")


def test_a_step_holds_a_frozen_copy():
    node, a = Getrf("getrf"), Value(ArrayType((3, 3), np.dtype(float)))
    held = node(a)[0].operation
    node.check = False
    assert held.check
    with pytest.raises(AttributeError, match="can't be changed"):
        held.check = False
    assert not held.replace(check=False).check


@pytest.mark.parametrize(
    ("settings", "solver"),
    [
        ({}, "potrs"),
        ({"implementation": "auto"}, "potrs"),
        ({"implementation": "pure"}, "getrs"),
        ({"keep": True}, "getrs"),
    ],
)
def test_which_nodes_the_algebra_leaves_alone(settings, solver):
    def f(S, B):
        return call(Solve("solve").replace(**settings), value_of(lg.assume(S, "spd")), value_of(B))[0]

    assert f"{solver}(" in lg.jit(f).lower(np.eye(50), np.eye(50)).after("algebra")
