"""A change to anything that a function reads is noticed. These trace, and need no compiler."""

import array
import collections
import contextvars
import dataclasses
import enum
import functools
import importlib
import logging
import operator
import os
import pathlib
import sqlite3
import sys
import textwrap
import threading
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.interpolate
import scipy.sparse
import scipy.sparse.linalg
import scipy.stats

import lingraph as lg

X = np.arange(1.0, 4)
MODULES = array, collections, contextvars, dataclasses, enum, functools, logging, operator, os, pathlib, sqlite3, sys
IMPORTS = {module.__name__: module for module in (*MODULES, scipy, threading, types, weakref)}
IMPORTS |= {"np": np, "pd": pd, "lg": lg, "X": X}


def traced(f):
    lowered = lg.jit(f).lower(X)
    return lowered.trace.with_contents(), lowered.guard


def run(*sources, namespace=None):
    """As cells of a notebook."""
    namespace = namespace or IMPORTS | {"__name__": "notebook"}
    for source in sources:
        exec(textwrap.dedent(source), namespace)
    return namespace


MODEL = """
    SHIFT = 1.0
    class Base:
        bias = 1.0
        def inherited(self, x): return x + self.bias
    class Model(Base):
        def __init__(self): self.w, self.v, self.unused, self.kind = np.ones(3), 2.0, np.zeros(3), "a"
        def __matmul__(self, x): return self.w * x + SHIFT
        def __call__(self, x): return self.w * x
        def __getitem__(self, i): return self.w[i]
        def method(self, x): return self.w * x
        def inherited(self, x): return super().inherited(x) * self.v
        def nested(self, x): return [x * self.v for _ in range(2)]
        def kernel_a(self, x): return x * SHIFT
        def dispatch(self, x): return getattr(self, "kernel_" + self.kind)(x)
        @property
        def double(self): return 2 * self.v
        @functools.cached_property
        def cached(self): return 3 * self.w
        @classmethod
        def shared(cls, x): return x * cls.bias
        @staticmethod
        def free(x): return x * SHIFT
    m = Model()
"""
SLOTS = """
    @dataclasses.dataclass(slots=True)
    class Point:
        a: float
    p = Point(1.0)
"""
PROXY = """
    class Proxy:
        def __getattr__(self, name): return table[name]
    table, p = {"a": 1.0}, Proxy()
"""
POOL = "    import concurrent.futures; pool = concurrent.futures.ThreadPoolExecutor(1)"
FORWARDED = """
    class Logged(Model):
        def method(self, x): return super().method(x)
        step = (lambda f: lambda *args, **kwargs: f(*args, **kwargs))(method)
    m = Logged()
    m.t, m.history, m.rng, m.hook = 0, [], np.random.default_rng(0), weakref.WeakMethod(m.nested)
"""
UNREAD = "m.t += 1; m.history.append(1); m.rng.normal(); m.unused[0] = 1"
FRAME = "df = pd.DataFrame({'a': [1.0, 2, 4], 'b': [3.0, 5, 6]})"

