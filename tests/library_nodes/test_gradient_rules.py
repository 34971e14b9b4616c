"""Every derivative rule in both modes, against finite differences and at the edges."""

import importlib
import inspect
import pkgutil

import numpy as np
import pytest
from differences import assert_gradients, check_gradients, rewritten
from helpers import assert_close, dense, dominant, regular, spd, thorough

import lingraph as lg
from lingraph import library_nodes
from lingraph.core import structure
from lingraph.core.custom import Custom
from lingraph.core.operation import Operation
from lingraph.library_nodes.base import Composite, Derived
from lingraph.library_nodes.elementwise import MapReduce
from lingraph.library_nodes.nonzero import Nonzero
from lingraph.library_nodes.scalar.table import SCALARS
from lingraph.library_nodes.structured import Geam
from lingraph.library_nodes.unrolled import Unrolled
from lingraph.transforms.graph.autodiff.differentiate import RULES

la, sla = np.linalg, lg.linalg
DOUBLES = ["float64", "complex128"]


def test_every_operation_has_a_rule_or_is_made_of_those_that_have():
    """Forward mode transposes these rules, or refuses as they do."""
    modules = [f"{library_nodes.__name__}.{module.name}" for module in pkgutil.iter_modules(library_nodes.__path__)]
    classes = {cls for name in modules for _, cls in inspect.getmembers(importlib.import_module(name), inspect.isclass)}
    nodes = {cls for cls in classes if issubclass(cls, Operation) and "implementations" in vars(cls)}
    nodes |= {cls for cls in Derived.__subclasses__() if cls.__module__ in modules}
    unfolding = {cls for cls in nodes if issubclass(cls, Composite)} | {
        library_nodes.Transpose,
        MapReduce,
        Geam,
        Unrolled,
    }
    assert len(nodes) > 20
    assert {cls for cls in nodes if cls.backward is Operation.backward} == unfolding | {Nonzero}  # it takes no number
    assert {
        x
        for x in vars(structure).values()
        if inspect.isclass(x) and issubclass(x, structure.StructuralOp) and not inspect.isabstract(x)
    } | {Custom} == {*RULES, structure.Blank}


def test_every_function_has_a_derivative_or_needs_none():
    without = [scalar for scalar in SCALARS.values() if not scalar.derivative]
    assert not any(types[-1] in "fdFD" for x in without if x.ufunc for types in x.ufunc.types)
    refused = {"trigamma"}
    assert {x.name for x in without if not x.ufunc} == {
        "literal",
        "iota",
        "take",
        "element",
        "index",
        "exponent",
        "exact",
    } | refused


@pytest.mark.parametrize("dtype", DOUBLES)
def test_every_ufunc(dtype):
    letter = np.dtype(dtype).char
    ufuncs = [scalar.ufunc for _, scalar in sorted(SCALARS.items()) if scalar.ufunc]
    ufuncs = [f for f in ufuncs if any(t.startswith(letter * f.nin + "->") and t[-1] in "dD" for t in f.types)]
    a, b = 0.5 + dense(2, 5, dtype=dtype) / 8, 0.4 + dense(5, dtype=dtype) / 8
    assert len(ufuncs) > 35
    functions = [lambda a, b, f=f: f(a + (f is np.arccosh), *[b][: f.nin - 1]) for f in ufuncs]
    functions += [lambda a, b: (a.real * b, a.imag * b, a**3, 2.0**b, np.where(a.real > 0.5, a, b), abs(-a))]
    check_gradients(functions, a, b, jit=rewritten)


def test_real_and_complex_mixed():
    functions = [
        lambda x, z: x * z,
        lambda x, z: np.exp(1j * x) @ z,
        lambda x, z: la.solve(x, z),
        lambda x, z: np.copysign(-x, z.real) + np.clip(x, -0.5, z.imag),
    ]
    check_gradients(functions, regular(3), dense(3, dtype="complex128"))


REDUCTIONS = [
    lambda a: (a.sum(), a.sum((0, 2)), a.mean(1, keepdims=True), np.trace(a, 1)),
    lambda a: (a.prod(), a.prod((0, 2)), a.prod(1)),
    lambda a: (a.real.max(), a.real.max((0, 2)), a.real.min(1)),
    lambda a: (a.var(0), a.std((1, 2), ddof=1), la.norm(a), la.norm(a, 3, 1), la.norm(a, 1, (0, 1))),
    lambda a: (lg.logsumexp(a.real, 1), a.cumsum(1), a.cumsum()),
]


