"""`to_torch`, against PyTorch's own gradients."""

import numpy as np
import pytest
from helpers import assert_close, dense, regular

import lingraph as lg

torch = pytest.importorskip("torch", reason="it needs PyTorch, which `make test-torch` installs")


def tensors(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_gradients_match_pytorch(dtype):
    gradients = []
    for solve in (torch.linalg.solve, lg.to_torch(np.linalg.solve)):
        a, b = tensors(regular(5, 3, dtype=dtype), dense(3, 2, dtype=dtype))
        (solve(a.mH, 2 * b).abs() ** 3).sum().backward()
        gradients.append((a.grad, b.grad))
    for got, expected in zip(gradients[1], gradients[0], strict=True):
        assert got.dtype == expected.dtype
        assert_close(got.resolve_conj(), expected.resolve_conj())


def test_second_derivatives_with_static_arguments_and_several_results():
    def parts(a, scale, axis):
        return {"sums": np.tanh(scale * a @ a).sum(axis), "where": a.argmax(), "log": np.linalg.slogdet(a)[1]}

    f, (a,) = lg.to_torch(lg.jit(parts, static_argnums=-1)), tensors(regular(2))
    assert f(a, 0.5, 1)["where"] == regular(2).argmax()
    assert torch.autograd.gradcheck(lambda a: f(a, 0.5, 1)["log"], a)
    assert torch.autograd.gradgradcheck(lambda a: f(a, 0.5, 1)["sums"], a)


def test_failures_and_changed_inputs_raise():
    inverse, (a,) = lg.to_torch(np.linalg.inv), tensors(regular(2))
    with pytest.raises(lg.SingularMatrixError):
        inverse(0 * a)
    result = inverse(changed := a * 1)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_gradient_is_that_of_the_forward_pass():
    f, weights = lg.to_torch(lambda x, weights: (scale * weights * x).sum()), np.ones(2)
    for scale in (2.0, 3.0):
        weights[:], (x,) = 1, tensors(np.ones(2))
        result = f(x, weights)
        weights[:] = 0
        result.backward()
        assert x.grad.tolist() == [scale] * 2
