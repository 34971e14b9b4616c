"""Calling a traced function: arguments, reuse, errors, and the graphs that come out."""

import collections
import dataclasses
import functools
import types
from typing import ClassVar

import dace
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import assert_close, dense, regular
from tracing import assert_same

import lingraph as lg
from lingraph.core import dace_seams

la = np.linalg
Pair = collections.namedtuple("Pair", "x y")
OFFSET = np.array([1.0, 2, 3])


def test_nested_keyword_and_static_arguments():
    traces = []

    @lg.jit(static_argnums=1)
    def f(p, mode, *, scale=1.0):
        traces.append(mode)
        return {"out": Pair(p["a"][0] * scale, None), mode: [p["b"].x.sum()]}

    for mode, scale in [("one", 2.0), ("one", 3.0), ("two", 3.0)]:
        got = f({"a": [dense(3)], "b": Pair(dense(2), 1)}, mode=mode, scale=scale)
        assert_same(got, {"out": Pair(dense(3) * scale, None), mode: [dense(2).sum()]})
        assert isinstance(got["out"], Pair)
        assert isinstance(got[mode][0], np.float64)
    assert traces == ["one", "two"]


def test_each_signature_is_traced_once():
    traces = 0

    @lg.jit
    def f(a):
        nonlocal traces
        traces += 1
        return a + 1

    for size in (2, 3, 2, 3):
        f(dense(size))
    assert traces == 2


def test_signatures_do_not_mix():
    f = lg.jit(lambda a, s: a.T * s)
    a = dense(3, 3)
    calls = [
        (a, 2.0),
        (a, 2.5),
        (a.T, 2.5),
        (a[::-1], 2.5),
        (a.astype("float32"), 2.5),
        (a.astype("float32"), np.float64(2.5)),
    ]
    for args in [*calls, (a.astype(">f8"), 2.0), (a, np.array(4.0))] * 2:
        assert_same(f(*args), args[0].T * args[1])


def test_an_object_with_an_array_interface_of_its_own_is_an_array():
    a = regular(3)
    wrapped = types.SimpleNamespace(__array_interface__=a.__array_interface__)
    assert_close(lg.jit(np.linalg.inv)(wrapped), np.linalg.inv(a))


def test_a_result_is_never_an_argument_or_another_result():
    a = dense(3)
    for _ in range(2):
        x, y = lg.jit(lambda a: (a, a))(a)
        assert not any(np.shares_memory(*pair) for pair in [(x, y), (x, a), (y, a)])


def test_what_a_function_takes_from_outside_stays_current(monkeypatch):
    weights, settings = np.array([1.0, 2, 4]), {"scale": 2.0}

    def helper(a):
        return a + OFFSET

    def plain(a):
        return helper(a) * weights * settings["scale"]

    f = lg.jit(plain)
    changes = [
        lambda: None,
        lambda: weights.__imul__(3),
        lambda: settings.update(scale=5.0),
        lambda: monkeypatch.setitem(globals(), "OFFSET", -OFFSET),
    ]
    for change in changes:
        change()
        assert_same(f(dense(3)), plain(dense(3)))


def test_attributes_stay_current_too():
    @dataclasses.dataclass(slots=True, eq=False)
    class Model:
        weights: np.ndarray
        shift: ClassVar = 1.0

        def __call__(self, a):
            return self.forward(a) + Model.shift

        def forward(self, a):
            return a * self.weights

    model = Model(dense(3))
    for f in (lg.jit(model), functools.partial(lg.jit(lambda m, a: m(a), static_argnums=0), model)):
        for _ in range(2):
            assert_same(f(dense(3)), model(dense(3)))
            model.weights *= 2
            assert_same(f(dense(3)), model(dense(3)))
            Model.shift += 1