# The set-up, the function, and a change after which it computes something else.
CHANGES = [
    ("w = None", "lambda x: x if w is None else x * w", "w = 3.0"),
    ("w = 0.0", "lambda x: x / w", "w = -0.0"),
    ("w = 1", "lambda x: x.astype(int) * w", "w = 1.0"),
    ("mode = 'a'", "lambda x: x if mode == 'a' else -x", "mode = 'b'"),
    ("part = slice(2)", "lambda x: x[part]", "part = slice(1, 3)"),
    ("dtype = np.float32", "lambda x: x.astype(dtype)", "dtype = np.float64"),
    ("", "lambda x: abs(x)", "abs = np.sin"),
    ("ws = (1.0, 2.0)", "lambda x: x * sum(ws)", "ws += (3.0,)"),
    ("ws = [1.0]", "lambda x: x * sum(ws)", "ws.append(2.0)"),
    ("ws = [0.0] * 5000", "lambda x: x * sum(ws)", "ws[-1] = 1.0"),
    ("ws = {1.0}", "lambda x: x * sum(ws)", "ws.add(2.0)"),
    ("ws = collections.deque([1.0, 2.0], 2)", "lambda x: x * ws[0]", "ws.append(3.0)"),
    ("ws = {'a': 1.0}", "lambda x: x * ws.get('b', 1.0)", "ws['b'] = 2.0"),
    ("ws = {'a': 1.0, 'b': 2.0}", "lambda x: x * next(iter(ws.values()))", "ws['a'] = ws.pop('a')"),
    ("ws = collections.OrderedDict(a=1.0, b=2.0)", "lambda x: x * [*ws.values()][0]", "ws.move_to_end('a')"),
    ("d = {'a': 1.0}; ws = d.values()", "lambda x: x * sum(ws)", "d['a'] = 2.0"),
    ("d = {'a': 1.0}; ws = types.MappingProxyType(d)", "lambda x: x * ws['a']", "d['a'] = 2.0"),
    ("d = {'a': 1.0}; ws = collections.ChainMap(d)", "lambda x: x * ws['a']", "d['a'] = 2.0"),
    ("d = {'a': 1.0}; get = d.get", "lambda x: x * get('a')", "d['a'] = 2.0"),
    ("a, b = {'k': 1}, {'k': 1}", "lambda x: x * (a == b == {'k': 1})", "a['k'] = 2"),
    ("a = b = [1.0]", "lambda x: x * a[0] + b[0]", "b = [2.0]"),
    ("ws = [{'a': 1.0}] * 2", "lambda x: x * sum(w['a'] for w in ws)", "ws[1] = {'a': 2.0}"),
    (
        "w = [1.0]; deep = functools.reduce(lambda a, _: [a], range(3000), w)",
        "lambda x: x * functools.reduce(operator.getitem, [0] * 3001, deep)",
        "w[0] = 2.0",
    ),
    ("w = np.ones(6)[::2]", "lambda x: x * w", "w.base[2] = 5"),
    ("w = np.ones((3, 3), order='F')", "lambda x: x * w", "w[0, 1] = 5"),
    ("w = np.array([[1.0], None], object)", "lambda x: x * w[0][0]", "w[0][0] = 5.0"),
    ("w = np.ma.array([1.0, 2, 3], mask=[0, 0, 0])", "lambda x: x * w.filled(0)", "w.mask[0] = True"),
    ("w = np.zeros(2, [('a', float)])[0]", "lambda x: x * w['a']", "w['a'] = 2"),
    ("w = array.array('d', [1, 2, 3])", "lambda x: x * np.array(w)", "w[0] = 5"),
    ("w = bytearray([1, 2, 3])", "lambda x: x * w[0]", "w[0] = 5"),
    ("w = pd.Series([1.0, 2, 4])", "lambda x: x * w.values", "w[0] = 5"),
    (FRAME, "lambda x: x * df['a'].to_numpy()", "df.loc[0, 'a'] = 5"),
    (FRAME, "lambda x: x * df.a.mean()", "df['a'] = df['b']"),
    (FRAME, "lambda x: x * df['a'].values", "df.columns = ['b', 'a']"),
    (FRAME, "lambda x: x @ np.asarray(df)", "df = df * 2"),
    ("w = scipy.sparse.eye_array(3, format='csr')", "lambda x: x @ w.toarray()", "w.data[0] = 5"),
    ("w = scipy.stats.norm(loc=1)", "lambda x: x * w.mean()", "w.kwds['loc'] = 2"),
    ("w = scipy.interpolate.CubicSpline(X, X**2)", "lambda x: x * w(1.5)", "w.c *= 2"),
    ("w = np.polynomial.Polynomial([1.0, 2])", "lambda x: x * w(1.5)", "w.coef[0] = 3"),
    (MODEL, "lambda x: m @ x", "m.w[0] = 5"),
    (MODEL, "lambda x: m @ x", "SHIFT = 2.0"),
    (MODEL, "lambda x: x * m[0]", "m.w = 2 * m.w"),
    (MODEL + "    name = 'v'", "lambda x: x * getattr(m, name)", "m.v = 5.0"),
    (MODEL, "lambda x: x * getattr(m, 'u', 1.0)", "m.u = 5.0"),
    (MODEL, "lambda x: x * operator.attrgetter('v')(m)", "m.v = 5.0"),
    (MODEL, "lambda x: x * vars(m)['v']", "m.v = 5.0"),
    (MODEL, "lambda x: x * m.__dict__['v']", "m.v = 5.0"),
    (MODEL, "lambda x: x * m.v", "m.__dict__ = {'v': 5.0}"),
    (MODEL, "lambda x: x * m.bias", "m.bias = 5.0"),
    (MODEL, "lambda x: x * m.bias", "Model.bias = 5.0"),
    (MODEL, "lambda x: x * m.double", "m.v = 5.0"),
    (MODEL, "lambda x: x * m.cached", "m.w[0] = 5; del m.cached"),
    (MODEL, "m", "m.w[0] = 5"),
    (MODEL, "m.method", "m.w[0] = 5"),
    (MODEL, "m.inherited", "Base.bias = 5.0"),
    (MODEL, "m.nested", "m.v = 5.0"),
    (MODEL, "m.dispatch", "SHIFT = 2.0"),
    (MODEL, "m.shared", "Base.bias = 5.0"),
    (MODEL, "lambda x: m.free(x)", "SHIFT = 2.0"),
    (MODEL, "lambda x: m.method(x)", "m.method = np.sin"),
    (MODEL, "lambda x: m.method(x)", "Model.method = Model.kernel_a"),
    (MODEL, "lambda x: m.inherited(x)", "m.__class__ = Base"),
    (MODEL, "lambda x: Model() @ x", "SHIFT = 2.0"),
    (MODEL + "    g = m.method", "lambda x: g(x)", "g = m.free"),
    (MODEL + "    r = weakref.ref(m)", "lambda x: x * r().v", "m.v = 5.0"),
    (MODEL + "    r = weakref.proxy(m)", "lambda x: x * r.v", "m.v = 5.0"),
    (MODEL, "functools.partial(lambda model, x: x * model.v, m)", "m.v = 5.0"),
    (MODEL, "functools.partial(lambda *args: args[1] * args[0].v, m)", "m.v = 5.0"),
    (MODEL, "lg.grad(lambda x: m.method(x).sum())", "m.w[0] = 5"),
    (MODEL, "lg.vmap(lg.jit(m))", "m.w[0] = 5"),
    (SLOTS, "lambda x: x * p.a", "p.a = 2.0"),
    (SLOTS, "lambda x: x * dataclasses.astuple(p)[0]", "p.a = 2.0"),
    (PROXY, "lambda x: x * p.a", "table['a'] = 2.0"),
    ("Kind = enum.IntEnum('Kind', 'a b'); kind = Kind.a", "lambda x: x * kind.value", "kind = Kind.b"),
    ("p = types.SimpleNamespace(a=1.0)", "lambda x: x * p.a", "p.a = 2.0"),
    ("p = threading.local(); p.a = 1.0", "lambda x: x * p.a", "p.a = 2.0"),
    ("p = types.ModuleType('p'); p.a = 1.0", "lambda x: x * p.a", "p.a = 2.0"),
    ("p = types.ModuleType('p'); p.a = 1.0", "lambda x: x * getattr(p, 'a')", "p.a = 2.0"),
    ("p = contextvars.ContextVar('p', default=1.0)", "lambda x: x * p.get()", "p.set(2.0)"),
    ("g = functools.partial(np.multiply, 2.0)", "lambda x: g(x)", "g = functools.partial(np.multiply, 3.0)"),
    ("g = functools.partial(lambda x, k: x * k, k=2.0)", "lambda x: g(x)", "g.keywords['k'] = 3.0"),
    ("def g(x): return x + 1", "lambda x: g(x)", "def g(x): return x + 2"),
    ("def g(x): return x + 1", "lambda x: g(x)", "g.__code__ = (lambda x: x + 2).__code__"),
    ("def g(x, k=1): return x + k", "lambda x: g(x)", "g.__defaults__ = (2,)"),
    ("def g(x, *, k=[1]): return x + k[0]", "lambda x: g(x)", "g.__kwdefaults__['k'][0] = 2"),
    ("def g(x): return x + g.k\ng.k = 1", "lambda x: g(x)", "g.k = 2"),
    ("k = 1.0; g = np.vectorize(lambda i: i * k)", "lambda x: x * g(X)", "k = 2.0"),
    ("k = 1.0; g = functools.singledispatch(lambda x: x * k)", "lambda x: g(x)", "k = 2.0"),
    ("k = 1.0; g = functools.cache(lambda: k)", "lambda x: x * g()", "k = 2.0; g.cache_clear()"),
    ("k = 1.0; g = lg.jit(lambda x: x * k)", "lambda x: g(x)", "k = 2.0"),
    ("k = 1.0; g = lg.jit(lambda x: x * k); del g.source", "lambda x: g.__wrapped__(x)", "k = 2.0"),
    ("g = lg.jit(lambda x: x * g.k); g.k = 1.0", "lambda x: g(x)", "g.k = 2.0"),
    ("def g(x): return x * getattr(g, 'k', 1.0)", "g", "g.k = 2.0"),
    ("g = functools.cache(lambda: {'k': 1.0})", "lambda x: x * g()['k']", "g()['k'] = 2.0"),
    ("g = functools.lru_cache(lambda n: np.ones(n))", "lambda x: x * g(3)", "g(3)[0] = 2.0"),
    ("g = functools.lru_cache(lambda: {})", "lambda x: x * g().get('k', 1.0)", "g()['k'] = 2.0"),
    (MODEL + "    g = functools.lru_cache(Model)", "lambda x: x * g().v", "g().v = 5.0"),
    (MODEL + "    r = weakref.WeakMethod(m.method)", "lambda x: r()(x)", "m.w[0] = 5"),
    (MODEL + "    get = getattr; name = 'v'", "lambda x: x * get(m, name)", "m.v = 5.0"),
    (MODEL + "    form = '{0.v}'", "lambda x: x * float(form.format(m))", "m.v = 5.0"),
    (MODEL + "    import copy", "lambda x: copy.deepcopy([m])[0] @ x", "m.w[0] = 5"),
    (MODEL + "    import pickle", "lambda x: x * len(pickle.dumps(vars(m)))", "m.kind = 'abc'"),
    (MODEL + POOL, "lambda x: x * pool.submit(m.kernel_a, 1.0).result()", "SHIFT = 2.0"),
    (MODEL, "lambda x: sys.settrace(None) or m @ x", "SHIFT = 2.0"),
    ("import copy; g = np.random.default_rng(0)", "lambda x: x * copy.deepcopy(g).normal()", "g.normal()"),
    ("np.random.seed(0)", "lambda x: x * np.random.get_state()[2]", "np.random.rand()"),
    ("os.environ['LG_K'] = '1'", "lambda x: x * float(os.environ['LG_K'])", "os.environ['LG_K'] = '2'"),
    ("d = dict.fromkeys(range(2000), 1.0)", "lambda x: x * sum(d.values())", "d[1999] = 2.0"),
    ("log = logging.Logger('a', 20)", "lambda x: x * log.level", "log.setLevel(30)"),
    ("log = logging.LoggerAdapter(logging.Logger('a'))", "lambda x: x * log.getEffectiveLevel()", "log.setLevel(30)"),
    ("os.environ['LG_K'] = '1'", "lambda x: x * float(os.getenv('LG_K'))", "os.environ['LG_K'] = '2'"),
]


