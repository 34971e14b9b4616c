"""The build cache, alone and under real compilations in other processes."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dace
import numpy as np
import pytest
from helpers import apply, n, new_graph, unary

import lingraph as lg
from lingraph.library_nodes import Inv
from lingraph.runtime import cache
from lingraph.runtime.toolchain import Toolchain, toolchain

INVERT = """
import sys, numpy as np, lingraph as lg
from helpers import apply, assert_close, regular, unary
a = regular(100_003, int(sys.argv[1]))
assert_close(apply(lg.compile(unary(lg.library_nodes.Inv("inv"), a.shape)), a), np.linalg.inv(a))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a \"cache\" of 'builds'"
    monkeypatch.setenv("LINGRAPH_CACHE_DIR", str(folder))
    return folder / "builds"


def python(code, *args, **environment):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, args)], env=environment, stderr=subprocess.PIPE, text=True
    )


def succeed(*processes):
    for process in processes:
        assert process.communicate()[1] == ""
        assert process.returncode == 0


def fetch(key, builds, size=100):
    def build(work):
        builds.append(key)
        time.sleep(0.02)
        (work / "file").write_bytes(b"x" * size)

    with cache.entry(key, build) as entry:
        return (entry / "file").read_bytes()


def test_many_users_build_an_entry_once(folder):
    builds = []
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda i: fetch(f"key{i % 2}", builds), range(32))) == {b"x" * 100}
    assert sorted(builds) == ["key0", "key1"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("file", b"y" * 100), ("file", b""), ("file", None), ("manifest.json", b"{"), ("manifest.json", b'[{}, ""]')],
)
def test_a_damaged_entry_is_built_again(folder, name, content):
    builds = []
    fetch("key", builds)
    (folder / "key" / name).unlink()
    if content is not None:
        (folder / "key" / name).write_bytes(content)
    assert fetch("key", builds) == b"x" * 100
    assert builds == ["key", "key"]


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setenv("LINGRAPH_CACHE_BYTES", "35000")
    with cache.entry("in use", lambda work: (work / "file").write_text("x")):
        for key in "abcad":
            fetch(key, [], 10_000)
    assert sorted(entry.name for entry in folder.iterdir()) == ["a", "c", "d", "in use"]


@pytest.mark.parametrize("fault", ["open", "open above", "foreign", "read-only", "no folder"])
def test_a_cache_that_is_unsafe_or_unusable_is_left_alone(folder, monkeypatch, fault):
    fetch("key", builds := [])
    {
        "open": lambda: folder.chmod(0o777),
        "open above": lambda: folder.parents[1].chmod(0o777),
        "foreign": lambda: monkeypatch.setattr(os, "getuid", lambda: 4321),
        "read-only": lambda: monkeypatch.setattr(os, "access", lambda *_: False),  # modes don't bind root
        "no folder": lambda: monkeypatch.setenv("LINGRAPH_CACHE_DIR", str(folder / "key" / "file")),
    }[fault]()
    cause = {"read-only": "read-only", "no folder": "File exists"}.get(fault, "other users can write")
    with pytest.warns(UserWarning, match=cause):
        assert fetch("key", builds, 5) == b"x" * 5
    assert builds == ["key", "key"]


@pytest.mark.parametrize("by_compiler", [False, True])
def test_a_full_disk(folder, by_compiler):
    def build(work, is_full):
        output = "/dev/full" if is_full(work) else work / "file"
        if by_compiler:
            # Through a link, because a compiler that fails may remove its output.
            (work / "link").symlink_to(output)
            toolchain().run("-x", "c++", "-S", "-", "-o", "link", folder=work)
            (work / "link").unlink()
        else:
            Path(output).write_text("x")

    with (
        pytest.warns(UserWarning, match="its disk is full"),
        cache.entry("key", lambda work: build(work, lambda path: path.is_relative_to(folder))) as entry,
    ):
        assert (entry / "file").exists()
    with pytest.raises(lg.BuildError, match="no room to build"), cache.entry("other", lambda work: build(work, bool)):
        pass


@pytest.mark.thorough
def test_processes_share_an_empty_cache_and_heal_it(folder):
    killed = python(INVERT, 2)
    while not list(folder.glob("*/*")):
        assert killed.poll() is None
        time.sleep(0.05)
    others = [python(INVERT, size) for size in (2, 2, 2, 3, 3, 4, 4)]
    killed.kill()
    killed.communicate()
    succeed(*others)
    assert len(list(folder.glob("program-*"))) == 3
    for library in folder.glob("*/library.so"):
        library.write_bytes(library.read_bytes()[:5000])
    succeed(python(INVERT, 2))


def constant(name, value):
    sdfg = new_graph(**{name: (1,)})
    state = sdfg.add_state()
    state.add_edge(
        state.add_tasklet("set", {}, {"y"}, f"y = {value}"), "y", state.add_write(name), None, dace.Memlet(name)
    )
    return sdfg


def test_graphs_of_one_name_are_told_apart_by_content():
    for name, value in [("name", 1), ("name", 2), ("guid", 2)]:
        x = np.zeros(1)
        lg.compile(constant(name, value))(**{name: x})
        assert x[0] == value


def test_the_same_graph_built_again_needs_no_compiler(monkeypatch):
    lg.compile(unary(Inv("inv"), (n, n)))
    monkeypatch.delattr(Toolchain, "run")
    assert apply(lg.compile(unary(Inv("inv"), (n, n))), np.array([[4.0]])) == 0.25


def test_code_that_does_not_compile():
    sdfg = constant("X", "undeclared_function(1)")
    for _ in range(2):
        with pytest.raises(lg.BuildError, match="undeclared_function"):
            lg.compile(sdfg)


def test_no_compiler():
    error = python(INVERT, 2, PATH="", CXX="").communicate()[1]
    assert "BuildError: No C++ compiler" in error
    assert "apt install g++" in error


@pytest.mark.skipif(not shutil.which("clang++"), reason="clang++ is not installed")
@pytest.mark.thorough
def test_clang():
    succeed(python(INVERT, 3, CXX="clang++"), python(INVERT.replace("100_003", "2"), 200, CXX="clang++"))


TRACED = """
import sys, numpy as np, lingraph as lg
assert np.allclose(lg.jit(lambda a: np.linalg.inv(a) @ a)(2 * np.eye(3)), np.eye(3))
slow = "lingraph.transforms.pipeline", "lingraph.tools", "dace.codegen.codegen", "scipy.linalg", "scipy.special"
print(*(name for name in slow if name in sys.modules), file=sys.stderr)
"""


def test_a_traced_function_from_the_cache_imports_no_pass_and_no_scipy():
    *_, loaded = (python(TRACED).communicate()[1] for _ in range(2))
    assert loaded == "\n"


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_build_is_announced_on_a_terminal(folder, is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(cache, "PATIENCE", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for _ in range(2):
        with cache.entry("slow", lambda _: time.sleep(0.3), "jit_f"):
            pass
    assert capsys.readouterr().err == "lingraph: building jit_f. It will be cached.\n" * is_terminal