def test_python_numbers_behave_as_in_python():
    def f(a, i, s, k, flag):
        return a * ((s > 0) + (s > 1)), a * (1.0 * (s > 0)), i + k, a * (flag + flag), (a > 0) & flag

    args = dense(3, dtype="float32"), dense(3, dtype="int8"), 2.0
    assert_same(lg.jit(f)(*args, 5, True), f(*args, 5, True))
    with pytest.raises(ValueError, match="out of bounds"):
        lg.jit(f)(*args, 300, True)
    scaled = lg.jit(lambda a, factors: a * factors[0], static_argnums=1)
    assert [scaled(np.arange(2), factors).dtype for factors in [(1,), (1.0,)]] == [int, float]


def test_a_later_compilation_generates_no_code(monkeypatch):
    def make(weights):
        return lg.jit(lambda a: lg.scan(lambda c, x: (c + x * weights, None), a[0], a)[0])

    make(dense(3))(dense(4, 3))
    monkeypatch.delattr(dace_seams, "generate")
    assert_close(make(OFFSET)(dense(4, 3)), dense(4, 3)[0] + dense(4, 3).sum(0) * OFFSET)


def unrolls(a):
    for k in range(10**6):
        a = a + len(str(k))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: np.unwrap(a), "np.unwrap can't be traced.*lg.callback"),
        (lambda a: np.add.reduceat(a, [0]), r"np\.add\.reduceat can't be traced\. Compute"),
        (lambda a: scipy.special.j0(a), "scipy.special.j0 can't be traced"),
        (lambda a: scipy.linalg.pinvh(a), r"scipy.linalg.pinvh can't take a traced array\. Compute"),
        (lambda a: np.sort(a, order="x"), "np.sort.*order"),
        (lambda a: [0] * a.argmax(), "an argument of its own"),
        (lambda a: a[a.sum() > 0], "write an if statement"),
        (lambda a: a.astype("float16"), "float16"),
        (unrolls, "because a loop unrolls.*no digits"),
    ],
)
def test_a_refusal_gives_the_line_and_the_way_out(f, message):
    with pytest.raises(lg.TracingError, match=rf"test_jit_calls.py, line \d+: .*{message}"):
        lg.jit(f)(dense(3, 3))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a + a[:2],
        lambda a: a @ a[:2],
        lambda a: la.inv(a[:2]),
        lambda a: a[3],
        lambda a: a[[0, 3]],
        lambda a: a.sum(2),
        lambda a: a.reshape(2, -1),
        lambda a: a[:0].max(),
    ],
)
def test_what_numpy_refuses_raises_the_same_type(f):
    with pytest.raises((ValueError, IndexError)) as expected:
        f(dense(3, 3))
    with pytest.raises(expected.type):
        lg.jit(f)(dense(3, 3))


@pytest.mark.parametrize("bad", [np.ma.array([1.0]), np.zeros(2, "float16"), object()])
def test_an_argument_that_is_no_array_of_numbers(bad):
    with pytest.raises(TypeError, match=r"masked|can't be traced"):
        lg.jit(lambda a: a)(bad)


def test_failures_name_the_users_line():
    def f(a, i):
        inverse = la.inv(a)
        return la.cholesky(inverse @ inverse.mT @ a)[i], 2 ** (i + 1)

    line, a, run = f.__code__.co_firstlineno, np.tile(np.eye(2), (40, 1, 1)), lg.jit(f)
    with pytest.raises(IndexError, match=f"line {line + 2}"):
        run(a, 40)
    with pytest.raises(ValueError, match="negative integer powers"):
        run(a, -2)
    a[33] *= -1
    with pytest.raises(lg.NotPositiveDefiniteError, match=f"cholesky at test_jit_calls.py, line {line + 2}.*index 33"):
        run(a, 0)
    a[17] = 0
    with pytest.raises(lg.SingularMatrixError, match=f"inv at test_jit_calls.py, line {line + 1}.*index 17"):
        run(a, 0)


def nodes(f, *args, **options):
    sdfg = lg.jit(f, **options).to_sdfg(*args)
    sdfg.validate()
    found = [(node, state) for node, state in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.LibraryNode)]
    return [type(node).__name__ + "*" * (state.parent_graph is not sdfg) for node, state in found], sdfg