@pytest.mark.parametrize(("setup", "function", "change"), CHANGES, ids=[f"{f}; {c}" for _, f, c in CHANGES])
def test_a_change_is_noticed(setup, function, change, monkeypatch):
    monkeypatch.setenv("LG_K", "")
    namespace = run(setup, f"f = {function}")
    traced(namespace["f"])  # a library may fill its caches
    before, guard = traced(namespace["f"])
    assert guard.holds()
    run(change, namespace=namespace)
    assert traced(namespace["f"])[0] != before
    assert not guard.holds()


@pytest.mark.parametrize(
    ("setup", "function", "change"),
    [
        (MODEL, "m.method", "m.unused[0] = 1; m.v = 3.0; m.new = 1; SHIFT = 2.0"),
        (MODEL, "m.nested", "m.w[0] = 2"),
        (MODEL, "m", "m.unused[0] = 1"),
        ("d = {'a': 1.0, 'log': []}", "lambda x: x * d['a']", "d['log'].append(1); d['b'] = 1"),
        ("k, mode = 0.5, 'ab'", "lambda x: x * k * len(mode)", "k, mode = float('0.5'), ''.join('ab')"),
        ("noisy = False", "lambda x: x + np.random.normal() if noisy else x", "np.random.normal()"),
        ("log = logging.getLogger('a')", "lambda x: log.debug('%s', x) or x", "log.debug('more')"),
        ("", "lambda x: print(end='', file=sys.stderr) or x", "print(end='', file=sys.stderr)"),
        (MODEL + "    m.db = sqlite3.connect(':memory:')", "lambda x: m @ x", "m.db.close()"),
        (MODEL + FORWARDED, "lambda x: m @ x", UNREAD),
        (MODEL + FORWARDED, "m.method", UNREAD),
        (MODEL + FORWARDED, "m.step", UNREAD),
        (MODEL + FORWARDED, "lambda x: x * getattr(m, 'v', 1.0) * scipy.stats.norm(1, 2).std()", UNREAD),
        (MODEL + FORWARDED, "lambda x: x * len(vars(m))", "m.rng.normal()"),
        ("prior = scipy.stats.norm(1, 2)", "lambda x: x * prior.std()", "np.random.normal()"),
        (FRAME, "lambda x: x * df['a'].to_numpy() * df.a.mean() * len(df.columns)", "df.loc[0, 'b'] = 9"),
        ("g = functools.lru_cache(lambda n: np.ones(n))", "lambda x: x * g(3)", "g(4)"),
        ("lu = scipy.sparse.linalg.splu(scipy.sparse.eye(3).tocsc())", "lambda x: x * lu.solve(X)", "lu.solve(X)"),
    ],
)
def test_what_the_function_cannot_read_may_change(setup, function, change):
    namespace = run(setup, f"f = {function}")
    _, guard = traced(namespace["f"])
    run(change, namespace=namespace)
    assert guard.holds()


