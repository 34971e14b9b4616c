"""What an exported function takes, gives and refuses. It is called through ctypes, on other data than its example's."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cmake
import dace
import numpy as np
import pytest
import sympy
from exported import Library, built_test, run
from helpers import assert_close, b, dense, n, regular, spd

import lingraph as lg
from lingraph.standalone import c
from lingraph.tools.command import main

GAINS = dense(3, 3)


@dataclass
class Filter:
    x: np.ndarray
    P: np.ndarray


def step(state, y, log, scale, picks, z):
    K = np.linalg.solve(state.P + GAINS @ GAINS.T, state.P).T
    state.x = state.x + scale * K @ (y - state.x)
    log[1:] += y[:2]
    if y[0] > 0:
        y = np.linalg.cholesky(state.P) @ y
    return {"picked": y[picks], "positive": y > 0}, z * z.conj() + 1j, y * y - y * y


def step_arguments(seed):
    y, z = (-1) ** seed * abs(dense(3, seed=seed)), dense(2, dtype="complex64", seed=seed)
    return Filter(dense(3, seed=seed), spd(3) + seed * np.eye(3)), y, dense(3), 0.5 + seed, np.array([2, -seed]), z


@pytest.fixture(scope="module")
def stepper(tmp_path_factory):
    header = lg.export(step, *step_arguments(0), path=tmp_path_factory.mktemp("step"))
    return header, Library(header, "-O2", "-march=native")


def called(library, state, y, log, scale, picks, z):
    results = np.empty(2), np.empty(3, bool), np.empty(2, "complex64"), np.empty(3), np.empty(3)
    return library(state.x, state.P, y, log, np.array(scale), picks, z, *results), results


@pytest.mark.parametrize("seed", [1, 2])
def test_objects_writes_branches_and_constants(stepper, seed):
    ours, theirs = step_arguments(seed), step_arguments(seed)
    status, results = called(stepper[1], *ours)
    named, z, _ = step(*theirs)
    assert status == 0
    for got, expected in zip(results, [*named.values(), z, np.zeros(3), theirs[0].x], strict=True):
        assert_close(got, expected)
    assert not results[3].any()
    assert_close(ours[2], theirs[2])


def test_the_header_names_and_describes_each_parameter(stepper):
    header = " ".join(stepper[0].read_text().split())
    assert "int step(const double* state_x, const double* state_P, const double* y, double* log" in header
    assert "const int64_t* picks, const float* z, double* result_0_picked, bool* result_0_positive" in header
    assert "double* new_state_x);" in header
    assert "state_P read: float64 of shape (3, 3)" in header


def test_the_header_gives_sizes_and_their_conditions_in_common_notation(tmp_path):
    f = lg.jit(lambda x: 2 * x[::2] * x[-5:].sum(), dynamic_axes={"x": {0: "n"}})
    header = lg.export(f, np.ones(12), path=tmp_path, name="halved").read_text()
    assert "written: float64 of shape (floor((n + 1) / 2),)" in header
    assert "The sizes must have n >= 5." in header
    assert c.formula(sympy.Min(n, dace.symbolic.int_ceil(n, 2 * b))) == "min(n, ceil(n / (2*b)))"


def test_a_status_names_the_node_and_the_cause(stepper):
    def failure(**changes):
        arguments = dict(zip(["state", "y", "log", "scale", "picks", "z"], step_arguments(2), strict=True))
        return stepper[1].explained(called(stepper[1], **arguments | changes)[0])

    node, cause = failure(state=Filter(np.ones(3), -9 * np.eye(3)))
    assert (re.sub(r"\d+", "N", node), cause) == (
        "cholesky at test_export.py, line N",
        "a matrix is not positive definite",
    )
    assert (
        failure(state=Filter(np.ones(3), -GAINS @ GAINS.T * [1, 0, 0] - GAINS @ GAINS.T * [0, 1, 1]))[1] != "no failure"
    )
    assert failure(picks=np.array([0, 3]))[1] == "an index is out of bounds"
    assert failure() == ("", "no failure")
    assert stepper[1].explained(-5) == stepper[1].explained(16 * 999) == ("", "no such status")


def test_there_is_no_heap_and_no_global_state(stepper):
    assert run(built_test(stepper[0])) == "step matches Python\n"
    symbols = [line.split()[-2:] for line in run("nm", stepper[0].with_suffix(".o")).splitlines()]
    assert not [name for kind, name in symbols if kind in "bB" or re.search("alloc|_Zn[wa]|_cxa|GOMP|Py", name)]


def test_the_test_program_notices_a_wrong_result(tmp_path):
    header = lg.export(lambda x: 2.5 * x, np.ones(3), path=tmp_path, name="twice")
    (source := header.with_suffix(".cpp")).write_text(source.read_text().replace("double(2.5)", "double(2.5001)"))
    with pytest.raises(AssertionError, match=r"result\[0\] is 2\.5001"):
        run(built_test(header))


def smoothed(A, ys):
    x, xs = np.zeros(3), []
    for y in ys[1:]:
        x = np.tanh(A @ x) + y
        xs.append(x)
    return (np.array(xs) ** 2).sum()


def test_sizes_are_arguments_and_temporaries_come_from_the_workspace(tmp_path):
    f = lg.jit(lg.value_and_grad(smoothed), dynamic_axes={"ys": {0: "steps"}})
    library, A = Library(lg.export(f, np.eye(3), dense(5, 3), path=tmp_path, name="fit")), 0.3 * dense(3, 3)

    def check(steps):
        ys, value, gradient = dense(steps, 3), np.empty(()), np.empty((3, 3))
        assert library(A, ys, value, gradient, steps, *library.workspace(steps)) == 0
        assert_close(value, smoothed(A, ys))
        assert_close(gradient[0, 1], smoothed(A + 1e-30j * np.outer([1, 0, 0], [0, 1, 0]), ys).imag * 1e30)

    with ThreadPoolExecutor(3) as pool:
        [*pool.map(check, [2, 3, 5000, 4000, 3000])]
    arrays, (memory, count) = (A, dense(9, 3), np.empty(()), np.empty((3, 3))), library.workspace(9)
    assert library.explained(library(*arrays, 9, memory, 100))[1] == "the workspace is too small"
    assert library.explained(library(*arrays, -1, memory, count))[0] == "the sizes"


def test_a_matrix_with_symbolic_sides_needs_a_few_copies_of_itself(tmp_path):
    f = lg.jit(lambda X, y: np.linalg.solve(X.T @ X, X.T @ y), dynamic_axes={"X": {0: "n", 1: "p"}, "y": {0: "n"}})
    library = Library(lg.export(f, dense(9, 4), dense(9), path=tmp_path, name="fit"), "-O0")
    for shape in (1, 1), (70, 33), (100_000, 3):
        X, y, weights = dense(*shape), dense(shape[0]), np.empty(shape[1])
        assert library(X, y, weights, *shape, *library.workspace(*shape)) == 0
        assert_close(weights, np.linalg.lstsq(X, y)[0])
    assert library.workspace(*shape)[1] < 10 * X.nbytes


def test_parameters_follow_the_signature_and_fixed_values_are_named(tmp_path):
    def halved(a, status, times, *, is_on):
        return (a - status) / 2 ** len(range(times)) if is_on else a

    example = {"is_on": np.array(True), "times": 3, "status": np.ones(2), "a": np.ones(2)}
    header = lg.export(halved, **example, path=tmp_path, name="features")
    assert (
        "features_function(const double* a, const double* status, const bool* is_on, double* result)"
        in header.read_text()
    )
    assert "keep their values from the example: times." in header.read_text()
    assert "matches Python" in run(built_test(header))


@dace.program
def shifted(A: dace.float64[n, 2, 2], shift: dace.float64, out: dace.float64[n, 2, 2]):
    out[:] = np.linalg.inv(A + shift)
    return A[:, 0, 0] * 2


def test_a_saved_graph_from_the_command_line(tmp_path, capsys):
    shifted.to_sdfg().save(saved := tmp_path / "shifted.sdfg")
    assert main(["export", str(saved), "--sizes", "n=3", "--name", "shifted", "-o", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'shifted.h'}\n"
    library, A, out, result = Library(tmp_path / "shifted.h"), regular(70, 2), np.empty((70, 2, 2)), np.empty(70)
    assert library(A, np.array(0.1), out, result, 70, *library.workspace(70)) == 0
    assert_close(out, np.linalg.inv(A + 0.1))
    assert_close(result, 2 * A[:, 0, 0])


def test_a_function_in_a_file_and_hostile_names_built_together_by_cmake(tmp_path, capsys):
    (model := tmp_path / "model.py").write_text("def exp(double, steps):\n    return double @ double * steps")
    np.savez(inputs := tmp_path / "inputs.npz", double=dense(2, 2), steps=1.5)
    folder = tmp_path / "a folder"
    assert main(["export", f"{model}:exp", "--inputs", str(inputs), "-o", str(folder)]) == 0
    hostile = '../x */ "\n#error é${A}\\'
    arguments = {hostile: np.ones(2), "errno": np.array([np.nan, -np.inf]), "workspace": np.array([-(2**63), 1])}
    header = lg.export(lambda d: {key: x + 1 for key, x in d.items()}, arguments, path=folder, name=hostile)
    assert header.parent == folder
    (folder / "both.c").write_text(
        f'#include "exp_function.h"\n#include "{header.name}"\n'
        f"int main(void) {{ return exp_function_node(0)[0] + {header.stem}_node(0)[0]; }}"
    )
    with (folder / "CMakeLists.txt").open("a") as project:
        project.write(f"add_executable(both both.c)\ntarget_link_libraries(both exp_function {header.stem})\n")
    tools = Path(cmake.CMAKE_BIN_DIR)
    run(tools / "cmake", "-S", folder, "-B", build := tmp_path / "build")
    run(tools / "cmake", "--build", build)
    assert re.search("100% tests passed.* out of 2", run(tools / "ctest", folder=build))
    assert all(x in (folder / "exp_function_licences.txt").read_text() for x in ("lingraph", "ETH Zurich"))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: lg.callback(np.sin, x, x), "line .*: sin has to run in Python"),
        (lambda x: np.fft.fft(x), "fft"),
        (lambda x: np.sort(np.tile(x, 500)), "sort"),
        (lambda x: np.median(np.tile(x, 500)), "median at"),
        (lambda x: np.quantile(np.tile(x, 500), 0.1), "quantile at"),
        (lambda x: x[x > 0], "size depends on data"),
    ],
)
def test_what_needs_python_is_refused_by_name(tmp_path, f, message):
    with pytest.raises((lg.TracingError, lg.GraphError), match=message):
        lg.export(f, dense(4), path=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_overwritten(tmp_path):
    (project := tmp_path / "CMakeLists.txt").write_text("mine")
    for _ in range(2):
        header = lg.export(np.negative, np.ones(2), path=tmp_path)
    header.write_text("mine")
    with pytest.raises(FileExistsError, match=r"negative\.h is not from an earlier export"):
        lg.export(np.negative, np.ones(2), path=tmp_path)
    assert project.read_text() == header.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model.py:g"], "model.py defines no g"),
        (["model.py"], "as in model.py:FUNCTION"),
        (["model.py:f"], "missing"),
        (["model.py:f", "--inputs", "model.py"], "is no .npz file"),
        (["model.py:f", "--threads", "0"], "threads must be"),
        (["none.sdfg"], "none.sdfg"),
    ],
)
def test_the_command_explains_bad_input(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text("def f(x):\n    return x + 1")
    assert main(["export", *arguments, "-o", "out"]) != 0
    assert message in capsys.readouterr().err
