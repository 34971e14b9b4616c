import gzip
import json
import pickle
import sys
from pathlib import Path

import dace
import numpy as np
import pytest
import scipy.linalg as sla
from cases import Case, Suite, everything
from helpers import assert_close, dense, dominant, n, regular, spd, unary

import lingraph as lg
from lingraph import library_nodes
from lingraph.library_nodes import Inv, Reduce, Transpose

SAVED = Path(__file__).parents[1] / "data"


def saved_cases():
    a = dense(2, 3, 4, dtype="complex128")
    return [
        *everything((2,), 9, 2, "complex128", every_option=False),
        Case(
            Transpose("t", dace.complex128, axes=(2, 0, 1), conjugate=True),
            {"_inp": a},
            {"_out": a.transpose(2, 0, 1).conj()},
        ),
        Case(Reduce("r", "lambda a, b: a + b", [0, 2], 2j), {"_in": a}, {"_out": 2j + a.sum((0, 2))}),
    ]


def test_a_saved_graph_with_every_public_node():
    sdfg = lg.load(SAVED / "every_node_format1.sdfgz")
    graphs = sdfg, *(lg.load(SAVED / f"{name}_format1.sdfgz") for name in ("gradient", "matrix_functions"))
    assert {type(node).__name__ for g in graphs for node, _ in g.all_nodes_recursive()} >= set(library_nodes.__all__)
    Suite([]).check(saved_cases(), lg.compile(sdfg))


def traced(a, i):
    y = np.linalg.solve(a @ a, a).cumsum(0)
    y[i] = np.sum(a * 2, 0) + np.linalg.slogdet(a[0])[1]
    return lg.scan(lambda c, x: (c + x, None), a[0], y)[0]


def test_a_saved_graph_with_every_emitted_node():
    a, i = regular(20, 2), np.array([3])
    assert_close(lg.compile(lg.load(SAVED / "traced_format1.sdfgz"))(a, i)[0], traced(a, i))


def spectral(a, s, i):
    la = np.linalg
    w, q, values = la.eigh(a, "U").eigenvalues, la.qr(a).Q, la.svdvals(a[:, 1:])
    inverse = la.inv(lg.assume(s, "spd")) / la.det(a / 2) + la.solve(np.diag(2 + a[0]), q)
    return (w[i] * w[0]).sum() + values[0] + np.sin(inverse).sum()


def test_a_saved_graph_of_a_gradient():
    args = regular(40), spd(40), np.array([3, 3, 5])
    value, gradient = lg.compile(lg.load(SAVED / "gradient_format1.sdfgz"))(*args)
    assert_close(value[0], spectral(*args))
    assert_close(gradient, lg.grad(spectral)(*args))


def matrix_functions(a, ab):
    t, z, _ = sla.schur(a, sort="rhp")
    equations = sla.solve_discrete_are(a, a, np.eye(4), np.eye(4)) + sla.solve_sylvester(a, a, a.T)
    bands = sla.solve_banded((1, 1), ab, a) + sla.solveh_banded(ab[:2], a)
    return z @ t @ z.T + sla.expm(a) + sla.sqrtm(a) + abs(np.linalg.eigvals(a)).max() + equations + bands


def test_a_saved_graph_of_matrix_functions():
    args = dominant(4), np.array([[1.0], [4], [2]]) + dense(3, 4) / 9
    assert_close(lg.compile(lg.load(SAVED / "matrix_functions_format1.sdfgz"))(*args)[0], matrix_functions(*args))


@pytest.mark.parametrize("identity", [None, 0, -1.5, float("-inf"), 2 + 1j, 2**63, n])
def test_numbers_keep_their_value_and_type(tmp_path, identity):
    unary(Reduce("r", "lambda a, b: a + b", [], identity), (n,), dtype="complex128").save(str(tmp_path / "g.sdfg"))
    (node,) = (node for node in lg.load(tmp_path / "g.sdfg").start_state.nodes() if isinstance(node, Reduce))
    assert (node.identity, type(node.identity)) == (identity, type(identity))


def document():
    return dace.serialize.dumps(unary(Inv("inv"), (n, n)).to_json())


CLASS = "lingraph.library_nodes.inv.Inv"
DAMAGE = {
    "cut short": lambda text: text[: len(text) // 2].encode(),
    "damaged or cut short": lambda text: gzip.compress(text.encode())[:-30],
    "not JSON": lambda text: b"",
    "not an SDFG": lambda text: b"[1, 2]",
    "pickle": lambda text: pickle.dumps([]),
    "nested too deeply": lambda text: b"[" * 100_000,
    "would import 'this.s'": lambda text: text.replace(CLASS, "this.s").encode(),
    "would import 'dace.libraries.__loader__'": lambda text: text.replace(CLASS, "dace.libraries.__loader__").encode(),
    "Could not find class": lambda text: text.replace(CLASS, "lingraph.library_nodes.future.Node").encode(),
    "Unused properties": lambda text: text.replace('"name":"inv"', '"name":"inv","future":1').encode(),
    "DaCe 1.0 saved it": lambda text: json.dumps(json.loads(text) | {"dace_version": "1.0"}).encode(),
    "a node has format 99": lambda text: text.replace('"version":1', '"version":99').encode(),
    "which version": lambda text: json.dumps(json.loads(text) | {"dace_version": None}).encode(),
    "can't be read": lambda text: text.replace('"edges"', '"sides"').encode(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, message):
    (tmp_path / "bad.sdfg").write_bytes(DAMAGE[message](document()))
    with pytest.raises(lg.LoadError, match=f"bad.sdfg.*{message}"):
        lg.load(tmp_path / "bad.sdfg")
    assert "this" not in sys.modules


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(tmp_path, encoding):
    (tmp_path / "g.sdfg").write_text(json.dumps(json.loads(document()), indent=1), encoding, newline="\r\n")
    assert set(lg.load(tmp_path / "g.sdfg").arrays) == {"A", "X"}


def test_a_trusted_module(tmp_path):
    (tmp_path / "g.sdfg").write_text(document().replace(CLASS, f"{__name__}.Inv"))
    with pytest.raises(lg.LoadError, match="trusted_modules"):
        lg.load(tmp_path / "g.sdfg")
    assert any(isinstance(node, Inv) for node in lg.load(tmp_path / "g.sdfg", [__name__]).start_state.nodes())


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_an_oversized_file(tmp_path, monkeypatch, opener):
    monkeypatch.setattr(sys.modules[lg.load.__module__], "LARGEST_FILE", 2**20)
    with opener(tmp_path / "g.sdfg", "wt") as file:
        file.write(document() + " " * 2**21)
    with pytest.raises(lg.LoadError, match="more than 1 MB"):
        lg.load(tmp_path / "g.sdfg")
