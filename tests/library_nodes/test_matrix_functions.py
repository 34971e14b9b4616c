"""SciPy's matrix functions and equations: against SciPy, on the known hard cases, and their derivatives."""

import mpmath
import numpy as np
import pytest
import scipy.linalg as sla
from differences import check_gradients, rewritten
from helpers import assert_close, dense, one_node, thorough

import lingraph as lg
from lingraph.frontend.trees import flatten
from lingraph.library_nodes import Eig, Expm, Riccati, Schur

la = np.linalg


def mild(*shape, dtype="float64"):
    """Eigenvalues within the unit circle, most of them complex."""
    return dense(*shape, shape[-1], dtype=dtype) / (3 * max(shape[-1], 1) ** 0.5)


def eye(a):
    return np.eye(a.shape[-1], dtype=a.dtype)


def regulator(solve, a, **options):
    b = a[..., :2] + 0.5
    return solve(a - eye(a) / 2, b, eye(a) + a @ a.conj().mT, eye(b) + b.conj().mT @ b, **options)


FUNCTIONS = [
    lambda a: [sla.expm(scale * a) for scale in (0.1, 2, 20)],
    lambda a: (sla.sqrtm(a + 2 * eye(a)), sla.logm(a + 2 * eye(a))),
    lambda a: (sla.polar(a + eye(a)), sla.polar((a + eye(a))[..., :2], "left"), sla.polar((a + eye(a))[..., :2, :])),
    lambda a: sla.solve_sylvester(a + 2 * eye(a), a[..., :2, :2], a[..., :2]),
    lambda a: (sla.solve_continuous_lyapunov(a - eye(a), a), sla.solve_discrete_lyapunov(a, a.mT)),
    lambda a: regulator(sla.solve_discrete_are, a),
    lambda a: regulator(sla.solve_continuous_are, a, e=eye(a) + a / 4, s=a[..., :2] / 4),
    lambda a: (np.sort(la.eigvals(a).real), *(x + 0j for x in sla.eig(a))),
    lambda a: (sla.schur(a), sla.schur(a, sort="lhp")[:2]),
]


@pytest.fixture(scope="module")
def everything():
    return lg.jit(lambda a: [f(a) for f in FUNCTIONS], dynamic_axes={0: {-3: "b", -2: "n", -1: "n"}})


@pytest.mark.parametrize("dtype", ["float64", *map(thorough, ("complex128", "float32", "complex64"))])
def test_values_and_dtypes(everything, dtype):
    for shape in (9, 5), (1, 30), (2, 3):
        a = mild(*shape, dtype=dtype)
        for number, (f, results) in enumerate(zip(FUNCTIONS, everything(a), strict=True)):
            for got, *expected in zip(flatten(results)[0], *(flatten(f(x))[0] for x in a), strict=True):
                # In single precision, SciPy's logm leaves rounding errors as imaginary parts.
                is_real_logarithm = number == 1 and dtype == "float32"
                assert got.dtype == (expected[0].real if is_real_logarithm else expected[0]).dtype, number
                error = la.norm(got - expected) / la.norm(expected)
                assert error < 2000 * np.finfo(dtype).eps, (number, shape)


def smooth_part(a):
    """What doesn't depend on the phases of a complex Schur basis."""
    t, z = sla.schur(a, sort="rhp")[:2]
    return (abs(t) ** 2, z @ (np.triu(t, 1) * np.arange(len(a))) @ z.conj().T) if a.dtype.kind == "c" else (t, z)


@pytest.mark.parametrize(("dtype", "order"), [("float64", 1), thorough("complex128", 1), thorough("float64", 2)])
def test_derivatives(dtype, order):
    functions = [*FUNCTIONS[:-1], smooth_part, lambda a: sla.orthogonal_procrustes(a, a @ a + eye(a))]
    check_gradients(functions, mild(5, dtype=dtype), order=order, jit=rewritten)


def test_compiled_derivatives_of_a_batch():
    def loss(a):
        t, z = sla.schur(a)
        return (t * t.T + z * np.arange(6)).sum() + sla.expm(a)[0, 1] + sla.solve_discrete_lyapunov(a, a).sum()

    a = mild(3, 6)
    assert_close(lg.jit(lg.vmap(lg.grad(loss)))(a), [rewritten(lg.grad(loss))(x) for x in a])


def test_the_polar_factor_is_smooth_where_singular_vectors_are_not():
    weights = dense(3, 3)
    slope = lg.grad(lambda a: (weights * sla.polar(a)[0]).sum())
    assert_close(rewritten(slope)(np.eye(3)), (weights - weights.T) / 2)
    assert_close(rewritten(slope)(np.diag([1.0, 1, 0])), (weights - weights.T) / [[2, 2, 1], [2, 2, 1], [1, 1, 2]])
    check_gradients([lambda a: sla.polar(a)[0]], np.eye(3), order=2, jit=rewritten)


