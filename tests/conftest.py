import contextlib
import os
from pathlib import Path

import pytest
from cuda_double import install, toolkit_folder
from results import Results

import lingraph as lg
from lingraph.runtime import build
from lingraph.runtime.cuda.libraries import Gpu
from lingraph.runtime.cuda.toolkit import toolkit

HERE = Path(__file__).parent
SHARED = tuple(x for x in (HERE / "cuda" / "shared_tests.txt").read_text().splitlines() if not x.startswith("#"))
REAL_TOOLKIT = pytest.StashKey()
#: With --nvcc=some, these run on the double only. The others have every expansion and dtype between them.
WITHOUT_NVCC = (
    "test_accuracy",
    "test_algebra_rules",
    "test_backward",
    "test_calling",
    "test_dace_interplay",
    "test_decompositions.py::test_least",
    "test_decompositions.py::test_numpys",
    "test_failures",
    "test_gpu_calls",
    "test_gpu_counts.py::test_a_",
    "test_gpu_counts.py::test_an_",
    "test_gpu_counts.py::test_batched",
    "test_gpu_counts.py::test_one_",
    "test_gpu_counts.py::test_s",
    "test_gpu_counts.py::test_teams_run_every_node[batch0",
    "test_gpu_graphs.py::test_the_first_node",
    "test_gpu_plans.py::test_the_card",
    "test_gradient_calls.py::test_loops",
    "test_gradient_rules",
    "test_loops.py::test_the_results_stay",
    "test_matrix_nodes.py::test_batches_broadcast",
    "test_placement",
    "test_plain_python.py::test_a_method",
    "test_plain_python.py::test_writes",
    "test_privatize.py::test_a_scalar",
    "test_privatize.py::test_a_temporary_that",
    "test_privatize.py::test_inner",
    "test_races",
    "test_reduce.py::test_arithmetic_over_any_axes[float32",
    "test_reduce.py::test_float32_sums",
    "test_reduce.py::test_nan",
    "test_sizes.py::test_gradients",
    "test_sizes.py::test_least",
    "test_smoke.py::test_a_",
    "test_smoke.py::test_atomic",
)


def pytest_addoption(parser):
    parser.addoption("--gpu", choices=("double", "card"), help="make the GPU the default target; use with -m gpu")
    parser.addoption(
        "--nvcc",
        choices=("all", "some", "none"),
        default="some",
        help="with the double, which programs the real toolkit builds too",
    )
    parser.addoption("--results", type=Path, help="a file that gets a line of JSON as each test ends")


def pytest_configure(config):
    os.environ["LINGRAPH_PROFILE"] = str(HERE / "data" / "none.json")  # the untuned defaults
    os.environ["LINGRAPH_VERIFY"] = "1"
    os.environ["LINGRAPH_TESTS_GPU"] = gpu = config.getoption("gpu") or ""
    is_controller = config.getoption("numprocesses", None) and not hasattr(config, "workerinput")
    if config.getoption("results") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Results(config.getoption("results").resolve()))
    if gpu == "double" and not is_controller:
        config.stash[REAL_TOOLKIT], held = toolkit(), contextlib.ExitStack()
        config.add_cleanup(held.close)
        install(held.enter_context(toolkit_folder(toolkit())))


def pytest_ignore_collect(collection_path, config):
    """Files with no test for the GPU may import packages that a GPU's host lacks, such as Dask."""
    if config.getoption("gpu") and collection_path.parent.name != "cuda" and collection_path.match("test_*.py"):
        return not any(name.startswith(f"{collection_path.name}::") for name in SHARED) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if f"{item.path.name}::{item.name}".startswith(SHARED):
            item.add_marker(pytest.mark.gpu)
        if item.path.parent.name == "cuda":
            item.add_marker(pytest.mark.gpu)
            if not config.getoption("gpu"):
                item.add_marker(pytest.mark.skip("it needs NVIDIA's toolkit, which `make test-cuda` installs"))


@pytest.fixture(autouse=True, scope="session")
def default_target(pytestconfig):
    """With --gpu, what names no target runs there."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("gpu"):
            patch.setattr(lg.compile, "__defaults__", ("cuda", *lg.compile.__defaults__[1:]))
            patch.setitem(lg.jit.__kwdefaults__, "target", "cuda")
        yield


@pytest.fixture(scope="session")
def real_toolkit(pytestconfig):
    """NVIDIA's, where the double has taken its place."""
    return pytestconfig.stash[REAL_TOOLKIT]


@pytest.fixture(autouse=True)
def built_with_nvcc_too(pytestconfig, request, monkeypatch):
    is_left_out = f"{request.path.name}::{request.node.name}".startswith(WITHOUT_NVCC)
    if REAL_TOOLKIT not in pytestconfig.stash or pytestconfig.getoption("nvcc") in ("none", is_left_out and "some"):
        return
    compiled = build.compiled

    def twice(job, gpu):
        if gpu:
            with compiled(job, Gpu(pytestconfig.stash[REAL_TOOLKIT], "90")):
                pass
        return compiled(job, gpu)

    monkeypatch.setattr(build, "compiled", twice)


@pytest.fixture(autouse=True)
def leaves_no_files(tmp_path_factory, monkeypatch):
    """Every test runs in an empty working directory, and leaves it empty."""
    folder = tmp_path_factory.mktemp("cwd")
    monkeypatch.chdir(folder)
    yield
    assert not list(folder.iterdir())
