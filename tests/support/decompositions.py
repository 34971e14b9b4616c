"""A graph of Qr, Eigh and Svd, and matrices that are hard for them."""

import dace
import numpy as np
from helpers import dense, new_graph, wire

import lingraph as lg
from lingraph.core.sizes import least
from lingraph.library_nodes import Eigh, Qr, Svd

la = np.linalg


def H(a):
    return a.conj().mT


def matrices(rows, cols, dtype):
    """Random, graded, clustered, deficient, exact and extreme ones."""
    p, info = min(rows, cols), np.finfo(dtype)
    u, v = (la.qr(dense(size, p, dtype=np.result_type(dtype, float).name))[0] for size in (rows, cols))
    v = u if rows == cols else v
    spectra = [np.geomspace(1, info.eps, p), 1 + info.eps * np.arange(p), np.arange(p) // 2 % 2, (-1.0) ** np.arange(p)]
    a = dense(rows, cols, dtype=dtype)
    grades = np.geomspace(1, float(info.eps) ** 1.5, cols)
    stack = [a, *(u * s @ H(v) for s in spectra), a * grades, a * grades[::-1] * np.geomspace(1, 1e-6, rows)[:, None]]
    stack += [0 * a, np.ones_like(a), np.eye(rows, cols), np.eye(rows, cols, -1), a * (np.arange(rows) > 0)[:, None]]
    return np.stack([*stack, a * info.max**0.75, a * info.tiny**0.75]).astype(dtype)


def assert_small(difference, a, note):
    """LAPACK's ratio, in double precision and at the scale of `a`."""
    ratios = abs(difference).sum(-2).max(-1, initial=0) / (max(*a.shape[-2:], 1) * np.finfo(a.dtype).eps)
    assert (ratios < 30).all(), (note, a.shape, ratios)


def assert_factors(a, left, middle, right, note):
    precise = np.result_type(a.dtype, float)
    size = np.maximum(abs(a).sum(-2).max(-1, initial=0), np.finfo(a.dtype).tiny)[..., None, None]
    product = left.astype(precise) @ (middle.astype(precise) / size)
    assert_small((product if right is None else product @ right) - a / size, a, note)
    for basis in (left, *([] if right is None else [H(right)])):
        assert_small(H(basis.astype(precise)) @ basis - np.eye(basis.shape[-1]), a, f"{note} basis")


def hermitian(a):
    return np.tril(a, -1) + H(np.tril(a, -1)) + a.real * np.eye(a.shape[-1], dtype=a.dtype)


class Decompositions:
    """One graph with each node in each mode."""

    def __init__(self, batch, rows, cols, dtype, implementation=None):
        real, p = np.finfo(dtype).dtype.name, least(rows, cols)
        self.outputs = {
            "q": (rows, p), "r": (p, cols), "Q": (rows, rows), "R": (rows, cols), "r_only": (p, cols),
            "w": (p,), "v": (p, p), "w_only": (p,),
            "s": (p,), "u": (rows, p), "vh": (p, cols),
            "S": (p,), "U": (rows, rows), "VH": (cols, cols), "s_only": (p,),
        }  # fmt: skip
        self.dtypes = {name: real if len(shape) == 1 else dtype for name, shape in self.outputs.items()}
        arrays = {name: ((*batch, *shape), self.dtypes[name]) for name, shape in self.outputs.items()}
        sdfg = new_graph(A=((*batch, rows, cols), dtype), **arrays)
        corner = dace.Memlet(data="A", subset=dace.subsets.Range([(0, size - 1, 1) for size in (*batch, p, p)]))
        state = sdfg.add_state()
        for node, source, writes in [
            (Qr("qr"), "A", {"_q": "q", "_r": "r"}),
            (Qr("qr", complete=True), "A", {"_q": "Q", "_r": "R"}),
            (Qr("qr"), "A", {"_r": "r_only"}),
            (Eigh("eigh"), corner, {"_w": "w", "_v": "v"}),
            (Eigh("eigh", lower=False), dace.Memlet.from_memlet(corner), {"_w": "w_only"}),
            (Svd("svd"), "A", {"_s": "s", "_u": "u", "_vh": "vh"}),
            (Svd("svd", complete=True), "A", {"_s": "S", "_u": "U", "_vh": "VH"}),
            (Svd("svd"), "A", {"_s": "s_only"}),
        ]:
            wire(state, node, {"_a": source}, writes, implementation)
        self.program = lg.compile(sdfg, optimize=False)

    def __call__(self, a):
        sizes = dict(zip("nk", a.shape[-2:], strict=True))
        shapes = {name: [int(dace.symbolic.evaluate(x, sizes)) for x in shape] for name, shape in self.outputs.items()}
        out = {name: np.full((*a.shape[:-2], *shape), 7, self.dtypes[name]) for name, shape in shapes.items()}
        self.program(A=a, **out)
        return out

    def check(self, a):
        out, p = self(a), min(a.shape[-2:])
        for q, r in ("qr", "QR"):
            assert_factors(a, out[q], out[r], None, q)
            assert not np.tril(out[r], -1).any()
        assert_factors(hermitian(a[..., :p, :p]), out["v"], out["w"][..., None] * np.eye(p), H(out["v"]), "eigh")
        assert_factors(a, out["u"], out["s"][..., None] * np.eye(p), out["vh"], "svd")
        middle = np.zeros(a.shape)
        middle[..., range(p), range(p)] = out["S"]
        assert_factors(a, out["U"], middle, out["VH"], "complete svd")
        assert (np.diff(out["w"]) >= 0).all()
        assert (np.diff(out["s"]) <= 0).all()
        precise = a.astype(np.result_type(a.dtype, float))
        references = {
            "r_only": out["r"],
            "s_only": la.svdvals(precise),
            "w_only": la.eigvalsh(precise[..., :p, :p], "U"),
        }
        for name, reference in references.items():
            size = np.maximum(abs(a).sum(-2).max(-1, initial=0), np.finfo(a.dtype).tiny)[..., None, None]
            difference = (out[name] - reference).reshape(*a.shape[:-2], 1, -1 if reference.size else 0)
            assert_small(difference / size, a, name)