@pytest.mark.parametrize(
    "body",
    [
        "import tuning; return x * tuning.scale",
        "import tuning as t; return [x * t.scale for _ in 'a']",
        "from tuning import other, scale; return x * scale",
        "from tuning import scaled; return scaled(x)",
        "import importlib; return x * importlib.import_module('tuning').scale",
    ],
)
def test_modules_that_the_function_imports(body, tmp_path, monkeypatch):
    (tmp_path / "tuning.py").write_text("scale = other = 1.0\ndef scaled(x): return x * scale")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tuning", raising=False)
    _, guard = traced(run(f"def f(x): {body}")["f"])
    assert guard.holds()
    importlib.import_module("tuning").scale = 2.0
    assert not guard.holds()


@pytest.mark.parametrize("read", ["np.loadtxt(path)", "float(pathlib.Path(path).read_text())"])
def test_files_that_the_function_reads(read, tmp_path):
    (path := tmp_path / "scale.txt").write_text("2")
    _, guard = traced(run(f"path = {str(path)!r}", f"f = lambda x: x * {read}")["f"])
    assert guard.holds()
    path.write_text("30")
    assert not guard.holds()


@pytest.mark.parametrize(
    "read",
    [
        "os.path.exists(path)",
        "pathlib.Path(path).is_file()",
        "len(glob.glob(path[:-3] + '*'))",
        "len(os.listdir(os.path.dirname(path)))",
        "len(configparser.ConfigParser().read(path))",
    ],
)
def test_files_that_the_function_looks_for(read, tmp_path):
    path = tmp_path / "new.ini"
    _, guard = traced(run(f"import configparser, glob; path = {str(path)!r}", f"f = lambda x: x * {read}")["f"])
    assert guard.holds()
    path.touch()
    assert not guard.holds()