def test_what_the_passes_make():
    """A star marks a node in a loop."""
    a, v = regular(50), dense(50)
    assert nodes(lambda a, v: np.exp(a.T - v) * a + np.eye(50), a, v)[0] == ["Elementwise"]
    assert nodes(lambda a, v: ((a - v) ** 2).sum(1), a, v)[0] == ["MapReduce"]
    assert nodes(lambda a, v: a.T @ a[::-1], a, v)[0] == ["MatMul"]
    assert nodes(lambda a, v: (la.solve(a, v), la.inv(a), la.slogdet(a)), a, v)[0] == [
        "Getrf",
        "Getrs",
        "Getri",
        "LuSlogdet",
    ]
    assert nodes(lambda a, v: (la.solve(a, v), la.inv(a)), a, v, optimize=False)[0] == ["Solve", "Inv"]
    assert nodes(lambda a: (la.solve(a @ a, a), la.slogdet(a @ a)), regular(99, 3))[0] == ["Fused"]
    assert nodes(lambda a, v: lg.scan(lambda c, _: (la.solve(a, c), None), v, length=9)[0], a, v)[0][:3] == [
        "Getrf",
        "Elementwise",
        "Getrs*",
    ]


def test_temporaries_are_reused():
    def f(a):
        for _ in range(10):
            a = np.tanh(a @ a)
        return a

    assert sum(array.transient for array in nodes(f, dense(50, 50))[1].arrays.values()) == 2


def test_a_traced_graph_saves_loads_and_compiles(tmp_path):
    def f(a, i):
        y = la.solve(a @ a, a).cumsum(0)
        y[i] = np.sum(a * 2, 0)
        return lg.scan(lambda c, x: (c + x, None), a[0], y)[0]

    a, i = regular(20, 2), np.array([3])
    lg.jit(f).to_sdfg(a, i).save(str(tmp_path / "f.sdfg"))
    assert_close(lg.compile(lg.load(tmp_path / "f.sdfg"))(a, i)[0], f(a, i))


def test_every_array_in_a_partial_stays_current():
    def scaled(x, *, w):
        return w * x

    weights = [np.array([1.0, 2]) for _ in range(4)]
    parts = [functools.partial(scaled, w=w) for w in weights]
    f = lg.jit(lambda x: sum(part(x) for part in parts))
    for changed, w in enumerate(weights):
        assert f(np.ones(2))[0] == 4 + changed
        w[0] += 1
    assert f(np.ones(2))[0] == 8


def test_moving_a_function_does_not_recompile_it_and_errors_follow_it(monkeypatch):
    source = "def f(a):\n    b = np.linalg.inv(a)\n    return np.linalg.cholesky(b @ b.mT @ a)"
    a = np.tile(np.eye(2), (40, 1, 1))
    for file, blank_lines in (("first.py", 0), ("sécond file.py", 9)):
        exec(compile("\n" * blank_lines + source, file, "exec"), namespace := {"np": np})
        f = lg.jit(namespace["f"])
        with pytest.raises(lg.NotPositiveDefiniteError, match=f"^cholesky at {file}, line {blank_lines + 3}:"):
            f(-a)
        with pytest.raises(lg.SingularMatrixError, match=f"^inv at {file}, line {blank_lines + 2}:"):
            f(0 * a)
        monkeypatch.delattr(dace_seams, "generate", raising=False)


def test_any_parameter_name_compiles():
    names = [
        "int",
        "double",
        "NAN",
        "EOF",
        "errno",
        "I",
        "E",
        "N",
        "S",
        "gamma",
        "beta",
        "min",
        "y1",
        "index",
        "lg",
        "dace",
        "step",
        "x_t",
        "M_PI",
        "copy_1",
        "__x",
        "constant0",
        "self",
    ]
    exec(
        f"def f({', '.join(names)}): return scan(lambda c, x: (c + x, None), {' * '.join(names)}, W)[0]",
        namespace := {"scan": lg.scan, "W": dense(4, 3)},
    )
    args = [dense(3) if i % 2 else 1.5 for i in range(len(names))]
    assert_same(lg.jit(namespace["f"])(*args), namespace["f"](*args))