@pytest.mark.parametrize(("dtype", "order"), [thorough("float64", 2), thorough("complex128", 1), ("float64", 1)])
def test_reductions(dtype, order):
    check_gradients(REDUCTIONS, dense(2, 3, 4, dtype=dtype), order=order, jit=rewritten if order == 2 else lg.jit)


def written(a, v):
    b = a * 2
    b[1:, ::2] = v[:2]
    b[0] *= b[2]
    b[np.array([1, 1, 0]), np.array([3, 3, 1])] = v[:3] ** 2
    b.T[1] += np.sin(b[:, 3])
    b[b > 1.5] = 0.3
    return b


@pytest.mark.parametrize("order", [1, 2])
def test_views_and_writes(order):
    functions = [
        written,
        lambda a, v: (a[::-1, 1::2] ** 2, a.T.reshape(2, 6) ** 3, np.flip(a) * v, a[1, 2] * a[1]),
        lambda a, v: (a[np.array([0, 2, 0])] ** 3, a[np.argmax(v) % 3] * v, np.diag(v, 1) ** 2, np.tril(a) * a),
        lambda a, v: (np.concatenate([a, v[None], a[:1]]) ** 2, np.broadcast_to(v, (2, 3, 4)) * a, np.kron(v, a)),
    ]
    check_gradients(functions, dense(3, 4), dense(4), order=order, jit=rewritten if order == 2 else lg.jit)


def unit(a):
    """A number of modulus 1 and one that is real and positive."""
    sign, logarithm = la.slogdet(a)
    return sign, logarithm**2


def each(function, *arrays):
    """SciPy's solvers take no batches everywhere."""
    if hasattr(arrays[0], "cell") or arrays[0].ndim == 2:
        return function(*arrays)
    return np.stack([function(a, *arrays[1:]) for a in arrays[0]])


GENERAL = [
    lambda a, b: (a @ b, b.T @ a.mT.conj(), a @ b[:, 0], np.einsum("...ij,jk,lk->...il", a, b, b)),
    lambda a, b: (la.solve(a, b), la.solve(a, b[:, 0]), la.solve(b @ b.T + 9 * np.eye(len(b)), a)),
    lambda a, b: (la.inv(a), la.matrix_power(a, -2) @ b),
    lambda a, b: (unit(a), la.det(a)),
    lambda a, b: each(lambda a: sla.lu_factor(a)[0], a),
    lambda a, b: [each(lambda a, b, t=t: sla.lu_solve(sla.lu_factor(a), b, t), a, b) for t in range(3)],
    lambda a, b: each(lambda a, b: sla.lu_solve(((f := sla.lu_factor(a))[0] * 1.5, f[1]), b, 2), a, b),
]


@pytest.mark.parametrize(
    ("shape", "dtype", "order"),
    [
        ((40,), "float64", 1),
        thorough((3, 2), "complex128", 1),
        thorough((40,), "complex128", 1),
        thorough((18,), "complex128", 2),
    ],
)
def test_general_matrices(shape, dtype, order):
    a = regular(*shape, dtype=dtype) / 2
    check_gradients(GENERAL, a, dense(shape[-1], 2, dtype=dtype) / 4, order=order)


def test_rectangular_lu():
    check_gradients([lambda a: sla.lu_factor(a)[0], lambda a: sla.lu_factor(a.T)[0]], dense(20, 17, dtype="complex128"))


def test_triangular_solves():
    options = [(t, lower, unit) for t in range(3) for lower in (False, True) for unit in (False, True)]
    functions = [lambda a, b, o=o: sla.solve_triangular(a, b, *o) for o in options]
    check_gradients(functions, dominant(20, dtype="complex128"), dense(20, 2, dtype="complex128"))


DEFINITE = [
    lambda s, b: (la.cholesky(s), la.cholesky(s, upper=True)),
    lambda s, b: [each(lambda s, b, o=o: sla.cho_solve(sla.cho_factor(s, o), b), s, b) for o in (False, True)],
    lambda s, b: each(lambda s, b: sla.cho_solve((2 * la.cholesky(s, upper=True), False), b), s, b),
    lambda s, b: each(lambda s, b: sla.cho_solve((la.cholesky(s) * 2, True), b), s, b),
]