def test_an_archive_of_arrays(tmp_path):
    np.savez(path := tmp_path / "arrays.npz", a=X)
    with np.load(path) as archive:
        _, guard = traced(lambda x: x * archive["a"])
        assert guard.holds()
        np.savez(path, a=np.ones(4))
        assert not guard.holds()


def test_a_database_and_a_file_open_for_update_are_refused(tmp_path):
    with pytest.raises(lg.TracingError, match=r"sqlite3\.connect reaches a database"):
        traced(lambda x: x * sqlite3.connect(tmp_path / "a.db").total_changes)
    with (tmp_path / "a.txt").open("w+") as file, pytest.raises(lg.TracingError, match="file is an iterator or open"):
        traced(lambda x: x * len(file.readline()))


INSTALLED = """
import lingraph as lg
DT = 0.1
class Model:
    damping = 1.0
    def step(self, x): return x * DT * self.damping
    def unused(self): return OTHER
def run(model, x): return model.step(x)
def loop(model, x): return lg.scan(lambda c, _: (model.step(c), None), x, length=2)[0]
"""


@pytest.mark.parametrize("call", ["plant.run(m, x)", "plant.Model().step(x)", "plant.loop(m, x)"])
@pytest.mark.parametrize("change", ["plant.DT = 0.2", "plant.Model.damping = 0.5"])
def test_code_in_an_installed_package(call, change, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "plant.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "plant", raising=False)
    namespace = run("import plant; m = plant.Model(); plant.OTHER = 1", f"f = lambda x: {call}")
    _, guard = traced(namespace["f"])
    run("plant.OTHER = 2", namespace=namespace)
    assert guard.holds()
    run(change, namespace=namespace)
    assert not guard.holds()


@pytest.mark.parametrize(
    ("setup", "function", "message"),
    [
        ("k = 1.0", "lambda x: x * globals()['k']", r"globals\(\) reads can't be watched"),
        ("k = 1.0", "lambda x: x * eval('k')", r"eval\(\) reads can't be watched"),
        ("ks = iter([1.0, 2.0])", "lambda x: x * next(ks)", "ks is an iterator"),
        ("db = sqlite3.connect(':memory:')", "lambda x: x * db.total_changes", "db is a Connection"),
        ("import io; out = io.StringIO('1')", "lambda x: x * float(out.readline())", "out is an iterator or open file"),
    ],
)
def test_what_cannot_be_watched_is_refused_by_name(setup, function, message):
    with pytest.raises(lg.TracingError, match=f"<string>, line 1: .*{message}"):
        traced(run(setup, f"f = {function}")["f"])


def test_static_arguments_that_are_only_equal_do_not_share_a_program():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        k: float

    f = lg.jit(lambda x, k: x, static_argnums=1)

    def key(value):
        return f.source.call((X, value), {}).key

    for wrap in (lambda k: k, lambda k: (k,), lambda k: frozenset([k]), Settings):
        assert len({key(wrap(k)) for k in (0.0, -0.0, 0, False, np.float32(0), 0j, complex(0, -0.0))}) == 7
        assert key(wrap(float("2.5"))) == key(wrap(2.5))
    assert key(float("nan")) == key(float("nan"))
