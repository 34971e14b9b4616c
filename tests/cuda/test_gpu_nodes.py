"""What only the GPU's expansions have: guards around the libraries, the limits of grids, and work cut into stages."""

import numpy as np
import pytest
from cases import Case, Suite
from differences import check_gradients
from helpers import assert_close, b, dense, k, n, regular, spd
from tracing import check_each

import lingraph as lg
from lingraph import library_nodes as nodes

la = np.linalg
SYMBOLS = {2: b, 3: n, 4: k}


def test_a_batch_beyond_the_limits_of_a_grid():
    def cases(count, size, columns):
        a, s, x = regular(count, size), spd(count, size), dense(count, size, columns)
        return [
            Case(nodes.Solve("solve"), {"_ain": a, "_bin": x}, {"_bout": la.solve(a, x)}),
            Case(nodes.Cholesky("cholesky"), {"_a": s}, {"_b": la.cholesky(s)}),
            Case(nodes.Trsm("trsm"), {"_a": s, "_rhs_in": x}, {"_rhs_out": la.solve(np.tril(s), x)}),
            Case(nodes.MatMul("product"), {"_a": a, "_b": x}, {"_c": a @ x}),
            Case(nodes.Transpose("turn", axes=(1, 0, 2)), {"_inp": x}, {"_out": x.swapaxes(0, 1)}),
        ]

    Suite(cases(2, 3, 4), symbols=SYMBOLS).check(cases(70_000, 2, 1))


def test_sums_and_scatters_that_take_several_kernels():
    def scattered(x, z, i):
        y = x.copy()
        y[i] = x[: len(i)] * 2
        return y

    x, z = dense(70_001), dense(3, 3000, 2, dtype="complex64")
    i = np.random.default_rng(0).integers(-900, 900, 5000)
    functions = [
        scattered,
        lambda x, z, i: (np.cumsum(x), np.cumsum(z, 1), np.cumsum(z, 0), np.cumsum(i[::-1])),
        lambda x, z, i: (abs(x).max(), (z * z).sum(1), (x > 9).any(), z.sum((0, 2)), i.min(), np.argmax(x)),
    ]
    check_each(functions, x, z, i)
    check_gradients([lambda x, z: (x[i] ** 2, z.ravel()[i] * z[0, 0, 0])], x[:1000], z.astype(complex))


def test_the_cofactors_of_large_matrices():
    a = regular(3, 40) / 2
    a[1, :, 0] = 0
    a[2, :, :2] = 0
    u, s, vh = la.svd(a)
    others = np.stack([np.delete(s, j, 1).prod(1) for j in range(40)], 1)
    cofactors = (la.det(u) * la.det(vh))[:, None, None] * (u * others[:, None]) @ vh
    assert_close(lg.grad(lambda a: la.det(a).sum())(a), cofactors)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_qr_of_columns_at_the_extremes_and_of_nan(dtype):
    """Scaling a column by a power of two scales that column of R, and changes nothing else."""
    a, info = dense(4, 70, 20, dtype=dtype), np.finfo(dtype)
    scales = np.ldexp(1.0, np.resize([info.maxexp - 8, 0, info.minexp + info.nmant], 20)).astype(info.dtype)
    given = a * scales
    given[1, 30, 5], given[2, 3, 19] = np.nan, np.inf
    (q, r), (packed, tau) = lg.jit(lambda a: (tuple(la.qr(a)), la.qr(a, "raw")))(given)
    fine, upper = [0, 3], ~np.tri(20, k=-1, dtype=bool)
    assert_close(q[fine], la.qr(a[fine]).Q)
    assert_close(r[fine] / scales, la.qr(a[fine]).R)
    assert_close(packed.mT[fine] / np.where(np.tri(70, 20, -1), 1, scales), la.qr(a[fine], "raw")[0].mT)
    assert_close(tau[fine], la.qr(a[fine], "raw")[1])
    assert all(np.isnan(x[1:3]).all() for x in (q, r[:, upper], packed, tau))
    assert not r[:, ~upper].any()


def test_an_iteration_that_does_not_converge(double):
    a = spd(2, 70)
    for f in (la.eigvalsh, la.svdvals):
        strict, lenient = (lg.jit(lambda a, f=f: f(a), on_failure=choice) for choice in ("raise", "nan"))
        with double.setting("unconverged"):
            with pytest.raises(lg.ConvergenceError, match="batch index 0 did not converge"):
                strict(a)
            assert np.isnan(lenient(a)).all()
        assert_close(strict(a), f(a))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_integers_wrap_and_complex_numbers_divide_at_the_extremes():
    i, z = np.array([2**31 - 1, -(2**31), 5], np.int32), np.array([np.inf, 1e-310j, 1e300 + 1e300j, 2 - 1j])
    functions = [lambda i, z: (i + 1 > i, abs(i) < 0, i * 2 // 2 == i, -i), lambda i, z: (1 / z[::2], z[2:] / z[2:])]
    check_each(functions, i, z)