@pytest.mark.parametrize(
    ("shape", "dtype", "order"), [((3, 2), "float64", 1), ((40,), "complex128", 1), thorough((18,), "complex128", 2)]
)
def test_definite_matrices(shape, dtype, order):
    check_gradients(DEFINITE, spd(*shape, dtype=dtype), dense(shape[-1], 2, dtype=dtype), symmetric=[0], order=order)


def test_the_zeros_of_a_factor_have_no_gradient():
    def loss(s):
        return np.sqrt(abs(la.cholesky(s, upper=True))).sum()

    assert_gradients(loss, [spd(4)], [rewritten(lg.grad(loss))(spd(4))], symmetric=[0])


def test_single_precision():
    def f(a, z):
        return abs(la.solve(a, z)).sum() + la.slogdet(a.astype(float))[1]

    a, z = regular(20), dense(20, dtype="complex128")
    singles = lg.grad(f, (0, 1))(a.astype("float32"), z.astype("complex64"))
    assert [g.dtype for g in singles] == ["float32", "complex64"]
    for single, double in zip(singles, lg.grad(f, (0, 1))(a, z), strict=True):
        assert_close(single, double)


def cofactors(a):
    n = len(a)
    minors = [[la.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j) for j in range(n)] for i in range(n)]
    return np.array(minors)


@pytest.mark.parametrize("n", [3, 20, 40])
def test_the_determinant_has_its_cofactors_at_singular_matrices(n):
    repeated, flat = regular(n) / 2, regular(n) / 2
    repeated[-1], flat[:, :2] = repeated[0], 0
    stack = np.stack([repeated, flat, np.eye(n, k=1), np.zeros((n, n)), regular(n) / 2])
    assert_close(lg.grad(lambda a: la.det(a).sum())(stack), [cofactors(a) for a in stack])


EDGES = [
    (lambda x: x.prod(), [5, 0, 2], [0, 10, 0]),
    (lambda x: x.prod(), [1e-200, 1e-200, 1e200], [1, 1, 0]),
    (lambda x: lg.grad(np.prod)(x)[0], [0, 0, 2], [0, 2, 0]),
    (lambda x: x.max(), [7, 1, 7], [0.5, 0, 0.5]),
    (lambda x: x.min(), [-np.inf, 1, -np.inf], [0.5, 0, 0.5]),
    (lambda x: x.max(), [1, np.nan, 2], [np.nan] * 3),
    (lambda x: np.maximum(x, 1).sum(), [1, np.nan, 2], [0.5, np.nan, 1]),
    (lambda x: np.fmin(x, 1).sum(), [1, np.nan, 0], [0.5, 0, 1]),
    (lambda x: abs(x).sum(), [-2, 0, 3], [-1, 0, 1]),
    (lambda x: la.norm(x) + x.std() + la.norm(x, 3) + np.hypot(x[0], x[1]), [0, 0, 0], [0, 0, 0]),
    (lambda x: np.sqrt(x).sum(), [0, 4, -1], [np.inf, 0.25, np.nan]),
    (lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), 0).sum(), [0, 1, -1], [0, 1, 0]),
    (lambda x: np.maximum(np.log(x), 0).sum(), [0, 2, 4], [0, 0.5, 0.25]),
    (lambda x: (x ** np.arange(3.0)).sum() + (0.0 ** (x + 1)).sum(), [0, 0, 0], [0, 1, 0]),
    (lambda x: np.logaddexp(x[0], x[1]) + np.logaddexp(x[2], 0), [1e17, 1e17, np.inf], [0.5, 0.5, 1]),
    (lambda x: lg.grad(lambda x: la.norm(x) ** 2 + (abs(x) ** 2).sum())(x)[0], [0, 0, 0], [4, 0, 0]),
    (lg.logsumexp, [1000, -np.inf, 1000], [0.5, 0, 0.5]),
    (lambda x: (x * lg.stop_gradient(x) + np.floor(x)).sum(), [1.5, 2, 3], [1.5, 2, 3]),
    (lambda x: x[:0].sum() + x[:0].prod() + la.det(x[:0].reshape(0, 0)), [1, 2, 3], [0, 0, 0]),
]


def test_edges():
    points = [np.array(point, float) for _, point, _ in EDGES]
    gradients = lg.jit(lambda points: [lg.grad(f)(x) for (f, _, _), x in zip(EDGES, points, strict=True)])(points)
    for number, (gradient, (_, _, expected)) in enumerate(zip(gradients, EDGES, strict=True)):
        assert_close(gradient, np.array(expected, float), f"case {number}")
