"""Every matrix node and option beside NumPy's or SciPy's answer, and a graph that runs many at once."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import dace
import numpy as np
import scipy.linalg
from helpers import assert_close, dense, dominant, regular, spd, wire

import lingraph as lg
from lingraph import library_nodes as nodes

la = np.linalg
BOTH = False, True


@dataclass
class Case:
    node: dace.nodes.LibraryNode
    inputs: dict
    expected: dict


def precise(a):
    return a.astype(np.result_type(a, np.float64))


def lu_factor(a):
    lu, pivots = np.empty_like(a), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for index in np.ndindex(a.shape[:-2]):
        if a.size:
            lu[index], pivots[index] = scipy.linalg.lu_factor(precise(a[index]))
    return lu, pivots + 1


def viewed(a, trans, conjugate):
    a = a.mT if trans else a
    return precise(a.conj() if conjugate else a)


def with_nan_outside(a, lower, unit=False):
    kept = np.tri(a.shape[-1], k=-unit, dtype=bool)
    return np.where(kept if lower else kept.T, a, np.nan).astype(a.dtype)


def solvers(batch, n, k, dtype, every_option=True):
    a, s, t = (make(*batch, n, dtype=dtype) for make in (regular, spd, dominant))
    x, v, ok = dense(*batch, n, k, dtype=dtype), dense(n, dtype=dtype), np.zeros(batch, np.int32)
    lu, pivots = lu_factor(a)
    inverse = la.inv(precise(a))

    yield Case(nodes.Inv("inv"), {"_ain": a}, {"_aout": inverse})
    yield Case(nodes.Inv("inv", use_getri=False), {"_ain": a}, {"_aout": inverse})
    yield Case(nodes.Solve("solve"), {"_ain": a, "_bin": x}, {"_bout": inverse @ x})
    yield Case(nodes.Solve("vector"), {"_ain": a, "_bin": v}, {"_bout": inverse @ v})
    one = regular(n, dtype=dtype)
    yield Case(nodes.Solve("broadcast"), {"_ain": one, "_bin": x}, {"_bout": la.solve(precise(one), x)})
    yield Case(nodes.Getrf("lu"), {"_xin": a}, {"_xout": lu, "_ipiv": pivots, "_res": ok})
    yield Case(nodes.Getri("getri"), {"_xin": lu, "_ipiv": pivots}, {"_xout": inverse, "_res": ok})
    sign, logarithm = la.slogdet(precise(a))
    yield Case(nodes.Slogdet("det"), {"_a": a}, {"_sign": sign, "_logabsdet": logarithm})

    for trans, conjugate in itertools.product(BOTH, BOTH) if every_option else [(True, True)]:
        node = nodes.Getrs("getrs", trans=trans, conjugate=conjugate)
        expected = {"_rhs_out": la.solve(viewed(a, trans, conjugate), x), "_res": ok}
        yield Case(node, {"_a": lu, "_rhs_in": x, "_ipiv": pivots}, expected)

    for lower in BOTH:
        factor, half = la.cholesky(precise(s), upper=not lower), with_nan_outside(s, lower)
        stored = with_nan_outside(factor.astype(dtype), lower)
        yield Case(nodes.Cholesky("cholesky", lower), {"_a": half}, {"_b": factor})
        yield Case(nodes.Potrf("potrf", lower), {"_xin": half}, {"_xout": stored, "_res": ok})
        yield Case(nodes.Potrs("potrs", lower), {"_a": stored, "_rhs_in": x}, {"_rhs_out": la.solve(precise(s), x)})

    options = list(itertools.product(BOTH, repeat=5))
    for lower, unit, trans, conjugate, right in options if every_option else options[2::9]:
        triangle = np.nan_to_num(with_nan_outside(t, lower, unit)) + unit * np.eye(n)
        solver, rhs = la.inv(viewed(triangle, trans, conjugate)), x.mT if right else x
        node = nodes.Trsm("trsm", lower, unit_diagonal=unit, trans=trans, conjugate=conjugate, right=right)
        inputs = {"_a": with_nan_outside(t, lower, unit), "_rhs_in": rhs}
        yield Case(node, inputs, {"_rhs_out": rhs @ solver if right else solver @ rhs, "_res": ok})
    for right in BOTH:
        expected = v @ la.inv(np.tril(precise(t))) if right else la.inv(np.tril(precise(t))) @ v
        yield Case(nodes.Trsm("vector", right=right), {"_a": t, "_rhs_in": v}, {"_rhs_out": expected})


def products(batch, n, k, dtype, every_option=True):
    a, b = dense(*batch, n, k, dtype=dtype), dense(*batch, k, n, dtype=dtype, seed=1)
    c, u, v = dense(*batch, n, n, dtype=dtype, seed=2), dense(n, dtype=dtype), dense(k, dtype=dtype, seed=3)
    is_complex = np.dtype(dtype).kind == "c"

    options = list(itertools.product(BOTH, BOTH, *[BOTH if is_complex else [False]] * 2))
    for trans_a, trans_b, conj_a, conj_b in options if every_option else options[::3]:
        node = nodes.MatMul("product", transA=trans_a, transB=trans_b, conjA=conj_a, conjB=conj_b)
        inputs = {"_a": a.mT if trans_a else a, "_b": b.mT if trans_b else b}
        yield Case(node, inputs, {"_c": viewed(a, False, conj_a) @ viewed(b, False, conj_b)})
    alpha, beta = (2 - 1j, 0.5j) if is_complex else (2, 3)
    scaled = nodes.MatMul("scaled", alpha=alpha, beta=beta)
    yield Case(scaled, {"_a": a, "_b": b, "_cin": c}, {"_c": alpha * precise(a) @ b + beta * precise(c)})
    yield Case(nodes.MatMul("column", conjA=True), {"_a": a, "_b": v}, {"_c": precise(a).conj() @ v})
    yield Case(nodes.MatMul("row", conjB=True), {"_a": u, "_b": a}, {"_c": u @ precise(a).conj()})
    yield Case(nodes.MatMul("dot", conjA=True), {"_a": u, "_b": u}, {"_c": np.vdot(precise(u), u)})
    one = dense(k, n, dtype=dtype)
    yield Case(nodes.MatMul("broadcast"), {"_a": a, "_b": one}, {"_c": precise(a) @ one})
    for trans, conjugate in itertools.product(BOTH, BOTH if is_complex else [False]) if a.dtype.kind in "fc" else ():
        other = viewed(a, True, conjugate)
        node = nodes.Syrk("gram", trans=trans, conjugate=conjugate)
        yield Case(node, {"_a": a}, {"_c": other @ a if trans else a @ other})


def everything(*args, **kwargs):
    return [*solvers(*args, **kwargs), *products(*args, **kwargs)]


class Suite:
    """One graph for a list of cases. `symbols` maps sizes to the symbols that stand for them.

    The layout is "C", "F", "padded" (a block of a larger array) or "stepped" (every other
    element, backwards in the first dimension).
    """

    def __init__(self, cases, implementation=None, layout="C", symbols=()):
        self.layout, self.symbols = layout, dict(symbols)
        self.sdfg = dace.SDFG("suite")
        state = self.sdfg.add_state()
        for number, case in enumerate(cases):
            reads, writes = (
                {
                    name: self._declare(f"x{number}{name}", np.shape(a), self._dtype(case, name))
                    for name, a in side.items()
                }
                for side in (case.inputs, case.expected)
            )
            wire(state, case.node, reads, writes, implementation)

    @cached_property
    def program(self):
        return lg.compile(self.sdfg)

    @staticmethod
    def _dtype(case, connector):
        data = next(iter(case.inputs.values())).dtype
        given = np.asarray({**case.inputs, **case.expected}[connector]).dtype
        if connector in ("_ipiv", "_res", "_out"):
            return given
        return np.finfo(data).dtype if connector == "_logabsdet" else data

    def _frame(self, shape):
        """The array's shape, and the start and step of the operand in each dimension."""
        if self.layout == "padded":
            return [size + 3 for size in shape], [(1, 1)] * len(shape)
        if self.layout == "stepped":
            return [2 * size + 3 for size in shape], [(2 * shape[0] + 1, -2)] + [(1, 2)] * (len(shape) - 1)
        return shape, [(0, 1)] * len(shape)

    def _declare(self, name, shape, dtype):
        shape = [self.symbols.get(size, size) for size in shape or (1,)]
        whole, walks = self._frame(shape)
        strides = [np.prod(whole[:axis], initial=1, dtype=object) for axis in range(len(whole))]
        self.sdfg.add_array(
            name, whole, dace.dtype_to_typeclass(dtype.type), strides=strides if self.layout == "F" else None
        )
        ranges = [(start, start + (size - 1) * step, step) for (start, step), size in zip(walks, shape, strict=True)]
        return dace.Memlet(data=name, subset=dace.subsets.Range(ranges))

    def check(self, cases, program=None):
        arguments, checks = {}, []
        for number, case in enumerate(cases):
            for name, value in {**case.inputs, **case.expected}.items():
                shape = np.shape(value) or (1,)
                whole, walks = self._frame(shape)
                array = np.full(whole, 77, self._dtype(case, name), order="F" if self.layout == "F" else "C")
                index = tuple(
                    slice(start, start + size * step, step) for (start, step), size in zip(walks, shape, strict=True)
                )
                if name in case.inputs:
                    array[index] = value
                arguments[f"x{number}{name}"] = array
                checks.append(
                    (f"case {number}, {case.node.describe()}, {name}", array, index, np.reshape(value, shape))
                )
        (program or self.program)(**arguments)
        for note, array, index, value in checks:
            assert_close(array[index], value, note)
            array[index] = 77
            assert (array == array.dtype.type(77)).all(), f"{note}: written outside the memlet"