def exact(function, a):
    with mpmath.workdps(200):
        return np.array(function(mpmath.matrix(a.tolist())).tolist(), complex).real


def scaled(a, decades):
    scales = np.logspace(0, decades, len(a))
    return a * scales[:, None] / scales


JORDAN = np.eye(4, k=1)
ROTATION = la.qr(dense(4, 4))[0]
EXPONENTS = {
    "defective": ROTATION @ (JORDAN - np.eye(4)) @ ROTATION.T,
    "nilpotent": 1e6 * JORDAN,
    "a hump": sla.block_diag([[-49.0, 24], [-64, 31]], [[1, 1e8], [0, -1]]),
    "badly scaled": scaled(dense(4, 4), 9),
    "a large norm": 30 * (dense(4, 4) - dense(4, 4).T),
    "stiff decay": np.diag([-1e9, -1e-3, -30, -1e4]) + np.diag([1e9, 1e-3, 30], -1),
    "tiny": 1e-200 * dense(4, 4),
}


def test_the_exponential_of_hard_cases_alone_and_in_lanes():
    expm = lg.jit(sla.expm, dynamic_axes={0: {0: "b"}})
    stack = np.stack([*EXPONENTS.values()] * 2)
    for name, a, in_lanes in zip(EXPONENTS, stack, expm(stack), strict=False):
        expected = exact(mpmath.expm, a)
        assert la.norm(in_lanes - expected) < 1e-12 * la.norm(expected), name
        np.testing.assert_array_equal(expm(a[None])[0], in_lanes, name)
    stack[1, 0, 0], stack[2, 1, 0] = np.nan, np.inf
    assert np.isnan(expm(stack)).any((1, 2)).tolist() == [False, True, True, *[False] * 11]


def test_roots_and_logarithms_of_hard_cases():
    sqrtm, logm, ones = lg.jit(sla.sqrtm), lg.jit(sla.logm), np.ones((4, 4))
    for a in EXPONENTS["defective"] + 3 * np.eye(4), 1e6 * JORDAN + np.eye(4), np.eye(4) + 1e-9 * JORDAN:
        for got, function in (sqrtm(a), mpmath.sqrtm), (logm(a), mpmath.logm):
            expected = exact(function, a)
            assert la.norm(got - expected) < 1e-13 * la.norm(expected)
    angle = np.pi - 1e-7
    logarithm = sla.block_diag([[0, angle], [-angle, 0]], [[-20, 5e-8], [0, 20]])
    assert_close(logm(exact(mpmath.expm, logarithm)), logarithm)
    for a in ones, np.diag([0.0, 4, 0, 1]), np.outer(dense(4), dense(4)):
        assert_close(sqrtm(a) @ sqrtm(a), a)
    for function, a, message in [
        (sqrtm, JORDAN, "no square root"),
        (sqrtm, -np.eye(4), r"isn't real. Convert it with .astype\(complex\)"),
        (sqrtm, np.diag([1.0, 1, 1, -1e-3]) + 1e12 * JORDAN, "isn't real"),
        (logm, np.diag([1.0, 1, 1, -1]), "isn't real"),
        (logm, JORDAN, "no logarithm"),
    ]:
        with pytest.raises(la.LinAlgError, match=message):
            function(a)


def test_lyapunov_near_the_unit_circle():
    solve, a = lg.jit(sla.solve_discrete_lyapunov), sla.block_diag(-1 + 1e-9, (1 - 1e-7) * ROTATION[:], 0.5 + JORDAN)
    x = solve(a, np.eye(9))
    assert la.norm(a @ x @ a.T - x + np.eye(9)) < 1e-15 * la.norm(x)
    np.testing.assert_allclose(x.diagonal()[:5], 1 / (1 - np.array([1 - 1e-9, *[1 - 1e-7] * 4]) ** 2), rtol=1e-7)
    with pytest.raises(la.LinAlgError, match="has no solution"):
        solve(np.eye(9), np.eye(9))


def test_lyapunov_with_states_in_very_different_units_or_with_tiny_coefficients():
    solve, a, units = lg.jit(sla.solve_discrete_lyapunov), mild(9), np.logspace(0, 14, 9)
    both = np.outer(units, units)
    assert_close(solve(scaled(a, 14), np.diag(units**2)) / both, sla.solve_discrete_lyapunov(a, np.eye(9)))
    assert_close(solve(np.eye(9, k=-1) + 1e-30 * np.eye(9, k=8), np.eye(9)), np.diag(np.arange(1.0, 10)))


