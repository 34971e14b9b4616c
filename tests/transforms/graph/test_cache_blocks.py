"""Several passes over the rows of a large array run block by block, with the same result."""

import dace
import numpy as np
import pytest
from helpers import assert_close, dense
from tracing import check

import lingraph as lg


def maps(f, *args):
    return sum(isinstance(node, dace.nodes.MapEntry) for node, _ in lg.jit(f).to_sdfg(*args).all_nodes_recursive())


def softmax(a):
    e = np.exp(a - a.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def in_stages(a, v):
    """A sum down the columns has to wait for every block, and `a.mean(1)` is also broadcast as a row."""
    p = softmax(a * v)
    standard = (p - p.sum(0) + a.mean(1) - a.mean(1, keepdims=True)) / a.std(1, keepdims=True)
    return standard[:, ::2], softmax(standard + np.eye(len(a))), np.argmax(standard + a.T, 1), (standard**2).sum()


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (in_stages, [(601, 601), (601,)]),
        (lambda a, w: (softmax(a * w), a.min((1, 2)), softmax(a[:, 1:])), [(4000, 10, 8), (4000, 1, 8)]),
        (lambda a: lg.scan(lambda total, x: (total + softmax(x + total), None), a[0], a)[0], [(2, 3000, 100)]),
    ],
)
def test_blocks_keep_the_result(f, shapes):
    args = [dense(*shape) for shape in shapes]
    assert maps(f, *args)
    check(f, *args)


def test_one_pass_or_a_small_array_needs_no_blocks():
    assert maps(softmax, dense(2000, 200)) == 1
    assert maps(softmax, dense(200, 200)) == maps(lambda a: np.sqrt((a * a).sum(1)), dense(2000, 200)) == 0


def test_a_gradient_in_blocks_and_the_gradient_of_a_graph_with_blocks():
    a, seed, gradient = dense(2000, 200), dense(2000, 200, seed=1), np.empty((2000, 200))
    assert_close(lg.grad(lambda a: lg.logsumexp(a, 1).sum())(a), p := softmax(a))
    backward = lg.backward(lg.jit(softmax).to_sdfg(a), "__return_0", "a")
    lg.compile(backward)(a, grad___return_0=seed, grad_a=gradient)
    assert_close(gradient, p * (seed - (p * seed).sum(1, keepdims=True)))