def test_eigenvalues_of_any_magnitude_and_their_derivative_at_a_defective_matrix():
    def squares(a):
        return (la.eigvals(a) ** 2).sum().real

    both, a = lg.jit(lambda a: (la.eigvals(a), lg.grad(squares)(a))), np.array([[2.0, 1], [1, 3]])
    for scale in 1e-150, 1e150:
        assert_close(both(a * scale)[0] / scale, la.eigvals(a) + 0j)
    assert_close(both(np.eye(2))[1], 2 * np.eye(2))
    for defective in [[0.0, 1], [-1, -2]], [[3.0, 1], [0, 3]]:
        with pytest.raises(la.LinAlgError, match="no derivative at a defective matrix"):
            both(np.array(defective))


def test_the_root_of_a_semidefinite_matrix_gives_the_nuclear_norm_and_its_gradient():
    slope = lg.jit(lg.grad(lambda x: np.trace(sla.sqrtm(x @ x.T))))
    for x in dense(6, 4, 2):
        np.testing.assert_allclose(slope(x), sla.polar(x)[0], atol=1e-6)


def test_riccati_on_hard_cases():
    discrete, continuous = map(lg.jit, (sla.solve_discrete_are, sla.solve_continuous_are))
    one, push, q = np.ones((1, 1)), np.array([[0.0], [1]]), np.eye(2)
    cases = [
        (np.eye(2, k=1), push, q, 0 * one),  # A and R are singular
        (np.array([[2, 1], [0, 3.0]]), push, 0 * q, one),  # the cost doesn't see the unstable modes
        (np.array([[1, 1e-4], [0, 1]]), 1e-4 * push, q, one),  # the closed loop is near the unit circle
        (scaled(dense(2, 2), 8), 1e8 * push, np.diag([1, 1e-16]), 1e6 * one),
    ]
    for case in cases:
        np.testing.assert_allclose(discrete(*case), sla.solve_discrete_are(*case), rtol=1e-7, atol=1e-14)
    for case in cases[1::2]:
        np.testing.assert_allclose(continuous(*case), sla.solve_continuous_are(*case), rtol=1e-7)
    turn = la.qr(dense(2, 2))[0]
    for solve in discrete, continuous:
        for basis in q, turn:
            with pytest.raises(la.LinAlgError, match="no stabilising solution"):
                solve(basis @ np.diag([2, 0.5]) @ basis.T, basis @ push, q, one)
        with pytest.raises(ValueError, match="q should be symmetric"):
            solve(q, push, np.tri(2), one)
    with pytest.raises(la.LinAlgError, match="no stabilising solution"):
        continuous(0 * q - np.eye(2, k=1).T, push[::-1], -q, one)
    with pytest.raises(ValueError, match="r is numerically singular"):
        continuous(*cases[0])


def test_one_bad_entry_of_a_batch_may_become_nan():
    a = np.array([4.0, -1, 9]).reshape(3, 1, 1)
    assert_close(lg.jit(sla.sqrtm, on_failure="nan")(a).ravel(), [2, np.nan, 3])


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda a: sla.expm(a[:2]), la.LinAlgError, "must be square"),
        (lambda a: sla.solve_sylvester(a, a, a[:2]), ValueError, "takes matrices of m×m, n×n, m×n"),
        (lambda a: sla.solve_discrete_are(a, a[:2], a, a), ValueError, "takes matrices of n×n, n×m, n×n, m×m"),
        (lambda a: sla.schur(a, sort=abs), lg.TracingError, "with a function as sort"),
        (lambda a: sla.schur(a, sort="left"), ValueError, "'sort' parameter"),
        (lambda a: sla.eig(a, a), lg.TracingError, "can't be traced with b"),
    ],
)
def test_what_is_refused(f, error, message):
    with pytest.raises(error, match=message):
        lg.jit(f).lower(mild(3))


def test_the_nodes_in_a_saved_graph(tmp_path):
    def run(node, inputs, **outputs):
        arrays = inputs | {name: np.zeros((3, 3)[:rank], dtype) for name, (rank, dtype) in outputs.items()}
        shapes = {name: (x.shape, x.dtype.name) for name, x in arrays.items()}
        reads, writes = ({f"_{name}": name for name in names} for names in (inputs, outputs))
        one_node(node, reads, writes, **shapes).save(path := tmp_path / "node.sdfg")
        lg.compile(lg.load(path))(**arrays)
        return [arrays[name] for name in outputs]

    a, one, matrix = mild(3), np.eye(3), (2, float)
    assert_close(*run(Expm("e"), {"a": a}, out=matrix), sla.expm(a))
    assert_close(*run(Eig("e"), {"a": a}, w=(1, complex)), sla.eigvals(a))
    assert_close(run(Schur("s", "rhp"), {"a": a}, t=matrix, z=matrix), sla.schur(a, sort="rhp")[:2])
    costs = {"a": a, "b": one, "q": one, "r": one, "s": 0 * one}
    assert_close(*run(Riccati("r", discrete=True), costs, x=matrix), sla.solve_discrete_are(a, one, one, one))
